"""The pilot estimate: a few passes under a N(0, 1) prior, against which users are measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block
from coarsenrank.numerics.arrays import Floats, dot
from coarsenrank.optimization.coefficients import CoefficientModel
from coarsenrank.optimization.lbfgs import maximize_objective
from coarsenrank.optimization.priors import NormalPrior
from coarsenrank.optimization.profile import ProfileObjective
from coarsenrank.optimization.score_problem import ScoreEvaluation, ScoreProblem
from coarsenrank.optimization.stopping import StoppingRule
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup

SHRINKAGE_ITERATIONS = 10
# Pairs are summed by their information, in this many bins to each doubling.
BINS_PER_DOUBLING, BIN_COUNT = 16, 1024
LOCAL_TOLERANCE = 2e-3

# Given a group, it returns what reweights that group's blocks.
Reweighting = Callable[[SegmentGroup], Callable[[Block], Block]]


class PilotScores(NamedTuple):
    """The `state` of a group after the pilot. `variances` are those of the scores."""

    scores: Floats
    variances: Floats
    effects: ImpressionEffects


def fit_pilot_model(
    groups: GroupCollection[SegmentGroup],
    model: CoefficientModel,
    reweight: Reweighting,
    rule: StoppingRule,
    start: Floats | None = None,
    dense_terms: Sequence[int] = (),
) -> tuple[GroupCollection[SegmentGroup], Floats]:
    """Return the groups with `PilotScores`, and the point x from which a later pilot may start.

    No weight may depend on the user's tolerance or on a warm start, so `rule` is its own.
    """
    reweighted = groups.map(lambda group: group.map_blocks(reweight(group)).with_state(group))
    objective = ProfileObjective(
        reweighted, model, _build_problem, rule, [*dense_terms], _bin_information
    )
    objective.max_local_tolerance = LOCAL_TOLERANCE
    if start is None:  # not from the counts, which heavy users fill
        size = 0 if groups.shared is None else groups.shared.pair_count
        start = np.append(np.zeros(size), model.means)
    at, target = maximize_objective(objective, start, rule)
    if at.shared is None:  # the local groups are solved once more, so the next step is free
        at = objective.move_local_evaluation(at, target)
    bins = (at.local.statistics if at.local else 0) + (
        _bin_information(at.shared) if at.shared else 0
    )
    shrink = partial(_shrink_scores, _estimate_precision(np.asarray(bins)))
    pilots = objective.solve_all_groups(at, LOCAL_TOLERANCE).map(shrink)
    scores = [] if pilots.shared is None else pilots.shared.state.scores
    return pilots, np.append(scores, at.coefficients)


def _build_problem(group: SegmentGroup) -> ScoreProblem:
    return ScoreProblem(group, NormalPrior(group.components, 1.0), starts_from_counts=False)


def _bin_information(at: ScoreEvaluation) -> Floats:
    """Return by bin: the pairs, their information, and their squared data terms."""
    bins = (np.log2(1 + at.information) * BINS_PER_DOUBLING).astype(np.intp).clip(max=BIN_COUNT - 1)
    rows = None, at.information, (at.x * (at.information + 1)) ** 2
    return np.array([np.bincount(bins, row, BIN_COUNT) for row in rows])


def _estimate_precision(bins: Floats) -> float:
    """Of the true scores, but at least 1. An honest user disagrees with the scores' noise."""
    counts, information, squares = bins
    precision = 1.0
    for _ in range(SHRINKAGE_ITERATIONS):
        variances = 1 / (information / counts.clip(min=1) + precision)
        precision = max(1.0, (dot(information, variances) + 1) / (dot(squares, variances**2) + 1))
    return float(precision)


def _shrink_scores(precision: float, at: ScoreEvaluation) -> SegmentGroup:
    variances = 1 / (at.information + precision)
    scores = at.x * (at.information + 1) * variances
    return at.group.state.with_state(PilotScores(scores, variances, at.effects.impression))
