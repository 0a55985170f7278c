"""The default model. docs/default-model.md gives its formulas.

linear predictor = score of (segment, item) + position + controls + age
score            = item effect + attributes + placement + exposure + features + random effect
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from coarsenrank.errors import ConfigError
from coarsenrank.models.base import Estimate, Model
from coarsenrank.models.estimation import (
    build_coefficient_model,
    build_stopping_rule,
    choose_dense_terms,
)
from coarsenrank.models.mixed_model.empirical_bayes import EmpiricalBayesEstimator
from coarsenrank.models.mixed_model.funnel import fit_conversion_models, merge_outcomes
from coarsenrank.models.mixed_model.item_effects import build_attributes, build_item_prior
from coarsenrank.models.mixed_model.pair_covariates import (
    PlacementVariances,
    build_slope_prior,
)
from coarsenrank.models.mixed_model.preparation import (
    GroupPreparer,
    PreparationSums,
    strip_group,
    sum_preparation,
)
from coarsenrank.models.mixed_model.summary import FittedMixedModel
from coarsenrank.models.mixed_model.users.activity import ActivityThreshold
from coarsenrank.models.mixed_model.users.annotator_mixture import downweight_spammers
from coarsenrank.models.mixed_model.users.repeats import limit_incidence
from coarsenrank.models.mixed_model.users.reporting import RemovedWeight, build_user_table
from coarsenrank.models.mixed_model.users.weights import downweight_heavy_users
from coarsenrank.models.terms.base import Term, TermPriors
from coarsenrank.models.terms.registry import build_terms
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.profile import ProfileObjective
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

# In a fixed order only the sum of the position and placement slopes shows, so there the priors
# decide: about two thirds of a fall in clicks are put down to the position.
CLICK_PRIORS = TermPriors(
    position_deviation=0.07, position_slope=(-0.7, 0.5), list_end_deviation=0.5
)
# Either side of a vote may have the advantage.
VOTE_PRIORS = CLICK_PRIORS._replace(position_slope=(0.0, 1.5), list_end_deviation=0.0)


@dataclass(frozen=True)
class CoarsenRank(Model):
    """Tempered Plackett-Luce that estimates its prior and coarsening, and down-weights bots.

    Attributes:
        alpha: how many preferences the whole log is worth at most. By default it is measured from
            how much users repeat themselves. Users are weighted either way.
        consensus: there is one right order, as in grading, so careless voters of any size count
            less. Leave it off where people may honestly differ.
    """

    alpha: float | None = None
    consensus: bool = False

    scores_all_displayed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.alpha is not None and not self.alpha > 0:
            raise ConfigError(f"alpha must be positive, not {self.alpha}")

    @property
    def requirements(self) -> DataRequirements:
        used = dict.fromkeys(("users", "times", "controls", "attributes", "funnel"), True)
        return DataRequirements(**used, shared_segments=self.consensus)  # type: ignore[arg-type]

    def fit(self, data: TrainingData) -> Estimate:
        if data.has_users or data.covariates or data.ages:
            data = data.persist()  # the groups are read before they are prepared
        terms = build_terms(data, CLICK_PRIORS if data.is_click_log else VOTE_PRIORS)
        if data.outcomes:
            data = data.with_groups(data.groups.map(lambda group: group.map_blocks(merge_outcomes)))
        weighted, pilot = self._weight_users(data, terms)
        groups = weighted.map(GroupPreparer.from_data(data, self.alpha).prepare_group)
        groups = replace(groups, local=groups.local and groups.local.map(strip_group)).persist()
        sums = groups.aggregate(sum_preparation)

        placement = None if sums.placement is None else PlacementVariances.from_sums(sums.placement)
        slopes = build_slope_prior(placement is not None, data.covariates)
        attributes = build_attributes(data)
        model = build_coefficient_model(terms, slopes, build_item_prior(data, attributes))
        dense_terms = [*choose_dense_terms(data, terms), len(terms)]
        objective = ProfileObjective(groups, model, None, build_stopping_rule(data), dense_terms)
        levels = [one.levels for one in attributes if one.levels] + [None] * data.has_segments
        estimator = EmpiricalBayesEstimator(objective, terms, levels, sums, placement)
        maximum = estimator.fit(_build_start(data, objective, pilot))

        conversions = {}
        if sums.conversions is not None:
            models = fit_conversion_models(data, sums.conversions, groups.aggregate)
            conversions = dict(zip(data.outcomes[1:], models, strict=True))
        fitted = FittedMixedModel(
            data, maximum, estimator.components, attributes, placement, sums, conversions
        )
        estimate = fitted.build_estimate()
        estimate = replace(estimate, alpha=self.alpha or estimate.alpha)
        return estimate if pilot is None else self._report_user_weights(data, estimate, sums)

    def _weight_users(
        self, data: TrainingData, terms: list[Term]
    ) -> tuple[GroupCollection[SegmentGroup], Floats | None]:
        """Return the weighted groups, and the pilot's x if there is one."""
        groups, point = data.groups, None
        if data.has_users:
            groups, point = downweight_heavy_users(data, terms)
        if self.consensus and groups.shared is not None:
            groups, point = downweight_spammers(groups.shared, build_coefficient_model(terms))
        if data.has_users and data.row_counts.unchosen_entry_count:
            lists_per_choice = data.row_counts.list_count / data.row_counts.preference_count
            moments = np.asarray(data.design_counts.user_moments)
            groups = groups.map(partial(_limit_incidence, moments, lists_per_choice))
        if point is not None and (shared := groups.shared) is not None:
            groups = replace(groups, shared=replace(shared, blocks=shared.blocks.persist()))
        return groups, point

    def _report_user_weights(
        self, data: TrainingData, estimate: Estimate, sums: PreparationSums
    ) -> Estimate:
        removed = sums.removed or RemovedWeight(0.0, 0.0, [], None)
        share = removed.weight / data.observations
        cause = "random choices" if self.consensus else "high activity and atypical choices"
        details = {"discounted_share": share, "discounted_accounts": removed.whole_user_count}
        return replace(
            estimate,
            accounts=build_user_table(removed.users) if data.settings.accounts else None,
            details=estimate.details | details,
            warnings=[*estimate.warnings, *removed.list_warnings(share, cause, data.item_labels)],
        )


def _limit_incidence(moments: Floats, lists_per_choice: float, group: SegmentGroup) -> SegmentGroup:
    thresholds = ActivityThreshold.from_group(group, moments).sizes * lists_per_choice
    return group.map_blocks(partial(limit_incidence, group.pairs.segments, thresholds))


def _build_start(data: TrainingData, objective: ProfileObjective, pilot: Floats | None) -> Floats:
    """From the warm start, else from the pilot, else from the counts."""
    group, coefficients = objective.groups.shared, objective.model.initial
    scores = np.empty(0)
    if pilot is not None:
        scores, impression_level = np.split(pilot, [0 if group is None else group.pair_count])
        coefficients[: impression_level.size] = impression_level
    elif group is not None:
        scores = group.statistics.estimate_log_odds(group.segments.codes, group.state.tempering)
    if data.warm_start is not None:
        scores = np.where(np.isnan(data.warm_start), scores, data.warm_start)
    return np.append(scores, coefficients)
