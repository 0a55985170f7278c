"""The Spark engine against the in-process one."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tests.lake.helpers import override_session_settings
from tests.support.logs import (
    LAYOUTS,
    assert_equivalent,
    assert_same_ranking,
    build_pair_log,
    fit_converged_scores,
    load_log,
    simulate_dirty_log,
)

import coarsenrank as cr
from coarsenrank.execution import collection, spark_collection
from coarsenrank.optimization import stopping
from coarsenrank.preprocessing import partitioning, users

# For tests of data movement, which need not converge: both engines take the same first steps.
FOUR_PASSES = cr.Settings(max_passes=4)


@pytest.fixture(autouse=True)
def _partition_small_logs(monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)


@pytest.fixture
def store_table(spark, tmp_path):
    def write_and_read(table, file_count=1):
        table = pa.table(table)
        order = np.random.default_rng(file_count).permutation(len(table))
        for index, rows in enumerate(np.array_split(order, file_count)):
            pq.write_table(table.take(rows), tmp_path / f"{index}.parquet")
        return spark.read.parquet(str(tmp_path))

    return write_and_read


@pytest.fixture
def many_workers(monkeypatch):
    monkeypatch.setattr(collection, "MIN_WORKER_ENTRIES", 1)


def count_stored_frames(spark):
    tables = spark.sql("SHOW TABLES LIKE 'coarsenrank_*'").count()
    return tables + spark.sparkContext._jsc.getPersistentRDDs().size()


@pytest.mark.parametrize(("index", "layout_type"), list(enumerate(LAYOUTS)))
def test_engines_converge_to_the_same_ranking_under_any_order_partitions_and_batches(
    spark, store_table, many_workers, monkeypatch, index, layout_type
):
    table, layout = simulate_dirty_log(layout_type, seed=index)
    expected = cr.fit(table, layout)
    # Spark stops at the tolerance, as a large fit does, while `expected` is refined beyond it.
    monkeypatch.setattr(stopping, "MAX_REFINEMENT_PASSES", 0)
    settings = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": 1 + index,
        "spark.sql.ansi.enabled": str(index % 2 == 0),
    }
    with override_session_settings(spark, settings):
        frame = store_table(table, file_count=2).repartition(1 + index)
        actual = cr.fit(frame, layout, engine="spark")
    assert actual.summary.engine == "spark"
    assert_equivalent(actual, expected)
    for key in ("rows_read", "rows_used", "dropped"):
        assert actual.summary[key] == expected.summary[key]


def test_auto_engine_fits_a_small_log_on_the_driver(store_table):
    table, layout = simulate_dirty_log(cr.Impressions, seed=9)
    actual = cr.fit(store_table(table, file_count=3), layout)
    assert (actual.summary.engine, actual.summary.converged) == ("local", True)
    assert_same_ranking(actual, cr.fit(table, layout))


def test_auto_engine_stays_on_spark_above_the_driver_limit(store_table, monkeypatch):
    log = cr.Shop(lists=100, queries=2).table()
    frame, layout = store_table(log), cr.Impressions(controls=("log_price", "badge"))
    monkeypatch.setattr("coarsenrank.execution.spark_resources.MAX_DRIVER_ENTRIES", 0)
    monkeypatch.setattr("coarsenrank.execution.spark_resources.MAX_LOCAL_MODE_ENTRIES", len(log))
    assert cr.fit(frame, cr.Impressions(), settings=FOUR_PASSES).summary.engine == "local"
    actual = cr.fit(frame, layout, settings=FOUR_PASSES)
    assert actual.summary.engine == "spark"
    assert_same_ranking(actual, cr.fit(log, layout, settings=FOUR_PASSES))


def test_many_partitions_are_merged_on_the_cluster(store_table, monkeypatch):
    table, layout = simulate_dirty_log(cr.Pairs, seed=0)[0], cr.Pairs()
    fetched = []
    fetch = spark_collection._fetch_elements
    monkeypatch.setattr(
        spark_collection,
        "_fetch_elements",
        lambda frame: fetched.append(fetch(frame)) or fetched[-1],
    )
    monkeypatch.setattr(spark_collection, "MAX_PARTITION_ENTRIES", 80)
    monkeypatch.setattr(spark_collection, "FAN_IN", 3)
    options = {"model": cr.CoarsenPL(50, shape=2), "settings": cr.Settings(max_passes=2)}

    actual = cr.fit(store_table(table).repartition(6), layout, engine="spark", **options)

    assert_same_ranking(actual, cr.fit(table, layout, **options))
    summaries, *passes = map(len, fetched)
    assert (summaries, set(passes)) == (6, {1})


def test_a_heavy_hitter_is_split_and_keeps_its_size(store_table, monkeypatch):
    monkeypatch.setattr(users, "MAX_USER_ENTRIES", 60)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 100)
    table = simulate_dirty_log(cr.Pairs, seed=4)[0].to_pandas()
    table.loc[::2, "user_id"] = "anonymous"
    with load_log(table, with_users=True) as data:
        expected = max(block.user_sizes.max() for block in data.shared_group.blocks.collect())
    with load_log(store_table(table, file_count=3), with_users=True, engine="spark") as data:
        sizes = np.concatenate([block.user_sizes for block in data.shared_group.blocks.collect()])
    assert np.count_nonzero(sizes == expected) >= 2


@pytest.mark.parametrize("persist", [True, False])
def test_storage_is_freed_after_success_and_failure(spark, store_table, persist):
    before = count_stored_frames(spark)
    frame, settings = (
        store_table(build_pair_log("AB", "AB", "BA", "CA")),
        cr.Settings(persist=persist),
    )
    with pytest.raises(cr.DataError, match="'C' never lost"):
        cr.fit(frame, model=cr.PlackettLuce(), engine="spark", settings=settings)
    assert count_stored_frames(spark) == before
    frame = frame.where("winner != 'C'")
    ranking = cr.fit(frame, model=cr.PlackettLuce(), engine="spark", settings=settings)
    assert ranking.scores["score"].iloc[0] == pytest.approx(math.log(2) / 2)
    assert count_stored_frames(spark) == before


def test_fit_does_not_change_the_session_settings(spark, store_table):
    keys = [f"spark.sql.execution.arrow.max{unit}PerBatch" for unit in ("Records", "Bytes")]
    keys = list(filter(spark.conf.isModifiable, keys))
    before = list(map(spark.conf.get, keys))
    cr.fit(store_table(build_pair_log("AB", "BA")), engine="spark", settings=FOUR_PASSES)
    assert list(map(spark.conf.get, keys)) == before


def test_clusters_are_found_across_partitions(store_table, many_workers):
    log = cr.Simulation(form="pairs", lists=60_000, items=1200, users=0, clusters=20).table()
    options = {"model": cr.CoarsenPL(math.inf, 2, 2), "settings": cr.Settings(intervals=False)}
    actual = cr.fit(store_table(log, file_count=2), engine="spark", **options).scores.set_index(
        "item"
    )
    assert (actual["score"] - fit_converged_scores(log, **options)).abs().max() < 1e-3


def test_special_column_names_and_64_bit_ids_are_preserved(store_table):
    large_id = 2**62 + 1
    table = pa.table(
        {
            "won.by `x`": [large_id, large_id, large_id + 1, None],
            "lost": [large_id + 1] * 2 + [large_id] * 2,
        }
    )
    ranking = cr.fit(store_table(table), cr.Pairs("won.by `x`", "lost"))
    assert ranking.scores["item"].tolist() == [large_id, large_id + 1]
    assert ranking.summary.dropped == {"missing_item": 1}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"winner": ["A"]}, "no layout fits"),
        ({"winner": ["A"], "loser": [1]}, "must share one type"),
        ({"winner": ["A"], "loser": ["B"], "weight": ["heavy"]}, "must hold numbers"),
        ({"winner": ["A"] * 3, "loser": ["A"] * 3}, "self_comparison 3"),
        ({"items": [list(range(30_000))]}, "max_list_length"),
    ],
)
def test_bad_input_raises_the_same_error_as_in_process(store_table, columns, message):
    table = pa.table(columns)
    with pytest.raises(cr.DataError, match=message) as in_process:
        cr.fit(table)
    with pytest.raises(cr.DataError) as on_spark:
        cr.fit(store_table(table), engine="spark")
    assert str(on_spark.value) == str(in_process.value)
