"""From the maximum of the mixed model to scores, their contributions, and the cold-start prior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from coarsenrank.models.base import OUTCOME, GroupScores, SegmentColdStart
from coarsenrank.models.estimation import score_group
from coarsenrank.models.mixed_model.funnel import ConversionModel, list_step_counts
from coarsenrank.models.mixed_model.incidence import IncidenceRates
from coarsenrank.models.mixed_model.pair_covariates import CURVATURE, PLACEMENT, SLOPE_PRIORS
from coarsenrank.models.mixed_model.preparation import PreparedState
from coarsenrank.models.terms.age import AGE
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.uncertainty.posterior import ScorePosterior

# The stored name of the contribution of the items' random effect.
ACROSS_SEGMENTS = "across_segments"


@dataclass(frozen=True)
class GroupScorer:
    """What an executor needs to score a group.

    Attributes:
        item_contributions: by name and item. Those in the prior mean; the age effect is apart.
        slope_names: of the rows of the covariates. Exposure is the last.
        null_effect: of attributes that are all null.
        age_effects: by item, at the time of the ranking.
        recency_weights: by item; a new item is like the latest arrivals, as far as ρ says.
    """

    posterior: ScorePosterior | None
    item_contributions: dict[str, Floats]
    slope_names: list[str]
    null_effect: float
    age_effects: Floats | None
    recency_weights: Floats | None
    autocorrelation: float
    conversions: dict[str, ConversionModel]
    incidence: IncidenceRates | None

    def score_group(self, at: ScoreEvaluation) -> GroupScores:
        group, slopes, scored = at.group, at.effects.slopes, score_group(self.posterior, at)
        state: PreparedState = group.state
        items, scores, errors = group.pairs.items, scored.scores, scored.errors
        by_item = {name: values[items] for name, values in self.item_contributions.items()}
        by_slope = slopes[:, None] * np.asarray(at.problem.covariates)
        contributions = dict(zip(self.slope_names, by_slope, strict=True))
        if CURVATURE in contributions:
            contributions[PLACEMENT] += contributions.pop(CURVATURE)
        # The items' random effect comes first, and their attributes last.
        contributions = (
            {name: by_item[name] for name in by_item.keys() & {ACROSS_SEGMENTS}}
            | contributions
            | by_item
        )
        by_covariate = {
            name.partition(": ")[2]: group.segments.compute_finite_means(contributions[name])
            for name in self.slope_names
            if name not in SLOPE_PRIORS
        }
        unseen = slopes[-1] * state.exposure.unseen_values + self.null_effect
        unseen += sum(by_covariate.values())
        if self.age_effects is not None and self.recency_weights is not None:
            # Age is fitted as an impression-level term, and its present value is put back.
            contributions[AGE] = self.age_effects[items]
            scores = scores + contributions[AGE]
            weights = group.segments.compute_shares(self.recency_weights[items])
            unseen += self.autocorrelation * group.segments.sum_groups(weights * at.deviations)
        if errors is not None and state.error_factors is not None:
            errors = errors * state.error_factors
        mean_logs = 0.0 if state.placement is None else state.placement.mean_log_positions
        log_odds = None
        if self.incidence is not None and state.incidence is not None:
            log_odds = self.incidence.compute_log_odds(at, state.incidence, unseen)
        cold_start = SegmentColdStart(unseen, 0.0, mean_logs, log_odds, by_covariate)
        scored = GroupScores(
            group, scores, errors, None, None, contributions, state.downweighted_shares, cold_start
        )
        return self._add_funnel(scored) if self.conversions else scored

    def _add_funnel(self, scored: GroupScores) -> GroupScores:
        models = zip(self.conversions.items(), list_step_counts(scored.group), strict=True)
        steps = {
            name: model.estimate_rates(scored.group, counts) for (name, model), counts in models
        }
        total, errors = reduce(merge_sums, steps.values()), scored.errors
        return replace(
            scored,
            scores=scored.scores + total.by_pair,
            click_scores=scored.scores,
            conversions=scored.group.state.outcome_counts[-1],
            errors=None if errors is None else np.sqrt(errors**2 + total.variances),
            contributions=scored.contributions
            | {OUTCOME + name: step.by_pair for name, step in steps.items()},
            cold_start=scored.cold_start and scored.cold_start._replace(funnels=total.by_segment),
        )
