"""Provides the Spark session of a command: an existing one, or else an embedded one."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

from coarsenrank.errors import CoarsenRankError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

logger = logging.getLogger(__name__)

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_SUPPORTED_JAVA = "Java 25, 21 or 17"
# pandas writes timestamps in nanoseconds, which Spark can read only as integers.
_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"

# Delta declares these as dependencies, and Spark ships them: 70 MB that need no download.
_SHIPPED_WITH_SPARK = (
    "com.fasterxml.jackson.core:*",
    "com.google.code.findbugs:*",
    "org.apache.hadoop:*",
    "org.apache.logging.log4j:*",
    "org.apache.parquet:*",
    "org.roaringbitmap:*",
    "org.slf4j:*",
)

LOCAL_SETTINGS = {
    "spark.master": "local[*]",
    "spark.app.name": "coarsenrank",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    # A batch job needs throughput, and most of its time is spent moving rows into Python.
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -Darrow.enable_unsafe_memory_access=true",
    "spark.buffer.size": str(2**20),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.jars.excludes": ",".join(_SHIPPED_WITH_SPARK),
    "spark.sql.extensions": DELTA_EXTENSION,
    "spark.sql.catalog.spark_catalog": DELTA_CATALOG,
    "spark.sql.session.timeZone": "UTC",
    _NANOS_AS_LONG: "true",
    # The defaults, 200 and 50, suit a cluster; on one machine they only add empty tasks.
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    "spark.databricks.delta.snapshotPartitions": "1",
}


def local_spark(settings: Mapping[str, str] | None = None, *, quiet: bool = True) -> SparkSession:
    """Start Spark with Delta on this machine. `settings` add to or replace `LOCAL_SETTINGS`.

    The first start downloads Delta's jars from Maven Central. If `quiet`, the JVM's output is
    discarded; its errors are still raised as Python exceptions.
    """
    _require_modules("pyspark", "delta")
    _require_java()
    from delta import configure_spark_with_delta_pip
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    logger.info("Starting a local Spark")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    all_settings: dict[str, Any] = {**LOCAL_SETTINGS, **_configure_workers(), **(settings or {})}
    builder = SparkSession.builder.config(map=all_settings)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with _redirect_output(log) if quiet else contextlib.nullcontext():
                return configure_spark_with_delta_pip(builder).getOrCreate()
        except PySparkRuntimeError:
            raise CoarsenRankError(
                f"Spark did not start: {_explain_startup_failure(log)}"
            ) from None


@contextlib.contextmanager
def open_spark_session(*, quiet: bool = True, with_catalog: bool = False) -> Iterator[SparkSession]:
    """Yield the process's existing session, or else a local one that is stopped on exit."""
    _require_modules("pyspark")
    existing_session = _find_existing_session(with_catalog)
    if existing_session is not None:
        yield existing_session
    else:
        with local_spark(quiet=quiet) as session:
            yield session


def _configure_workers() -> dict[str, str]:
    """Return the settings for the JVM's Python workers, and create their socket directory."""
    settings = {"spark.python.daemon.module": "coarsenrank.lake.daemon"}
    if sys.platform != "linux":
        return settings
    # TCP's delayed acknowledgments double the time of a small job. Spark 4.1 can use Unix sockets
    # instead. They have no authentication, and their paths must be short.
    socket_directory = tempfile.mkdtemp(prefix="coarsenrank-", dir="/tmp")
    atexit.register(shutil.rmtree, socket_directory, ignore_errors=True)
    return settings | {
        "spark.python.unix.domain.socket.enabled": "true",
        "spark.python.unix.domain.socket.dir": socket_directory,
    }


def _find_existing_session(with_catalog: bool) -> SparkSession | None:
    from pyspark.sql import SparkSession

    active = SparkSession.getActiveSession()
    if active is not None:
        return active
    if "SPARK_REMOTE" in os.environ or "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _create_submitted_session(with_catalog)
    return None


def _create_submitted_session(with_catalog: bool) -> SparkSession:
    """Create the session under spark-submit, adding Delta to the user's settings."""
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    # SparkConf sees spark-submit's settings only once Python is attached to its JVM.
    SparkContext._ensure_initialized()
    conf = SparkConf()
    extensions = [name for name in conf.get("spark.sql.extensions", "").split(",") if name]
    conf.set("spark.sql.extensions", ",".join(dict.fromkeys([*extensions, DELTA_EXTENSION])))
    conf.setIfMissing("spark.sql.catalog.spark_catalog", DELTA_CATALOG)
    conf.setIfMissing(_NANOS_AS_LONG, "true")
    # Unlike the shells, spark-submit uses an in-memory catalog by default.
    if with_catalog and _has_hive(SparkContext._jvm):
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _has_hive(jvm: Any) -> bool:
    return jvm.org.apache.spark.util.Utils.classIsLoadable("org.apache.hadoop.hive.conf.HiveConf")


def _require_modules(*modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise CoarsenRankError(
            "Spark or Delta is missing; in the project directory, run pip install '.[spark]'"
        )


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        location = f"under JAVA_HOME ({home})" if home else "on the PATH"
        raise CoarsenRankError(
            f"Spark needs {_SUPPORTED_JAVA} and there is none {location}; install it, for example "
            "with 'apt install default-jre-headless' or 'brew install openjdk@25'"
        )


@contextlib.contextmanager
def _redirect_output(log: IO[str]) -> Iterator[None]:
    """Redirect stdout and stderr to `log`. A JVM started in the block inherits that.

    Spark's dependency resolver prints to the console, and no setting disables that.
    """
    sys.stdout.flush()
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        for stream in originals:
            os.dup2(log.fileno(), stream)
        yield
    finally:
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)


def _explain_startup_failure(log: IO[str]) -> str:
    log.seek(0)
    lines = [line.strip() for line in log if line.strip() and not line.startswith("\tat ")]
    output = " ".join(lines)
    if "unresolved dependency" in output or "download failed" in output:
        return "Delta's jars could not be fetched; the first start needs to reach Maven Central"
    return f"it needs {_SUPPORTED_JAVA}. JVM output: {' '.join(lines[-2:]) or 'see above'}"
