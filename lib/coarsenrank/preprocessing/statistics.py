"""What is counted for a group of segments before any model is fitted, in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.components import ContractedGraph
from coarsenrank.likelihood.lists import NO_POSITION, NO_USER, Block, ListBatch
from coarsenrank.numerics.accumulators import Minimum, ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints, Mask, find_distinct_keys
from coarsenrank.preprocessing.times import AGE_BIN_COUNT, UNKNOWN_DAY

# `estimate_log_odds` shrinks a pair toward 0 about as much as a standard normal prior would.
PRIOR_INFORMATION = 0.7
# Counts ignore the opponents, and far from 0 an optimizer has little curvature to work with.
MAX_INITIAL_SCORE = 4.0


@dataclass(frozen=True)
class PairStatistics:
    """Weighted counts by pair, unless stated otherwise.

    Attributes:
        components: of the comparison graph, from 0. A pair that was never compared is one.
        wins, stages: the stages that it won and was in; each rank of a tied tier is a stage.
        appearances: the lists with a preference that it was in.
        is_beaten: whether it was ever below or tied with another.
        impressions, mean_positions: over all lists, without decay. NaN without a position.
        observations: by segment, the lists with a preference: the paper's N.
        entry_count: of the merged lists with a preference, which is what a pass costs.
        first_win_days: None if the lists have no days.
    """

    components: Ints
    wins: Floats
    stages: Floats
    appearances: Floats
    is_beaten: Mask
    impressions: Floats
    mean_positions: Floats
    observations: Floats
    entry_count: int
    first_win_days: Ints | None = None

    def select_pairs(self, pairs: Ints, segments: Ints) -> PairStatistics:
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        selected = {name: value[pairs] for name, value in arrays.items() if name != "observations"}
        selected["components"] = np.unique(selected["components"], return_inverse=True)[1]
        return replace(self, **selected, observations=self.observations[segments])

    def estimate_log_odds(self, segments: Ints, tempering: Floats | float) -> Floats:
        """Return each pair's log odds of winning a stage, relative to its segment's.

        An optimizer that starts there rather than at 0 saves two or three passes.
        """
        wins, stages = (np.bincount(segments, counts) for counts in (self.wins, self.stages))
        rates = np.divide(wins, stages, out=np.full(wins.size, 0.5), where=stages > 0)
        rate, power = rates[segments], np.broadcast_to(tempering, rates.shape)[segments]
        pseudo_counts = PRIOR_INFORMATION / (rate * (1 - rate))
        won, lost = self.wins / rate, (self.stages - self.wins).clip(min=0) / (1 - rate)
        odds = (power * won + pseudo_counts) / (power * lost + pseudo_counts)
        return np.log(odds).clip(-MAX_INITIAL_SCORE, MAX_INITIAL_SCORE)


class DesignCounts(NamedTuple):
    """Sums that the whole log's terms and user weights need.

    Attributes:
        categories, ages: (2, level_count). The weight of each level's entries, and that times the
            share of their rivals with another level. Only those rivals inform its effect.
        user_moments: (3, segment_count) sums of log(size)⁰, ¹ and ² over the users. A user is
            divided among segments by its lists.
    """

    categories: tuple[Floats, ...]
    ages: Floats | None
    user_moments: Floats | None


class BlockCounts(NamedTuple):
    """One block's share of the statistics. One without a preference fills only `impressions`."""

    impressions: ScatterAddAccumulator
    ranks: ScatterAddAccumulator | None = None
    graph: ContractedGraph | None = None
    design: DesignCounts | None = None
    entry_count: int = 0
    first_win_days: Minimum | None = None

    def to_statistics(self, segments: Ints) -> PairStatistics:
        impressions, positioned, code_sums = self.impressions.to_array()
        ranks = np.zeros((6, segments.size)) if self.ranks is None else self.ranks.to_array()
        firsts, other_winners, tail, unearned_wins, later_stages, tied_firsts = ranks
        appearances, unknown = firsts + other_winners + tail, np.full(segments.size, np.nan)
        return PairStatistics(
            components=np.arange(segments.size, dtype=np.int32)
            if self.graph is None
            else self.graph.compute_labels(),
            wins=firsts + other_winners - unearned_wins,
            stages=appearances + later_stages,
            appearances=appearances,
            is_beaten=other_winners + tail + tied_firsts > 0,
            impressions=impressions.copy(),
            mean_positions=np.divide(code_sums, positioned, out=unknown, where=positioned > 0) - 1,
            observations=np.bincount(segments, firsts),
            entry_count=self.entry_count,
            first_win_days=self.first_win_days.value if self.first_win_days else None,
        )


def count_block(segments: Ints, level_counts: list[int], block: Block) -> BlockCounts:
    """`segments` is by pair of the group, and `level_counts` by categorical control."""
    impressions = _count_impressions(block.merge_unchosen())
    if not block.batches:
        return BlockCounts(impressions)
    # Separate rows, so that each entry of a pair or a single choice is summed only once.
    rows = [ScatterAddAccumulator(block.size) for _ in range(6)]
    firsts, other_winners, tail, unearned_wins, later_stages, tied_firsts = rows
    categories = [ScatterAddAccumulator(count, 2) for count in level_counts]
    ages = ScatterAddAccumulator(AGE_BIN_COUNT, 2)
    for chunk in block.iterate_chunks():
        weights = chunk.weights
        firsts.add_values(chunk.items[0], weights)
        other_winners.add_values(chunk.items[1 : chunk.depth], weights)
        tail.add_values(chunk.items[chunk.depth :], weights)
        if chunk.win_share < 1:
            unearned_wins.add_values(chunk.items, weights * (1 - chunk.win_share))
        elif chunk.depth > 1:
            stage_counts = np.arange(1, chunk.length).clip(max=chunk.depth - 1)
            later_stages.add_values(chunk.items[1:], stage_counts[:, None] * weights)
        if chunk.tier_sizes is not None:
            tied_firsts.add_values(chunk.items[0, chunk.tier_sizes[0] > 1], 1.0)
        for index, sums in enumerate(categories):
            _count_levels(sums, chunk, np.asarray(chunk.category_codes)[index])
        if chunk.age_bins is not None:
            _count_levels(ages, chunk, chunk.age_bins)
    design = DesignCounts(
        tuple(sums.to_array() for sums in categories),
        ages.to_array(),
        None if block.user_sizes is None else _sum_user_moments(block, segments),
    )
    ranks = block.scatter_sums(np.vstack([sums.to_array() for sums in rows]))
    graph = ContractedGraph.from_block(block)
    return BlockCounts(
        impressions, ranks, graph, design, block.entry_count, _find_first_win_days(block)
    )


def _find_first_win_days(block: Block) -> Minimum | None:
    if not (dated := [batch for batch in block.batches if batch.days is not None]):
        return None
    days = np.full(block.pair_count, UNKNOWN_DAY, np.uint16)
    for batch in dated:
        winners = block.to_group_indices(batch.items[: batch.depth])
        np.minimum.at(days, winners.ravel(), np.tile(np.asarray(batch.days), batch.depth))
    return Minimum(days)


def _count_impressions(block: Block) -> ScatterAddAccumulator:
    without, positioned = ScatterAddAccumulator(block.size), ScatterAddAccumulator(block.size, 2)
    for chunk in block.iterate_chunks():
        counts, codes = chunk.observations, chunk.position_codes
        if codes is None:
            without.add_values(chunk.items, counts)
            continue
        if not (is_known := codes != NO_POSITION).all():
            without.add_values(chunk.items, counts * ~is_known)
            counts = counts * is_known
        positioned.add_values(chunk.items, counts, counts * codes)
    sums = positioned.to_array()
    return block.scatter_sums(np.vstack([without.to_array() + sums[0], sums]))


def _count_levels(sums: ScatterAddAccumulator, batch: ListBatch, codes: Ints) -> None:
    cells = (np.arange(batch.list_count) * sums.size + codes).ravel()
    if sums.size > 8 * batch.length:
        cells = find_distinct_keys(cells)[1]
    same_counts = np.bincount(cells)[cells].reshape(codes.shape)
    contrasts = (batch.length - same_counts) * (batch.weights / (batch.length - 1))
    sums.add_values(codes, batch.weights, contrasts)


def _sum_user_moments(block: Block, segments: Ints) -> Floats:
    sums = ScatterAddAccumulator(int(segments[-1]) + 1, 3)
    sizes_by_user = np.append(np.asarray(block.user_sizes), 1)
    for batch in block.batches:
        sizes = sizes_by_user[batch.users]
        shares, logs = batch.repeat_counts * (batch.users != NO_USER) / sizes, np.log(sizes)
        by_list = segments[block.to_group_indices(batch.items[0])]
        sums.add_values(by_list, shares, shares * logs, shares * logs**2)
    return sums.to_array()
