"""Convert time columns to Spark timestamps, independently of the session's time zone."""

from __future__ import annotations

import datetime
import functools
import operator

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import DataError
from coarsenrank.inputs import dates
from coarsenrank.inputs.dates import DATE_PATTERN, DATETIME_PATTERN, EPOCH_PATTERN, EPOCH_UNITS
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.sample import SAMPLE_ROWS
from coarsenrank.inputs.times import COMPACT_DATE_RANGE, parse_compact_dates

MAX_DISTINCT_DAYS = 100_000
# Wider than the gap between any two time zones.
_MARGIN = datetime.timedelta(hours=26)


def infer_timestamp(
    frame: DataFrame, value: Column, name: str, time_zone: str = "UTC", date_zone: str = "UTC"
) -> Column:
    """As `convert_to_timestamp`, but infer the format of text and numbers from a sample.

    The sample decides what `times` decides from a whole column. `name` is for messages.
    """
    data_type = frame.select(value).schema[0].dataType
    if not isinstance(data_type, T.StringType | T.NumericType) or frame.isStreaming:
        return convert_to_timestamp(value, data_type, time_zone, date_zone)
    text = F.trim(value.cast("string"))
    # A partition of placeholders says nothing about the format.
    sample = _collect_texts(frame.where(~text.isin("", "0")).select(text), SAMPLE_ROWS)
    numbers = pd.to_numeric(sample, errors="coerce").astype(float)
    is_text = isinstance(data_type, T.StringType)
    number = F.when(text.rlike(dates.NUMBER_PATTERN), text.cast("double")) if is_text else value
    if parse_compact_dates(numbers.to_numpy()) is None:
        from_number = _from_epoch(number)
    else:
        from_number = _parse_compact_date(number, date_zone)
    if not is_text:
        return from_number
    if dates.find_candidate_formats(dates.select_formatted_dates(sample)):
        text = F.coalesce(_convert_to_iso(frame, text, name), text)
    elif not sample[numbers.isna()].str.match(f"{DATE_PATTERN}|{DATETIME_PATTERN}").any():
        return F.when(number.isNull(), _parse_text(text, time_zone, date_zone)).otherwise(
            from_number
        )
    return _parse_text(text, time_zone, date_zone)


def convert_to_timestamp(
    value: Column, data_type: T.DataType, time_zone: str = "UTC", date_zone: str = "UTC"
) -> Column:
    """Convert `value` to a timestamp, or to null if it cannot be parsed.

    A time without a zone is in `time_zone`. A date means midnight in `date_zone`.
    """
    if isinstance(data_type, T.TimestampType):
        return value
    if isinstance(data_type, T.TimestampNTZType):
        seconds = F.date_part(F.lit("second"), value)
        return _make_timestamp(value, F.hour(value), F.minute(value), seconds, time_zone)
    if isinstance(data_type, T.DateType):
        return _make_timestamp(value, F.lit(0), F.lit(0), F.lit(0), date_zone)
    if isinstance(data_type, T.NumericType):
        return _parse_compact_date(value, date_zone).otherwise(_from_epoch(value))
    if isinstance(data_type, T.StringType):
        return _parse_text(F.trim(value), time_zone, date_zone)
    raise DataError(
        f"a time must be a timestamp, a date, text or a number, not {data_type.simpleString()}"
    )


def convert_to_seconds(frame: DataFrame, name: str) -> Column:
    """Convert dates and timestamps to epoch seconds. A small number counts seconds."""
    column = F.col(quote_identifier(name))
    if isinstance(frame.schema[name].dataType, T.NullType):
        return column.cast("double")
    return F.unix_micros(infer_timestamp(frame, column, name)) / 1e6


def build_time_predicate(
    value: Column, data_type: T.DataType, start: datetime.datetime, end: datetime.datetime
) -> Column:
    """Build a predicate that can be pushed down, and that all times in [start, end) satisfy.

    Spark skips files only on plain comparisons of a stored column, not on `convert_to_timestamp`.
    """
    low, high = start - _MARGIN, end + _MARGIN
    if isinstance(data_type, T.TimestampNTZType | T.DateType):
        return value.between(
            *(F.lit(f"{bound:%Y-%m-%d %H:%M}").cast(data_type) for bound in (low, high))
        )
    if isinstance(data_type, T.NumericType):
        epoch_bounds = int(low.timestamp()), int(high.timestamp())
        ranges = [
            tuple(min(bound * ticks, 2**63 - 1) for bound in epoch_bounds)
            for ticks, _ in EPOCH_UNITS
        ]
        ranges.append(tuple(int(f"{bound:%Y%m%d}") for bound in (low, high)))
        return functools.reduce(operator.or_, (value.between(*bounds) for bounds in ranges))
    return F.lit(True)


def _collect_texts(rows: DataFrame, row_count: int) -> pd.Series:
    return pd.Series([row[0] for row in rows.limit(row_count).collect()], dtype=object)


def _convert_to_iso(frame: DataFrame, text: Column, name: str) -> Column:
    """Rewrite dates such as `14/03/2026 10:00` in ISO 8601, and other text as null."""
    # One day anywhere in the column may tell day from month, so each day gives an example.
    day = F.regexp_replace(text, r"[ T]\d\d?:\d\d.*", "").alias("day")
    examples = frame.where(~text.rlike(dates.NUMBER_PATTERN)).groupBy(day)
    texts = _collect_texts(examples.agg(F.max(text)).drop("day"), MAX_DISTINCT_DAYS)
    if (date_format := dates.find_date_format(texts, name)) is None:
        return F.lit(None).cast("string")
    iso_format = "%Y-%m-%d %H:%M:%S.%f" if "%M" in date_format else "%Y-%m-%d"

    # Java's patterns accept other values than strptime's, so pandas parses on both engines.
    def reformat_dates(texts: pd.Series) -> pd.Series:
        times = pd.to_datetime(texts.str.removesuffix(" UTC"), format=date_format, errors="coerce")
        return times.dt.strftime(iso_format)

    return F.pandas_udf(reformat_dates, T.StringType())(text)  # type: ignore[call-overload]


def _parse_compact_date(number: Column, zone: str) -> Column:
    day = _parse_date(number.cast("long").cast("string"), zone)
    return F.when(number.between(*COMPACT_DATE_RANGE), day)


def _make_timestamp(day: Column, hour: Column, minute: Column, second: Column, zone: str) -> Column:
    date = F.year(day), F.month(day), F.dayofmonth(day)
    return F.make_timestamp(*date, hour, minute, second, F.lit(zone))


def _from_epoch(value: Column) -> Column:
    micros = F.lit(None).cast("long")
    for ticks, limit in reversed(EPOCH_UNITS):
        # A double cannot hold nanoseconds, and rounding them could cross midnight.
        truncated = value - value % (ticks // 10**6) if ticks > 10**6 else value
        scaled = F.round(truncated.cast("double") * (10**6 / ticks)).cast("long")
        micros = F.when(F.abs(value.cast("double")) < limit, scaled).otherwise(micros)
    return F.timestamp_micros(micros)


def _parse_date(text: Column, zone: str) -> Column:
    return F.try_to_timestamp(F.regexp_replace(text, DATE_PATTERN, f"$1-$2-$3 00:00:00 {zone}"))


def _parse_text(text: Column, time_zone: str, date_zone: str) -> Column:
    """Parse ISO 8601 or an epoch. Spark's cast would also accept "10:30" and "2026"."""
    with_seconds = F.regexp_replace(text, DATETIME_PATTERN + r"(?![:\d])", "$1:00")
    with_zone = F.concat(with_seconds, F.lit(f" {time_zone}"))
    return (
        F.when(text.rlike(DATETIME_PATTERN + r"(:\d\d(\.\d+)?)?$"), F.try_to_timestamp(with_zone))
        .when(text.rlike(DATETIME_PATTERN), F.try_to_timestamp(with_seconds))
        .when(text.rlike(DATE_PATTERN), _parse_date(text, date_zone))
        .when(text.rlike(EPOCH_PATTERN), _from_epoch(text.cast("double")))
    )
