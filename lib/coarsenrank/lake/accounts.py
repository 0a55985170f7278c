"""The `accounts` table: a snapshot's down-weighted users. No other table holds user ids."""

from __future__ import annotations

import pandas as pd
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import DataError
from coarsenrank.execution.transfer import to_spark
from coarsenrank.inputs.ids import as_text
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.runs import RunRecord
from coarsenrank.lake.sections import Output
from coarsenrank.lake.tables import RUN_KEY, get_output_table, read_validated_table

# User ids are strings, so that rankings with different id types can share an output.
COLUMNS = {
    "user": T.StringType(),
    "lists": T.LongType(),
    "trust": T.DoubleType(),
    "reason": T.StringType(),
}


def write_accounts(
    spark: SparkSession, output: Output, run: RunRecord, accounts: pd.DataFrame
) -> None:
    """Replace the rows of the run's name and date in one commit."""
    read_validated_table(spark, output, "accounts", [*RUN_KEY, *COLUMNS])
    schema = T.StructType([T.StructField(*column) for column in COLUMNS.items()])
    users = pd.Series(as_text(accounts["user"].tolist()), dtype=object)
    rows = to_spark(spark, accounts.assign(user=users), schema)
    _replace_rows(spark, output, run, rows.coalesce(1))


def delete_accounts(spark: SparkSession, output: Output, run: RunRecord) -> None:
    """Delete the user ids that an earlier run stored for the run's name and date."""
    try:
        table = read_validated_table(spark, output, "accounts", [*RUN_KEY, *COLUMNS])
    except (DataError, AnalysisException):  # another program's table, which this run does not need
        return
    is_replaced = (F.col("name") == run.name) & (F.col("as_of") == run.as_of)
    if table is not None and not table.where(is_replaced).isEmpty():
        _replace_rows(spark, output, run, table.limit(0))


def _replace_rows(spark: SparkSession, output: Output, run: RunRecord, rows: DataFrame) -> None:
    table = get_output_table(spark, output, "accounts")
    rows = rows.select(*run.build_key_columns(), *COLUMNS)
    commit_with_retry(spark, output, lambda: table.replace_partition(rows, run.name, run.as_of))
