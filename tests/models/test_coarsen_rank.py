"""The default model's accuracy and calibration, on seeds that the benchmarks do not use."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.experiments import BASELINE_MODEL, CLEAN_SIMULATIONS, measure_clean_log
from tests.support.logs import assert_same_ranking, build_pair_log, fit_converged_scores, is_finite
from tests.support.metrics import (
    join_truth,
    measure_rank_coverage,
    measure_ranking_agreement,
    measure_score_coverage,
)
from tests.support.public_datasets import PAPER_DATASETS, read_paper_dataset

import coarsenrank as cr

SEED = 50
DEFAULT = cr.CoarsenRank()
SMALL = cr.Simulation(form="pairs", items=60, lists=6000, users=500, popularity=0.5, seed=SEED)


def build_simulation(form, **changes):
    return replace(CLEAN_SIMULATIONS[form], seed=SEED, **changes)


def simulate_frame(simulation):
    return simulation.table().to_pandas().drop(columns="shown_at")


@pytest.mark.parametrize("form", CLEAN_SIMULATIONS)
@pytest.mark.parametrize("user_options", [{}, {"users": 0}, {"anonymous": 0.8}])
def test_clean_long_tail_log_is_ranked_as_well_as_by_the_baseline(form, user_options):
    actual = measure_clean_log(build_simulation(form, items=800, popularity=1.0, **user_options))
    assert actual["agreement_gain"] > -0.005
    assert actual["scale"] < 1.1


def test_user_ids_do_not_change_the_scores_of_an_honest_log():
    log = simulate_frame(SMALL)
    with_users, without_users = cr.fit(log), cr.fit(log.drop(columns="user_id"))
    # Only exposure differs: it counts distinct users, or rows if there are none.
    assert with_users.scores["score"].to_numpy() == pytest.approx(
        without_users.scores["score"], abs=0.005
    )
    assert with_users.summary.details["discounted_share"] < 0.005
    assert with_users.summary.details["tau"] > 0.98
    assert without_users.summary.alpha is None


@pytest.mark.parametrize("shape", [{}, {"anonymous": 0.8}, {"lists": 12_000}, {"neighbours": 10}])
def test_matchmaking_log_is_ranked_as_well_as_by_maximum_likelihood(shape):
    simulation = build_simulation("pairs", **{"items": 300, "neighbours": 30} | shape)
    log, truth = simulate_frame(simulation), simulation.truth()
    # A win and a loss between adjacent items ensure that the maximum exists.
    order = truth.sort_values("score")["item"].tolist()
    links = list(zip(order[1:], order[:-1], strict=True))
    log = pd.concat([log, build_pair_log(*links, *(link[::-1] for link in links), weight=0.1)])
    log = log.fillna({"weight": 1})
    maximum_likelihood = measure_ranking_agreement(cr.fit(log, model=cr.PlackettLuce()), truth)
    assert measure_ranking_agreement(cr.fit(log), truth) > maximum_likelihood - 0.02


@pytest.mark.parametrize("factor_scale", [1.0, 2.0])
def test_heterogeneous_preferences_do_not_bias_the_ranking(factor_scale):
    rng = np.random.default_rng(SEED)
    (truth, item_factors), user_factors = rng.normal(size=(2, 150)), rng.normal(size=2000)
    user, opponents = rng.integers(2000, size=30_000), rng.integers(150, size=(2, 30_000))
    utilities = (
        truth[opponents]
        + factor_scale * user_factors[user] * item_factors[opponents]
        + rng.gumbel(size=opponents.shape)
    )
    winner, loser = np.where(utilities[0] > utilities[1], opponents, opponents[::-1])
    log = pd.DataFrame({"winner": winner, "loser": loser, "user_id": user})
    truth = pd.DataFrame({"item": range(150), "score": truth})
    plain = measure_ranking_agreement(cr.fit(log, model=BASELINE_MODEL), truth)
    assert measure_ranking_agreement(cr.fit(log), truth) > plain - 0.005


@pytest.mark.parametrize("form", CLEAN_SIMULATIONS)
@pytest.mark.parametrize("repeats", [1, 4])
def test_intervals_cover_the_truth_with_duplicated_votes(form, repeats):
    simulation = build_simulation(form, items=600, repeats=repeats)
    ranking = cr.fit(simulate_frame(simulation).drop(columns="purchased", errors="ignore"))
    table = join_truth(ranking.scores, simulation.truth())
    assert 0.92 <= measure_score_coverage(table) <= 0.98
    assert measure_rank_coverage(table) >= 0.92
    assert ranking.summary.details["tau"] == pytest.approx(1 / repeats, rel=0.1)


def test_alpha_is_recorded_and_can_be_set():
    log = simulate_frame(replace(SMALL, repeats=4))
    chosen = cr.fit(log)
    refitted = cr.fit(log, model=cr.CoarsenRank(alpha=chosen.summary.alpha))
    assert_same_ranking(chosen, refitted)
    assert cr.fit(log, model=cr.CoarsenRank(math.inf)).summary.details["tau"] == 1
    with pytest.raises(cr.ConfigError, match="alpha"):
        cr.CoarsenRank(0)


class TestExposure:
    simulation = cr.Simulation(form="pairs", items=300, lists=60_000, users=0, seed=SEED)
    best_first = simulation.truth().sort_values("score", ascending=False)

    def fit_with_rows(self, *rows):
        log = pd.concat([simulate_frame(self.simulation).assign(weight=1), *rows])
        return cr.fit(log).scores.set_index("item")

    def build_expected_games(self, name, score, opponents, multiplier=1):
        """Weight each outcome by its probability, so that there is no sampling noise."""
        probability = 1 / (1 + np.exp(opponents["score"] - score))
        won = pd.DataFrame(
            {"winner": name, "loser": opponents["item"], "weight": multiplier * probability}
        )
        lost = {
            "winner": opponents["item"],
            "loser": name,
            "weight": multiplier * (1 - probability),
        }
        return pd.concat([won, pd.DataFrame(lost)])

    def test_good_item_with_few_impressions_ranks_high(self):
        games = self.build_expected_games(
            "new", self.best_first["score"].iloc[9], self.best_first[5::15]
        )
        new_item = self.fit_with_rows(games).loc["new"]
        assert new_item["rank"] < 40
        assert new_item["rank_low"] <= 10

    def test_item_with_a_single_win_does_not_rank_first(self):
        win = build_pair_log(("new", self.best_first["item"].iloc[0]), weight=1)
        new_item = self.fit_with_rows(win).loc["new"]
        assert new_item["rank"] > 30
        assert new_item["status"] == "unbeaten"

    @pytest.mark.parametrize("score", [-1.0, 0.0, 1.0])
    def test_more_exposure_does_not_raise_the_score(self, score):
        rarely = self.build_expected_games("rarely", score, self.best_first)
        often = self.build_expected_games("often", score, self.best_first, multiplier=100)
        scores = self.fit_with_rows(rarely, often)["score"]
        assert scores["often"] == pytest.approx(scores["rarely"], abs=0.03)


def test_reversing_every_outcome_approximately_negates_the_scores():
    log = simulate_frame(replace(SMALL, users=0, spread=3.0, lists=500))
    flipped = log.rename(columns={"winner": "loser", "loser": "winner"})
    total = fit_converged_scores(log, model=DEFAULT) + fit_converged_scores(flipped, model=DEFAULT)
    assert total.abs().max() < 0.1


def test_rows_without_a_user_are_independent():
    log = simulate_frame(replace(SMALL, repeats=4))
    anonymous = log.assign(user_id=log["user_id"].where(log.index < 4))
    assert cr.fit(anonymous).summary.details["tau"] > 0.99


@given(
    st.lists(
        st.tuples(
            st.permutations("ABCDEFG"),
            st.integers(2, 7),
            st.sampled_from(["ann", "bob", None]),
            st.sampled_from([1e-3, 1, 1, 7, 1e5]),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_any_small_log_gives_a_finite_converged_fit(rows):
    lists = [(order[:length], *rest) for order, length, *rest in rows]
    ranking = cr.fit(pd.DataFrame(lists, columns=["items", "user_id", "weight"]))
    assert ranking.summary.converged
    assert is_finite(ranking)


def test_default_model_is_accurate_on_the_paper_datasets_without_tuning(datasets):
    def measure_agreements(name):
        rows, truth = read_paper_dataset(datasets, name)
        plain = cr.CoarsenPL(math.inf, *PAPER_DATASETS[name].prior)
        models = plain, DEFAULT, cr.CoarsenRank(consensus=True)
        return [measure_ranking_agreement(cr.fit(rows, model=model), truth) for model in models]

    plain, default, consensus = np.transpose([measure_agreements(name) for name in PAPER_DATASETS])
    assert default.mean() >= plain.mean()
    assert (default - plain).min() >= -0.015
    assert consensus.mean() >= 0.815
