"""Sums and means over groups of rows, such as connected components and segments."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csc_matrix

from coarsenrank.numerics.arrays import TINY, Floats, Ints, find_run_starts

# `np.add.reduceat` beats `np.bincount` from this mean length of a run of equal codes.
MIN_RUN_LENGTH = 24


class Grouping:
    """A partition of rows. Values have shape (row_count,) or (row_count, column_count).

    Attributes:
        codes: each row's group, from 0.
    """

    def __init__(self, codes: Ints) -> None:
        self.codes = codes.astype(np.intp, copy=False)
        self.count = int(codes.max()) + 1

    def sum_groups(self, values: Floats) -> Floats:
        """Return one row for each group."""
        if self.count == 1:
            return np.einsum("i...->...", values)[None]
        if values.size > self.codes.size:
            return self._membership @ values
        if (starts := self._run_starts) is None:
            sums = np.bincount(self.codes, values.ravel(), self.count)
        else:
            by_run = np.add.reduceat(values.ravel(), starts, dtype=float)
            sums = np.bincount(self.codes[starts], by_run, self.count)
        return sums.reshape(-1, *values.shape[1:])

    def expand_rows(self, by_group: Floats) -> Floats:
        """Return each row's group's value, in a shape that broadcasts against the rows."""
        return by_group if self.count == 1 else by_group.take(self.codes, axis=0, mode="clip")

    def compute_totals(self, values: Floats) -> Floats:
        """Return, for each row, the sum over its group."""
        return self.expand_rows(self.sum_groups(values))

    def compute_means(self, values: Floats, weights: Floats | None = None) -> Floats:
        """Return, for each row, the mean over its group; 0 in a group without weight."""
        if weights is None:
            return self.expand_rows((self.sum_groups(values).T / self.sizes).T)
        totals = self.sum_groups(weights).clip(min=TINY)
        return self.expand_rows(self.sum_groups(values * weights) / totals)

    def compute_finite_means(self, values: Floats) -> Floats:
        """Return, for each group, the mean of its finite values, or 0."""
        is_finite = np.isfinite(values)
        if is_finite.all():
            return self.sum_groups(values) / self.sizes
        counts = self.sum_groups(is_finite.astype(float)).clip(min=1)
        return self.sum_groups(np.where(is_finite, values, 0)) / counts

    def compute_shares(self, weights: Floats) -> Floats:
        """Return each row's share of its group's weight."""
        return weights / self.expand_rows(self.sum_groups(weights).clip(min=TINY))

    def compute_maxima(self, values: Floats) -> Floats:
        """Return, for each group, its greatest value."""
        return compute_extremes(np.maximum, self.codes, values, self.count)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes).clip(min=1)

    @cached_property
    def _run_starts(self) -> Ints | None:
        if MIN_RUN_LENGTH * self.count > self.codes.size:
            return None
        starts = find_run_starts(self.codes)
        return starts if MIN_RUN_LENGTH * starts.size <= self.codes.size else None

    @cached_property
    def _membership(self) -> csc_matrix:
        size = self.codes.size
        return csc_matrix((np.ones(size), self.codes, np.arange(size + 1)), (self.count, size))


def compute_extremes(extreme: np.ufunc, codes: Ints, values: Floats, size: int) -> Floats:
    """Return `np.minimum` or `np.maximum` of `values` by code; infinite for an unused code."""
    result = np.full(size, np.inf if extreme is np.minimum else -np.inf)
    extreme.at(result, codes, values)
    return result
