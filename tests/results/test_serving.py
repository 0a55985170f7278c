"""Predictions agree across table types, saved files, snapshots and Spark ML pipelines."""

import io
import json
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.pandas.types import from_arrow_schema
from tests.lake.helpers import MARCH_1, append_rows, build_job_config, read_output_table
from tests.support.logs import build_pair_log
from tests.support.shop_logs import build_colored_layout, build_colored_log

import coarsenrank as cr
from coarsenrank.execution.transfer import to_spark
from coarsenrank.job import run_job
from coarsenrank.lake import runs, snapshots
from coarsenrank.mappings import describe_dataclass

SHOP = cr.Shop(lists=4000, queries=12)
LAYOUT = build_colored_layout(SHOP)
PREDICTED_COLUMNS = ["score", "basis", "probability"]


@pytest.fixture(scope="module")
def log():
    return build_colored_log(SHOP)


@pytest.fixture(scope="module")
def ranking(log):
    return cr.fit(log, LAYOUT, catalogue=SHOP.catalogue())


@pytest.fixture(scope="module")
def candidates(log):
    """Lists of the following day, with unseen or null values in every column."""
    rows, random = log[:600].assign(row=range(600)), np.random.default_rng(0)
    rows["shown_at"] = pd.Timestamp("2026-03-02", tz="UTC") + pd.to_timedelta(
        rows["impression_id"], "h"
    )
    replacements = {
        "item": [*SHOP.products()["item"][:40], *["unseen item"] * 9, None],
        "query": ["a new query", None],
        "position": [14, None],
        "device": ["watch", None],
        "color": ["green"],
        "log_price": [np.nan, np.inf],
        "shown_at": [pd.NaT],
    }
    for name, values in replacements.items():
        rows[name] = rows[name].mask(random.random(600) < 0.2, pd.Series(values * 600)[:600])
    return rows.astype({"position": float})


def upload_rows(spark, rows):
    return to_spark(
        spark, rows, from_arrow_schema(pa.Schema.from_pandas(rows, preserve_index=False))
    )


def assert_predictions_equal(actual, expected, tolerance=1e-9):
    actual = actual.toPandas().sort_values("row") if hasattr(actual, "toPandas") else actual
    columns = list(expected.columns[expected.columns.get_loc("score") :])
    assert list(actual.columns) == list(expected.columns)
    pd.testing.assert_frame_equal(
        actual[columns].reset_index(drop=True), expected[columns], atol=tolerance, rtol=0
    )


def test_control_effects_apply_only_if_their_columns_are_present(ranking):
    rows = ranking.scores[["segment", "item"]].rename(columns={"segment": "query"})
    assert ranking.predict(rows)["score"].equals(ranking.scores["score"])
    cheap, expensive = (ranking.predict(rows.assign(log_price=price))["score"] for price in (2, 3))
    assert (expensive - cheap).tolist() == pytest.approx(
        [ranking.effects.set_index("term")["effect"]["log_price"]] * len(rows)
    )


def test_predict_preserves_polars_and_arrow_types(ranking, candidates):
    pl = pytest.importorskip("polars")
    expected = ranking.predict(candidates)
    assert set(expected["basis"]) == {"segment", "item", "attributes", "prior"}
    assert expected[PREDICTED_COLUMNS].notna().all(axis=None)
    for table in (pl.from_pandas(candidates), pa.Table.from_pandas(candidates)):
        actual = ranking.predict(table)
        assert type(actual) is type(table)
        assert_predictions_equal(actual.to_pandas(), expected)


def test_spark_predict_is_lazy_and_matches_without_python_udfs(spark, ranking, candidates):
    frame = upload_rows(spark, candidates)
    assert_predictions_equal(
        ranking.predict(frame, intervals=True), ranking.predict(candidates, intervals=True)
    )
    plan = ranking.predict(frame)._jdf.queryExecution().executedPlan().toString()
    assert not any(word in plan for word in ("Python", "InArrow", "InPandas"))
    ranking.predict(frame.selectExpr("query", "string(raise_error('ran')) AS item"))


def test_spark_rejects_spreadsheet_serial_dates(spark, ranking, candidates):
    rows = candidates[:20].assign(shown_at=1.7724e9)
    assert_predictions_equal(ranking.predict(upload_rows(spark, rows)), ranking.predict(rows))
    with pytest.raises(Exception, match="'shown_at' holds small numbers"):
        ranking.predict(upload_rows(spark, rows.assign(shown_at=46077.75))).collect()


def test_spark_matches_numbers_and_segments_of_several_columns(spark):
    games = build_pair_log(
        (1, 2), (2, 3), (1, 3), (3, 1), shop=["a|b", "a|b", "c", "c"], sale=True, size=7.0
    )
    ranking = cr.fit(games, cr.Pairs(segment=("shop", "sale", "size")))
    rows = games.assign(item=[1, 2, 2, 9], row=range(4))
    actual = ranking.predict(spark.createDataFrame(rows))
    assert_predictions_equal(actual, ranking.predict(rows))
    assert ranking.predict(rows)["basis"].tolist() == ["segment", "segment", "item", "prior"]
    with pytest.raises(cr.DataError, match="items are numbers, but column 'item' holds text"):
        ranking.predict(spark.createDataFrame(rows.astype({"item": str})))
    with pytest.raises(cr.DataError, match="need a column 'shop'"):
        ranking.predict(spark.createDataFrame(rows).drop("shop"))


@pytest.mark.parametrize("model", [None, cr.Borda(), cr.CoarsenPL(10)])
def test_save_round_trips_without_user_ids(model, tmp_path):
    ranking = cr.fit(
        build_pair_log("AB", "BC", "AC", user_id="secret"),
        model=model,
        settings=cr.Settings(accounts=True),
    )
    ranking.save(path := tmp_path / "saved")
    loaded = cr.load(path)
    pd.testing.assert_frame_equal(loaded.scores, ranking.scores)
    pd.testing.assert_frame_equal(loaded.effects, ranking.effects)
    assert loaded.report() == ranking.report()
    assert loaded.accounts is None


def test_saved_file_is_standard_json_and_parquet_and_predicts_identically(
    ranking, candidates, tmp_path
):
    ranking.save(path := tmp_path / "shop.ranking")
    assert_predictions_equal(
        cr.load(path).predict(candidates, intervals=True),
        ranking.predict(candidates, intervals=True),
        0,
    )
    with zipfile.ZipFile(path) as archive:
        assert (
            json.loads(archive.read("ranking.json"), parse_constant=pytest.fail)["format_version"]
            == 2
        )
        assert len(pd.read_parquet(archive.open("scores.parquet"))) == len(ranking.scores)


def test_load_rejects_corrupt_newer_and_missing_files(ranking, tmp_path):
    ranking.save(path := tmp_path / "shop.ranking")
    content = path.read_bytes()
    middle = len(content) // 2
    for corrupt in (b"", content[:middle], content[:middle] + b"\xff" * 9 + content[middle + 9 :]):
        path.write_bytes(corrupt)
        with pytest.raises(cr.DataError, match=r"is damaged, or is not a saved ranking$"):
            cr.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ranking.json", '{"format_version": 3}')
    with pytest.raises(cr.DataError, match=r"in format 3.*upgrade"):
        cr.load(path)
    with pytest.raises(cr.DataError, match="cannot read"):
        cr.load(tmp_path / "absent")


def rewrite_member(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (members | {name: content}).items():
            archive.writestr(member, data)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ("corrections.slopes.log_price", [1]),
        ("corrections.slopes", None),
        ("corrections.categories.color.red", "high"),
        ("corrections.curves.phone", [0]),
        ("corrections.age_effects", [0]),
        ("corrections.now", "today"),
        ("unseen.placement", None),
        ("unseen.variance", "wide"),
        ("summary.layout", {}),
        ("summary.layout.segment", None),
        ("summary.details", []),
    ],
)
def test_load_rejects_a_header_that_would_break_predict(ranking, keys, value, tmp_path):
    ranking.save(path := tmp_path / "shop.ranking")
    with zipfile.ZipFile(path) as archive:
        section = header = json.loads(archive.read("ranking.json"))
    rewrite_member(path, "ranking.json", json.dumps(header))
    assert cr.load(path).coefficients == ranking.coefficients
    *parents, key = keys.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    rewrite_member(path, "ranking.json", json.dumps(header))
    with pytest.raises(cr.DataError, match="is damaged"):
        cr.load(path)


@pytest.mark.parametrize("name", ["ranking.json", "parts.parquet"])
def test_load_rejects_a_decompression_bomb_without_expanding_it(ranking, name, tmp_path):
    ranking.save(path := tmp_path / "shop.ranking")
    pq.write_table(pa.table({"item": pa.nulls(10**7, pa.int8())}), nulls := io.BytesIO())
    rewrite_member(path, name, b" " * 2**25 if name == "ranking.json" else nulls.getvalue())
    tracemalloc.start()
    try:
        with pytest.raises(cr.DataError, match="is damaged"):
            cr.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_snapshot_is_complete_exactly_when_its_scores_are_published(
    spark, log, ranking, candidates, tmp_path, monkeypatch
):
    append_rows(tmp_path / "log", log)
    SHOP.products().to_csv(tmp_path / "products.csv", index=False)
    catalogue = {
        "format": "csv",
        "path": str(tmp_path / "products.csv"),
        "attributes": ["brand", "stars"],
        "title": "name",
        "date": "launched",
    }
    config = build_job_config(
        tmp_path,
        layout=describe_dataclass(replace(LAYOUT, weight=None, available=None, unavailable=None)),
        model=None,
        window=None,
        catalogue=catalogue,
    )

    def raise_error(*arguments):
        raise cr.DataError("stopped")

    monkeypatch.setattr(runs, "record_run", raise_error)
    with pytest.raises(cr.CoarsenRankError, match="is published, but"):
        run_job(spark, config, MARCH_1)
    monkeypatch.setattr(snapshots, "write_scores", raise_error)
    with pytest.raises(cr.DataError, match="stopped"):
        run_job(spark, replace(config, catalogue=None), MARCH_1)

    stored = cr.snapshot(spark, tmp_path / "out", "daily", "2026-03-01")
    assert_predictions_equal(stored.predict(candidates), ranking.predict(candidates), 2e-3)
    assert read_output_table(tmp_path, "scores")["title"].equals(stored.scores["title"])
    best = stored.scores.iloc[0]
    assert "its brand in the catalogue" in repr(stored.explain(best["item"], best["segment"]))


def test_ml_pipeline_round_trips(spark, log, ranking, candidates, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import VectorAssembler

    from coarsenrank.ml import Ranker, RankerModel

    stages = [
        Ranker(layout=LAYOUT, catalogue=SHOP.catalogue(), clickProbabilityCol="click_probability"),
        VectorAssembler(inputCols=["score"], outputCol="features"),
    ]
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    fitted = Pipeline.load(str(tmp_path / "pipeline")).fit(upload_rows(spark, log))
    fitted.save(str(tmp_path / "model"))
    fitted.write().overwrite().save(str(tmp_path / "model"))
    loaded, rows = (
        PipelineModel.load(str(tmp_path / "model")),
        candidates.dropna().reset_index(drop=True),
    )
    assert_predictions_equal(
        loaded.transform(frame := upload_rows(spark, rows)).drop("features"),
        ranking.predict(rows),
        2e-3,
    )
    assert loaded.stages[0].uid == fitted.stages[0].uid

    RankerModel(ranking, scoreCol="relevance", probabilityCol="").save(str(tmp_path / "renamed"))
    assert RankerModel.load(str(tmp_path / "renamed")).transform(frame).columns[-2:] == [
        "relevance",
        "basis",
    ]
    ranker = Ranker()
    plain = ranker.fit(
        spark.createDataFrame(build_pair_log("AB", "BA")), {ranker.model: cr.PlackettLuce()}
    )
    assert plain.ranking.summary.model["kind"] == "plackett_luce"
