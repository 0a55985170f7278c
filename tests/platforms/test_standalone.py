"""Daily runs on raw events: a standalone master, two workers, S3 and a Hive metastore."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
from typing import NamedTuple

import deltalake
import pandas as pd
import pyarrow.fs
import pytest
from tests.platforms.harness import (
    DELTA,
    ROOT,
    SPARK_HOME,
    ProcessGroup,
    create_isolated_python,
    find_free_ports,
    write_job,
)
from tests.support.ga4 import simulate_ga4_events

import coarsenrank as cr
from coarsenrank.lake.session import LOCAL_SETTINGS

pytestmark = pytest.mark.platform

HOST, KEY, SECRET = "127.0.0.1", "drill", "not-a-secret"
DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]
APPEND_COUNT = 4
# Kept between runs, since the AWS SDK alone is 700 MB.
IVY = ROOT / ".venv-ivy"


class ObjectStore(NamedTuple):
    endpoint: str

    def get_storage_options(self):
        access = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        return access | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def read(self, path):
        table = deltalake.DeltaTable(f"s3://{path}", storage_options=self.get_storage_options())
        return table.to_pyarrow_dataset().to_table().to_pandas()

    def get_spark_settings(self):
        values = {
            "endpoint": self.endpoint,
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
        }
        values |= {"access.key": KEY, "secret.key": SECRET}
        values["aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
        return {f"spark.hadoop.fs.s3a.{key}": value for key, value in values.items()}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.fixture(scope="module")
def jars(tmp_path_factory):
    """The class path of preinstalled jars, which a cluster does not send with each job."""
    (hadoop,) = re.findall(
        r"[\d.]+(?=\.jar)", next(SPARK_HOME.glob("jars/hadoop-client-api*")).name
    )
    (empty_script := tmp_path_factory.mktemp("jars") / "empty.py").touch()
    packages = f"{DELTA},org.apache.hadoop:hadoop-aws:{hadoop}"
    excluded = LOCAL_SETTINGS["spark.jars.excludes"].replace(
        "org.apache.hadoop:*",
        "org.apache.hadoop:hadoop-client-api,org.apache.hadoop:hadoop-client-runtime",
    )
    command = [
        SPARK_HOME / "bin/spark-submit",
        "--packages",
        packages,
        "--conf",
        f"spark.jars.ivy={IVY}",
    ]
    with ProcessGroup(
        [*command, "--conf", f"spark.jars.excludes={excluded}", empty_script],
        empty_script.with_suffix(".log"),
    ) as download:
        try:
            download.wait_for_exit()
        except (AssertionError, subprocess.TimeoutExpired):
            pytest.skip(f"{packages} could not be fetched from Maven Central")
    return f"{IVY}/jars/*"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip(
            "SeaweedFS's weed is not on the PATH; make test-standalone installs it with micromamba"
        )
    directory = tmp_path_factory.mktemp("store")
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (directory / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin"]}]})
    )
    names = [
        f"-{part}.port{suffix}"
        for part in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    command = ["weed", "server", f"-ip={HOST}", f"-dir={directory}", "-s3", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=40"]
    with ProcessGroup(
        [*command, *(f"{name}={port}" for name, port in ports.items())], directory / "weed.log"
    ) as server:
        server.wait_until(lambda: is_listening(ports["-s3.port"]))
        object_store = ObjectStore(f"http://{HOST}:{ports['-s3.port']}")
        access = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1"}
        file_system = pyarrow.fs.S3FileSystem(
            endpoint_override=object_store.endpoint, allow_bucket_creation=True, **access
        )
        for bucket in ("lake", "raced"):
            file_system.create_dir(bucket)
        yield object_store


class StandaloneCluster(contextlib.ExitStack):
    def __init__(self, directory, settings):
        super().__init__()
        self.directory, self.workers = directory, []
        self._python = create_isolated_python(directory)
        port, ui_port = find_free_ports(2)
        self._address, self._settings = f"spark://{HOST}:{port}", settings
        arguments = ["--host", HOST, "--port", str(port), "--webui-port", str(ui_port)]
        master = self._start_daemon(
            "master.Master",
            "master",
            *arguments,
            SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false",
        )
        master.wait_until(lambda: is_listening(port))

    def add_worker(self):
        name, (ui_port,) = f"worker{len(self.workers)}", find_free_ports(1)
        arguments = ["--host", HOST, "--webui-port", str(ui_port), "--cores", "1", "--memory", "2g"]
        worker = self._start_daemon(
            "worker.Worker", name, *arguments, "--work-dir", name, self._address
        )
        worker.wait_until(lambda: "Successfully registered" in worker.output)
        self.workers.append(worker)

    def submit_application(self, log_name, *arguments, cores=2):
        """The package reaches the driver and the executors only through --py-files."""
        settings = self._settings | {"spark.cores.max": cores}
        options = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
        command = [SPARK_HOME / "bin/spark-submit", "--master", self._address, *options]
        command += ["--py-files", ROOT / "dist/coarsenrank.zip", *arguments]
        return ProcessGroup(
            command, self.directory / f"{log_name}.log", PYSPARK_PYTHON=self._python
        )

    def _start_daemon(self, class_name, log_name, *arguments, **environment):
        command = [
            SPARK_HOME / "bin/spark-class",
            f"org.apache.spark.deploy.{class_name}",
            *arguments,
        ]
        return self.enter_context(
            ProcessGroup(
                command,
                self.directory / f"{log_name}.log",
                PYSPARK_PYTHON=self._python,
                **environment,
            )
        )


@pytest.fixture(scope="module")
def cluster(store, jars, tmp_path_factory):
    local_keys = ["spark.ui.enabled", "spark.sql.shuffle.partitions", "spark.driver.host"]
    settings = {
        key: LOCAL_SETTINGS[key]
        for key in [*local_keys, "spark.databricks.delta.snapshotPartitions"]
    }
    settings |= {f"spark.{side}.extraClassPath": jars for side in ("driver", "executor")}
    with StandaloneCluster(
        tmp_path_factory.mktemp("cluster"), settings | store.get_spark_settings()
    ) as started:
        started.add_worker()
        started.add_worker()
        yield started


@pytest.fixture(scope="module")
def log(store):
    """GA4 events of the three as-of days and the days before them."""
    table = simulate_ga4_events(30_000, seed=3, items=200, days=6, last_day=DAYS[-1])
    deltalake.write_deltalake(
        "s3://lake/events", table, storage_options=store.get_storage_options()
    )
    return table


def write_shop_job(cluster, **output):
    source, window = {"path": "s3a://lake/events"}, {"days": 4}
    return write_job(
        cluster.directory, source=source, layout=None, model=None, window=window, **output
    )


def test_three_days_and_a_rerun_survive_a_lost_worker(cluster, store, log):
    (setup := cluster.directory / "setup.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.enableHiveSupport().getOrCreate()\n"
        "spark.sql(\"CREATE SCHEMA ranks LOCATION 's3a://lake/ranks'\")"
    )
    with cluster.submit_application("setup", setup) as driver:
        driver.wait_for_exit()
    config_path = write_shop_job(cluster, output={"schema": "ranks"}, engine="spark")
    # The rerun keeps its blocks in staging tables, on the store and in the metastore.
    for number, day in enumerate([*DAYS, DAYS[-1]]):
        options = ["--as-of", day, "--set", f"settings.persist={number < 3}"]
        with cluster.submit_application(
            f"day{number}", ROOT / "jobs/rank.py", config_path, *options
        ) as driver:
            if number == 1:
                driver.wait_until(lambda driver=driver: re.search(r"fitting.*pass", driver.output))
                cluster.workers[0].kill()
                cluster.add_worker()
            assert ("Lost executor" in driver.wait_for_exit()) == (number == 1)

    scores, runs = (
        store.read("lake/ranks/scores"),
        store.read("lake/ranks/runs").sort_values("started_at"),
    )
    assert runs["status"].tolist() == ["published"] * 4
    assert set(scores["run_id"]) == set(runs["run_id"].iloc[[0, 1, 3]])
    for day in DAYS:
        end = (pd.Timestamp(day) + pd.Timedelta(days=1)).value // 1000
        times = log["event_timestamp"].to_numpy()
        expected = cr.fit(log.filter((times < end) & (times >= end - 4 * 86_400 * 10**6))).scores
        merged = scores[scores["as_of"].astype(str) == day].merge(expected, "outer", "item")
        assert merged["score_x"].tolist() == pytest.approx(merged["score_y"].tolist(), abs=5e-3)


def test_two_drivers_at_the_root_of_a_bucket_lose_no_commit(cluster, store, log):
    config_path = write_shop_job(cluster, output={"path": "s3a://raced"}, as_of=DAYS[0])
    with contextlib.ExitStack() as stack:
        script = ROOT / "tests/platforms/concurrent_writer.py"
        drivers = [
            stack.enter_context(
                cluster.submit_application(
                    name, script, config_path, name, str(APPEND_COUNT), cores=1
                )
            )
            for name in "ab"
        ]
        for driver in drivers:
            driver.wait_for_exit()
    assert sorted(store.read("raced/numbers")["id"]) == list(range(2 * APPEND_COUNT))
    assert sorted(store.read("raced/runs")["name"]) == ["a", "b"]
    assert store.read("raced/scores")["name"].value_counts().to_dict() == {"a": 200, "b": 200}
