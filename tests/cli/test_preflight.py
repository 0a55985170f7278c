"""The checks of `coarsenrank check` on an event log."""

import datetime
import re
from dataclasses import replace

from tests.inputs.events.tables import SECOND, Event, build_ga4_table
from tests.lake.helpers import MARCH_1, build_job_config

from coarsenrank.cli.preflight import run_preflight_checks


def test_events_are_sampled_by_visitor_and_role_columns_are_reported(spark, tmp_path, monkeypatch):
    noon = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
    views = [Event("view", noon, ("A", "B"), device=str(index)) for index in range(60)]
    clicks = [replace(view, kind="click", time=noon + SECOND, items=("B",)) for view in views]
    build_ga4_table(spark, views + clicks).coalesce(1).createOrReplaceTempView("sorted_events")
    monkeypatch.setattr("coarsenrank.cli.preflight.SAMPLE_ROWS", 30)
    tables = spark.catalog.listTables()
    config = build_job_config(tmp_path, source={"table": "sorted_events"}, layout={})
    report = "\n".join(run_preflight_checks(spark, config, MARCH_1))
    assert "item=items.item_id, session=event_params.ga_session_id, device=user_pseudo_id" in report
    assert re.search(r"Sample: (\d\d) rows, \1 usable\n", report)
    assert spark.catalog.listTables() == tables
    assert not (tmp_path / "out").exists()
