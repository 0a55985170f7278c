"""Warnings about what a fitted model cannot tell, or has left out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block
from coarsenrank.likelihood.plackett_luce import compute_derivatives, iterate_strengths
from coarsenrank.models.terms.position import PositionTerm
from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.preprocessing.segment_groups import GroupCollection
from coarsenrank.uncertainty.ranks import Z_95

# A smaller half-width of the gap between high and low positions reorders few items, and a larger
# one than the second says only that the log does not know.
MIN_HALF_WIDTH, MAX_HALF_WIDTH = 0.2, 3.0
# Where more of the information is left, the width comes from the log's size and not its order.
MAX_INFORMATION_SHARE = 0.25
# A side's lead in standard deviations; and the share of the votes below which it moves no score.
MIN_SIDE_Z, MIN_SIDE_SHARE = 3.0, 0.02


def check_position_identifiability(
    term: PositionTerm, covariance: Any, information: Floats
) -> Iterator[str]:
    """Compare the variance of the position trend with what it would be if all scores were known."""
    contrast = term.build_trend_contrast()
    variance = contrast @ (covariance @ contrast) + TINY
    share = (contrast**2 / information.clip(min=TINY)).sum() / variance
    half_width = Z_95 * np.sqrt(variance)
    if half_width >= MIN_HALF_WIDTH and share <= MAX_INFORMATION_SHARE:
        known = f"is known only to within ±{half_width:.2f}"
        yield (
            "Position effects and scores cannot be separated well, because items seldom move. The "
            "advantage of high positions over low ones "
            f"{'is unknown' if half_width > MAX_HALF_WIDTH else known}, and so is the gap between "
            "the items shown there. Vary the order in which items are shown, or give "
            "settings.position_effects."
        )


def check_order_effect(
    evaluations: GroupCollection[ScoreEvaluation], sides: tuple[str, ...]
) -> Iterator[str]:
    """A score test for an advantage of one side of the votes. It takes a pass."""
    votes, wins, excess, variance = evaluations.aggregate(_sum_group_sides)
    if abs(excess) > max(MIN_SIDE_Z * np.sqrt(variance), MIN_SIDE_SHARE * votes):
        side, wins = (0, wins) if excess > 0 else (1, votes - wins)
        yield (
            f"{sides[side]!r} won {wins / votes:.0%} of the votes, where the scores explain "
            f"{(wins - abs(excess)) / votes:.0%}. If the side itself helps, as playing at home "
            "does, set layout.position=order to take that out."
        )


def _sum_group_sides(at: ScoreEvaluation) -> Floats:
    return at.group.blocks.aggregate(partial(_sum_sides, at.x, at.effects.impression))


def _sum_sides(scores: Floats, effects: ImpressionEffects, block: Block) -> Floats:
    """Return the votes, the left's wins, those beyond the expected, and the variance of that."""
    sums = np.zeros(4)
    for chunk, strengths in iterate_strengths(block, scores, effects):
        weights, (_, gradient, information) = chunk.weights, compute_derivatives(chunk, strengths)
        left_share = 0.5 if chunk.tier_sizes is not None else chunk.side > 0
        excess = chunk.side * (weights * gradient[0]).sum()
        variance = (weights**2 / chunk.observations * information[0]).sum()
        sums += weights.sum(), left_share * weights.sum(), excess, variance
    return sums
