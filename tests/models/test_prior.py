"""The default model's empirical Bayes prior."""

import itertools

import numpy as np
import pandas as pd
import pytest
from tests.support import experiments, public_datasets, scenarios
from tests.support.experiments import BY_QUERY
from tests.support.logs import fit_converged_scores, is_finite, load_log, simulate_dirty_log
from tests.support.metrics import get_interval_widths, measure_ranking_agreement

import coarsenrank as cr
from coarsenrank.models.mixed_model.exposure import ExposureCounter

SEED = 60
DEFAULT = cr.CoarsenRank()


@pytest.mark.parametrize("score_std", [0.3, 1.0, 2.0])
def test_score_standard_deviation_is_estimated(score_std):
    log = cr.Simulation(
        form="pairs", items=400, lists=40_000, users=0, popularity=0.3, spread=score_std
    )
    assert cr.fit(log.table()).summary.details["spread"] == pytest.approx(score_std, rel=0.15)


@pytest.mark.parametrize("shared_variance", [0.1, 0.8])
def test_item_effect_share_of_the_variance_is_estimated(shared_variance):
    details = cr.fit(
        scenarios.simulate_search(SEED, ranker_skill=0, shared_variance=shared_variance)[0],
        BY_QUERY,
    ).summary.details
    variances = details["item_spread"] ** 2, details["spread"] ** 2
    assert variances[0] / sum(variances) == pytest.approx(shared_variance, abs=0.1)


def test_ranker_skill_is_not_confounded_with_position_bias():
    cases = map(scenarios.simulate_search, range(SEED, SEED + 3))
    actual = pd.DataFrame(experiments.measure_search_accuracy(*case) for case in cases).mean()
    assert min(actual["head_gain"], actual["tail_gain"]) > 0.01
    assert actual["position_error"] < 0.4
    assert actual["head_coverage"] > 0.85


def test_step_in_the_position_effects_is_recovered_from_randomized_pages():
    rng = np.random.default_rng(SEED)
    scores, shown = rng.normal(size=100), rng.random((30_000, 100)).argsort()[:, :8]
    step_effects = -0.8 * (np.arange(8) >= 4)
    log = scenarios.draw_clicks(rng, shown, scores[shown] + step_effects, np.arange(1, 9))
    expected = step_effects - scenarios.POSITION_BIAS * np.log(np.arange(1, 9))
    assert cr.fit(log).positions["effect"].to_numpy() == pytest.approx(expected, abs=0.12)


def test_top_of_a_long_tail_is_accurate_and_calibrated():
    actual = experiments.measure_top_items(
        *scenarios.simulate_long_tail(SEED, item_count=2000, page_count=30_000)
    )
    assert actual["mean_truth"] > 0.8 * max(
        actual[smoothing] for smoothing in experiments.SMOOTHINGS
    )
    assert actual["coverage"] >= 0.8


def test_single_click_does_not_give_a_large_score():
    assert cr.fit(scenarios.simulate_sparse_log(SEED, 30_000, 1200)[0]).scores["score"].max() < 2.5


def test_weakly_connected_pages_converge_to_an_accurate_ranking():
    log, truth = scenarios.simulate_pagination(SEED)
    ranking = cr.fit(log)
    assert ranking.summary.converged
    assert ranking.summary.passes < 60
    assert measure_ranking_agreement(ranking, truth) > 0.9


def test_one_long_tie_gives_every_item_the_same_rank():
    ranking = cr.fit(pd.DataFrame({"ranking_id": 1, "item": range(2000), "rank": 1}))
    assert ranking.summary.converged
    assert set(ranking.scores["rank"]) == {1}


@pytest.mark.parametrize(
    ("simulate_games", "min_agreement"),
    [(scenarios.simulate_matchmaking, 0.95), (scenarios.simulate_knockout_tour, 0.78)],
)
def test_comparison_graph_prior_ranks_matched_players_accurately(simulate_games, min_agreement):
    log, truth = simulate_games(SEED)
    assert measure_ranking_agreement(cr.fit(log), truth) > min_agreement
    assert experiments.measure_interval_widening(log) < 0.05


def test_random_clusters_have_low_autocorrelation():
    log = cr.Simulation(form="pairs", items=600, lists=40_000, clusters=60, mixing=0.03, users=0)
    assert cr.fit(log.table()).effects.set_index("term")["effect"]["opponents"] < 0.3


def test_scores_change_smoothly_as_matchmaking_games_are_added():
    log, _ = scenarios.simulate_matchmaking(
        SEED, player_count=100, max_rank_gap=10, game_count=1500
    )
    fits = [cr.fit(log.head(rows)).scores.set_index("item") for rows in range(1400, 1420)]
    for before, after in itertools.pairwise(fits):
        change = (after["score"] - before["score"]).abs().max()
        assert change < 0.25 * get_interval_widths(before).median()


class TestImpressionCounts:
    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        """Each page has a distinct user. Query 39 has no clicks."""
        log, _ = scenarios.simulate_search(SEED, query_count=40, page_count=2000)
        return log.assign(
            user_id=log["impression_id"], clicked=log["clicked"] & (log["query"] != 39)
        )

    def test_every_item_that_was_shown_is_scored_and_counted(self, log):
        ranking = cr.fit(log, BY_QUERY)
        scores = ranking.scores.set_index(["segment", "item"]).sort_index()
        by_item = log.groupby(["query", "item"])["position"]
        assert scores["shown"].tolist() == by_item.size().tolist()
        assert scores["mean_position"].to_numpy() == pytest.approx(by_item.mean())
        assert is_finite(ranking)
        assert set(scores.loc[39, "status"]) == {"not_compared"}
        assert not any("never met" in warning for warning in ranking.summary.cautions)

    def test_paper_models_score_only_compared_items(self, log):
        model = cr.CoarsenPL(100, shape=2)
        with_unclicked, without_unclicked = (
            cr.fit(rows, BY_QUERY, model).scores for rows in (log, log[log["query"] != 39])
        )
        pd.testing.assert_frame_equal(with_unclicked, without_unclicked)

    @pytest.mark.parametrize("ranker_skill", [0, 1])
    @pytest.mark.parametrize("first_position", [0, 1])
    def test_items_without_clicks_never_reverse_the_logged_order(
        self, ranker_skill, first_position
    ):
        log, _ = scenarios.simulate_search(SEED, ranker_skill, query_count=40, page_count=2000)
        page = pd.DataFrame({"impression_id": -1, "item": range(-10, 0), "position": range(1, 11)})
        log = pd.concat([log, page.assign(clicked=False, query=-1)])
        scores = cr.fit(log.assign(position=log["position"] - 1 + first_position), BY_QUERY).scores
        steps = scores.query("segment == -1").sort_values("mean_position")["score"].diff().dropna()
        assert (steps < 0).all() if ranker_skill else (steps <= 0).all()

    @pytest.mark.parametrize("query", [30, 39])
    def test_repeated_impressions_from_one_user_do_not_change_the_scores(self, log, query):
        page = log[log["query"] == query].tail(10).assign(clicked=False, user_id=-1)
        page["position"] = page["position"].to_numpy()[::-1]
        repeated_rows = pd.concat([page] * 5000).assign(impression_id=-1 - np.arange(50_000) // 10)
        before, after = (
            cr.fit(rows, BY_QUERY).scores for rows in (log, pd.concat([log, repeated_rows]))
        )
        both = before.merge(after, on=["segment", "item"])
        assert both["score_x"].to_numpy() == pytest.approx(both["score_y"], abs=0.002)
        assert (both["shown_y"] - both["shown_x"]).max() == 5000

    def test_pages_without_a_click_are_counted_in_any_layout(self):
        table, layout = simulate_dirty_log(cr.Choices, seed=0)
        rows = table.to_pandas().query("weight > 0").dropna(subset="shop").reset_index()
        rows = rows[rows["chosen"].map(lambda chosen: None not in chosen)]
        shown = rows.explode("shown").dropna(subset="shown").drop_duplicates(["index", "shown"])
        actual = cr.fit(rows, layout).scores.set_index(["segment", "item"])["shown"]
        assert actual.to_dict() == shown.groupby(["shop", "shown"])["weight"].sum().to_dict()


class TestExposure:
    """Exposure grows with the score. Items 300 and 301 are equal, but 301 appears on day 27."""

    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        rng = np.random.default_rng(SEED)
        scores = np.append(rng.normal(size=300), [1.2, 1.2])
        probabilities = np.exp(scores + np.append(rng.normal(0, 0.3, 300), [0, 0]))
        opponents, day = (
            rng.choice(302, (2, 12_000), p=probabilities / probabilities.sum()),
            rng.uniform(0, 28, 12_000),
        )
        log = scenarios.draw_games(rng, opponents, scores).assign(day=day)
        return log[(opponents[0] != opponents[1]) & ((opponents != 301).all(axis=0) | (day > 27))]

    def test_recent_item_is_not_penalized_for_low_exposure(self, log):
        dated, undated = (
            fit_converged_scores(log, cr.Pairs(time=time), DEFAULT) for time in ("day", None)
        )
        assert undated[301] < undated[300] - 1
        assert dated[301] > dated[300] - 0.6

    @pytest.mark.parametrize(
        "format_times",
        [
            lambda times: times,
            lambda times: times.astype(str),
            lambda times: times.astype("int64") // 10**6,
        ],
        ids=["timestamps", "text", "milliseconds"],
    )
    def test_exposure_is_robust_to_the_time_format_and_an_outlying_time(self, log, format_times):
        times = pd.Timestamp("2026-03-01") + pd.to_timedelta(log["day"], "D").dt.round("s")
        times.iloc[0] = pd.Timestamp("1975-01-01")
        actual, by_day = (
            fit_converged_scores(rows, cr.Pairs(time="day"), DEFAULT)
            for rows in (log.assign(day=format_times(times)), log)
        )
        assert (actual - by_day).abs().max() < 0.03

    def test_exposure_counts_each_user_once(self, log):
        rare = log["loser"].value_counts().index[-1]
        log = log.assign(user_id=log.index)
        repeated_rows = pd.DataFrame(
            {"winner": [rare, 0] * 2500, "loser": [0, rare] * 2500, "user_id": -1}
        )
        with load_log(pd.concat([log, repeated_rows]), with_users=True) as data:
            counts = data.shared_group.blocks.aggregate(
                ExposureCounter(0, None, None, None).sum_block
            )
            user_count = counts.to_array()[0, data.item_labels.to_pylist().index(rare)]
        assert user_count == pytest.approx(1 + (log[["winner", "loser"]] == rare).sum().sum())


def test_yandex_log_has_low_held_out_loss_and_agrees_with_labels(datasets):
    log, truth = public_datasets.read_yandex(datasets / "yandex_wscd")
    assert public_datasets.measure_held_out_loss(log) <= 2.003
    samples = (public_datasets.sample_ten_pages_per_query(log, seed) for seed in range(10))
    default_agreement, *_ = public_datasets.measure_label_agreement(samples, truth)
    assert default_agreement >= 0.62
