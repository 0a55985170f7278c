"""The unit of computation: some whole segments, with their pairs and their lists.

A local group lies in one partition, and its blocks are in that task's memory. The shared group is
on the driver, and its blocks are spread over all partitions. Both have the same interface, so the
code that works on a group is written once and does not know which kind it has.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.likelihood.lists import Block
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import Floats, Ints, Mask, find_run_starts
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.preprocessing.sampling import ListSample, draw_sample
from coarsenrank.preprocessing.statistics import DesignCounts, PairStatistics

T = TypeVar("T")
R = TypeVar("R")
MAX_NAMED_PAIRS = 10


class PairIndex(NamedTuple):
    """A group's pairs, sorted by segment and then by item.

    Attributes:
        segments: indices into `segment_labels`, which is None in a log without segments.
        items: indices into the whole log's items.
        keys: a 32-bit hash of the labels, which seeds whatever is random.
        first_seen_times: infinite if unknown. None without times.
    """

    segments: Ints
    items: Ints
    keys: Ints
    segment_labels: pa.Array | None
    first_seen_times: Floats | None


@dataclass(frozen=True)
class SegmentGroup:
    """Whole segments.

    Attributes:
        sample_weight: its weight in sums that are estimated from a sample of the segments.
        state: what a model has computed for the group.
        linked_segments: those that a model treats as one component, whatever their lists compare.
    """

    pairs: PairIndex
    statistics: PairStatistics
    design_counts: DesignCounts | None
    blocks: PartitionedCollection[Block]
    sample_weight: int = 1
    state: Any = None
    linked_segments: Mask | None = None

    @property
    def pair_count(self) -> int:
        return self.pairs.items.size

    @property
    def segment_count(self) -> int:
        return self.statistics.observations.size

    @cached_property
    def segments(self) -> Grouping:
        return Grouping(self.pairs.segments)

    @cached_property
    def components(self) -> Grouping:
        """The sets of pairs whose scores can shift together without changing the likelihood."""
        codes, segments = self.statistics.components, self.pairs.segments
        if self.linked_segments is not None:
            firsts = codes[find_run_starts(segments)]
            codes = np.where(self.linked_segments[segments], firsts[segments], codes)
            is_used = np.bincount(codes) > 0
            codes = (np.cumsum(is_used) - 1)[codes]
        return Grouping(codes)

    @cached_property
    def sample(self) -> ListSample:
        if not self.statistics.entry_count:
            return ListSample([Block([], self.pair_count)], 1)
        return draw_sample(self.blocks, self.pairs.keys, self.statistics.entry_count)

    def with_state(self, state: Any, linked_segments: Mask | None = None) -> SegmentGroup:
        """Unlike `replace`, it keeps the sample."""
        group = replace(self, state=state, linked_segments=linked_segments)
        vars(group).update(
            {key: vars(self)[key] for key in vars(self).keys() & {"sample", "segments"}}
        )
        return group

    def map_blocks(self, function: Callable[[Block], Block]) -> SegmentGroup:
        return replace(self, blocks=self.blocks.map(function))

    def aggregate_all_lists(self, function: Callable[[Block], R]) -> R:
        """Aggregate over the lists with and without a preference."""
        return self.blocks.map(Block.merge_unchosen).aggregate(function)

    def select_compared(self) -> SegmentGroup | None:
        """Return the group without the pairs that were never in a list with a preference."""
        is_compared, index = self.statistics.appearances > 0, self.pairs
        if is_compared.all() or not is_compared.any():
            return self if is_compared.any() else None
        pairs = np.flatnonzero(is_compared)
        used, segments = np.unique(index.segments[pairs], return_inverse=True)
        labels = None if index.segment_labels is None else index.segment_labels.take(used)
        numbers = (np.cumsum(is_compared, dtype=np.int32) - 1).clip(min=0)
        return SegmentGroup(
            PairIndex(segments, index.items[pairs], index.keys[pairs], labels, None),
            self.statistics.select_pairs(pairs, used),
            self.design_counts,
            self.blocks.map(partial(_renumber_pairs, numbers)),
            self.sample_weight,
        )

    def select_named_pairs(self, pairs: Ints, priorities: Floats | None = None) -> NamedPairs:
        """Keep the labels of those of `pairs` with the least priorities, for a message."""
        priorities = np.zeros(pairs.size) if priorities is None else priorities
        order = np.argsort(priorities, kind="stable")[:MAX_NAMED_PAIRS]
        columns = {
            "priority": priorities[order],
            "item": self.pairs.items[pairs[order]].astype(int),
        }
        if (labels := self.pairs.segment_labels) is not None:
            columns["segment"] = labels.take(self.pairs.segments[pairs[order]])
        return NamedPairs(pairs.size, pa.table(columns))


@dataclass(frozen=True)
class NamedPairs:
    """A count of pairs, and a table of the first few."""

    count: int
    table: pa.Table

    def __add__(self, other: NamedPairs) -> NamedPairs:
        table = pa.concat_tables([self.table, other.table])
        names = [name for name in ("priority", "segment", "item") if name in table.column_names]
        table = table.sort_by([(name, "ascending") for name in names])
        return NamedPairs(self.count + other.count, table[:MAX_NAMED_PAIRS])

    def format_names(self, item_labels: pa.Array, limit: int = MAX_NAMED_PAIRS) -> str:
        table = self.table[:limit]
        columns = [item_labels.take(table["item"]), *table.columns[2:]]
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        names = ", ".join(
            " in segment ".join(format_names([label]) for label in row) for row in rows
        )
        rest = self.count - MAX_NAMED_PAIRS
        return f"{names} and {rest:,} more" if rest > 0 and limit == MAX_NAMED_PAIRS else names


@dataclass(frozen=True)
class GroupCollection(Generic[T]):
    """A value for each group of a log: a collection for the local groups, and the shared group's.

    A function runs on the executors for a local group, and on the driver for the shared one.
    """

    local: PartitionedCollection[T] | None
    shared: T | None

    def map(self, function: Callable[[T], R | None]) -> GroupCollection[R]:
        """Lazy for local groups. A result of None drops its group."""
        local: Any = self.local and self.local.map(function).map_partitions(_drop_none)
        return GroupCollection(local, None if self.shared is None else function(self.shared))

    def aggregate(self, function: Callable[[T], R]) -> R:
        shared = None if self.shared is None else function(self.shared)
        return merge_sums(self.local and self.local.aggregate(function), shared)

    def map_blocks(
        self, build_function: Callable[[Any], Callable[[Block], R]]
    ) -> list[PartitionedCollection[R]]:
        """Apply each `SegmentGroup`'s function to its blocks, where those lie. It is lazy."""

        def map_group(group: Any) -> PartitionedCollection[R]:
            return group.blocks.map(build_function(group))

        local = [self.local.flat_map(lambda one: map_group(one).collect())] if self.local else []
        return local + ([map_group(self.shared)] if self.shared else [])

    def persist(self) -> GroupCollection[T]:
        """Store the local groups."""
        return replace(self, local=self.local and self.local.persist())

    def release(self) -> None:
        if self.local is not None:
            self.local.release()


def _drop_none(elements: Any) -> Any:
    return (element for element in elements if element is not None)


def _renumber_pairs(numbers: Ints, block: Block) -> Block:
    count, block = int(numbers[-1]) + 1, replace(block, unchosen=())
    if block.pair_indices is not None:
        return replace(block, pair_count=count, pair_indices=numbers[block.pair_indices])
    renumbered = block.map_batches(lambda batch: replace(batch, items=numbers.take(batch.items)))
    return replace(renumbered, pair_count=count)
