"""Checks of the Databricks bundle that need no workspace."""

import argparse
import datetime
import fnmatch
import re
import shutil
import sys
from importlib.metadata import entry_points, metadata
from pathlib import Path

import pytest
import yaml

import coarsenrank as cr
from coarsenrank.cli import job_options
from coarsenrank.config import load_config
from coarsenrank.evaluation.simulate import Simulation

ROOT = Path(__file__).resolve().parents[1]
BUNDLE = yaml.safe_load((ROOT / "conf" / "databricks.yml").read_text())
# Databricks substitutes the start of the job run in UTC, which a task's retry does not change.
START_TIME = "{{job.start_time.iso_datetime}}"


def resolve_job(target, file_path="/Workspace/files"):
    """Return the job as deployed: with the target's overrides, and its variables substituted."""
    base, overrides = (
        part["resources"]["jobs"]["rank"] for part in (BUNDLE, BUNDLE["targets"][target])
    )
    tasks = [task | extra for task, extra in zip(base["tasks"], overrides["tasks"], strict=True)]
    assert [task["task_key"] for task in tasks] == [task["task_key"] for task in base["tasks"]]
    values = {f"var.{name}": entry["default"] for name, entry in BUNDLE["variables"].items()}
    values |= {"bundle.target": target, "workspace.file_path": str(file_path)}
    text = yaml.safe_dump(base | overrides | {"tasks": tasks})
    return yaml.safe_load(re.sub(r"\$\{(.+?)\}", lambda match: values[match[1]], text))


@pytest.mark.parametrize("target", BUNDLE["targets"])
def test_job_matches_databricks_schema_and_installs_the_wheel(target):
    jobs = pytest.importorskip("databricks.bundles.jobs")
    with pytest.raises(ValueError, match="Unexpected field 'task'"):
        jobs.Job.from_dict(resolve_job(target) | {"task": []})

    job = jobs.Job.from_dict(resolve_job(target))
    [task] = job.tasks
    if task.environment_key:
        [environment] = job.environments
        assert environment.environment_key == task.environment_key
        [wheel] = environment.spec.dependencies
    else:
        assert [cluster.job_cluster_key for cluster in job.job_clusters] == [task.job_cluster_key]
        [wheel] = [library.whl for library in task.libraries]
    project = BUNDLE["artifacts"]["coarsenrank"]["path"]
    assert (ROOT / "conf" / project / "setup.py").exists()
    assert fnmatch.fnmatch(f"{project}/dist/coarsenrank-{cr.__version__}-py3-none-any.whl", wheel)


@pytest.mark.platform
def test_the_wheel_task_publishes_from_a_catalog_table(spark, tmp_path, monkeypatch):
    """Called as Databricks calls it: no arguments, a running session, the rest in sys.argv."""
    from tests.inputs.events.tables import build_ga4_table, build_raw_log

    yesterday = datetime.date(2026, 3, 1)
    simulation = Simulation(lists=300, items=6, length=3, days=1, last_day=str(yesterday))
    spark.sql("CREATE SCHEMA bundle")
    events = build_ga4_table(spark, build_raw_log(simulation.table().to_pandas(), seed=0).events)
    events.write.format("delta").saveAsTable("bundle.ga4_events")
    config = shutil.copytree(ROOT / "conf", tmp_path / "conf") / "databricks" / "job.yaml"
    config.write_text(re.sub(r"main\.(analytics|rankings)", "bundle", config.read_text()))

    job = resolve_job("serverless", file_path=tmp_path)
    task, [as_of] = job["tasks"][0]["python_wheel_task"], job["parameters"]
    reference = "{{job.parameters." + as_of["name"] + "}}"
    arguments = [
        argument.replace(reference, as_of["default"]).replace(START_TIME, "2026-03-02T20:00:01.5")
        for argument in task["parameters"]
    ]
    monkeypatch.setattr(sys, "argv", [task["package_name"], *arguments])
    entry_points(group="console_scripts")[task["entry_point"]].load()()

    scores = spark.table("bundle.scores").orderBy("rank").collect()
    truth = simulation.truth()
    assert scores[0]["item"] == truth["item"][truth.score.idxmax()]
    assert len(scores) == 6
    assert scores[0].as_of == yesterday


@pytest.mark.parametrize(
    ("start_time", "timezone"),
    [("2026-03-02T20:00:01.500", "UTC"), ("2026-03-03T04:00:00Z", "America/Los_Angeles")],
)
def test_every_attempt_ranks_the_day_before_the_job_started(start_time, timezone):
    _, config_path, *arguments = resolve_job("classic", ROOT)["tasks"][0]["python_wheel_task"][
        "parameters"
    ]
    text = " ".join(arguments).replace("{{job.parameters.as_of}}", "yesterday")
    job_options.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args([config_path, *text.replace(START_TIME, start_time).split()])
    config = load_config(options.config, [f"window.timezone={timezone}"])
    assert config.resolve_as_of(options.as_of, options.now) == datetime.date(2026, 3, 1)


def test_package_allows_no_older_python_than_pyspark():
    floor = re.search(r'python_requires=">=3\.(\d+)"', (ROOT / "setup.py").read_text())[1]
    assert int(floor) >= int(metadata("pyspark")["Requires-Python"].removeprefix(">=3."))


def test_bundle_runs_after_ga4_export_and_uses_dynamic_version():
    hour = int(resolve_job("serverless")["schedule"]["quartz_cron_expression"].split()[2])
    assert hour >= 18
    assert BUNDLE["artifacts"]["coarsenrank"]["dynamic_version"]
