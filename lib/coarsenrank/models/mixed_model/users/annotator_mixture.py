"""A two-class annotator mixture: each voter is careful, or a spammer who ignores the scores."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np
from scipy.special import expit, softmax

from coarsenrank.likelihood.lists import Block
from coarsenrank.models.mixed_model.users.grouping import UserGroupedBlock
from coarsenrank.models.mixed_model.users.pilot import PilotScores, fit_pilot_model
from coarsenrank.models.mixed_model.users.reporting import REASONS
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.coefficients import CoefficientModel
from coarsenrank.optimization.stopping import StoppingRule
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup

# Of EM, which is slow where each voter gave only one list; and the passes of its M-steps.
ROUNDS, FIRST_PASSES, ROUND_PASSES = 16, 5, 2
# The log odds of being a spammer that are tried: from one voter in a million to nineteen in twenty.
LOG_ODDS = np.linspace(-14, 3, 52)


def downweight_spammers(
    group: SegmentGroup, model: CoefficientModel
) -> tuple[GroupCollection[SegmentGroup], Floats]:
    """Return the weighted group with `PilotScores`, and the pilot's point.

    Each user's lists must be in one block, so `group` is the shared one.
    """
    groups = GroupCollection(None, group)
    pilots, point = fit_pilot_model(
        groups, model, lambda _: lambda block: block, StoppingRule(0, FIRST_PASSES)
    )
    for _ in range(ROUNDS):
        pilot = pilots.shared.state  # type: ignore[union-attr]
        log_odds = softmax(group.blocks.aggregate(partial(_sum_likelihoods, pilot))) @ LOG_ODDS
        weight = partial(_weight_by_care, pilot, log_odds)
        rule = StoppingRule(0, ROUND_PASSES)
        pilots, point = fit_pilot_model(groups, model, partial(_get_function, weight), rule, point)
    return pilots.map(lambda fitted: fitted.map_blocks(weight)), point


def _get_function(function: Callable[[Block], Block], _: SegmentGroup) -> Callable[[Block], Block]:
    return function


def _compute_log_ratios(voters: UserGroupedBlock, pilot: PilotScores) -> Floats:
    """Return the log of how much likelier each voter's lists are if all scores are equal."""
    spammer, careful = (
        voters.compute_derivatives(scores, pilot.effects).log_likelihood
        for scores in (np.zeros_like(pilot.scores), pilot.scores)
    )
    return voters.sum_lists(spammer - careful)


def _weight_by_care(pilot: PilotScores, log_odds: float, block: Block) -> Block:
    voters = UserGroupedBlock(block)
    weights = expit(-log_odds - _compute_log_ratios(voters, pilot))
    return voters.apply_weights(weights, np.full(weights.size, REASONS.index("careless")))


def _sum_likelihoods(pilot: PilotScores, block: Block) -> Floats:
    """At each of LOG_ODDS. A list without a user stands for as many voters as it has copies."""
    voters = UserGroupedBlock(block)
    ratios, copies = _compute_log_ratios(voters, pilot), np.ones(voters.sizes.size)
    copies[voters.users.size :] = voters.collect_lists(attrgetter("observations"))[~voters.has_user]
    return np.array(
        [copies @ (np.logaddexp(0, odds + ratios) - np.logaddexp(0, odds)) for odds in LOG_ODDS]
    )
