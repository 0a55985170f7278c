"""User weights: an ordinary user counts in full, and so does a heavy one that chooses like them.

1. A pilot model is fitted with heavy users down-weighted.
2. Ordinary users' variance components are estimated from their residuals.
3. Heavy users' residual sums are aggregated by user, across partitions. Only the users that lose
   weight reach the driver, which broadcasts them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.execution.collection import count_partitions
from coarsenrank.inputs.values import factorize
from coarsenrank.likelihood.lists import Block
from coarsenrank.models.estimation import build_coefficient_model, choose_dense_terms
from coarsenrank.models.mixed_model.users.activity import (
    ActivityThreshold,
    compute_excess_activity,
    compute_initial_weights,
)
from coarsenrank.models.mixed_model.users.grouping import MIN_WEIGHT, UserGroupedBlock
from coarsenrank.models.mixed_model.users.pilot import PilotScores, fit_pilot_model
from coarsenrank.models.mixed_model.users.residuals import (
    DEFAULT_VARIANCE,
    ResidualSums,
    VoterResiduals,
)
from coarsenrank.models.terms.base import Term
from coarsenrank.numerics.accumulators import Minimum, ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats, Ints, group_indices, look_up_sorted
from coarsenrank.numerics.grouping import compute_extremes
from coarsenrank.numerics.hashing import assign_buckets
from coarsenrank.optimization.stopping import StoppingRule
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.preprocessing.users import BUCKET_LISTS

# With segments the pilot converges, so that no weight depends on which of them are local. If all
# are, it ends with a Newton step that takes no pass, and may stop farther from the optimum.
PILOT_PASSES, MAX_PILOT_PASSES, PILOT_TOLERANCE, LOCAL_PILOT_TOLERANCE = 5, 30, 0.01, 0.05
# In standard deviations. About one honest heavy user in fifty lies beyond, and not far.
MAX_DISTANCE, RAMP_DISTANCE = 2.0, 0.25
# A default or pooled variance counts as this much evidence, which measures one to about ±0.2.
PRIOR_EVIDENCE = 30.0


class UserEvidence(NamedTuple):
    """The `state` of a group: `ResidualSums.compute_moments` by segment and by pair."""

    pilot: PilotScores
    threshold: ActivityThreshold
    slopes: Floats
    interactions: Floats


class UserTotals(NamedTuple):
    """The whole log's moments by voter, its least threshold, and the slopes' moments by user."""

    slopes: Floats
    interactions: Floats
    threshold: Minimum
    user_slopes: Floats | None = None


class VoterRows(NamedTuple):
    """What heavy users' voters send to the aggregation by user.

    Attributes:
        sums: (9, voter_count): lists, and those times the threshold and the slope variance; their
            weight; the information on interactions; and the four `ResidualSums` of the slope.
        outliers: the greatest squared distance of a cell, plus twice the log of its information.
    """

    keys: Ints
    sizes: Floats
    sums: Floats
    outliers: Floats


class UserWeights(NamedTuple):
    """The users whose weight is below 1. A reason is an index into `reporting.REASONS`."""

    keys: Ints
    weights: Floats
    reasons: Ints


@dataclass(frozen=True)
class UserVarianceComponents:
    """Among a group's ordinary users: of `slopes` by segment, and of `interactions` by pair."""

    segments: Ints
    pilot: PilotScores
    thresholds: Floats
    min_threshold: float
    slopes: Floats
    interactions: Floats

    @classmethod
    def from_group(cls, totals: UserTotals, group: SegmentGroup) -> UserVarianceComponents:
        pilot, threshold, slopes, by_pair = group.state
        weights, by_segment = threshold.shrinkage_weights, group.segments.sum_groups(by_pair.T).T
        means = _pool_segments(by_segment, totals.interactions, weights)[group.pairs.segments]
        # A pair's ordinary fans make room for heavy ones, and so does the pilot's error.
        interactions = np.maximum(means, _pool_variances(by_pair, means)) + pilot.variances
        total = totals.slopes
        if totals.user_slopes is not None:
            # What only a user's lists in different segments show is divided among all segments.
            factor, total = (
                min(1, totals.user_slopes[1, 0] / (total[1, 0] + TINY)),
                totals.user_slopes,
            )
            slopes = factor * slopes + (total - factor * totals.slopes) * threshold.user_shares
        slopes = _pool_segments(slopes, total, weights)
        limit = totals.threshold.value
        return cls(group.pairs.segments, pilot, threshold.sizes, limit, slopes, interactions)

    def measure_voters(self, block: Block) -> VoterRows | None:
        users = UserGroupedBlock(block)
        if not (heavy := users.select_voters(users.sizes > max(self.min_threshold, 1))).batches:
            return None
        voters = UserGroupedBlock(heavy, self.segments)
        residuals = VoterResiduals(voters, self.pilot.scores, self.pilot.effects)
        cells, segments = voters.build_cells(), voters.find_voter_segments(self.segments)
        # A user may be sharper than the crowd, which magnifies its interactions too.
        deviations = residuals.estimate_slope_deviations(cells)
        by_cell, count = residuals.sum_cells(cells, deviations), voters.sizes.size
        variances = block.gather_values(self.interactions)[cells.pairs]
        distances = by_cell.compute_squared_distances(
            variances * (1 + deviations[cells.voters]) ** 2
        )
        distances += 2 * np.log(by_cell.information + TINY)
        lists, information = (
            voters.sum_lists(1.0),
            np.bincount(cells.voters, by_cell.information, count),
        )
        sums = [
            lists,
            lists * self.thresholds[segments],
            lists * self.slopes[segments],
            np.bincount(voters.voters, voters.collect_lists(attrgetter("weights")), count),
            information,
        ]
        outliers = compute_extremes(np.maximum, cells.voters, distances, count)
        return _build_rows(voters, [*sums, *residuals.sum_slopes()], outliers)


def downweight_heavy_users(
    data: TrainingData, terms: list[Term]
) -> tuple[GroupCollection[SegmentGroup], Floats]:
    """Return the weighted groups with `PilotScores`, and the pilot's point.

    The groups' statistics stay those of the whole log.
    """
    find_threshold = partial(
        ActivityThreshold.from_group, log_moments=np.asarray(data.design_counts.user_moments)
    )
    reweight = partial(_build_initial_weighting, find_threshold)
    rule = StoppingRule(PILOT_TOLERANCE, PILOT_PASSES)
    if data.has_segments:
        tolerance = PILOT_TOLERANCE if data.groups.shared else LOCAL_PILOT_TOLERANCE
        rule = StoppingRule(tolerance, MAX_PILOT_PASSES)
    dense_terms = choose_dense_terms(data, terms) if data.has_segments else []
    model = build_coefficient_model(terms)
    pilots, point = fit_pilot_model(data.groups, model, reweight, rule, None, dense_terms)
    groups = pilots.map(partial(gather_evidence, find_threshold)).persist()
    totals = groups.aggregate(sum_evidence)
    if data.has_segments:
        moments = _aggregate_by_user(data, groups, _build_slope_measurement, _sum_slope_moments)
        totals = totals._replace(user_slopes=moments)
    weights = compute_user_weights(data, groups, totals)
    return groups.map(partial(_apply_weights, weights)), point


def compute_user_weights(
    data: TrainingData, groups: GroupCollection[SegmentGroup], totals: UserTotals
) -> UserWeights:
    def build_measurement(group: SegmentGroup) -> Callable[[Block], VoterRows | None]:
        return UserVarianceComponents.from_group(totals, group).measure_voters

    compute = partial(_compute_weights, data.observations / data.row_counts.preference_count)
    parts = _aggregate_by_user(data, groups, build_measurement, compute) or []
    empty = UserWeights(np.empty(0, np.int64), np.empty(0), np.empty(0, np.intp))
    weights = UserWeights(*map(np.concatenate, zip(empty, *parts, strict=True)))
    return UserWeights(*(column[np.argsort(weights.keys)] for column in weights))


def _aggregate_by_user(
    data: TrainingData,
    groups: GroupCollection[SegmentGroup],
    build_measurement: Callable[[SegmentGroup], Callable[[Block], VoterRows | None]],
    summarize: Callable[[VoterRows], Any],
) -> Any:
    """Shuffle the voters' rows by user, merge them, and sum `summarize` over the buckets."""
    sources = groups.map_blocks(build_measurement)
    count = count_partitions(data.row_counts.user_list_count, sources[0].worker_count, BUCKET_LISTS)
    first, *others = (rows.flat_map(partial(_split_by_user, count)) for rows in sources)
    return first.shuffle(_gather_users, count, *others).aggregate(summarize)


def _build_slope_measurement(group: SegmentGroup) -> Callable[[Block], VoterRows | None]:
    pilot, threshold, *_ = group.state
    return partial(_measure_slopes, group.pairs.segments, threshold.sizes, pilot)


def _measure_slopes(
    segments: Ints, thresholds: Floats, pilot: PilotScores, block: Block
) -> VoterRows | None:
    """The rows of `sums` are the lists, those times the threshold, and `ResidualSums`."""
    users = UserGroupedBlock(block)
    if not (repeated := users.select_voters(users.sizes > 1)).batches:
        return None
    voters = UserGroupedBlock(repeated, segments)
    lists, limits = voters.sum_lists(1.0), thresholds[voters.find_voter_segments(segments)]
    slopes = VoterResiduals(voters, pilot.scores, pilot.effects).sum_slopes()
    return _build_rows(voters, [lists, lists * limits, *slopes], np.zeros(lists.size))


def _build_rows(voters: UserGroupedBlock, sums: list[Floats], outliers: Floats) -> VoterRows:
    used, keys = np.flatnonzero(sums[0]), np.asarray(voters.block.user_keys)
    return VoterRows(
        keys[voters.users[used]], voters.sizes[used], np.array(sums)[:, used], outliers[used]
    )


def _sum_slope_moments(rows: VoterRows) -> Floats:
    weights = compute_initial_weights(rows.sizes, rows.sums[1] / rows.sums[0])
    return (weights * ResidualSums(*rows.sums[2:]).compute_moments()).sum(axis=1, keepdims=True)


def _build_initial_weighting(
    find_threshold: Callable[[SegmentGroup], ActivityThreshold], group: SegmentGroup
) -> Callable[[Block], Block]:
    return partial(_apply_initial_weights, group.pairs.segments, find_threshold(group).sizes)


def _apply_initial_weights(segments: Ints, thresholds: Floats, block: Block) -> Block:
    """Heavy users cannot steer the pilot, and neither can weights or decay."""
    sizes, segments = np.append(np.asarray(block.user_sizes), 1), block.gather_values(segments)
    return block.map_batches(
        lambda batch: replace(
            batch,
            counts=batch.repeat_counts,
            weight_factors=compute_initial_weights(
                sizes[batch.users], thresholds[segments[batch.items[0]]]
            ),
        )
    )


def gather_evidence(
    find_threshold: Callable[[SegmentGroup], ActivityThreshold], group: SegmentGroup
) -> SegmentGroup:
    pilot, threshold = group.state, find_threshold(group)
    sum_block = partial(_sum_moments, group.pairs.segments, threshold.sizes, pilot)
    slopes, interactions = group.blocks.aggregate(sum_block)
    return group.with_state(UserEvidence(pilot, threshold, slopes, interactions.to_array()))


def _sum_moments(
    segments: Ints, thresholds: Floats, pilot: PilotScores, block: Block
) -> tuple[Floats, ScatterAddAccumulator]:
    voters = UserGroupedBlock(block, segments)
    # A voter with a single list has no residuals that could agree.
    if not (repeated := voters.select_voters(voters.sum_lists(1.0) != 1)).batches:
        return np.zeros((2, thresholds.size)), ScatterAddAccumulator(block.pair_count, 2)
    voters = UserGroupedBlock(repeated, segments)
    residuals = VoterResiduals(voters, pilot.scores, pilot.effects)
    cells, segments = voters.build_cells(voters.repeats), voters.find_voter_segments(segments)
    weights = compute_initial_weights(voters.sizes, thresholds[segments])
    slopes = weights * residuals.sum_slopes().compute_moments()
    interactions = weights[cells.voters] * residuals.sum_cells(cells).compute_moments()
    by_segment = np.array([np.bincount(segments, row, thresholds.size) for row in slopes])
    return by_segment, block.scatter_sums(voters.sum_by_pair(cells.pairs, *interactions))


def sum_evidence(group: SegmentGroup) -> UserTotals:
    _, threshold, *moments = group.state
    slopes, interactions = (rows.sum(axis=1, keepdims=True) for rows in moments)
    return UserTotals(slopes, interactions, Minimum(threshold.sizes.min()))


def _pool_segments(moments: Floats, totals: Floats, shrinkage_weights: Floats) -> Floats:
    elsewhere = _pool_variances(totals - moments, DEFAULT_VARIANCE)
    prior = shrinkage_weights * elsewhere + (1 - shrinkage_weights) * DEFAULT_VARIANCE
    return _pool_variances(moments, prior)


def _pool_variances(moments: Floats, prior: Floats | float) -> Floats:
    return (moments[0].clip(min=0) + PRIOR_EVIDENCE * prior) / (moments[1] + PRIOR_EVIDENCE)


def _merge_voters(rows: VoterRows) -> VoterRows:
    users, keys = factorize(rows.keys)
    sizes = np.empty(keys.size)
    sizes[users] = rows.sizes
    sums = np.array([np.bincount(users, row) for row in rows.sums])
    return VoterRows(
        keys, sizes, sums, compute_extremes(np.maximum, users, rows.outliers, keys.size)
    )


def _split_by_user(count: int, rows: VoterRows | None) -> Iterator[tuple[int, VoterRows]]:
    if rows is not None:
        rows = _merge_voters(rows)
        for bucket, indices in group_indices(assign_buckets(rows.keys, count)):
            yield bucket, VoterRows(*(column[..., indices] for column in rows))


def compute_distances(rows: VoterRows) -> Floats:
    """Return (2, user_count) standard deviations: by too low a slope, and by the farthest pair."""
    lists, _, slope_variances, _, information, *slope_sums = rows.sums
    slopes = ResidualSums(*slope_sums)
    by_slope = slopes.compute_squared_distances(slope_variances / lists) * (slopes.residual < 0)
    # The farthest of many pairs is far by chance, so each has only its share of the significance.
    return np.sqrt([by_slope, (rows.outliers - 2 * np.log(information + TINY)).clip(min=0)])


def _gather_users(messages: list[VoterRows]) -> list[VoterRows]:
    columns = (np.concatenate(parts, axis=-1) for parts in zip(*messages, strict=True))
    return [_merge_voters(VoterRows(*columns))]


def _compute_weights(mean_weight: float, rows: VoterRows) -> list[UserWeights]:
    excess = compute_excess_activity(rows.sizes, rows.sums[1] / rows.sums[0])
    distances = compute_distances(rows)
    # The heavier the user the steeper its fall, but never a discontinuity.
    beyond = (distances.max(axis=0) - MAX_DISTANCE).clip(min=0)
    # Under decay the latest lists weigh most. A user beyond the limit soon loses that advantage,
    # which also steepens its fall.
    advantages = np.log(rows.sums[3] / rows.sums[0] / mean_weight + TINY).clip(0, excess)
    lost_shares = (beyond / RAMP_DISTANCE).clip(max=1)
    weights = np.exp(
        -(excess.clip(max=MAX_DISTANCE) + advantages) * beyond**2 - advantages * lost_shares
    )
    users = np.flatnonzero(weights < 1)
    return [UserWeights(rows.keys[users], weights[users], distances.argmax(axis=0)[users])]


def _apply_weights(weights: UserWeights, group: SegmentGroup) -> SegmentGroup:
    weighted = group.map_blocks(partial(_weight_block, weights)) if weights.keys.size else group
    return weighted.with_state(group.state.pilot)


def _weight_block(weights: UserWeights, block: Block) -> Block:
    voters, keys = UserGroupedBlock(block), np.asarray(block.user_keys)
    padding = 0, voters.sizes.size - keys.size
    values = np.pad(
        look_up_sorted(weights.keys, weights.weights, keys, 1.0), padding, constant_values=1
    )
    reasons = np.pad(look_up_sorted(weights.keys, weights.reasons, keys, 0), padding)
    unchosen = [
        batch.scale_weights(
            look_up_sorted(weights.keys, weights.weights, batch.users, 1.0).clip(min=MIN_WEIGHT)
        )
        if batch.users is not None
        else batch
        for batch in block.unchosen
    ]
    return replace(voters.apply_weights(values, reasons), unchosen=unchosen)
