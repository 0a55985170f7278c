"""What the driver must know of the whole log before its lists can be grouped. It takes one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.lists import NO_POSITION
from coarsenrank.numerics.accumulators import DistinctCountSketch
from coarsenrank.numerics.arrays import TINY, Floats, Ints
from coarsenrank.preprocessing.covariates import ColumnStatistics
from coarsenrank.preprocessing.encoding import EncodedBatch, RowCounts
from coarsenrank.preprocessing.index import LabelSet
from coarsenrank.preprocessing.partitioning import SHARED, SegmentPartitioner
from coarsenrank.preprocessing.times import TrafficHistogram
from coarsenrank.preprocessing.users import count_user_loads


@dataclass(frozen=True)
class PositionCounts:
    """By position code, the weight of its entries and its share of the lists' winners.

    `lengths` is the weight of the lists by their length.
    """

    appearances: Floats
    wins: Floats
    lengths: Floats

    @classmethod
    def from_encoded(cls, encoded: EncodedBatch) -> PositionCounts:
        positioned = [batch for batch in encoded.batches if batch.position_codes is not None]
        size = max((int(np.max(batch.position_codes)) for batch in positioned), default=0) + 1  # type: ignore[arg-type]
        appearances, wins = np.zeros((2, size))
        lengths = np.zeros(max((batch.length for batch in positioned), default=0) + 1)
        for batch in (batch for batch in positioned if batch.has_preference):
            codes = np.asarray(batch.position_codes)
            weights = np.tile(batch.weights, batch.length) if batch.is_weighted else None
            appearances += np.bincount(codes.ravel(), weights, size)
            winner_weights = np.tile(batch.weights / batch.depth, batch.depth)
            wins += np.bincount(codes[: batch.depth].ravel(), winner_weights, size)
            lengths[batch.length] += batch.weights.sum()
        return cls(appearances, wins, lengths)

    def __add__(self, other: PositionCounts) -> PositionCounts:
        return PositionCounts(*map(_add_padded, vars(self).values(), vars(other).values()))

    @property
    def size(self) -> int:
        return self.appearances.size

    @property
    def used_codes(self) -> Ints:
        """Those of the positions in lists with a preference, top first."""
        used = np.flatnonzero(self.appearances)
        return used[used != NO_POSITION]

    @property
    def offset(self) -> float:
        """What to add to a position so that the top one is 1. A rare 0 adds almost nothing."""
        at_zero, at_one = np.pad(self.appearances, (0, 2))[1:3]
        return float(at_zero / max(at_zero, at_one, TINY))

    @property
    def log_positions(self) -> Floats:
        """By position code."""
        return np.log(np.maximum(np.arange(self.size) - 1 + self.offset, 1))


class LogSummary(NamedTuple):
    """Sums over the encoded batches.

    Attributes:
        observations: the weight of the lists with a preference.
        shared_pairs: None in a log without segments, whose pairs are its items.
        user_loads: entries by hash cell of the user. None without users.
    """

    row_counts: RowCounts
    observations: float
    items: LabelSet
    shared_pairs: LabelSet | None
    segments: DistinctCountSketch | None
    positions: PositionCounts
    traffic: TrafficHistogram | None
    controls: tuple[ColumnStatistics, ...]
    user_loads: Floats | None


def summarize_batch(
    partitioner: SegmentPartitioner, max_items: int, encoded: EncodedBatch
) -> LogSummary:
    shared_pairs = segments = None
    if encoded.segments is not None:
        codes = [np.asarray(batch.segments) for batch in encoded.batches]
        used = np.unique(np.concatenate([np.empty(0, np.intp), *codes]))
        segments = DistinctCountSketch.from_hashes(encoded.segments.keys[used])
        if partitioner.shared_entry_count:
            shared_pairs = LabelSet.from_pairs(select_shared(partitioner, encoded), max_items)
    dated = [batch for batch in encoded.batches if batch.times is not None]
    return LogSummary(
        encoded.row_counts,
        float(sum(batch.weights.sum() for batch in encoded.preferences)),
        LabelSet.from_items(encoded, max_items),
        shared_pairs,
        segments,
        PositionCounts.from_encoded(encoded),
        TrafficHistogram.from_batches(dated) if dated else None,
        encoded.controls,
        count_user_loads(encoded),
    )


def _add_padded(first: Floats, second: Floats) -> Floats:
    size = max(first.size, second.size)
    return np.pad(first, (0, size - first.size)) + np.pad(second, (0, size - second.size))


def select_shared(partitioner: SegmentPartitioner, encoded: EncodedBatch) -> EncodedBatch:
    """Return only the lists of shared segments."""
    if not partitioner.bucket_count:
        return encoded
    selections = (np.flatnonzero(buckets == SHARED) for buckets in partitioner.route_lists(encoded))
    pairs = zip(encoded.batches, selections, strict=True)
    return replace(encoded, batches=[b.select_lists(lists) for b, lists in pairs if lists.size])
