"""A Delta table of the output, addressed by path or by catalog name."""

from __future__ import annotations

import abc
import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.lake.sections import Output

SNAPSHOT_KEY = ("name", "as_of")
# The leading columns of every table that a run writes.
RUN_KEY = (*SNAPSHOT_KEY, "run_id")

_TABLE_PROPERTIES = {
    # Otherwise a ranking's name becomes a directory name, which some file systems cannot store.
    "delta.randomizeFilePrefixes": "true",
    # Every file has segments from the whole range, so column statistics would skip none, and
    # computing them costs time on every row.
    "delta.dataSkippingNumIndexedCols": "0",
}
_MERGE_SCHEMA = ("mergeSchema", "true")
_TABLE_NOT_FOUND = re.compile(r"PATH_NOT_FOUND|DELTA_TABLE_NOT_FOUND|DELTA_PATH_DOES_NOT_EXIST")


@dataclass(frozen=True)
class OutputTable(abc.ABC):
    spark: SparkSession
    location: str

    @abc.abstractmethod
    def read(self) -> DataFrame | None:
        """Return the table's rows, or None if it does not exist."""

    @abc.abstractmethod
    def append_rows(self, rows: DataFrame) -> None:
        """Append `rows` in one commit, creating the table or adding columns as needed."""

    @abc.abstractmethod
    def replace_partition(self, rows: DataFrame, name: str, as_of: datetime.date) -> None:
        """Overwrite the partition (name, as_of) with `rows` in one commit, adding new columns."""


class PathTable(OutputTable):
    def read(self) -> DataFrame | None:
        try:
            frame = self.spark.read.format("delta").load(self.location)
            return frame if frame.columns else None
        except AnalysisException as error:
            if _TABLE_NOT_FOUND.search(str(error)):
                return None
            raise

    def append_rows(self, rows: DataFrame) -> None:
        rows.write.format("delta").mode("append").option(*_MERGE_SCHEMA).save(self.location)

    def replace_partition(self, rows: DataFrame, name: str, as_of: datetime.date) -> None:
        (
            rows.write.format("delta")
            .mode("overwrite")
            .partitionBy(*SNAPSHOT_KEY)
            .options(**_TABLE_PROPERTIES)
            .option(*_MERGE_SCHEMA)
            # Delta refuses replaceWhere in a session whose default is dynamic overwriting.
            .option("partitionOverwriteMode", "static")
            .option("replaceWhere", f"name = {quote_sql_string(name)} AND as_of = DATE'{as_of}'")
            .save(self.location)
        )


class CatalogTable(OutputTable):
    def read(self) -> DataFrame | None:
        if self._is_created():
            return self.spark.read.table(self.location)
        schema = self.location.rpartition(".")[0]
        if not self.spark.catalog.databaseExists(schema):
            raise ConfigError(f"the schema {schema} does not exist; create it, or set output.path")
        return None

    def append_rows(self, rows: DataFrame) -> None:
        rows.write.format("delta").mode("append").option(*_MERGE_SCHEMA).saveAsTable(self.location)

    def replace_partition(self, rows: DataFrame, name: str, as_of: datetime.date) -> None:
        # Overwriting with saveAsTable fails on Spark 3.5.6 with Delta before 3.3.3.
        writer = rows.writeTo(self.location)
        if self._is_created():
            writer.option(*_MERGE_SCHEMA).overwrite(
                (F.col("name") == name) & (F.col("as_of") == as_of)
            )
        else:
            for name_and_value in _TABLE_PROPERTIES.items():
                writer = writer.tableProperty(*name_and_value)
            writer.using("delta").partitionedBy(*map(F.col, SNAPSHOT_KEY)).create()

    def _is_created(self) -> bool:
        return self.spark.catalog.tableExists(self.location)


def get_output_table(spark: SparkSession, output: Output, name: str) -> OutputTable:
    if output.schema:
        return CatalogTable(spark, f"{output.schema}.{name}")
    return PathTable(spark, f"{str(output.path).rstrip('/')}/{name}")


def read_validated_table(
    spark: SparkSession, output: Output, name: str, required_columns: Iterable[str]
) -> DataFrame | None:
    """Read a table if it exists. Raises if it is an unrelated table with the same name."""
    rows = get_output_table(spark, output, name).read()
    if rows is not None and (missing := sorted(set(required_columns) - set(rows.columns))):
        raise DataError(
            f"{output} has a table named {name} that is not coarsenrank's: it lacks the columns "
            f"{', '.join(missing)}. Set a different output"
        )
    return rows


def quote_sql_string(text: str) -> str:
    """Quote `text` for the statements that have no DataFrame form and take no parameters."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
