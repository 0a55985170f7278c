"""What the mixed model computes once for each group, after user weights and before the fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.likelihood.incidence import count_incidence
from coarsenrank.likelihood.lists import Block
from coarsenrank.likelihood.plackett_luce import sum_likelihood
from coarsenrank.models.mixed_model.comparison_graph import (
    ComparisonGraphOperator,
    GraphSpectrum,
    build_comparison_graph,
)
from coarsenrank.models.mixed_model.exposure import ExposureCounter, ExposureStatistics
from coarsenrank.models.mixed_model.funnel import (
    ConversionSample,
    count_outcomes,
    sample_conversions,
)
from coarsenrank.models.mixed_model.incidence import IncidenceCounts
from coarsenrank.models.mixed_model.pair_covariates import ExposureCovariate, PlacementCovariate
from coarsenrank.models.mixed_model.users.activity import ActivityThreshold
from coarsenrank.models.mixed_model.users.dispersion import Dispersion, estimate_dispersion
from coarsenrank.models.mixed_model.users.pilot import PilotScores
from coarsenrank.models.mixed_model.users.reporting import RemovedWeight, sum_removed_weight
from coarsenrank.numerics.accumulators import BottomSample
from coarsenrank.numerics.arrays import TINY, Floats, Mask, dot
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.times import TrafficHistogram
from coarsenrank.preprocessing.training_data import TrainingData


class PreparationSums(NamedTuple):
    """Sums over the prepared groups.

    Attributes:
        tempered, independent: the observations, times τ and over the dispersion.
        exposure: the pairs, and the squares of that covariate.
        incidence: the first pages with a click, all first pages, the segments that have both
            kinds, and the clicks.
    """

    tempered: float
    independent: float
    spectrum: GraphSpectrum
    exposure: Floats
    placement: Floats | None
    removed: RemovedWeight | None
    incidence: Floats | None
    incidence_sample: BottomSample | None
    outcomes: Floats | None = None
    conversions: tuple[ConversionSample, ...] | None = None


class PreparedState(NamedTuple):
    """The `state` of a prepared group. Arrays are by pair, and `tempering` by segment.

    Attributes:
        error_factors: widen the standard errors for the dispersion that τ leaves.
        outcome_counts: (outcome_count, pair_count).
        covariate_means: see `ExposureStatistics`.
        incidence: None unless it is a click log.
    """

    tempering: Floats | float
    exposure: ExposureCovariate
    placement: PlacementCovariate | None
    covariate_means: Floats
    incidence: IncidenceCounts | None
    graph: ComparisonGraphOperator | None
    error_factors: Floats | None
    downweighted_shares: Floats | None
    outcome_counts: Floats | None
    sums: PreparationSums


@dataclass(frozen=True)
class GroupPreparer:
    """What an executor needs of the whole log.

    Attributes:
        tempering: τ if it follows from a given α, and None if from the dispersion.
        log_positions: by position code; None if positions are nobody's opinion, as in votes.
        user_moments: the whole log's `DesignCounts.user_moments`; None without users.
    """

    tempering: float | None
    log_positions: Floats | None
    traffic: TrafficHistogram | None
    outcome_count: int
    covariate_count: int
    is_click_log: bool
    user_moments: Floats | None
    list_users: bool
    max_pair_count: float
    log_entries: float | None

    @classmethod
    def from_data(cls, data: TrainingData, alpha: float | None) -> GroupPreparer:
        has_placement = data.is_click_log and data.positions.size > 1
        return cls(
            tempering=None if alpha is None else 1 / (1 + data.observations / alpha),
            log_positions=data.positions.log_positions if has_placement else None,
            traffic=data.traffic,
            outcome_count=len(data.outcomes),
            covariate_count=len(data.covariates.numbers) if data.covariates else 0,
            is_click_log=data.is_click_log,
            user_moments=data.design_counts.user_moments if data.has_users else None,
            list_users=data.settings.accounts,
            max_pair_count=data.max_pair_count,
            log_entries=data.nominal_entry_count if data.has_segments else None,
        )

    @property
    def has_users(self) -> bool:
        return self.user_moments is not None

    def prepare_group(self, group: SegmentGroup) -> SegmentGroup:
        """The group's `state` is its `PilotScores`, or None if no user was weighted."""
        pilot, statistics = group.state, group.statistics
        exposure, outcomes, likelihood, removed, incidence = self._sum_blocks(group, pilot)
        placement = None
        if self.log_positions is not None:
            placement = PlacementCovariate.from_statistics(group, exposure)
        is_linked = incidence and np.isfinite(incidence.log_odds)
        dispersion, shares = Dispersion(np.ones(1), np.ones(1)), None
        if self.has_users:
            dispersion = estimate_dispersion(group, pilot, likelihood)
        tempering = (
            1 / dispersion.by_segment if self.tempering is None else np.array([self.tempering])
        )
        by_pair = tempering[group.pairs.segments] if tempering.size > 1 else tempering
        if removed is not None:
            shares = removed.by_pair.to_array()[0] / (statistics.appearances + TINY)
            removed = removed.summarize_pairs(group, pilot.scores, likelihood[1])
        graph, spectrum = build_comparison_graph(group, self.max_pair_count, self.log_entries)
        observations = statistics.observations
        covariate = ExposureCovariate.from_counts(group, exposure.user_counts, self.traffic)
        sums = PreparationSums(
            float(np.sum(observations * tempering)),
            float(np.sum(observations / dispersion.by_segment)),
            spectrum,
            np.array([group.pair_count, dot(covariate.values, covariate.values)]),
            placement and placement.sums,
            removed,
            incidence
            and np.append(incidence.trials.sum(axis=1), [is_linked.sum(), statistics.wins.sum()]),
            incidence and incidence.sample_segments(group),
        )
        state = PreparedState(
            tempering if np.ptp(tempering) else float(tempering[0]),
            covariate,
            placement,
            exposure.covariate_means,
            incidence,
            graph,
            np.sqrt((by_pair * dispersion.by_pair).clip(min=1)) if self.has_users else None,
            shares,
            outcomes,
            sums,
        )
        return group.with_state(state, is_linked)

    def _sum_blocks(self, group: SegmentGroup, pilot: PilotScores | None) -> list[Any]:
        """Return the exposure, outcome, likelihood, removed and incidence sums, from one pass."""
        statistics, segments, thresholds = group.statistics, group.pairs.segments, None
        if not (self.is_click_log or self.covariate_count or pilot):
            exposure = ExposureStatistics(statistics.appearances, np.empty((0, group.pair_count)))
            return [exposure, *[None] * 4]
        counter = ExposureCounter(
            self.covariate_count,
            self.log_positions,
            statistics.first_win_days,
            statistics.appearances > 0,
        )
        if self.outcome_count and self.user_moments is not None:
            thresholds = ActivityThreshold.from_group(group, self.user_moments).sizes

        # The closure is broadcast, so it must not hold the traffic histogram.
        options = replace(self, traffic=None)

        def sum_block(block: Block) -> tuple[Any, ...]:
            return (
                counter.sum_block(block),
                count_outcomes(options.outcome_count, segments, thresholds, block)
                if options.outcome_count
                else None,
                pilot and sum_likelihood(block, pilot.scores, pilot.effects).by_pair,
                pilot and sum_removed_weight(pilot, options.list_users, block),
                count_incidence(segments, block) if options.is_click_log else None,
            )

        exposure_sums, *by_pair, removed, incidence = group.blocks.aggregate(sum_block)
        return [
            counter.compute_statistics(exposure_sums.to_array()),
            *(sums and sums.to_array() for sums in by_pair),
            removed,
            None if incidence is None else IncidenceCounts.from_sums(incidence),
        ]


def strip_group(group: SegmentGroup) -> SegmentGroup:
    """Drop what no later pass reads, since every pass deserializes all of a local group."""
    is_linked = (
        np.zeros(group.segment_count, bool)
        if group.linked_segments is None
        else group.linked_segments
    )
    return replace(
        group.map_blocks(partial(_strip_block, is_linked[group.pairs.segments])),
        pairs=group.pairs._replace(first_seen_times=None),
        statistics=replace(group.statistics, first_win_days=None),
    )


def sum_preparation(group: SegmentGroup) -> PreparationSums:
    state: PreparedState = group.state
    if state.outcome_counts is None:
        return state.sums
    outcomes = state.outcome_counts.sum(axis=1)
    return state.sums._replace(outcomes=outcomes, conversions=sample_conversions(group))


def _strip_block(is_linked: Mask, block: Block) -> Block:
    selected = (
        batch.select_lists(np.flatnonzero(is_linked[block.to_group_indices(batch.items[0])]))
        for batch in block.unchosen
    )
    batches = [
        replace(batch, users=None, funnel_depths=None, row_counts=None, days=None)
        for batch in (*block.batches, *selected)
        if batch.list_count
    ]
    return Block.from_batches(batches, block.pair_count, block.pair_indices)
