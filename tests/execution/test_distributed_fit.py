"""Fits whose scores stay on Spark, against the same fits in this process."""

import pandas as pd
import pyarrow.parquet as pq
import pytest
from tests.execution.test_spark import count_stored_frames
from tests.preprocessing.test_partitioning import BY_QUERY, SHOP, SOME_SHARED
from tests.support.logs import assert_equivalent

import coarsenrank as cr
from coarsenrank.execution.spark_collection import SparkCollection
from coarsenrank.preprocessing import partitioning
from coarsenrank.results import assembly


@pytest.fixture
def frame(spark, tmp_path, monkeypatch):
    """A log that is treated as a large one with oversized segments."""
    monkeypatch.setattr(assembly, "MAX_COLLECTED_ROWS", 0)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", SOME_SHARED)
    pq.write_table(SHOP.table(), tmp_path / "log.parquet")
    return spark.read.parquet(str(tmp_path / "log.parquet")).repartition(3)


def test_the_full_model_leaves_its_scores_on_spark_until_they_are_released(spark, frame):
    options, before = (
        {"layout": SHOP.layout(), "catalogue": SHOP.catalogue()},
        count_stored_frames(spark),
    )
    ranking = cr.fit(frame, **options, engine="spark")
    assert ranking.distributed_scores is not None
    assert count_stored_frames(spark) == before + 1
    assert ranking.to_spark().count() == ranking.summary.item_count
    assert_equivalent(ranking, cr.fit(SHOP.table(), **options))
    ranking.unpersist()
    assert count_stored_frames(spark) == before


def test_a_default_fit_with_users_takes_at_most_20_aggregations(frame, monkeypatch):
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 10**6)
    calls, aggregate = [], SparkCollection.aggregate
    monkeypatch.setattr(
        SparkCollection, "aggregate", lambda *arguments: calls.append(1) or aggregate(*arguments)
    )
    ranking = cr.fit(frame, cr.Impressions(segment="query", outcomes=["clicked"]), engine="spark")
    ranking.unpersist()
    assert ranking.summary.converged
    assert 5 < len(calls) + 1 <= 20  # the scan of the source is one more


def test_model_with_only_shared_scores_warns_and_is_rejected_before_any_shuffle(
    frame, monkeypatch, caplog
):
    monkeypatch.delattr(SparkCollection, "shuffle")
    settings = cr.Settings(max_items=220)
    with pytest.raises(cr.DataError, match=r"about 258 \(segment, item\) scores"):
        cr.fit(frame, BY_QUERY, cr.CoarsenBT(10), engine="spark", settings=settings)
    assert "keeps every (segment, item) score on the driver" in caplog.text


def test_models_are_compared_without_collecting_their_scores(spark, frame, monkeypatch):
    models = [cr.PlackettLuce(virtual_item=True), cr.ClickRate()]
    options = {"settings": cr.Settings(intervals=False), "split": "user"}
    expected = cr.evaluate(SHOP.table(), BY_QUERY, models, **options).table
    monkeypatch.setattr("coarsenrank.results.distributed_scores.DistributedScores.collect", None)
    before = count_stored_frames(spark)
    actual = cr.evaluate(frame, BY_QUERY, models, engine="spark", **options)
    pd.testing.assert_frame_equal(
        *(table.drop(columns="seconds") for table in (actual.table, expected)), atol=2e-3
    )
    for ranking in actual.rankings.values():
        assert ranking.to_spark().count() == ranking.summary.item_count
        ranking.unpersist()
    assert count_stored_frames(spark) == before
