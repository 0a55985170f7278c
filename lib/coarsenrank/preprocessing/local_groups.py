"""Building the local groups: shuffle lists by segment, and index each bucket's pairs in place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coarsenrank.execution.collection import PartitionedCollection, build_local_collection
from coarsenrank.inputs.values import factorize, find_first_indices
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.arrays import Ints, find_distinct_keys, find_run_starts, narrow_integers
from coarsenrank.preprocessing.batches import (
    concatenate_by_shape,
    merge_duplicates,
    split_by_bucket,
    to_pair_codes,
)
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.encoding import Dictionary, EncodedBatch, hash_pairs
from coarsenrank.preprocessing.index import KeyLookup
from coarsenrank.preprocessing.partitioning import SHARED, SegmentPartitioner
from coarsenrank.preprocessing.segment_groups import PairIndex, SegmentGroup
from coarsenrank.preprocessing.statistics import count_block
from coarsenrank.preprocessing.times import AgeBinner, find_first_seen_times
from coarsenrank.preprocessing.users import (
    UserSizes,
    compute_user_sizes,
    index_users,
    split_messages,
)

# The vectors of a group of this size stay in the CPU cache while its scores are solved.
GROUP_ENTRIES = 250_000


class SegmentLists(NamedTuple):
    """Batches whose items are the whole log's indices, and whose segments index `segments`."""

    batches: list[ListBatch]
    segments: Dictionary


@dataclass(frozen=True)
class LocalGroupBuilder:
    """Everything that an executor needs to build groups.

    Attributes:
        item_keys: by index of the whole log's items.
        ages: if None, lists keep any times that they have.
        user_list_count: the lists of the whole log that have a user.
    """

    partitioner: SegmentPartitioner
    item_lookup: KeyLookup
    item_keys: Ints
    covariates: CovariateEncoder | None
    ages: AgeBinner | None
    user_list_count: int

    def build_groups(
        self, encoded: PartitionedCollection[EncodedBatch], is_partitioned: bool
    ) -> PartitionedCollection[SegmentGroup]:
        """`is_partitioned` says that each encoded batch is already one whole bucket."""
        messages, count = encoded.flat_map(self._split_by_bucket), self.partitioner.bucket_count
        if self.user_list_count:
            route = self.partitioner.route_lists
            sizes = compute_user_sizes(encoded, self.user_list_count, route, count)
            return messages.shuffle(self._gather_groups, count, sizes)
        if is_partitioned:
            return messages.flat_map(lambda message: self._gather_groups([message[1]]))
        return messages.shuffle(self._gather_groups, count)

    def _split_by_bucket(self, encoded: EncodedBatch) -> Iterator[tuple[int, SegmentLists]]:
        assert encoded.segments is not None
        items, batches = self.item_lookup.find_indices(encoded.items.keys), encoded.batches
        if self.covariates is not None:
            batches = list(self.covariates.encode_batches(batches, encoded.controls))
        codes = (buckets - SHARED for buckets in self.partitioner.route_lists(encoded))
        for code, selected in split_by_bucket(zip(batches, codes, strict=True)):
            if code:
                segments, used = factorize(np.hstack([np.asarray(b.segments) for b in selected]))
                by_batch = np.split(segments, np.cumsum([b.list_count for b in selected])[:-1])
                linked = [
                    replace(batch, items=items.take(batch.items), segments=indices)
                    for batch, indices in zip(selected, by_batch, strict=True)
                ]
                yield code + SHARED, SegmentLists(linked, encoded.segments.select_codes(used))

    def _gather_groups(self, messages: list[Any]) -> Iterator[SegmentGroup]:
        """Segments of similar size share a group, since they need similar numbers of iterations."""
        messages, user_sizes = split_messages(messages)
        batches, segments = _unify_segments(messages)
        loads = np.zeros(segments.keys.size, np.int64)
        for batch in batches:
            loads += np.bincount(np.asarray(batch.segments), None, loads.size) * batch.length
        weights = self.partitioner.draw_sample_weights(segments.keys, loads)
        order, numbers = np.lexsort([segments.keys, loads, weights]), np.empty(loads.size, np.int32)
        numbers[order], loads, weights = np.arange(order.size), loads[order], weights[order]
        groups = _assign_groups(loads, weights)
        batches = [replace(batch, segments=numbers[batch.segments]) for batch in batches]
        batches = [b.select_lists(np.argsort(np.asarray(b.segments))) for b in batches]
        routed = ((batch, groups[batch.segments].astype(np.intp)) for batch in batches)
        segments = segments.select_codes(order)
        for number, selected in sorted(split_by_bucket(routed), key=lambda pair: pair[0]):
            group = self._build_group(selected, segments, user_sizes)
            yield replace(group, sample_weight=int(weights[np.searchsorted(groups, number)]))

    def _build_group(
        self, batches: list[ListBatch], segments: Dictionary, user_sizes: UserSizes
    ) -> SegmentGroup:
        pairs, batches = self._index_pairs(batches, segments)
        if self.ages is not None:
            batches = concatenate_by_shape(self.ages.encode_ages(batches, pairs.items))
        block = Block.from_batches(list(map(merge_duplicates, batches)), pairs.items.size)
        if self.user_list_count:
            block = index_users(block, user_sizes)
        categories = self.covariates.categories if self.covariates else []
        counts = count_block(pairs.segments, [len(labels) for _, labels in categories], block)
        statistics = counts.to_statistics(pairs.segments)
        return SegmentGroup(pairs, statistics, counts.design, build_local_collection([block]))

    def _index_pairs(
        self, batches: list[ListBatch], segments: Dictionary
    ) -> tuple[PairIndex, list[ListBatch]]:
        """The batches hold a consecutive range of `segments`."""
        batches = [to_pair_codes(batch, self.item_keys.size) for batch in batches]
        codes, indices = find_distinct_keys(np.concatenate([b.items for b in batches], axis=None))
        by_batch = np.split(narrow_integers(indices), np.cumsum([b.items.size for b in batches]))
        batches = [
            replace(batch, items=items.reshape(batch.items.shape))
            for batch, items in zip(batches, by_batch, strict=False)
        ]
        numbers, items = np.divmod(codes, self.item_keys.size)
        return PairIndex(
            segments=narrow_integers(numbers - numbers[0]),
            items=narrow_integers(items),
            keys=hash_pairs(self.item_keys[items], segments.keys[numbers]).astype(np.uint32),
            segment_labels=segments.labels.take(np.arange(numbers[0], numbers[-1] + 1)),
            first_seen_times=None
            if batches[0].times is None
            else find_first_seen_times(batches, codes.size),
        ), batches


def _unify_segments(messages: list[SegmentLists]) -> tuple[list[ListBatch], Dictionary]:
    codes, keys = factorize(np.concatenate([message.segments.keys for message in messages]))
    labels = pa.concat_arrays([message.segments.labels for message in messages])
    tables = np.split(codes, np.cumsum([message.segments.keys.size for message in messages])[:-1])
    batches = (
        replace(batch, segments=table[batch.segments])
        for message, table in zip(messages, tables, strict=True)
        for batch in message.batches
    )
    return concatenate_by_shape(batches), Dictionary(labels.take(find_first_indices(codes)), keys)


def _assign_groups(loads: Ints, weights: Ints) -> Ints:
    """Return ascending group numbers that divide each run of equal `weights` evenly."""
    groups, first = [], 0
    for run in np.split(loads, find_run_starts(weights)[1:]):
        ends = np.cumsum(run)
        count = -(-ends[-1] // GROUP_ENTRIES)
        groups.append(first + (2 * ends - run) * count // (2 * ends[-1]))
        first += count
    return np.concatenate(groups)
