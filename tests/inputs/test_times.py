"""Both engines read the same values of a time column as the same instants."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import coarsenrank as cr
from coarsenrank.inputs import times

MARCH_1 = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC).timestamp()
DAY, HOUR = 86_400, 3600

# By column, each value with its expected epoch seconds.
COLUMNS = {
    "month first": {
        "03/01/2026 10:00": MARCH_1 + 10 * HOUR,
        " 03/14/2026 00:00": MARCH_1 + 13 * DAY,
        "2026-03-02T00:00Z": MARCH_1 + DAY,
        "unknown": None,
    },
    "day first": {"01.03.26": MARCH_1, "14.03.26": MARCH_1 + 13 * DAY, "0": None},
    "month names": {"n/a": None, "Mar 1, 2026 1:00 PM": MARCH_1 + 13 * HOUR},
    "12-hour clock": {"2026-03-01 01:00 PM": MARCH_1 + 13 * HOUR},
    "ISO and epochs": {
        "2026-03-01 9:00": MARCH_1 + 9 * HOUR,
        "2026-03-01T01:00:00.5+01:00": MARCH_1 + 0.5,
        "2026-03-01 01:00:00 UTC": MARCH_1 + HOUR,
        "2026-03-02": MARCH_1 + DAY,
        "20260303": MARCH_1 + 2 * DAY,
        f"{MARCH_1:.0f}": MARCH_1,
        f"{MARCH_1:.0f}250": MARCH_1 + 0.25,
        "2026-02-30": None,
        "10:30": None,
        "7": None,
        "": None,
    },
    "compact days": {20260301: MARCH_1, 20260302: MARCH_1 + DAY, 0: None, 99999999: None},
    "compact days as text": {"20260301": MARCH_1, "20260302": MARCH_1 + DAY, "-1": None, "?": None},
    "counter": {0: 0, 5: 5, 20260301: 20260301, 30_000_000: 30_000_000},
    "counter as text": {"0": 0, "2.5": 2.5, "N/A": None},
    "epoch units": {int(MARCH_1): MARCH_1, int(MARCH_1) * 10**9: MARCH_1},
}


def get_expected_seconds(name):
    return np.array(list(COLUMNS[name].values()), float)


@pytest.mark.parametrize("name", COLUMNS)
def test_times_are_read_in_process(name):
    column = pa.chunked_array([list(COLUMNS[name])])
    seconds = times.normalize_time_unit(times.convert_to_seconds(column, name))
    np.testing.assert_array_equal(seconds, get_expected_seconds(name))
    micros = times.convert_to_microseconds(column, name).to_numpy()
    np.testing.assert_array_equal(micros / 1e6, get_expected_seconds(name))


def convert_on_spark(spark, values):
    from coarsenrank.inputs.spark_times import convert_to_seconds

    frame = spark.createDataFrame(pd.DataFrame({"at": values}))
    return np.array(frame.select(convert_to_seconds(frame, "at")).collect(), float).ravel()


@pytest.mark.parametrize("name", COLUMNS)
def test_times_are_read_on_spark(spark, name):
    seconds = convert_on_spark(spark, list(COLUMNS[name]))
    np.testing.assert_array_equal(seconds, get_expected_seconds(name))


def test_one_day_beyond_the_sample_decides_the_format_on_spark(spark):
    texts = ["01/03/2026"] * 3000
    assert convert_on_spark(spark, [*texts, "14/03/2026"])[0] == MARCH_1
    with pytest.raises(cr.DataError, match="day first or month first"):
        convert_on_spark(spark, texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["14/03/2026", "15/03/2026", "03/16/2026"],
        ["1 Mar 2026", "2 Mar 2026", "14/03/2026"],
        ["soon", "later", "2026-03-01"],
    ],
)
def test_conflicting_formats_and_columns_of_other_text_are_rejected(texts):
    with pytest.raises(cr.DataError, match="is not a date like the others"):
        times.convert_to_seconds(pa.chunked_array([texts]), "at")


def test_a_stray_value_among_compact_days_is_counted():
    days = [20260301, 20260302, 20260303, 0]
    table = pd.DataFrame({"winner": list("AABA"), "loser": list("BBAB"), "day": days})
    cautions = cr.fit(table, cr.Pairs(time="day")).summary.cautions
    assert any(caution.startswith("In 1 of 4 rows, column 'day'") for caution in cautions)
