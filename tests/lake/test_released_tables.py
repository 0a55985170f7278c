"""Compatibility with the tables that release 0.1.0 wrote."""

import shutil

import deltalake
import pandas as pd
import pytest
from tests.lake.helpers import (
    MARCH_1,
    MARCH_2,
    build_job_config,
    build_job_mapping,
    read_output_table,
)
from tests.lake.releases import run_in_release

import coarsenrank as cr
from coarsenrank.job import run_job
from coarsenrank.lake.snapshots import snapshot

JOB = {
    "layout": {"segment": "query", "time": "shown_at"},
    "model": {"kind": "coarsen_rank"},
    "window": {"days": 7, "half_life_days": 7},
}
PROGRAM = """
from coarsenrank.config import parse_config
from coarsenrank.job import run_job
from coarsenrank.lake.session import local_spark

with local_spark() as spark:
    result = run_job(spark, parse_config(argument), "2026-03-01").ranking.positions
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    log = cr.Simulation(lists=3000, items=20, queries=2, days=4, last_day="2026-03-02")
    deltalake.write_deltalake(directory / "log", log.table())
    return directory, run_in_release("0.1.0", PROGRAM, build_job_mapping(directory, **JOB))


@pytest.mark.parametrize("in_catalog", [False, True])
def test_schema_evolution_preserves_existing_rows(spark, released, tmp_path, in_catalog):
    shutil.copytree(released[0], tmp_path, dirs_exist_ok=True)
    output = {"path": str(tmp_path / "out")}
    if in_catalog:
        output = {"schema": "released"}
        spark.sql("CREATE SCHEMA released")
        for table in ("scores", "runs"):
            spark.sql(
                f"CREATE TABLE released.{table} USING delta LOCATION '{tmp_path}/out/{table}'"
            )
    config, scores, runs = (
        build_job_config(tmp_path, output=output, **JOB),
        read_output_table(tmp_path, "scores"),
        read_output_table(tmp_path, "runs"),
    )
    assert "shown" not in scores

    old = snapshot(spark, config.output, "daily")
    pd.testing.assert_frame_equal(old.positions, released[1])
    assert old.scores["shown"].isna().all()
    assert scores["item"][0] in old.report()
    assert old.predict(old.scores[["segment", "item"]])["score"].equals(old.scores["score"])
    best = old.scores.iloc[0]
    assert old.explain(best["item"], best["segment"])["value"].sum() == best["score"]

    new = run_job(spark, config, MARCH_2).ranking
    after = read_output_table(tmp_path, "scores")
    kept, added = (after[after["as_of"] == day] for day in (MARCH_1, MARCH_2))
    pd.testing.assert_frame_equal(kept[scores.columns], scores)
    pd.testing.assert_frame_equal(
        read_output_table(tmp_path, "runs").head(1)[runs.columns], runs, check_dtype=False
    )
    assert kept[["shown", "mean_position"]].isna().all(axis=None)
    assert added["shown"].tolist() == new.scores["shown"].tolist()
    assert added["shown"].sum() == 30_000, "decay does not lower the plain count"
    assert set(new.compare(old)["move"]) == {"none"}
    assert added["previous_rank"].notna().all()
    assert deltalake.DeltaTable(tmp_path / "out/scores").version() == 1, "one commit per run"
