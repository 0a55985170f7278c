"""Convert time columns to numbers. `spark_times` does the same on Spark."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError
from coarsenrank.inputs.dates import EPOCH_UNITS, parse_times, scale_epochs
from coarsenrank.inputs.values import get_value_type, is_text, parse_numbers
from coarsenrank.numerics.arrays import Floats

COMPACT_DATE_RANGE = (1900_01_01, 2999_12_31)
# If the log's epoch seconds exceed the first (1973), a number below the second is not a date.
MIN_EPOCH_SECONDS, MAX_SERIAL_NUMBER = 1e8, 1e6
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
MICROS_PER_MINUTE, MICROS_PER_DAY = 60e6, 86_400e6


def convert_to_seconds(column: pa.ChunkedArray, name: str) -> Floats:
    """Convert dates and timestamps to epoch seconds. Epochs are unchanged, and null is NaN."""
    column = _decode_times(column, name)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(column.type):
        return parse_numbers(column.cast(pa.int64()), name) / TICKS_PER_SECOND[column.type.unit]
    return _convert_compact_dates(parse_numbers(column, f"column {name!r}"))


def normalize_time_unit(times: Floats) -> Floats:
    """Convert dates such as 20260301, and epochs in finer units, to epoch seconds."""
    times = _convert_compact_dates(times)
    return scale_epochs(times, 1) if (times >= EPOCH_UNITS[0][1]).any() else times


def parse_compact_dates(numbers: Floats) -> Floats | None:
    """Return epoch seconds if at least half the rows or distinct values are dates like 20260301.

    The other values, such as a 0 that stands for null, become NaN.
    """
    low, high = COMPACT_DATE_RANGE
    if not ((numbers >= low) & (numbers <= high)).any():
        return None
    codes, distinct = pd.factorize(numbers)
    texts = np.where((distinct >= low) & (distinct <= high), distinct, 0).astype(int).astype(str)
    days = pd.to_datetime(texts, format="%Y%m%d", errors="coerce")
    if max(days.notna().mean(), days.notna()[codes[codes >= 0]].mean()) < 0.5:
        return None
    return np.append((days - pd.Timestamp(0)).total_seconds(), np.nan)[codes]


def _convert_compact_dates(numbers: Floats) -> Floats:
    seconds = parse_compact_dates(numbers)
    return numbers if seconds is None else seconds


def check_time_scale(times: Floats, log_time: float, description: str) -> None:
    """Reject years and serial days if the log has dates: they would be read as January 1970."""
    finite = times[np.isfinite(times)]
    if (
        finite.size
        and finite.min() > 0
        and finite.max() < MAX_SERIAL_NUMBER
        and log_time > MIN_EPOCH_SECONDS
    ):
        raise DataError(format_time_scale_error(description))


def format_time_scale_error(description: str) -> str:
    return (
        f"{description} holds small numbers, such as years or a spreadsheet's days, where the log "
        "has dates; write them as dates"
    )


def convert_to_microseconds(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Convert event times to epoch microseconds. A number's magnitude determines its unit."""
    column = _decode_times(column, name)
    if pa.types.is_date(column.type):
        raise DataError(f"{name!r} holds dates; matching clicks to views needs times of day")
    if pa.types.is_timestamp(column.type):
        return pc.cast(column, pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    epochs = _convert_compact_dates(parse_numbers(column, f"column {name!r}"))
    micros = np.round(scale_epochs(epochs, 10**6))
    return pa.chunked_array([pa.array(micros, from_pandas=True)]).cast(pa.int64(), safe=False)


def _decode_times(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    column = column.cast(get_value_type(column.type))
    if is_text(column.type) and column.null_count < len(column):
        return parse_times(column, name, None)
    return column
