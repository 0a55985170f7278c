"""A sample of a group's lists, on which Hessians and the comparison graph are measured.

Lists are drawn by a hash of their content, so the sample depends on neither the row order nor the
engine, and one more row changes at most a few of its lists. A small group is kept whole. Of a large
one, each pair keeps a few lists.

All copies of a list share a hash, so they are drawn together. A first pass therefore counts the
rows in each range of hashes, and a list with many copies is likelier to be drawn.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coarsenrank.execution.collection import PartitionedCollection, count_busy_workers
from coarsenrank.likelihood.lists import NO_POSITION, Block, ListBatch
from coarsenrank.numerics.accumulators import DistinctCountSketch, ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.hashing import hash_integers
from coarsenrank.preprocessing.batches import concatenate_by_shape, deduplicate_lists

# A pair keeps this many lists, and this many further edges to other pairs. Fewer would split a
# well-mixed comparison graph into components.
LISTS_PER_PAIR, EDGES_PER_PAIR = 3, 5
# A group with no more distinct entries is kept whole. Beyond, the share drawn falls quickly.
MAX_WHOLE_ENTRIES = 500_000
# The pairs share this many entries on top of that.
EXTRA_ENTRIES = 100_000
RANGE_BITS = 18
# Numeric controls are rounded to this many steps per standard deviation before they are hashed.
COVARIATE_STEPS = 100


@dataclass(frozen=True)
class ListSample:
    """Lists in this process, weighted to stand for all of the group's.

    Attributes:
        blocks: one for each thread.
        entry_count: the expected size.
        sampled_shares: by pair, the share of its lists that were drawn. None if all were.
        noise: how far from 1 sampling alone moves the eigenvalues of a Hessian that is scaled to
            a unit diagonal.
    """

    blocks: list[Block]
    entry_count: float
    sampled_shares: Floats | None = None
    noise: float = 0.0


class _HashCounts(NamedTuple):
    """Rows by pair and by range of hashes. A count below 1 is one row."""

    by_pair: ScatterAddAccumulator
    by_range: ScatterAddAccumulator
    lists: DistinctCountSketch


class _InclusionRule(NamedTuple):
    """A list's probability is `copies` of its range times its pairs' mean `rates`."""

    copies: Floats
    rates: Floats
    min_probability: float


@dataclass(frozen=True)
class _DrawnLists:
    """Many more than the expected entries means copies, which are then merged into counts."""

    batches: list[ListBatch]
    expected_entries: float

    def __add__(self, other: _DrawnLists) -> _DrawnLists:
        batches = self.batches + other.batches
        if sum(batch.items.size for batch in batches) >= 2 * self.expected_entries:
            counted = (replace(batch, counts=batch.observations) for batch in batches)
            batches = list(map(deduplicate_lists, concatenate_by_shape(counted)))
        return _DrawnLists(batches, self.expected_entries)


def draw_sample(blocks: PartitionedCollection[Block], keys: Ints, entry_count: int) -> ListSample:
    """`keys` are the pairs' hashes. It takes two passes, or one on a small group."""
    if 2 * entry_count <= MAX_WHOLE_ENTRIES:
        return ListSample(_build_blocks(blocks.aggregate(_list_batches), keys.size), entry_count)
    counts = blocks.aggregate(partial(_count_hashes, keys))
    by_pair, by_range = counts.by_pair.to_array()[0], counts.by_range.to_array()[0]
    list_count, pair_count = counts.lists.estimate_count(), np.count_nonzero(by_pair)
    length = by_pair.sum() / by_range.sum()
    lists_each = LISTS_PER_PAIR + EDGES_PER_PAIR / (length - 1) + EXTRA_ENTRIES / pair_count
    distinct_entries = list_count * length
    rule = _InclusionRule(
        copies=(by_range / (1 + list_count / by_range.size)).astype(np.float32),
        rates=(lists_each / by_pair.clip(min=1)).astype(np.float32),
        min_probability=min(1, MAX_WHOLE_ENTRIES / distinct_entries) ** 3,
    )
    size = np.clip(
        lists_each * pair_count, rule.min_probability * distinct_entries, distinct_entries
    )
    drawn = blocks.aggregate(partial(_draw_lists, keys, rule, size)).batches
    sampled = _count_rows(Block(drawn, keys.size)).to_array()[0]
    shares = np.divide(sampled, by_pair, out=np.ones(keys.size), where=by_pair > 0).clip(max=1)
    # The edge of the spectrum of random lists, for the share of each pair's that is left out.
    variance = (1 - shares).sum() / pair_count / max(size / pair_count, lists_each) / (length - 1)
    noise = float(2 * np.sqrt(variance) + variance * (length - 2))
    return ListSample(_build_blocks(drawn, keys.size), size, shares, noise)


def subtract_noise(gaps: Floats, noise: float) -> Floats:
    """Return eigenvalues' gaps from 1 without what sampling explains. A gap of 1 stays 1."""
    return np.sign(gaps) * (np.abs(gaps) - noise).clip(min=0) / (1 - noise)


def _list_batches(block: Block) -> list[ListBatch]:
    return [_detach_batch(block, batch) for batch in block.batches]


def _detach_batch(block: Block, batch: ListBatch) -> ListBatch:
    items = block.to_group_indices(batch.items)
    return replace(batch, items=items, users=None, funnel_depths=None, days=None)


def _count_rows(block: Block) -> ScatterAddAccumulator:
    return block.sum_by_pair(1, lambda chunk: [chunk.observations.clip(min=1)])


def _count_hashes(keys: Ints, block: Block) -> _HashCounts:
    by_range, all_hashes = ScatterAddAccumulator(2**RANGE_BITS), []
    for chunk, hashes in _hash_chunks(block, keys):
        by_range.add_values(_to_ranges(hashes), chunk.observations.clip(min=1))
        all_hashes.append(hashes)
    sketch = DistinctCountSketch.from_hashes(np.concatenate([np.empty(0, np.uint64), *all_hashes]))
    return _HashCounts(_count_rows(block), by_range, sketch)


def _draw_lists(keys: Ints, rule: _InclusionRule, size: float, block: Block) -> _DrawnLists:
    rates, drawn = block.gather_values(rule.rates), []
    for chunk, hashes in _hash_chunks(block, keys):
        # Summed in double precision, so that the order of tied items has no effect.
        probabilities = rates.take(chunk.items).mean(axis=0, dtype=float)
        probabilities *= rule.copies[_to_ranges(hashes)]
        probabilities = probabilities.clip(rule.min_probability, 1)
        if (lists := np.flatnonzero(hashes.astype(np.uint32) < probabilities * 2.0**32)).size:
            batch = _detach_batch(block, chunk.select_lists(lists))
            drawn.append(batch.scale_weights((1 / probabilities[lists]).astype(np.float32)))
    return _DrawnLists([], size) + _DrawnLists(drawn, size)


def _hash_chunks(block: Block, keys: Ints) -> Iterator[tuple[ListBatch, Ints]]:
    """Yield each chunk with a hash per list that ignores the order of tied items."""
    pair_hashes = hash_integers(block.gather_values(keys))
    for chunk in block.iterate_chunks():
        entries = pair_hashes.take(chunk.items)
        if chunk.position_codes is not None:
            factors = hash_integers(np.arange(int(chunk.position_codes.max()) + 1)) | np.uint64(1)
            factors[NO_POSITION] = 1
            entries *= factors.take(chunk.position_codes)
        for column in _iterate_controls(chunk):
            entries = hash_integers(entries + column.astype(np.uint64))
        shape = chunk if chunk.tier_sizes is not None else chunk.select_lists(slice(1))
        entries *= hash_integers(~shape.find_tier_starts()) | np.uint64(1)
        yield chunk, hash_integers(entries.sum(axis=0))


def _iterate_controls(batch: ListBatch) -> Iterator[Ints]:
    if batch.covariates is not None:
        weights = np.sqrt(np.arange(2, len(batch.covariates) + 2)) * COVARIATE_STEPS
        yield np.rint(np.einsum("k,kij->ij", weights, batch.covariates)).astype(np.int64)
    yield from () if batch.category_codes is None else batch.category_codes
    yield from () if batch.age_bins is None else [batch.age_bins]


def _to_ranges(hashes: Ints) -> Ints:
    return (hashes >> np.uint64(64 - RANGE_BITS)).view(np.int64)


def _build_blocks(batches: list[ListBatch], pair_count: int) -> list[Block]:
    entry_count = sum(batch.items.size for batch in batches)
    if entry_count < MAX_WHOLE_ENTRIES:
        batches = concatenate_by_shape(batches)
    count = count_busy_workers(entry_count, pa.cpu_count())

    def select_share(batch: ListBatch, index: int) -> ListBatch:
        size = batch.list_count
        return batch.select_lists(slice(size * index // count, size * (index + 1) // count))

    return [Block([select_share(b, index) for b in batches], pair_count) for index in range(count)]
