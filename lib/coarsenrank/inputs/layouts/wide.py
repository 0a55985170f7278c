"""Wide rankings: one column per rank, as on ballots, or per item, as in form exports."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.labels import normalize_label, split_words
from coarsenrank.inputs.layouts.arrays import (
    drop_non_item_rows,
    get_cell_indices,
    group_row_lists,
    read_column_entries,
    split_ties,
)
from coarsenrank.inputs.layouts.base import EncodedLists, RowBatch
from coarsenrank.inputs.layouts.columns import make_default
from coarsenrank.inputs.layouts.entries import ListEntries
from coarsenrank.inputs.layouts.ranks import ABSENT_RANK, NumericRankLayout, parse_rank
from coarsenrank.inputs.layouts.unranked import RankedLayout, infer_unranked
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.text_lists import is_tie_separator

BLANKS = ("undervote", "overvote", "skipped", "under vote", "over vote", "blank", "n/a", "-")
BALLOT_WORDS = {"choice", "preference", "pref"}


@dataclass(frozen=True)
class Ballots(RankedLayout):
    """One row is a ranking, with one of the columns `items` per rank, best first.

    Attributes:
        blanks: the labels of a cell without an item. Later ranks move up.
        ties: the separator of tied items in one cell.
    """

    items: tuple[str, ...] = (make_default("choice 1"), make_default("choice 2"))
    blanks: tuple[str, ...] = BLANKS
    ties: str | None = None

    roles: ClassVar[tuple[str, ...]] = ("items",)
    multi_column_roles = item_roles = roles

    @property
    def sides(self) -> int:
        return len(self.items)

    def infer_options(self, sample: TableSample) -> Ballots:
        names, layout = self.get_column_names("items"), self
        if self.ties is None:
            cells = pa.concat_arrays(list(map(sample.get_text, names)))
            layout = replace(
                self,
                ties=next(
                    (separator for separator in "=|;" if is_tie_separator(cells, separator)), None
                ),
            )
        if self.unranked is not None:
            return layout
        labels = pd.concat(map(sample.get_labels, names), axis=1)
        lengths = (labels.notna() & ~labels.isin(self._normalize_blanks())).sum(axis=1)
        is_ballot = not BALLOT_WORDS.isdisjoint(split_words(names[0]))
        return replace(layout, unranked=infer_unranked(is_ballot or (lengths == 1).mean()))

    def _normalize_blanks(self) -> list[str]:
        return list(map(normalize_label, self.blanks))

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        items, entries = read_column_entries(batch, "items", self.describe_columns("items"))
        blanks = self._normalize_blanks()
        is_item = np.array(
            [normalize_label(item) not in blanks for item in items.to_pylist()], bool
        )
        items, entries = split_ties(items, entries.select_entries(is_item[entries.item]), self.ties)
        entries = drop_non_item_rows(items, entries, batch.validator)
        return group_row_lists(
            *self._append_unranked(items, entries, batch.context, batch), batch, "blank"
        )


@dataclass(frozen=True)
class Grid(NumericRankLayout):
    """One row is a ranking. Each of the columns `ranks` is named for an item and holds its rank."""

    ranks: tuple[str, ...] = (make_default("item 1"), make_default("item 2"))

    roles: ClassVar[tuple[str, ...]] = ("ranks",)
    multi_column_roles = roles
    item_roles = ()

    @property
    def sides(self) -> int:
        return len(self.ranks)

    def infer_options(self, sample: TableSample) -> Grid:
        if self.unranked is not None:
            return self
        lengths = np.count_nonzero(
            parse_sampled_ranks(sample, self.get_column_names("ranks")) > 0, axis=1
        )
        return replace(self, unranked=infer_unranked(np.mean(lengths == 1) if lengths.size else 0))

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        columns, validator = batch.get_columns("ranks"), batch.validator
        ranks = [self.parse_ranks(column, self.describe_columns("ranks")) for column in columns]
        for column, column_ranks in zip(columns, ranks, strict=True):
            validator.record_dropped(
                validator.record_unknown_labels(column, np.isnan(column_ranks)).sum(),
                "bad_rank_in_array",
            )
        list_index, item = get_cell_indices(batch.table.num_rows, len(columns))
        rank = np.column_stack(ranks).ravel()
        entries = ListEntries(list_index, item, rank, values=batch.gather_values(list_index, item))
        entries = entries.select_entries(np.isfinite(rank) & (rank != ABSENT_RANK))
        items = pa.array(extract_item_names(self.get_column_names("ranks")))
        return group_row_lists(
            *self._append_unranked(items, entries, batch.context, batch), batch, "blank"
        )


def parse_sampled_ranks(sample: TableSample, names: tuple[str, ...] | list[str]) -> np.ndarray:
    """Return ranks of shape (rows, columns): NaN for an empty cell, −1 for an invalid one."""
    labels = np.column_stack([sample.get_labels(name) for name in names])
    codes, distinct = pd.factorize(labels.ravel())
    ranks = np.nan_to_num(np.array([parse_rank(label) for label in distinct], float), nan=-1)
    return np.append(ranks, np.nan)[codes].reshape(labels.shape)


def extract_item_names(columns: tuple[str, ...]) -> list[str]:
    """Strip the question that prefixes all the columns: `Rank these [Tea]` gives `Tea`."""
    common_prefix = takewhile(lambda letters: len(set(letters)) == 1, zip(*columns, strict=False))
    question = re.match(r"(?s).*(\[| - |[:_.])|", columns[0][: len(list(common_prefix))])
    assert question is not None
    closing = "]" if question[1] == "[" else ""
    return [name[question.end() :].strip().removesuffix(closing) or name for name in columns]
