"""The Spark and local engines agree on the paper's methods and on the evaluation."""

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from tests.support.logs import assert_same_ranking, build_pair_log, simulate_dirty_log

import coarsenrank as cr
from coarsenrank import cli
from coarsenrank.evaluation import local_split, spark_split
from coarsenrank.evaluation.splits import SplitRule
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.models.paper import canonical, crowd_bt

# Each pass costs a Spark job, and two suffice to compare the engines.
TWO_PASS_SETTINGS = cr.Settings(max_passes=2, intervals=False)


def to_spark_frame(spark, table, tmp_path, partition_count=3):
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    return spark.read.parquet(str(tmp_path / "log.parquet")).repartition(partition_count)


@pytest.mark.parametrize(
    "model", [cr.CoarsenTH(40), cr.PeerGrader(), cr.CrowdBT(), cr.Borda()], ids=repr
)
def test_engines_give_equal_rankings(spark, tmp_path, model):
    table, layout = simulate_dirty_log(cr.Choices, seed=0)
    frame = to_spark_frame(spark, table, tmp_path)
    actual = cr.fit(frame, layout, model, engine="spark", settings=TWO_PASS_SETTINGS)
    assert_same_ranking(actual, cr.fit(table, layout, model, settings=TWO_PASS_SETTINGS))


def test_engines_draw_equal_gibbs_samples(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(canonical, "CANONICAL_ENTRIES", 500)
    table, layout = simulate_dirty_log(cr.Impressions, seed=1)
    model = cr.CoarsenBT("dic", candidates=(3, 300), draws=2)
    frame = to_spark_frame(spark, table, tmp_path)
    actual = cr.dic_curve(frame, layout, model, engine="spark", settings=TWO_PASS_SETTINGS)
    expected = cr.dic_curve(table, layout, model, settings=TWO_PASS_SETTINGS)
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-9)
    assert_same_ranking(actual.ranking, expected.ranking)


def test_crowd_bt_rejects_large_log_before_collecting(spark, monkeypatch):
    monkeypatch.setattr(crowd_bt, "MAX_PAIRS", 2)
    monkeypatch.delattr("coarsenrank.execution.spark_collection.SparkCollection.collect")
    frame = spark.createDataFrame(build_pair_log("AB", "BC", "CA", user_id="u"))
    with pytest.raises(cr.DataError, match="one process"):
        cr.fit(frame, model=cr.CrowdBT(), engine="spark")


@pytest.mark.parametrize("by", ["user", "time", "list", "fold"])
def test_engines_hold_out_equal_lists(spark, tmp_path, by):
    table, _ = simulate_dirty_log(cr.Rankings, seed=2)
    rng = np.random.default_rng(0)
    days = rng.choice([None, *(f"2026-03-{day}" for day in range(10, 30))], len(table))
    folds = np.array(["train", "test", None])[table["ranking_id"].to_numpy() % 3]
    table = table.append_column("day", [days.tolist()]).append_column("fold", [folds.tolist()])
    layout = cr.Rankings(segment="shop", time="day").resolve(table.column_names)
    actual = spark_split.split_rows(
        to_spark_frame(spark, table, tmp_path), layout, SplitRule(by, 0.3, 5)
    )
    expected = local_split.split_rows(LocalFrame(table), layout, SplitRule(by, 0.3, 5))
    held_out = sorted(row.ranking_id for row in actual.test.collect())
    assert held_out == sorted(expected.test["ranking_id"].to_pylist())
    assert (actual.train.count(), actual.missing_time_count) == (
        len(expected.train),
        expected.missing_time_count,
    )


def test_split_without_ids_is_independent_of_partitioning(spark, monkeypatch):
    monkeypatch.setattr(spark_split, "MAX_SEQUENCE_LENGTH", 70)
    frame = spark.createDataFrame(build_pair_log(*["AB"] * 300, *["BA"] * 100))
    layout, rule = cr.Pairs().resolve(frame.columns), SplitRule("list", 0.25, 0)
    first, second = (
        sorted(spark_split.split_rows(frame.repartition(count), layout, rule).test.collect())
        for count in (1, 4)
    )
    assert first == second
    assert len(first) == 100
    assert 15 < sum(row.winner == "B" for row in first) < 35


def test_job_source_and_file_give_equal_metrics(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.parquet.write_table(simulate_dirty_log(cr.Rankings, seed=3)[0], "log.parquet")
    source = f"{{format: parquet, path: {tmp_path / 'log.parquet'}}}"
    (tmp_path / "job.yaml").write_text(f"name: a\nsource: {source}\noutput: {{path: out}}\n")
    models = ["--model", "coarsen_pl:alpha=50", "--set", "layout.segment=shop"]
    tables = []
    for name in ("job.yaml", "log.parquet"):
        cli.main(["evaluate", name, *models, "--output", "table.csv"])
        tables.append(pd.read_csv("table.csv").drop(columns="seconds"))
    pd.testing.assert_frame_equal(*tables)
