"""The incidence factor of a nested logit: whether a list has any click.

    P(the list has a click) = logistic(c_g + κ I),    I = log Σ exp(linear predictor)

Each segment's intercept c_g is profiled out, so the factor compares only the lists of one segment,
and says nothing where all or none of them have a click.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import NO_POSITION, Block, ListBatch
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats, Ints, dot
from coarsenrank.numerics.grouping import Grouping

# Scores and log odds, and each level's effect, are clipped so that squared strengths stay finite.
MAX_LOG, MAX_EFFECT = 100.0, 20.0
# An intercept's step is at most the first. One beyond the second is too long to correct for.
MAX_INTERCEPT_STEP, LONG_INTERCEPT_STEP, MAX_INTERCEPT_STEPS = 2.0, 0.7, 100
# The code of position 1.
FIRST_POSITION_CODE = NO_POSITION + 2
EMPTY = np.empty(0)


class IncidencePoint(NamedTuple):
    """What a pass broadcasts. `intercepts` are by segment, and `segments` by pair."""

    exponent: float
    intercepts: Floats
    segments: Ints


class IncidenceSums(NamedTuple):
    """Weighted sums over lists, with residuals r = y − p, variances h = p(1 − p), and q = λ / Σλ.

    Attributes:
        by_pair: rq, hq, and then rq² and hq² if the information was requested.
        by_segment: r, h, and then rI, hI and hI².
        by_effect: rq and hq, with the information.
    """

    log_likelihood: float
    by_pair: Any
    by_segment: Floats
    by_effect: Floats | None


class IncidenceProfile(NamedTuple):
    """The factor at its optimal intercepts, to second order in their errors.

    Attributes:
        by_pair: (2, pair_count) gradient and information.
        by_effect: the gradient.
        by_exponent: the gradient and information in κ.
        information_slopes: by pair, the derivative of the information in κ, at fixed p.
        inclusive_values: by segment, the mean of I; NaN where the factor says nothing.
    """

    log_likelihood: float
    by_pair: Floats
    by_effect: Floats = EMPTY
    by_exponent: Floats = EMPTY
    information_slopes: Floats = EMPTY
    inclusive_values: Floats = EMPTY


def compute_incidence_weights(batch: ListBatch) -> Floats:
    """Only first pages count. Who reaches a later page is selected by not having clicked."""
    weights = batch.weights
    if batch.incidence_factors is not None:
        weights = weights * batch.incidence_factors
    if batch.position_codes is None:
        return weights
    return weights * (batch.position_codes.min(axis=0) <= max(batch.length, FIRST_POSITION_CODE))


def count_incidence(segments: Ints, block: Block) -> Floats:
    """Return by segment the weight of the lists with a click, of the others, and of entries."""
    sums = ScatterAddAccumulator(int(segments[-1]) + 1, 3)
    for batch in block.all_batches:
        weights, has_click = compute_incidence_weights(batch), batch.depth > 0
        by_list = segments[block.to_group_indices(batch.items[0])]
        sums.add_values(
            by_list, weights * has_click, weights * (not has_click), weights * batch.length
        )
    return sums.to_array()


class IncidenceMatrix:
    """A block's lists as a sparse matrix of exp(offset), of shape (list_count, block size)."""

    def __init__(self, block: Block, effects: ImpressionEffects, point: IncidencePoint) -> None:
        self._block, self._effects = block, effects.select_for_incidence()
        segments = block.gather_values(point.segments)
        is_informative = np.isfinite(point.intercepts)
        self._batches: list[ListBatch] = []
        rows = [(np.empty(0), np.empty(0, np.int32), *np.empty((4, 0), np.intp))]
        for batch in block.all_batches:
            by_list = segments[batch.items[0]]
            weights = compute_incidence_weights(batch) * is_informative[by_list]
            if not (lists := np.flatnonzero(weights)).size:
                continue
            batch = batch if lists.size == batch.list_count else batch.select_lists(lists)
            self._batches.append(batch)
            shape = (np.full(lists.size, value) for value in (batch.length, batch.depth))
            pairs = batch.items.T.astype(np.int32, order="C")
            rows.append(
                (self._exponentiate_offsets(batch), pairs, *shape, by_list[lists], weights[lists])
            )
        values, pairs, lengths, depths, self._segments, self._weights = (
            np.concatenate(arrays, axis=None) for arrays in zip(*rows, strict=True)
        )
        self._signs = np.where(depths > 0, 1.0, -1.0)
        starts = np.append(0, lengths.cumsum()).astype(np.int32)
        self._matrix = csr_matrix((values, pairs, starts), (lengths.size, block.size))
        self._transpose = self._matrix.T

    def sum_derivatives(
        self, scores: Floats, point: IncidencePoint, with_information: bool = True
    ) -> IncidenceSums:
        strengths = np.exp(self._block.gather_values(scores).clip(-MAX_LOG, MAX_LOG))
        totals = self._matrix @ strengths
        inclusive = np.log(totals)
        log_odds = point.intercepts[self._segments] + point.exponent * inclusive
        # Of the outcome that did not happen, which keeps its precision when it is unlikely.
        odds = np.exp(-(self._signs * log_odds).clip(-MAX_LOG, MAX_LOG))
        misses = self._weights * odds / (1 + odds)
        by_list = [self._signs * misses, misses / (1 + odds)]
        ratios, by_effect = np.array(by_list) / totals, None
        by_pair = [strengths * (self._transpose @ row) for row in ratios]
        if with_information:
            matrix, (residuals, variances) = self._matrix, by_list
            squares = csr_matrix((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape).T
            by_pair += [strengths**2 * (squares @ row) for row in ratios / totals]
            by_list += [residuals * inclusive, variances * inclusive, variances * inclusive**2]
            by_effect = self._sum_by_effect(strengths, ratios)
        size = point.intercepts.size
        return IncidenceSums(
            -float(dot(self._weights, np.log1p(odds))),
            self._block.scatter_sums(np.array(by_pair)),
            np.array([np.bincount(self._segments, row, size) for row in by_list], float),
            by_effect,
        )

    def _exponentiate_offsets(self, batch: ListBatch) -> Floats:
        """In shape (list_count, length). For a categorical block, exp is taken by level."""
        factors, batch = [], batch.uncenter_covariates()
        for design, span in self._effects.iterate_blocks():
            if (codes := design.get_codes(batch)) is not None:
                table = np.exp(self._effects.values[span].clip(-MAX_EFFECT, MAX_EFFECT))
                factors.append(table.take(codes.T, mode="clip"))
            elif design.get_columns(batch) is not None:
                offsets = np.clip(
                    design.matvec(batch, self._effects.values[span]), -MAX_LOG, MAX_LOG
                )
                factors.append(np.exp(offsets.T, order="C"))
        return reduce(operator.imul, factors) if factors else np.ones(batch.items.T.shape)

    def _sum_by_effect(self, strengths: Floats, by_list: Floats) -> Floats:
        """Return the design's transpose times λ times each row of `by_list`."""
        sums, start, matrix = np.zeros((len(by_list), self._effects.values.size)), 0, self._matrix
        for batch in map(ListBatch.uncenter_covariates, self._batches):
            end = start + batch.list_count
            starts, rows = matrix.indptr[start : end + 1], by_list[:, start:end]
            entries = slice(starts[0], starts[-1])
            values = matrix.data[entries] * strengths.take(matrix.indices[entries], mode="clip")
            for design, span in self._effects.iterate_blocks():
                if (codes := design.get_codes(batch)) is not None:
                    structure = codes.T.astype(np.int32, order="C").ravel(), starts - starts[0]
                    levels = csc_matrix((values, *structure), (design.size, batch.list_count))
                    sums[:, span] += [levels @ row for row in rows]
                elif (columns := design.get_columns(batch)) is not None:
                    means = np.einsum("kij,ji->kj", columns, values.reshape(-1, batch.length))
                    sums[:, span] += np.einsum("rj,kj->rk", rows, means)
            start = end
        return sums


@dataclass(frozen=True)
class IncidenceFactor:
    """The factor of one group. Each evaluation takes one Newton step in the intercepts.

    Attributes:
        log_odds: by segment, c_g + κ × `estimate_inclusive_values`; infinite where all or none of
            the lists have a click. It is updated in place, as the start of the next evaluation.
        frequencies: by pair, how often it is in a list of its segment.
    """

    exponent: float
    segments: Grouping
    log_odds: Floats
    frequencies: Floats

    @property
    def has_several_intercepts(self) -> bool:
        """If so, the gradient in the effects needs them nearly optimal before the evaluation."""
        return int(np.isfinite(self.log_odds).sum()) > 1

    def estimate_inclusive_values(self, scores: Floats) -> Floats:
        """Return about each segment's mean I, without a pass."""
        strengths = np.exp(scores.clip(-MAX_LOG, MAX_LOG))
        return np.log(self.segments.sum_groups(self.frequencies * strengths) + TINY)

    def build_point(self, scores: Floats) -> IncidencePoint:
        intercepts = self.log_odds - self.exponent * self.estimate_inclusive_values(scores)
        codes = self.segments.codes.astype(np.min_scalar_type(self.segments.count))
        return IncidencePoint(self.exponent, intercepts, codes)

    def evaluate(
        self,
        scores: Floats,
        sum_lists: Callable[[IncidencePoint], IncidenceSums],
        weight: float = 1.0,
    ) -> IncidenceProfile:
        """It calls `sum_lists` again if an intercept was far off. `weight` multiplies the sums."""
        for _ in range(MAX_INTERCEPT_STEPS):
            sums = sum_lists(self.build_point(scores))
            steps = sums.by_segment[0] / (sums.by_segment[1] + TINY)
            self.log_odds[:] += steps.clip(-MAX_INTERCEPT_STEP, MAX_INTERCEPT_STEP)
            if np.abs(steps).max() <= LONG_INTERCEPT_STEP:
                break
        return self._correct_sums(sums, steps, weight)

    def _correct_sums(self, sums: IncidenceSums, steps: Floats, weight: float) -> IncidenceProfile:
        exponent, (residuals, variances, *moments) = self.exponent, weight * sums.by_segment
        gradient, cross, *squares = weight * sums.by_pair.to_array()
        variances = variances + TINY
        value = weight * sums.log_likelihood + float(dot(residuals, steps)) / 2
        by_pair = self.segments.expand_rows(steps)
        gradient -= cross * by_pair
        if sums.by_effect is None:  # a bound that is enough for a preconditioner
            derivatives = exponent * np.array([gradient, (-gradient).clip(min=0)])
            return IncidenceProfile(value, derivatives)
        linear = squares[0] - squares[1] * by_pair - gradient
        quadratic = (squares[1] - cross**2 / self.segments.expand_rows(variances)).clip(min=0)
        means = moments[1] / variances
        # The segments' mean step stands for each one's. It is exact for a single segment.
        by_effect = sums.by_effect[0] - sums.by_effect[1] * residuals.sum() / variances.sum()
        return IncidenceProfile(
            value,
            exponent * np.array([gradient, linear + exponent * quadratic]),
            exponent * weight * by_effect,
            np.array(
                [(moments[0] - means * residuals).sum(), (moments[2] - means * moments[1]).sum()]
            ),
            linear + 2 * exponent * quadratic,
            np.where(np.isfinite(self.log_odds), means, np.nan),
        )
