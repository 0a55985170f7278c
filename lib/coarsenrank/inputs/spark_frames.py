"""A Spark table with its nested fields as columns. Spark prunes those that are unused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import cache

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.inputs.layouts.columns import ROW_COLUMN, quote_identifier
from coarsenrank.inputs.nested_fields import find_fields
from coarsenrank.inputs.sample import SAMPLE_ROWS, TableSample

ENTRY_COLUMN = "_entry"
MAX_SAMPLE_TEXT_LENGTH = 1000
_SAMPLED_TYPES = T.StringType, T.NumericType, T.BooleanType, T.DateType, T.TimestampType


class SparkFrame:
    """An `InputTable` on Spark. `data` is `source` with a column for each nested field."""

    def __init__(self, data: DataFrame) -> None:
        self.source = data
        self.fields = find_fields(
            _get_struct_fields(data.schema), _get_struct_fields, _get_element_type
        )
        nested = {name: field.path for name, field in self.fields.items() if len(field.path) > 1}
        self.columns = [name for name in data.columns if name in self.fields] + list(nested)
        added = [_select_field(path).alias(name) for name, path in nested.items()]
        self.data = data.select("*", *added) if added else data

    def explode_array(self, array: tuple[str, ...]) -> SparkFrame:
        rows = self.data.withColumn(ROW_COLUMN, F.monotonically_increasing_id())
        rows = rows.withColumn(ENTRY_COLUMN, F.explode_outer(_select_field(array)))
        paths = {
            name: (ENTRY_COLUMN, *field.path[len(array) :]) if field.array == array else (name,)
            for name, field in self.fields.items()
        }
        columns = (_select_field(path).alias(name) for name, path in paths.items())
        return SparkFrame(rows.select(*columns, ROW_COLUMN))

    def sample_rows(
        self, hashed_columns: Collection[str] = (), row_count: int = SAMPLE_ROWS
    ) -> TableSample:
        name_counts = Counter(name.lower() for name in self.data.columns)  # joins repeat names
        texts = {
            member.name: _cast_to_text(member.name, member.name in hashed_columns)
            for member in self.data.schema
            if isinstance(member.dataType, _SAMPLED_TYPES) and name_counts[member.name.lower()] == 1
        }

        @cache
        def collect_rows() -> list[T.Row]:
            return self.data.select(*texts.values()).limit(row_count).collect()

        def fetch_column(name: str) -> pa.Array:
            if name not in texts:
                return pa.nulls(len(collect_rows()), pa.string())
            index = list(texts).index(name)
            return pa.array([row[index] for row in collect_rows()], pa.string())

        def fetch_strings(name: str) -> pa.Array:
            data_type = self.data.schema[name].dataType
            if isinstance(data_type, T.StringType):
                return fetch_column(name)
            rows = []
            if isinstance(_get_element_type(data_type), T.StringType):
                entries = F.explode(F.col(quote_identifier(name)))
                rows = self.data.limit(row_count).select(entries).limit(row_count).collect()
            return pa.array([row[0] for row in rows], pa.string())

        arrays = [name for name, field in self.fields.items() if field.is_repeated]
        return TableSample(self.columns, arrays, fetch_column, fetch_strings)


def _cast_to_text(name: str, is_hashed: bool) -> Column:
    text = F.col(quote_identifier(name)).cast("string")
    if is_hashed:
        return F.when(text.isNotNull(), F.xxhash64(text).cast("string"))
    return F.substring(text, 1, MAX_SAMPLE_TEXT_LENGTH)


def _select_field(path: tuple[str, ...]) -> Column:
    return F.col(".".join(map(quote_identifier, path)))


def _get_struct_fields(data_type: T.DataType) -> list[tuple[str, T.DataType]]:
    return (
        [(field.name, field.dataType) for field in data_type]
        if isinstance(data_type, T.StructType)
        else []
    )


def _get_element_type(data_type: T.DataType) -> T.DataType | None:
    return data_type.elementType if isinstance(data_type, T.ArrayType) else None
