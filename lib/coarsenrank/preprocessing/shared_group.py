"""Building the shared group: a log without segments, or the segments too large for a partition.

Its lists stay where they were encoded, unless users are weighted. Then each user's go to one block.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from coarsenrank.execution.collection import PartitionedCollection, count_partitions
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.arrays import Ints
from coarsenrank.numerics.hashing import assign_buckets, hash_integers
from coarsenrank.preprocessing import encoding, partitioning
from coarsenrank.preprocessing.batches import (
    build_block,
    concatenate_by_shape,
    merge_duplicates,
    split_by_bucket,
)
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.encoding import EncodedBatch
from coarsenrank.preprocessing.index import KeyLookup, index_pairs
from coarsenrank.preprocessing.log_summary import LogSummary, select_shared
from coarsenrank.preprocessing.partitioning import SHARED, SegmentPartitioner
from coarsenrank.preprocessing.segment_groups import PairIndex, SegmentGroup
from coarsenrank.preprocessing.statistics import count_block
from coarsenrank.preprocessing.times import AgeBinner
from coarsenrank.preprocessing.users import (
    NO_BUCKET,
    UserPartitioner,
    compute_user_sizes,
    fill_users,
    index_users,
    split_messages,
)

# More scores than this outgrow the CPU cache, so blocks are rebuilt to read them in order.
MAX_CACHED_PAIRS = 1_000_000
# Weighting users sorts a whole block, which at this size stays in the CPU cache.
USER_BLOCK_ENTRIES = 500_000


@dataclass(frozen=True)
class SharedGroupBuilder:
    """Everything that an executor needs to build the shared group's blocks.

    Attributes:
        ages: by shared pair rather than by item. If None, lists keep any times that they have.
    """

    partitioner: SegmentPartitioner
    lookup: KeyLookup
    covariates: CovariateEncoder | None
    ages: AgeBinner | None

    def build_group(
        self, encoded: PartitionedCollection[EncodedBatch], pairs: PairIndex, summary: LogSummary
    ) -> SegmentGroup:
        blocks: PartitionedCollection[Block] = encoded.map(self._index_lists)
        if summary.user_loads is None:
            blocks = blocks.map_partitions(_combine_blocks).persist()
        else:
            blocks = self._shuffle_by_user(encoded, blocks, summary).persist()
        categories = self.covariates.categories if self.covariates else []
        count = partial(count_block, pairs.segments, [len(labels) for _, labels in categories])
        counts = blocks.aggregate(count)
        return SegmentGroup(pairs, counts.to_statistics(pairs.segments), counts.design, blocks)

    def _index_lists(self, encoded: EncodedBatch) -> Block:
        """Return a block of the shared lists."""
        encoded = select_shared(self.partitioner, encoded)
        *_, keys, batches = index_pairs(encoded)
        indices = self.lookup.find_indices(keys)
        if self.covariates is not None:
            batches = list(self.covariates.encode_batches(batches, encoded.controls))
        if self.ages is not None:
            batches = list(map(_merge_anonymous, self.ages.encode_ages(batches, indices)))
        return Block.from_batches(batches, self.lookup.indices.size, indices)

    def _shuffle_by_user(
        self,
        encoded: PartitionedCollection[EncodedBatch],
        blocks: PartitionedCollection[Block],
        summary: LogSummary,
    ) -> PartitionedCollection[Block]:
        entry_count = summary.row_counts.entry_count + summary.row_counts.unchosen_entry_count
        entry_count = min(entry_count, self.partitioner.shared_entry_count)
        count = count_partitions(entry_count, encoded.worker_count, partitioning.BUCKET_ENTRIES)
        users = UserPartitioner.from_loads(np.asarray(summary.user_loads), count)
        route = partial(_find_destinations, self.partitioner, users)
        sizes = compute_user_sizes(encoded, summary.row_counts.user_list_count, route, count)
        gather = partial(_gather_blocks, users, self.lookup.indices.size)
        return blocks.flat_map(partial(_split_by_user, users)).shuffle(gather, count, sizes)


def _merge_anonymous(batch: ListBatch) -> ListBatch:
    return batch if batch.users is not None else merge_duplicates(batch)


def _count_entries(*blocks: Block) -> int:
    return sum(batch.items.size for block in blocks for batch in block.all_batches)


def _list_group_batches(block: Block) -> Iterator[ListBatch]:
    return (
        replace(batch, items=block.to_group_indices(batch.items)) for batch in block.all_batches
    )


def _combine_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Small blocks are combined, since each block has a fixed cost in every pass."""

    def rebuild_blocks(parts: list[Block]) -> Block:
        if len(parts) == 1 and parts[0].pair_count <= MAX_CACHED_PAIRS:
            return parts[0]
        batches = (batch for part in parts for batch in _list_group_batches(part))
        return build_block(batches, parts[0].pair_count)

    pending: list[Block] = []
    for block in filter(_count_entries, blocks):
        if _count_entries(block) >= encoding.BATCH_ENTRIES // 4:
            yield rebuild_blocks([block])
            continue
        pending.append(block)
        if _count_entries(*pending) >= encoding.BATCH_ENTRIES:
            yield rebuild_blocks(pending)
            pending = []
    if pending:
        yield rebuild_blocks(pending)


def _find_destinations(
    segments: SegmentPartitioner, users: UserPartitioner, encoded: EncodedBatch
) -> list[Ints]:
    return [
        np.where(buckets == SHARED, users.find_destinations(batch.users), NO_BUCKET)
        if batch.users is not None and batch.has_preference
        else buckets
        for batch, buckets in zip(encoded.batches, segments.route_lists(encoded), strict=True)
    ]


def _split_by_user(users: UserPartitioner, block: Block) -> Iterable[tuple[int, list[ListBatch]]]:
    # Merging first stops one endlessly repeated list from filling its bucket.
    batches = (merge_duplicates(fill_users(batch)) for batch in _list_group_batches(block))
    return split_by_bucket(
        (batch, assign_buckets(users.compute_keys(batch), users.bucket_count)) for batch in batches
    )


def _gather_blocks(users: UserPartitioner, pair_count: int, messages: list[Any]) -> Iterator[Block]:
    messages, sizes = split_messages(messages)
    batches = concatenate_by_shape(batch for message in messages for batch in message)
    # A block with few entries beside the group's pairs would read their scores out of order.
    count = -(-sum(batch.items.size for batch in batches) // max(USER_BLOCK_ENTRIES, pair_count))
    # Hashed once more, since the keys of one bucket have a remainder in common.
    routed = ((b, assign_buckets(hash_integers(users.compute_keys(b)), count)) for b in batches)
    for _, selected in split_by_bucket(routed):
        yield index_users(build_block(selected, pair_count), sizes)
