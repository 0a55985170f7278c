"""The likelihood as a function of the scores alone, for a solver that evaluates it many times.

Nearly all lists of a click log have one stage. With the impression-level effects fixed, they form
a sparse matrix M of shape (list_count, pair_count) that holds exp(offset) for each entry, and

    η = M λ,    gradient = W − λ ∘ M′(w/η),    information = λ ∘ M′(w/η) − λ² ∘ (M∘M)′(w/η²).

That costs a fifth of `sum_likelihood`, which handles the other lists.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.likelihood.plackett_luce import LikelihoodSums, sum_likelihood
from coarsenrank.numerics.arrays import Floats, dot

# Beyond this range of scores or offsets, the differences above lose too many digits.
MAX_RANGE = 24.0


class ConditionalLikelihood:
    """Called with scores, it returns the sums by pair. `block` holds all the lists of its group."""

    def __init__(self, block: Block, effects: ImpressionEffects) -> None:
        self._block, self._effects = block, effects
        self._wins, self._constant = np.zeros(block.pair_count), 0.0
        rows, others = [], []
        for batch in block.batches:
            offsets = effects.compute_offsets(batch) if _has_one_stage(batch) else None
            if offsets is None or np.ptp(offsets) > MAX_RANGE:
                others.append(batch)
                continue
            pairs = block.to_group_indices(batch.items)
            weights = batch.weights * batch.win_share
            winner_weights = np.tile(weights, batch.depth)
            self._wins += np.bincount(pairs[: batch.depth].ravel(), winner_weights, self._wins.size)
            self._constant += float(dot(offsets[: batch.depth].ravel(), winner_weights))
            lengths = np.full(batch.list_count, batch.length, np.int32)
            rows.append((np.exp(offsets.T), pairs.T, lengths, weights * batch.depth))
        self._other_lists, self._has_matrix = replace(block, batches=others), bool(rows)
        if rows:
            values, pairs, lengths, self._weights = (
                np.concatenate(arrays, axis=None) for arrays in zip(*rows, strict=True)
            )
            structure = pairs.astype(np.int32), np.append(0, lengths.cumsum()).astype(np.int32)
            self._matrix = csr_matrix((values, *structure), (lengths.size, block.pair_count))
            self._transpose = self._matrix.T
            self._squares = csr_matrix((values * values, *structure), self._matrix.shape).T

    def __call__(self, scores: Floats) -> LikelihoodSums:
        if not (self._has_matrix and scores.max() < MAX_RANGE and scores.min() > -MAX_RANGE):
            return self._sum_lists(self._block, scores)
        strengths, sums = np.exp(scores), np.empty((2, scores.size))
        totals = self._matrix @ strengths
        ratios = self._weights / totals
        expected_wins = strengths * (self._transpose @ ratios)
        np.subtract(self._wins, expected_wins, out=sums[0])
        strengths *= strengths
        strengths *= self._squares @ (ratios / totals)
        np.abs(expected_wins - strengths, out=sums[1])
        value = self._constant + dot(self._wins, scores) - dot(self._weights, np.log(totals))
        if self._other_lists.batches:
            others = self._sum_lists(self._other_lists, scores)
            value, sums = value + others.log_likelihood, sums + others.by_pair
        return LikelihoodSums(float(value), sums, np.empty((2, 0)))

    def _sum_lists(self, block: Block, scores: Floats) -> LikelihoodSums:
        sums = sum_likelihood(block, scores, self._effects)
        return sums._replace(by_pair=sums.by_pair.to_array())


def _has_one_stage(batch: ListBatch) -> bool:
    if batch.tier_sizes is None:
        return batch.depth == 1
    return bool((batch.tier_sizes[0] == batch.depth).all())
