"""The `runs` table: one row for each run, whatever its status, written last."""

from __future__ import annotations

import dataclasses
import datetime
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from coarsenrank.errors import DataError, get_redacted_message
from coarsenrank.lake.anomalies import DailyCounts
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.credentials import is_secret_key, redact_credentials
from coarsenrank.lake.failures import summarize_error
from coarsenrank.lake.queries import mask_literals
from coarsenrank.lake.sections import Output, parse_date
from coarsenrank.lake.storage import get_hadoop_directory, join_path
from coarsenrank.lake.tables import RUN_KEY, get_output_table, read_validated_table
from coarsenrank.models.base import Effect
from coarsenrank.models.terms.position import POSITION
from coarsenrank.results.fit_result import Summary
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.tables import build_effects_table
from coarsenrank.version import __version__

FORMAT_VERSION = 1
COLUMNS = {
    "run_id": "string",
    "name": "string",
    "as_of": "date",
    "status": "string",
    "reason": "string",
    "started_at": "timestamp",
    "finished_at": "timestamp",
    "format_version": "int",
    "code_version": "string",
    "spark_version": "string",
    "config": "string",
    "source_version": "bigint",
    "previous_as_of": "date",
    "rows_read": "bigint",
    "rows_used": "bigint",
    "dropped": "map<string, bigint>",
    "observations": "double",
    "item_count": "bigint",
    "segment_count": "bigint",
    "component_count": "bigint",
    "converged": "boolean",
    "passes": "int",
    "engine": "string",
    "alpha": "double",
    "layout": "string",
    "model": "string",
    "details": "string",
    "position_effects": "array<struct<position: bigint, effect: double>>",
    "trace": "array<struct<pass: int, objective: double, distance: double>>",
    "timings": "map<string, double>",
    "cautions": "array<string>",
    # A table written by release 0.1.0 lacks these columns until its next append.
    "reading": "string",
    "source_versions": "map<string, bigint>",
}
# Their keys depend on the layout or model, so they are stored as JSON text.
_JSON_COLUMNS = ("config", "layout", "model", "details", "reading")
# The keys of a source that hold SQL. The last four are options of JDBC.
_SQL_KEYS = ("where", "sql", "query", "dbtable", "preparequery", "sessioninitstatement")
_SCHEMA = ", ".join(f"`{name}` {sql_type}" for name, sql_type in COLUMNS.items())

RunStatus = Literal["published", "rejected", "failed"]


def _get_utc_now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


@dataclass
class RunRecord:
    """The values of a row of `runs`. The job sets each field as it becomes known."""

    name: str
    as_of: datetime.date
    config: Mapping[str, Any]
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started_at: datetime.datetime = field(default_factory=_get_utc_now)
    source_version: int | None = None
    source_versions: Mapping[str, int] | None = None
    previous_as_of: datetime.date | None = None
    ranking: Ranking | None = None

    def build_key_columns(self) -> list[Column]:
        return [F.lit(getattr(self, column)).alias(column) for column in RUN_KEY]


def record_run(
    spark: SparkSession, output: Output, run: RunRecord, status: RunStatus, reason: str | None
) -> None:
    """Append the row of `run`, with credentials and source values redacted."""
    values: dict[str, Any] = vars(run) | {
        "status": status,
        "reason": reason,
        "finished_at": _get_utc_now(),
        "format_version": FORMAT_VERSION,
        "code_version": __version__,
        "spark_version": spark.version,
    }
    if (ranking := values.pop("ranking")) is not None:
        values |= {**ranking.summary, "position_effects": ranking.positions.to_dict("records")}
        values["cautions"] = list(map(get_redacted_message, ranking.summary.cautions))
    values["config"] = _redact_config(run.config)
    for name in set(_JSON_COLUMNS) & set(values):
        values[name] = json.dumps(values[name], ensure_ascii=False, default=str)
    # Parsed in the JVM, so that a run is recorded even if the Python workers cannot start.
    text = json.dumps(values, default=lambda day: day.isoformat())
    parsed = F.from_json(F.lit(text), _SCHEMA, {"mode": "FAILFAST"}).alias("run")
    row = spark.range(1, numPartitions=1).select(parsed).select("run.*")
    _append_runs(spark, output, row)


class RunBaseline(NamedTuple):
    """What the gates need of the last published run.

    `anomalies` has the last anomalous day by measure. Its publication accepted them.
    """

    rows_used: int | None = None
    role_counts: Mapping[str, int | None] | None = None
    as_of: datetime.date | None = None
    daily_counts: DailyCounts | None = None
    anomalies: Mapping[str, datetime.date] | None = None


def read_baseline(
    spark: SparkSession, output: Output, name: str, as_of: datetime.date
) -> RunBaseline:
    """Read the baseline from the last published run of `name` on or before `as_of`."""
    is_published = (F.col("name") == name) & (F.col("status") == "published")
    if (run := _find_latest_run(spark, output, is_published & (F.col("as_of") <= as_of))) is None:
        return RunBaseline()
    if run.get("reading"):
        reading = json.loads(run["reading"])
        anomalies = {name: parse_date(day) for name, day in reading.get("anomalies", {}).items()}
        role_counts, daily_counts = reading.get("evidence"), reading.get("days", {})
        return RunBaseline(run["rows_used"], role_counts, run["as_of"], daily_counts, anomalies)
    # Release 0.1.0 stored no counts by role, but these values show two of the roles.
    recorded_roles = {
        "user": json.loads(run["details"]).get("discounted_share"),
        "position": run["position_effects"],
    }
    role_counts = {role: run["rows_used"] for role, value in recorded_roles.items() if value}
    return RunBaseline(run["rows_used"], role_counts, run["as_of"])


def _append_runs(spark: SparkSession, output: Output, rows: DataFrame) -> None:
    table = get_output_table(spark, output, "runs")
    commit_with_retry(spark, output, lambda: table.append_rows(rows))


def require_writable(spark: SparkSession, output: Output) -> None:
    """Try a write to the output, so that a missing permission fails before the fit."""
    try:
        if (hadoop_directory := get_hadoop_directory(spark, output)) is None:
            _append_runs(spark, output, spark.createDataFrame([], _SCHEMA))
        else:
            file_system, directory = hadoop_directory
            probe = join_path(spark, directory, f"_probe_{uuid.uuid4().hex}")
            file_system.create(probe, True).close()
            file_system.delete(probe, False)
    except Exception as error:
        raise DataError(f"cannot write to the output {output}: {summarize_error(error)}") from None


def read_legacy_fit(
    spark: SparkSession, output: Output, run_id: str
) -> tuple[pd.DataFrame, Summary]:
    """Read the position effects and summary of a 0.1.0 snapshot, which has no row in `fits`."""
    has_summary = F.col("rows_used").isNotNull()
    run = _find_latest_run(spark, output, (F.col("run_id") == run_id) & has_summary)
    if run is None:
        raise DataError(
            f"run {run_id} wrote this snapshot but has no row in runs; run that day again"
        )
    if run.get("reading"):
        raise DataError(f"the table fits has no rows for run {run_id}; run that day again")
    run |= {name: json.loads(run.get(name) or "{}") for name in _JSON_COLUMNS}
    rows = (Effect(POSITION, row["position"], row["effect"]) for row in run["position_effects"])
    summary = Summary(**{key.name: run[key.name] for key in dataclasses.fields(Summary)})
    return build_effects_table(rows), summary


def _find_latest_run(
    spark: SparkSession, output: Output, condition: Column
) -> dict[str, Any] | None:
    runs = read_validated_table(spark, output, "runs", ["run_id", "format_version"])
    if runs is None:
        return None
    # Rows of a newer format sort first, so that one query also checks the format.
    has_newer_format = F.col("format_version") > FORMAT_VERSION
    order = has_newer_format.desc(), F.desc("as_of"), F.desc("finished_at")
    rows = runs.where(condition | has_newer_format).orderBy(*order).limit(1).collect()
    if rows and rows[0]["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{output} is in format {rows[0]['format_version']} and coarsenrank {__version__} "
            f"supports only format {FORMAT_VERSION}; upgrade coarsenrank"
        )
    return rows[0].asDict(recursive=True) if rows else None


def _redact_config(value: Any, key: object = "") -> Any:
    if is_secret_key(key):
        return "***"
    if isinstance(value, Mapping):
        return {name: _redact_config(entry, name) for name, entry in value.items()}
    if not isinstance(value, str):
        return value
    return redact_credentials(mask_literals(value) if str(key).lower() in _SQL_KEYS else value)
