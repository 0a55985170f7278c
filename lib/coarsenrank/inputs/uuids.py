"""UUID ids are fitted as their canonical text, since Arrow's kernels do not accept their type."""

from __future__ import annotations

import uuid
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.values import encode_ids, flatten_arrays, is_array

UUID_SEARCH_ROWS = 200


def has_uuids(column: pd.Series | pa.ChunkedArray) -> bool:
    """Whether the values, or their nested values, are UUIDs."""
    if not isinstance(column, pd.Series):
        return _is_uuid_type(column.type)
    if column.dtype != object:
        return _is_uuid_type(getattr(column.dtype, "pyarrow_dtype", pa.null())) or (
            isinstance(column.dtype, pd.CategoricalDtype)
            and has_uuids(column.cat.categories.to_series())
        )
    values = column.iloc[:UUID_SEARCH_ROWS].dropna()
    values = values if len(values) else column.dropna().iloc[:UUID_SEARCH_ROWS]
    return any(map(_contains_uuid, values))


def format_uuids(column: pd.Series | pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column for which `has_uuids` is true to one with text for UUIDs."""
    if isinstance(column, pd.Series):
        texts = pa.array(list(map(format_value, column)), from_pandas=True)
        return texts if isinstance(texts, pa.ChunkedArray) else pa.chunked_array([texts])
    if is_array(column.type):
        lengths, entries = flatten_arrays(column, "")
        offsets, texts = np.append(0, lengths.cumsum()), format_uuids(entries).combine_chunks()
        return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, texts)])
    storage = pa.chunked_array([chunk.storage for chunk in column.chunks], pa.binary(16))
    codes, ids = encode_ids([storage], "")
    texts = pa.array([str(uuid.UUID(bytes=id)) for id in ids.to_pylist()], pa.string())
    return pa.chunked_array([texts.take(pa.array(codes, mask=codes < 0))])


def parse_uuids(texts: pd.Series) -> pd.Series:
    """Undo `format_uuids`. Text that is no UUID, such as another id of a catalogue, is kept."""

    def parse_text(text: str) -> Any:
        try:
            return parsed if str(parsed := uuid.UUID(text)) == text else text
        except ValueError:
            return text

    codes, distinct = pd.factorize(texts)
    values = np.array([*map(parse_text, distinct), None], object)
    return pd.Series(values[codes], texts.index, object)


def convert_to_arrow(table: pd.DataFrame) -> pa.Table:
    """Convert without the index. UUIDs become text if this version of Arrow cannot infer them."""
    try:
        return pa.Table.from_pandas(table, preserve_index=False)
    except pa.ArrowException:
        return pa.Table.from_pandas(format_uuid_columns(table), preserve_index=False)


def format_uuid_columns(table: pd.DataFrame) -> pd.DataFrame:
    texts = {name: table[name].map(format_value) for name in table if has_uuids(table[name])}
    return table.assign(**texts) if texts else table


def _is_uuid_type(data_type: pa.DataType) -> bool:
    while is_array(data_type):
        data_type = data_type.value_type
    return getattr(data_type, "extension_name", "") == "arrow.uuid"


def _contains_uuid(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_contains_uuid, value.values()))
    if isinstance(value, list | tuple | np.ndarray):
        return len(value) > 0 and _contains_uuid(value[0])
    return isinstance(value, uuid.UUID)


def format_value(value: Any) -> Any:
    """Convert the UUIDs in a cell to text."""
    if isinstance(value, dict):
        return {key: format_value(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(format_value, value))
    return str(value) if isinstance(value, uuid.UUID) else value
