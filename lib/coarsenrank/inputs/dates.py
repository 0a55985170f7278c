"""Parse dates and times from text. `spark_times` applies the same patterns and formats."""

from __future__ import annotations

import contextlib
import itertools
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import ConfigError, DataError, build_redactable_message
from coarsenrank.inputs.cleaning import map_distinct
from coarsenrank.inputs.labels import NULL_LABELS
from coarsenrank.numerics.arrays import Floats

# (ticks per second, upper bound). From 1973 to 5138, an epoch's magnitude determines its unit.
EPOCH_UNITS = ((1, 1e11), (10**3, 1e14), (10**6, 1e17), (10**9, 1e20))
# The patterns are valid in Python and in Java.
DATE_PATTERN = r"^(\d{4})-?(\d\d)-?(\d\d)$"
DATETIME_PATTERN = r"^(\d{4}-\d\d-\d\d[T ]\d\d?:\d\d)"
EPOCH_PATTERN = r"^\d{9,19}(\.\d+)?$"
NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
DATE_PREFIX_PATTERN = r"^(\w+[-/. ])?\d\d?[-/., ]"
# This many distinct values are searched for one that has a known format.
MAX_FORMAT_EXAMPLES = 20
# pandas 1.5 has no such format, but accepts any mixture of ISO 8601 without one.
_ISO_FORMAT = None if pd.__version__.startswith("1.") else "ISO8601"
_DATE_FORMATS = [
    *(
        separator.join(fields)
        for separator in "-/."
        for fields in [
            ("%Y", "%m", "%d"),
            *((*start, year) for start in [("%d", "%m"), ("%m", "%d")] for year in ("%Y", "%y")),
        ]
        if (separator, fields[0]) != (".", "%m")  # dotted dates are day first
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def parse_times(column: pa.ChunkedArray, name: str, date_format: str | None) -> pa.ChunkedArray:
    """Return timestamps, or numbers if the column has no dates. A stray value becomes null.

    ISO 8601, epochs and one other format may be mixed.
    """
    if date_format is None:
        for data_type in (pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                return column.cast(data_type)
    column = pc.utf8_trim_whitespace(column)
    times = map_distinct(
        column, lambda texts: _parse_distinct(texts.to_pandas(), name, date_format)
    )
    is_blank = pc.is_in(pc.utf8_lower(column), pa.array(["", *NULL_LABELS], column.type))
    unparsed = column.filter(pc.and_not(pc.is_null(times), is_blank)).drop_null()
    if len(unparsed) >= max(1, len(times) - times.null_count):
        raise _build_format_error(unparsed[0].as_py(), name)
    return times


def find_date_format(texts: pd.Series, name: str) -> str | None:
    """Infer the format of the distinct `texts` that are neither ISO 8601 nor numbers."""
    texts = select_formatted_dates(texts.str.removesuffix(" UTC"))
    if not (formats := find_candidate_formats(texts)):
        return None
    parsed = [_parse_with_format(texts, candidate) for candidate in formats]
    best = max(range(len(formats)), key=lambda index: parsed[index].count())
    _check_other_formats(texts[parsed[best].isna()], name)
    rivals = [times for times in parsed if times.count() == parsed[best].count()]
    if len(ambiguous := texts[(rivals[0] != rivals[-1]) & rivals[0].notna()]):
        options = " or ".join(f"--date-format '{candidate}'" for candidate in formats)
        raise DataError(
            f"{ambiguous.iloc[0]} in column {name!r} could be day first or month first; "
            f"choose with {options}, or convert the column to timestamps"
        )
    return formats[best]


def select_formatted_dates(texts: pd.Series) -> pd.Series:
    """Select the texts that begin like a date, and are neither ISO 8601 nor numbers."""
    is_standard = texts.str.match("|".join([DATE_PATTERN, DATETIME_PATTERN, NUMBER_PATTERN]))
    is_standard &= ~texts.str.contains("[AP]M$", case=False)
    return texts[~is_standard & texts.str.match(DATE_PREFIX_PATTERN)]


def find_candidate_formats(texts: pd.Series) -> list[str]:
    """Return the formats that fit the first of `texts` that any format fits."""
    examples = texts.iloc[:MAX_FORMAT_EXAMPLES].str.removesuffix(" UTC")
    return next(filter(None, map(_find_formats, examples)), [])


def scale_epochs(epochs: Floats, ticks_per_second: int) -> Floats:
    """Convert epochs in any of the EPOCH_UNITS to the given unit."""
    fits_unit = [np.abs(epochs) < limit for _, limit in EPOCH_UNITS]
    ticks = np.select(fits_unit, [ticks for ticks, _ in EPOCH_UNITS], np.nan)
    return epochs * np.fmax(ticks_per_second / ticks, 1) / np.maximum(ticks / ticks_per_second, 1)


def _parse_distinct(texts: pd.Series, name: str, date_format: str | None) -> pa.Array:
    texts = texts.str.removesuffix(" UTC")
    is_number = texts.str.match(NUMBER_PATTERN)
    numbers = pd.to_numeric(texts.where(is_number), errors="coerce").astype(float)
    micros = np.full(len(texts), np.nan)
    if chosen_format := date_format or find_date_format(texts, name):
        micros = _to_microseconds(_parse_with_format(texts, chosen_format))
        _check_other_formats(select_formatted_dates(texts[np.isnan(micros)]), name)
    is_iso = texts.str.match(f"{DATE_PATTERN}|{DATETIME_PATTERN}").to_numpy(bool) & np.isnan(micros)
    micros[is_iso] = _to_microseconds(_parse_with_format(texts[is_iso], _ISO_FORMAT))
    if date_format is None and np.isnan(micros[~is_number]).all():
        return pa.array(numbers, from_pandas=True)
    is_epoch = texts.str.match(EPOCH_PATTERN).to_numpy(bool) & np.isnan(micros)
    micros[is_epoch] = np.round(scale_epochs(numbers.to_numpy()[is_epoch], 10**6))
    return pa.array(micros, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.timestamp("us"))


def _to_microseconds(times: pd.Series) -> Floats:
    timestamps = pc.cast(pa.array(times), pa.timestamp("us", "UTC"), safe=False)
    return np.array(timestamps.cast(pa.int64()).cast(pa.float64(), safe=False))


def _check_other_formats(unparsed: pd.Series, name: str) -> None:
    """Reject a date in a second format: it casts doubt on how the others were read."""
    for text in unparsed.iloc[:MAX_FORMAT_EXAMPLES]:
        if _find_formats(text):
            raise _build_format_error(text, name)


def _build_format_error(text: str, name: str) -> DataError:
    return DataError(
        build_redactable_message(
            "",
            repr(text[:80]),
            f" in column {name!r} is not a date like the others; correct it, or give the spelling "
            "with an option like --date-format '%d/%m/%Y %H:%M'",
        )
    )


def _find_formats(text: str) -> list[str]:
    formats = []
    for date_format, time_format in itertools.product(_DATE_FORMATS, _TIME_FORMATS):
        with contextlib.suppress(ValueError):
            datetime.strptime(text, date_format + time_format)
            formats.append(date_format + time_format)
    return formats


def _parse_with_format(texts: pd.Series, date_format: str | None) -> pd.Series:
    try:
        return pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise ConfigError(f"--date-format is not a strptime format: {error}") from None
