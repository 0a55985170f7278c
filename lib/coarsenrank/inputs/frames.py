"""Read pandas tables, and any table with the Arrow stream interface, as Arrow columns."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, cached_property
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts.columns import ROW_COLUMN
from coarsenrank.inputs.nested_fields import find_fields
from coarsenrank.inputs.sample import SAMPLE_ROWS, TableSample
from coarsenrank.inputs.uuids import format_uuids, format_value, has_uuids
from coarsenrank.inputs.values import (
    factorize,
    find_first_indices,
    flatten_arrays,
    is_array,
    is_text,
)

SAMPLE_VALUES = 20_000
SAMPLE_SLICES = 8
TYPE_INFERENCE_ROWS = 200
NESTED_TYPES = (dict, list, tuple, np.ndarray)


def to_local_table(data: Any) -> pd.DataFrame | pa.Table:
    """Return a pandas or Arrow table. Others are converted, since a stream is read only once."""
    if isinstance(data, pd.DataFrame | pa.Table):
        return data
    if not hasattr(data, "__arrow_c_stream__"):
        raise DataError(
            f"expected a pandas, Arrow, Polars or Spark table, not {type(data).__name__}"
        )
    return pa.table(data)


class LocalFrame:
    """An in-memory `InputTable` that converts a column to Arrow only when it is requested."""

    def __init__(self, data: pd.DataFrame | pa.Table, exploded_path: tuple[str, ...] = ()) -> None:
        self._data, self._exploded_path = data, exploded_path
        names = data.column_names if isinstance(data, pa.Table) else data.columns
        self._names = [str(name) for name in names]
        self._nested_columns: dict[str, pa.ChunkedArray] = {}
        self._source_fields = find_fields(
            zip(self._names, _infer_types(data), strict=True), _get_struct_fields, _get_element_type
        )
        self.fields = {
            name: field._replace(array=())
            if exploded_path and field.array == exploded_path
            else field
            for name, field in self._source_fields.items()
        }
        nested = [name for name, field in self.fields.items() if len(field.path) > 1]
        self.columns = [name for name in self._names if name in self.fields] + nested

    def column(self, name: str) -> pa.ChunkedArray:
        if not self._exploded_path:
            return self._get_field(self._source_fields[name].path)
        rows, entries = self._exploded_indices
        if name == ROW_COLUMN:
            return pa.chunked_array([rows])
        path, array, _ = self._source_fields[name]
        if array != self._exploded_path:
            return self._get_field(path).take(rows)
        return _extract_field(
            flatten_arrays(self._get_field(array), name)[1], path[len(array) :]
        ).take(entries)

    def explode_array(self, array: tuple[str, ...]) -> LocalFrame:
        return LocalFrame(self._data, array)

    def sample_rows(
        self, hashed_columns: Collection[str] = (), row_count: int = SAMPLE_ROWS
    ) -> TableSample:
        """Sample evenly spaced slices: a list's rows are adjacent, and files are often sorted."""

        @cache
        def select_sample_rows() -> LocalFrame:
            if (size := len(self._data)) <= row_count:
                return self
            starts = np.arange(SAMPLE_SLICES)[:, None] * (size // SAMPLE_SLICES)
            slices = starts + np.arange(row_count // SAMPLE_SLICES)
            return LocalFrame(_concatenate_slices(self._data, slices), self._exploded_path)

        arrays = [name for name, field in self.fields.items() if field.is_repeated]
        return TableSample(
            self.columns,
            arrays,
            lambda name: select_sample_rows()._get_text(name),
            lambda name: select_sample_rows()._get_strings(name),
        )

    def has_uuids(self, name: str) -> bool:
        """Whether `column` converts the top-level column `name` from UUIDs to text."""
        return name in self._names and has_uuids(self._get_source_column(name))

    def _get_strings(self, name: str) -> pa.Array:
        column = self.column(name)
        while is_array(column.type):
            column = flatten_arrays(column, name)[1]
        chunks = column.cast(pa.string()).chunks if is_text(column.type) else []
        return pa.chunked_array(chunks, pa.string()).combine_chunks()

    def _get_text(self, name: str) -> pa.Array:
        try:
            return self.column(name).cast(pa.string()).combine_chunks()
        except (DataError, KeyError, pa.ArrowException):  # arrays, bytes or mixed types
            rows = self._exploded_indices[0] if self._exploded_path else self._data
            return pa.nulls(len(rows), pa.string())

    @cached_property
    def _exploded_indices(self) -> tuple[pa.Array, pa.Array]:
        """By exploded row, the source row and the array entry (null for an empty array)."""
        lengths = flatten_arrays(self._get_field(self._exploded_path), "")[0]
        rows = np.repeat(np.arange(lengths.size), np.maximum(lengths, 1))
        has_entry = lengths[rows] > 0
        return pa.array(rows), pa.array(np.cumsum(has_entry) - 1, mask=~has_entry)

    def _get_field(self, path: tuple[str, ...]) -> pa.ChunkedArray:
        """Return the field at `path`. A nested column is converted once for all its fields."""
        if len(path) == 1 and path[0] in self._source_fields:
            return self._convert_column(path[0])
        if path[0] not in self._nested_columns:
            self._nested_columns[path[0]] = self._convert_column(path[0])
        return _extract_field(self._nested_columns[path[0]], path[1:])

    def _get_source_column(self, name: str) -> pd.Series | pa.ChunkedArray:
        data, index = self._data, self._names.index(name)
        return data.column(index) if isinstance(data, pa.Table) else data.iloc[:, index]

    def _convert_column(self, name: str) -> pa.ChunkedArray:
        column = self._get_source_column(name)
        if isinstance(column, pa.ChunkedArray) and not has_uuids(column):
            return column.cast(_replace_view_types(column.type))
        try:
            array = format_uuids(column) if has_uuids(column) else _from_pandas(column)
        except (pa.ArrowException, OverflowError, TypeError):
            raise DataError(f"column {name!r} mixes types, such as numbers and text") from None
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _concatenate_slices(
    data: pd.DataFrame | pa.Table, slices: np.ndarray
) -> pd.DataFrame | pa.Table:
    if isinstance(data, pa.Table):  # `take` would first concatenate all chunks
        return pa.concat_tables(data.slice(rows[0], len(rows)) for rows in slices)
    return pd.concat(data.iloc[rows[0] : rows[-1] + 1] for rows in slices)


def _infer_types(data: pd.DataFrame | pa.Table) -> list[pa.DataType]:
    return (
        data.schema.types
        if isinstance(data, pa.Table)
        else [_infer_type(column) for _, column in data.items()]
    )


def _infer_type(series: pd.Series) -> pa.DataType:
    """Infer only the nested structure. An object column is judged by its first values."""
    if series.dtype != object:
        return getattr(series.dtype, "pyarrow_dtype", pa.null())
    nested_values = [
        value
        for value in series.to_numpy()[:TYPE_INFERENCE_ROWS]
        if isinstance(value, NESTED_TYPES)
    ]
    if nested_values and has_uuids(series):
        nested_values = list(map(format_value, nested_values))
    try:
        return pa.array(nested_values, from_pandas=True).type
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.null()


def _get_struct_fields(data_type: pa.DataType) -> list[tuple[str, pa.DataType]]:
    return (
        [(field.name, field.type) for field in data_type] if pa.types.is_struct(data_type) else []
    )


def _get_element_type(data_type: pa.DataType) -> pa.DataType | None:
    return data_type.value_type if is_array(data_type) else None


def _extract_field(column: pa.ChunkedArray, path: tuple[str, ...]) -> pa.ChunkedArray:
    """Follow `path` into structs. An array of structs gives an array of the field."""
    if not path:
        return format_uuids(column) if has_uuids(column) else column
    if not is_array(column.type):
        return _extract_field(
            pc.struct_field(column, [column.type.get_field_index(path[0])]), path[1:]
        )
    lengths, entries = flatten_arrays(column, "")
    offsets, values = np.append(0, lengths.cumsum()), _extract_field(entries, path).combine_chunks()
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, values)])


def _from_pandas(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    if series.dtype == object and len(series) > SAMPLE_VALUES:
        objects = series.to_numpy()
        encoded = (
            _encode_text_lists(objects)
            if _has_text_lists(objects)
            else _encode_repeated_text(objects)
        )
        if encoded is not None:
            return encoded
    return pa.array(series, from_pandas=True)


def _encode_repeated_text(objects: np.ndarray) -> pa.Array | None:
    """Dictionary-encode strings by address, or return None if few objects repeat.

    File readers and joins reuse string objects. Encoding the addresses reads each string once,
    which is several times faster than converting every row.
    """
    sample = _view_addresses(objects[:: max(1, len(objects) // SAMPLE_VALUES)])
    if factorize(sample)[1].size >= 0.98 * sample.size:
        return None
    codes = factorize(_view_addresses(objects))[0]
    values = pa.array(objects[find_first_indices(codes)], from_pandas=True)
    if not pa.types.is_string(values.type):
        return None
    return pa.DictionaryArray.from_arrays(codes, values, safe=False)


def _has_text_lists(objects: np.ndarray) -> bool:
    first = objects[0]
    if not (isinstance(first, list | np.ndarray) and np.ndim(first) == 1 and len(first)):
        return False
    return type(first[0]) is str and len(set(map(type, objects))) == 1


def _encode_text_lists(objects: np.ndarray) -> pa.Array | None:
    offsets = np.cumsum([0, *map(len, objects)])
    lists = objects if isinstance(objects[0], list) else map(np.ndarray.tolist, objects)
    values = _encode_repeated_text(np.fromiter(chain.from_iterable(lists), object, offsets[-1]))
    return None if values is None else pa.LargeListArray.from_arrays(offsets, values)


def _view_addresses(objects: np.ndarray) -> np.ndarray:
    """View an object array's pointers as integers, without copying."""
    interface = {key: objects.__array_interface__[key] for key in ("data", "shape", "strides")}
    interface |= {"typestr": np.dtype(np.intp).str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=objects))


def _replace_view_types(data_type: pa.DataType) -> pa.DataType:
    """Replace Polars' string views, which few Arrow kernels accept, by large strings."""
    if isinstance(data_type, pa.LargeListType):
        return pa.large_list(_replace_view_types(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _replace_view_types(field.type)) for field in data_type])
    if isinstance(data_type, pa.DictionaryType):
        return pa.dictionary(
            data_type.index_type, _replace_view_types(data_type.value_type), data_type.ordered
        )
    return pa.large_string() if str(data_type) == "string_view" else data_type
