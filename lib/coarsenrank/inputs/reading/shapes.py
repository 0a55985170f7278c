"""Column patterns that identify a layout without its default names, such as `home`, `away`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.inputs.labels import split_words
from coarsenrank.inputs.layouts import Ballots, Choices, Grid, Layout, Pairs, Votes
from coarsenrank.inputs.layouts.ranks import ORDINALS, parse_rank
from coarsenrank.inputs.layouts.wide import parse_sampled_ranks
from coarsenrank.inputs.sample import TableSample

Fields = dict[str, Any]
WordPairs = Collection[tuple[str, str]]

SIDE_WORDS = (
    *(("home", other) for other in ("away", "visitor", "visiting", "road")),
    *(("left", "right"), ("white", "black"), ("a", "b"), ("1", "2")),
)
RESULT_WORDS = (("winner", "loser"), ("winning", "losing"))
ITEM_WORDS = {"team", "club", "player", "model", "item", "option", "name", "id"}
SCORE_WORDS = {"score", "goal", "goals", "points", "pts", "runs"}
OUTCOME_NAMES = (["outcome"], ["winner"], ["result"], ["ftr"], ["res"])
BALLOT_WORDS = {"choice", "rank", "ranking", "preference", "pref", "place"}
SET_WORDS = {"item", "option", "alternative", "shown"}


class ColumnPair(NamedTuple):
    """Two columns whose names differ only in the word for the side. `stem` is the other words."""

    first: str
    second: str
    stem: frozenset[str]


def find_column_pairs(columns: Collection[str], sides: WordPairs) -> list[ColumnPair]:
    names_by_words = {tuple(split_words(name)): name for name in columns}
    return [
        ColumnPair(
            name,
            names_by_words[other_words],
            frozenset(name_words[:index] + name_words[index + 1 :]),
        )
        for name_words, name in names_by_words.items()
        for index, word in enumerate(name_words)
        for first, second in sides
        if word == first
        and (other_words := (*name_words[:index], second, *name_words[index + 1 :]))
        in names_by_words
    ]


def find_numbered_columns(columns: Collection[str]) -> Iterator[tuple[list[str], set[str]]]:
    """Yield each family, such as `choice 1`, `choice 2`, in order and with its shared words."""
    families: dict[tuple[str, ...], dict[float, str]] = defaultdict(dict)
    for name in columns:
        name_words = split_words(name)
        for index, word in enumerate(name_words):
            if word[0].isdigit() or word in ORDINALS:
                families[(*name_words[:index], "", *name_words[index + 1 :])][parse_rank(word)] = (
                    name
                )
    for shared, members in families.items():
        if len(members) > 1 and sorted(members) == list(range(1, len(members) + 1)):
            yield [members[number] for number in sorted(members)], set(shared) - {""}


def has_rank_values(sample: TableSample, names: list[str]) -> bool:
    """Whether most rows hold a permutation of 1..k in these columns, which ratings do not."""
    ranks = np.sort(parse_sampled_ranks(sample, names), axis=1)
    ranks = ranks[~np.isnan(ranks[:, 0])]
    is_consecutive = (ranks == np.arange(1, len(names) + 1)) | np.isnan(ranks)
    return bool(len(ranks)) and is_consecutive.all(axis=1).mean() > 0.7


def _find_rank_columns(sample: TableSample) -> list[str]:
    """Return the columns with values from 1 to the column count, except `rank 1` and the like."""
    columns = sample.columns
    by_rank = [
        names for names, shared in find_numbered_columns(columns) if _are_rank_names(names, shared)
    ]
    matches = []
    for name in (name for name in columns if not any(name in names for names in by_rank)):
        ranks = parse_sampled_ranks(sample, [name])
        ranks = ranks[~np.isnan(ranks)]
        if ranks.size and np.mean((ranks >= 1) & (ranks <= len(columns))) > 0.9:
            matches.append(name)
    return matches


def _are_rank_names(names: list[str], shared: set[str]) -> bool:
    return bool(shared & BALLOT_WORDS) or _are_ordinal_names(names)


def _are_ordinal_names(names: list[str]) -> bool:
    return bool({"1st", "first"} & set(split_words(names[0])))


def _get_single(matches: list[Any]) -> Any:
    return matches[0] if len(matches) == 1 else None


def _match_pairs(sample: TableSample) -> Fields | None:
    sides = _get_single(
        [
            pair
            for pair in find_column_pairs(sample.columns, RESULT_WORDS)
            if pair.stem <= ITEM_WORDS
        ]
    )
    return sides and {"winner": sides.first, "loser": sides.second}


def _match_votes(sample: TableSample) -> Fields | None:
    column_pairs = find_column_pairs(sample.columns, SIDE_WORDS)
    families = [names for names, _ in find_numbered_columns(sample.columns) if len(names) > 2]
    column_pairs = [
        pair for pair in column_pairs if not any(pair.first in names for names in families)
    ]
    if not (sides := _get_single([pair for pair in column_pairs if pair.stem <= ITEM_WORDS])):
        return None
    fields: Fields = {"left": sides.first, "right": sides.second}
    if outcomes := [name for name in sample.columns if split_words(name) in OUTCOME_NAMES]:
        return fields | {"outcome": outcomes[0]} if len(outcomes) == 1 else fields
    side_words = set(split_words(sides.first)) ^ set(split_words(sides.second))
    scores = [
        (pair.first, pair.second)
        for pair in column_pairs
        if len(pair.stem - ITEM_WORDS) == 1 and pair.stem & (SCORE_WORDS | {"winner"})
        if set(split_words(pair.first)) ^ set(split_words(pair.second)) == side_words
    ]
    return fields | {"scores": scores[0]} if len(scores) == 1 else fields


def _match_ballots(sample: TableSample) -> Fields | None:
    names = _get_single(
        [
            names
            for names, shared in find_numbered_columns(sample.columns)
            if _are_rank_names(names, shared)
        ]
    )
    # Under `rank_1`, a 3 may be the item ranked first or the rank of item 1.
    if names is None or (has_rank_values(sample, names) and not _are_ordinal_names(names)):
        return None
    return (
        None if any(split_words(name) == ["worst"] for name in sample.columns) else {"items": names}
    )


def _match_choices(sample: TableSample) -> Fields | None:
    families = find_numbered_columns(sample.columns)
    names = _get_single([names for names, shared in families if shared and shared <= SET_WORDS])
    return names and {"shown": names}


def _match_grid(sample: TableSample) -> Fields | None:
    questions = defaultdict(list)
    columns = _find_rank_columns(sample)
    for name in columns:
        questions[re.split(r"\[| - ", name)[0] if re.search(r"\[| - ", name) else ""].append(name)
    # Without a question, two columns of 1 and 2 are more likely a pair of numbered items.
    groups = [names for question, names in questions.items() if len(names) > (1 if question else 2)]
    matches = [names for names in groups if has_rank_values(sample, names)]
    # Columns such as `item1` could also hold integer item ids in ranked order.
    if any(shared <= SET_WORDS for _, shared in find_numbered_columns(columns)):
        return None
    return {"ranks": matches[0]} if len(matches) == 1 else None


SHAPE_MATCHERS: dict[type[Layout], Callable[[TableSample], Fields | None]] = {
    Pairs: _match_pairs,
    Votes: _match_votes,
    Choices: _match_choices,
    Ballots: _match_ballots,
    Grid: _match_grid,
}
