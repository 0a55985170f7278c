"""Rearranging list batches: concatenating, deduplicating, renumbering and bucketing them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coarsenrank.inputs.values import factorize, find_first_indices
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.arrays import Floats, Ints, group_indices
from coarsenrank.numerics.hashing import hash_integers

SAMPLE_LISTS = 50_000
# Merging costs about one pass, so it pays once at most this share of a sample is distinct.
MAX_DISTINCT_SHARE = 0.8
WEIGHT_FIELDS = {"counts", "weight_factors", "row_counts"}


def compact_items(batches: Sequence[ListBatch]) -> tuple[Ints, list[ListBatch]]:
    """Return the item codes in use, and the batches with indices into those."""
    if not batches:
        return np.empty(0, np.intp), []
    span = max(int(batch.items.max()) for batch in batches) + 1
    if span <= 8 * sum(batch.items.size for batch in batches):
        is_used = np.zeros(span, bool)
        for batch in batches:
            is_used[batch.items] = True
        used = np.flatnonzero(is_used)
        table = (np.cumsum(is_used) - 1).astype(np.min_scalar_type(used.size))
        codes = [batch.items if used.size == span else table.take(batch.items) for batch in batches]
    else:
        flat, used = factorize(np.concatenate([batch.items.ravel() for batch in batches]))
        codes = np.split(flat, np.cumsum([batch.items.size for batch in batches])[:-1])
    dtype = np.min_scalar_type(used.size)
    return used, [
        replace(batch, items=items.astype(dtype, copy=False).reshape(batch.items.shape))
        for batch, items in zip(batches, codes, strict=True)
    ]


def to_pair_codes(batch: ListBatch, item_count: int) -> ListBatch:
    """Replace each item code by segment code × `item_count` + item code."""
    if batch.segments is None:
        return batch
    return replace(
        batch, items=batch.items + batch.segments.astype(np.int64) * item_count, segments=None
    )


def concatenate_by_shape(batches: Iterable[ListBatch]) -> list[ListBatch]:
    by_shape = defaultdict(list)
    for batch in batches:
        by_shape[(batch.length, batch.depth, batch.side, *batch.arrays)].append(batch)
    return list(map(_concatenate_batches, by_shape.values()))


def split_by_bucket(
    routed: Iterable[tuple[ListBatch, Ints]],
) -> Iterable[tuple[int, list[ListBatch]]]:
    """Regroup batches by the bucket that comes with each of their lists."""
    by_bucket = defaultdict(list)
    for batch, buckets in routed:
        for bucket, lists in group_indices(buckets):
            is_whole = lists.size == batch.list_count
            by_bucket[bucket].append(batch if is_whole else batch.select_lists(lists))
    return by_bucket.items()


def merge_duplicates(batch: ListBatch) -> ListBatch:
    """Replace the copies of a list by a count, if there are enough of them to pay."""
    if batch.length == 2 and set(batch.arrays) <= {"items", *WEIGHT_FIELDS}:
        span = int(batch.items.max()) + 1
        if span**2 <= 2 * batch.list_count:  # so few items that counting all pairs is fastest
            weights = _sum_weights(batch.items[0].astype(np.intp) * span + batch.items[1], batch)
            used = np.flatnonzero(weights["counts"])
            weights = {name: values[used] for name, values in weights.items()}
            return replace(batch, items=np.stack(np.divmod(used, span)), **weights)
    sample = batch.select_lists(slice(None, None, max(1, batch.list_count // SAMPLE_LISTS)))
    if factorize(hash_lists(sample))[1].size > MAX_DISTINCT_SHARE * sample.list_count:
        return batch
    return deduplicate_lists(batch)


def deduplicate_lists(batch: ListBatch) -> ListBatch:
    codes = factorize(hash_lists(batch))[0]
    return replace(batch.select_lists(find_first_indices(codes)), **_sum_weights(codes, batch))


def build_block(batches: Iterable[ListBatch], pair_count: int) -> Block:
    """Build one block from batches that index all the pairs of a group."""
    used, compact = compact_items(list(map(merge_duplicates, concatenate_by_shape(batches))))
    return Block.from_batches(compact, pair_count, used.astype(np.int32))


def hash_lists(batch: ListBatch) -> Ints:
    """Return 64 bits per list. Two different lists of a block collide once in about 10⁷ blocks."""
    arrays = [array for name, array in batch.arrays.items() if name not in WEIGHT_FIELDS]
    rows = [row for array in arrays for row in array.reshape(-1, batch.list_count)]
    hashes = np.zeros(batch.list_count, np.uint64)
    for row, factor in zip(rows, hash_integers(np.arange(len(rows))) | np.uint64(1), strict=True):
        # Cast to an integer, a price of 1.2 would equal one of 1.7.
        bits = hash_integers(row.astype(float).view(np.uint64)) if row.dtype.kind == "f" else row
        hashes += np.multiply(bits, factor, dtype=np.uint64, casting="unsafe")
    return hashes


def _concatenate_batches(batches: list[ListBatch]) -> ListBatch:
    if len(batches) == 1:
        return batches[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches], axis=-1)
        for name in batches[0].arrays
    }
    return replace(batches[0], **arrays)


def _sum_weights(codes: Ints, batch: ListBatch) -> dict[str, Any]:
    """By code. A merged list has the mean weight factor of its copies."""
    counts: Floats = np.bincount(codes, batch.counts).astype(np.float64)
    sums = {"counts": counts}
    if batch.weight_factors is not None:
        sums["weight_factors"] = np.bincount(codes, batch.weights) / np.where(counts, counts, 1)
    if batch.row_counts is not None:
        sums["row_counts"] = np.bincount(codes, batch.row_counts)
    return sums
