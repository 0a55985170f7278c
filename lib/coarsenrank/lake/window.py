"""Filters a log to the days of a window, and down-weights older days."""

from __future__ import annotations

import datetime
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.events.fields import select_field
from coarsenrank.inputs.events.times import build_partition_predicate
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.spark_times import (
    build_time_predicate,
    convert_to_timestamp,
    infer_timestamp,
)
from coarsenrank.lake.sections import EPOCH, Window

SECONDS_PER_DAY = 86_400
# The gates compare at most this many last days.
MAX_COMPARED_DAYS = 91
# A partition's date may be in any time zone.
_TIMEZONE_MARGIN = datetime.timedelta(days=1)


@dataclass(frozen=True)
class FreshnessStatistics:
    """The undated rows and the days of a window, for the gates."""

    undated_count: int = 0
    """The number of rows whose time is null or unreadable."""
    undated_share: float = 0.0
    """Their share of all rows in the scanned partitions, since they belong to no day."""
    last_day: datetime.date = EPOCH
    day_starts: tuple[float, ...] = ()
    """For each day up to `last_day`, the time of the first row on or after it, or infinity.

    Times are epoch seconds as `coarsenrank.fit` reads them, which knows no time zone but UTC.
    """


@dataclass(frozen=True)
class WindowedSource:
    """The part of `source` that lies in the window that ends on `as_of`."""

    source: DataFrame
    layout: Layout
    window: Window
    as_of: datetime.date

    def select_rows(self) -> DataFrame:
        """Return the window's rows. With a half-life, add their decay weight as a column."""
        frame = self._prune_partitions().where(self._is_inside())
        if self.window.half_life_days is None:
            return frame
        decay = F.pow(F.lit(0.5), self._compute_age_days() / self.window.half_life_days)
        return frame.withColumn(WEIGHT_FACTOR_COLUMN, decay)

    def compute_freshness(self, trim_empty_days: bool = False) -> FreshnessStatistics:
        """Group the rows by day, in one scan of the time columns of the window's partitions.

        With `trim_empty_days`, the days end with the last one that has rows.
        """
        partitions = self._prune_partitions()
        relevant_rows = partitions.where(self._is_inside() | self._parse_row_time().isNull())
        fit_time = self._infer_row_time()
        days = relevant_rows.groupBy(self._compute_age_days().alias("age")).agg(
            F.count("*").alias("row_count"), F.unix_millis(F.min(fit_time)).alias("start")
        )
        rows_by_age = {row["age"]: row for row in days.collect()}
        undated_count = rows_by_age.pop(None)["row_count"] if None in rows_by_age else 0
        undated_share = undated_count / partitions.count() if undated_count else 0.0
        min_age = min(rows_by_age, default=0) if trim_empty_days else 0
        ages = range(min_age, min(max(rows_by_age, default=0) + 1, min_age + MAX_COMPARED_DAYS))
        starts = (
            rows_by_age[age]["start"] / 1e3 if age in rows_by_age else math.inf for age in ages
        )
        day_starts = tuple(accumulate(starts, min))[::-1]
        last_day = self.as_of - datetime.timedelta(days=min_age)
        return FreshnessStatistics(undated_count, undated_share, last_day, day_starts)

    def _is_inside(self) -> Column:
        start, end = self.window.compute_bounds(self.as_of)
        is_inside = _is_between(self._parse_row_time(), start, end)
        if len(columns := self._get_time_columns()) == 1:
            is_inside &= build_time_predicate(*self._get_typed_column(columns[0]), start, end)
        return is_inside

    @cached_property
    def _resolved_layout(self) -> Layout:
        return self.layout.resolve(self.source.columns)

    def _prune_partitions(self) -> DataFrame:
        """Filter out the partitions that cannot contain a row of the window."""
        start, end = self.window.compute_bounds(self.as_of)
        frame = self.source
        if isinstance(self._resolved_layout, Events):
            frame = frame.where(build_partition_predicate(frame, self._resolved_layout, start, end))
        name = self.window.partition_column
        if name is None:
            return frame
        if name.lower() not in map(str.lower, frame.columns):
            raise DataError(
                f"there is no column {name!r}; set window.partition_column to one of "
                f"{format_names(frame.columns)}"
            )
        day = self._parse_timestamp(name)
        lateness = datetime.timedelta(days=self.window.late_days)
        is_near_window = _is_between(
            day, start - _TIMEZONE_MARGIN, end + lateness + _TIMEZONE_MARGIN
        )
        return frame.where(is_near_window | day.isNull())

    def _get_time_columns(self) -> tuple[str, ...]:
        if self._resolved_layout.time is None:
            columns = format_names(self.source.columns)
            raise ConfigError(f"a window needs times; set layout.time to one of {columns}")
        return self._resolved_layout.get_column_names("time")

    def _parse_row_time(self) -> Column:
        return self._row_time

    @cached_property
    def _row_time(self) -> Column:
        return self._infer_row_time(self.window.source_timezone, self.window.timezone)

    def _infer_row_time(self, *zones: str) -> Column:
        """Infer each time column's format from the rows that may be in the window."""
        bounds, times = self.window.compute_bounds(self.as_of), []
        for name in self._get_time_columns():
            (value, data_type), time = self._get_typed_column(name), self._parse_timestamp(name)
            may_be_inside = _is_between(time, *bounds) | time.isNull()
            may_be_inside &= build_time_predicate(value, data_type, *bounds)
            rows = self._prune_partitions().where(may_be_inside)
            times.append(infer_timestamp(rows, value, name, *zones))
        return F.coalesce(*times)

    def _parse_timestamp(self, name: str) -> Column:
        value, data_type = self._get_typed_column(name)
        try:
            return convert_to_timestamp(
                value, data_type, self.window.source_timezone, self.window.timezone
            )
        except DataError as error:
            raise DataError(f"column {name!r}: {error}") from None

    def _get_typed_column(self, name: str) -> tuple[Column, DataType]:
        value = select_field(self.source, name)
        return value, self.source.select(value).schema[0].dataType

    def _compute_age_days(self) -> Column:
        """Ages are whole days, so that the rows of one list get the same weight."""
        local_time = F.from_utc_timestamp(self._parse_row_time(), self.window.timezone)
        return (self.as_of - EPOCH).days - F.floor(F.unix_seconds(local_time) / SECONDS_PER_DAY)


def _is_between(time: Column, start: datetime.datetime, end: datetime.datetime) -> Column:
    """Test for the half-open interval [start, end)."""
    lower, upper = (F.timestamp_seconds(F.lit(int(bound.timestamp()))) for bound in (start, end))
    return (time >= lower) & (time < upper)
