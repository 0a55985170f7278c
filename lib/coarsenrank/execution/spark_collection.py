"""The Spark backend. Apart from the broadcast, it uses only what Spark 3.5 and Connect share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType

from coarsenrank.execution import tasks
from coarsenrank.execution.collection import (
    PartitionedCollection,
    PartitionFunction,
    R,
    T,
    build_local_collection,
    count_partitions,
    sum_partition,
)
from coarsenrank.execution.progress import Progress
from coarsenrank.execution.spark_resources import SparkResources
from coarsenrank.execution.transfer import to_pandas
from coarsenrank.numerics.accumulators import merge_sums

# The driver receives at most this many partial results. More are first merged on the cluster,
# FAN_IN at a time, so what it receives does not grow with the number of partitions.
MAX_DIRECT_RESULTS, FAN_IN = 4, 32
# Nor do they cover more shared scores than this, which keeps them under Spark's limit of 1 GB.
MAX_DIRECT_SCORES = 10_000_000
# A partition's work is lost with its executor, so none holds more than this.
MAX_PARTITION_ENTRIES = 100_000_000
# Where Spark cannot cache, an encoded log up to this size goes to the driver and not to a table.
MAX_DRIVER_BYTES = 100_000_000
ROWS_PER_BATCH = 100_000


@dataclass(frozen=True, kw_only=True)
class SparkCollection(PartitionedCollection[T]):
    """`function` maps the Arrow batches of each partition of `frame` to its elements.

    Attributes:
        is_stored: whether `frame` is cached or staged. Its partitions are then coalesced to
            `worker_count`, so that a pass returns few results.
    """

    resources: SparkResources
    frame: DataFrame
    progress: Progress
    is_stored: bool = False
    storage: ExitStack = field(default_factory=ExitStack)
    direct_results: int = MAX_DIRECT_RESULTS

    def aggregate(self, function: Callable[[T], R]) -> R:
        with self.resources.use_short_batches(), ExitStack() as broadcasts:
            frame, result_count = self._coalesce_frame(), self.worker_count
            step = partial(_sum_elements, self.map(function).function)
            while result_count > (self.direct_results if result_count == self.worker_count else 1):
                result_count = -(-result_count // FAN_IN)
                sent = self._write_elements(frame, step, broadcasts)
                target = F.pmod(F.floor(F.spark_partition_id() / FAN_IN), F.lit(result_count))
                frame = _shuffle_rows(sent, target, result_count)
                step = partial(_sum_elements, tasks.read_elements)
            results = _fetch_elements(self._write_elements(frame, step, broadcasts))
        self.progress.count_pass()
        return reduce(merge_sums, results, None)

    def shuffle(
        self, gather: Callable[[list[Any]], Iterable[R]], bucket_count: int, *others: Any
    ) -> PartitionedCollection[R]:
        keys = self.resources.find_partition_keys(bucket_count)
        frames = []
        for source in (self, *others):
            addressed = source.map(partial(_address_message, keys)).function
            write = partial(tasks.write_messages, addressed, False)
            frames.append(self.resources.map_batches(source._coalesce_frame(), write))
        received = _shuffle_rows(reduce(DataFrame.union, frames), F.col("target"), bucket_count)
        function = partial(_gather_messages, gather)
        return replace(self, frame=received, function=function, is_stored=False)  # type: ignore[return-value]

    def persist(self) -> SparkCollection[T]:
        if self.is_stored and self.function is tasks.read_elements:
            return replace(self, storage=ExitStack())  # the storage has another owner
        return self._cache_elements() or self._stage_elements()

    def collect(self) -> list[T]:
        with self.resources.use_short_batches(), ExitStack() as broadcasts:
            if self.function is tasks.read_elements:
                return _fetch_elements(self.frame)
            frame = self._write_elements(self._coalesce_frame(), self.function, broadcasts)
            return _fetch_elements(frame)

    def release(self) -> None:
        self.storage.close()

    def move_to_driver(self, entry_count: int) -> PartitionedCollection[T]:
        with self.storage:
            return build_local_collection(self.collect(), entry_count, self.progress)

    def read_frame(self, frame: DataFrame, function: PartitionFunction) -> SparkCollection:
        """Return the elements that `function` makes of another DataFrame's Arrow batches."""
        return replace(self, frame=frame, function=function, is_stored=False, storage=ExitStack())

    def to_dataframe(self, schema: pa.Schema) -> DataFrame:
        """Return the rows of the elements, which are Arrow tables."""
        batches = self.flat_map(partial(pa.Table.to_batches, max_chunksize=ROWS_PER_BATCH))
        spark_schema = from_arrow_schema(schema)
        return self.resources.map_batches(self.frame, batches.function, schema=spark_schema)

    def limit_result_size(self, score_count: float) -> SparkCollection[T]:
        count = min(MAX_DIRECT_RESULTS, int(MAX_DIRECT_SCORES // (score_count + 1)))
        return replace(self, direct_results=max(1, count))

    def _coalesce_frame(self) -> DataFrame:
        return self.frame.coalesce(self.worker_count) if self.is_stored else self.frame

    def _write_elements(
        self,
        frame: DataFrame,
        function: PartitionFunction,
        owner: ExitStack | None = None,
        is_staged: bool = False,
    ) -> DataFrame:
        write = partial(tasks.write_messages, partial(_address_to_first, function), is_staged)
        return self.resources.map_batches(frame, write, owner).select("data")

    def _cache_elements(self) -> SparkCollection[T] | None:
        frame = self._write_elements(self._coalesce_frame(), self.function)
        storage = self.resources.cache_frame(frame)
        return None if storage is None else self._with_storage(frame, storage)

    def _stage_elements(self) -> SparkCollection[T]:
        frame = self._write_elements(self._coalesce_frame(), self.function, is_staged=True)
        return self._with_storage(*self.resources.stage_frame(frame))

    def _with_storage(self, frame: DataFrame, storage: ExitStack) -> SparkCollection[T]:
        read = tasks.read_elements
        return replace(self, frame=frame, function=read, is_stored=True, storage=storage)


def scan_source(
    resources: SparkResources,
    rows: DataFrame,
    encode: PartitionFunction,
    summarize: Callable[[Any], Any],
    progress: Progress,
) -> tuple[PartitionedCollection, Any]:
    """Read the source once and store the elements that `encode` makes of its Arrow batches.

    Returns them with the sum of their summaries, which have an `entry_count`; None if no rows.
    """
    source: SparkCollection = SparkCollection(
        1, encode, resources=resources, frame=rows, progress=progress
    )
    with ExitStack() as scan:
        if not any(isinstance(column.dataType, ArrayType) for column in rows.schema):
            scan.enter_context(resources.limit_batches_by_rows())
        stored = source._cache_elements()
        if stored is None and resources.can_collect:
            max_rows = MAX_DRIVER_BYTES // tasks.ROW_BYTES
            sent = to_pandas(source._write_elements(rows, encode, scan).limit(max_rows))["data"]
            if len(sent) < max_rows:
                elements = list(tasks.read_frames(sent))
                total = sum_partition(partial(map, summarize), elements)
                size = total.entry_count if elements else 0
                return build_local_collection(elements, size, progress), total
        stored = stored or source._stage_elements()
        step = partial(_sum_elements, stored.map(summarize).function)
        summaries = _fetch_elements(stored._write_elements(stored.frame, step, scan))
    total, count = reduce(merge_sums, summaries, None), len(summaries)
    size = 0 if total is None else total.entry_count
    worker_count = count_partitions(size, resources.core_count or count or 1, MAX_PARTITION_ENTRIES)
    if worker_count < count < 2 * worker_count:
        worker_count = count  # coalescing so few would leave one partition twice the others' size
    return replace(stored, worker_count=worker_count), total


def _sum_elements(function: PartitionFunction, batches: tasks.Batches) -> list[Any]:
    return [sum_partition(function, batches)]


def _address_to_first(function: PartitionFunction, batches: tasks.Batches) -> Iterator[Any]:
    return ((0, element) for element in function(batches))


def _address_message(keys: list[int], message: tuple[int, Any]) -> tuple[int, Any]:
    return keys[message[0]], message[1]


def _gather_messages(gather: Callable[[list[Any]], Iterable[R]], batches: tasks.Batches) -> Any:
    messages = list(tasks.read_elements(batches))
    return gather(messages) if messages else ()


def _shuffle_rows(sent: DataFrame, target: Column, partition_count: int) -> DataFrame:
    """Rows arrive in the order sent, which keeps frames contiguous and sums reproducible."""
    order = F.monotonically_increasing_id()
    addressed = sent.select(target.alias("target"), order.alias("order"), "data")
    received = addressed.repartition(partition_count, "target")
    return received.sortWithinPartitions("order").select("data")


def _fetch_elements(frame: DataFrame) -> list[Any]:
    elements = list(tasks.read_frames(to_pandas(frame).iloc[:, 0]))
    pa.default_memory_pool().release_unused()
    return elements
