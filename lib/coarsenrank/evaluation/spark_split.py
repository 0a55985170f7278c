"""The train/test split of a Spark DataFrame. `splits.py` describes the method."""

from collections.abc import Iterable

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from coarsenrank.evaluation.splits import HASH_MODULUS, TEST_LABEL, SplitRule, TrainTestSplit
from coarsenrank.execution.spark_resources import SparkResources
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, RowLayout
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.spark_times import convert_to_seconds

SPLIT_KEY, ROW_ID, DUPLICATE_COUNT = "_split_key", "_row_id", "_duplicate_count"
MAX_SEQUENCE_LENGTH = 10_000
QUANTILE_ERROR = 1e-4


def split_rows(
    frame: DataFrame,
    layout: RowLayout,
    rule: SplitRule,
    extra_columns: Iterable[str] = (),
    resources: SparkResources | None = None,
) -> TrainTestSplit:
    """Split `frame` into two DataFrames with the layout's columns and `extra_columns`.

    The keyed rows are scanned several times, so they are cached in `resources` if it is given.
    """
    names = {
        *layout.get_columns_by_role().values(),
        *extra_columns,
        *({WEIGHT_FACTOR_COLUMN} & set(frame.columns)),
    }
    columns = [quote_identifier(name) for name in sorted(names)]
    if rule.by in ("list", "user") and not isinstance(layout, LongLayout):
        frame = _add_row_ids(frame.select(*columns))
    key = F.nanvl(_build_split_key(frame, layout, rule), F.lit(None))
    keyed = frame.select(*columns, key.alias(SPLIT_KEY))
    if resources is not None:
        resources.cache_frame(keyed)
    histogram = _count_keys_near_threshold(keyed.select(SPLIT_KEY), rule.test_share)
    null_count = histogram.pop(None, 0)
    keys, row_counts = np.array(sorted(histogram.items()), np.float64).reshape(-1, 2).T
    is_test = F.coalesce(F.col(SPLIT_KEY) >= rule.find_threshold(keys, row_counts), F.lit(False))
    train, test = (keyed.where(condition).drop(SPLIT_KEY) for condition in (~is_test, is_test))
    return TrainTestSplit(train, test, null_count if rule.by == "time" else 0)


def _build_split_key(frame: DataFrame, layout: RowLayout, rule: SplitRule) -> Column:
    if rule.by == "list":
        return _hash_lists(layout, rule)
    if rule.by == "user":
        user_hash = _compute_list_minimum(_hash_ids(layout.get_column_names("user"), rule), layout)
        return F.coalesce(user_hash, _hash_lists(layout, rule))
    if rule.by == "time":
        return _compute_list_minimum(convert_to_seconds(frame, str(layout.time)), layout)
    is_test = F.lower(F.trim(F.col(quote_identifier(rule.by)).cast("string"))).eqNullSafe(
        TEST_LABEL
    )
    return _compute_list_minimum(is_test.cast("double"), layout)


def _hash_ids(names: tuple[str, ...], rule: SplitRule) -> Column:
    """Hash the text of the columns `names`, or return null for a missing id."""
    text = F.concat_ws(" ", *(F.col(quote_identifier(name)).cast("string") for name in names))
    hashed = rule.hash_with_seed(F.crc32(text.cast("binary")))
    return F.when(~F.trim(text).isin("", "NaN"), hashed).cast("double")


def _compute_list_minimum(key: Column, layout: RowLayout) -> Column:
    """Give each row the minimum key of its list, so that no list is divided."""
    if not isinstance(layout, LongLayout):
        return key
    return F.min(key).over(Window.partitionBy(*map(quote_identifier, layout.get_key_columns())))


def _hash_lists(layout: RowLayout, rule: SplitRule) -> Column:
    if isinstance(layout, LongLayout):
        return _hash_ids(layout.get_column_names("id"), rule)
    return rule.hash_with_seed(F.col(ROW_ID)).cast("double")


def _add_row_ids(frame: DataFrame) -> DataFrame:
    """Add ROW_ID, a hash of the row's values and of its index among identical rows.

    Without the index, duplicates would all fall on one side of the split. Counting and exploding
    them is faster than a window's sort; two explodes bound each array by MAX_SEQUENCE_LENGTH.
    """
    names, count, start = (
        list(map(quote_identifier, frame.columns)),
        F.col(DUPLICATE_COUNT),
        F.col(ROW_ID),
    )
    end = F.least(start + MAX_SEQUENCE_LENGTH - 1, count)
    return (
        frame.groupBy(*names)
        .agg(F.count("*").alias(DUPLICATE_COUNT))
        .withColumn(ROW_ID, F.explode(F.sequence(F.lit(1), count, F.lit(MAX_SEQUENCE_LENGTH))))
        .withColumn(ROW_ID, F.explode(F.sequence(start, end)))
        .select(*names, F.pmod(F.xxhash64(*names, ROW_ID), F.lit(HASH_MODULUS)).alias(ROW_ID))
    )


def _count_keys_near_threshold(keys: DataFrame, test_share: float) -> dict[float | None, int]:
    """Count rows by key. Each tail, far from the threshold, is one bin under its minimum key.

    The approximate quantiles depend on row order, but the exact threshold between them does not.
    """
    probabilities = np.clip(1 - test_share + np.array([-2, 2]) * QUANTILE_ERROR, 0, 1).tolist()
    low, high = keys.approxQuantile(SPLIT_KEY, probabilities, QUANTILE_ERROR) or (0.0, 0.0)
    key = F.col(SPLIT_KEY)
    key_bin = F.when(key < low, -np.inf).when(key > high, np.inf).otherwise(key)
    bins = keys.groupBy(key_bin.alias("bin")).agg(F.min(key), F.count("*")).collect()
    return {min_key: row_count for _, min_key, row_count in bins}
