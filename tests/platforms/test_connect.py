"""The job as a client of a Spark Connect server. Each client is a separate process."""

import contextlib
import sys

import deltalake
import pandas as pd
import pytest
from tests.lake.helpers import MARCH_1, MARCH_2, append_rows, build_daily_pairs, read_output_table
from tests.platforms.harness import (
    ROOT,
    ProcessGroup,
    build_submit_command,
    find_free_ports,
    run_command,
    write_job,
)

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.lake.session import DELTA_CATALOG, DELTA_EXTENSION
from coarsenrank.results.assembly import MAX_COLLECTED_ROWS

pytestmark = pytest.mark.platform

COARSENRANK = [sys.executable, "-m", "coarsenrank"]


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The environment that points a client at a running server."""
    (port,) = find_free_ports(1)
    command = build_submit_command(
        "local[2]",
        *("--driver-memory", "4g"),
        *("--conf", f"spark.sql.extensions={DELTA_EXTENSION}"),
        *("--conf", f"spark.sql.catalog.spark_catalog={DELTA_CATALOG}"),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
    )
    log = tmp_path_factory.mktemp("connect") / "server.log"
    with ProcessGroup(command, log, JAVA_TOOL_OPTIONS="") as server:
        server.wait_until(lambda: "Spark Connect server started" in server.output)
        yield {"SPARK_REMOTE": f"sc://127.0.0.1:{port}"}


def evaluate_expression(expression, directory, remote):
    program = "import coarsenrank as cr, pyspark; spark = pyspark.sql.SparkSession.builder"
    return run_command(
        [sys.executable, "-c", f"{program}.getOrCreate(); print({expression})"], directory, **remote
    )


def write_click_job(directory, **changes):
    """Write a job on a simulated click log. Return its path and the scores of a local fit."""
    log = Simulation(lists=3000, items=30, last_day=str(MARCH_1), seed=3).table()
    deltalake.write_deltalake(directory / "log", log)
    sections = {"layout": {"time": "shown_at"}, "window": {"days": 40}}
    config_path = write_job(directory, engine="spark", as_of=MARCH_1, **sections, **changes)
    return config_path, cr.fit(log, model=cr.PlackettLuce()).scores


def assert_same_scores(published, expected):
    scores = (table.set_index("item")["score"].sort_index() for table in (published, expected))
    pd.testing.assert_series_equal(*scores, atol=2e-3)


def test_job_with_cached_blocks_publishes_to_a_path(remote, tmp_path):
    config_path, expected = write_click_job(tmp_path)
    assert "Ready to run" in run_command([*COARSENRANK, "check", config_path], tmp_path, **remote)
    output = run_command([*COARSENRANK, "run", config_path], tmp_path, **remote)
    assert "Starting a local Spark" not in output
    assert_same_scores(read_output_table(tmp_path, "scores"), expected)


def test_job_with_staged_blocks_publishes_to_a_catalog_and_drops_staging_tables(remote, tmp_path):
    output_directory = tmp_path / "out"
    evaluate_expression(
        f"spark.sql(\"CREATE SCHEMA ranks LOCATION '{output_directory}'\")", tmp_path, remote
    )
    config_path, expected = write_click_job(
        tmp_path, output={"schema": "ranks"}, settings={"persist": False}
    )

    def run_staged(status, *arguments):
        command = [*COARSENRANK, "run", config_path, *arguments]
        with ProcessGroup(command, tmp_path / "client.log", **remote) as client:
            client.wait_until(lambda: any(output_directory.glob("coarsenrank_*")))
            client.wait_for_exit(status)
        table_names = sorted(path.name for path in output_directory.iterdir())
        assert table_names == ["fits", "runs", "scores"]

    run_staged(0)
    assert_same_scores(read_output_table(tmp_path, "scores"), expected)
    run_staged(1, "--set", "settings.max_items=5")
    run_command([*COARSENRANK, "run", config_path, "--set", "engine=auto"], tmp_path, **remote)
    assert read_output_table(tmp_path, "runs")["status"].tolist() == [
        "published",
        "failed",
        "published",
    ]
    counts = "cr.latest(spark, 'ranks', 'daily').count(), spark.sql('SHOW TABLES IN ranks').count()"
    assert evaluate_expression(counts, tmp_path, remote).splitlines()[-1] == "30 3"


def test_a_large_segmented_ranking_is_published_without_a_cache(remote, tmp_path):
    output_directory = tmp_path / "out"
    evaluate_expression(
        f"spark.sql(\"CREATE SCHEMA searches LOCATION '{output_directory}'\")", tmp_path, remote
    )
    log = Simulation(lists=60_000, items=12, queries=200_000, seed=4).table()
    deltalake.write_deltalake(tmp_path / "log", log)
    sections = {"output": {"schema": "searches"}, "settings": {"persist": False}}
    sections |= {"layout": {"segment": "query"}, "model": None, "window": None}
    run_command(
        [*COARSENRANK, "run", write_job(tmp_path, engine="spark", **sections)], tmp_path, **remote
    )

    assert sorted(path.name for path in output_directory.iterdir()) == ["fits", "runs", "scores"]
    expected = cr.fit(log, cr.Impressions(segment="query")).scores
    merged = read_output_table(tmp_path, "scores").merge(expected, "outer", ["segment", "item"])
    assert len(merged) == len(expected) > MAX_COLLECTED_ROWS
    assert (merged["score_x"] - merged["score_y"]).abs().max(skipna=False) < 1e-3


def test_concurrent_jobs_all_publish(remote, tmp_path):
    append_rows(
        tmp_path / "log", build_daily_pairs(MARCH_1, "A", "B"), build_daily_pairs(MARCH_2, "B", "A")
    )
    command = [*COARSENRANK, "run", write_job(tmp_path), "--as-of"]
    for run_count in (3, 6):  # first on an output that does not exist yet
        with contextlib.ExitStack() as stack:
            clients = [
                stack.enter_context(
                    ProcessGroup([*command, str(day)], tmp_path / f"{n}.log", **remote)
                )
                for n, day in enumerate([MARCH_1, MARCH_2, MARCH_2])
            ]
            for client in clients:
                client.wait_for_exit()
        scores, runs = read_output_table(tmp_path, "scores"), read_output_table(tmp_path, "runs")
        assert scores["item"].tolist() == ["A", "B", "B", "A"]
        assert runs["status"].tolist() == ["published"] * run_count
        assert set(scores["run_id"]) < set(runs["run_id"][-3:])


def test_output_that_a_client_cannot_lock_is_refused_before_the_fit(remote, tmp_path):
    command = [sys.executable, ROOT / "tests/platforms/connect_limits.py", "locks"]
    assert "checked" in run_command(command, tmp_path, **remote)


def test_plan_size_is_as_documented_and_its_limit_is_explained(remote, tmp_path):
    command = [sys.executable, ROOT / "tests/platforms/connect_limits.py", "plans"]
    assert "checked" in run_command(command, tmp_path, **remote)


def test_five_million_scores_are_written_and_read_back(remote, tmp_path):
    command = [sys.executable, ROOT / "tests/platforms/large_snapshot.py", tmp_path / "out"]
    assert "previous rank: 5000000" in run_command(command, tmp_path, **remote)


@pytest.mark.parametrize(
    "module", ["results/test_distributed_scores.py", "lake/test_distributed_snapshots.py"]
)
def test_operations_on_distributed_scores_pass_on_connect(remote, tmp_path, module):
    options = ["--noconftest", "-p", "tests.platforms.connect_session", "-q", "--tb=short"]
    command = [sys.executable, "-m", "pytest", *options, ROOT / "tests" / module]
    assert " passed" in run_command(command, tmp_path, **remote)


SERVING_PROGRAM = """
import pandas as pd, pyspark, coarsenrank as cr
from coarsenrank.ml import RankerModel
spark = pyspark.sql.SparkSession.builder.getOrCreate()
shop = cr.Shop(lists=2000, queries=3)
log = shop.table().to_pandas()
ranking = cr.fit(log[log.shown_at < "2026-02-20"], shop.layout(), catalogue=shop.catalogue())
RankerModel(ranking, scoreCol="replaced").save("{directory}/model")
model = RankerModel(ranking, clickProbabilityCol="click_probability")
model.write().overwrite().save("{directory}/model")
for score in (ranking.predict, RankerModel.load("{directory}/model").transform):
    found = score(spark.createDataFrame(log)).toPandas().sort_values(["impression_id", "position"])
    added = found.iloc[:, -4:].reset_index(drop=True)
    pd.testing.assert_frame_equal(added, ranking.predict(log).iloc[:, -4:])
print("agreed")
"""


def test_predictions_and_saved_model_match_local_predictions(remote, tmp_path):
    command = [sys.executable, "-c", SERVING_PROGRAM.format(directory=tmp_path)]
    assert "agreed" in run_command(command, tmp_path, **remote)
