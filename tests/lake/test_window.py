import datetime
import zoneinfo

import pandas as pd
import pytest
from pyspark.sql import functions as F
from tests.lake.helpers import MARCH_2, override_session_settings

import coarsenrank as cr
from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts import Pairs
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN
from coarsenrank.lake.sections import Source, Window
from coarsenrank.lake.sources import open_source
from coarsenrank.lake.window import WindowedSource

NEW_YORK = zoneinfo.ZoneInfo("America/New_York")
# Clocks went forward on the 8th, so these two days are 47 hours long.
AS_OF = datetime.date(2026, 3, 9)
TWO_DAYS = Window(days=2, half_life_days=1, timezone="America/New_York")
TIMESTAMPS = [
    datetime.datetime(2026, 3, *clock, tzinfo=NEW_YORK).astimezone(datetime.UTC)
    for clock in [
        (7, 23, 59, 59, 999_999),
        (8, 0, 0),
        (8, 23, 59, 59, 999_999),
        (9, 0, 0),
        (9, 23, 59, 59, 999_999),
        (10, 0, 0),
    ]
]
WEIGHTS = {1: 0.5, 2: 0.5, 3: 1.0, 4: 1.0}


def to_microseconds(timestamp):
    return int(timestamp.replace(microsecond=0).timestamp()) * 10**6 + timestamp.microsecond


TIME_FORMATS = {
    "timestamp": lambda at: f"TIMESTAMP'{at.isoformat()}'",
    "timestamp_ntz": lambda at: f"TIMESTAMP_NTZ'{at:%Y-%m-%d %H:%M:%S.%f}'",
    "date": lambda at: f"DATE'{at.astimezone(NEW_YORK).date()}'",
    "day text": lambda at: f"'{at.astimezone(NEW_YORK).date()}'",
    "compact day text": lambda at: f"'{at.astimezone(NEW_YORK):%Y%m%d}'",
    "compact day number": lambda at: f"{at.astimezone(NEW_YORK):%Y%m%d}",
    "text without a zone": lambda at: f"' {at:%Y-%m-%d %H:%M:%S.%f}'",
    "text in minutes": lambda at: f"'{at:%Y-%m-%dT%H:%M}'",
    "text in minutes with Z": lambda at: f"'{at:%Y-%m-%dT%H:%M}Z'",
    "text with an offset": lambda at: f"'{at.astimezone(NEW_YORK).isoformat()}'",
    "epoch text": lambda at: f"'{to_microseconds(at) // 1000}'",
    "seconds": lambda at: f"{to_microseconds(at) // 10**6}",
    "fractional seconds": lambda at: f"{to_microseconds(at) / 10**6}D",
    "milliseconds": lambda at: f"{to_microseconds(at) // 1000}",
    "microseconds": lambda at: f"{to_microseconds(at)}",
    "nanoseconds": lambda at: f"{to_microseconds(at) * 1000 + 999}",
}


def build_log(spark, times, **columns):
    rows = ", ".join(f"({index}, {time})" for index, time in enumerate(times))
    frame = spark.sql(f"SELECT * FROM VALUES {rows} AS log(winner, at)")
    return frame.withColumns({"loser": F.lit(-1), **{k: F.expr(v) for k, v in columns.items()}})


def compute_weights(frame, window):
    rows = WindowedSource(frame, Pairs(time="at"), window, AS_OF).select_rows()
    return dict(rows.select("winner", WEIGHT_FACTOR_COLUMN).collect())


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_days_use_window_timezone_not_session_timezone(spark, time_format):
    with override_session_settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        assert (
            compute_weights(build_log(spark, map(TIME_FORMATS[time_format], TIMESTAMPS)), TWO_DAYS)
            == WEIGHTS
        )


@pytest.mark.parametrize("kind", ["", "TIMESTAMP_NTZ"])
def test_naive_times_use_source_timezone(spark, kind):
    times = [f"{kind}'{at.astimezone(NEW_YORK):%Y-%m-%d %H:%M:%S.%f}'" for at in TIMESTAMPS]
    window = Window(2, 1, timezone="America/New_York", source_timezone="America/New_York")
    assert compute_weights(build_log(spark, times), window) == WEIGHTS


@pytest.mark.parametrize("ansi", ["true", "false"])
@pytest.mark.parametrize(
    "times",
    [
        ["'2026-03-09'", "NULL", "''", "'10:30'", "'2026'", "'2026-02-30'", "'2026-03-09 25:00'"],
        ["20260309D", "NULL", "double('nan')", "double('inf')", "1e300", "20260230D"],
    ],
)
def test_unreadable_times_are_counted_and_dropped(spark, ansi, times):
    with override_session_settings(spark, {"spark.sql.ansi.enabled": ansi}):
        frame = build_log(spark, times)
        assert compute_weights(frame, TWO_DAYS) == {0: 1.0}
        freshness = WindowedSource(frame, Pairs(time="at"), TWO_DAYS, AS_OF).compute_freshness()
    assert freshness.undated_count == len(times) - 1
    assert freshness.undated_share == (len(times) - 1) / len(times)


@pytest.mark.parametrize("time_format", ["date", "text without a zone", "microseconds"])
def test_fit_counts_lists_on_the_days_of_the_window(spark, time_format):
    times = [*TIMESTAMPS, TIMESTAMPS[4]]
    window = Window(days=3, timezone="America/New_York")
    log = build_log(spark, map(TIME_FORMATS[time_format], times[1:]))
    source = WindowedSource(log, Pairs(time="at"), window, AS_OF)
    day_starts = source.compute_freshness().day_starts
    ranking = cr.fit(source.select_rows(), source.layout, cr.Borda(), day_starts=day_starts)
    assert ranking.summary.reading["days"]["lists"] == [0, 2, 3]


def test_decay_multiplies_source_weights(spark):
    days = ["DATE'2026-03-09'", "DATE'2026-03-02'", "DATE'2026-03-09'"]
    layout = Pairs(time="at")

    def fit_with_weight(weight):
        rows = WindowedSource(
            build_log(spark, days, weight=weight), layout, Window(None, 7), AS_OF
        ).select_rows()
        return cr.fit(rows, layout)

    as_text = fit_with_weight("element_at(array('3', '3', 'many'), winner + 1)")
    assert as_text.scores.set_index("item")["wins"].to_dict() == {0: 3.0, 1: 1.5, -1: 0}
    assert as_text.summary.dropped == {"bad_weight": 1}
    assert fit_with_weight("double(NULL)").summary.observations == 2.5


def test_nanosecond_timestamps_written_by_pandas_are_read(spark, tmp_path):
    times = pd.Series(TIMESTAMPS, dtype="datetime64[ns, UTC]")
    log = pd.DataFrame({"winner": range(len(times)), "loser": -1, "at": times})
    log.to_parquet(tmp_path / "log", version="2.6")
    source = open_source(spark, Source(str(tmp_path / "log"), "parquet"))
    assert compute_weights(source.frame, TWO_DAYS) == WEIGHTS


def test_invalid_time_column_errors_name_the_cause(spark):
    frame = build_log(spark, ["true"])
    with pytest.raises(ConfigError, match=r"set layout\.time to one of 'winner', 'at'"):
        WindowedSource(frame, Pairs(), TWO_DAYS, AS_OF).select_rows()
    with pytest.raises(DataError, match=r"column 'at'.*not boolean"):
        WindowedSource(frame, Pairs(time="at"), TWO_DAYS, AS_OF).select_rows()
    with pytest.raises(DataError, match="no column 'dt'"):
        WindowedSource(
            frame, Pairs(time="winner"), Window(partition_column="dt"), AS_OF
        ).select_rows()


@pytest.fixture(scope="module")
def nine_days(spark):
    """A row at noon on each day from February 25, which is loaded a day later."""
    return spark.range(9, numPartitions=1).selectExpr(
        "id AS winner",
        "-1L AS loser",
        "date_add(DATE'2026-02-25', int(id)) AS day",
        "timestamp_seconds(unix_date(day) * 86400L + 43200) AS at",
        "unix_millis(at) AS millis",
        "date_format(date_add(day, 1), 'yyyyMMdd') AS loaded",
    )


def test_parquet_partitions_outside_the_window_are_never_opened(spark, nine_days, tmp_path):
    def read_window(partition, layout, window, kept_partitions):
        directory = tmp_path / partition
        nine_days.write.partitionBy(partition).parquet(str(directory))
        source = open_source(spark, Source(str(directory), "parquet")).frame
        for file in directory.glob("*/*.parquet"):
            if file.parent.name.partition("=")[2] not in kept_partitions:
                file.unlink()
        windowed = WindowedSource(source, layout, window, MARCH_2)
        return [
            row.winner for row in windowed.select_rows().collect()
        ], windowed.compute_freshness().undated_count

    assert read_window("day", Pairs(time="day"), Window(days=1), ["2026-03-02"]) == ([5], 0)
    by_load = Window(days=1, partition_column="loaded", late_days=1)
    kept_partitions = ["20260301", "20260302", "20260303", "20260304"]
    assert read_window("loaded", Pairs(time="at"), by_load, kept_partitions) == ([5], 0)


def test_delta_skips_files_by_partition_and_by_statistics(spark, nine_days, tmp_path, capsys):
    nine_days.write.format("delta").partitionBy("loaded").save(str(tmp_path))
    source = open_source(spark, Source(str(tmp_path))).frame

    def select_window(time, **window):
        return WindowedSource(
            source, Pairs(time=time), Window(days=1, **window), MARCH_2
        ).select_rows()

    select_window("at", partition_column="loaded").explain("formatted")
    [pruning] = [
        line for line in capsys.readouterr().out.splitlines() if "PartitionFilters" in line
    ]
    assert "loaded" in pruning
    assert len(select_window("at").inputFiles()) == 1
    assert len(select_window("millis").inputFiles()) == 3
