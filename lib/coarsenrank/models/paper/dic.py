"""Choosing α by the deviance information criterion (DIC).

With f the mean log likelihood of the draws and g = L(mean λ) − f, DIC = −2f + 2g. It keeps falling
as α grows, so the choice is where it plateaus: the first candidate within PLATEAU_SHARE of the
curve's range above its minimum.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from coarsenrank.errors import ConfigError
from coarsenrank.models.estimation import maximize_posterior
from coarsenrank.models.paper.canonical import build_canonical_blocks
from coarsenrank.models.paper.gibbs import GibbsSampler
from coarsenrank.models.paper.pairs import replace_blocks
from coarsenrank.models.paper.tempering import check_alpha
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.priors import GammaPrior
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData

PLATEAU_SHARE = 0.1
BURN_IN = 10
# The paper takes 50 draws. A large log averages its noise away, so it gets as many as make
# DRAWN_ENTRIES in all.
MIN_DRAWS, MAX_DRAWS, DRAWN_ENTRIES = 5, 50, 10_000_000
DOUBLINGS = range(-3, 9)


def list_default_alphas(group: SegmentGroup, shape: float) -> list[float]:
    """Return doublings over the whole fall of the curve, however large the log is.

    They run from where an average item's tempered wins are an eighth of the prior's `shape` to
    where they are 256 times as many.
    """
    observations = group.statistics.observations
    item_count = np.average(group.segments.sizes, weights=observations)
    wins_per_list = group.statistics.wins.sum() / observations.sum()
    center = round(math.log2(shape * item_count / wins_per_list))
    return [2.0 ** (center + doubling) for doubling in DOUBLINGS]


def validate_candidates(alphas: Iterable[float]) -> tuple[float, ...]:
    """Return a user's candidates in ascending order."""
    distinct = set(alphas)
    for alpha in distinct:
        check_alpha(alpha, "candidates must be positive numbers")
    if len(distinct) < 2 or math.inf in distinct:
        raise ConfigError("candidates must be two or more finite values of alpha")
    return tuple(sorted(map(float, distinct)))


def find_plateau(curve: Floats) -> int:
    return int(np.argmax(curve <= curve.min() + PLATEAU_SHARE * np.ptp(curve)))


def compute_dic(data: TrainingData, sampler: GibbsSampler, draw_count: int | None) -> Floats:
    """Return DIC at each α. It depends on the content of the log and on the seed alone."""
    blocks = build_canonical_blocks(data.shared_group, data.positions.used_codes.size > 0)
    data = replace_blocks(replace(data, warm_start=None), blocks)
    group = data.shared_group
    affordable = DRAWN_ENTRIES // group.statistics.entry_count
    draw_count = draw_count or min(max(affordable, MIN_DRAWS), MAX_DRAWS)
    burn_in = min(BURN_IN, draw_count)

    # Chains with a small α leave the untempered mode quickly, and the others belong near it.
    prior = GammaPrior(group.components, np.full(group.pair_count, sampler.shape), sampler.rate)
    mode = maximize_posterior(data, lambda group: ScoreProblem(group, prior)).at
    start = np.tile(np.exp(mode.x[: group.pair_count]), (len(sampler.alphas), 1))
    mean_fit, means, effects = np.zeros(len(start)), np.zeros_like(start), mode.effects.impression
    draws = sampler.iterate_draws(group, start, effects)
    for draw in itertools.islice(draws, burn_in, burn_in + draw_count):
        mean_fit += draw.log_likelihood / draw_count
        means += draw.strengths / draw_count
    fit_of_means = next(sampler.iterate_draws(group, means, effects)).log_likelihood
    return -2 * mean_fit + 2 * (fit_of_means - mean_fit)
