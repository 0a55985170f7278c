"""A, the negative Hessian of one group's objective in its scores, with the intercepts profiled out.

A pass gives only its diagonal. If opponents were drawn at random, each component's block would be
diag(a + prior) − aa′/Σa, and the diagonal C = (a + prior)^(−1/2) would whiten it. What that closed
form misses, in chains and loose clusters, is measured on a sample of the lists.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from coarsenrank.execution.collection import map_in_threads
from coarsenrank.numerics.arrays import TINY, Floats, Ints, dot
from coarsenrank.optimization.krylov import solve_conjugate_gradients
from coarsenrank.optimization.lbfgs import subtract_points
from coarsenrank.optimization.score_problem import SampledHessian, ScoreEvaluation

MAX_STEPS = 3000
# If the sample has missed a pair's main lists, information beyond this multiple of the sample's
# holds the pair in place. Otherwise its Newton step would overshoot by that ratio.
MAX_SAMPLING_RATIO = 8.0
# The sampled Hessian of a preconditioner is rebuilt once a score has moved this far.
MAX_SCORE_CHANGE = 0.3
# Columns are processed in slices of about this many values.
SLICE_VALUES = 4_000_000


class SolverBudget(NamedTuple):
    """Conjugate gradients stop at `tolerance`, or once their products have read `entry_count`
    entries in all. They may always take `min_steps`.
    """

    tolerance: float
    entry_count: int = 300_000_000
    min_steps: int = 15


STEP_BUDGET = SolverBudget(0.02)


class ScoreHessian:
    """Columns have shape (pair_count, column_count).

    Attributes:
        marginal_information: a, the information on each score if its intercept were known.
        scales: the diagonal of C, as a column; 0 for a fixed score.
        sampled: the likelihood's Hessian on the sample. None uses the closed form instead.
    """

    def __init__(
        self,
        at: ScoreEvaluation,
        sampled: list[SampledHessian] | None = None,
        min_curvature: Floats | None = None,
    ) -> None:
        self.at, self.sampled, self.components = at, sampled, at.group.components
        information, self.prior_curvature = at.information, at.prior.curvature[:, None]
        if sampled is not None:
            size, sample = at.group.pair_count, at.group.sample
            self._by_scores = [hessian.select_leading(size) for hessian in sampled]
            # The lists left out hold a pair about as firmly as one more list in the sample would
            # hold them all; and entirely, if the sample has none of its lists.
            shares = np.ones(1) if sample.sampled_shares is None else sample.sampled_shares
            unsampled = np.where(shares > 0, (1 - shares) / sample.entry_count, 1) * information
            diagonal = sum(one.compute_diagonal() for one in self._by_scores)
            unsampled = np.maximum(unsampled, information - MAX_SAMPLING_RATIO * diagonal)
            information = unsampled + diagonal
            self._unsampled = None if sample.sampled_shares is None else unsampled[:, None]
        self._other_shares = (1 - self.components.compute_shares(information))[:, None]
        self.marginal_information = information[:, None] / self._other_shares.clip(min=0.5)
        curvature = self.marginal_information + self.prior_curvature
        floor = TINY if min_curvature is None else min_curvature[:, None] + TINY
        self.scales = 1 / np.sqrt(np.maximum(curvature, floor))
        if at.problem.is_free is not None:
            self.scales[~at.problem.is_free] = 0

    @cached_property
    def shrinkage(self) -> Floats:
        """The share of a change in its prior mean that each score follows, as a column."""
        curvature = self.marginal_information + self.prior_curvature
        return self.prior_curvature / curvature.clip(min=TINY)

    @cached_property
    def mean_information(self) -> Floats:
        """What each pair tells about its prior mean, with its score profiled out."""
        return (self.marginal_information * self.shrinkage)[:, 0]

    def multiply_prior(self, columns: Floats) -> Floats:
        return self.at.problem.prior.matmat(columns, self.prior_curvature)

    def multiply_likelihood(self, columns: Floats) -> Floats:
        """Further rows after those of the scores are for the impression-level effects."""
        if self.sampled is None:
            weights = self.marginal_information
            return weights * (columns - self.components.compute_means(columns, weights))
        size = self.at.group.pair_count
        hessians = self._by_scores if len(columns) == size else self.sampled
        product = reduce(np.add, map_in_threads(lambda one: one.matmat(columns), hessians))
        if self._unsampled is not None:
            product[:size] += self._unsampled * columns[:size]
        return product

    def multiply_whitened(self, columns: Floats) -> Floats:
        """Multiply by CAC, with the identity along intercepts and fixed scores."""
        moves = self.scales * columns
        product = self.multiply_likelihood(moves)
        product += self.multiply_prior(moves)
        product *= self.scales
        product += self._intercepts * self.components.compute_totals(self._intercepts * columns)
        if (is_free := self.at.problem.is_free) is not None:
            product[~is_free] = columns[~is_free]
        return product

    def expand_stages(self) -> None:
        """Prepare for products with many more columns than a list has items."""
        self._by_scores = [hessian.expand_stages() for hessian in self._by_scores]

    def solve_whitened(self, columns: Floats, budget: SolverBudget) -> Floats:
        size = (
            self.at.group.pair_count if self.sampled is None else self.at.group.sample.entry_count
        )
        steps = int(
            np.clip(budget.entry_count / size / columns.shape[1], budget.min_steps, MAX_STEPS)
        )
        return solve_conjugate_gradients(self.multiply_whitened, columns, budget.tolerance, steps)

    def compute_responses(
        self, effect_changes: Floats, slope_changes: Floats, budget: SolverBudget
    ) -> Floats:
        """Return how the optimal scores change, to first order, with each column of changes.

        `effect_changes` has a row for each impression-level effect, and `slope_changes` one for
        each slope. The result's intercepts are arbitrary.
        """
        size, forces = self.at.group.pair_count, np.zeros((1, effect_changes.shape[1]))
        if effect_changes.any():
            padding = np.zeros((size, effect_changes.shape[1]))
            forces = -self.multiply_likelihood(np.vstack([padding, effect_changes]))[:size]
        if slope_changes.any():
            forces = forces + self.multiply_prior(self.compute_mean_changes(slope_changes))
        return self.scales * self.solve_whitened(self.scales * forces, budget)

    def compute_mean_changes(self, slope_changes: Floats) -> Floats:
        covariates = self.at.problem.covariates
        return np.zeros((1, 1)) if covariates is None else covariates.T @ slope_changes

    def compute_schur_complement(
        self, effects: Ints, budget: SolverBudget
    ) -> tuple[Floats, Floats]:
        """Profile the scores out of the Hessian in some impression-level effects and all slopes.

        Returns that matrix and the scores' responses Z, as float32. It is computed as the quadratic
        form of Z, so an inexact Z errs only to second order and keeps it positive semidefinite.
        """
        size, covariates = self.at.group.pair_count, self.at.problem.covariates
        count = effects.size + self.at.effects.slopes.size
        schur, responses = np.zeros((count, count)), np.zeros((size, count), np.float32)
        for columns in slice_columns(count, size):
            identity = np.eye(count)[:, columns]
            changes = np.zeros((self.at.effects.impression.values.size, identity.shape[1]))
            changes[effects], slope_changes = identity[: effects.size], identity[effects.size :]
            responses[:, columns] = self.compute_responses(changes, slope_changes, budget)
            moves = responses[:, columns].astype(float)
            by_prior = self.multiply_prior(moves - self.compute_mean_changes(slope_changes))
            product = self.multiply_likelihood(
                np.vstack([moves, changes]) if effects.size else moves
            )
            schur[: effects.size, columns] = product[size + effects]
            if covariates is not None:
                schur[effects.size :, columns] = -covariates @ by_prior
            schur[:, columns] += responses.T @ (product[:size] + by_prior)
        return np.triu(schur) + np.triu(schur, 1).T, responses

    @cached_property
    def _intercepts(self) -> Floats:
        """Within each component, the unit vector that C maps to its intercept."""
        inverse = np.divide(1, self.scales, out=np.zeros_like(self.scales), where=self.scales > 0)
        return np.sqrt(self.components.compute_shares(inverse**2))


class ScorePreconditioner:
    """Approximates A⁻¹ by the closed form, and on request adds the sample's correction."""

    def __init__(self) -> None:
        self._sampled_at: ScoreEvaluation | None = None

    def build_product(
        self, at: ScoreEvaluation, use_sample: bool
    ) -> tuple[ScoreHessian, Callable[[Floats], Floats]]:
        """Return the closed form, and a product of the approximate inverse with a vector."""
        # Far from its optimum a score's curvature misleads; this bounds its step by 2.
        min_curvature = np.abs(at.gradient) / 2
        closed_form = ScoreHessian(at, None, min_curvature)
        inverse_diagonal = closed_form.scales[:, 0] ** 2
        if not use_sample:
            return closed_form, lambda gradient: inverse_diagonal * gradient
        hessian = ScoreHessian(at, self._get_sampled_hessians(at), min_curvature)
        shares = at.group.sample.sampled_shares
        unsampled_share = 0 if shares is None else 1 - shares.mean()

        def precondition(gradient: Floats) -> Floats:
            # With J = 1 − CAC, the inverse is 1 + J + J(1 − J)⁻¹J. The sample's noise is mostly in
            # the lone J, so that counts only as far as the sample is whole.
            step, whitened = inverse_diagonal * gradient, hessian.scales * gradient[:, None]
            missed = whitened - hessian.multiply_whitened(whitened)
            correction = hessian.solve_whitened(missed, STEP_BUDGET) - unsampled_share * missed
            corrected = step + (hessian.scales * correction)[:, 0]
            return corrected if dot(corrected, gradient) > 0 else step

        return closed_form, precondition

    def _get_sampled_hessians(self, at: ScoreEvaluation) -> list[SampledHessian]:
        earlier = self._sampled_at
        if earlier is None or compute_change(at, earlier).max() > MAX_SCORE_CHANGE:
            self._sampled_at = earlier = at
        return earlier.get_sampled_hessians()


def compute_change(at: ScoreEvaluation, earlier: ScoreEvaluation) -> Floats:
    return np.abs(subtract_points(at.x, earlier.x))


def slice_columns(column_count: int, row_count: float) -> list[slice]:
    width = max(1, int(SLICE_VALUES // row_count))
    return [
        slice(start, min(start + width, column_count)) for start in range(0, column_count, width)
    ]
