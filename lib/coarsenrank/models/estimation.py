"""What all likelihood models share: maximizing the objective, and reporting its maximum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from coarsenrank.models.base import Effect, Estimate, GroupScores
from coarsenrank.models.diagnostics import check_order_effect, check_position_identifiability
from coarsenrank.models.terms.base import FixedEffectCoefficients, Term, TermPriors
from coarsenrank.models.terms.controls import NumericCovariates
from coarsenrank.models.terms.position import PositionTerm
from coarsenrank.models.terms.registry import build_terms
from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.optimization.coefficient_hessian import CoefficientHessian
from coarsenrank.optimization.coefficients import NO_TERM, CoefficientModel, EffectPrior
from coarsenrank.optimization.lbfgs import maximize_objective
from coarsenrank.optimization.profile import BuildProblem, ProfileEvaluation, ProfileObjective
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.optimization.stopping import StoppingRule, count_refinement_passes
from coarsenrank.preprocessing.segment_groups import GroupCollection
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.uncertainty.posterior import ScorePosterior, compute_posterior
from coarsenrank.uncertainty.ranks import Z_95

# A dense effect costs about one pass in each Schur complement. A log may have as many as make this
# many entries in all, within these bounds.
DENSE_ENTRIES, MIN_DENSE_EFFECTS, MAX_DENSE_EFFECTS = 300_000_000, 96, 600


WEAK_PRIORS = TermPriors()


class Maximum(NamedTuple):
    """An objective, its last evaluation, and the terms of its design."""

    objective: ProfileObjective
    at: ProfileEvaluation
    terms: Sequence[Term]


@dataclass(frozen=True)
class Uncertainty:
    """`scores` is None without intervals, and `coefficients` if no warning needs it either."""

    coefficients: CoefficientHessian | None
    scores: ScorePosterior | None


def build_coefficient_model(
    terms: Sequence[Term], slopes: EffectPrior = NO_TERM, items: EffectPrior = NO_TERM
) -> CoefficientModel:
    priors = (*(term.prior for term in terms), slopes, items)
    return CoefficientModel(tuple(term.design for term in terms), priors)


def build_stopping_rule(data: TrainingData) -> StoppingRule:
    # Solving local groups on Spark is never nearly free.
    is_costly = data.engine == "spark" and data.groups.local is not None
    refinement_passes = 0 if is_costly else count_refinement_passes(data.nominal_entry_count)
    return StoppingRule(data.settings.tolerance, data.settings.max_passes, refinement_passes)


def choose_dense_terms(data: TrainingData, terms: Sequence[Term]) -> list[int]:
    """Return the indices of numeric controls, and of other terms from the smallest up."""
    budget = np.clip(DENSE_ENTRIES / data.nominal_entry_count, MIN_DENSE_EFFECTS, MAX_DENSE_EFFECTS)
    costs = [term.prior.fitted.size * (not isinstance(term, NumericCovariates)) for term in terms]
    order = np.argsort(costs, kind="stable")
    chosen = order[np.cumsum(np.array(costs)[order]) <= budget]
    return sorted(index for index in chosen.tolist() if terms[index].prior.blocks)


def maximize_posterior(
    data: TrainingData,
    build_problem: BuildProblem,
    priors: TermPriors = WEAK_PRIORS,
    use_em: bool = False,
) -> Maximum:
    """Fit a model whose priors are fixed. `use_em` repeats the problems' `compute_step`."""
    data = data.persist()
    terms, rule = build_terms(data, priors), build_stopping_rule(data)
    model, dense_terms = build_coefficient_model(terms), choose_dense_terms(data, terms)
    objective = ProfileObjective(data.groups, model, build_problem, rule, dense_terms)
    start, compute_step = (
        objective.build_start(data.warm_start),
        _compute_em_step if use_em else None,
    )
    return Maximum(objective, maximize_objective(objective, start, rule, compute_step)[0], terms)


def build_estimate(data: TrainingData, maximum: Maximum) -> Estimate:
    estimate, uncertainty = report_effects(data, maximum)
    evaluations = maximum.objective.solve_all_groups(maximum.at)
    return replace(estimate, groups=evaluations.map(partial(score_group, uncertainty.scores)))


def report_effects(data: TrainingData, maximum: Maximum) -> tuple[Estimate, Uncertainty]:
    """Return an estimate that has no groups yet."""
    objective, at, terms = maximum
    coefficients, uncertainty = FixedEffectCoefficients(), Uncertainty(None, None)
    has_positions = any(isinstance(term, PositionTerm) and term.prior.blocks for term in terms)
    if data.settings.intervals or has_positions:
        log_entries = data.nominal_entry_count if data.has_segments else None
        hessian, scores = compute_posterior(objective, at, log_entries)
        uncertainty = Uncertainty(hessian, scores if data.settings.intervals else None)
    effects, warnings = list[Effect](), list[str]()
    for index, (term, span) in enumerate(zip(terms, at.model.effect_spans, strict=False)):
        values, covariance = at.effects.impression.values[span], None
        if uncertainty.coefficients is not None:
            covariance = uncertainty.coefficients.compute_effect_covariance(index)
        if isinstance(term, PositionTerm) and term.prior.blocks:
            information = at.by_effect[1, span][term.prior.fitted]
            warnings += check_position_identifiability(term, covariance, information)
        coefficients = term.export_coefficients(coefficients, values)
        effects += _list_effects(term, values, covariance if uncertainty.scores else None)
    if data.sides and not data.positions.used_codes.size:
        warnings += check_order_effect(objective.solve_all_groups(at), data.sides)
    estimate = Estimate(
        groups=GroupCollection(None, None),
        effects=effects,
        coefficients=coefficients,
        converged=objective.rule.has_converged and at.has_converged,
        trace=objective.rule.trace,
        warnings=warnings,
    )
    return estimate, uncertainty


def score_group(posterior: ScorePosterior | None, at: ScoreEvaluation) -> GroupScores:
    return GroupScores(at.group, at.x, None if posterior is None else posterior.compute_errors(at))


def build_effect(
    label: tuple[str, object], value: float, variance: float, lower_bound: float = -np.inf
) -> Effect:
    margin = Z_95 * np.sqrt(np.maximum(variance, 0))
    return Effect(*label, value, np.maximum(value - margin, lower_bound), value + margin)


def _list_effects(term: Term, values: Floats, covariance: Floats | None) -> Iterator[Effect]:
    labels, contrasts = term.list_levels()
    variances = np.full(len(labels), np.nan)
    if covariance is not None:
        fitted = sparse.csr_matrix(contrasts)[:, term.prior.fitted]
        variances = np.ravel(fitted.multiply(fitted @ covariance).sum(axis=1))
    return map(build_effect, labels, contrasts @ values, variances)


def _compute_em_step(at: ProfileEvaluation) -> Floats:
    """The paper has no positions. Their effects take a bounded Newton step."""
    step = at.gradient / at.curvature.clip(min=np.abs(at.gradient) + TINY)
    if at.shared is not None and at.shared.problem.compute_step is not None:
        step[: at.shared.x.size] = at.shared.problem.compute_step(at.shared)
    # Strengths and position effects explain the same wins, so each takes half its step.
    return step / 2 if at.model.size else step
