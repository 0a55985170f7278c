import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.logs import build_position_effects, compute_reference_log_likelihood, load_log

import coarsenrank as cr
from coarsenrank.likelihood import lists as lists_module
from coarsenrank.likelihood.conditional import ConditionalLikelihood
from coarsenrank.likelihood.design import NO_EFFECTS, DesignBlock, ImpressionEffects
from coarsenrank.likelihood.hessian import build_hessian
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.likelihood.plackett_luce import sum_likelihood

ITEM_COUNT, POSITION_COUNT, OUTCOMES = 6, 6, ("first", "second", "third")


def evaluate_block(block, scores, effects=NO_EFFECTS):
    """Return the log likelihood, and its gradient and information in the scores and effects."""
    value, by_pair, by_effect, _ = sum_likelihood(block, np.asarray(scores, float), effects)
    return value, *np.hstack([by_pair.to_array(), by_effect])


def draw_lists(rng):
    """Return (weight, [(item, position, rank)]) for each list. Rank 3 has no outcome."""
    lists = []
    for _ in range(rng.integers(1, 12)):
        length = rng.integers(2, ITEM_COUNT + 1)
        ranks = rng.integers(0, 4, length)
        ranks[0] %= 3
        entries = zip(
            rng.permutation(ITEM_COUNT), rng.permutation(POSITION_COUNT), ranks, strict=False
        )
        lists.append((float(rng.choice([1, 0.3, 4])), list(entries)))
    return lists


def as_impressions(lists):
    rows = [
        (index, weight, item, position, *(rank == np.arange(3)))
        for index, (weight, entries) in enumerate(lists)
        for item, position, rank in entries
    ]
    return pd.DataFrame(rows, columns=["impression_id", "weight", "item", "position", *OUTCOMES])


def sum_reference_likelihood(lists, items, x):
    score = dict(zip(items, x, strict=False))
    total = 0.0
    for weight, entries in lists:
        strength = {
            item: math.exp(score[item] + x[len(items) + 1 + position])
            for item, position, _ in entries
        }
        ranks = sorted({rank for _, _, rank in entries})
        tiers = [[item for item, _, item_rank in entries if item_rank == rank] for rank in ranks]
        total += weight * compute_reference_log_likelihood(tiers, strength)
    return total


def load_block(lists):
    """Return the lists as one block, the items of its pairs, and the number of position codes."""
    with load_log(as_impressions(lists), cr.Impressions(outcomes=OUTCOMES)) as data:
        [block] = data.shared_group.blocks.collect()
        return block, data.item_labels.to_pylist(), data.positions.size


@given(st.integers(0, 10**6))
def test_sums_match_the_reference_likelihood_and_its_finite_differences(seed):
    rng = np.random.default_rng(seed)
    block, items, code_count = load_block(lists := draw_lists(rng))
    scores, effects = np.split(x := rng.normal(size=len(items) + code_count), [len(items)])
    value, gradient, information = evaluate_block(block, scores, build_position_effects(effects))

    step = 1e-4
    expected = sum_reference_likelihood(lists, items, x)
    up, down = (
        np.array(
            [
                sum_reference_likelihood(lists, items, x + sign * step * unit)
                for unit in np.eye(x.size)
            ]
        )
        for sign in (1, -1)
    )
    assert value == pytest.approx(expected, abs=1e-10)
    assert gradient == pytest.approx((up - down) / (2 * step), abs=1e-6)
    assert information == pytest.approx((2 * expected - up - down) / step**2, abs=1e-4)


@given(st.integers(0, 10**6), st.sampled_from([1, 30]))
def test_the_conditional_likelihood_equals_the_general_one(seed, scale):
    rng = np.random.default_rng(seed)
    block, items, code_count = load_block(draw_lists(rng))
    scores = scale * rng.normal(size=len(items))
    effects = build_position_effects(rng.normal(size=code_count))
    actual = ConditionalLikelihood(block, effects)(scores)
    value, *derivatives = evaluate_block(block, scores, effects)
    assert actual.log_likelihood == pytest.approx(value, abs=1e-9)
    assert actual.by_pair == pytest.approx(np.array(derivatives)[:, : len(items)], abs=1e-9)


@given(st.integers(0, 10**6))
def test_the_sparse_hessian_is_the_derivative_of_the_gradient(seed):
    rng = np.random.default_rng(seed)
    block, items, code_count = load_block(draw_lists(rng))
    x, direction = rng.normal(size=(2, len(items) + code_count))

    def split_point(x):
        return x[: len(items)], build_position_effects(x[len(items) :])

    up, down = (
        evaluate_block(block, *split_point(x + step * direction))[1] for step in (1e-5, -1e-5)
    )
    product = build_hessian(block, *split_point(x), math.inf).matmat(direction[:, None])
    assert product[:, 0] == pytest.approx((down - up) / 2e-5, abs=1e-6)


@pytest.mark.parametrize("margin", [40, 250])
def test_a_dominant_winner_does_not_cancel_the_later_stages(margin):
    block = Block([ListBatch(np.array([[0], [1], [2]]), depth=2)], 3)
    value, gradient, _ = evaluate_block(block, [margin, 0, 0])
    assert value == pytest.approx(math.log(0.5))
    assert gradient[0] == pytest.approx(2 * math.exp(-margin), rel=1e-9, abs=0)
    assert gradient[1:3] == pytest.approx([0.5, -0.5])


def test_large_score_offsets_do_not_overflow():
    block = Block([ListBatch(np.array([[0, 2], [1, 3]]), depth=1)], 4)
    near, far = (evaluate_block(block, [shift + 1, shift, 0, 2]) for shift in (0, 5000))
    for expected, actual in zip(near, far, strict=True):
        assert actual == pytest.approx(expected)


def test_very_unlikely_list_does_not_underflow():
    scores = 55.0 * np.arange(6)  # worst first, so the log probabilities are −275, −220, … −55
    block = Block([ListBatch(np.arange(6)[:, None], depth=5)], 6)
    assert evaluate_block(block, scores)[0] == pytest.approx(-825)


def test_the_chunk_size_does_not_change_the_sums(monkeypatch):
    rng = np.random.default_rng(0)
    items, scores = rng.random((50, 400)).argsort(axis=0)[:5], rng.normal(size=50)
    block = Block([ListBatch(items, depth=3, counts=rng.random(400))], 50)
    unchunked = evaluate_block(block, scores)
    monkeypatch.setattr(lists_module, "CHUNK_ENTRIES", 35)
    for expected, actual in zip(unchunked, evaluate_block(block, scores), strict=True):
        assert actual == pytest.approx(expected)


class PriceDesign(DesignBlock):
    def get_columns(self, batch):
        return batch.covariates


def test_a_new_design_block_needs_no_change_to_the_likelihood():
    batch = ListBatch(np.array([[0], [1]]), depth=1, covariates=np.array([[[1.5], [0.5]]]))
    effects = ImpressionEffects((PriceDesign(1),), np.array([-1.0]))
    value, gradient, _ = evaluate_block(Block([batch], 2), [0.2, 0], effects)
    probability = 1 / (1 + math.exp(0.8))
    assert value == pytest.approx(math.log(probability))
    assert gradient == pytest.approx(np.array([1, -1, 1]) * (1 - probability))
