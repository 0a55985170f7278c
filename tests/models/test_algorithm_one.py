"""CoarsenPL against a reference implementation of Algorithm 1."""

import math

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import build_pair_log

import coarsenrank as cr
from coarsenrank import mappings


def run_reference_algorithm(lists, item_count, alpha, shape, rate, total):
    """Iterate the paper's steps to their fixed point, with one loop per stage."""
    tau = 1 if alpha == math.inf else alpha / (alpha + len(lists))
    theta = np.full(item_count, total / item_count)
    for _ in range(20_000):
        wins, auxiliaries = np.zeros(item_count), np.zeros(item_count)
        for order in lists:
            for stage in range(len(order) - 1):
                wins[order[stage]] += 1
                auxiliaries[order[stage:]] += 1 / theta[order[stage:]].sum()
        updated = (tau * wins + shape - 1) / (tau * auxiliaries + rate)
        updated *= total / updated.sum()
        if np.allclose(updated, theta, rtol=1e-9, atol=0):
            return updated
        theta = updated
    raise AssertionError("the reference did not converge in 20,000 iterations")


def draw_lists(seed, item_count=8, list_count=40):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=item_count)
    shown = (rng.choice(item_count, rng.integers(2, 6), replace=False) for _ in range(list_count))
    return [
        items[np.argsort(-scores[items] - rng.gumbel(size=items.size))].tolist() for items in shown
    ]


def get_strengths(ranking):
    return ranking.scores.sort_values(["segment", "item"])["strength"].to_numpy()


@pytest.mark.parametrize("solver", ["lbfgs", "em"])
@pytest.mark.parametrize(
    ("seed", "settings"),
    list(enumerate([(10, 1, 2, 4), (200, 1, 2, 30), (15, 5, 5, 2), (math.inf, 4, 6, 3)])),
)
def test_both_solvers_reach_the_fixed_point_of_algorithm_one(seed, settings, solver):
    lists = draw_lists(seed)
    model = cr.CoarsenPL(*settings, solver=solver)
    ranking = cr.fit(pd.DataFrame({"items": lists}), model=model)
    assert ranking.summary.converged
    assert get_strengths(ranking) == pytest.approx(
        run_reference_algorithm(lists, 8, *settings), rel=1e-3
    )


def test_each_segment_is_tempered_and_normalized_separately():
    small, large = draw_lists(5, item_count=5, list_count=20), draw_lists(6, list_count=60)
    table = pd.DataFrame({"items": small + large, "shop": ["a"] * 20 + ["b"] * 60})
    ranking = cr.fit(table, cr.Lists(segment="shop"), cr.CoarsenPL(25))
    expected = [
        *run_reference_algorithm(small, 5, 25, 1, 2, 2.5),
        *run_reference_algorithm(large, 8, 25, 1, 2, 4),
    ]
    assert get_strengths(ranking) == pytest.approx(expected, rel=1e-3)


def test_coarsen_bt_is_algorithm_one_on_pairs_with_tau_from_the_list_count():
    lists = draw_lists(7)
    broken_pairs = [
        [winner, loser]
        for order in lists
        for index, winner in enumerate(order)
        for loser in order[index + 1 :]
    ]
    equivalent_alpha = 30 * len(broken_pairs) / len(lists)
    ranking = cr.fit(pd.DataFrame({"items": lists}), model=cr.CoarsenBT(30, 2, 3, 5))
    assert get_strengths(ranking) == pytest.approx(
        run_reference_algorithm(broken_pairs, 8, equivalent_alpha, 2, 3, 5), 1e-3
    )
    assert ranking.summary.observations == len(lists)


def test_an_item_without_wins_has_no_score_and_comes_last():
    last = cr.fit(build_pair_log("AB", "BA", "AC"), model=cr.CoarsenPL(5)).scores.iloc[-1]
    assert (last["item"], last["rank"], last["strength"], last["status"]) == ("C", 3, 0, "no_wins")
    assert math.isnan(last["score"])


@pytest.mark.parametrize(
    "fields",
    [
        {"alpha": 0},
        {"alpha": math.nan},
        {"alpha": "auto"},
        {"shape": 0.5},
        {"total": -1},
        {"solver": "newton"},
        {"seed": -1},
        {"draws": 1},
        {"candidates": (5,)},
        {"candidates": (5, math.inf)},
    ],
)
def test_invalid_setting_is_named_in_the_error(fields):
    with pytest.raises(cr.ConfigError, match=next(iter(fields))):
        cr.CoarsenPL(**{"alpha": "dic"} | fields)


@pytest.mark.parametrize(
    "model",
    [
        cr.CoarsenPL("dic", candidates=(2, 8), seed=3),
        cr.CoarsenBT(math.inf, total=3),
        cr.CoarsenTH(8),
        cr.PlackettLuce(virtual_item=True),
        cr.CrowdBT((5, 3), seed=2),
        cr.PeerGrader(),
        cr.Borda(),
        cr.ClickRate(2),
    ],
    ids=repr,
)
def test_every_model_round_trips_through_its_mapping(model):
    assert mappings.build_dataclass(cr.Model, mappings.describe_dataclass(model)) == model
