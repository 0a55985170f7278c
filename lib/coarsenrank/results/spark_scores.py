"""Spark queries on a table of scores. Each collects only the requested rows."""

import contextlib
import datetime
from collections.abc import Mapping

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from coarsenrank.errors import DataError
from coarsenrank.execution.transfer import build_arrow_schema, to_pandas, to_spark
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.uuids import format_uuid_columns
from coarsenrank.inputs.values import cast_ids, get_value_type, is_text
from coarsenrank.results.distributed_scores import (
    COLD_START_PREFIX,
    CONTRIBUTION_PREFIX,
    KEY_COLUMNS,
    ScoreTables,
    split_score_table,
)
from coarsenrank.results.lookup import convert_ids

# Up to this many ids become literals, which Parquet readers use to skip row groups.
MAX_LITERAL_COUNT = 200
_INTEGER_COLUMNS = ("rank", "previous_rank", "rank_low", "rank_high", "component")
_TEXT_COLUMNS = ("title", "status")


def upload_scores(
    spark: SparkSession, table: pd.DataFrame, types: Mapping[str, T.DataType] | None = None
) -> DataFrame:
    """Upload columns of the wide table. `types` overrides the inferred type of a column."""

    def infer_type(name: str) -> T.DataType:
        if name in KEY_COLUMNS:
            return _convert_to_spark_type(LocalFrame(table[[name]]).column(name).type)
        if name.startswith(CONTRIBUTION_PREFIX):
            return T.FloatType()
        if name in _TEXT_COLUMNS:
            return T.StringType()
        return T.LongType() if name in _INTEGER_COLUMNS else T.DoubleType()

    fields = [T.StructField(name, (types or {}).get(name) or infer_type(name)) for name in table]
    return to_spark(spark, combine_chunks(format_uuid_columns(table)), T.StructType(fields))


def combine_chunks(table: pd.DataFrame) -> pd.DataFrame:
    """Merge the Arrow chunks that `pd.concat` leaves, which PySpark cannot convert."""
    columns = {
        name: pd.array(values.combine_chunks(), column.dtype)
        for name, column in table.items()
        if isinstance(column.array, pd.arrays.ArrowExtensionArray)
        and isinstance(values := pa.array(column), pa.ChunkedArray)
    }
    return table.assign(**columns) if columns else table


def to_arrow_type(data_type: T.DataType) -> pa.DataType:
    return build_arrow_schema(T.StructType().add("id", data_type)).field(0).type


def cast_id_column(frame: DataFrame, name: str, target: T.DataType) -> Column:
    """Same as `cast_ids`, on Spark: an id that `target` cannot represent exactly becomes null."""
    column, source = F.col(name), frame.schema[name].dataType
    if source == target:
        return column
    text = f"cast({name} AS string)"
    if isinstance(source, T.FloatType | T.DoubleType):
        integer_text = f"cast(try_cast({name} AS bigint) AS string)"
        text = f"CASE WHEN {name} % 1 = 0 THEN {integer_text} ELSE {text} END"
    if isinstance(target, T.NumericType):
        # Through text, because a numeric cast would truncate 7.5 to 7.
        text = f"regexp_replace({text}, '[.]0+$', '')"
    return F.expr(f"try_cast({text} AS {target.simpleString()})")


def filter_by_ids(frame: DataFrame, name: str, ids: pa.Array) -> DataFrame:
    """Select the rows whose column `name` is in `ids`, which may have another type."""
    column, ids = _align_ids(frame, name, ids)
    ids = ids.drop_null().unique()
    if len(ids) > MAX_LITERAL_COUNT:
        keys = _upload_ids(frame.sparkSession, {"requested_id": ids})
        return frame.join(F.broadcast(keys), column == F.col("requested_id"), "left_semi")
    type_name = _convert_to_spark_type(ids.type).simpleString()
    literals = [
        # A literal of a naive datetime would be read in the driver's time zone.
        F.lit(value.isoformat()).cast(type_name)
        if isinstance(value, datetime.datetime)
        else F.lit(value)
        for value in ids.to_pylist()
    ]
    return frame.where(column.isin(literals) if literals else F.lit(False))


def filter_by_pairs(frame: DataFrame, segments: pa.Array, items: pa.Array) -> DataFrame:
    """Select the rows of the pairs (segments[i], items[i]), and those of rank 1 in `segments`.

    The latter provide the `unseen:` values of a segment in which no pair matches.
    """
    (segment, segment_ids), (item, item_ids) = (
        _align_ids(frame, name, ids) for name, ids in (("segment", segments), ("item", items))
    )
    ids = {"requested_segment": segment_ids, "requested_item": item_ids}
    pairs = F.broadcast(_upload_ids(frame.sparkSession, ids).distinct())
    is_match = (segment == F.col("requested_segment")) & (item == F.col("requested_item"))
    rows = filter_by_ids(frame, "segment", segments).join(pairs, is_match, "left")
    return rows.where(F.col("requested_item").isNotNull() | (F.col("rank") == 1)).drop(*ids)


def join_on_pairs(scores: DataFrame, values: DataFrame) -> DataFrame:
    """Left-join on segment and item. Null segments match each other."""
    values = values.withColumnsRenamed({name: f"joined_{name}" for name in KEY_COLUMNS})
    is_match = F.expr("segment <=> joined_segment AND item = joined_item")
    return scores.join(values, is_match, "left").drop("joined_segment", "joined_item")


def compute_top_overlap(previous: DataFrame, scores: DataFrame, k: int) -> float:
    """Return the share of the previous top `k` pairs that are still in their segment's top `k`."""
    previous_top, current_top = (
        table.where(F.col("rank") <= k).select(*KEY_COLUMNS) for table in (previous, scores)
    )
    joined = join_on_pairs(previous_top, current_top.withColumn("is_retained", F.lit(True)))
    [(overlap,)] = joined.agg(F.count("is_retained") / F.count("*")).collect()
    return overlap


def select_first_rows(frame: DataFrame, row_count: int, group: str, *order: Column) -> DataFrame:
    """Select the first `row_count` rows by `order` for each value of the column `group`."""
    number = F.row_number().over(Window.partitionBy(group).orderBy(*order))
    return frame.withColumn("number", number).where(F.col("number") <= row_count).drop("number")


def select_cold_start_segments(frame: DataFrame) -> DataFrame:
    """Select `ColdStartTables.segments` from the wide table."""
    values = [
        F.col(quote_identifier(name)).alias(name.removeprefix(COLD_START_PREFIX))
        for name in frame.columns
        if name.startswith(COLD_START_PREFIX)
    ]
    return frame.where(F.col("rank") == 1).select("segment", *values).dropDuplicates(["segment"])


def fetch_score_table(frame: DataFrame) -> ScoreTables:
    """Collect a subset of the wide table, and split it with `split_score_table`."""
    return split_score_table(_fetch_rows(frame))


def fetch_top_segments(frame: DataFrame, segment_count: int) -> pa.Table:
    """Return `segment` and `size` of the `segment_count` segments with the most appearances."""
    totals = frame.groupBy("segment").agg(
        F.count("*").alias("size"), F.sum("appearances").alias("traffic")
    )
    top_segments = _fetch_rows(totals.orderBy(F.desc("traffic"), "segment").limit(segment_count))
    return top_segments.sort_by([("traffic", "descending"), ("segment", "ascending")])


def fetch_sample_ids(frame: DataFrame, name: str, row_count: int) -> list[str]:
    """Return the distinct ids of any `row_count` rows as text, for an error message."""
    ids = _fetch_rows(frame.select(name).limit(row_count))[name]
    return sorted(set(as_text(ids.to_pylist())))


def _fetch_rows(frame: DataFrame) -> pa.Table:
    """Like `to_arrow`, but without Python workers, which may lack this library."""
    schema = build_arrow_schema(frame.schema)
    for field in frame.schema:
        if field.dataType == T.TimestampType():  # pandas would get it in the session's time zone
            frame = frame.withColumn(field.name, F.unix_micros(field.name))
    rows = to_pandas(frame)
    columns = [pa.array(rows[field.name], field.type, from_pandas=True) for field in schema]
    return pa.table(columns, names=schema.names)


def _align_ids(frame: DataFrame, name: str, ids: pa.Array) -> tuple[Column, pa.Array]:
    """Return the column `name` and `ids` in one type: the column's if possible, otherwise text."""
    with contextlib.suppress(DataError):
        converted = convert_ids(ids, to_arrow_type(frame.schema[name].dataType))
        if converted.null_count == ids.null_count or not is_text(ids.type):
            return F.col(name), converted
    return cast_id_column(frame, name, T.StringType()), cast_ids(ids, pa.string())


def _upload_ids(spark: SparkSession, ids: Mapping[str, pa.Array]) -> DataFrame:
    """Rows with a null are dropped, since pandas would convert their integer column to float."""
    types = {name: _convert_to_spark_type(column.type) for name, column in ids.items()}
    return upload_scores(spark, pa.table(ids).drop_null().to_pandas(), types)


def _convert_to_spark_type(data_type: pa.DataType) -> T.DataType:
    data_type = get_value_type(data_type)
    if is_text(data_type) or pa.types.is_null(data_type):
        return T.StringType()
    if pa.types.is_unsigned_integer(data_type):
        return T.LongType()
    return from_arrow_type(data_type, prefer_timestamp_ntz=True)
