"""Compares two rankings on Spark, by running `compute_changes` on groups of whole segments."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import DataError
from coarsenrank.execution.transfer import to_arrow
from coarsenrank.results import changes
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.results.spark_scores import (
    cast_id_column,
    combine_chunks,
    filter_by_ids,
    filter_by_pairs,
    select_first_rows,
)

# A worker holds one group, from both rankings, in pandas.
ROWS_PER_GROUP = 200_000
_VALUE_COLUMNS = ("rank", "score", "score_high")
_RESULT_TYPES: dict[str, T.DataType] = {
    **dict.fromkeys(changes.INTEGER_COLUMNS, T.LongType()),
    **dict.fromkeys(("change", "change_low", "change_high"), T.DoubleType()),
    "move": T.StringType(),
}


@dataclass(frozen=True)
class DistributedChanges:
    """The changes between two rankings. Every method that fetches runs the comparison again.

    Attributes:
        rows: the union of both rankings, with the column `is_earlier`.
        label_columns: the result's leading columns: segment, item, rank and any title.
        row_count: of the result, before any `filter_segments`.
        test_count: the number of pairs with an interval in both rankings, for the Bonferroni
            correction.
        max_rows: the row limit of `collect`.
    """

    rows: DataFrame
    label_columns: list[str]
    row_count: int
    test_count: int
    max_rows: int

    def filter_segments(self, segments: pa.Array) -> DistributedChanges:
        return replace(self, rows=filter_by_ids(self.rows, "segment", segments))

    def to_spark(self) -> DataFrame:
        types = {field.name: field.dataType for field in self.rows.schema} | _RESULT_TYPES
        names = list(dict.fromkeys([*self.label_columns, *_RESULT_TYPES]))
        schema = T.StructType([T.StructField(name, types[name]) for name in names])
        group = F.pmod(F.xxhash64("segment"), F.lit(math.ceil(self.row_count / ROWS_PER_GROUP)))
        compare = partial(_compare_group, test_count=self.test_count, columns=names)
        groups = self.rows.withColumn("group_index", group).groupBy("group_index")
        # PySpark inspects the signature, and would take a partial's keywords for a grouping key.
        return groups.applyInPandas(lambda rows: compare(rows), schema)

    def collect(self) -> pd.DataFrame:
        if self.row_count > self.max_rows:
            raise DataError(
                f"the comparison has {self.row_count:,} rows, more than settings.max_items = "
                f"{self.max_rows:,}; in Python, ranking.compare() gives it as a Spark DataFrame"
            )
        return _collect_changes(self.to_spark())

    def fetch_pairs(self, pairs: CandidateKeys) -> pd.DataFrame:
        """Return the changes of at least `pairs`. Only their segments are compared."""
        items = pairs.decode_labels("item")
        if "segment" not in pairs.keys:
            return _collect_changes(filter_by_ids(self.to_spark(), "item", items))
        segments = pairs.decode_labels("segment")
        rows = self.filter_segments(segments).to_spark()
        return _collect_changes(filter_by_pairs(rows, segments, items))

    def fetch_largest_moves(self, count: int) -> pd.DataFrame:
        """Return the first `count` rows of each kind of move, in both orders of `find_moves`."""
        previous_rank, rank = F.col("previous_rank"), F.col("rank")
        size = F.when(F.col("by_rank_gain"), F.col("places")).otherwise(F.log(previous_rank / rank))
        priority = F.coalesce(-F.abs(size), previous_rank, rank)
        order = priority, F.col("segment"), F.coalesce(rank, previous_rank), F.col("item")
        moves = self.to_spark().where(F.col("move") != "none")
        rows = moves.withColumn("by_rank_gain", F.explode(F.array(F.lit(True), F.lit(False))))
        rows = rows.withColumn("ordering", F.struct("move", "by_rank_gain"))
        largest = select_first_rows(rows, count, "ordering", *order)
        return _collect_changes(largest.select(*moves.columns).distinct())

    def count_moves(self) -> tuple[dict[str, int], int]:
        """Return the row count by `move`, and the count of rows with an interval."""
        totals = self.to_spark().groupBy("move").agg(F.count("*"), F.count("change_low")).collect()
        return {move: count for move, count, _ in totals}, sum(row[2] for row in totals)


def compare_on_spark(scores: DataFrame, earlier: DataFrame, max_rows: int) -> DistributedChanges:
    """Validate both tables and count their pairs, in one aggregation."""
    changes.require_earlier_columns(earlier.columns)
    label_columns = [name for name in scores.columns if name in changes.LABEL_COLUMNS]
    if "segment" not in earlier.columns:
        earlier = earlier.withColumn("segment", F.lit(None).cast("string"))
    id_types = {
        name: _find_common_type(scores.schema[name].dataType, earlier.schema[name].dataType)
        for name in KEY_COLUMNS
    }

    def select_inputs(frame: DataFrame, is_earlier: bool) -> DataFrame:
        return frame.select(
            *(
                cast_id_column(frame, name, data_type).alias(name)
                for name, data_type in id_types.items()
            ),
            *_cast_columns(frame, {"title"} & set(label_columns), "string"),
            *_cast_columns(frame, _VALUE_COLUMNS, "double"),
            F.lit(is_earlier).alias("is_earlier"),
        )

    rows = select_inputs(scores, False).unionByName(select_inputs(earlier, True))
    return DistributedChanges(rows, label_columns, *_count_pairs(rows), max_rows)


def _count_pairs(rows: DataFrame) -> tuple[int, int]:
    """Return the count of distinct pairs, and of those with an interval in both rankings."""
    margin = F.nanvl(F.col("score_high") - F.col("score"), F.lit(None))
    pairs = rows.groupBy(*KEY_COLUMNS).agg(
        F.count_if(F.col("is_earlier")).alias("earlier_count"),
        F.count_if(~F.col("is_earlier")).alias("current_count"),
        ((F.count(margin) == 2) & (F.max(F.abs(margin)) > 0)).alias("is_tested"),
    )
    is_earlier, is_current = F.col("earlier_count") > 0, F.col("current_count") > 0
    has_segment = F.col("segment").isNotNull()
    [totals] = pairs.agg(
        F.count("*").alias("row_count"),
        F.count_if("is_tested").alias("test_count"),
        F.bool_or(F.col("earlier_count") > 1).alias("has_duplicates"),
        (F.bool_or(is_earlier & has_segment) != F.bool_or(is_current & has_segment)).alias(
            "has_segment_mismatch"
        ),
        F.bool_or(is_earlier & is_current).alias("has_shared_pairs"),
    ).collect()
    if totals["has_duplicates"]:
        raise DataError(changes.DUPLICATE_PAIR_MESSAGE)
    if totals["has_segment_mismatch"]:
        raise DataError(changes.SEGMENT_MISMATCH_MESSAGE)
    if not totals["has_shared_pairs"]:
        raise DataError(changes.NO_SHARED_PAIR_MESSAGE)
    return totals["row_count"], totals["test_count"]


def _compare_group(rows: pd.DataFrame, test_count: int, columns: list[str]) -> pd.DataFrame:
    current, earlier = (rows[rows["is_earlier"] == flag] for flag in (False, True))
    table = changes.compute_changes(current, earlier.reset_index(drop=True), test_count)
    return combine_chunks(table[columns])


def _collect_changes(frame: DataFrame) -> pd.DataFrame:
    """Collect the rows in the order of the scores, followed by the items that left."""
    keyed = frame.withColumn("has_left", F.col("rank").isNull()).withColumn(
        "sort_rank", F.coalesce("rank", "previous_rank")
    )
    order = [(name, "ascending") for name in ("has_left", "segment", "sort_rank", "item")]
    table = to_arrow(keyed).sort_by(order).select(frame.columns).to_pandas()
    return table.astype(dict.fromkeys(changes.INTEGER_COLUMNS, "Int64"))


def _cast_columns(frame: DataFrame, names: Iterable[str], type_name: str) -> list[Column]:
    """A column that `frame` lacks is null."""
    return [
        F.expr(f"try_cast({name if name in frame.columns else 'NULL'} AS {type_name})").alias(name)
        for name in names
    ]


def _find_common_type(first: T.DataType, second: T.DataType) -> T.DataType:
    """Ids of different types are compared as text, unless both are integers."""
    if first == second:
        return first
    are_integers = isinstance(first, T.IntegralType) and isinstance(second, T.IntegralType)
    return T.LongType() if are_integers else T.StringType()
