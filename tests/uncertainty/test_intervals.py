import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.experiments import Ridge, measure_interval_approximation
from tests.support.logs import build_pair_log, compute_reference_log_likelihood
from tests.support.metrics import join_truth, measure_score_coverage

import coarsenrank as cr
from coarsenrank.uncertainty import score_variances
from coarsenrank.uncertainty.ranks import Z_95, compute_rank_ranges

LARGE = cr.Simulation(form="pairs", items=600, lists=60_000, users=0, popularity=0.5, seed=50)


def get_standard_errors(ranking):
    table = ranking.scores.set_index("item").sort_index()
    return ((table["score_high"] - table["score"]) / Z_95).to_numpy()


def compute_numerical_errors(compute_log_posterior, x, item_count):
    """Return the standard errors of the centered `x[:item_count]`, from finite differences."""
    steps = 1e-3 * np.eye(x.size)
    hessian = np.zeros((x.size, x.size))
    for i, j, a, b in itertools.product(range(x.size), range(x.size), (1, -1), (1, -1)):
        hessian[i, j] -= a * b * compute_log_posterior(x + a * steps[i] + b * steps[j]) / 4e-6
    centering = np.eye(item_count) - 1 / item_count
    covariance = np.linalg.pinv(hessian, rcond=1e-6)[:item_count, :item_count]
    return np.sqrt(np.diag(centering @ covariance @ centering))


def build_pages(*shown):
    """`build_pages(("AB", "A", 3))`: three pages that show A above B, with a click on A."""
    lists = [
        (list(order), [chosen]) for order, chosen, page_count in shown for _ in range(page_count)
    ]
    return pd.DataFrame(lists, columns=["shown", "chosen"])


@pytest.mark.parametrize("max_inverted", [0, 100])
def test_errors_of_two_items_match_the_closed_form(max_inverted, monkeypatch):
    monkeypatch.setattr(score_variances, "ALWAYS_INVERTED", max_inverted)
    ranking = cr.fit(build_pair_log("AB", "BA", weight=[6, 4]), model=cr.PlackettLuce())
    assert get_standard_errors(ranking) == pytest.approx(math.sqrt(1 / 6 + 1 / 4) / 2)
    assert ranking.scores[["rank_low", "rank_high"]].to_numpy().tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize("item_count", [5, 17])
def test_errors_match_a_numerical_hessian_with_ties_weights_and_positions(item_count):
    rng = np.random.default_rng(item_count)
    shown = [rng.permutation(item_count)[: rng.integers(2, 4)] for _ in range(12 * item_count)]
    ranks = [rng.permutation([0, rng.integers(2), 2][-len(row) :]) for row in shown]
    weights = rng.integers(1, 3, len(shown))
    rows = [
        (page, item, position, rank <= 1, rank == 0, weights[page])
        for page in range(len(shown))
        for position, (item, rank) in enumerate(zip(shown[page], ranks[page], strict=True))
    ]
    columns = ["impression_id", "item", "position", "clicked", "purchased", "weight"]
    ranking = cr.fit(pd.DataFrame(rows, columns=columns), model=cr.PlackettLuce())
    tiers = [[np.flatnonzero(row == rank).tolist() for rank in np.unique(row)] for row in ranks]

    def compute_log_likelihood(x):
        strengths = (np.exp(x[row] + x[item_count:][: len(row)]).tolist() for row in shown)
        return weights @ list(map(compute_reference_log_likelihood, tiers, strengths))

    x = np.concatenate([ranking.scores.sort_values("item")["score"], ranking.positions["effect"]])
    assert get_standard_errors(ranking) == pytest.approx(
        compute_numerical_errors(compute_log_likelihood, x, item_count), rel=1e-4
    )


def test_position_effect_error_matches_a_two_by_two_table():
    log = build_pages(("AB", "A", 40), ("AB", "B", 20), ("BA", "B", 80), ("BA", "A", 10))
    second = cr.fit(log, cr.Choices(positions="order"), cr.PlackettLuce()).effects.iloc[1]
    assert (second["term"], second["level"]) == ("position", 2)
    assert second["effect"] == pytest.approx(-math.log(4), abs=1e-5)
    error = math.sqrt(1 / 40 + 1 / 20 + 1 / 80 + 1 / 10) / 2
    assert second["effect_high"] - second["effect_low"] == pytest.approx(2 * Z_95 * error, rel=1e-4)


@pytest.mark.parametrize("max_inverted", [0, 100])
def test_errors_of_disconnected_components_match_a_numerical_hessian(max_inverted, monkeypatch):
    monkeypatch.setattr(score_variances, "ALWAYS_INVERTED", max_inverted)
    wins = [(0, 1), (1, 0), (2, 3), (3, 4), (4, 2)]
    ranking = cr.fit(build_pair_log(*wins), model=Ridge())

    def compute_log_posterior(x):
        return -sum(np.logaddexp(0, x[loser] - x[winner]) for winner, loser in wins) - x @ x / 2

    assert get_standard_errors(ranking) == pytest.approx(
        compute_numerical_errors(compute_log_posterior, np.zeros(5), 5), 1e-4
    )


def test_each_segment_is_tempered_by_its_list_count():
    small, large = (build_pair_log("AB", "BC", "CA", "AC", weight=weight) for weight in (2, 50))
    both = pd.concat([small.assign(shop="small"), large.assign(shop="large")])
    together = cr.fit(both, cr.Pairs(segment="shop"), cr.CoarsenPL(10))
    alone = cr.fit(small, model=cr.CoarsenPL(10))
    small_segment = replace(together, table=together.scores.query("segment == 'small'"))
    assert get_standard_errors(small_segment) == pytest.approx(get_standard_errors(alone))


def test_an_item_of_strength_zero_has_no_interval_and_the_last_rank():
    scores = cr.fit(build_pair_log("AB", "BA", "AC", weight=9), model=cr.CoarsenPL(100)).scores
    assert scores["score_low"].isna().tolist() == [False, False, True]
    assert scores[["rank_low", "rank_high"]].to_numpy().tolist() == [[1, 2], [1, 2], [3, 3]]


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        ({}, 0.02),
        ({"clusters": 20, "mixing": 0.002}, 0.3),
        ({"neighbours": 40}, 0.3),
        ({"form": "impressions", "lists": 20_000}, 0.1),
        ({"form": "impressions", "lists": 20_000, "items": 10, "queries": 60}, 0.15),
    ],
)
def test_approximate_interval_widths_are_close_to_the_exact_ones(shape, error):
    actual = measure_interval_approximation(replace(LARGE, **shape))
    assert 1 - error < actual["5%"] <= actual["95%"] < 1 + error


def test_intervals_do_not_depend_on_the_warm_start():
    log = replace(LARGE, items=1500, clusters=20, mixing=0.002).table()
    cold = cr.fit(log)
    assert get_standard_errors(cr.fit(log, start=cold.scores)) == pytest.approx(
        get_standard_errors(cold), rel=1e-3
    )


def test_rank_ranges_match_sampled_ranks():
    rng = np.random.default_rng(0)
    scores, errors = rng.normal(size=600), rng.choice([0.01, 0.1, 0.8], 600)
    low, high = compute_rank_ranges(scores, errors, np.repeat([0, 1], 300))
    draws = rng.normal(scores, errors, (400, 600)).reshape(400, 2, 300)
    ranks = 1 + (-draws).argsort().argsort().reshape(400, 600)
    covered = ((low <= ranks) & (ranks <= high)).mean(axis=0)
    assert 0.94 < covered.mean() < 0.975
    assert covered.min() > 0.85


def test_well_separated_items_have_single_rank_ranges():
    low, high = compute_rank_ranges(np.array([1.0, -1, 0]), np.full(3, 0.05), np.zeros(3, int))
    assert low.tolist() == high.tolist() == [1, 3, 2]


@pytest.mark.parametrize("model", [cr.CoarsenRank(), cr.PlackettLuce(), cr.CoarsenPL(100)])
def test_confounding_of_position_and_item_is_reported(model):
    def collect_warnings(log, **settings):
        layout, settings = cr.Choices(positions="order"), cr.Settings(**settings)
        return " ".join(cr.fit(log, layout, model, settings=settings).summary.cautions)

    fixed = [("AB", "A", 2000), ("AB", "B", 1000)]
    assert "cannot be separated" in collect_warnings(build_pages(*fixed), intervals=False)
    assert "known only to within ±" in collect_warnings(
        build_pages(*fixed, ("BA", "A", 10), ("BA", "B", 80))
    )
    assert not collect_warnings(build_pages(*fixed), position_effects={1: 0.0, 2: -1.0})
    assert not collect_warnings(build_pages(*fixed, ("BA", "A", 100), ("BA", "B", 800)))


def test_intervals_widen_as_the_swap_rate_falls():
    logs = [
        scenarios.simulate_fixed_order(0, swap_rate, page_count=60_000)
        for swap_rate in (0.9, 0.03, 0.0)
    ]
    fits = [cr.fit(log) for log, _ in logs]
    widths = [get_standard_errors(ranking).mean() for ranking in fits]
    assert widths[0] * 1.5 < widths[1] < widths[2]
    assert [bool(ranking.summary.cautions) for ranking in fits] == [False, True, True]


def test_intervals_cover_widely_dispersed_scores():
    simulation = cr.Simulation(lists=12_000, items=120, users=0, popularity=0.7, spread=2.5, seed=7)
    table = join_truth(cr.fit(simulation.table()).scores, simulation.truth())
    assert measure_score_coverage(table) > 0.8


def test_intervals_are_wide_where_a_long_chain_cannot_tell():
    log, truth = scenarios.simulate_matchmaking(
        7, player_count=1500, max_rank_gap=15, game_count=12_000
    )
    assert measure_score_coverage(join_truth(cr.fit(log).scores, truth)) > 0.8
