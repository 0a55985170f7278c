"""Windows over event tables: late events, midnight, and partition pruning."""

import datetime
from dataclasses import replace

import pytest

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN
from coarsenrank.inputs.layouts.events import Events

pytest.importorskip("pyspark")
from tests.inputs.events.tables import DAY, SECOND, TABLE_BUILDERS, Event
from tests.inputs.events.test_matching import match_table

from coarsenrank.inputs.spark_frames import SparkFrame
from coarsenrank.lake.sections import Window
from coarsenrank.lake.window import WindowedSource

AS_OF = datetime.date(2026, 3, 10)
WINDOW = Window(days=2, half_life_days=1, timezone="Asia/Tokyo")
START, END = WINDOW.compute_bounds(AS_OF)
PARTITIONS = {"ga4": "event_date", "snowplow": "load_tstamp_date"}


def build_view_and_click(item, time, delay=SECOND):
    view = Event("view", time, (item,), id=f"view {item}", delay=delay)
    return [view, replace(view, kind="click", time=time + 10 * SECOND, id=f"click {item}")]


@pytest.mark.parametrize("preset", TABLE_BUILDERS)
def test_a_window_filters_by_event_time_and_prunes_partitions(spark, tmp_path, preset):
    events = [
        *build_view_and_click("long ago", START - 20 * DAY),
        *build_view_and_click("seen just before the window", START - SECOND),
        *build_view_and_click("clicked across a midnight inside it", START + DAY - SECOND),
        *build_view_and_click("loaded a week late", END - 60 * SECOND, delay=7 * DAY),
        *build_view_and_click("clicked after the as-of day", END - SECOND),
    ]
    table = TABLE_BUILDERS[preset](spark, events).coalesce(1)
    table.write.partitionBy(PARTITIONS[preset]).parquet(str(tmp_path / "events"))
    source = spark.read.parquet(str(tmp_path / "events"))
    # Opening the oldest partition would now fail.
    for file in min((tmp_path / "events").glob("*=*")).glob("*.parquet"):
        file.write_bytes(b"?" * file.stat().st_size)

    layout = Events(preset=preset, lists="views")
    windowed = WindowedSource(SparkFrame(source).data, layout, WINDOW, AS_OF)
    assert windowed.compute_freshness().undated_count == 0
    shown, dropped = match_table(windowed.select_rows(), layout)
    assert {
        row["item"]: (row["levels"], row[WEIGHT_FACTOR_COLUMN]) for _, row in shown.iterrows()
    } == {
        "clicked across a midnight inside it": (True, 0.5),
        "loaded a week late": (True, 1),
        "clicked after the as-of day": (False, 1),
    }
    assert dropped == {"orphan_click": 1}


def test_a_date_column_is_rejected_as_the_event_time(spark):
    rows = [("view", "A", "u", AS_OF), ("click", "A", "u", AS_OF)]
    with pytest.raises(DataError, match="needs times of day"):
        match_table(
            spark.createDataFrame(rows, "event string, item string, user_id string, time date")
        )
