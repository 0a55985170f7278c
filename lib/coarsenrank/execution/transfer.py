"""Tables between pandas and Spark, through Arrow, which classic Spark 3.5 leaves switched off."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import reduce

import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import BinaryType, LongType, StructType
from pyspark.sql.utils import is_remote

from coarsenrank.execution.serialization import to_ipc_buffer

_ARROW = "spark.sql.execution.arrow.pyspark.enabled"
ROWS_PER_BUFFER = 100_000
PIECE_BYTES, PIECES_PER_TASK = 2**19, 48
# Without Arrow a pandas null is refused, so no other thread may switch it off during an upload.
_RESTORING = threading.RLock()


def suppress_pandas_warning() -> None:
    """PySpark repeats it twice in every pass. The calls made here are tested with pandas 3."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")


def to_spark(spark: SparkSession, frame: pd.DataFrame, schema: StructType) -> DataFrame:
    suppress_pandas_warning()
    if is_remote() and len(frame) > ROWS_PER_BUFFER:
        # A Connect server would hold every row as an object, several times over.
        table = pa.Table.from_pandas(frame, build_arrow_schema(schema), preserve_index=False)
        return upload_table(spark, table, schema)
    with _RESTORING, _enable_arrow(spark):
        return spark.createDataFrame(frame, schema)


def upload_table(
    spark: SparkSession, table: pa.Table, schema: StructType | None = None
) -> DataFrame:
    """Send compressed Arrow batches, which the executors expand."""
    buffers = pd.DataFrame(
        {"buffer": list(map(_compress_batch, table.to_batches(ROWS_PER_BUFFER)))}
    )
    rows = spark.createDataFrame(buffers, "buffer binary")
    return rows.mapInArrow(_decompress_batches, schema or from_arrow_schema(table.schema))


def build_arrow_schema(schema: StructType) -> pa.Schema:
    # From 4.2 Spark must be told the zone of timestamps, and earlier ones cannot be.
    takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters
    return to_arrow_schema(schema, timezone="UTC") if takes_zone else to_arrow_schema(schema)


def _compress_batch(batch: pa.RecordBatch) -> bytes:
    return to_ipc_buffer(batch, "zstd").to_pybytes()


def _decompress_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for buffer in batch["buffer"]:
            yield from pa.ipc.open_stream(buffer.as_buffer())


def to_pandas(frame: DataFrame) -> pd.DataFrame:
    """Never `collect` much: if the JVM runs out of memory meanwhile, rows go missing silently."""
    suppress_pandas_warning()
    with _enable_arrow(frame.sparkSession):
        return frame.toPandas()


def to_arrow(frame: DataFrame) -> pa.Table:
    """Unlike pandas, it keeps whole numbers whole beside a null, and times in UTC."""
    buffers = to_pandas(frame.mapInArrow(_compress_batches, "buffer binary"))["buffer"]
    batches = [batch for buffer in buffers for batch in pa.ipc.open_stream(pa.py_buffer(buffer))]
    return (
        pa.Table.from_batches(batches)
        if batches
        else build_arrow_schema(frame.schema).empty_table()
    )


def _compress_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch([pa.array([_compress_batch(batch)])], ["buffer"]) for batch in batches)


def upload_bytes(spark: SparkSession, data: memoryview) -> DataFrame:
    """A file as the columns `piece` and `data`, which any storage of Spark's can hold."""
    pieces = [bytes(data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]
    rows = pd.DataFrame({"piece": range(len(pieces)), "data": pieces})
    schema = StructType().add("piece", LongType()).add("data", BinaryType())
    # Each task's rows travel whole, and a task may not be large.
    tasks = -(-len(pieces) // PIECES_PER_TASK)
    parts = [to_spark(spark, rows.iloc[task::tasks], schema).coalesce(1) for task in range(tasks)]
    return reduce(lambda first, more: first.union(more), parts)


def download_bytes(rows: DataFrame) -> bytes:
    """A piece that a retried write left twice counts once."""
    pieces = to_pandas(rows.select("piece", "data")).drop_duplicates("piece")
    return b"".join(pieces.sort_values("piece")["data"])


def _enable_arrow(spark: SparkSession) -> AbstractContextManager[None]:
    # Connect always uses Arrow, and asking about the setting would cost every pass round trips.
    return nullcontext() if is_remote() else override_setting(spark, _ARROW, "true")


@contextmanager
def override_setting(spark: SparkSession, key: str, value: str) -> Iterator[None]:
    """Change a setting for a while, unless this Spark lacks it or, like serverless, refuses."""
    with ExitStack() as stack:
        with suppress(PySparkException):
            if spark.conf.isModifiable(key) and (before := str(spark.conf.get(key))) != value:
                spark.conf.set(key, value)
                stack.callback(_restore_setting, spark, key, before)
        yield


def _restore_setting(spark: SparkSession, key: str, value: str) -> None:
    with _RESTORING:
        spark.conf.set(key, value)
