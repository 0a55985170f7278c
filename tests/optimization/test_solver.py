import math

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import build_pair_log, fit_converged_scores

import coarsenrank as cr
from coarsenrank.optimization import stopping
from coarsenrank.preprocessing import statistics


def build_chain(length):
    links = [(upper, upper + 1) for upper in range(length - 1)]
    return build_pair_log(*links, *links, *(link[::-1] for link in links))


def simulate_pairs(seed, item_count=200, row_count=20_000):
    rng = np.random.default_rng(seed)
    truth, opponents = rng.normal(size=item_count), rng.integers(item_count, size=(2, row_count))
    first_wins = rng.logistic(size=row_count) < truth[opponents[0]] - truth[opponents[1]]
    winner, loser = np.where(first_wins, opponents, opponents[::-1])
    return pd.DataFrame({"winner": winner, "loser": loser})


@pytest.fixture
def without_refinement(monkeypatch):
    """Stop at the tolerance, as a large fit does."""
    monkeypatch.setattr(stopping, "MAX_REFINEMENT_PASSES", 0)


@pytest.mark.parametrize("length", [60, 200, 1500])
def test_a_long_chain_is_within_the_tolerance_when_the_solver_stops(length, without_refinement):
    scores = fit_converged_scores(build_chain(length)).sort_index()
    expected = -math.log(2) * (np.arange(length) - (length - 1) / 2)
    assert scores.to_numpy() == pytest.approx(expected, abs=cr.Settings().tolerance)


def test_gap_between_weakly_linked_heavy_groups_is_within_the_tolerance(without_refinement):
    heavy_groups = build_pair_log("AB", "BA", "CD", "DC", weight=[1e6, 1e6, 1e6, 1e6])
    scores = fit_converged_scores(
        pd.concat([heavy_groups, build_pair_log("BC", "CB", weight=[3, 1])])
    )
    assert scores["B"] - scores["C"] == pytest.approx(math.log(3), abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_solver_needs_few_passes_and_meets_the_tolerance(seed, without_refinement):
    log, model = simulate_pairs(seed), cr.CoarsenPL(math.inf, 2, 2)
    default = cr.fit(log, model=model)
    exact = fit_converged_scores(log, model=model, settings=cr.Settings(tolerance=1e-9))
    assert len(default.summary.trace) <= 10
    assert (default.scores.set_index("item")["score"] - exact).abs().max() < 1e-3


def test_initial_scores_from_counts_save_passes(without_refinement, monkeypatch):
    log = cr.Simulation(form="rankings", lists=5000, items=300, users=0).table()
    model = cr.CoarsenPL(math.inf, 2, 2)
    initialized = cr.fit(log, model=model)
    monkeypatch.setattr(statistics, "MAX_INITIAL_SCORE", 0)
    assert initialized.summary.passes < cr.fit(log, model=model).summary.passes


def test_reaching_max_passes_is_reported():
    ranking = cr.fit(build_chain(60), model=cr.PlackettLuce(), settings=cr.Settings(max_passes=5))
    assert not ranking.summary.converged
    assert "did not converge" in ranking.summary.cautions[0]


def test_a_warm_start_gives_the_same_answer_in_fewer_passes(without_refinement):
    log = simulate_pairs(0)
    previous = cr.fit(log.iloc[200:].query("winner != 7 and loser != 7"))
    cold, warm = cr.fit(log), cr.fit(log, start=previous.scores)
    assert warm.summary.passes < cold.summary.passes
    both = cold.scores.merge(warm.scores, on="item")
    assert (both["score_x"] - both["score_y"]).abs().max() < 2e-3


@pytest.mark.parametrize(("rate", "is_accepted"), [(0.3, True), (0.7, False)])
def test_a_last_step_is_accepted_only_if_the_recent_rate_reaches_the_tolerance(rate, is_accepted):
    rule = stopping.StoppingRule(tolerance=1e-3, max_passes=100)
    for remaining_steps in (3, 2, 1, 0):
        assert not rule.accept_next_point()
        assert not rule.should_stop(0.0, 1e-3 / rate**remaining_steps, lambda: 0.0)
    assert rule.accept_next_point() == rule.has_converged == is_accepted
    assert rule.trace[-1]["distance"] == pytest.approx(2e-3 * (rate if is_accepted else 1))
