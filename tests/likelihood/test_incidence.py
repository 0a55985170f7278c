"""The incidence factor against a literal version that maximizes over each intercept."""

import math

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize_scalar
from tests.support.logs import build_position_effects

from coarsenrank.likelihood.incidence import IncidenceFactor, IncidenceMatrix
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.grouping import Grouping

PAIR_COUNT, LENGTH, SEGMENTS = 12, 3, np.arange(12) // 6


def draw_block(rng):
    batches = []
    for depth in (0, 1):
        items = np.array([rng.choice(6, LENGTH, replace=False) + n % 2 * 6 for n in range(20)]).T
        codes = np.array([rng.permutation(LENGTH) + 2 for _ in range(20)]).T
        batches.append(ListBatch(items, depth, None, codes, counts=rng.random(20) + 0.5))
    return Block.from_batches(batches, PAIR_COUNT)


def compute_reference_value(block, scores, effects, exponent):
    def compute_loss(intercept, segment):
        loss = 0.0
        for batch in block.all_batches:
            lists = zip(batch.items.T, batch.position_codes.T, batch.counts, strict=True)
            for items, codes, weight in lists:
                if SEGMENTS[items[0]] == segment:
                    total = sum(map(math.exp, scores[items] + effects[codes]))
                    probability = 1 / (1 + math.exp(-intercept) * total**-exponent)
                    loss -= weight * math.log(probability if batch.depth else 1 - probability)
        return loss

    return -sum(minimize_scalar(compute_loss, args=(segment,), tol=1e-10).fun for segment in (0, 1))


def evaluate_profile(block, scores, effects, exponent):
    factor = IncidenceFactor(exponent, Grouping(SEGMENTS), np.zeros(2), np.full(PAIR_COUNT, 0.5))
    matrix = IncidenceMatrix(block, build_position_effects(effects), factor.build_point(scores))
    for _ in range(6):
        profile = factor.evaluate(scores, lambda point: matrix.sum_derivatives(scores, point))
    return profile


@pytest.mark.parametrize("seed", range(2))
def test_value_and_derivatives_match_the_literal_profile(seed):
    rng = np.random.default_rng(seed)
    block, point = draw_block(rng), np.append(rng.normal(size=PAIR_COUNT + LENGTH + 2), 0.7)

    def split_point(x):
        return block, x[:PAIR_COUNT], x[PAIR_COUNT:-1], x[-1]

    profile = evaluate_profile(*split_point(point))
    assert profile.log_likelihood == pytest.approx(compute_reference_value(*split_point(point)))
    gradient = np.concatenate([profile.by_pair[0], profile.by_effect, profile.by_exponent[:1]])
    expected = approx_fprime(point, lambda x: compute_reference_value(*split_point(x)), 1e-6)
    np.testing.assert_allclose(gradient, expected, atol=1e-4)
    hessian = approx_fprime(point, lambda x: evaluate_profile(*split_point(x)).by_pair[0], 1e-6)
    np.testing.assert_allclose(profile.by_pair[1], -np.diag(hessian), atol=1e-4)
