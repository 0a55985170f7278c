"""Normalize the Arrow columns that were read from a spreadsheet or a text file."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.values import is_text

NULL_TEXT = pa.scalar(None, pa.string())
TEXT_LIST = pa.list_(pa.string())


def map_distinct(column: pa.ChunkedArray, transform: Callable[[pa.Array], pa.Array]) -> Any:
    """Return `transform(column)`, computed once per distinct value."""
    distinct = pc.unique(column).drop_null()
    return transform(distinct).take(pc.index_in(column, distinct))


def clean_table(table: pa.Table) -> pa.Table:
    """Trim whitespace, and drop unnamed columns, empty rows and repeated header rows."""
    indices = [index for index, name in enumerate(table.column_names) if name]
    names = [unicodedata.normalize("NFC", table.column_names[index]) for index in indices]
    columns = [clean_column(table.column(index)) for index in indices]
    table = pa.table(columns, names=names, metadata=table.schema.metadata)
    if columns and all(column.null_count for column in columns):
        table = table.filter(functools.reduce(pc.or_, map(pc.is_valid, columns)))
    return _drop_header_rows(table)


def clean_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim and normalize text, also inside lists. Blank text becomes null."""
    if pa.types.is_list(column.type) and is_text(column.type.value_type):
        return map_list_entries(column, _clean_text)
    return _clean_text(column) if is_text(column.type) else column


def map_list_entries(
    column: pa.ChunkedArray, transform: Callable[[pa.Array], pa.Array]
) -> pa.ChunkedArray:
    """Apply `transform` to the entries of a column of text lists."""

    def map_chunk(lists: pa.ListArray) -> pa.ListArray:
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        entries = transform(lists.flatten()).cast(pa.string())
        return pa.ListArray.from_arrays(offsets, entries, mask=lists.is_null())

    return pa.chunked_array(map(map_chunk, column.chunks), TEXT_LIST)


def _clean_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = pc.utf8_trim_whitespace(column)
    if pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), NULL_TEXT, column)
    if pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    return map_distinct(column, _normalize_unicode)


def _normalize_unicode(texts: pa.Array) -> pa.Array:
    """Apply NFC and replace no-break spaces, so that ids that look equal are equal."""
    spaced = pc.replace_substring(texts, "\u00a0", " ").to_pylist()
    return pa.array([unicodedata.normalize("NFC", text) for text in spaced], texts.type)


def _drop_header_rows(table: pa.Table) -> pa.Table:
    """Drop the header rows that concatenated exports leave among the data."""
    is_header = None
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not is_text(column.type):
            return table
        # Each export may also begin with a byte-order mark.
        matches_name = pc.is_in(
            column, pa.array([name, "\ufeff" + name, f'\ufeff"{name}"'], column.type)
        )
        is_header = matches_name if is_header is None else pc.and_(is_header, matches_name)
        if not pc.any(is_header).as_py():
            return table
    return table if is_header is None else table.filter(pc.invert(is_header))
