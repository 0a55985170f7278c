"""The `fits` table: a ranking's shared parameters, as a saved ranking split into binary rows.

It is written before the scores, which refer to it by `run_id`, so a snapshot is complete as soon
as its scores are visible.
"""

from __future__ import annotations

import io
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from coarsenrank.errors import get_redacted_message
from coarsenrank.execution.transfer import download_bytes, upload_bytes
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.runs import RunRecord
from coarsenrank.lake.sections import Output
from coarsenrank.lake.tables import get_output_table, read_validated_table
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.saving import ScoreMetadata, write_shared_parameters

_REQUIRED_COLUMNS = ("run_id", "piece", "data")


def write_fit(
    spark: SparkSession, output: Output, run: RunRecord, ranking: Ranking, metadata: ScoreMetadata
) -> None:
    """Append the run's fit. An earlier run's rows remain, since readers may still need them."""
    warnings = list(map(get_redacted_message, ranking.summary.cautions))
    summary = replace(ranking.summary, cautions=warnings)
    write_shared_parameters(replace(ranking, summary=summary), file := io.BytesIO(), metadata)
    rows = upload_bytes(spark, file.getbuffer()).select(*run.build_key_columns(), "piece", "data")
    read_validated_table(spark, output, "fits", _REQUIRED_COLUMNS)
    table = get_output_table(spark, output, "fits")
    commit_with_retry(spark, output, lambda: table.append_rows(rows))


def read_fit(spark: SparkSession, output: Output, run_id: str) -> bytes:
    """Return the run's archive, which is empty if the run wrote none."""
    table = read_validated_table(spark, output, "fits", _REQUIRED_COLUMNS)
    return b"" if table is None else download_bytes(table.where(F.col("run_id") == run_id))
