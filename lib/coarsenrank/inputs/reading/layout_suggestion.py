"""The error for a table that no layout fits: the roles that its column names match and lack.

Roles are matched by column name only. A column's values can reject a match but never make one,
because timestamps, ids and prices often have the same distribution as items, ranks and scores.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from coarsenrank.errors import DataError
from coarsenrank.inputs import text_lists
from coarsenrank.inputs.layouts import (
    Ballots,
    Choices,
    Grid,
    Impressions,
    Layout,
    Lists,
    Pairs,
    Rankings,
    Votes,
)
from coarsenrank.inputs.layouts.columns import ROW_COLUMN, DefaultColumn, find_column
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.reading import shapes
from coarsenrank.inputs.reading.options import format_yaml
from coarsenrank.inputs.reading.role_inference import is_field_match
from coarsenrank.inputs.sample import TableSample

# By required role, its candidate values: each a column name, or a list of column names.
RoleMatches = dict[str, list[Any]]

MAX_LISTED_LAYOUTS = 3
MAX_LISTED_CANDIDATES = 4
MIN_DISTINCT_SHARE = 0.98

ROW_DESCRIPTIONS: dict[type[Layout], str] = {
    Pairs: "win",
    Votes: "game or vote between two items",
    Rankings: "item of a ranking",
    Impressions: "item shown",
    Choices: "choice from a set",
    Lists: "ranking, in one cell",
    Ballots: "ranking, with a column per rank",
    Grid: "ranking, with a column per item",
    Events: "tracked event",
}
_RESULT_WORDS = (*shapes.RESULT_WORDS, ("won", "lost"), ("chosen", "rejected"))
_ITEM = (
    "(item|product|sku|object|doc|document|url|team|player|model|driver|candidate|alternative"
    "|alt|option)( ?ids?| name)?|(.* )?(item|product|doc|prop|listing|mode)s? id"
)
# Each pattern is matched against the words of a column name, joined by spaces.
_PATTERNS = {
    "item": _ITEM,
    "outcome": "outcome|result|winner|verdict|preference",
    "ranking_id": "(ranking|ballot|race|heat|contest)( ?id)?",
    "rank": "rank|place|placing|finish|(finish(ing)? )?(position|pos)",
    "impression_id": "(impression|search|request|page ?view)( ?id)?|(list|query) ?id",
    "any_id": "(.* )?id|chid|idcase|case|obs(ervation)?|task|trial|situation|choice set|session",
    "outcomes": "(is |was )?(click(ed)?|purchased?|bought|booked|chosen|choice|selected)"
    "|(click|booking) bool",
    "shown": "shown|options|alternatives|candidates|choice set",
    "chosen": "chosen|choice|selected|pick|picked|best",
    "items": "order|ordering|ranking|ranked|preferences?",
    "event": "(event|action)( ?(name|type))?",
    "time": "(event )?(time ?stamp|time|ts)",
}


@dataclass(frozen=True)
class LayoutSuggestion:
    layout_type: type[Layout]
    matches: RoleMatches

    @property
    def matched_count(self) -> int:
        return sum(map(bool, self.matches.values()))

    @property
    def missing_roles(self) -> list[str]:
        return [role for role, candidates in self.matches.items() if not candidates]

    def format_roles(self) -> str:
        matched = [
            f"{role}={' or '.join(map(format_yaml, candidates[:MAX_LISTED_CANDIDATES]))}"
            for role, candidates in self.matches.items()
            if candidates
        ]
        clauses = [f"has {', '.join(matched)}"] if matched else []
        if self.missing_roles:
            clauses.append(f"needs {', '.join(self.missing_roles)}")
        row = ROW_DESCRIPTIONS[self.layout_type]
        return f"{self.layout_type.get_kind()} (a row per {row}) {' and '.join(clauses)}"


class UnknownLayoutError(DataError):
    """No layout fits the table.

    Attributes:
        diagnosis: the columns, and the matched and missing roles of the nearest layouts.
        fields: the `layout` section that the column names support; empty if there is none.
    """

    def __init__(self, problem: str, layouts: Sequence[Layout], sample: TableSample) -> None:
        suggestions = _suggest_layouts(layouts, sample)
        self.fields: dict[str, Any] = {}
        if (supported := _find_supported_layout(suggestions)) is None:
            roles = "; ".join(suggestion.format_roles() for suggestion in suggestions)
            self.diagnosis = message = (
                f"{problem}. Candidate layouts: {roles}. Set layout.kind and layout.ROLE=COLUMN "
                "for each role, or reshape the table to one of these layouts"
            )
        else:
            columns = {role: candidates[0] for role, candidates in supported.matches.items()}
            self.fields = {"kind": supported.layout_type.get_kind(), **columns}
            self.diagnosis = (
                f"{problem}. The column names suggest that layout {supported.format_roles()}"
            )
            arguments = ", ".join(f"{role}={value!r}" for role, value in columns.items())
            section = ", ".join(
                f"{key}: {format_yaml(value)}" for key, value in self.fields.items()
            )
            message = (
                f"{self.diagnosis}. If so, pass cr.{supported.layout_type.__name__}({arguments}), "
                f"or give a job layout: {{{section}}}"
            )
        super().__init__(message)

    def __reduce__(self) -> tuple:
        return DataError, self.args


def _suggest_layouts(layouts: Sequence[Layout], sample: TableSample) -> list[LayoutSuggestion]:
    """Return the layouts with a matched role, nearest first, or all of them if none has one."""
    matches = _match_roles(sample)
    suggestions = [
        LayoutSuggestion(type(layout), _apply_user_columns(matches[type(layout)], layout, sample))
        for layout in layouts
    ]
    nearest = [suggestion for suggestion in suggestions if suggestion.matched_count]
    nearest.sort(key=lambda suggestion: (len(suggestion.missing_roles), -suggestion.matched_count))
    if len(layouts) > 1 and matches[Events]["event"] and matches[Events]["time"]:
        nearest.insert(0, LayoutSuggestion(Events, matches[Events]))
    return nearest[:MAX_LISTED_LAYOUTS] or suggestions


def _find_supported_layout(suggestions: list[LayoutSuggestion]) -> LayoutSuggestion | None:
    """Return the first suggestion if it alone is complete, with one candidate for each role."""
    first, *others = suggestions
    is_unambiguous = all(len(candidates) == 1 for candidates in first.matches.values())
    return first if is_unambiguous and all(other.missing_roles for other in others) else None


def _apply_user_columns(matches: RoleMatches, layout: Layout, sample: TableSample) -> RoleMatches:
    """Override `matches` by the columns set in `layout`; `MissingColumnError` if one is absent."""
    matches = dict(matches)
    for role in layout.roles:
        names = layout.get_column_names(role)
        if not names or isinstance(names[0], DefaultColumn):
            continue
        columns = [
            name if name == ROW_COLUMN else find_column(name, sample.columns, role)
            for name in names
        ]
        if role in ("outcome", "scores"):  # either one replaces the other
            matches.pop("scores" if role == "outcome" else "outcome", None)
        matches[role] = [columns if len(columns) > 1 else columns[0]]
    return matches


def _match_roles(sample: TableSample) -> dict[type[Layout], RoleMatches]:
    named = {
        key: [name for name in sample.columns if is_field_match(re.compile(pattern), name)]
        for key, pattern in _PATTERNS.items()
    }
    # Numbers under `won` and `lost` beside other columns are the totals of a league table.
    results = [
        pair
        for pair in _find_item_pairs(sample, _RESULT_WORDS)
        if pair.stem or len(sample.columns) == 2 or not sample.is_numeric(pair.first)
    ]
    outcomes = [name for name in named["outcomes"] if sample.is_flag(name)]
    # `layout.outcomes` takes all of them, strongest first.
    outcomes.sort(key=lambda name: "click" in name.casefold())
    list_ids = [
        name
        for name in named["any_id"]
        if outcomes and len(named["item"]) == 1 and _is_list_id(name, named["item"][0], sample)
    ]
    families = list(shapes.find_numbered_columns(sample.columns))
    option_sets = [names for names, shared in families if shared and shared <= shapes.SET_WORDS]
    rank_sets = [names for names, shared in families if shared & shapes.BALLOT_WORDS]
    return {
        Pairs: {
            "winner": [pair.first for pair in results],
            "loser": [pair.second for pair in results],
        },
        Votes: _match_vote_roles(sample, named["outcome"]),
        Rankings: {"id": named["ranking_id"], "item": named["item"], "rank": named["rank"]},
        Impressions: {
            "id": named["impression_id"] or list_ids,
            "item": named["item"],
            "outcomes": [outcomes] if outcomes else [],
        },
        Choices: {
            "shown": [name for name in named["shown"] if _has_lists(name, sample)] + option_sets,
            "chosen": [name for name in named["chosen"] if name not in outcomes],
        },
        Lists: {"items": [name for name in named["items"] if _has_lists(name, sample)]},
        Ballots: {"items": rank_sets},
        Grid: {"ranks": rank_sets},
        # `view` and `click` are event names, which no column name can supply.
        Events: {role: named[role] for role in ("event", "time", "item")}
        | {"view": [], "click": []},
    }


def _match_vote_roles(sample: TableSample, outcomes: list[str]) -> RoleMatches:
    sides = _find_item_pairs(sample, shapes.SIDE_WORDS)
    scores = [
        [pair.first, pair.second]
        for pair in shapes.find_column_pairs(sample.columns, shapes.SIDE_WORDS)
        if pair.stem & shapes.SCORE_WORDS
    ]
    matches: RoleMatches = {
        "left": [pair.first for pair in sides],
        "right": [pair.second for pair in sides],
    }
    return matches | ({"scores": scores} if scores and not outcomes else {"outcome": outcomes})


def _find_item_pairs(sample: TableSample, side_words: shapes.WordPairs) -> list[shapes.ColumnPair]:
    """Find column pairs such as `home team` and `away team`, but not `option 1` and 2 out of 3."""
    families = [names for names, _ in shapes.find_numbered_columns(sample.columns)]
    return [
        pair
        for pair in shapes.find_column_pairs(sample.columns, side_words)
        if pair.stem <= {*shapes.ITEM_WORDS, "by"}
        if not any(pair.first in names for names in families if len(names) > 2)
    ]


def _is_list_id(name: str, item: str, sample: TableSample) -> bool:
    """Whether the rows with one value of `name` are several, and have distinct items."""
    row_count = sample.encode_rows().size
    has_distinct_items = sample.count_distinct(name, item) > MIN_DISTINCT_SHARE * row_count
    return has_distinct_items and 2 * sample.count_distinct(name) <= row_count


def _has_lists(name: str, sample: TableSample) -> bool:
    labels = sample.get_labels(name).dropna()
    has_separator = [any(mark in label for mark in text_lists.SEPARATORS) for label in labels]
    return name in sample.arrays or 2 * sum(has_separator) > len(labels)
