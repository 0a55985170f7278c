"""Count baselines: the mean rank, and clicks over impressions or over expected clicks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from coarsenrank.errors import ConfigError
from coarsenrank.likelihood.lists import NO_POSITION, Block, ListBatch
from coarsenrank.models.base import (
    ColdStartPrior,
    Effect,
    Estimate,
    GroupScores,
    Model,
    SegmentColdStart,
)
from coarsenrank.models.terms.position import POSITION
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData


@dataclass(frozen=True)
class Borda(Model):
    """Mean rank, on a scale from 0 (last) to 1 (first) so that lists may differ in length.

    Tied items share their ranks. The scores are not log odds, so they give no probabilities.
    """

    def fit(self, data: TrainingData) -> Estimate:
        return Estimate(data.groups.map(_score_by_mean_rank), details={"logit_scale": None})


@dataclass(frozen=True)
class ClickRate(Model):
    """Clicks over all impressions, pages without a click included.

    Attributes:
        smoothing: how many impressions at its segment's mean rate are added to each item.
    """

    smoothing: float = 10.0

    scores_all_displayed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_smoothing(self.smoothing)

    def fit(self, data: TrainingData) -> Estimate:
        totals = _sum_by_position(data := data.persist())
        return _fit_rates(data, totals, np.ones(data.positions.size), self.smoothing, [])


@dataclass(frozen=True)
class ClicksOverExpected(Model):
    """Clicks over those that an average item would have got in the same positions.

    Attributes:
        smoothing: how many expected clicks, at its segment's mean ratio, are added to each item.
    """

    smoothing: float = 2.0

    scores_all_displayed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_smoothing(self.smoothing)

    def fit(self, data: TrainingData) -> Estimate:
        totals, used = _sum_by_position(data := data.persist()), data.positions.used_codes
        rates = _compute_rates(totals, totals[0].sum() / totals[1].sum())
        logs = np.log(rates[used] / rates[used[:1]])
        effects = [Effect(POSITION, *row) for row in zip(used - 1, logs, strict=True)]
        return _fit_rates(data, totals, rates, self.smoothing, effects)


def _score_by_mean_rank(group: SegmentGroup) -> GroupScores:
    sums = group.blocks.aggregate(lambda block: block.sum_by_pair(1, _compute_points))
    means = sums.to_array()[0] / group.statistics.appearances
    return GroupScores(group, means, strengths=means)


def _compute_points(batch: ListBatch) -> list[Floats]:
    starts = batch.find_tier_starts()
    sizes = np.full((batch.depth + 1, batch.list_count), batch.length - batch.depth)
    sizes[:-1] = 1 if batch.tier_sizes is None else batch.tier_sizes
    mean_ranks = starts + (np.take_along_axis(sizes, starts, axis=0) - 1) / 2
    return [(1 - mean_ranks / (batch.length - 1)) * batch.weights]


def _check_smoothing(smoothing: float) -> None:
    if not 0 < smoothing < math.inf:
        raise ConfigError(f"smoothing must be positive, not {smoothing}")


def _compute_rates(sums: Floats, overall_rate: float) -> Floats:
    """Where there is no click, one more trial at the overall rate keeps the rate above 0."""
    has_no_click = sums[0] == 0
    return (sums[0] + has_no_click * overall_rate) / (sums[1] + has_no_click)


def _get_position_codes(batch: ListBatch) -> Ints:
    codes = batch.position_codes
    return np.full_like(batch.items, NO_POSITION) if codes is None else codes


def _count_clicks(is_click_log: bool, values: Floats, batch: ListBatch) -> tuple[Floats, Floats]:
    """By entry: clicks, and impressions that each count for the value of their position."""
    weights = batch.weights * (1 if is_click_log else batch.win_share)
    clicks = np.outer(np.arange(batch.length) < batch.depth, weights)
    return clicks, values[_get_position_codes(batch)] * batch.weights


def _sum_by_position(data: TrainingData) -> Floats:
    """Return clicks and impressions by position code. It takes a pass."""
    size = data.positions.size
    count = partial(_count_clicks, data.is_click_log, np.ones(size))

    def sum_block(block: Block) -> Floats:
        sums = ScatterAddAccumulator(size, 2)
        for chunk in block.iterate_chunks():
            sums.add_values(_get_position_codes(chunk), *count(chunk))
        return sums.to_array()

    return data.groups.aggregate(lambda group: group.aggregate_all_lists(sum_block))


def _fit_rates(
    data: TrainingData, totals: Floats, values: Floats, smoothing: float, effects: list[Effect]
) -> Estimate:
    count = partial(_count_clicks, data.is_click_log, values)
    overall_rate = totals[0].sum() / (totals[1] * values).sum()

    def score_group(group: SegmentGroup) -> GroupScores:
        sums = group.aggregate_all_lists(lambda block: block.sum_by_pair(2, count)).to_array()
        means = _compute_rates(group.segments.sum_groups(sums.T).T, overall_rate)
        rates = (sums[0] + smoothing * means[group.pairs.segments]) / (sums[1] + smoothing)
        cold_start = SegmentColdStart(np.log(means))
        return GroupScores(group, np.log(rates), strengths=rates, cold_start=cold_start)

    return Estimate(data.groups.map(score_group), effects, cold_start=ColdStartPrior())
