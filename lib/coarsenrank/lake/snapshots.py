"""The `scores` table: one snapshot for each name and as-of day."""

from __future__ import annotations

import contextlib
import datetime
import io
import math
import os
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.execution.transfer import override_setting, to_pandas
from coarsenrank.lake import fits, runs
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.ids import IdTypes
from coarsenrank.lake.score_columns import (
    ADDED_SCORE_COLUMNS,
    INTERNAL_COLUMNS,
    OPTIONAL_SCORE_COLUMNS,
    SCORE_COLUMNS,
    add_missing_columns,
    decode_score_columns,
    encode_score_columns,
)
from coarsenrank.lake.sections import Output, Source, parse_date
from coarsenrank.lake.sources import open_source
from coarsenrank.lake.tables import RUN_KEY, get_output_table, read_validated_table
from coarsenrank.mappings import format_suggestion
from coarsenrank.results.distributed_scores import (
    KEY_COLUMNS,
    DistributedScores,
    join_score_tables,
    list_score_columns,
)
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.saving import read_shared_parameters
from coarsenrank.results.spark_scores import fetch_score_table, upload_scores

# A snapshot of up to this many rows is collected, so that it outlives the session.
MAX_COLLECTED_ROWS = 200_000
# Small partitions are merged up to this size, about 30 MB.
ROWS_PER_FILE = 500_000
_WRITE_SETTINGS = {
    "spark.sql.files.maxRecordsPerFile": str(4 * ROWS_PER_FILE),
    # Otherwise each task sorts its rows by name and as_of, which are constant.
    "spark.sql.maxConcurrentOutputFileWriters": "2",
}

OutputLike = Output | str | os.PathLike


def latest(spark: SparkSession, output: OutputLike, name: str) -> DataFrame:
    """Return the latest snapshot of `name` as a DataFrame, ordered by segment and rank.

    `output` is the job's output directory, or its catalog schema such as "main.rankings".
    """
    output = _resolve_output(spark, output)
    rows = _select_snapshot(spark, output, name, None)
    return rows.drop(*INTERNAL_COLUMNS).orderBy("segment", "rank")


def snapshot(
    spark: SparkSession, output: OutputLike, name: str, as_of: datetime.date | str | None = None
) -> Ranking:
    """Load a published snapshot as a `Ranking`: that of the date `as_of`, or else the latest.

    Its scores have `previous_rank`, and `summary.details["as_of"]` is its date. The scores of a
    segmented snapshot of more than MAX_COLLECTED_ROWS rows stay in the table, pinned to its
    current version, so that ranking needs `spark` for as long as it is used.
    """
    output = _resolve_output(spark, output)
    requested_date = None if as_of is None else parse_date(as_of)
    rows = _select_snapshot(spark, output, name, requested_date, pin=True)
    [(day, run_id, segment)] = rows.select("as_of", "run_id", "segment").head(1)
    if fit := fits.read_fit(spark, output, run_id):
        fields, metadata = read_shared_parameters(io.BytesIO(fit), f"the snapshot in {output}")
    else:
        effects, summary = runs.read_legacy_fit(spark, output, run_id)
        fields, metadata = {"effects": effects, "summary": summary}, None
    summary = fields["summary"]
    fields["summary"] = replace(summary, details=summary.details | {"as_of": str(day)})
    if metadata is None:
        # Before format 2, the fit holds the per-pair tables and does not list the score columns.
        scores = to_pandas(rows.select(*KEY_COLUMNS, *SCORE_COLUMNS, *ADDED_SCORE_COLUMNS))
        scores = scores.sort_values(["segment", "rank", "item"], ignore_index=True)
        empty_columns = [column for column in OPTIONAL_SCORE_COLUMNS if scores[column].isna().all()]
        return Ranking(scores.drop(columns=empty_columns), **fields)
    public_columns = list_score_columns(metadata.columns)
    stored_order = (*KEY_COLUMNS, *SCORE_COLUMNS, *ADDED_SCORE_COLUMNS)
    columns = [name for name in stored_order if name in public_columns]
    columns += [name for name in metadata.columns if name not in public_columns]
    frame = decode_score_columns(rows, columns)
    ranking = Ranking(DistributedScores(frame, summary.item_count, metadata.max_rows), **fields)
    if segment is not None and summary.item_count > MAX_COLLECTED_ROWS:
        return ranking
    return ranking.replace_tables(fetch_score_table(frame))


def find_previous_date(
    spark: SparkSession, output: Output, name: str, as_of: datetime.date
) -> datetime.date | None:
    """Return the date of the last snapshot of `name` strictly before `as_of`, if any."""
    table = get_output_table(spark, output, "scores").read()
    is_earlier = (F.col("name") == name) & (F.col("as_of") < as_of)
    return None if table is None else _find_latest_date(table.where(is_earlier))


def build_wide_frame(spark: SparkSession, ranking: Ranking, types: IdTypes) -> DataFrame:
    """Return the ranking's wide table, with ids of `types`. In-memory scores are uploaded."""
    types_by_column = {"segment": types.segment or T.StringType(), "item": types.item}
    if table := ranking.distributed_scores:
        ids = {
            name: F.col(name).cast(data_type.simpleString())
            for name, data_type in types_by_column.items()
        }
        return table.frame.withColumns(ids)
    ranking = ranking.collect()
    segments = ranking.cold_start.segments if ranking.cold_start and ranking.is_segmented else None
    wide = join_score_tables(ranking.scores, ranking.contributions, segments)
    return upload_scores(spark, wide, types_by_column)


def write_scores(
    spark: SparkSession,
    output: Output,
    run: runs.RunRecord,
    wide: DataFrame,
    row_count: int,
    types: IdTypes,
    table_name: str = "scores",
) -> None:
    """Replace the snapshot of the run's name and date with `wide`, in one commit."""
    rows = encode_score_columns(wide).coalesce(math.ceil(row_count / ROWS_PER_FILE))
    table = get_output_table(spark, output, table_name)
    segment_type = wide.schema["segment"].dataType

    def replace_snapshot() -> None:
        # Read on every attempt: a concurrent job may have created the table with other types.
        existing = read_scores(spark, output, types, table_name)
        stored_type = segment_type if existing is None else existing.schema["segment"].dataType
        with contextlib.ExitStack() as stack:
            for setting in _WRITE_SETTINGS.items():
                stack.enter_context(override_setting(spark, *setting))
            snapshot = _cast_segment(rows, stored_type).select(*run.build_key_columns(), "*")
            table.replace_partition(snapshot, run.name, run.as_of)

    commit_with_retry(spark, output, replace_snapshot)


def attach_stored_scores(
    ranking: Ranking, output: Output, run: runs.RunRecord, table_name: str = "scores"
) -> Ranking:
    """Return `ranking` with distributed scores that read the table, not the fit's storage."""
    if (table := ranking.distributed_scores) is None:
        return ranking
    rows = read_pinned_table(table.spark, output, table_name)
    for column in RUN_KEY:
        rows = rows.where(F.col(column) == getattr(run, column))
    rows = _cast_segment(rows, table.frame.schema["segment"].dataType)
    frame = decode_score_columns(rows, table.frame.columns)
    return replace(ranking, table=DistributedScores(frame, table.row_count, table.max_rows))


def read_pinned_table(spark: SparkSession, output: Output, table_name: str = "scores") -> DataFrame:
    """Read an existing table at its current version, so that a rerun cannot change the rows."""
    location = get_output_table(spark, output, table_name).location
    return open_source(spark, Source(table=location) if output.schema else Source(location)).frame


def read_scores(
    spark: SparkSession, output: Output, types: IdTypes, table_name: str = "scores"
) -> DataFrame | None:
    """Read the whole table, if it exists, and check that it can store ids of `types`."""
    required_columns = [*RUN_KEY, *KEY_COLUMNS, *SCORE_COLUMNS]
    if (table := read_validated_table(spark, output, table_name, required_columns)) is None:
        return None
    segment, item = (table.schema[column].dataType for column in ("segment", "item"))
    _require_type(output, "item", stored=item, requested=types.item)
    # An unsegmented ranking creates a string column, which accepts segments of any type.
    if types.segment is not None and segment != T.StringType():
        _require_type(output, "segment", stored=segment, requested=types.segment)
    return table


def _require_type(output: Output, column: str, stored: T.DataType, requested: T.DataType) -> None:
    if stored != requested:
        raise DataError(
            f"this ranking's {column} ids are {requested.simpleString()}, but the scores in "
            f"{output} store {stored.simpleString()}; ids are never converted, so set a "
            "different output"
        )


def _cast_segment(rows: DataFrame, data_type: T.DataType) -> DataFrame:
    # Cast by name: for a StringType, Connect writes a collation that other readers reject.
    return rows.withColumn("segment", F.col("segment").cast(data_type.simpleString()))


def _select_snapshot(
    spark: SparkSession, output: Output, name: str, as_of: datetime.date | None, pin: bool = False
) -> DataFrame:
    if (table := get_output_table(spark, output, "scores").read()) is None:
        raise DataError(f"nothing has been published in {output}")
    table = read_pinned_table(spark, output) if pin else table
    rows = add_missing_columns(table).where(F.col("name") == name)
    day = _find_latest_date(rows if as_of is None else rows.where(F.col("as_of") == as_of))
    if day is not None:
        return rows.where(F.col("as_of") == day)
    if latest_date := _find_latest_date(rows):
        raise DataError(
            f"{name!r} has no snapshot as of {as_of}; the latest is as of {latest_date}"
        )
    names = sorted(row["name"] for row in table.select("name").distinct().collect())
    raise DataError(f"{output} has no ranking named {name!r}; {format_suggestion(name, names)}")


def _find_latest_date(rows: DataFrame) -> datetime.date | None:
    latest_rows = rows.select("as_of").orderBy(F.desc("as_of")).limit(1).collect()
    return latest_rows[0]["as_of"] if latest_rows else None


def _resolve_output(spark: SparkSession, output: OutputLike) -> Output:
    if isinstance(output, Output):
        return output
    if isinstance(output, str):
        with contextlib.suppress(ConfigError, AnalysisException):
            if get_output_table(spark, Output(schema=output), "scores").read() is not None:
                return Output(schema=output)
    return Output(path=os.fspath(output))
