"""Normalization of item ids, so that an item has one representation in all columns."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.cleaning import TEXT_LIST, map_list_entries
from coarsenrank.inputs.values import is_text


def normalize_id_columns(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """If any column is text, cast integer ids to text, and `7.0` to `7` if another has `7`."""
    if len(columns) < 2 or not any(is_text(_flatten_ids(column).type) for column in columns):
        return list(columns)
    columns = [_cast_to_text(column) for column in columns]
    # pandas writes a whole column of integers as 7.0 once one of them is missing.
    float_flags = [_is_every_id_matched(column, r"^-?\d+\.0$") for column in columns]
    other_columns = [
        column for column, is_float in zip(columns, float_flags, strict=True) if not is_float
    ]
    if (
        any(float_flags)
        and other_columns
        and all(_is_every_id_matched(column, r"^-?\d+$") for column in other_columns)
    ):
        return [_strip_decimal_suffix(column) for column in columns]
    return columns


def _flatten_ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.list_flatten(column) if pa.types.is_list(column.type) else column


def _cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_integer(_flatten_ids(column).type):
        return column
    return column.cast(TEXT_LIST if pa.types.is_list(column.type) else pa.string())


def _is_every_id_matched(column: pa.ChunkedArray, pattern: str) -> bool:
    ids = _flatten_ids(column)
    # Most columns fail within the first 100 ids, which avoids a full scan.
    return is_text(ids.type) and all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (ids[:100], ids)
    )


def _strip_decimal_suffix(column: pa.ChunkedArray) -> pa.ChunkedArray:
    def strip_suffix(ids: pa.Array) -> pa.Array:
        return pc.replace_substring(ids, ".0", "")

    is_list = pa.types.is_list(column.type)
    return map_list_entries(column, strip_suffix) if is_list else strip_suffix(column)
