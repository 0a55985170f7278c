"""Blocks that depend on nothing but the content of a log.

A sampler that seeds itself per block gives one answer only if the blocks are always the same. Here
identical lists are merged across the whole log, a hash of each list picks its block and its index
there, and the number of blocks follows from the merged size.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.likelihood.lists import NO_POSITION, Block, ListBatch
from coarsenrank.numerics.hashing import assign_buckets
from coarsenrank.preprocessing.batches import (
    compact_items,
    concatenate_by_shape,
    hash_lists,
    split_by_bucket,
)
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# Changing it changes every seeded draw on a larger log.
CANONICAL_ENTRIES = 1_000_000


def build_canonical_blocks(
    group: SegmentGroup, has_positions: bool
) -> PartitionedCollection[Block]:
    """Return the same lists, without their users."""

    def shuffle_blocks(blocks: PartitionedCollection[Block], count: int) -> PartitionedCollection:
        messages = blocks.flat_map(partial(_split_block, count, has_positions))
        return messages.shuffle(partial(_gather_block, group.pair_count), count)

    first_count = -(-group.statistics.entry_count // CANONICAL_ENTRIES)
    merged = shuffle_blocks(group.blocks, first_count).persist()
    count = -(-merged.aggregate(lambda block: block.entry_count) // CANONICAL_ENTRIES)
    return merged if count == first_count else shuffle_blocks(merged, count)


def _split_block(
    count: int, has_positions: bool, block: Block
) -> Iterable[tuple[int, list[ListBatch]]]:
    batches = (_normalize_batch(block, batch, has_positions) for batch in block.batches)
    return split_by_bucket((batch, assign_buckets(hash_lists(batch), count)) for batch in batches)


def _normalize_batch(block: Block, batch: ListBatch, has_positions: bool) -> ListBatch:
    """Tied items are in the order of their rows; sort them by index."""
    items, codes = block.to_group_indices(batch.items), batch.position_codes
    if codes is None:
        codes = np.full(items.shape, NO_POSITION, np.uint8)
    if batch.tier_sizes is not None or batch.depth != batch.length - 1:
        order = np.argsort((batch.find_tier_starts() << 32) + items, axis=0)
        items, codes = (np.take_along_axis(array, order, 0) for array in (items, codes))
    positions = codes if has_positions else None
    return ListBatch(items, batch.depth, batch.tier_sizes, positions, counts=batch.weights)


def _gather_block(pair_count: int, messages: list[list[ListBatch]]) -> Iterator[Block]:
    batches = concatenate_by_shape(batch for message in messages for batch in message)
    batches.sort(key=lambda batch: (batch.length, batch.depth, batch.tier_sizes is None))
    used, batches = compact_items(list(map(_sort_distinct_lists, batches)))
    yield Block(batches, pair_count, used.astype(np.int32))


def _sort_distinct_lists(batch: ListBatch) -> ListBatch:
    _, firsts, codes = np.unique(hash_lists(batch), return_index=True, return_inverse=True)
    return replace(
        batch.select_lists(firsts), counts=np.bincount(codes, batch.counts).astype(float)
    )
