"""Run the job on raw events as a Spark Connect client, as on serverless compute."""

import sys

import pytest
from tests.lake.helpers import MARCH_1, read_output_table
from tests.platforms.harness import ROOT, run_command, write_job
from tests.platforms.test_connect import COARSENRANK, assert_same_scores, remote  # noqa: F401

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Simulation

pytestmark = pytest.mark.platform

WRITE_EVENTS = """
import sys, pandas, pyspark
from tests.inputs.events.tables import TABLE_BUILDERS, build_raw_log
preset, clean, path = sys.argv[1:]
events = build_raw_log(pandas.read_parquet(clean), seed=5).events
spark = pyspark.sql.SparkSession.builder.getOrCreate()
TABLE_BUILDERS[preset](spark, events).write.format("delta").save(path)
"""


@pytest.mark.parametrize("preset", ["ga4", "snowplow"])
def test_raw_events_publish_the_ranking_of_their_impressions(remote, tmp_path, preset):  # noqa: F811
    impressions = (
        Simulation(lists=800, items=15, length=4, users=50, days=5, seed=8).table().to_pandas()
    )
    impressions.to_parquet(tmp_path / "clean.parquet")
    write_command = [sys.executable, "-c", WRITE_EVENTS, preset, "clean.parquet", tmp_path / "log"]
    run_command(write_command, tmp_path, PYTHONPATH=str(ROOT), **remote)

    layout = {"kind": "events", "preset": preset}
    sections = {"window": {"days": 7}, "engine": "spark" if preset == "ga4" else "auto"}
    job = write_job(tmp_path, layout=layout, model=None, as_of=MARCH_1, **sections)
    assert "Ready to run" in run_command([*COARSENRANK, "check", job], tmp_path, **remote)
    run_command([*COARSENRANK, "run", job], tmp_path, **remote)
    assert_same_scores(read_output_table(tmp_path, "scores"), cr.fit(impressions).scores)
