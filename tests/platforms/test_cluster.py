"""The job through spark-submit, with executors in separate processes."""

import os
import re
import signal
import sys

import deltalake
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from tests.lake.helpers import read_output_table
from tests.platforms.harness import (
    ROOT,
    ProcessGroup,
    build_submit_command,
    create_isolated_python,
    run_command,
    write_job,
)

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Simulation

pytestmark = pytest.mark.platform

CLUSTER = "local-cluster[2,1,1024]"
JOB = ROOT / "jobs/rank.py"


def test_a_real_click_log_is_ranked_per_query(datasets, tmp_path):
    log = pq.read_table(datasets / "yandex_wscd/impressions.parquet")
    deltalake.write_deltalake(tmp_path / "log", log)
    config_path = write_job(
        tmp_path,
        source={"path": "log", "where": "split = 'train'"},
        name="поиск",
        layout={"kind": "impressions", "segment": "query"},
        model=None,
        window=None,
        engine="spark",
    )
    # In this locale the JVM cannot encode a non-ASCII file name.
    run_command(build_submit_command(CLUSTER, JOB, config_path), tmp_path, LC_ALL="C")

    scores, [record] = (
        read_output_table(tmp_path, "scores"),
        read_output_table(tmp_path, "runs").to_dict("records"),
    )
    assert (record["name"], record["engine"], record["source_version"]) == ("поиск", "spark", 0)
    assert scores["segment"].nunique() == 20
    effects = pd.DataFrame(list(record["position_effects"]))
    shown = log.to_pandas().query("split == 'test'").rename(columns={"query": "segment"})
    shown = shown.merge(scores, "left", ["segment", "item"]).merge(effects, "left", "position")
    strength = np.exp(shown["score"].fillna(0) + shown["effect"])
    probability = strength / strength.groupby(shown["impression_id"]).transform("sum")
    loss = -np.log(probability[shown["clicked"].astype(bool)]).mean(skipna=False)
    print(f"loss on held-out clicks: {loss:.4f}")
    assert loss <= 2.003
    local = cr.fit(log.to_pandas().query("split == 'train'"), cr.Impressions(segment="query"))
    merged = scores.merge(local.scores, "outer", ["segment", "item"])
    np.testing.assert_allclose(merged["score_x"], merged["score_y"], atol=2e-3)


@pytest.mark.parametrize("segment", [None, "query"])
def test_losing_an_executor_during_the_fit_changes_no_score(tmp_path, segment):
    shape = {"items": 12, "queries": 200_000} if segment else {"items": 500}
    log, layout = Simulation(lists=60_000, seed=5, **shape).table(), cr.Impressions(segment=segment)
    deltalake.write_deltalake(tmp_path / "log", log)
    # A tight tolerance makes the fit long enough to kill an executor during it.
    settings = {"tolerance": 1e-6}
    config_path = write_job(
        tmp_path,
        layout={"segment": segment},
        model=None,
        window=None,
        engine="spark",
        settings=settings,
    )
    package = ROOT / "dist/coarsenrank.zip"
    assert package.exists(), "run make dist first"
    command = build_submit_command(CLUSTER, "--py-files", package, JOB, config_path)
    with ProcessGroup(
        command, tmp_path / "output.log", PYSPARK_PYTHON=create_isolated_python(tmp_path)
    ) as driver:
        driver.wait_until(lambda: re.search(r"fitting.*pass", driver.output))
        os.kill(driver.find_process_ids("CoarseGrainedExecutorBackend")[0], signal.SIGKILL)
        output = driver.wait_for_exit()

    assert output.index("Lost executor") < output.rindex("fitting [")
    keys = ["segment", "item"] if segment else ["item"]
    expected = cr.fit(log, layout, settings=cr.Settings(**settings)).scores
    scores, expected = (
        table.set_index(keys)["score"]
        for table in (read_output_table(tmp_path, "scores"), expected)
    )
    pd.testing.assert_series_equal(scores.sort_index(), expected.sort_index(), atol=1e-5)


def test_missing_delta_extension_is_reported(tmp_path):
    deltalake.write_deltalake(tmp_path / "log", Simulation(lists=10).table())
    program = (
        "import pyspark.sql\nfrom coarsenrank.lake import sections, sources\n"
        "spark = pyspark.sql.SparkSession.builder.config('spark.ui.enabled', False).getOrCreate()\n"
        f"sources.open_source(spark, sections.Source({str(tmp_path / 'log')!r}))"
    )
    assert "lacks Delta's extension" in run_command(
        [sys.executable, "-c", program], tmp_path, status=1
    )
