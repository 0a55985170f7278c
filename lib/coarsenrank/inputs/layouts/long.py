"""Layouts in which a row is one entry of a list."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts.base import (
    EncodedLists,
    ListContext,
    RowBatch,
    RowLayout,
    get_role_columns,
)
from coarsenrank.inputs.layouts.columns import MissingColumnError, format_names, make_default
from coarsenrank.inputs.layouts.entries import (
    UNCHOSEN_RANK,
    ListEntries,
    find_invalid_positions,
    group_lists,
)
from coarsenrank.inputs.layouts.ranks import ABSENT_RANK, NumericRankLayout
from coarsenrank.inputs.layouts.row_validation import RowValidator
from coarsenrank.inputs.layouts.unranked import LAST_RANK
from coarsenrank.inputs.values import MISSING, encode_ids, factorize, parse_flags, parse_numbers
from coarsenrank.likelihood.lists import NO_USER
from coarsenrank.numerics.arrays import Floats, Ints, Mask, find_run_starts

# By role, the flag's value for an available item. Null means available.
AVAILABILITY_FLAGS = {"available": 1, "unavailable": 0}


@dataclass(frozen=True, kw_only=True)
class LongLayout(RowLayout):
    """The rows of a list share an `id` and a segment. Its weight is their maximum.

    Attributes:
        repeats: "merge" keeps each item's best rank, however many rows repeat an item.
    """

    repeats: Literal["refuse", "merge"] = "refuse"

    item_roles = ("item",)

    def count_entries(self, table: pa.Table | pa.RecordBatch) -> int:
        return table.num_rows

    def get_key_columns(self) -> tuple[str, ...]:
        """Return the columns whose values identify a list."""
        return self.get_column_names("id") + self.get_column_names("segment")

    @abstractmethod
    def _read_ranks(self, table: pa.Table, validator: RowValidator) -> tuple[Floats, Floats | None]:
        """Return each row's rank and position."""

    def _read_entries(self, batch: RowBatch) -> tuple[pa.Array, ListEntries, ListContext]:
        """Return the distinct items, the entries, and the context of each list."""
        table, context, validator = batch.table, batch.context, batch.validator
        keys = table["id"].to_numpy()
        validator.drop_masked(keys == MISSING, "missing_id")
        codes, items = encode_ids([table["item"]], self.describe_columns("item"))
        validator.drop_masked(codes == MISSING, "missing_item")
        rank, position = self._read_ranks(table, validator)
        if any(column.lengths is not None for column in batch.entry_values):
            raise DataError("a row holds one item, so its controls and scores cannot be arrays")
        values = (
            np.vstack([column.values for column in batch.entry_values])
            if batch.entry_values
            else None
        )
        entries = ListEntries(keys, codes, rank, position, np.arange(keys.size), values)
        entries = entries.select_entries(validator.is_kept)
        context = context.select_rows(
            slice(None) if validator.is_kept.all() else np.flatnonzero(validator.is_kept)
        )

        starts = find_run_starts(entries.list_index)
        list_index = np.repeat(
            np.arange(starts.size), np.diff(starts, append=entries.list_index.size)
        )
        entries = replace(entries, list_index=list_index)
        list_context = context.select_rows(starts)
        reducers: dict[str, np.ufunc] = {
            "counts": np.maximum,
            "weight_factors": np.maximum,
            "times": np.fmin,
        }
        for name, reducer in reducers.items():
            if (row_values := getattr(context, name)) is not None:
                list_context = list_context._replace(**{name: reducer.reduceat(row_values, starts)})
        if context.counts is not None:
            is_uneven = np.minimum.reduceat(context.counts, starts) != list_context.counts
            validator.diagnostic_counts["uneven_weights"] += int(np.count_nonzero(is_uneven))
        if context.users is not None:
            users, has_conflict = _resolve_list_users(context.users, entries, starts)
            list_context = list_context._replace(users=users)
            entries = entries.drop_lists(has_conflict, "conflicting_users", validator)
        return items, entries, list_context

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        items, entries, context = self._read_entries(batch)
        groups = group_lists(entries, batch.validator, batch.max_length)
        return EncodedLists(items, [(group, context.select_rows(lists)) for group, lists in groups])


def _resolve_list_users(users: Ints, entries: ListEntries, starts: Ints) -> tuple[Ints, Mask]:
    """Return each list's user, and the mask of the entries of lists with several.

    The user may be null in some of a list's rows.
    """
    has_user = users != NO_USER
    list_users = np.full(starts.size, NO_USER, users.dtype)
    list_users[entries.list_index[has_user]] = users[has_user]
    return list_users, entries.expand_to_lists(has_user & (users != list_users[entries.list_index]))


@dataclass(frozen=True)
class Rankings(LongLayout, NumericRankLayout):
    """One row is one `item` of the ranking `id`. A lower `rank` is better; equal is a tie."""

    id: str | tuple[str, ...] = make_default("ranking_id")
    item: str = make_default("item", "item_id")
    rank: str = make_default("rank")

    roles: ClassVar[tuple[str, ...]] = ("id", "item", "rank")
    multi_column_roles = ("id",)

    def _read_entries(self, batch: RowBatch) -> tuple[pa.Array, ListEntries, ListContext]:
        items, entries, context = super()._read_entries(batch)
        return *self._append_unranked(items, entries, context, batch), context

    def _read_ranks(self, table: pa.Table, validator: RowValidator) -> tuple[Floats, None]:
        rank = self.parse_ranks(table["rank"], self.describe_columns("rank"))
        is_empty = np.isnan(rank) & ~validator.record_unknown_labels(table["rank"], np.isnan(rank))
        validator.diagnostic_counts["empty_ranks"] += int(
            np.count_nonzero(is_empty & validator.is_kept)
        )
        if self.unranked == "last":
            rank = np.where(is_empty, LAST_RANK, rank)
        validator.drop_masked(rank == ABSENT_RANK, "skipped")
        validator.drop_masked(~np.isfinite(rank), "bad_rank")
        return rank, None


@dataclass(frozen=True)
class Impressions(LongLayout):
    """One row is one `item` shown in the list `id`, at `position`.

    Attributes:
        outcomes: boolean columns, strongest first. An item with an earlier outcome beats an item
            with a later one, and both beat the items without an outcome.
        available, unavailable: a flag, or its negation. An unavailable item is not in its list.
    """

    id: str | tuple[str, ...] = make_default("impression_id")
    item: str = make_default("item", "item_id")
    position: str | None = make_default("position", optional=True)
    outcomes: tuple[str, ...] = (
        make_default("purchased", optional=True),
        make_default("clicked", optional=True),
    )
    available: str | None = make_default("available", optional=True)
    unavailable: str | None = make_default("unavailable", optional=True)

    roles: ClassVar[tuple[str, ...]] = ("id", "item", "position", "outcomes", *AVAILABILITY_FLAGS)
    multi_column_roles = ("id", "outcomes")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outcomes:
            raise ConfigError("layout.outcomes must name at least one column")
        object.__setattr__(self, "outcomes", self.get_column_names("outcomes"))

    def get_numeric_roles(self) -> Sequence[str]:
        return ("weight", "position", "outcomes", *AVAILABILITY_FLAGS)

    def _read_entries(self, batch: RowBatch) -> tuple[pa.Array, ListEntries, ListContext]:
        items, entries, context = super()._read_entries(batch)
        if len(self.outcomes) > 1:
            funnel_depth = (len(self.outcomes) - np.asarray(entries.rank)).clip(min=0)
            entries = replace(entries, funnel_depth=funnel_depth.astype(np.uint8))
        return items, entries, context

    def _replace_columns(
        self, resolved_columns: dict[str, Any], columns: Sequence[str]
    ) -> Impressions:
        if not (outcomes := list(filter(None, resolved_columns["outcomes"]))):
            raise MissingColumnError(
                f"there is no column {' or '.join(map(repr, self.outcomes))}; "
                f"set layout.outcomes to some of {format_names(columns)}"
            )
        resolved_columns["outcomes"] = outcomes
        return replace(self, **resolved_columns)

    def _read_ranks(self, table: pa.Table, validator: RowValidator) -> tuple[Floats, Floats | None]:
        rank = np.full(table.num_rows, UNCHOSEN_RANK)
        for level, column in reversed(list(enumerate(get_role_columns(table, "outcomes")))):
            values = parse_flags(column, f"column {str(self.outcomes[level])!r}")
            if (is_invalid := ~(values >= 0)).any():
                validator.record_unknown_labels(column, np.isnan(values))
                validator.drop_masked(is_invalid, "bad_outcome")
            positive_rows = np.flatnonzero(values > 0)
            rank[positive_rows] = level
            validator.diagnostic_counts[f"outcome {self.outcomes[level]}"] += positive_rows.size
        self._drop_unavailable(table, rank, validator)
        if self.position is None:
            return rank, None
        position = parse_numbers(table["position"], self.describe_columns("position"))
        validator.drop_masked(find_invalid_positions(position), "bad_position")
        return rank, position

    def _drop_unavailable(self, table: pa.Table, rank: Floats, validator: RowValidator) -> None:
        is_unavailable = np.zeros(table.num_rows, bool)
        for role, available_value in AVAILABILITY_FLAGS.items():
            if role in table.column_names:
                flags = parse_flags(table[role], self.describe_columns(role), available_value)
                is_unavailable |= flags == 0 if available_value else flags > 0
        if not is_unavailable.any():
            return
        validator.drop_masked(is_unavailable & (rank != UNCHOSEN_RANK), "choice_unavailable")
        validator.drop_masked(is_unavailable, "unavailable")
        # As `single_item`, these rows would pass for clicks that match no view.
        lists = factorize(table["id"].to_numpy())[0]
        is_alone = (np.bincount(lists, ~is_unavailable) == 1) & (np.bincount(lists) > 1)
        validator.drop_masked(is_alone[lists], "single_available")
