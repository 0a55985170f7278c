"""The DAG under real Airflow, which `make test-airflow` installs in a separate environment."""

import datetime
import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import yaml

from coarsenrank.lake.session import LOCAL_SETTINGS

pytestmark = pytest.mark.platform

ROOT = Path(__file__).resolve().parents[2]
AIRFLOW = ROOT / ".venv-airflow" / "bin"
DAG_ID = "coarsenrank_shop_front"
LOCAL_SPARK = json.dumps({"conn_type": "spark", "host": "local[2]"})

SCHEDULED_DAYS = """
import json, pendulum, runpy, sys, types
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

module = runpy.run_path(sys.argv[1])
timetable = coerce_to_core_timetable(module["dag"].timetable)

def arguments(mode="client", as_of=None, **run):
    params = {"as_of": as_of, "force": False}
    return module["build_job_arguments"].function(mode, params, types.SimpleNamespace(**run))

period = TimeRestriction(pendulum.datetime(2026, 4, 2), None, catchup=True)
runs, interval = [], None
for _ in range(4):
    run = timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=period)
    interval = run.data_interval
    day = arguments(data_interval_start=interval.start.in_timezone("UTC"))[-1]
    runs.append([day, run.run_after.in_timezone("UTC").isoformat()])
manual = {"data_interval_start": None, "run_after": pendulum.datetime(2026, 3, 1, 20)}
print(json.dumps([runs, arguments(**manual)[-1], arguments("cluster", "2025-12-24", **manual)]))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A job in Auckland, whose days differ from UTC's, and a Spark set up for one machine."""
    home = tmp_path_factory.mktemp("airflow")
    wins = {"2026-03-01": ["A"] * 30 + ["B"] * 10, "2026-03-02": ["B", "B", "A"]}
    rows = [
        (winner, "AB".replace(winner, ""), pd.Timestamp(f"{day} 09:00", tz="Pacific/Auckland"))
        for day, winners in wins.items()
        for winner in winners
    ]
    log = pd.DataFrame(rows, columns=["winner", "loser", "at"])
    log.to_parquet(home / "log.parquet", coerce_timestamps="us")
    job = {
        "name": "shop front",
        "source": {"format": "parquet", "path": str(home / "log.parquet")},
        "layout": {"kind": "pairs", "time": "at"},
        "window": {"days": 1, "timezone": "Pacific/Auckland"},
        "output": {"path": str(home / "rankings")},
    }
    (home / "job.yaml").write_text(yaml.safe_dump(job))
    defaults = "".join(f"{key} {value}\n" for key, value in LOCAL_SETTINGS.items())
    (home / "spark-defaults.conf").write_text(defaults)
    run_program(home, "airflow", "db", "migrate").check_returncode()
    return home


def run_program(home, program, *arguments, **variables):
    artifact = f"delta-spark_{version('pyspark').rpartition('.')[0]}_2.13"
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SPARK_CONF_DIR": str(home),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "jobs"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "COARSENRANK_HOME": str(ROOT),
        "COARSENRANK_CONFIG": str(home / "job.yaml"),
        "COARSENRANK_PACKAGES": f"io.delta:{artifact}:{version('delta-spark')}",
        **variables,
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # The limit is below the DAG's retry delay, so a needless retry fails the test.
    return subprocess.run(
        [AIRFLOW / program, *arguments], env=environment, cwd=home, timeout=480, **output
    )


def run_dag(home, day, **params):
    """Run the DAG as on the morning after `day`."""
    morning = pd.Timestamp(f"{day} 04:00", tz="Pacific/Auckland") + pd.Timedelta(days=1)
    arguments = ["dags", "test", DAG_ID, morning.isoformat(), "--conf", json.dumps(params)]
    return run_program(home, "airflow", *arguments, AIRFLOW_CONN_SPARK_DEFAULT=LOCAL_SPARK)


def read_output_table(home, name):
    from deltalake import DeltaTable

    return DeltaTable(home / "rankings" / name).to_pandas()


def read_top_items(home):
    top_rows = read_output_table(home, "scores").query("rank == 1")
    return dict(zip(top_rows.as_of, top_rows["item"], strict=True))


def test_dag_publishes_yesterday_and_rejects_low_volume_unless_forced(home):
    first, second = datetime.date(2026, 3, 1), datetime.date(2026, 3, 2)
    published = run_dag(home, first)
    assert published.returncode == 0, published.stdout
    assert read_top_items(home) == {first: "A"}

    rejected = run_dag(home, second)
    assert rejected.returncode != 0
    assert "a gate rejected the run" in rejected.stdout
    assert read_top_items(home) == {first: "A"}

    forced = run_dag(home, second, force=True)
    assert forced.returncode == 0, forced.stdout
    assert read_top_items(home) == {first: "A", second: "B"}
    assert sorted(read_output_table(home, "runs").status) == ["published", "published", "rejected"]


def test_a_missing_connection_stops_the_run_before_spark_submit(home):
    result = run_program(home, "airflow", "dags", "test", DAG_ID, "2026-01-01", PATH=str(AIRFLOW))
    assert result.returncode != 0
    assert "create the Spark connection 'spark_default' first" in result.stdout
    assert "Spark-Submit cmd" not in result.stdout


def test_every_local_day_is_ranked_once_across_daylight_saving_change(home):
    result = run_program(home, "python", "-c", SCHEDULED_DAYS, ROOT / "jobs" / "airflow_dag.py")
    assert result.returncode == 0, result.stdout
    runs, manual_day, cluster_arguments = json.loads(result.stdout.splitlines()[-1])
    assert runs == [
        ["2026-04-03", "2026-04-03T15:00:00+00:00"],
        ["2026-04-04", "2026-04-04T16:00:00+00:00"],
        ["2026-04-05", "2026-04-05T16:00:00+00:00"],
        ["2026-04-06", "2026-04-06T16:00:00+00:00"],
    ]
    assert manual_day == "2026-03-01"
    assert cluster_arguments == ["job.yaml", "--as-of", "2025-12-24"]


def test_documented_backfill_covers_its_last_day_and_failed_days(home):
    page = (ROOT / "docs" / "airflow.md").read_text().replace("\\\n", "")
    arguments = re.search(r"^airflow (backfill .*)", page, re.MULTILINE)[1]
    # Other tests have run days in March, which a backfill would skip.
    arguments = arguments.replace("2026-03", "2026-02")
    arguments = arguments.replace("coarsenrank_shop", DAG_ID).replace("+00:00", "+13:00").split()
    run_program(home, "airflow", "dags", "reserialize").check_returncode()
    result = run_program(home, "airflow", *arguments, "--dry-run")
    assert result.returncode == 0, result.stdout
    # The logical dates are at 04:00 in Auckland, which is 15:00 UTC on the day before.
    dates = sorted(set(re.findall(r"(\d{4}-\d\d-\d\d)[ T]15:00", result.stdout)))
    assert (dates[0], dates[-1], len(dates)) == ("2026-01-31", "2026-02-07", 8)
    assert re.search("reprocess_behavior.*failed", result.stdout, re.IGNORECASE)


def test_rejection_exit_status_is_recognized_on_kubernetes(home):
    program = (
        "import runpy, sys; found = runpy.run_path(sys.argv[1])['REJECTED_EXIT_STATUS'].search\n"
        "print([bool(found(text)) for text in sys.argv[2:]])"
    )
    # The messages of the Spark provider's hook.
    on_kubernetes = "Error code is: 0. Kubernetes spark exit code is: "
    texts = [f"{on_kubernetes}3", f"{on_kubernetes}137", "Error code is: 3.", "Error code is: 31."]
    printed = run_program(
        home, "python", "-c", program, ROOT / "jobs/airflow_dag.py", *texts
    ).stdout
    assert printed.splitlines()[-1] == "[True, False, True, False]"
