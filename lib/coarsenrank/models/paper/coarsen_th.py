"""The paper's coarsened Thurstone model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from coarsenrank.models.base import Estimate, GroupScores, Model
from coarsenrank.models.estimation import build_estimate, maximize_posterior
from coarsenrank.models.paper.pairs import fit_as_pairs
from coarsenrank.models.paper.tempering import check_alpha, compute_tempering
from coarsenrank.optimization.priors import VirtualItemPrior
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

# With it the logistic curve has the slope of Thurstone's Φ(d/√2) at d = 0.
LOGIT_SCALE = 2 / math.sqrt(math.pi)


@dataclass(frozen=True)
class CoarsenTH(Model):
    """Tempered Thurstone on all pairs of each list, with an untempered virtual item.

    As in the paper, i beats j with probability logistic((2/√π)(s_i − s_j)). That is the
    Bradley-Terry likelihood in stretched scores, so those are fitted and then scaled back.

    Attributes:
        alpha: how many lists the data are worth at most.
    """

    alpha: float

    def __post_init__(self) -> None:
        check_alpha(self.alpha)

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(shared_segments=True)

    def fit(self, data: TrainingData) -> Estimate:
        return fit_as_pairs(self._fit_pairs, data)

    def _fit_pairs(self, data: TrainingData) -> Estimate:
        if data.warm_start is not None:
            data = replace(data, warm_start=data.warm_start * LOGIT_SCALE)
        estimate = build_estimate(data, maximize_posterior(data, self._build_problem))
        groups, details = estimate.groups.map(_scale_scores), {"logit_scale": LOGIT_SCALE}
        return replace(estimate, groups=groups, alpha=self.alpha, details=details)

    def _build_problem(self, group: SegmentGroup) -> ScoreProblem:
        tempering = compute_tempering(group, self.alpha)
        return ScoreProblem(group, VirtualItemPrior(group.components), tempering)


def _scale_scores(scored: GroupScores) -> GroupScores:
    errors = None if scored.errors is None else scored.errors / LOGIT_SCALE
    return replace(scored, scores=scored.scores / LOGIT_SCALE, errors=errors)
