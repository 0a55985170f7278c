"""Rows that hold both an event and the list that was on display, as in Amazon Personalize."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from coarsenrank.inputs.cleaning import clean_column
from coarsenrank.inputs.events.funnel import VIEW
from coarsenrank.inputs.layouts.base import format_role, get_role_columns
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.text_lists import split_lists
from coarsenrank.inputs.values import cast_ids, flatten_arrays, get_value_type, is_array, is_text
from coarsenrank.numerics.arrays import Mask

SEPARATOR = "|"


def unfold_shown_lists(table: pa.Table, layout: Events) -> tuple[pa.Table, int]:
    """Replace the column `shown` by a view row per list.

    Also return the number of rows that have neither a list nor a funnel event.
    """
    shown = _read_lists(table["shown"], table["item"].type, layout)
    has_list, is_action = flatten_arrays(shown, "")[0] > 0, table["kind"].to_numpy() != VIEW
    rows = np.append(np.flatnonzero(has_list), np.flatnonzero(is_action))
    is_view = np.arange(rows.size) < np.count_nonzero(has_list)
    table = table.drop_columns("shown").take(rows)
    columns = {name: table[name] for name in table.column_names}
    columns["kind"] = pa.array(np.where(is_view, np.int8(VIEW), table["kind"].to_numpy()))
    items = [mask_rows(column, is_view) for column in get_role_columns(table, "item")]
    for index, column in enumerate([mask_rows(shown.take(rows), ~is_view), *items]):
        columns[format_role("item", index)] = column
    if "position" in columns:  # it is the position of the row's own item
        columns["position"] = mask_rows(table["position"], is_view)
    # The time links an event to the list in its own row.
    columns.setdefault("search_id", mask_rows(table["time"], ~has_list[rows]))
    return pa.table(columns), int(np.count_nonzero(~has_list & ~is_action))


def mask_rows(column: pa.ChunkedArray, is_null: Mask) -> pa.ChunkedArray:
    """Replace the values at `is_null` by null."""
    return column.take(pa.array(np.arange(is_null.size), mask=is_null))


def _read_lists(column: pa.ChunkedArray, item_type: pa.DataType, layout: Events) -> pa.ChunkedArray:
    """Return arrays of ids, of the same type as the items."""
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), pa.list_(pa.null()))])
    if is_text(get_value_type(column.type)):
        column = split_lists(clean_column(column.cast(pa.string())), str(layout.shown), SEPARATOR)
    lengths, ids = flatten_arrays(column, layout.describe_columns("shown"))
    if is_array(item_type) or pa.types.is_null(item_type):
        return column
    entries = cast_ids(ids.combine_chunks(), get_value_type(item_type))
    return pa.chunked_array(
        [pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), entries)]
    )
