"""What a fit holds on a Spark session: broadcasts, cached DataFrames and staging tables."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property
from pickle import PickleBuffer
from typing import Any

import numpy as np
from pyspark import StorageLevel, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coarsenrank.errors import DataError
from coarsenrank.execution.tasks import SCHEMA, STAGED_COLUMN, Task
from coarsenrank.execution.transfer import override_setting, suppress_pandas_warning
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.settings import Settings

# Without it, a cached shuffle keeps all 200 default partitions however small it is.
RESIZE_CACHED = "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning"
BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
SHORT_BATCH_ROWS, MAX_BATCH_ROWS = 500, 100_000
# The Parquet writer buffers a whole file's elements.
ELEMENTS_PER_FILE = 8
# A log of this many entries may be fitted on the driver, at about 100 bytes each. Spark in local
# mode has no cores or memory but the driver's, so all that it adds is spilling to disk.
MAX_DRIVER_ENTRIES, MAX_LOCAL_MODE_ENTRIES = 10_000_000, 30_000_000
CONTROL_COST = 1 / 3
# The errors of a Connect client, its server, and the server's check of a compressed plan.
_PLAN_TOO_LARGE = re.compile("Sent message larger than max|exceeds maximum size|PLAN_SIZE_LARGER")


class SparkResources(ExitStack):
    """Releases everything when its `with` block ends, also on failure.

    Attributes:
        can_collect: whether a small log may be fitted on the driver.
    """

    def __init__(self, spark: SparkSession, settings: Settings, can_collect: bool = False) -> None:
        super().__init__()
        suppress_pandas_warning()
        self.push(_translate_plan_size_error)
        self.can_collect = can_collect
        self._spark, self._settings = spark, settings
        self._is_classic = "connect" not in type(spark).__module__
        # Cached DataFrames need the broadcasts of their lineage to recompute a lost partition.
        self._lineage, self._lineage_references = ExitStack(), 1
        self.callback(self._release_lineage)

    @property
    def core_count(self) -> int | None:
        """None on Spark Connect, which has no SparkContext."""
        return self._spark.sparkContext.defaultParallelism if self._is_classic else None

    def should_collect_to_driver(self, entry_count: int, control_count: int) -> bool:
        master = str(self._spark.sparkContext.master) if self._is_classic else ""
        is_local_mode = master.partition("[")[0] == "local"
        limit = MAX_LOCAL_MODE_ENTRIES if is_local_mode else MAX_DRIVER_ENTRIES
        return self.can_collect and entry_count * (1 + CONTROL_COST * control_count) <= limit

    def map_batches(
        self,
        frame: DataFrame,
        function: Callable,
        owner: ExitStack | None = None,
        schema: Any = SCHEMA,
    ) -> DataFrame:
        """`mapInArrow`. The function's arrays are a broadcast that lives as long as `owner`."""
        buffers: list[PickleBuffer] = []
        pickled = cloudpickle.dumps(function, protocol=5, buffer_callback=buffers.append)
        payload: Any = pickled, [buffer.raw().tobytes() for buffer in buffers]
        if self._is_classic:
            payload = self._spark.sparkContext.broadcast(payload)
            (owner or self._lineage).callback(payload.destroy)
        return frame.mapInArrow(Task(payload), schema)

    def cache_frame(self, frame: DataFrame) -> ExitStack | None:
        """Return the owner of the cache entry; None without a usable cache, as on serverless."""
        if not (self._settings.persist and self._has_lazy_cache):
            return None
        with override_setting(self._spark, RESIZE_CACHED, "true"):
            # PySpark's plain MEMORY_AND_DISK would decompress every block on every pass.
            frame.persist(StorageLevel.MEMORY_AND_DISK_DESER)
        storage = self.enter_context(ExitStack())
        storage.callback(frame.unpersist)
        return storage

    def stage_frame(self, frame: DataFrame) -> tuple[DataFrame, ExitStack]:
        """Write the column `data` to a new table. Return that table and its owner."""
        schema = (self._settings.staging or "").split(".")
        table = ".".join(
            map(quote_identifier, filter(None, [*schema, f"coarsenrank_{uuid.uuid4().hex}"]))
        )
        storage = self.enter_context(ExitStack())
        storage.callback(self._spark.sql, f"DROP TABLE IF EXISTS {table}")
        rows = frame.select(F.col("data").alias(STAGED_COLUMN))
        rows.write.option("maxRecordsPerFile", ELEMENTS_PER_FILE).saveAsTable(table)
        return self._spark.table(table).select(STAGED_COLUMN), storage

    def detach_storage(self, storage: ExitStack) -> Callable[[], None]:
        """Let `storage` and its lineage outlive the `with` block. Return what releases them."""
        self._lineage_references += 1
        detached = ExitStack()
        detached.callback(self._release_lineage)
        detached.push(storage.pop_all())
        return detached.close

    def find_partition_keys(self, partition_count: int) -> list[int]:
        """Return, for each partition, a key that `repartition` sends there."""
        if partition_count == 1:
            return [0]
        keys = self._spark.range(0, 32 * partition_count, 1, 1)
        hashed = keys.select(F.pmod(F.hash(F.col("id").cast("int")), F.lit(partition_count)))
        _, firsts = np.unique([row[0] for row in hashed.collect()], return_index=True)
        return np.resize(firsts, partition_count).tolist()

    def limit_batches_by_rows(self) -> AbstractContextManager[None]:
        """Bound Arrow batches by their rows alone, as Spark 3.5 does.

        Spark 4 measures the bytes after every row, which is a third of the cost of sending it.
        """
        if self._batch_rows > MAX_BATCH_ROWS:
            return nullcontext()
        return override_setting(self._spark, BATCH_BYTES, str(2**31 - 1))

    def use_short_batches(self) -> AbstractContextManager[None]:
        """Stored elements reach Python in half the time if a batch fits the CPU cache."""
        rows = min(self._batch_rows, SHORT_BATCH_ROWS)
        return override_setting(self._spark, BATCH_ROWS, str(rows))

    def _release_lineage(self) -> None:
        self._lineage_references -= 1
        if not self._lineage_references:
            self._lineage.close()

    @cached_property
    def _has_lazy_cache(self) -> bool:
        """Only Spark's own cache, which is lazy, keeps the order of a partition's rows.

        Serverless compute either refuses `persist`, or runs the query at once. Both raise here.
        """
        failing_rows = self._spark.range(0, 1, 1, 1).selectExpr("assert_true(id < 0)")
        try:
            failing_rows.persist().unpersist()
        except Exception:  # classic Spark 3.5 raises a Py4J error
            return False
        return True

    @cached_property
    def _batch_rows(self) -> float:
        with suppress(PySparkException):
            if (rows := int(self._spark.conf.get(BATCH_ROWS) or 0)) > 0:
                return rows
        return math.inf


def _translate_plan_size_error(_type: Any, error: BaseException | None, _traceback: Any) -> None:
    """Only the server knows its limit, and whether a plan is compressed before it applies."""
    if isinstance(error, PySparkException) and _PLAN_TOO_LARGE.search(str(error)):
        raise DataError(
            "the log has too many items for Spark Connect, which sends their parameters in a plan "
            "of limited size: 128 MiB by default, or about a million items. Filter the items, or "
            "use spark-submit or a dedicated Databricks cluster, which broadcast them"
        ) from error
