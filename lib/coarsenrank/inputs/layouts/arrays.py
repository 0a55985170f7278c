"""Layouts in which a row holds a whole list, as an array or as text."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs import text_lists
from coarsenrank.inputs.layouts.base import EncodedLists, RowBatch, RowLayout
from coarsenrank.inputs.layouts.columns import make_default
from coarsenrank.inputs.layouts.entries import (
    UNCHOSEN_RANK,
    ListEntries,
    find_invalid_positions,
    group_lists,
)
from coarsenrank.inputs.layouts.row_validation import RowValidator
from coarsenrank.inputs.layouts.unranked import RankedLayout
from coarsenrank.inputs.non_items import find_non_items
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import (
    MISSING,
    encode_ids,
    expand_ranges,
    flatten_arrays,
    get_value_type,
    is_array,
    is_text,
    parse_numbers,
)
from coarsenrank.numerics.arrays import Floats, Ints, Mask

ARRAY_ORDER = "order"


@dataclass(frozen=True)
class Lists(RankedLayout):
    """One row is a ranking: `items`, best first. A nested array is a tie.

    Attributes:
        separator, ties: of a list written as text, such as `A > B = C`. Inferred by default.
    """

    items: str = make_default("items")
    separator: str | None = None
    ties: str | None = None

    roles: ClassVar[tuple[str, ...]] = ("items",)
    item_roles = roles
    has_list_cells = True

    def infer_options(self, sample: TableSample) -> Lists:
        if self.separator is not None or self.items in sample.arrays:
            return self
        cells = sample.get_text(self.items)
        separator = text_lists.find_separator(cells, self.items)
        ties = self.ties or (
            text_lists.find_tie_separator(cells, self.items) if separator == ">" else None
        )
        return replace(self, separator=separator, ties=ties)

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        description = self.describe_columns("items")
        lengths, values = flatten_arrays(
            _parse_text_lists(batch.table["items"], self.items, self.separator), description
        )
        list_index, rank = _repeat_indices(lengths), None
        if is_array(values.type):
            tier_sizes, values = flatten_arrays(values, description)
            rank = _repeat_indices(tier_sizes)
            list_index, rank = list_index[rank], rank.astype(float)
        codes, items = encode_ids([values], description)
        entries = ListEntries(list_index, codes, rank, values=batch.gather_values(list_index))
        entries = _drop_missing_items(entries, batch.validator)
        items, entries = split_ties(items, entries, self.ties)
        entries = drop_non_item_rows(items, entries, batch.validator)
        return group_row_lists(*self._append_unranked(items, entries, batch.context, batch), batch)


@dataclass(frozen=True)
class Choices(RowLayout):
    """One row is a list `shown`, and the id or array of ids that was `chosen` from it.

    Attributes:
        shown: an array, or one column per item.
        positions: an array parallel to `shown`, or "order" if `shown` is in display order.
        worst: the least preferred item. The other items tie between `chosen` and `worst`.
        separator: of a list written as text. Inferred by default.
    """

    shown: str | tuple[str, ...] = make_default("shown")
    chosen: str = make_default("chosen", "best")
    positions: str | None = make_default("positions", optional=True)
    worst: str | None = make_default("worst", optional=True)
    separator: str | None = None

    multi_column_roles = ("shown",)
    item_roles = ("shown", "chosen", "worst")

    @property
    def roles(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.item_roles, *(["positions"] if self.positions != ARRAY_ORDER else []))

    @property
    def has_list_cells(self) -> bool:  # type: ignore[override]
        return isinstance(self.shown, str)

    @property
    def sides(self) -> int:
        return len(self.get_column_names("shown"))

    def infer_options(self, sample: TableSample) -> Choices:
        if self.separator is not None or not self.has_list_cells or self.shown in sample.arrays:
            return self
        # Infer it from `shown`, since `chosen` often holds a single id.
        name = str(self.shown)
        return replace(self, separator=text_lists.find_separator(sample.get_text(name), name))

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        validator, row_count = batch.validator, batch.table.num_rows
        roles = [role for role in self.item_roles if self.get_column_names(role)]
        list_indices, ids = zip(*(self._read_ids(batch, role) for role in roles), strict=True)
        codes, items = encode_ids(ids, self.describe_columns(*roles))
        role_codes = np.split(codes, np.cumsum(list(map(len, ids)))[:-1])
        shown, *choices = map(ListEntries, list_indices, role_codes)
        if not self.has_list_cells:
            shown = shown.select_entries(
                np.arange(shown.item.size).reshape(-1 if row_count else 0, row_count).T.ravel()
            )
        is_best, *worst_masks = (
            _mark_choices(shown, choice.select_entries(choice.item != MISSING), validator)
            for choice in choices
        )
        rank = np.where(is_best, 0, UNCHOSEN_RANK)
        for is_worst in worst_masks:
            validator.drop_rows(shown.list_index[is_best & is_worst], "bad_outcome")
            rank[shown.expand_to_lists(is_worst) & ~is_best & ~is_worst] = 1
        position = self._read_positions(batch, shown.list_index)
        entries = replace(
            shown, rank=rank, position=position, values=batch.gather_values(shown.list_index)
        )
        if not self.has_list_cells:  # a smaller set leaves some columns empty
            entries = entries.select_entries(entries.item != MISSING)
        return group_row_lists(items, _drop_missing_items(entries, validator), batch)

    def _read_ids(self, batch: RowBatch, role: str) -> tuple[Ints, pa.ChunkedArray]:
        """Return the row indices and ids of `role`, in column-major order."""
        columns, rows = batch.get_columns(role), np.arange(batch.table.num_rows)
        if len(columns) > 1:
            codes, ids = encode_ids(columns, self.describe_columns(role))
            concatenated = ids.take(pa.array(codes, mask=codes == MISSING))
            return np.tile(rows, len(columns)), pa.chunked_array([concatenated])
        column = columns[0]
        if role == "shown" or self.separator is not None:
            column = _parse_text_lists(column, self.get_column_names(role)[0], self.separator)
        if role != "shown" and not is_array(column.type):
            return rows, column
        lengths, ids = flatten_arrays(column, self.describe_columns(role))
        return _repeat_indices(lengths), ids

    def _read_positions(self, batch: RowBatch, list_index: Ints) -> Floats | None:
        if self.positions is None:
            return None
        validator = batch.validator
        lengths = np.bincount(list_index, minlength=batch.table.num_rows)
        if self.positions == ARRAY_ORDER:
            position = expand_ranges(1, lengths).astype(float)
        else:
            column = _parse_text_lists(batch.table["positions"], self.positions, self.separator)
            position_counts, values = flatten_arrays(column, self.describe_columns("positions"))
            has_same_length = position_counts == lengths
            validator.drop_masked(~has_same_length & (position_counts > 0), "bad_position")
            position = np.full(list_index.size, np.nan)
            values = parse_numbers(values, self.describe_columns("positions"))
            position[has_same_length[list_index]] = values[
                np.repeat(has_same_length, position_counts)
            ]
        validator.drop_rows(list_index[find_invalid_positions(position)], "bad_position")
        return position


def get_cell_indices(row_count: int, column_count: int) -> tuple[Ints, Ints]:
    """Return the row and column index of each cell, in row-major order."""
    return np.divmod(np.arange(row_count * column_count), column_count)


def read_column_entries(
    batch: RowBatch, role: str, description: str
) -> tuple[pa.Array, ListEntries]:
    """Return the items, and an entry per non-null cell, ranked by its column."""
    codes, items = encode_ids(columns := batch.get_columns(role), description)
    list_index, column_index = get_cell_indices(len(columns[0]), len(columns))
    entries = ListEntries(
        list_index, codes[column_index * len(columns[0]) + list_index], column_index.astype(float)
    )
    entries = replace(entries, values=batch.gather_values(list_index, column_index))
    return items, entries.select_entries(entries.item != MISSING)


def split_ties(
    items: pa.Array, entries: ListEntries, separator: str | None
) -> tuple[pa.Array, ListEntries]:
    """Split each entry such as `B = C` into entries of equal rank."""
    if (
        separator is None
        or not is_text(items.type)
        or not pc.any(pc.match_substring(items, separator)).as_py()
    ):
        return items, entries
    sizes, names = flatten_arrays(
        text_lists.split_lists(pa.chunked_array([items]), "", separator), ""
    )
    codes, items = encode_ids([names], "a tie")
    if entries.rank is None:
        entries = replace(entries, rank=np.arange(entries.item.size, dtype=float))
    tie_sizes, starts = sizes[entries.item], (np.cumsum(sizes) - sizes)[entries.item]
    indices = expand_ranges(starts, tie_sizes)
    entries = replace(entries.select_entries(_repeat_indices(tie_sizes)), item=codes[indices])
    return items, entries.select_entries(entries.item != MISSING)


def group_row_lists(
    items: pa.Array, entries: ListEntries, batch: RowBatch, empty_reason: str = "missing_item"
) -> EncodedLists:
    """Group the entries of a layout that has one list per row."""
    validator = batch.validator
    validator.drop_masked(
        np.bincount(entries.list_index, minlength=validator.is_kept.size) == 0, empty_reason
    )
    groups = group_lists(_select_kept_rows(entries, validator), validator, batch.max_length)
    return EncodedLists(items, [(group, batch.context.select_rows(rows)) for group, rows in groups])


def drop_non_item_rows(
    items: pa.Array, entries: ListEntries, validator: RowValidator
) -> ListEntries:
    """Drop the rows that hold nothing but a label such as `Total`, or a Markdown fence."""
    if not (is_non_item := find_non_items(items)).any():
        return entries
    return entries.drop_lists(
        ~entries.expand_to_lists(~is_non_item[entries.item]), "total_or_markup", validator
    )


def _select_kept_rows(entries: ListEntries, validator: RowValidator) -> ListEntries:
    if validator.is_kept.all():
        return entries
    return entries.select_entries(validator.is_kept[entries.list_index])


def _drop_missing_items(entries: ListEntries, validator: RowValidator) -> ListEntries:
    entries = _select_kept_rows(entries, validator)
    return entries.drop_entries(entries.item == MISSING, "missing_item", validator)


def _parse_text_lists(column: pa.ChunkedArray, name: str, separator: str | None) -> pa.ChunkedArray:
    if not is_text(get_value_type(column.type)):
        return column
    return text_lists.split_lists(column.cast(pa.string()), name, separator)


def _repeat_indices(lengths: Ints) -> Ints:
    return np.repeat(np.arange(lengths.size), lengths)


def _mark_choices(shown: ListEntries, choices: ListEntries, validator: RowValidator) -> Mask:
    """Return the mask of the chosen entries, and drop rows whose choice was not shown."""
    stride = np.int64(max(shown.item.max(initial=0), choices.item.max(initial=0))) + 2
    choice_keys = np.unique(choices.list_index * stride + choices.item)
    if not choice_keys.size:
        return np.zeros(shown.item.size, bool)
    keys = shown.list_index * stride + shown.item
    nearest = np.searchsorted(choice_keys, keys).clip(max=choice_keys.size - 1)
    is_chosen = choice_keys[nearest] == keys
    validator.drop_rows(np.delete(choice_keys, nearest[is_chosen]) // stride, "choice_not_shown")
    return is_chosen
