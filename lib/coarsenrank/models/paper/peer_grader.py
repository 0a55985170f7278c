"""PeerGrader (Raman and Joachims, 2014): user u ranks by the strengths exp(r_u s).

A user's lists are in one block, so each pass profiles out that block's reliabilities r for the
given scores s. No reliability leaves its block, and L-BFGS finds the scores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.likelihood.plackett_luce import (
    LikelihoodSums,
    ListDerivatives,
    compute_derivatives,
    iterate_predictors,
    sum_derivatives,
    sum_remaining_strengths,
    to_strengths,
)
from coarsenrank.models.base import Estimate, Model
from coarsenrank.models.estimation import build_estimate, maximize_posterior
from coarsenrank.models.plackett_luce import build_regularized_problem
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.roots import find_roots
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

# The Gamma prior on a reliability. Its mean is 1, which is what rows without a user get.
SHAPE, RATE = 10.0, 10.0


@dataclass(frozen=True)
class PeerGrader(Model):
    """Plackett-Luce with a reliability for each user, and a virtual item. It has no intervals."""

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(users=True, shared_segments=True)

    def fit(self, data: TrainingData) -> Estimate:
        require_users(self, data)
        # The intervals would ignore the reliabilities.
        data = replace(data, settings=replace(data.settings, intervals=False))
        return build_estimate(data, maximize_posterior(data, _build_problem))


def require_users(model: Model, data: TrainingData) -> None:
    if not data.has_users:
        raise DataError(
            f"{type(model).__name__} rates each user, but no row names one; "
            "set layout.user to the column of user ids, or choose another model"
        )


class _GradedChunk(NamedTuple):
    """A chunk with its entries' linear predictors. Grader 0 stands for no user."""

    batch: ListBatch
    graders: Ints
    predictors: Floats

    def compute_strengths(self, reliabilities: Floats) -> Floats:
        return to_strengths(self.predictors * reliabilities[self.graders])

    def compute_derivatives(self, reliabilities: Floats) -> tuple[ListBatch, ListDerivatives]:
        strengths, factors = self.compute_strengths(reliabilities), reliabilities[self.graders]
        value, gradient, information = compute_derivatives(self.batch, strengths)
        return self.batch, ListDerivatives(value, gradient * factors, information * factors**2)


def sum_graded_likelihood(
    block: Block, scores: Floats, effects: ImpressionEffects
) -> LikelihoodSums:
    """At the best reliabilities, whose log prior is part of the value."""
    chunks = [
        _GradedChunk(batch, np.asarray(batch.users, np.intp) + 1, predictors)
        for batch, predictors in iterate_predictors(block, scores, effects)
    ]
    start = np.zeros(np.asarray(block.user_keys).size + 1)
    reliabilities = np.exp(find_roots(partial(_compute_reliability_gradient, chunks), start))
    sums = sum_derivatives(
        block, effects, (one.compute_derivatives(reliabilities) for one in chunks)
    )
    log_prior = float(((SHAPE - 1) * np.log(reliabilities) - RATE * (reliabilities - 1)).sum())
    return sums._replace(log_likelihood=sums.log_likelihood + log_prior)


def _build_problem(group: SegmentGroup) -> ScoreProblem:
    return replace(build_regularized_problem(group), sum_block=sum_graded_likelihood)


def _compute_reliability_gradient(
    chunks: list[_GradedChunk], logs: Floats
) -> tuple[Floats, Floats]:
    """Return each grader's gradient in r, and minus its derivative in log r."""
    reliabilities, sums = np.exp(logs), ScatterAddAccumulator(logs.size, 2)
    for chunk in chunks:
        batch, strengths = chunk.batch, chunk.compute_strengths(reliabilities)
        scores = chunk.predictors - chunk.predictors[0]  # small numbers keep the variance exact
        total, first, second = (
            sum_remaining_strengths(batch, values)[:-1]
            for values in (strengths, strengths * scores, strengths * scores**2)
        )
        winners = 1 if batch.tier_sizes is None else batch.tier_sizes
        mean, weights = first / total, batch.weights * batch.win_share
        gradient = (scores[: batch.depth] - winners * mean).sum(axis=0)
        variance = (winners * (second / total - mean**2)).sum(axis=0)
        sums.add_values(chunk.graders, gradient * weights, variance * weights)
    gradient, variance = sums.to_array()
    gradient += (SHAPE - 1) / reliabilities - RATE
    gradient[0] = 0
    return gradient, variance * reliabilities + (SHAPE - 1) / reliabilities
