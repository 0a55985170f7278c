"""Maximizing over the scores of a local group, with the shared effects fixed.

It starts afresh in every pass, so an executor keeps no state and a retried task repeats the lost
one exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from coarsenrank.likelihood.conditional import ConditionalLikelihood
from coarsenrank.likelihood.incidence import IncidenceMatrix
from coarsenrank.likelihood.plackett_luce import LikelihoodSums
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.lbfgs import maximize_objective
from coarsenrank.optimization.score_hessian import (
    MAX_SCORE_CHANGE,
    ScorePreconditioner,
    compute_change,
)
from coarsenrank.optimization.score_problem import ScoreEvaluation, ScoreProblem, SharedEffects
from coarsenrank.optimization.stopping import StoppingRule

# Local iterations take no pass over the log, so `Settings.max_passes` does not limit them.
MAX_ITERATIONS = 1000
MAX_EM_ITERATIONS = 100_000


class ConditionalObjective:
    """A `ScoreProblem` as a function of its scores alone."""

    def __init__(self, problem: ScoreProblem, effects: SharedEffects) -> None:
        self.means, self._problem = problem.compute_prior_means(effects), problem
        [block] = problem.temper_blocks(problem.group.blocks.collect())
        self._effects, self._likelihood = effects, ConditionalLikelihood(block, effects.impression)
        self._block, self._incidence = block, None
        if (factor := problem.incidence) is not None:
            point = factor.build_point(np.zeros(block.pair_count))
            self._incidence = IncidenceMatrix(block, effects.impression, point)
        self._preconditioner = ScorePreconditioner()
        self._diagonal: tuple[ScoreEvaluation, Callable[[Floats], Floats]] | None = None

    def optimize_intercepts(self, x: Floats) -> Floats:
        return x + self._problem.prior.compute_intercepts(x - self.means)

    def evaluate(self, x: Floats) -> ScoreEvaluation:
        likelihood = self._add_incidence(self._likelihood(x), x, with_information=False)
        return self._problem.evaluate(x, self._effects, likelihood, self.means)

    def evaluate_fully(self, x: Floats) -> ScoreEvaluation:
        """With the derivatives in the shared effects."""
        sums = self._problem.sum_block(self._block, x, self._effects.impression)
        sums = sums._replace(by_pair=sums.by_pair.to_array())
        likelihood = self._add_incidence(sums, x, with_information=True)
        return self._problem.evaluate(x, self._effects, likelihood, self.means)

    def build_preconditioner(
        self, at: ScoreEvaluation, use_sample: bool
    ) -> Callable[[Floats], Floats]:
        """The diagonal one is kept while the scores stay near where it was built."""
        if use_sample:
            return self._preconditioner.build_product(at, use_sample)[1]
        if self._diagonal is None or compute_change(at, self._diagonal[0]).max() > MAX_SCORE_CHANGE:
            self._diagonal = at, self._preconditioner.build_product(at, False)[1]
        return self._diagonal[1]

    def _add_incidence(
        self, sums: LikelihoodSums, x: Floats, with_information: bool
    ) -> LikelihoodSums:
        if (factor := self._problem.incidence) is None or self._incidence is None:
            return sums
        sum_lists = partial(self._incidence.sum_derivatives, x, with_information=with_information)
        return sums.add_incidence(factor.evaluate(x, sum_lists))


def solve_local_scores(
    problem: ScoreProblem, effects: SharedEffects, tolerance: float
) -> ScoreEvaluation:
    """Return the problem at its optimal scores, with its derivatives in the shared effects."""
    objective = ConditionalObjective(problem, effects)
    start = np.broadcast_to(objective.means, problem.group.pair_count)
    if problem.starts_from_counts:
        start = problem.estimate_initial_scores()
    rule = StoppingRule(tolerance, MAX_EM_ITERATIONS if problem.compute_step else MAX_ITERATIONS)
    _, scores = maximize_objective(objective, start, rule, problem.compute_step)
    return replace(objective.evaluate_fully(scores), has_converged=rule.has_converged)
