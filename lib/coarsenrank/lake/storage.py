"""Where an output is stored, and whether Delta's commits there are atomic across drivers."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from coarsenrank.lake.sections import Output

S3_SCHEMES = ("s3", "s3a", "s3n")
# Delta's default log stores for these schemes never overwrite a commit.
ATOMIC_SCHEMES = ("hdfs", "abfs", "abfss", "adl", "wasb", "wasbs", "gs")
# Conditional writes, from Delta 4.5 and Hadoop 3.4.2.
S3_LOG_STORE = "io.delta.storage.S3LogStore"
DYNAMODB_LOG_STORE = "io.delta.storage.S3DynamoDBLogStore"
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):(?=/)")


def get_connect_host(spark: SparkSession) -> str | None:
    """Return the host of the Spark Connect server, or None if this process is the driver."""
    session: Any = spark
    return session.client.host if "connect" in type(spark).__module__ else None


def is_databricks(spark: SparkSession) -> bool:
    host = get_connect_host(spark) or ""
    return "DATABRICKS_RUNTIME_VERSION" in os.environ or "databricks" in host


def get_scheme(location: str) -> str | None:
    return match[1].lower() if (match := _SCHEME.match(location)) else None


def resolve_location(spark: SparkSession, output: Output) -> str | None:
    """Return the output's directory with its scheme, or None if its catalog reports none."""
    try:
        location = output.path or spark.catalog.getDatabase(str(output.schema)).locationUri
    except AnalysisException:  # reading the output reports the error
        return None
    if not location:
        return None
    # With the slash, a bare bucket is its root directory and not the working directory.
    location = f"{location.rstrip('/')}/"
    if get_connect_host(spark) is None:
        return str(_qualify_path(spark, location)[1].toString())
    if get_scheme(location):
        return location
    # Unlike `spark.conf`, SET also reads the server's Hadoop configuration.
    default = spark.sql("SET fs.defaultFS").collect()[0]["value"]
    if get_scheme(default) not in ("file", None):
        return posixpath.join(default, location.lstrip("/"))
    if not posixpath.isabs(location):
        query = "SELECT reflect('java.lang.System', 'getProperty', 'user.dir')"
        location = posixpath.join(spark.sql(query).collect()[0][0], location)
    return f"file:{location}"


def get_hadoop_directory(spark: SparkSession, output: Output) -> tuple[Any, Any] | None:
    """Return the output's Hadoop (FileSystem, Path), or None if this process has no access."""
    if get_connect_host(spark) is not None or is_databricks(spark):
        return None
    location = resolve_location(spark, output)
    return None if location is None else _qualify_path(spark, location)


def get_local_path(location: str) -> Path:
    return Path(re.sub("^file:(//)?", "", location, flags=re.IGNORECASE))


def find_unwritable_ancestor(path: Path) -> Path | None:
    """Return `path` or its nearest existing ancestor, unless that is a writable directory."""
    ancestor = next(parent for parent in (path, *path.parents) if os.path.exists(parent))
    return None if ancestor.is_dir() and os.access(ancestor, os.W_OK) else ancestor


def join_path(spark: SparkSession, directory: Any, name: str) -> Any:
    """Unlike `Path.suffix`, it keeps the scheme and bucket of a root directory."""
    session: Any = spark
    return session._jvm.org.apache.hadoop.fs.Path(directory, name)


def has_multi_driver_log_store(spark: SparkSession, location: str) -> bool:
    """Return whether Delta's log store for `location` is known to exclude other drivers."""
    keys = format_log_store_key(str(get_scheme(location))), "spark.delta.logStore.class"
    is_driver = get_connect_host(spark) is None
    # Delta reads only the settings that Spark started with, which Connect does not tell apart.
    settings: Any = spark.sparkContext.getConf() if is_driver else spark.conf
    if log_stores := {settings.get(key, None) for key in keys} - {None}:
        return log_stores <= {S3_LOG_STORE, DYNAMODB_LOG_STORE}
    if not is_driver:
        return False
    session: Any = spark
    try:  # the test by which Delta selects it
        return session._jvm.io.delta.storage.S3LogStore.isSupported(*_qualify_path(spark, location))
    except TypeError:  # Py4J takes a missing class for a package, which cannot be called
        return False


def format_log_store_key(scheme: str) -> str:
    return f"spark.delta.logStore.{scheme}.impl"


def _qualify_path(spark: SparkSession, location: str) -> tuple[Any, Any]:
    session: Any = spark
    path = session._jvm.org.apache.hadoop.fs.Path(location)
    file_system = path.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
    return file_system, file_system.makeQualified(path)
