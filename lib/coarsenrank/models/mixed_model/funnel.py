"""What follows a click: a score gains the log of the pair's conversion rate to each outcome.

Each rate is beta-binomial. It is shrunk toward the item's in other segments, that toward its
segment's, and that toward the whole log's, by standard deviations that are estimated. Where the
rates tell nothing, the click score is left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.models.mixed_model.beta_binomial import (
    SAMPLE_SIZE,
    estimate_deviation,
    shrink_rates,
    to_beta,
)
from coarsenrank.models.mixed_model.users.repeats import compute_click_factors
from coarsenrank.numerics.accumulators import BottomSample, ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints, find_run_starts
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData

MIN_TRIALS = 1e-6


class ConversionSample(NamedTuple):
    """For one step of the funnel: its successes and trials, and samples of them.

    Attributes:
        segments: rows of successes and trials.
        pairs: those, the same for each pair's segment, and its item.
    """

    totals: Floats
    segments: BottomSample
    pairs: BottomSample


class ConversionRateEstimate(NamedTuple):
    """Log rates and their variances by pair, and log rates by segment."""

    by_pair: Floats
    variances: Floats
    by_segment: Floats


@dataclass(frozen=True)
class ConversionModel:
    """One step of the funnel. Without segments, it has only `overall_rate` and `pair_deviation`.

    Attributes:
        item_totals: (3, item_count) successes, trials, and the successes that segments explain.
    """

    overall_rate: float
    segment_deviation: float = 0.0
    item_totals: Floats | None = None
    item_deviation: float = 0.0
    pair_deviation: float = 0.0

    @property
    def cold_start_deviation(self) -> float:
        """Of the log rate of a pair that was never clicked."""
        variance = (
            0.0 if self.item_totals is None else self._shift_rates(0.5, np.zeros((3, 1)))[1][0]
        )
        return float(np.hypot(self.pair_deviation * (1 - self.overall_rate), np.sqrt(variance)))

    def compute_segment_rates(self, counts: Floats) -> Floats:
        rates = np.full(counts.shape[1], self.overall_rate)
        return (
            shrink_rates(counts, rates, self.segment_deviation)[0]
            if self.segment_deviation
            else rates
        )

    def compute_item_effects(self) -> Floats | None:
        """Return what each item adds to its segment's log rate where it was never displayed."""
        if self.item_totals is None:
            return None
        return np.log(self._shift_rates(self.overall_rate, self.item_totals)[0] / self.overall_rate)

    def compute_prior_rates(
        self, counts: Floats, rates: Floats, items: Ints
    ) -> tuple[Floats, Floats]:
        """Return each pair's prior mean rate given its segment's, and the variance of its log."""
        if self.item_totals is None:
            return rates, np.zeros(1)
        # Without its own clicks, which would otherwise count twice.
        others = self.item_totals[:, items] - [*counts, counts[1] * rates]
        return self._shift_rates(rates, others.clip(min=0))

    def estimate_rates(self, group: SegmentGroup, counts: Floats) -> ConversionRateEstimate:
        by_segment = self.compute_segment_rates(group.segments.sum_groups(counts.T).T)
        priors, prior_variances = self.compute_prior_rates(
            counts, by_segment[group.pairs.segments], group.pairs.items
        )
        rates, variances = shrink_rates(counts, priors, self.pair_deviation)
        # The prior mean's uncertainty counts as far as the pair's trials are few.
        pseudo_counts = np.add(*to_beta(priors, self.pair_deviation))
        variances += prior_variances * (pseudo_counts / (pseudo_counts + counts[1])) ** 2
        return ConversionRateEstimate(np.log(rates), variances, np.log(by_segment))

    def compute_expected_rates(self, totals: Floats) -> Floats:
        return (totals[2] + self.overall_rate * MIN_TRIALS) / (totals[1] + MIN_TRIALS)

    def _shift_rates(self, rates: Floats | float, totals: Floats) -> tuple[Floats, Floats]:
        """Shift by as many log odds as the successes in `totals` suggest; with the variance."""
        expected = self.compute_expected_rates(totals)
        found, variances = shrink_rates(totals, expected, self.item_deviation)
        return expit(logit(rates) + logit(found) - logit(expected)), variances


def merge_outcomes(block: Block) -> Block:
    """For the click model: any outcome is a click, and none beats another."""
    return replace(block, batches=[one for batch in block.batches for one in _merge_tiers(batch)])


def count_outcomes(
    outcome_count: int, segments: Ints, thresholds: Floats | None, block: Block
) -> ScatterAddAccumulator:
    """By outcome and pair, the weight of the entries that got at least so far.

    `segments` is by pair. `thresholds` are the users' activity thresholds by segment, if any.
    """
    counts = ScatterAddAccumulator(block.size, outcome_count)
    if not block.batches:
        return block.scatter_sums(counts.to_array())

    def collect_clicks(get_values: Callable[[ListBatch], Any]) -> Floats:
        shaped = (np.broadcast_to(get_values(b), b.items.shape)[: b.depth] for b in block.batches)
        return np.concatenate(list(shaped), axis=None)

    items, depths, weights = (
        collect_clicks(attrgetter(name)) for name in ("items", "funnel_depths", "weights")
    )
    if thresholds is not None:
        users, repeats = (collect_clicks(attrgetter(name)) for name in ("users", "repeat_counts"))
        pairs = block.to_group_indices(items)
        weights = weights * compute_click_factors(
            block, users, pairs, repeats, thresholds[segments[pairs]]
        )
    counts.add_values(items, *((depths > outcome) * weights for outcome in range(outcome_count)))
    return block.scatter_sums(counts.to_array())


def list_step_counts(group: SegmentGroup) -> list[Floats]:
    """Return tempered successes and trials by pair, for each step of a prepared group."""
    state = group.state
    counts = (
        state.outcome_counts
        * np.broadcast_to(state.tempering, group.segment_count)[group.pairs.segments]
    )
    return [counts[[step + 1, step]] for step in range(len(counts) - 1)]


def sample_conversions(group: SegmentGroup) -> tuple[ConversionSample, ...]:
    keys, segments = group.pairs.keys, group.pairs.segments

    def sample_rows(priorities: Ints, rows: Floats) -> BottomSample:
        used = np.flatnonzero(rows[1] > MIN_TRIALS)
        return BottomSample.from_rows(priorities[used], rows[:, used], SAMPLE_SIZE)

    def sample_step(counts: Floats) -> ConversionSample:
        by_segment = group.segments.sum_groups(counts.T).T
        rows = np.vstack([counts, by_segment[:, segments], group.pairs.items])
        by_first_pair = keys[find_run_starts(segments)]
        return ConversionSample(
            counts.sum(axis=1), sample_rows(by_first_pair, by_segment), sample_rows(keys, rows)
        )

    return tuple(map(sample_step, list_step_counts(group)))


def fit_conversion_models(
    data: TrainingData, samples: tuple[ConversionSample, ...], aggregate: Callable
) -> list[ConversionModel]:
    """With segments it takes a pass, by `aggregate` over the prepared groups."""
    # Half a success and half a failure keep a log without either finite.
    models = [ConversionModel((one.totals[0] + 0.5) / (one.totals[1] + 1)) for one in samples]
    if data.has_segments:
        models = [
            replace(
                model, segment_deviation=estimate_deviation(one.segments.rows, model.overall_rate)
            )
            for model, one in zip(models, samples, strict=True)
        ]
        sums = aggregate(partial(_sum_by_item, models, len(data.item_labels)))
        models = list(map(_add_item_totals, models, sums))
    return list(map(_add_pair_deviation, models, samples))


def _sum_by_item(
    models: list[ConversionModel], item_count: int, group: SegmentGroup
) -> tuple[ScatterAddAccumulator, ...]:
    sums = []
    for model, counts in zip(models, list_step_counts(group), strict=True):
        rates = model.compute_segment_rates(group.segments.sum_groups(counts.T).T)
        rows = *counts, counts[1] * rates[group.pairs.segments]
        sums.append(ScatterAddAccumulator(item_count, 3).add_values(group.pairs.items, *rows))
    return tuple(sums)


def _add_item_totals(model: ConversionModel, sums: ScatterAddAccumulator) -> ConversionModel:
    totals = sums.to_array()
    used = np.flatnonzero(totals[1] > MIN_TRIALS)
    sample = totals[:, used[:: 1 + used.size // SAMPLE_SIZE]]
    deviation = estimate_deviation(sample, model.compute_expected_rates(sample))
    return replace(model, item_totals=totals, item_deviation=deviation)


def _add_pair_deviation(model: ConversionModel, sample: ConversionSample) -> ConversionModel:
    rows = sample.pairs.rows
    rates = model.compute_segment_rates(rows[2:4])
    priors = model.compute_prior_rates(rows[:2], rates, rows[4].astype(np.intp))[0]
    return replace(model, pair_deviation=estimate_deviation(rows, priors))


def _merge_tiers(batch: ListBatch) -> Iterator[ListBatch]:
    # Where all were clicked, the weakest outcomes were encoded as the tail.
    is_all_clicked = np.asarray(batch.funnel_depths)[-1] > 0
    for lists, depth in ((~is_all_clicked, batch.depth), (is_all_clicked, batch.length)):
        if lists.any():
            selected, sizes = (
                batch if lists.all() else batch.select_lists(np.flatnonzero(lists)),
                None,
            )
            if depth > 1:
                sizes = np.zeros((depth, selected.list_count), np.min_scalar_type(depth))
                sizes[0] = depth
            yield replace(selected, depth=depth, tier_sizes=sizes)
