"""The indexes that the driver holds: of all items, and of the pairs of shared segments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.values import factorize, find_first_indices
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.grouping import compute_extremes
from coarsenrank.preprocessing.batches import compact_items, to_pair_codes
from coarsenrank.preprocessing.encoding import EncodedBatch, hash_pairs
from coarsenrank.preprocessing.partitioning import ITEMS, PAIRS, build_size_error
from coarsenrank.preprocessing.times import find_first_seen_times


class KeyLookup(NamedTuple):
    """From a label's hash to its index. It is all that executors need of an index."""

    sorted_keys: Ints
    indices: Ints

    def find_indices(self, keys: Ints) -> Ints:
        order, found = np.argsort(keys), np.empty(keys.size, np.int32)  # in order is much faster
        found[order] = self.indices[np.searchsorted(self.sorted_keys, keys[order])]
        return found


class LabelIndex(NamedTuple):
    """Distinct labels.

    Attributes:
        labels: the column item and, for pairs, segment.
        first_seen_times: infinite if unknown. None without times.
    """

    labels: pa.Table
    keys: Ints
    first_seen_times: Floats | None

    def select_rows(self, rows: Ints) -> LabelIndex:
        times = None if self.first_seen_times is None else self.first_seen_times[rows]
        return LabelIndex(self.labels.take(rows), self.keys[rows], times)

    def build_lookup(self) -> KeyLookup:
        order = np.argsort(self.keys).astype(np.int32)
        return KeyLookup(self.keys[order], order)


@dataclass
class LabelSet:
    """The labels of some batches. It deduplicates as it grows, so memory follows the labels."""

    parts: list[LabelIndex]
    max_size: int

    @classmethod
    def from_items(cls, encoded: EncodedBatch, max_size: int) -> LabelSet:
        items, times = encoded.items, _find_times(encoded.batches, encoded.items.keys.size)
        return cls([LabelIndex(pa.table({"item": items.labels}), items.keys, times)], max_size)

    @classmethod
    def from_pairs(cls, encoded: EncodedBatch, max_size: int) -> LabelSet:
        if encoded.segments is None:
            return cls.from_items(encoded, max_size)
        segments, items, keys, batches = index_pairs(encoded)
        labels = {"item": encoded.items.labels.take(items)}
        labels["segment"] = encoded.segments.labels.take(segments)
        return cls([LabelIndex(pa.table(labels), keys, _find_times(batches, keys.size))], max_size)

    def __add__(self, other: LabelSet) -> LabelSet:
        self.parts += other.parts
        if sum(part.keys.size for part in self.parts) > 3 * self.parts[0].keys.size:
            self._deduplicate_labels()
        return self

    def build_index(self) -> LabelIndex:
        """Sorted by segment and item, so that the numbering does not depend on the row order."""
        index = self._deduplicate_labels()
        order = [(name, "ascending") for name in index.labels.column_names[::-1]]
        return index.select_rows(pc.sort_indices(index.labels, order).to_numpy())

    def _deduplicate_labels(self) -> LabelIndex:
        parts = [part for part in self.parts if part.keys.size] or self.parts[:1]
        index = parts[0]
        if len(parts) > 1:
            tables, keys, times = zip(*parts, strict=True)
            codes, distinct = factorize(np.concatenate(keys))
            firsts = None
            if times[0] is not None:
                firsts = compute_extremes(np.minimum, codes, np.concatenate(times), distinct.size)
            labels = pa.concat_tables(tables).take(find_first_indices(codes)).combine_chunks()
            index = LabelIndex(labels, distinct, firsts)
        if index.keys.size > self.max_size:
            kind = PAIRS if "segment" in index.labels.column_names else ITEMS
            raise build_size_error(f"at least {index.keys.size:,} {kind}", self.max_size)
        self.parts = [index]
        return index


def index_pairs(encoded: EncodedBatch) -> tuple[Ints, Ints, Ints, list[ListBatch]]:
    """Return each distinct pair's segment code, item code and key, and batches that index them."""
    item_count = max(1, encoded.items.keys.size)
    used, batches = compact_items([to_pair_codes(batch, item_count) for batch in encoded.batches])
    segments, items = np.divmod(used, item_count)
    keys = hash_pairs(
        encoded.items.keys[items], encoded.segments and encoded.segments.keys[segments]
    )
    return segments, items, keys, batches


def _find_times(batches: list[ListBatch], size: int) -> Floats | None:
    has_times = batches and batches[0].times is not None
    return find_first_seen_times(batches, size) if has_times else None
