"""Selecting a layout's columns from a Spark DataFrame. Ids of users and lists stay in the JVM."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, LongType, StringType, StructType

from coarsenrank.execution.transfer import build_arrow_schema, to_pandas, to_spark
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, RowLayout
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.spark_times import convert_to_seconds
from coarsenrank.inputs.values import MISSING
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing.encoding import SAMPLE_ROWS, validate_columns


def validate_layout(frame: DataFrame, layout: RowLayout) -> RowLayout:
    """`validate_columns` on a Spark DataFrame. It reads no more than a sample."""
    rows = select_roles(frame, layout, {})
    schema = build_arrow_schema(rows.schema)

    def sample_values(role: str) -> pa.Array:
        column = F.col(quote_identifier(role))
        values = rows.select(column).where(column.isNotNull()).limit(SAMPLE_ROWS).collect()
        return pa.array([row[0] for row in values], schema.field(role).type)

    return validate_columns(layout, schema, sample_values)


def select_roles(frame: DataFrame, layout: RowLayout, values: dict[str, str]) -> DataFrame:
    """Return the layout's columns by role, with 64-bit keys for users and list ids."""
    names = layout.get_columns_by_role() | values
    columns = {role: F.col(quote_identifier(name)) for role, name in names.items()}
    if "user" in names:
        columns["user"] = _hash_columns(frame, names["user"])
    if "time" in names:
        columns["time"] = convert_to_seconds(frame, names["time"])
    if "id" in names:
        columns = {role: column for role, column in columns.items() if not role.startswith("id:")}
        columns["id"] = _hash_columns(
            frame, *layout.get_column_names("id"), within=layout.get_column_names("segment")
        )
    if WEIGHT_FACTOR_COLUMN in frame.columns:
        columns[WEIGHT_FACTOR_COLUMN] = F.col(WEIGHT_FACTOR_COLUMN)
    return frame.select(*(column.alias(role) for role, column in columns.items()))


def find_user_ids(frame: DataFrame, layout: RowLayout, keys: Ints) -> Any:
    if layout.user is None or not keys.size:
        return np.empty(0, object)
    key, user = _hash_columns(frame, layout.user), F.col(quote_identifier(layout.user))
    return look_up_ids(frame.select(key.alias("key"), user.alias("id")), keys)


def look_up_ids(users: DataFrame, keys: Ints) -> Any:
    """Return the `id` of each `key`. No other id leaves the JVM."""
    schema = StructType().add("key", LongType())
    requested = to_spark(users.sparkSession, pd.DataFrame({"key": keys}), schema)
    found = users.join(F.broadcast(requested), "key", "semi").dropDuplicates(["key"])
    return to_pandas(found).set_index("key")["id"].reindex(keys).array


def _hash_columns(frame: DataFrame, *names: str, within: Sequence[str] = ()) -> Column:
    is_present = reduce(operator.and_, (_is_present(frame, name) for name in names))
    key = F.xxhash64(*map(quote_identifier, (*names, *within)))
    return F.when(is_present, key).otherwise(F.lit(MISSING).cast("long"))


def _is_present(frame: DataFrame, name: str) -> Column:
    column, kind = F.col(quote_identifier(name)), frame.schema[name].dataType
    if isinstance(kind, StringType):
        return F.trim(column) != ""
    if isinstance(kind, FloatType | DoubleType):
        return column.isNotNull() & ~F.isnan(column)
    return column.isNotNull()
