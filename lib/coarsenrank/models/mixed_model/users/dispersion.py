"""The design effect: how much less a log knows than its size suggests, because users repeat.

If lists were independent, the square of a user's summed residual on a pair would on average equal
the sum of the squares. The ratio of the two is the dispersion: 1 if no user sees a pair twice, 4 if
every vote is logged four times, and above 1 wherever users have preferences of their own.
"""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import Block
from coarsenrank.models.mixed_model.users.grouping import UserGroupedBlock
from coarsenrank.models.mixed_model.users.pilot import PilotScores
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# A pair's ratio is shrunk halfway to its segment's at this much information: 20 even games.
PRIOR_INFORMATION = 5.0


class Dispersion(NamedTuple):
    """Both are at least 1."""

    by_segment: Floats
    by_pair: Floats


def estimate_dispersion(group: SegmentGroup, pilot: PilotScores, derivatives: Floats) -> Dispersion:
    """It takes a pass. Residuals are taken one Newton step beyond the pilot scores.

    `derivatives` holds the likelihood's gradient and information there.
    """
    variances = 1 / (derivatives[1] + 1)
    steps = derivatives[0] * variances
    sum_block = partial(_sum_squares, pilot.scores, pilot.effects, steps, variances)
    independent, excess = group.blocks.aggregate(sum_block).to_array()
    clustered = (independent + excess).clip(min=0)
    # A harmonic mean over well-measured pairs, so the fans of one do not coarsen its segment.
    sums = [
        group.segments.sum_groups(row / (clustered + PRIOR_INFORMATION)) + TINY
        for row in (clustered, independent)
    ]
    by_segment = (sums[0] / sums[1]).clip(min=1)
    prior_sums = PRIOR_INFORMATION * by_segment[group.pairs.segments]
    by_pair = (clustered + prior_sums) / (independent + PRIOR_INFORMATION)
    return Dispersion(by_segment, by_pair.clip(min=1))


def _sum_squares(
    scores: Floats, effects: ImpressionEffects, steps: Floats, variances: Floats, block: Block
) -> ScatterAddAccumulator:
    """By pair: the squares of single lists, and what users' sums add to them.

    What the step's error takes from each square is put back.
    """
    if not block.batches:
        return ScatterAddAccumulator(block.pair_count, 2)
    voters = UserGroupedBlock(block)
    _, residual, information = voters.compute_derivatives(scores, effects)
    residual -= information * block.gather_values(steps)[voters.entry_pairs]
    error = information * np.sqrt(block.gather_values(variances))[voters.entry_pairs]
    weights, counts = map(voters.collect_lists, (attrgetter("weights"), attrgetter("observations")))
    factors, cells = (weights / counts)[voters.entry_lists], voters.build_cells(counts)
    residual, error = residual * factors, error * factors
    squares = residual**2 + error**2
    independent = voters.sum_by_pair(voters.entry_pairs, squares * counts[voters.entry_lists])
    residual, error, squares = (
        cells.sum_entries(row[cells.entries]) for row in (residual, error, squares)
    )
    excess = voters.sum_by_pair(cells.pairs, residual**2 + error**2 - squares)
    return block.scatter_sums(np.vstack([independent, excess]))
