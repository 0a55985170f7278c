"""Without Spark's cache, elements are written to a staging table unless they fit the driver."""

import pandas as pd
import pytest
from pyspark.errors import AnalysisException
from tests.inputs.events.test_matching import build_event_table, simulate_dense_log

import coarsenrank as cr
from coarsenrank.execution.spark_resources import SparkResources

STAGED = cr.Settings(persist=False)


def test_every_element_type_round_trips_through_a_staging_table(spark, monkeypatch):
    """Events, with users, times and positions."""
    events, tables = build_event_table(simulate_dense_log(0)).drop(["position"]).to_pandas(), []
    stage = SparkResources.stage_frame
    monkeypatch.setattr(
        SparkResources,
        "stage_frame",
        lambda *arguments: tables.append(stage(*arguments)) or tables[-1],
    )
    frame = spark.createDataFrame(events)
    small = cr.fit(frame, settings=STAGED)
    assert (tables, small.summary.engine) == ([], "local")
    staged = cr.fit(frame, settings=STAGED, engine="spark")
    assert len(tables) >= 3
    pd.testing.assert_frame_equal(staged.scores, small.scores, atol=5e-3)


@pytest.mark.parametrize("is_eager", [False, True])
def test_serverless_cache_is_not_used(spark, monkeypatch, is_eager):
    """As Databricks documents, `persist` is refused, or from environment 5 runs the query."""

    def persist(frame, *_):
        if not is_eager:
            raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE")
        frame.collect()
        return frame

    monkeypatch.setattr(type(rows := spark.range(3)), "persist", persist)
    with SparkResources(spark, cr.Settings()) as resources:
        assert resources.cache_frame(rows) is None


def test_a_log_too_large_for_the_driver_is_staged(spark, monkeypatch):
    monkeypatch.setattr("coarsenrank.execution.spark_collection.MAX_DRIVER_BYTES", 4096)
    log = cr.Simulation(lists=3000, items=20, seed=1).table().to_pandas()
    actual = cr.fit(spark.createDataFrame(log), model=cr.Borda(), settings=STAGED)
    pd.testing.assert_frame_equal(actual.scores, cr.fit(log, model=cr.Borda()).scores)
