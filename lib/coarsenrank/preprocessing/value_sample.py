"""A sample of one covariate's values, from which outliers and outcome leakage are recognized."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.accumulators import DistinctCountSketch
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.hashing import hash_integers


@dataclass(frozen=True)
class ValueSample:
    """The distinct (pair, value) combinations with the least hashes, whatever the partitioning.

    Attributes:
        values: NaN for a null.
        wins, losses: the entries with that combination that were chosen, and were not. A weight
            does not make a row count more than once.
    """

    hashes: Ints
    values: Floats
    wins: Floats
    losses: Floats

    @classmethod
    def from_batches(
        cls, batches: Sequence[ListBatch], pair_hashes: Sequence[Ints], columns: Sequence[Floats]
    ) -> ValueSample:
        """`pair_hashes` and `columns` have the shape of each batch's items."""
        sample = cls(np.empty(0, np.uint64), *np.empty((3, 0)))
        for batch, pairs, values in zip(batches, pair_hashes, columns, strict=True):
            # A draw has no winner and no loser.
            if batch.depth < batch.length:
                hashes = hash_integers(pairs + hash_integers(values.view(np.uint64)))
                ranks, lists = np.nonzero(hashes <= _find_max_hash(hashes.ravel()))
                counts, is_winner = batch.observations[lists].clip(max=1), ranks < batch.depth
                outcomes = counts * is_winner, counts * ~is_winner
                sample += cls(hashes[ranks, lists], values[ranks, lists], *outcomes)
        return sample

    def __add__(self, other: ValueSample) -> ValueSample:
        hashes, values, *counts = map(np.append, vars(self).values(), vars(other).values())
        hashes, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
        columns = hashes, values[firsts], *(np.bincount(codes, one) for one in counts)
        return ValueSample(*(column[: DistinctCountSketch.CAPACITY] for column in columns))


def _find_max_hash(hashes: Ints) -> Ints:
    return DistinctCountSketch.from_hashes(hashes).hashes[-1]
