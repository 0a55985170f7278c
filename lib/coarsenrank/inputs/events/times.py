"""Spark expressions for event times, and for pruning partitions by time."""

from __future__ import annotations

import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType

from coarsenrank.errors import DataError
from coarsenrank.inputs.events.fields import get_data_type, select_field
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.spark_times import infer_timestamp

# Covers any time zone in which a date column may have been derived.
TIME_ZONE_MARGIN = datetime.timedelta(days=1)
SNOWPLOW_ARRIVALS = ("load_tstamp", "collector_tstamp")
SNOWPLOW_ARRIVAL_DATES = (
    "load_tstamp_date",
    "date_load_tstamp",
    "load_date",
    "collector_tstamp_date",
)


def select_event_time(frame: DataFrame, names: tuple[str, ...]) -> Column:
    """Select the first of the columns `names` that parses as a timestamp, or null."""
    return F.coalesce(*(_select_timestamp(frame, path) for path in names))


def build_partition_predicate(
    frame: DataFrame, layout: Events, start: datetime.datetime, end: datetime.datetime
) -> Column:
    """Build a predicate on a preset's partition columns that holds for all of [start, end)."""
    first, last = start - TIME_ZONE_MARGIN, end + TIME_ZONE_MARGIN
    conditions = {}
    if layout.preset == "ga4":
        day = F.translate(F.col("event_date").cast("string"), "-", "")
        conditions["event_date"] = day.between(f"{first:%Y%m%d}", f"{last:%Y%m%d}")
    if layout.preset == "snowplow":
        # An event is never loaded before it happens, but may be loaded any time after.
        for name in SNOWPLOW_ARRIVALS:
            conditions[name] = F.col(name) >= F.lit(first)
        for name in SNOWPLOW_ARRIVAL_DATES:
            conditions[name] = F.col(name) >= F.lit(first.date())
    predicate = F.lit(True)
    if layout.preset == "ubi" and "index._index" in frame.columns:
        # The action lines of a bulk request are not events, and so not events without a time.
        predicate = select_field(frame, "index._index").isNull()
    for name in sorted(conditions.keys() & set(frame.columns)):
        predicate &= conditions[name] | F.col(name).isNull()
    return predicate


def _select_timestamp(frame: DataFrame, path: str) -> Column:
    value = select_field(frame, path)
    if isinstance(get_data_type(frame, value), DateType):
        raise DataError(f"{path!r} holds dates; matching clicks to views needs times of day")
    return infer_timestamp(frame, value, path)
