"""The interface through which all code reaches the data, and its in-process backends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from coarsenrank.execution.progress import Progress
from coarsenrank.numerics.accumulators import merge_sums

T = TypeVar("T")
R = TypeVar("R")
# Maps the elements of one partition to new elements.
PartitionFunction = Callable[[Iterable[Any]], Iterable[Any]]

# With fewer entries per worker, parallelism costs more than it saves.
MIN_WORKER_ENTRIES = 200_000


@dataclass(frozen=True)
class PartitionedCollection(Generic[T]):
    """Elements in partitions. `map` and `flat_map` are lazy: each action runs them again.

    Attributes:
        function: the pending transformations, fused.
        worker_count: how many partitions a pass processes side by side.
    """

    worker_count: int
    function: PartitionFunction = iter

    def map_partitions(self, function: Callable[[Iterable[T]], Iterable[R]]) -> Any:
        return replace(self, function=partial(_compose_functions, self.function, function))

    def map(self, function: Callable[[T], R]) -> PartitionedCollection[R]:
        return self.map_partitions(partial(map, function))

    def flat_map(self, function: Callable[[T], Iterable[R]]) -> PartitionedCollection[R]:
        return self.map(function).map_partitions(chain.from_iterable)

    def aggregate(self, function: Callable[[T], R]) -> R:
        """Run one pass: merge the results of `function` by `merge_sums`, in a fixed order.

        The result is None if the collection is empty.
        """
        raise NotImplementedError

    def shuffle(
        self, gather: Callable[[list[Any]], Iterable[R]], bucket_count: int, *others: Any
    ) -> PartitionedCollection[R]:
        """Call `gather` on each bucket's messages.

        The elements of this collection and of the `others` are (bucket, message) tuples.
        """
        raise NotImplementedError

    def persist(self) -> PartitionedCollection[T]:
        """Return the same elements, computed once and stored until `release` or the fit's end."""
        raise NotImplementedError

    def collect(self) -> list[T]:
        raise NotImplementedError

    def move_to_driver(self, entry_count: int) -> PartitionedCollection[T]:
        """Return the elements as a collection in this process, and free their other storage."""
        return self

    def limit_result_size(self, score_count: float) -> PartitionedCollection[T]:
        """Return the same collection, for passes that sum over `score_count` shared scores."""
        return self

    def release(self) -> None:
        """Free what `persist` stored."""


@dataclass(frozen=True)
class LocalCollection(PartitionedCollection[T]):
    """Partitions are threads, since NumPy and Arrow release the GIL.

    Attributes:
        progress: counts the passes. None inside a task, where the collection can be serialized.
    """

    elements: Any = ()
    progress: Progress | None = None

    def aggregate(self, function: Callable[[T], R]) -> R:
        sums = map_in_threads(partial(sum_partition, self.map(function).function), self._partitions)
        if self.progress is not None:
            self.progress.count_pass()
        return reduce(merge_sums, sums, None)

    def shuffle(
        self, gather: Callable[[list[Any]], Iterable[R]], bucket_count: int, *others: Any
    ) -> PartitionedCollection[R]:
        buckets = defaultdict(list)
        sources: list[Any] = [self, *others]
        for source in sources:
            for bucket, message in source.collect():
                buckets[bucket].append(message)
        messages = [buckets[bucket] for bucket in sorted(buckets)]
        return replace(self, function=iter, elements=messages).flat_map(gather)  # type: ignore[arg-type]

    def persist(self) -> LocalCollection[T]:
        return replace(self, function=iter, elements=self.collect())

    def collect(self) -> list[T]:
        if self.function is iter:
            return list(self.elements)
        results = map_in_threads(lambda elements: list(self.function(elements)), self._partitions)
        if len(results) > 1:
            pa.system_memory_pool().release_unused()  # each thread's heap keeps what it freed
        return list(chain.from_iterable(results))

    def release(self) -> None:
        self.elements.clear()

    @property
    def _partitions(self) -> list[list[Any]]:
        count = max(1, min(self.worker_count, len(self.elements)))
        return [self.elements[index::count] for index in range(count)]


def build_local_collection(
    elements: Iterable[T], entry_count: int = 0, progress: Progress | None = None
) -> LocalCollection[T]:
    worker_count = count_busy_workers(entry_count, pa.cpu_count())
    return LocalCollection(worker_count, elements=list(elements), progress=progress)


def sum_partition(function: PartitionFunction, elements: Iterable[Any]) -> Any:
    return reduce(merge_sums, function(elements), None)


def map_in_threads(function: Callable[[T], R], inputs: Sequence[T]) -> list[R]:
    if len(inputs) <= 1:
        return list(map(function, inputs))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, inputs))


def count_busy_workers(entry_count: int, worker_count: int) -> int:
    return min(worker_count, max(1, entry_count // MIN_WORKER_ENTRIES))


def count_partitions(entry_count: int, worker_count: int, max_entries: int) -> int:
    """Return a count that bounds each partition by `max_entries` and loads workers equally."""
    busy_count = count_busy_workers(entry_count, worker_count)
    return busy_count * max(1, -(-entry_count // (busy_count * max_entries)))


def retain_freed_memory() -> None:
    """Raise glibc's mmap threshold, which adapts to the largest array that was freed.

    Otherwise every chunk of a pass faults its temporary arrays' pages in again.
    """
    np.empty(30_000_000, np.uint8)


def _compose_functions(
    first: PartitionFunction, second: PartitionFunction, elements: Iterable[Any]
) -> Iterable[Any]:
    return second(first(elements))
