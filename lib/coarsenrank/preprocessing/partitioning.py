"""Which segments are local, and to which bucket of the shuffle each belongs.

Segments are hashed into cells, whose loads every batch can count without knowing the others. A cell
that is too heavy for one partition holds an oversized segment, and all its segments are shared.
That costs the driver a few more scores and changes no result.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.execution.collection import count_partitions
from coarsenrank.numerics.accumulators import DistinctCountSketch
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.hashing import assign_buckets
from coarsenrank.preprocessing.encoding import EncodedBatch, hash_pairs

CELL_COUNT = 65_536
# A bucket holds about this many entries, plus at most one more cell of at most as many.
BUCKET_ENTRIES = 1_000_000
SHARED = -1
# In one process a pass is free of overhead, and a log up to this size is quicker as one group.
MAX_UNPARTITIONED_ENTRIES = 500_000
# The Hessian in the shared effects is estimated from segments of about this many entries in all.
# None of them stands for more than the given share of the log.
SAMPLE_ENTRIES, MAX_REPRESENTED_SHARE = 1_000_000, 0.004
# Three standard errors of the sketch.
ESTIMATE_MARGIN = 1.05
ITEMS, PAIRS = "distinct items", "(segment, item) scores"


class SourceSummary(NamedTuple):
    """What the first scan learns.

    Attributes:
        segment_loads: entries by cell. None without segments.
        pairs: only if all segments are to be shared.
    """

    entry_count: int
    segment_loads: Floats | None
    items: DistinctCountSketch
    pairs: DistinctCountSketch | None = None

    @classmethod
    def from_encoded(cls, encoded: EncodedBatch, with_pairs: bool = False) -> SourceSummary:
        loads = pairs = None
        if encoded.segments is not None:
            loads = np.zeros(CELL_COUNT)
            for batch in encoded.batches:
                loads += count_cell_loads(encoded.segments.keys[batch.segments], batch.length)
            if with_pairs:
                items, segments = encoded.items.keys, encoded.segments.keys
                keys = (hash_pairs(items[b.items], segments[b.segments]) for b in encoded.batches)
                pairs = DistinctCountSketch.from_hashes(
                    np.concatenate([items[:0], *keys], axis=None)
                )
        entry_count = sum(batch.items.size for batch in encoded.batches)
        return cls(entry_count, loads, DistinctCountSketch.from_hashes(encoded.items.keys), pairs)

    def check_score_count(self, max_items: int) -> None:
        for sketch, kind in ((self.items, ITEMS), (self.pairs, PAIRS)):
            if sketch and (count := sketch.estimate_count()) > ESTIMATE_MARGIN * max_items:
                raise build_size_error(f"about {count:,.0f} {kind}", max_items)


@dataclass(frozen=True)
class SegmentPartitioner:
    """`buckets` gives each cell's bucket, from 0 to `bucket_count` − 1, or SHARED."""

    buckets: Ints
    bucket_count: int
    shared_entry_count: int
    local_entry_count: int = 0

    @classmethod
    def from_summary(
        cls, summary: SourceSummary, worker_count: int, share_all: bool
    ) -> SegmentPartitioner:
        """A log with one segment has no local parameters."""
        loads = summary.segment_loads
        if share_all or loads is None or np.count_nonzero(loads) < 2:
            return cls(np.full(CELL_COUNT, SHARED, np.int8), 0, summary.entry_count)
        is_shared = loads > max(BUCKET_ENTRIES, 4 * loads.mean())
        local_loads = np.where(is_shared, 0, loads)
        total = int(local_loads.sum())
        count = count_partitions(total, worker_count, BUCKET_ENTRIES) if total else 0
        middles = (np.cumsum(local_loads) - local_loads / 2) / (total + 1)
        buckets = np.where(is_shared, SHARED, middles * count).astype(np.int32)
        return cls(buckets, count, int(loads[is_shared].sum()), total)

    def get_buckets(self, segment_keys: Ints) -> Ints:
        return self.buckets[assign_buckets(segment_keys, CELL_COUNT)]

    def draw_sample_weights(self, segment_keys: Ints, entry_counts: Ints) -> Ints:
        """Return Horvitz-Thompson weights of local segments: 0 if not drawn, else a power of 4."""
        total = self.local_entry_count
        limits = np.minimum(total / SAMPLE_ENTRIES, MAX_REPRESENTED_SHARE * total / entry_counts)
        weights = 4 ** (np.log2(limits.clip(min=1)) // 2).astype(np.int64)
        return weights * ((segment_keys >> np.uint64(32)).astype(np.int64) % weights == 0)

    def route_lists(self, encoded: EncodedBatch) -> list[Ints]:
        """Return, for each batch, the bucket of each list."""
        if encoded.segments is None:
            return [np.full(batch.list_count, SHARED, np.int8) for batch in encoded.batches]
        buckets = self.get_buckets(encoded.segments.keys)
        return [buckets[batch.segments] for batch in encoded.batches]


def count_cell_loads(keys: Ints, entry_counts: Floats | int) -> Floats:
    loads = np.broadcast_to(entry_counts, keys.shape)
    return np.bincount(assign_buckets(keys, CELL_COUNT), loads, CELL_COUNT)


def build_size_error(found: str, max_items: int) -> DataError:
    return DataError(
        f"the driver would hold {found}, more than settings.max_items = {max_items:,}. Check the "
        "item and segment columns, or raise settings.max_items and the driver's memory"
    )
