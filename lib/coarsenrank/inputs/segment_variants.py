"""Counts the segments that `layout.normalize_segments` would merge, such as `TEA` and `tea`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.segments import normalize_labels
from coarsenrank.inputs.values import hash_labels, is_text
from coarsenrank.numerics.arrays import Ints

# The count is exact up to this many distinct labels.
SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class SegmentVariants:
    """A mergeable sample of labels, by the hash of their normalized form.

    All variants of a segment are thus sampled together, in whichever partitions they are.

    Attributes:
        hashes: of shape (2, labels): of the normalized label, ascending, and of the label.
    """

    hashes: Ints = field(default_factory=lambda: np.empty((2, 0), np.uint64))

    @classmethod
    def from_labels(cls, labels: pa.Array | None) -> SegmentVariants:
        if labels is None or not is_text(labels.type):
            return cls()
        return cls._sample_hashes(
            np.array([hash_labels(normalize_labels(labels)), hash_labels(labels)])
        )

    def __add__(self, other: SegmentVariants) -> SegmentVariants:
        return self._sample_hashes(np.hstack([self.hashes, other.hashes]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SegmentVariants) and np.array_equal(self.hashes, other.hashes)

    def list_warnings(self) -> Iterator[str]:
        keys = self.hashes[0]
        if not (count := np.count_nonzero(keys[1:] == keys[:-1])):
            return
        amount = f"{count:,}"
        if keys.size == SAMPLE_SIZE:
            amount = f"about {count * 2.0**64 / float(keys[-1]):,.0f}"
        yield (
            "Segments that differ from another only in case, whitespace or Unicode form were "
            f"ranked separately: {amount}. Set layout.normalize_segments=true to merge them."
        )

    @classmethod
    def _sample_hashes(cls, hashes: Ints) -> SegmentVariants:
        hashes = hashes[:, np.unique(hashes[1], return_index=True)[1]]
        return cls(hashes[:, np.argsort(hashes[0], kind="stable")[:SAMPLE_SIZE]])


def count_unmatched_variants(requested: pa.Array, fitted: pa.Array) -> int:
    """Count the `requested` labels that match one of `fitted` only after normalization."""
    if not (is_text(requested.type) and is_text(fitted.type)):
        return 0
    requested = requested.cast(fitted.type)
    if not len(unmatched := requested.filter(pc.invert(pc.is_in(requested, fitted)))):
        return 0
    return pc.sum(pc.is_in(normalize_labels(unmatched), normalize_labels(fitted))).as_py()
