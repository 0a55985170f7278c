"""The profile objective: the log posterior, maximized over the scores of the local groups.

Its argument x holds the shared group's scores and then the coefficients. One evaluation broadcasts
the effects, solves each local group where it lies, and aggregates sums whose size does not depend
on the number of local pairs. By the envelope theorem, the gradient needs nothing more.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.numerics.accumulators import ScatterAddAccumulator, merge_sums
from coarsenrank.numerics.arrays import TINY, Floats, Ints, dot
from coarsenrank.optimization.coefficient_hessian import CoefficientHessian
from coarsenrank.optimization.coefficients import CoefficientModel
from coarsenrank.optimization.local_solver import solve_local_scores
from coarsenrank.optimization.score_hessian import (
    ScoreHessian,
    ScorePreconditioner,
    SolverBudget,
    compute_change,
)
from coarsenrank.optimization.score_problem import ScoreEvaluation, ScoreProblem, SharedEffects
from coarsenrank.optimization.stopping import StoppingRule
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup

BuildProblem = Callable[[SegmentGroup], ScoreProblem]

# Local scores are solved to this share of the distance that is left, within these bounds.
LOCAL_TOLERANCE_SHARE, MIN_LOCAL_TOLERANCE, MAX_LOCAL_TOLERANCE = 0.06, 1e-11, 0.05
# The Schur complement is recomputed once an effect, a log standard deviation or a typical shared
# score has moved this far.
MAX_PARAMETER_CHANGE = 0.6
# An inexact solve overestimates the Schur complement, which only shortens a step.
PRECONDITIONER_BUDGET = SolverBudget(0.02, 40_000_000, 4)
# An estimate of an effect's information within this factor of the exact one is left as it is.
MAX_SAMPLING_ERROR = 1.1


class SchurSums(NamedTuple):
    """A Schur complement over the dense effects, estimated from the groups with a sample weight.

    Attributes:
        information: the same estimate of the impression-level effects' information.
    """

    matrix: Floats
    information: Floats

    @classmethod
    def from_group(
        cls, at: ScoreEvaluation, effects: Ints, budget: SolverBudget, use_sample: bool
    ) -> tuple[SchurSums, Floats]:
        """Return it with the scores' responses. `use_sample` is False for the closed form."""
        hessian = ScoreHessian(at, at.get_sampled_hessians() if use_sample else None)
        matrix, responses = hessian.compute_schur_complement(effects, budget)
        weight = at.group.sample_weight
        return cls(weight * matrix, weight * at.likelihood.by_effect[1, effects]), responses

    def calibrate_matrix(self, information: Floats) -> Floats:
        """Correct the rare effects, which the sample misjudges, by their exact `information`."""
        padding = 0, len(self.matrix) - information.size
        ratios = (MAX_SAMPLING_ERROR * information + TINY) / (self.information + TINY)
        scales = np.pad(np.sqrt(ratios.clip(max=1)), padding, constant_values=1)
        deficits = (information / MAX_SAMPLING_ERROR - self.information).clip(min=0)
        return scales[:, None] * self.matrix * scales + np.diag(np.pad(deficits, padding))


class GroupSums(NamedTuple):
    """What some groups contribute to an evaluation.

    Attributes:
        by_effect: (2, count) gradient and information of the impression-level effects and slopes.
        by_item: the same for the item effects.
        unconverged_count: of local groups.
        schur: if it was requested.
        statistics: the result of `ProfileObjective.summarize_group`, for local groups only.
    """

    value: float
    by_effect: Floats
    by_item: ScatterAddAccumulator | None
    unconverged_count: int
    schur: SchurSums | None = None
    statistics: Any = None


@dataclass(frozen=True)
class ProfileEvaluation:
    """The profile objective at `x`."""

    model: CoefficientModel
    x: Floats
    effects: SharedEffects
    shared: ScoreEvaluation | None
    local: GroupSums | None

    @property
    def coefficients(self) -> Floats:
        return self.x[self.x.size - self.model.size :]

    @property
    def has_converged(self) -> bool:
        return self.local is None or not self.local.unconverged_count

    @cached_property
    def by_effect(self) -> Floats:
        """(2, effect_count) gradient and information."""
        sums: list[Floats] = []
        for part in filter(
            None, [self.local, sum_evaluation(self.shared) if self.shared else None]
        ):
            sums.append(
                np.hstack([part.by_effect, *([part.by_item.to_array()] if part.by_item else [])])
            )
        return reduce(np.add, sums)

    @cached_property
    def value(self) -> float:
        deviations = self.coefficients - self.model.means
        log_prior = -dot(deviations * self.model.precisions, deviations) / 2
        return float(sum(part.value for part in (self.local, self.shared) if part) + log_prior)

    @cached_property
    def gradient(self) -> Floats:
        penalty = self.model.precisions * (self.coefficients - self.model.means)
        by_coefficient = self.model.rmatvec(self.by_effect[0]) - penalty
        by_coefficient = self.model.center_coefficients(by_coefficient)
        return np.append(self.shared.gradient if self.shared else [], by_coefficient)

    @cached_property
    def curvature(self) -> Floats:
        by_coefficient = np.abs(self.model.rmatvec(self.by_effect[1])) + self.model.precisions
        return np.append(self.shared.curvature if self.shared else [], by_coefficient)

    def compute_error_bound(self) -> float:
        return self.shared.compute_error_bound() if self.shared else 0.0


class ProfileObjective:
    """`model` and `build_problem` may be replaced between evaluations, as variances are estimated.

    Attributes:
        dense_terms: the indices of the terms whose Hessian is dense.
        summarize_group: gives further sums over each local group's evaluation.
        schur_count: how often the Schur complement was computed.
    """

    def __init__(
        self,
        groups: GroupCollection[SegmentGroup],
        model: CoefficientModel,
        build_problem: BuildProblem | None,
        rule: StoppingRule,
        dense_terms: list[int],
        summarize_group: Callable[[ScoreEvaluation], Any] | None = None,
    ) -> None:
        self.groups, self.rule, self.dense_terms = groups, rule, dense_terms
        self.summarize_group, self.schur_count = summarize_group, 0
        self.model, self.max_local_tolerance = model, MAX_LOCAL_TOLERANCE
        if build_problem is not None:
            self.set_model(model, build_problem)
        spans, design_count = model.effect_spans, len(model.design)
        fitted = [spans[i].start + model.terms[i].fitted for i in dense_terms]
        self._dense_indices: Ints = np.concatenate([np.empty(0, np.intp), *fitted])
        self.dense_effects = self._dense_indices[self._dense_indices < spans[design_count].start]
        self._preconditioner = ScorePreconditioner()
        self._schur_point: tuple[Floats, ScoreEvaluation | None] | None = None
        self._schur, self._responses = np.zeros((0, 0)), np.zeros((0, 0))

    def set_model(self, model: CoefficientModel, build_problem: BuildProblem) -> None:
        self.model, self.build_problem = model, build_problem
        shared = self.groups.shared
        self.shared_problem = None if shared is None else build_problem(shared)

    def build_start(self, warm_start: Floats | None) -> Floats:
        problem = self.shared_problem
        scores = problem.estimate_initial_scores(warm_start) if problem else np.empty(0)
        return np.append(scores, self.model.initial)

    def split_point(self, x: Floats) -> tuple[Floats, Floats]:
        return x[: x.size - self.model.size], x[x.size - self.model.size :]

    def optimize_intercepts(self, x: Floats) -> Floats:
        scores, coefficients = self.split_point(x)
        coefficients = self.model.center_coefficients(coefficients).clip(self.model.lower_bounds)
        if (problem := self.shared_problem) is not None:
            means = problem.compute_prior_means(self.model.compute_effects(coefficients))
            scores = scores + problem.prior.compute_intercepts(scores - means)
        return np.append(scores, coefficients)

    def evaluate(self, x: Floats, log_scales: Floats | None = None) -> ProfileEvaluation:
        """It takes one pass. `log_scales` are whatever else the Schur complement depends on."""
        scores, coefficients = self.split_point(x)
        effects = self.model.compute_effects(coefficients)
        shared = self.shared_problem.evaluate(scores, effects) if self.shared_problem else None
        point = np.concatenate(
            [effects.impression.values, effects.slopes, [] if log_scales is None else log_scales]
        )
        dense_effects = self.dense_effects if self._is_schur_stale(point, shared) else None
        local = None
        if self.groups.local is not None:
            share = LOCAL_TOLERANCE_SHARE * self.rule.distance
            tolerance = float(np.clip(share, MIN_LOCAL_TOLERANCE, self.max_local_tolerance))
            summarize = partial(_sum_local_group, dense_effects, self.summarize_group)
            local = self._solve_local_groups(self.groups.local, effects, tolerance).aggregate(
                summarize
            )
        at = ProfileEvaluation(self.model, x, effects, shared, local)
        if dense_effects is not None:
            schur = None
            if shared is not None:
                use_sample = self.rule.is_ill_conditioned
                schur, self._responses = _compute_schur(shared, dense_effects, use_sample)
            self._schur = self.calibrate_schur(merge_sums(schur, local and local.schur), at)
            self._schur_point, self.schur_count = (point, shared), self.schur_count + 1
        return at

    def calibrate_schur(self, sums: SchurSums | None, at: ProfileEvaluation) -> Floats:
        size = self._dense_indices.size
        sums = sums or SchurSums(np.zeros((size, size)), np.zeros(self.dense_effects.size))
        return sums.calibrate_matrix(at.by_effect[1, self.dense_effects])

    def update_evaluation(self, at: ProfileEvaluation) -> ProfileEvaluation:
        """Return `at` under the present model, without a pass. The local sums stay as they are."""
        x, shared = self.optimize_intercepts(at.x), at.shared
        if shared is not None and self.shared_problem is not None:
            shared = self.shared_problem.evaluate(
                self.split_point(x)[0], at.effects, shared.likelihood
            )
        return replace(at, model=self.model, x=x, shared=shared)

    def move_local_evaluation(self, at: ProfileEvaluation, x: Floats) -> ProfileEvaluation:
        """Return `at`, which has no shared scores, at a nearby `x`. Its sums stay as they are."""
        x = self.optimize_intercepts(x)
        return replace(at, model=self.model, x=x, effects=self.model.compute_effects(x))

    def solve_all_groups(
        self, at: ProfileEvaluation, tolerance: float | None = None, only_sampled: bool = False
    ) -> GroupCollection[ScoreEvaluation]:
        """Return every group's evaluation at its final scores. The local ones are lazy."""
        tolerance = tolerance or max(
            min(self.rule.tolerance, self.rule.distance) / 2, MIN_LOCAL_TOLERANCE
        )
        local: Any = self.groups.local
        if local is not None:
            groups = local.flat_map(_select_sampled) if only_sampled else local
            local = self._solve_local_groups(groups, at.effects, tolerance)
        return GroupCollection(local, at.shared)

    def build_preconditioner(
        self, at: ProfileEvaluation, use_sample: bool
    ) -> Callable[[Floats], Floats]:
        """Block elimination: first a step in the coefficients, then the scores' response to it.

        The step respects the coefficients' lower bounds, if the argument is `at.gradient`.
        """
        model, dense, items = self.model, self._dense_indices, self.model.effect_spans[-1]
        hessian = CoefficientHessian(model, self.dense_terms, self._schur, at.by_effect[1])
        min_step = model.lower_bounds - at.coefficients
        if at.shared is None:
            return partial(hessian.solve_step, min_step=min_step)
        closed_form, solve_scores = self._preconditioner.build_product(at.shared, use_sample)
        if not model.size:
            return solve_scores
        components, pair_items = at.shared.group.components, at.shared.group.pairs.items
        has_items = items.stop > items.start

        def precondition(gradient: Floats) -> Floats:
            by_score, by_coefficient = self.split_point(gradient)
            by_effect = np.zeros(items.stop)
            if dense.size:
                by_effect[dense] = dot(self._responses, by_score)
            if has_items:
                force = closed_form.shrinkage[:, 0] * by_score
                shares = components.compute_shares(closed_form.mean_information)
                force -= shares * components.compute_totals(force)
                by_effect[items] = np.bincount(pair_items, force, items.stop - items.start)
            step = hessian.solve_step(by_coefficient + model.rmatvec(by_effect), min_step)
            changes, score_step = model.matvec(step), solve_scores(by_score)
            if dense.size:
                score_step += np.einsum("ik,k->i", self._responses, changes[dense])
            if has_items:
                moves = changes[items].take(pair_items)
                moves -= components.compute_means(moves, closed_form.mean_information)
                score_step += closed_form.shrinkage[:, 0] * moves
            return np.append(score_step, step)

        return precondition

    def invalidate_schur(self) -> None:
        self._schur_point = None

    def _is_schur_stale(self, point: Floats, shared: ScoreEvaluation | None) -> bool:
        if not self._dense_indices.size or self._schur_point is None:
            return self._dense_indices.size > 0
        earlier_point, earlier = self._schur_point
        changes = np.abs(point - earlier_point).max()
        if shared is not None and earlier is not None:
            changes = max(changes, compute_change(shared, earlier).mean())
        return bool(changes > MAX_PARAMETER_CHANGE)

    def _solve_local_groups(self, groups: Any, effects: SharedEffects, tolerance: float) -> Any:
        solve = partial(solve_local_scores, effects=effects, tolerance=tolerance)
        return groups.map(self.build_problem).map(solve)


def sum_evaluation(at: ScoreEvaluation) -> GroupSums:
    """The gradient in a prior mean is minus the prior's gradient in the score."""
    by_effect, by_item, covariates = at.likelihood.by_effect, None, at.problem.covariates
    if covariates is not None:
        slopes = -np.einsum("ki,i->k", covariates, at.prior.gradient)
        by_effect = np.hstack([by_effect, [slopes, np.zeros(slopes.size)]])
    if at.effects.items is not None:
        weights = ScoreHessian(at).mean_information
        weights = weights * (1 - at.group.components.compute_shares(weights))
        by_item = ScatterAddAccumulator(at.effects.items.size, 2)
        by_item.add_values(at.group.pairs.items, -at.prior.gradient, weights)
    return GroupSums(at.value, by_effect, by_item, int(not at.has_converged))


def _select_sampled(group: SegmentGroup) -> list[SegmentGroup]:
    return [group] if group.sample_weight else []


def _sum_local_group(
    dense_effects: Ints | None,
    summarize: Callable[[ScoreEvaluation], Any] | None,
    at: ScoreEvaluation,
) -> GroupSums:
    schur = None
    if dense_effects is not None and at.group.sample_weight:
        schur = _compute_schur(at, dense_effects, False)[0]
    return sum_evaluation(at)._replace(schur=schur, statistics=summarize and summarize(at))


def _compute_schur(
    at: ScoreEvaluation, effects: Ints, use_sample: bool
) -> tuple[SchurSums, Floats]:
    """For slopes alone the closed form is enough, so a large log of pairs needs no sample here."""
    return SchurSums.from_group(at, effects, PRECONDITIONER_BUDGET, use_sample or effects.size > 0)
