"""Starts Spark processes on the loopback address, and stops only those that it started."""

import contextlib
import importlib.metadata
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pyspark
import yaml
from tests.lake.helpers import build_job_mapping

from coarsenrank.lake.session import LOCAL_SETTINGS

ROOT = Path(__file__).resolve().parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
SPARK_RELEASE = pyspark.__version__.rpartition(".")[0]
DELTA = f"io.delta:delta-spark_{SPARK_RELEASE}_2.13:{importlib.metadata.version('delta-spark')}"
TIMEOUT_SECONDS = 600


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def create_isolated_python(directory):
    """Create a Python launcher that finds the dependencies but not coarsenrank (a .pth install)."""
    python, libraries = directory / "python", sysconfig.get_path("purelib")
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{libraries}" exec "{sys.executable}" -S "$@"\n'
    )
    python.chmod(0o755)
    result = subprocess.run([python, "-c", "import coarsenrank"], capture_output=True, text=True)
    assert "No module named 'coarsenrank'" in result.stderr
    return python


def write_job(directory, **changes):
    path = directory / "job.yaml"
    path.write_text(yaml.safe_dump(build_job_mapping(directory, **changes)))
    return path


def build_submit_command(master, *arguments):
    """Omits Delta's two session settings, which the job must supply itself."""
    local_keys = ["spark.ui.enabled", "spark.jars.excludes", "spark.sql.shuffle.partitions"]
    local_keys.append("spark.databricks.delta.snapshotPartitions")
    settings = [part for key in local_keys for part in ("--conf", f"{key}={LOCAL_SETTINGS[key]}")]
    program = SPARK_HOME / "bin/spark-submit"
    return [program, "--master", master, "--packages", DELTA, *settings, *arguments]


class ProcessGroup:
    """A command in a new process group, with its output in a file."""

    def __init__(self, command, log, **environment):
        self._log = log
        scratch = log.parent / "scratch"
        scratch.mkdir(exist_ok=True)
        default_environment = {
            "SPARK_HOME": SPARK_HOME,
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": scratch,
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONUNBUFFERED": "1",
            # A short-lived JVM is faster without the optimizing compiler.
            "JAVA_TOOL_OPTIONS": f"-XX:TieredStopAtLevel=1 -Djava.io.tmpdir={scratch}",
        }
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, **default_environment, **environment},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self._process.poll() is None, self.output[-5000:]
            assert time.monotonic() < deadline, self.output[-5000:]
            time.sleep(0.01)

    def wait_for_exit(self, status=0):
        assert self._process.wait(TIMEOUT_SECONDS) == status, self.output[-5000:]
        return self.output

    def find_process_ids(self, pattern):
        """Return the ids of this group's processes whose command line matches `pattern`."""
        output = subprocess.check_output(["pgrep", "-g", str(self._process.pid), "-f", pattern])
        return [int(pid) for pid in output.split()]


def run_command(command, directory, status=0, **environment):
    with ProcessGroup(command, directory / "output.log", **environment) as process:
        return process.wait_for_exit(status)
