"""Each method recovers the true scores of data drawn from its generative model."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from tests.support.logs import fit_converged_scores

import coarsenrank as cr
from coarsenrank.evaluation.agreement import compute_kendall_agreement

ITEM_COUNT, USER_COUNT = 20, 60


def draw_rankings(rng, truth, length, list_count, reliability=1.0):
    users = rng.integers(USER_COUNT, size=list_count)
    shown = rng.random((list_count, ITEM_COUNT)).argsort(axis=1)[:, :length]
    utility = truth[shown] * np.broadcast_to(reliability, USER_COUNT)[users, None]
    order = np.argsort(-utility - rng.gumbel(size=shown.shape), axis=1)
    return pd.DataFrame({"items": list(np.take_along_axis(shown, order, 1)), "user_id": users})


def simulate_plackett_luce(rng, truth):
    return draw_rankings(rng, truth, 5, 10_000)


def simulate_bradley_terry(rng, truth):
    return draw_rankings(rng, truth, 2, 50_000)


def simulate_graders(rng, truth):
    return draw_rankings(rng, truth, 5, 10_000, reliability=rng.gamma(10, 0.1, USER_COUNT))


def simulate_thurstone(rng, truth):
    first, second = rng.integers(ITEM_COUNT, size=(2, 50_000))
    first_wins = rng.random(first.size) < expit(
        2 / math.sqrt(math.pi) * (truth[first] - truth[second])
    )
    return pd.DataFrame(
        {
            "winner": np.where(first_wins, first, second),
            "loser": np.where(first_wins, second, first),
        }
    )


def simulate_crowd(rng, truth):
    log = draw_rankings(rng, truth, 2, 30_000)
    is_honest = rng.random(len(log)) < rng.beta(5, 1, USER_COUNT)[log["user_id"]]
    log["items"] = [
        pair if is_kept else pair[::-1]
        for pair, is_kept in zip(log["items"], is_honest, strict=True)
    ]
    return log


def simulate_and_fit(simulate, model, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=ITEM_COUNT)
    scores = fit_converged_scores(simulate(rng, truth), model=model).sort_index().to_numpy()
    return truth - truth.mean(), scores


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("simulate", "model", "max_error"),
    [
        (simulate_plackett_luce, cr.PlackettLuce(), 0.05),
        (simulate_plackett_luce, cr.PlackettLuce(virtual_item=True), 0.05),
        (simulate_plackett_luce, cr.CoarsenPL(math.inf), 0.05),
        (simulate_plackett_luce, cr.CoarsenPL(5000), 0.05),
        (simulate_bradley_terry, cr.CoarsenBT(20_000), 0.05),
        (simulate_thurstone, cr.CoarsenTH(20_000), 0.05),
    ],
    ids=repr,
)
def test_scores_are_recovered(simulate, model, max_error, seed):
    truth, scores = simulate_and_fit(simulate, model, seed)
    assert np.sqrt(np.mean((scores - truth) ** 2)) < max_error


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("simulate", "model"),
    [
        (simulate_graders, cr.PeerGrader()),
        (simulate_crowd, cr.CrowdBT()),
        (simulate_bradley_terry, cr.CoarsenPL("dic")),
    ],
    ids=repr,
)
def test_scores_are_recovered_up_to_scale(simulate, model, seed):
    truth, scores = simulate_and_fit(simulate, model, seed)
    assert np.corrcoef(truth, scores)[0, 1] > 0.995
    assert 0.75 < scores.std() / truth.std() < 1.25


@pytest.mark.parametrize("model", [cr.Borda(), cr.ClickRate()], ids=repr)
def test_count_baselines_recover_the_order_under_uniform_exposure(model):
    assert (
        compute_kendall_agreement(*simulate_and_fit(simulate_bradley_terry, model, seed=0)) > 0.95
    )
