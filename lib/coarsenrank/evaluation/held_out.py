"""Metrics of several rankings on held-out lists, with standard errors clustered by user."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from coarsenrank.evaluation.displacement import Displacement
from coarsenrank.evaluation.list_metrics import RANK_TERMS, ListMetrics, Propensities
from coarsenrank.evaluation.list_predictor import ListPredictor, ListScores, LogEncoding
from coarsenrank.evaluation.score_join import map_with_rankings
from coarsenrank.evaluation.tier_sums import ListValues, TierSums, sum_by_tier
from coarsenrank.evaluation.tiers import OVERALL, TIERS, TrafficLookup
from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.likelihood.lists import NO_USER, Block, ListBatch
from coarsenrank.models.base import Model
from coarsenrank.models.logged import LoggedModel, ValueReader
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.scoring import BASIS_SEGMENT, ImpressionScorer

# Scores a batch, given its entries' pair indices.
Predictor = Callable[[ListBatch, Ints], ListScores]


class ClickModel(NamedTuple):
    """What all models share: the `ranking` that gives the propensities, and the displacement."""

    ranking: Ranking
    displacement: Displacement | None


class HeldOutResults(NamedTuple):
    """The result of `measure_held_out`.

    Attributes:
        tables: metrics by tier, for each ranking and lastly for uniform random guessing.
        unseen_counts: for each ranking, the held-out (segment, item) pairs that it lacks.
        propensity_error: the propensities' largest part in the standard error of a `click_lift`.
    """

    tables: list[pd.DataFrame]
    unseen_counts: list[int]
    propensity_error: float


class _Metric(NamedTuple):
    """A metric by tier and model, which are the first two axes.

    Attributes:
        gradients: in the columns of `TierSums`.
        shifts: its changes for one standard error of the propensities, and of the displacement.
    """

    values: Floats
    gradients: Floats
    shifts: Floats

    def compute_standard_errors(self, sums: TierSums) -> Floats:
        return np.sqrt(sums.compute_variances(self.gradients) + (self.shifts**2).sum(axis=-1))

    def subtract_first_model(self) -> _Metric:
        return _Metric(*(array - array[:, :1] for array in self))


def measure_held_out(
    test: TrainingData,
    models: Sequence[Model],
    rankings: Sequence[FitResult],
    traffic: TrafficLookup,
    click_model: ClickModel | None,
) -> HeldOutResults:
    """Compute the metrics on `test`. `_gap_se` is of the paired difference from `rankings[0]`."""
    readers = {
        index: model.build_reader(test)
        for index, model in enumerate(models)
        if isinstance(model, LoggedModel)
    }
    encoding = LogEncoding(
        test.item_labels, test.covariates, test.ages.origins if test.ages else None
    )
    propensities = click_model and Propensities.from_ranking(click_model.ranking, encoding)
    list_metrics = ListMetrics(propensities, len(test.outcomes), test.is_click_log)
    has_single_clicks = list_metrics.has_lifts and test.row_counts.dropped["single_item"] > 0
    measure = partial(
        _measure_group, list_metrics, encoding, readers, traffic.key_column, has_single_clicks
    )
    groups = map_with_rankings(test, [*rankings, traffic.ranking], measure)
    bin_totals, unseen_counts = groups.aggregate(_MeasuredGroup.sum_by_bin)
    sources = [groups.local.flat_map(_MeasuredGroup.iterate_lists)] if groups.local else []
    sources += groups.shared.sources if groups.shared else []
    sums = sum_by_tier(sources, bin_totals, test.row_counts.user_list_count)

    ratios = _compute_ratios(sums, list_metrics.term_names)
    metrics = {name: ratios[name] for name in RANK_TERMS}
    propensity_error = 0.0
    if click_model and list_metrics.has_lifts:
        for kind in ("click", "outcome"):
            metrics[f"{kind}_lift"] = _compute_lift(ratios, kind, click_model.displacement)
        propensity_error = float(np.abs(metrics["click_lift"].shifts[0, :, 0]).max())
    if not test.outcomes:
        metrics = {name: one for name, one in metrics.items() if not name.startswith("outcome_")}
    # Only scores on the log-odds scale define a likelihood.
    is_log_odds = [ImpressionScorer.from_ranking(ranking).scale is not None for ranking in rankings]
    for array in metrics["log_likelihood"]:
        array[:, ~np.array([*is_log_odds, True])] = np.nan
    return HeldOutResults(_build_tables(sums, metrics), unseen_counts.tolist(), propensity_error)


class _MeasuredGroup(NamedTuple):
    """`sources` are lazy: each pass computes the lists' values again, and none are stored."""

    sources: list[PartitionedCollection[ListValues]]
    unseen_counts: Ints

    def sum_by_bin(self) -> tuple[Floats, Ints]:
        totals = (source.aggregate(ListValues.sum_by_bin) for source in self.sources)
        return reduce(merge_sums, totals), self.unseen_counts

    def iterate_lists(self) -> Iterator[ListValues]:
        return (lists for source in self.sources for lists in source.collect())


@dataclass(frozen=True)
class _BlockMeasure:
    """`log_traffic` is by pair of the group."""

    list_metrics: ListMetrics
    predictors: list[Predictor]
    log_traffic: Floats

    def __call__(self, block: Block) -> Iterator[ListValues]:
        for batch in filter(lambda chunk: chunk.depth, block.iterate_chunks()):
            pairs = block.to_group_indices(batch.items)
            predictors = (
                self.predictors
                if batch.has_preference
                else [_predict_uniform] * len(self.predictors)
            )
            terms = self.list_metrics.compute_terms(
                batch, pairs, [predict(batch, pairs) for predict in predictors]
            )
            list_counts = np.full(batch.list_count, batch.has_preference)
            values = np.vstack([list_counts, terms.reshape(-1, batch.list_count)]) * batch.weights
            users = np.full(batch.list_count, NO_USER) if batch.users is None else batch.users
            if block.user_keys is not None:
                users = np.append(block.user_keys, NO_USER)[users]
            log_traffic = self.log_traffic[pairs].mean(axis=0)
            yield ListValues(values.T, batch.observations, users, log_traffic)


def _measure_group(
    list_metrics: ListMetrics,
    encoding: LogEncoding,
    readers: Mapping[int, ValueReader],
    traffic_key: str,
    has_single_clicks: bool,
    rankings: list[FitResult],
    group: SegmentGroup,
) -> _MeasuredGroup:
    """`rankings[-1]` supplies traffic. Clicked lists of one item are among the unchosen blocks."""
    list_predictors = [
        ListPredictor.from_ranking(ranking, encoding, group) for ranking in rankings[:-1]
    ]
    is_compared = group.statistics.appearances > 0
    unseen_counts = [
        np.count_nonzero(is_compared & (predictor.base_scores.basis != BASIS_SEGMENT))
        for predictor in list_predictors
    ]
    predictors: list[Predictor] = [
        partial(_read_logged_values, readers[index]) if index in readers else predictor
        for index, predictor in enumerate(list_predictors)
    ]
    labels = encoding.decode_pairs(group).to_pandas()
    traffic = TrafficLookup(rankings[-1], traffic_key).count_impressions(labels)
    measure = _BlockMeasure(list_metrics, [*predictors, _predict_uniform], np.log2(1 + traffic))
    blocks = group.blocks.map(Block.merge_unchosen) if has_single_clicks else group.blocks
    return _MeasuredGroup([blocks.flat_map(measure)], np.array(unseen_counts))


def _predict_uniform(batch: ListBatch, pairs: Ints) -> ListScores:
    return ListScores(zeros := np.zeros(pairs.shape), zeros, zeros)


def _read_logged_values(read: ValueReader, batch: ListBatch, pairs: Ints) -> ListScores:
    values = np.nan_to_num(read(batch), nan=-1e300, posinf=1e300, neginf=-1e300)
    return ListScores(values, values, np.zeros(pairs.shape))


def _compute_ratios(sums: TierSums, names: Sequence[str]) -> dict[str, _Metric]:
    """Column 0 of `sums` counts lists. The others are those of `ListMetrics.compute_terms`."""
    identity = np.identity(sums.totals.shape[1])
    ratios = {}
    for index, name in enumerate(names):
        denominator, *numerators = range(1 + index, len(identity), len(names))
        totals = sums.totals[:, [denominator]]
        totals = np.where(totals > 0, totals, np.nan)
        values = sums.totals[:, numerators] / totals
        gradients = identity[numerators] - values[..., None] * identity[denominator]
        ratios[name] = _Metric(values, gradients / totals[..., None], np.zeros((*values.shape, 2)))
    return ratios


def _compute_lift(
    ratios: Mapping[str, _Metric], kind: str, displacement: Displacement | None
) -> _Metric:
    """Subtract what the gain in clicks displaces. Displaced clicks convert at the mean rate."""
    share, share_error = displacement or Displacement()
    gain, click_gain = ratios[f"{kind}_gain"], ratios["click_gain"]
    sensitivity = ratios[f"{kind}_sensitivity"].values - share * ratios["click_sensitivity"].values
    return _Metric(
        gain.values - share * click_gain.values,
        gain.gradients - share * click_gain.gradients,
        np.stack([sensitivity, share_error * click_gain.values], axis=-1),
    )


def _build_tables(sums: TierSums, metrics: Mapping[str, _Metric]) -> list[pd.DataFrame]:
    columns = {}
    for name, metric in metrics.items():
        columns[name], columns[f"{name}_se"] = metric.values, metric.compute_standard_errors(sums)
        columns[f"{name}_gap_se"] = metric.subtract_first_model().compute_standard_errors(sums)
    list_counts = sums.totals[:, 0]
    return [
        pd.DataFrame(
            {"lists": list_counts, **dict(zip(columns, values, strict=True))}, [OVERALL, *TIERS]
        )[list_counts > 0]
        for values in np.array(list(columns.values())).transpose(2, 0, 1)
    ]
