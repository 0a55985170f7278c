"""Inference of optional roles (user, weight, position and others) from a table's unused columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.labels import split_words
from coarsenrank.inputs.layouts import Choices, Impressions, Pairs, Rankings
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.entries import find_invalid_positions
from coarsenrank.inputs.layouts.long import AVAILABILITY_FLAGS, LongLayout
from coarsenrank.inputs.layouts.outcomes import is_draw
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.inputs.reading.shapes import RESULT_WORDS, SCORE_WORDS, find_column_pairs
from coarsenrank.inputs.reading.weights import (
    explain_invalid_weight,
    is_item_attribute,
    is_varying_within_lists,
)
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import parse_flags

# Each pattern is matched against the words of a column name, joined by spaces.
_PERSON = "user|customer|shopper|voter|respondent|worker|annotator|rater|judge|reviewer"
USER = re.compile(rf"({_PERSON})( ?(id|key|name))?|visitor ?id|user pseudo id|uid")
POSSIBLE_USER = re.compile(
    rf"(.* )?(({_PERSON}|visitor|member|subject|participant)|"
    rf"({_PERSON}|visitor|member|subject|participant|account|client|cookie|device|cust)"
    r" ?(pseudo id|id|key|name|hash|no|number))|.*email( address)?"
)
COUNT = re.compile("counts?|freq|frequency")
POSSIBLE_COUNT = re.compile(
    r"(n|num|number of)( .*)?|(.* )?(count|weights?|wt|times|votes|voters|wins)"
)
POSITION = re.compile(
    r"((display|list|item|result|page|serp|shown) ?)?(rank|pos|position|slot)|(item )?list index"
)
POSSIBLE_POSITION = re.compile(r"(.* )?(rank|pos|position|slot|index|idx|order|offset)s?")
DRAW = re.compile(r"(is ?|was )?(draw|drawn|tie|tied)( flag)?")
AVAILABLE = re.compile(
    r"(is |was )?(av|avl|avail|available|availability|offered|in ?stock)( flag)?"
)
UNAVAILABLE = re.compile(r"(is |was )?((un|not )avail(able)?|sold ?out|out of stock|oos)( flag)?")
OUTCOME = re.compile(r"(.* )?(click|purchas|bought|buy|book|ordered|cart|conver)\w*( .*)?")
TIME = re.compile(r"(.* )?(timestamp|datetime|date|ts|at)|(event )?time|day")
SEGMENT = re.compile(r"segment|(search )?query( id)?|category|search term")
# Unavailable items may be chosen this many times as often as by chance, through logging errors.
MAX_UNAVAILABLE_CHOICE_RATIO = 0.05


class RoleCandidate(NamedTuple):
    """A column that may have a role. `is_certain` if both its name and values confirm it."""

    column: str
    is_certain: bool = False


RoleFinder = Callable[[list[str], RowLayout, TableSample], Iterator[RoleCandidate]]


def is_name_match(pattern: re.Pattern, name: str) -> bool:
    return pattern.fullmatch(" ".join(split_words(name))) is not None


def is_field_match(pattern: re.Pattern, name: str) -> bool:
    """Match the full name, or the last component of a nested field's name."""
    return is_name_match(pattern, name) or is_name_match(pattern, name.rpartition(".")[2])


def _find_user_columns(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    for name in unused:
        if (is_certain := is_name_match(USER, name)) or is_name_match(POSSIBLE_USER, name):
            if name in sample.arrays or sample.is_flag(name):
                continue
            if not is_varying_within_lists(name, layout, sample):
                yield RoleCandidate(name, is_certain)


def _find_weight_columns(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    is_aggregated = bool(unused) and isinstance(layout, Pairs) and _is_aggregated(layout, sample)
    for name in unused:
        is_certain = is_name_match(COUNT, name)
        is_possible = is_certain or is_aggregated or is_name_match(POSSIBLE_COUNT, name)
        if is_possible and sample.is_numeric(name):
            values = sample.get_numbers(name)
            is_plausible = np.nanmin(values) >= 0 and not explain_invalid_weight(
                name, layout, sample
            )
            if is_certain or is_plausible:
                yield RoleCandidate(
                    name, is_certain and is_plausible and not (values % 1 > 0).any()
                )


def _is_aggregated(layout: Pairs, sample: TableSample) -> bool:
    """Whether each (winner, loser) is unique and most also occur reversed, as in win counts."""
    wins = list(zip(sample.get_labels(layout.winner), sample.get_labels(layout.loser), strict=True))
    reciprocal = set(wins) & {win[::-1] for win in wins}
    return len(set(wins)) == len(wins) and 2 * len(reciprocal) > len(wins)


def _find_position_columns(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    assert isinstance(layout, LongLayout)
    for name in filter(sample.is_numeric, unused):
        values = sample.get_numbers(name)
        if (
            find_invalid_positions(values).mean() > 0.1
            or np.nanmin(values) > 1
            or np.nanmax(values) < 1
        ):
            continue
        lists = (
            pd.Series(values)
            .dropna()
            .groupby(pd.Series(sample.encode_rows(*layout.get_key_columns())))
        )
        sizes, distinct, spans = lists.size(), lists.nunique(), lists.max() - lists.min() + 1
        if distinct.sum() < 0.5 * sizes.sum():
            if is_field_match(POSITION, name) and distinct.max() > 1:  # restarts on each page
                yield RoleCandidate(name)
            continue
        is_consecutive = (
            np.mean(((spans == distinct) & (distinct == sizes))[sizes > 1].tolist() or 0) > 0.8
        )
        if is_field_match(POSITION, name):
            yield RoleCandidate(
                name, bool(is_consecutive) or not is_item_attribute(name, layout, sample)
            )
        elif is_consecutive or is_name_match(POSSIBLE_POSITION, name):
            yield RoleCandidate(name)


def _find_position_arrays(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    assert isinstance(layout, Choices)
    struct = layout.get_first_item_column().rpartition(".")[0]
    for name in unused:
        if name in sample.arrays and is_name_match(POSSIBLE_POSITION, name):
            yield RoleCandidate(name, bool(struct) and name == f"{struct}.position")


def _find_draw_columns(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    for name in unused:
        if is_field_match(DRAW, name) and sample.is_flag(name) and name not in sample.arrays:
            yield RoleCandidate(name, is_certain=True)
        elif isinstance(layout, Pairs) and any(
            map(is_draw, sample.get_labels(name).dropna().unique())
        ):
            yield RoleCandidate(name)


def _find_availability_columns(
    role: str, unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[RoleCandidate]:
    pattern = AVAILABLE if role == "available" else UNAVAILABLE
    for name in unused:
        if is_field_match(pattern, name) and name not in sample.arrays and sample.is_flag(name):
            yield RoleCandidate(name, is_availability(name, role, layout, sample))


def is_availability(name: str, role: str, layout: RowLayout, sample: TableSample) -> bool:
    """Whether the flag `name` marks items that cannot be chosen, and not only a badge."""

    def read_flags(column: str, missing: float = 0) -> np.ndarray:
        return parse_flags(pa.chunked_array([sample.get_text(column)]), column, missing)

    if not sample.is_flag(name):
        return False
    is_unavailable = (read_flags(name, AVAILABILITY_FLAGS[role]) == 0) == AVAILABILITY_FLAGS[role]
    is_chosen = np.any([read_flags(one) > 0 for one in layout.get_column_names("outcomes")], axis=0)
    chance_count = np.count_nonzero(is_chosen) * is_unavailable.sum() / max(is_chosen.size, 1)
    return (
        np.count_nonzero(is_chosen & is_unavailable) <= MAX_UNAVAILABLE_CHOICE_RATIO * chance_count
    )


# By role: the finder, and the warning's text on the consequence of leaving the role unset.
ROLE_FINDERS: dict[str, tuple[RoleFinder, str]] = {
    "user": (_find_user_columns, "names the user, but every row was taken to be independent"),
    "weight": (_find_weight_columns, "is a count, but each row was counted once"),
    "position": (_find_position_columns, "is the position, but position bias was not corrected"),
    "positions": (
        _find_position_arrays,
        "holds the positions, but position bias was not corrected",
    ),
    "draw": (_find_draw_columns, "marks draws, but they were counted as wins"),
    **{
        role: (
            partial(_find_availability_columns, role),
            "gives availability, but it was ignored because unavailable items were chosen",
        )
        for role in AVAILABILITY_FLAGS
    },
}


def list_unused_column_warnings(
    unused: list[str], layout: RowLayout, sample: TableSample
) -> Iterator[str]:
    """Warn about unused outcome columns, and about score columns that reveal draws."""
    if isinstance(layout, Impressions | Rankings):
        for name in unused:
            if (
                is_name_match(OUTCOME, name)
                and sample.is_flag(name)
                and sample.count_distinct(name) > 1
            ):
                yield f"Column {name!r} looks like an outcome and was ignored. " + (
                    f"Set {format_option('outcomes', [name, *layout.outcomes])}, strongest first."
                    if isinstance(layout, Impressions)
                    else "If this is a click log, set layout.kind=impressions."
                )
    if isinstance(layout, Pairs) and layout.draw is None:
        for first, second, stem in find_column_pairs(unused, RESULT_WORDS):
            if (
                stem <= SCORE_WORDS
                and (sample.get_numbers(first) == sample.get_numbers(second)).any()
            ):
                sides = {"left": layout.winner, "right": layout.loser, "scores": [first, second]}
                yield (
                    f"Some rows have equal {first!r} and {second!r}, yet counted as wins. For "
                    f"draws, set {' '.join(format_option(*field) for field in sides.items())}."
                )


def suggest_options(unused: list[str], layout: RowLayout, sample: TableSample) -> Iterator[str]:
    """Suggest time and segment columns. They change the model, so they are never inferred."""
    for role, pattern in {"time": TIME, "segment": SEGMENT}.items():
        matches = [name for name in unused if is_name_match(pattern, name)]
        if matches and getattr(layout, role) is None:
            yield format_option(role, matches[0])
