"""Opens a source. A Delta source is pinned, so that every scan of a run reads the same rows."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from coarsenrank.errors import ConfigError, DataError, build_redactable_message
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.lake.failures import summarize_error
from coarsenrank.lake.queries import find_parquet_paths, pin_table_versions
from coarsenrank.lake.schema_conflicts import load_files
from coarsenrank.lake.sections import CatalogueSource, Source, rewrite_catalogue_errors
from coarsenrank.lake.session import DELTA_EXTENSION
from coarsenrank.lake.tables import quote_sql_string
from coarsenrank.preprocessing.loading import collect_catalogue

# Without these, CSV columns have no names, and a schema is taken from only one of the files.
DEFAULT_READER_OPTIONS: dict[str, dict[str, Any]] = {
    "csv": {"header": True, "escape": '"', "enforceSchema": False, "mode": "FAILFAST"},
    "json": {"mode": "FAILFAST"},
    "orc": {"mergeSchema": True},
    "parquet": {"mergeSchema": True},
}
# The errors of Spark and Delta for the history of a view or a non-Delta table.
_NO_HISTORY_MARKERS = ("ONLY_OPERATION", "NOT_VIEW", "OPERATION_ON_VIEW", "expects a table")
# Databricks refuses both history and time travel on a table with a row filter or a column mask.
_ACCESS_CONTROL_MARKERS = (
    "COLUMN_MASKS_FEATURE_NOT_SUPPORTED",
    "ROW_LEVEL_SECURITY_FEATURE_NOT_SUPPORTED",
)
_NO_DELTA_TABLE = re.compile(
    r"PATH_NOT_FOUND|DELTA_(MISSING_DELTA_TABLE|TABLE_NOT_FOUND|PATH_DOES_NOT_EXIST|MISSING_TRANSACTION_LOG|ONLY_OPERATION|TABLE_ONLY_OPERATION)"
)
# These errors quote only names. Any other about a source's SQL may quote its literals.
_NAME_ERROR = re.compile(r"\w+: \[(UNRESOLVED_(COLUMN|ROUTINE)|\w*NOT_FOUND|AMBIGUOUS_REFERENCE)")
_COMMIT_FILE = re.compile(r"/_delta_log/(\d{20})\.json$")


@dataclass(frozen=True)
class PinnedSource:
    frame: DataFrame
    version: int | None = None
    """The Delta version that `frame` reads; None for Parquet, views and other formats."""
    versions: dict[str, int] | None = None
    """For a query, the version of each of its Delta tables."""


def open_source(spark: SparkSession, source: Source) -> PinnedSource:
    try:
        pinned = _read_pinned_source(spark, source)
        # Connect analyzes lazily; reading the schema raises any error here.
        _ = pinned.frame.schema
    except AnalysisException as error:
        raise DataError(_explain_read_error(source, error)) from None
    return replace(pinned, frame=_apply_filter(pinned.frame, source.where))


def _read_pinned_source(spark: SparkSession, source: Source) -> PinnedSource:
    if source.sql:
        for path in find_parquet_paths(source.sql):
            _reject_delta_as_parquet(spark.read, path, "in source.sql, write delta.`directory`")
        query, versions = pin_table_versions(source.sql, partial(_read_current_version, spark))
        return PinnedSource(spark.sql(query), versions=versions)
    create_reader = partial(_create_reader, spark, source)
    if not source.table and source.format != "delta":
        if source.path and source.format == "parquet":
            _reject_delta_as_parquet(create_reader(), source.path, "set source.format to delta")
        if source.path and source.format in ("parquet", "orc"):
            return PinnedSource(load_files(create_reader, source.path))
        return PinnedSource(create_reader().load(source.path))
    version, reader = source.version, create_reader()
    has_time_travel = {"versionasof", "timestampasof"} & set(map(str.lower, source.options))
    if version is None and not has_time_travel:
        if source.path and any(key.startswith(("fs.", "dfs.")) for key in source.options):
            version = _find_last_commit(create_reader(), source.path)
        else:
            target = source.table or quote_sql_string(str(source.path))
            version = _read_current_version(spark, target)
    reader = reader if version is None else reader.option("versionAsOf", version)
    frame = reader.table(source.table) if source.table else reader.load(source.path)
    return PinnedSource(frame, version)


def _create_reader(spark: SparkSession, source: Source) -> DataFrameReader:
    """A reader is mutable, so each use needs a new one."""
    reader = spark.read if source.table else spark.read.format(source.format)
    return reader.options(**DEFAULT_READER_OPTIONS.get(source.format, {})).options(**source.options)


def _find_last_commit(reader: DataFrameReader, path: str) -> int | None:
    """List the table's log, because DESCRIBE HISTORY takes no file system options."""
    files = reader.format("binaryFile").load(f"{path.rstrip('/')}/_delta_log").inputFiles()
    return max((int(match[1]) for match in map(_COMMIT_FILE.search, files) if match), default=None)


def _read_current_version(spark: SparkSession, target: str) -> int | None:
    """Return the Delta version of `target`, a table name or a quoted path; None if it has none."""
    try:
        version = spark.sql(f"DESCRIBE HISTORY {target} LIMIT 1").collect()[0]["version"]
        if not target.startswith("'"):
            _ = spark.sql(f"SELECT * FROM {target} VERSION AS OF {version}").schema
    except PySparkException as error:
        if not target.startswith("'") and is_unversioned_error(str(error)):
            return None
        raise
    return version


def is_unversioned_error(message: str) -> bool:
    return any(marker in message for marker in (*_NO_HISTORY_MARKERS, *_ACCESS_CONTROL_MARKERS))


def _reject_delta_as_parquet(reader: DataFrameReader, path: str, advice: str) -> None:
    try:
        _ = reader.format("delta").load(path).schema
    except AnalysisException:
        return
    raise ConfigError(
        f"{path} is a Delta table, and reading it as Parquet would count deleted and rewritten "
        f"rows; {advice}"
    )


def _apply_filter(frame: DataFrame, where: str | None) -> DataFrame:
    try:
        filtered = frame.where(where) if where else frame
        _ = filtered.schema
    except AnalysisException as error:
        raise ConfigError(_describe_sql_error("source.where is not valid", error)) from None
    return filtered


def _describe_sql_error(subject: str, error: AnalysisException) -> str:
    cause = summarize_error(error)
    if _NAME_ERROR.match(cause):
        return f"{subject}: {cause}"
    return build_redactable_message(f"{subject}. Spark's errors: ", cause)


def _explain_read_error(source: Source, error: AnalysisException) -> str:
    cause = summarize_error(error)
    if "PARSE_SYNTAX_ERROR" in cause and "DESCRIBE HISTORY" in str(error):
        return f"the session lacks Delta's extension; set spark.sql.extensions to {DELTA_EXTENSION}"
    if source.path and source.format == "delta" and _NO_DELTA_TABLE.search(cause):
        return (
            f"there is no Delta table at {source}; for Parquet files set source.format to parquet"
        )
    if source.sql:
        return _describe_sql_error("source.sql cannot be run", error)
    if "PATH_NOT_FOUND" in cause or "TABLE_OR_VIEW_NOT_FOUND" in cause:
        return f"the source {source} does not exist"
    if "UNABLE_TO_INFER_SCHEMA" in cause:
        return f"the source {source} contains no {source.format} files"
    return f"cannot read the source {source}: {cause}"


def open_catalogue(
    spark: SparkSession, source: CatalogueSource | None, max_items: int
) -> Catalogue | None:
    if source is None:
        return None
    with rewrite_catalogue_errors():
        catalogue = source.build_catalogue(open_source(spark, source).frame)
    return (
        collect_catalogue(catalogue, max_items).convert_numeric_attributes()
        if source.format == "csv"
        else catalogue
    )
