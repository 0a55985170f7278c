"""Rank breaking: lists become all the comparisons of two items that they imply.

Each item that wins a stage beats every item below its tier. Two items of one tier draw, which is
half a win each. The unordered tail gives no comparisons within itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.models.base import Estimate
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing.encoding import BATCH_ENTRIES
from coarsenrank.preprocessing.segment_groups import GroupCollection
from coarsenrank.preprocessing.statistics import count_block
from coarsenrank.preprocessing.training_data import TrainingData

# A full ranking of 1,000 items stays just below this.
MAX_PAIRS_PER_LIST = 500_000
# A log may exceed MAX_PAIRS only while its pairs are in proportion to its size.
MAX_PAIRS, MAX_PAIRS_PER_ENTRY = 100_000_000, 10
ALTERNATIVE = "CoarsenPL and CoarsenRank take lists whole"


class PairCount(NamedTuple):
    """`weighted_count` is `pair_count` with each weight above 1 taken as that many rows."""

    list_count: int
    pair_count: int
    weighted_count: float


def fit_as_pairs(fit: Callable[[TrainingData], Estimate], data: TrainingData) -> Estimate:
    group = data.shared_group
    list_count, pair_count, _ = group.blocks.aggregate(count_pairs)
    if pair_count == list_count:
        return fit(data)
    if pair_count > (limit := max(MAX_PAIRS, MAX_PAIRS_PER_ENTRY * group.statistics.entry_count)):
        raise DataError(
            f"the lists would break into {pair_count:,} pairs, and the limit is {limit:,}; "
            f"{ALTERNATIVE}"
        )
    estimate = fit(replace_blocks(replace(data, sides=()), group.blocks.flat_map(break_block)))
    if not data.settings.intervals:
        return estimate
    warning = "Pairs from one list were taken as independent, so the intervals are too narrow."
    return replace(estimate, warnings=[*estimate.warnings, warning])


def replace_blocks(data: TrainingData, blocks: PartitionedCollection[Block]) -> TrainingData:
    """Return the log in another form. The paper's N still counts the original lists."""
    group, blocks = data.shared_group, blocks.persist()
    counts = blocks.aggregate(partial(count_block, group.pairs.segments, []))
    statistics = counts.to_statistics(group.pairs.segments)
    statistics = replace(statistics, observations=group.statistics.observations)
    return data.with_groups(
        GroupCollection(None, replace(group, blocks=blocks, statistics=statistics))
    )


def count_pairs(block: Block) -> PairCount:
    counts = []
    for batch in block.batches:
        each = batch.depth * batch.length - batch.depth * (batch.depth + 1) // 2
        if each > MAX_PAIRS_PER_LIST:
            raise DataError(
                f"a list of {batch.length:,} items would break into {each:,} pairs, and the "
                f"limit is {MAX_PAIRS_PER_LIST:,}; {ALTERNATIVE}"
            )
        row_count = float(batch.weights.clip(min=1).sum())
        counts.append((batch.list_count, each * batch.list_count, each * row_count))
    return PairCount(*map(sum, zip(*counts, strict=True)))


def break_lists(batch: ListBatch) -> Iterator[ListBatch]:
    """Yield batches of wins, each small enough for a block. They keep their weights and users."""
    ranks = np.stack(np.triu_indices(batch.depth, 1, batch.length))
    width = max(1, BATCH_ENTRIES // (2 * ranks.size))
    for start in range(0, batch.list_count, width):
        yield from _build_wins(batch.select_lists(slice(start, start + width)), ranks)


def break_block(block: Block) -> Iterator[Block]:
    pending: list[ListBatch] = []
    for batch in block.batches:
        for pairs in map(_merge_pairs, break_lists(replace(batch, users=None))):
            if sum(one.items.size for one in (*pending, pairs)) > BATCH_ENTRIES:
                yield Block(pending, block.pair_count, block.pair_indices)
                pending = []
            pending.append(pairs)
    yield Block(pending, block.pair_count, block.pair_indices)


def _build_wins(batch: ListBatch, ranks: Ints) -> Iterator[ListBatch]:
    def select_sides(by_entry: Ints) -> Ints:
        return by_entry[ranks].reshape(2, -1)

    pairs = ListBatch(
        select_sides(batch.items),
        depth=1,
        position_codes=None if batch.position_codes is None else select_sides(batch.position_codes),
        counts=np.tile(batch.weights, ranks.shape[1]) if batch.is_weighted else None,
        users=None if batch.users is None else np.tile(batch.users, ranks.shape[1]),
    )
    if batch.tier_sizes is None:
        yield pairs
        return
    is_draw = np.equal(*select_sides(batch.find_tier_starts()))
    yield (pairs := replace(pairs, counts=pairs.weights / (1 + is_draw)))
    if (draws := pairs.select_lists(np.flatnonzero(is_draw))).list_count:
        codes = None if draws.position_codes is None else draws.position_codes[::-1]
        yield replace(draws, items=draws.items[::-1], position_codes=codes)


def _merge_pairs(pairs: ListBatch) -> ListBatch:
    """Among few items the same pairs recur, and become weights."""
    rows = [*pairs.items, *(() if pairs.position_codes is None else pairs.position_codes)]
    spans = [int(row.max()) + 1 for row in rows]
    if math.prod(spans) > pairs.list_count:
        return pairs
    weights = np.bincount(np.ravel_multi_index(rows, spans), pairs.counts).astype(np.float64)
    used = np.flatnonzero(weights)
    items, codes = np.split(np.array(np.unravel_index(used, spans), np.int32), [2])
    return ListBatch(items, 1, position_codes=codes if codes.size else None, counts=weights[used])
