"""DAG that publishes one ranking snapshot for each day, on Airflow 3.2 or later.

Copy this file into the DAGs directory. It needs apache-airflow-providers-apache-spark 6.3 or later,
a Spark connection and these environment variables:

- `COARSENRANK_HOME`: a directory with `jobs/rank.py` and `dist/coarsenrank.zip` (`make dist`)
- `COARSENRANK_CONFIG`: the job's configuration file
- `COARSENRANK_PACKAGES`: Delta's Maven coordinates, unless the cluster already has Delta
"""

import os
import re
from datetime import timedelta
from pathlib import Path

import pendulum
import yaml
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Connection, CronDataIntervalTimetable, Param, task
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException

HOME = Path(os.environ["COARSENRANK_HOME"])
CONFIG_PATH = HOME / os.environ["COARSENRANK_CONFIG"]
CONNECTION_ID = "spark_default"
# In the job's time zone, and late enough for yesterday's events to have landed.
SCHEDULE = "0 4 * * *"
# The job's exit status 3. On Kubernetes spark-submit itself succeeds, and the hook adds the pod's.
REJECTED_EXIT_STATUS = re.compile(r"(Error code|Kubernetes spark exit code) is: 3\b")

job_config = yaml.safe_load(CONFIG_PATH.read_text(encoding="utf-8"))
timezone = (job_config.get("window") or {}).get("timezone", "UTC")


class RankOperator(SparkSubmitOperator):
    """Does not retry a run that a gate rejected: the same data would be rejected again."""

    def execute(self, context):
        try:
            return super().execute(context)
        except AirflowException as error:
            if REJECTED_EXIT_STATUS.search(str(error)):
                raise AirflowFailException("a gate rejected the run; see the log") from error
            raise


@task
def check_connection() -> str:
    """Return the deploy mode. Without a connection, the operator would default to YARN."""
    try:
        connection = Connection.get(CONNECTION_ID)
    except AirflowNotFoundException:
        raise AirflowFailException(f"create the Spark connection {CONNECTION_ID!r} first") from None
    return connection.extra_dejson.get("deploy-mode") or "client"


@task(task_id="job_arguments")
def build_job_arguments(deploy_mode: str, params=None, dag_run=None) -> list[str]:
    if dag_run.data_interval_start:
        day = pendulum.instance(dag_run.data_interval_start).in_timezone(timezone)
    else:  # A run triggered without a logical date has no interval.
        day = pendulum.instance(dag_run.run_after).in_timezone(timezone).subtract(days=1)
    # A driver on the cluster finds the shipped configuration in its working directory.
    config = CONFIG_PATH.name if deploy_mode == "cluster" else str(CONFIG_PATH)
    force = ["--force"] if params["force"] else []
    return [config, "--as-of", params["as_of"] or day.to_date_string(), *force]


with DAG(
    dag_id="coarsenrank_" + re.sub(r"[^\w.-]", "_", str(job_config["name"])),
    doc_md=__doc__,
    # A plain cron string gives zero-length intervals, which would start today and not yesterday.
    schedule=CronDataIntervalTimetable(SCHEDULE, timezone=timezone),
    start_date=pendulum.datetime(2020, 1, 1, tz=timezone),
    catchup=False,
    # Each day starts from the snapshot before it, and the gates compare against that one.
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
    params={
        "as_of": Param(None, type=["null", "string"], format="date", description="Day to rank"),
        "force": Param(False, type="boolean", description="Publish even if a gate fails"),
    },
    tags=["coarsenrank"],
) as dag:
    RankOperator(
        task_id="rank",
        name="{{ dag.dag_id }}",
        conn_id=CONNECTION_ID,
        application=str(HOME / "jobs" / "rank.py"),
        application_args=build_job_arguments(check_connection()),
        py_files=str(HOME / "dist" / "coarsenrank.zip"),
        files=str(CONFIG_PATH),
        packages=os.environ.get("COARSENRANK_PACKAGES"),
        # A rerun replaces its own snapshot, so a retry can simply submit again.
        durable=False,
        execution_timeout=timedelta(hours=4),
    )
