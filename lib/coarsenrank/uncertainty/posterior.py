"""Laplace's approximation at the maximum of a profile objective.

    Var(score) = its variance given the shared effects  +  Z Σ Z′

Σ is the covariance of the dense effects, the inverse of their Schur complement, and Z the scores'
response to them. Item effects are too many for that. Instead, what the other segments leave
unknown of an item's effect (its cavity variance) widens the prior of each of its pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.optimization.coefficient_hessian import CoefficientHessian
from coarsenrank.optimization.profile import ProfileEvaluation, ProfileObjective, SchurSums
from coarsenrank.optimization.score_hessian import ScoreHessian, SolverBudget, slice_columns
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.uncertainty.score_variances import ScoreCovariance

# Responses are solved to a tolerance that grows with the work, within these bounds.
TOLERANCE_PER_ENTRY, MIN_TOLERANCE, MAX_TOLERANCE = 1e-8, 1e-7, 3e-3
# A direction of Σ is skipped in a group if it can add at most about this share to a variance.
NEGLIGIBLE_SHARE = 2e-3


@dataclass(frozen=True)
class ScorePosterior:
    """What an executor needs for the standard errors of a group's scores.

    Attributes:
        dense_effects: the impression-level effects among the rows of `factor`; the slopes follow.
        factor: its product with its transpose is Σ.
        item_variances: the posterior variance of each item effect.
        log_entries: as for `ScoreCovariance`.
    """

    dense_effects: Ints
    factor: Floats
    item_variances: Floats | None
    log_entries: float | None

    def compute_errors(self, at: ScoreEvaluation) -> Floats:
        at = _widen_prior(self.item_variances, at)
        covariance, count = ScoreCovariance(at, self.log_entries), self.dense_effects.size
        variances = covariance.compute_variances()
        variances = variances + at.problem.prior.compute_estimation_errors(*at.likelihood.by_pair)
        # Where responses are about 1; a flat prior allows any.
        smallest = variances.min(where=variances > 0, initial=np.inf) * at.prior.curvature.any()
        sizes = np.abs(self.factor).max(axis=0, initial=0) ** 2
        factor = self.factor[:, sizes > NEGLIGIBLE_SHARE * np.nan_to_num(smallest)]
        for columns in slice_columns(factor.shape[1], variances.size):
            changes = np.zeros((at.effects.impression.values.size, columns.stop - columns.start))
            changes[self.dense_effects], slopes = factor[:count, columns], factor[count:, columns]
            hessian = covariance.hessian
            moves = hessian.compute_responses(changes, slopes, _choose_budget(at))
            variances = variances + covariance.sum_squares(
                moves, hessian.compute_mean_changes(slopes)
            )
        return np.sqrt(variances.clip(min=0))


def compute_posterior(
    objective: ProfileObjective, at: ProfileEvaluation, log_entries: float | None
) -> tuple[CoefficientHessian, ScorePosterior]:
    """It takes one pass over the local groups, if any effects are dense."""
    model, dense_terms, dense_effects = at.model, objective.dense_terms, objective.dense_effects
    build_hessian: Callable[..., CoefficientHessian] = partial(
        CoefficientHessian, model, information=at.by_effect[1]
    )
    item_variances, schur = None, np.zeros((0, 0))
    if at.effects.items is not None:
        item_term = len(model.terms) - 1
        item_variances = build_hessian([], schur).compute_effect_covariance(item_term).diagonal()
    if dense_terms:
        compute_schur = partial(_compute_schur, dense_effects, item_variances)
        sums = objective.solve_all_groups(at, only_sampled=True).aggregate(compute_schur)
        schur = objective.calibrate_schur(sums, at)
    hessian = build_hessian(dense_terms, schur)
    values, vectors = np.linalg.eigh(hessian.dense_covariance)
    factor = vectors * np.sqrt(values.clip(min=0))
    return hessian, ScorePosterior(dense_effects, factor, item_variances, log_entries)


def _compute_schur(effects: Ints, item_variances: Floats | None, at: ScoreEvaluation) -> SchurSums:
    at = _widen_prior(item_variances, at)
    return SchurSums.from_group(at, effects, _choose_budget(at), use_sample=True)[0]


def _widen_prior(item_variances: Floats | None, at: ScoreEvaluation) -> ScoreEvaluation:
    if item_variances is None:
        return at
    weights = ScoreHessian(at).mean_information
    weights *= 1 - at.group.components.compute_shares(weights)
    precisions = 1 / item_variances.take(at.group.pairs.items).clip(min=1e-12)
    # An item's other pairs and its prior always leave some precision.
    cavity_variances = 1 / np.maximum(precisions - weights, precisions / 100)
    return at.with_prior(at.problem.prior.add_variances(cavity_variances))


def _choose_budget(at: ScoreEvaluation) -> SolverBudget:
    work = at.group.sample.entry_count
    return SolverBudget(float(np.clip(TOLERANCE_PER_ENTRY * work, MIN_TOLERANCE, MAX_TOLERANCE)))
