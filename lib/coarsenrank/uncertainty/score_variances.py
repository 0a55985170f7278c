"""The variances of one group's centered scores, given the shared effects: the diagonal of A⁻¹.

A is block diagonal by segment, and each segment's method depends on that segment alone:

- Where the prior dominates, the closed form of `ScoreHessian` is exact to second order.
- Otherwise a small segment's block is inverted.
- A large one gets the closed form plus Hutchinson's estimate of what it misses. With J = 1 − CAC,
  that excess is E[y²] for y = C J (1 − J)^(−1/2) z, where z holds random signs.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from coarsenrank.numerics.arrays import TINY, Floats, Ints, Mask, dot, group_indices
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.numerics.hashing import draw_random_signs
from coarsenrank.optimization.krylov import LanczosDecomposition, run_lanczos
from coarsenrank.optimization.score_hessian import ScoreHessian, slice_columns
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.preprocessing.sampling import subtract_noise

# Segments of this many pairs are always inverted, and of this many if that beats enough probes.
ALWAYS_INVERTED, MAX_INVERTED = 400, 1200
# In a log with segments and more entries than this, only much smaller ones are inverted, and none
# whose data determine less than this share of every score. That changes a width by under 2%.
LARGE_LOG_ENTRIES, LARGE_LOG_INVERTED, MIN_DATA_SHARE = 1_000_000, 100, 0.3
# With more columns than this, the stages of the sampled Hessian are multiplied out first.
MANY_COLUMNS = 64
JITTER = 1e-12
# Probes are drawn until their noise is about this share of a variance, within these bounds.
PROBE_NOISE, MIN_PROBES, MAX_PROBES = 0.05, 8, 128
# They may process this many entries a step, and a batch of them holds this many values.
PROBE_ENTRIES, BATCH_VALUES = 8_000_000, 1_000_000
# A batch's steps process at most this many values or entries in all, within these bounds.
BATCH_WORK, MIN_STEPS, MAX_STEPS = 100_000_000, 10, 100
MIN_EIGENVALUE = 1e-9
# One probe is not enough if its excess is over twice the closed form for this share of the pairs.
OUTLIER_SHARE = 0.002


class _Limits(NamedTuple):
    always_inverted: float
    max_inverted: float
    min_data_share: float


class ScoreCovariance:
    """`log_entries` is the size of a log with segments, or None for a log without."""

    def __init__(self, at: ScoreEvaluation, log_entries: float | None) -> None:
        self._at, self._log_entries = at, log_entries
        self._segments, self._components = at.group.segments, at.group.components
        self._closed_form = ScoreHessian(at)
        is_free = at.problem.is_free
        self._is_free = np.ones((at.x.size, 1)) if is_free is None else is_free[:, None] * 1.0
        # Each score is reported less this weighted mean of its segment.
        self._weights = self._segments.compute_shares(self._is_free)
        prior = self._closed_form.prior_curvature
        self._intercept_weights = prior if prior.any() else self._is_free

    @cached_property
    def hessian(self) -> ScoreHessian:
        return ScoreHessian(self._at, self._at.get_sampled_hessians())

    def compute_variances(self) -> Floats:
        limits = _Limits(ALWAYS_INVERTED, MAX_INVERTED, 0.0)
        if (self._log_entries or 0) > LARGE_LOG_ENTRIES:
            limits = _Limits(LARGE_LOG_INVERTED, LARGE_LOG_INVERTED, MIN_DATA_SHARE)
        variances, sizes = self._compute_closed_form(self._closed_form), self._segments.sizes
        has_data = 1 - self._closed_form.shrinkage[:, 0] > limits.min_data_share
        if self._at.problem.prior.is_correlated:
            has_data[:] = True
        is_open = self._segments.sum_groups(has_data * 1.0) > 0
        is_inverted, closed = is_open & (sizes <= limits.always_inverted), variances
        if (is_probed := is_open & ~is_inverted).any():
            excess, is_rejected = self._estimate_excess(
                is_probed, closed, sizes <= limits.max_inverted
            )
            variances, is_inverted = closed + excess, is_inverted | is_rejected
        if is_inverted.any():
            # The sample knows how pairs are connected, and the passes how much is known of each.
            ratios = closed / self._compute_closed_form(self.hessian).clip(min=TINY)
            exact = self._invert_segments(np.flatnonzero(is_inverted)) * ratios
            variances = np.where(is_inverted[self._segments.codes], exact, variances)
        return variances

    def sum_squares(self, moves: Floats, mean_changes: Floats | float = 0.0) -> Floats:
        """Sum over the columns of `moves`, each with optimal intercepts and centered by segment."""
        moves = moves - self._components.compute_means(
            moves - mean_changes, self._intercept_weights
        )
        moves -= self._segments.compute_totals(self._weights * moves)
        return dot(moves.T, moves.T)

    def _compute_closed_form(self, hessian: ScoreHessian) -> Floats:
        """Invert diag(a + prior) − aa′/Σa in each component."""
        # Under a flat prior nothing relates the components, so each is centered by itself.
        groups: Grouping = self._segments if hessian.prior_curvature.any() else self._components
        weights, alone = groups.compute_shares(self._is_free), hessian.scales**2
        variances = alone * (1 - 2 * weights) + groups.compute_totals(weights**2 * alone)
        loadings = hessian.marginal_information * alone
        return variances[:, 0] + self._compute_intercept_variances(loadings)

    def _compute_intercept_variances(self, loadings: Floats | float) -> Floats:
        """Return what the components' intercepts add, if each score follows by its loading."""
        totals = self._components.compute_totals
        precision = totals(loadings * self._closed_form.prior_curvature)
        variance = np.divide(1, precision, out=np.zeros_like(precision), where=precision > TINY)
        mean_loading = totals(self._weights * loadings)
        variances = (loadings - mean_loading) ** 2 * variance
        if self._components.count > self._segments.count:
            by_all = self._segments.compute_totals(
                self._weights * loadings * mean_loading * variance
            )
            variances = variances + (by_all - mean_loading**2 * variance).clip(min=0)
        return variances[:, 0]

    def _invert_segments(self, segments: Ints) -> Floats:
        sizes, codes = self._segments.sizes, self._segments.codes
        starts, variances = np.cumsum(sizes) - sizes, np.zeros(codes.size)
        pairs = [
            starts[segments[members], None] + np.arange(size)
            for size, members in group_indices(sizes[segments])
        ]
        blocks = [np.empty((*rows.shape, rows.shape[1])) for rows in pairs]
        # A column that marks each segment's k-th pair gives the k-th column of every block.
        offsets, width = np.arange(codes.size) - starts[codes], pairs[-1].shape[1]
        if width > MANY_COLUMNS and width == sizes.max():
            self.hessian.expand_stages()
        for columns in slice_columns(width, codes.size):
            marks = offsets[:, None] == np.arange(columns.start, columns.stop)
            product = self.hessian.multiply_whitened(marks * 1.0)
            for rows, block in zip(pairs, blocks, strict=True):
                count = max(0, min(columns.stop, rows.shape[1]) - columns.start)
                block[:, :, columns] = product[rows, :count]
        for rows, block in zip(pairs, blocks, strict=True):
            variances[rows] = self._compute_block_variances(rows, block)
        return variances + self._compute_intercept_variances(1.0)

    def _compute_block_variances(self, rows: Ints, whitened: Floats) -> Floats:
        """`sum_squares` for segments of one size. `whitened` has shape (segments, size, size)."""
        identity, components = np.eye(rows.shape[1]), self._components.codes[rows]
        shares = self._intercept_shares[rows]
        centering = identity - (components[:, :, None] == components[:, None]) * shares[:, None]
        centering -= self._weights[rows, 0][:, None] @ centering
        centering *= self.hessian.scales[rows, 0][:, None]
        solved = np.linalg.solve(whitened + JITTER * identity, centering.transpose(0, 2, 1))
        return np.einsum("sij,sji->si", centering, solved)

    @cached_property
    def _intercept_shares(self) -> Floats:
        return self._components.compute_shares(self._intercept_weights[:, 0] * 1.0)

    def _estimate_excess(
        self, is_probed: Mask, closed: Floats, can_invert: Mask
    ) -> tuple[Floats, Mask]:
        """Return the excess by pair, and the segments that are cheaper to invert after all."""
        segments = self._segments
        counts = is_probed * 1
        excess, first = self._run_probes(range(1), counts)
        # By chance, the probe may have held little of a direction that it found.
        weights, squares = first.quadrature_weights, self._compute_gains(first) ** 2
        coverage = (weights * squares).sum() / ((weights.clip(min=1) * squares).sum() + TINY)
        ratios = excess / closed.clip(min=TINY) / (coverage + 1e-9)
        for_typical = 2 * (segments.compute_finite_means(ratios / (1 + ratios)) / PROBE_NOISE) ** 2
        outlier_shares = segments.compute_finite_means((ratios > 2) * 1.0)
        for_outliers = MIN_PROBES * np.minimum(1, outlier_shares / OUTLIER_SHARE)
        entry_count = self._log_entries or self._at.group.sample.entry_count
        affordable = np.maximum(PROBE_ENTRIES / entry_count, for_outliers).clip(1, MAX_PROBES)
        counts = np.maximum(for_typical, for_outliers).clip(1, affordable).astype(int) * is_probed
        is_rejected = (counts > MIN_PROBES) & can_invert
        counts[is_rejected] = 1
        width = max(1, BATCH_VALUES // closed.size)
        for start in range(1, counts.max(), width):
            excess += self._run_probes(range(start, min(start + width, counts.max())), counts)[0]
        return excess / counts.clip(min=1)[segments.codes], is_rejected

    def _run_probes(self, seeds: range, counts: Ints) -> tuple[Floats, LanczosDecomposition]:
        """Return Σ y² over the probes. A segment takes those whose seed is below its count."""
        signs = draw_random_signs(self._at.group.pairs.keys, seeds)
        signs *= self._segments.expand_rows(counts)[:, None] > np.array(seeds)
        work = max(signs.size, self._at.group.sample.entry_count)
        steps = int(np.clip(BATCH_WORK // work, MIN_STEPS, MAX_STEPS))
        lanczos = run_lanczos(self.hessian.multiply_whitened, signs, steps, keep_basis=True)
        draws = self.hessian.scales * lanczos.apply_function(self._compute_gains(lanczos))
        return self.sum_squares(draws), lanczos._replace(basis=[])

    def _compute_gains(self, lanczos: LanczosDecomposition) -> Floats:
        gaps = subtract_noise(1 - lanczos.values, self._at.group.sample.noise)
        return gaps / np.sqrt(lanczos.values.clip(min=MIN_EIGENVALUE))
