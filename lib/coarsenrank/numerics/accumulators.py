"""Partial results that merge by addition, which is how every aggregation combines them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coarsenrank.numerics.arrays import Floats, Ints


def merge_sums(first: Any, second: Any) -> Any:
    """Return `first + second`, by field in tuples. None is the identity; `first` may change."""
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, tuple):
        return first + second
    return getattr(type(first), "_make", tuple)(map(merge_sums, first, second))


@dataclass
class ScatterAddAccumulator:
    """Sums of shape (row_count, size), by index.

    Each `np.bincount` costs O(size) on top of its input, so small additions are buffered.
    """

    size: int
    row_count: int = 1
    dense: Floats | None = None
    pending: list[list[Floats]] = field(default_factory=list)
    pending_count: int = 0

    def add_values(self, indices: Ints, *rows: Floats | float) -> ScatterAddAccumulator:
        """Each of `rows` is broadcast to the shape of `indices`, and must not change later."""
        shape = indices.shape
        expanded = (row if np.shape(row) == shape else np.broadcast_to(row, shape) for row in rows)
        self.pending.append(list(map(np.ravel, (indices, *expanded))))
        self.pending_count += indices.size
        if 2 * self.pending_count >= self.size:
            self.flush()
        return self

    def __add__(self, other: ScatterAddAccumulator) -> ScatterAddAccumulator:
        self.dense = merge_sums(self.dense, other.dense)
        for indices, *rows in other.pending:
            self.add_values(indices, *rows)
        return self

    def to_array(self) -> Floats:
        self.flush()
        return np.zeros((self.row_count, self.size)) if self.dense is None else self.dense

    def flush(self) -> None:
        if not self.pending:
            return
        indices, *rows = (
            np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            for arrays in zip(*self.pending, strict=True)
        )
        if self.dense is None:
            self.dense = np.zeros((self.row_count, self.size))
        indices = indices.astype(np.intp, copy=False)
        for total, row in zip(self.dense, rows, strict=True):
            total += np.bincount(indices, row, self.size)
        self.pending, self.pending_count = [], 0


@dataclass(frozen=True)
class Minimum:
    """A number or an array that merges by `np.minimum`."""

    value: Any

    def __add__(self, other: Minimum) -> Minimum:
        return Minimum(np.minimum(self.value, other.value))


@dataclass(frozen=True)
class First:
    """A value that all partial results agree on."""

    value: Any

    def __add__(self, other: First) -> First:
        return self


@dataclass(frozen=True)
class BottomSample:
    """The rows with the `capacity` least priorities, in ascending order.

    With hashes as priorities it is a uniform sample that does not depend on the partitioning.
    `rows` has shape (column_count, row_count).
    """

    priorities: Ints
    rows: Floats
    capacity: int

    @classmethod
    def from_rows(cls, priorities: Ints, rows: Floats, capacity: int) -> BottomSample:
        kept = np.arange(priorities.size)
        if kept.size > capacity:
            kept = np.argpartition(priorities, capacity)[:capacity]
        kept = kept[np.argsort(priorities[kept], kind="stable")]
        return cls(priorities[kept], rows[:, kept], capacity)

    def __add__(self, other: BottomSample) -> BottomSample:
        priorities = np.append(self.priorities, other.priorities)
        return self.from_rows(priorities, np.hstack([self.rows, other.rows]), self.capacity)


@dataclass(frozen=True)
class DistinctCountSketch:
    """The `CAPACITY` least distinct 64-bit hashes (KMV). Its standard error is about 1.6%."""

    hashes: Ints

    CAPACITY = 4096

    @classmethod
    def from_hashes(cls, hashes: Ints) -> DistinctCountSketch:
        hashes = np.sort(hashes)
        is_first = np.append(True, hashes[1:] != hashes[:-1])[: hashes.size]
        return cls(hashes[is_first][: cls.CAPACITY].copy())

    def __add__(self, other: DistinctCountSketch) -> DistinctCountSketch:
        return self.from_hashes(np.append(self.hashes, other.hashes))

    def estimate_count(self) -> float:
        if self.hashes.size < self.CAPACITY:
            return self.hashes.size
        return self.CAPACITY * 2.0**64 / float(self.hashes[-1])
