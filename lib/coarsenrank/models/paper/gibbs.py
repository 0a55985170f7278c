"""The paper's Gibbs sampler for the coarsened posterior, one chain for each α.

    ξ ~ Gamma(τ × weight × winners, rate η)  for each stage
    λ ~ Gamma(τW + a, rate b + Σξ)           for each item, over the stages it was in

One pass moves all chains. Its random numbers are seeded by the seed, the sweep, α and the block's
content, never by a task, so a retried task draws what the lost one drew.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.likelihood.plackett_luce import (
    accumulate_rows,
    iterate_strengths,
    sum_remaining_strengths,
)
from coarsenrank.models.paper.tempering import compute_tempering
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# Far below any draw that matters. It keeps logarithms finite under extreme weights.
MIN_STRENGTH = 1e-150


class Draw(NamedTuple):
    """One state of every chain."""

    strengths: Floats  # (chain_count, pair_count)
    log_likelihood: Floats  # (chain_count,), untempered


class _Chain(NamedTuple):
    scores: Floats
    tempering: Floats  # by segment
    seed: tuple[int, ...]


@dataclass(frozen=True)
class GibbsSampler:
    """Draws strengths under a Gamma(shape, rate) prior, with the position effects fixed."""

    alphas: Sequence[float]
    shape: float
    rate: float
    seed: int

    def iterate_draws(
        self, group: SegmentGroup, strengths: Floats, effects: ImpressionEffects
    ) -> Iterator[Draw]:
        """Endless, beginning with each chain's `strengths` themselves. A draw takes one pass."""
        for sweep in itertools.count():
            strengths = strengths.clip(min=MIN_STRENGTH)
            chains = [
                _Chain(
                    np.log(row),
                    compute_tempering(group, alpha),
                    (self.seed, sweep, int(np.float64(alpha).view(np.uint64))),
                )
                for row, alpha in zip(strengths, self.alphas, strict=True)
            ]
            run = partial(sweep_block, chains, effects, group.pairs.segments)
            log_likelihood, sums = group.blocks.aggregate(run)
            yield Draw(strengths, log_likelihood)
            draw = partial(self._draw_strengths, group)
            strengths = np.array(list(map(draw, chains, sums.to_array() / strengths)))

    def _draw_strengths(self, group: SegmentGroup, chain: _Chain, auxiliaries: Floats) -> Floats:
        components, random = group.components, np.random.default_rng(chain.seed)
        wins = chain.tempering[group.pairs.segments] * group.statistics.wins
        strengths = random.standard_gamma(wins + self.shape) / (auxiliaries + self.rate)
        # The data say nothing about a component's total, which the steps above move only slowly.
        # Its posterior is its prior, so it can be drawn afresh.
        totals = random.standard_gamma(self.shape * components.sizes) / self.rate
        return strengths * components.expand_rows(totals / components.sum_groups(strengths))


def sweep_block(
    chains: list[_Chain], effects: ImpressionEffects, segments: Ints, block: Block
) -> tuple[Floats, ScatterAddAccumulator]:
    """Return, for each chain, the log likelihood and λΣξ by pair."""
    log_likelihood, rows = np.zeros(len(chains)), []
    key, segments = _hash_content(block), block.gather_values(segments)
    for index, chain in enumerate(chains):
        random = np.random.default_rng([*chain.seed, 1, key])
        sums, tempering = ScatterAddAccumulator(block.size), chain.tempering[segments]
        for chunk, strengths in iterate_strengths(block, chain.scores, effects):
            value, by_entry = _draw_stages(chunk, strengths, tempering, random)
            log_likelihood[index] += value
            sums.add_values(chunk.items, by_entry)
        rows.append(sums.to_array()[0])
    return log_likelihood, block.scatter_sums(np.array(rows))


def _draw_stages(
    batch: ListBatch, strengths: Floats, tempering: Floats, random: np.random.Generator
) -> tuple[float, Floats]:
    """Drawing ξ needs η, which gives the likelihood as well, at a fraction of a full pass."""
    remaining = sum_remaining_strengths(batch, strengths)[:-1]
    weights = batch.weights * batch.win_share
    winners = np.ones((batch.depth, 1)) if batch.tier_sizes is None else batch.tier_sizes
    log_probabilities = np.log(strengths[: batch.depth]) - winners * np.log(remaining)
    shapes = winners * (weights * tempering[batch.items[0]])
    cumulative = accumulate_rows(random.standard_gamma(shapes) / remaining)
    last_stages = np.minimum(np.arange(batch.length), batch.depth - 1)
    return float((log_probabilities * weights).sum()), strengths * cumulative[last_stages]


def _hash_content(block: Block) -> int:
    key = zlib.crc32(np.asarray(block.pair_indices).tobytes())
    for batch in block.batches:
        key = zlib.crc32(batch.items.tobytes(), key)
    return key
