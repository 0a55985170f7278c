"""`cr.evaluate` on held-out lists and against ground truth."""

import math

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.logs import build_pair_log, build_ranking_log, compute_reference_log_likelihood

import coarsenrank as cr
from coarsenrank.evaluation.comparison import build_default_models
from coarsenrank.evaluation.model_spec import format_model_spec, parse_model_spec

PLAIN_MODELS = [cr.PlackettLuce()]


def evaluate_first_model(table, layout=None, models=PLAIN_MODELS, **options):
    return cr.evaluate(table, layout, models, **options).table.iloc[0]


def test_unseen_item_is_counted_and_gets_mean_score():
    table = build_pair_log("AB", "AB", "BA", "CA", fold=["train"] * 3 + ["test"])
    comparison = cr.evaluate(table, models=PLAIN_MODELS, split="fold")
    row = comparison.table.iloc[0]
    assert (row["unseen_items"], row["hit_rate"]) == (1, 0)
    assert row["log_likelihood"] == pytest.approx(-math.log(1 + math.sqrt(2)))
    assert "1 item unseen in training" in str(comparison)


def test_held_out_metrics_handle_ties_draws_and_weights():
    train, test = ["A B C", "A C B", "B A C", "C A B", "A B"], ["A B C", "CA B", "ABC", "C AB"]
    table = build_ranking_log(*train, *test)
    table["fold"] = np.where(table["ranking_id"] < len(train), "train", " Test")
    table["weight"] = np.where(table["ranking_id"] == 8, 3, 1)
    comparison = cr.evaluate(table, models=PLAIN_MODELS, split="fold")
    strength = comparison.rankings["plackett_luce"].scores.set_index("item")["strength"]
    log_likelihoods = [compute_reference_log_likelihood(tiers.split(), strength) for tiers in test]
    row = comparison.table.iloc[0]
    assert row["log_likelihood"] == pytest.approx(
        np.dot(log_likelihoods, [1, 1, 1, 3]) / (2 + 2 + 1 + 3)
    )
    assert row["hit_rate"] == pytest.approx(2 / 5)


def test_position_effects_enter_log_likelihood_but_not_hit_rate():
    counts = [("AB", "A", 40), ("AB", "B", 20), ("BA", "B", 80), ("BA", "A", 10)]
    table = pd.DataFrame(
        [(list(shown), chosen, weight, "train") for shown, chosen, weight in counts]
        + [(["A", "B"], "A", 1, "test")],
        columns=["shown", "chosen", "weight", "fold"],
    )
    row = evaluate_first_model(table, cr.Choices(positions="order"), split="fold")
    assert row["log_likelihood"] == pytest.approx(math.log(2 / 3), abs=1e-4)
    assert row["hit_rate"] == 0  # B has the higher score


def test_log_likelihood_uses_each_models_logit_scale():
    table = build_pair_log("AB", "BA", "AB", weight=[3e4, 1e4, 1], fold=["train", "train", "test"])
    models = [cr.CoarsenTH(math.inf), cr.Borda()]
    actual = cr.evaluate(table, models=models, split="fold").table
    assert actual["log_likelihood"].tolist() == pytest.approx(
        [math.log(0.75), math.nan], abs=1e-3, nan_ok=True
    )
    assert actual["hit_rate"].tolist() == [1, 1]


def test_zero_strength_gives_finite_log_likelihood():
    table = build_pair_log("AB", "AB", "BA", "AC", "CB", fold=["train"] * 4 + ["test"])
    comparison = cr.evaluate(table, models=[cr.CoarsenPL(10)], split="fold")
    assert comparison.table["log_likelihood"][0] == pytest.approx(math.log(0.5))
    assert "1 item strength 0" in str(comparison)


def test_yandex_log_likelihood_matches_reference_values(datasets):
    pages = pd.read_parquet(datasets / "yandex_wscd" / "impressions.parquet")
    actual = [
        evaluate_first_model(pages, cr.Impressions(segment="query", **fields), None, split="split")
        for fields in ({}, {"position": None})
    ]
    assert [row["log_likelihood"] for row in actual] == pytest.approx([-2.001, -2.025], abs=0.01)


@pytest.mark.parametrize(
    "truth",
    [
        pd.DataFrame({"item": ["1", "2", "3", "9", "8"], "score": ["3", "1", "2", "0", None]}),
        pd.DataFrame({"Item ID": [1.0, 2, 3, 9, None], "Rank": [1, 3, 2, 4, 5]}),
        {1: 3, 2: 1, 3: 2, 9: 0},
    ],
)
def test_ground_truth_ids_are_matched_as_text(truth):
    table = build_pair_log((1, 2), (2, 3), (1, 3), (3, 4))
    row = evaluate_first_model(
        table, models=[cr.PlackettLuce(virtual_item=True)], truth=truth, top=2
    )
    assert row[["agreement", "top_overlap", "unseen_items"]].tolist() == [
        pytest.approx(2 / 3),
        0.5,
        1,
    ]


def test_ground_truth_may_differ_by_segment():
    table, layout = build_pair_log("AB", "BA", shop=[1, 2]), cr.Pairs(segment="shop")
    truth = pd.DataFrame({"shop": list("1122"), "item": list("ABAB"), "score": [9, 8, 1, 2]})
    assert evaluate_first_model(table, layout, [cr.Borda()], truth=truth)["agreement"] == 1
    assert (
        evaluate_first_model(table, layout, [cr.Borda()], truth={"A": 1, "B": 0})["agreement"]
        == 0.5
    )
    with pytest.raises(cr.DataError, match=r"several values.*layout\.segment"):
        evaluate_first_model(table, truth=truth)


def test_failed_model_is_reported_and_others_are_evaluated():
    models = {"crowd": cr.CrowdBT(), "count": cr.Borda()}
    comparison = cr.evaluate(build_pair_log("AB"), models=models, truth={"A": 1, "B": 0})
    assert comparison.table["agreement"].tolist() == pytest.approx([math.nan, 1], nan_ok=True)
    assert "crowd: CrowdBT rates each user" in str(comparison)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, r"requires layout\.time"),
        ({"split": "usr"}, "split must be user, time, list or a column"),
        ({"split": "user"}, "at least 2 distinct users, found 1"),
        ({"split": "winner"}, "must be 'test' on some lists"),
        ({"split": "fold"}, "in the held-out data, none of the 1 rows"),
        ({"holdout": 20}, "between 0 and 1"),
        ({"truth": {"A": 1}, "split": "user"}, "cannot be combined with truth"),
        ({"truth": {"a": 1}}, "no item id in common"),
        ({"truth": {"A": "high"}}, "must hold numbers, not 'high'"),
        ({"truth": build_pair_log("AB")}, "must have the columns item and score"),
        ({"models": ["borda"]}, "models must be a list of models"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    table = build_pair_log("AB", "BA", "AA", user_id="u", fold=["train", "train", "test"])
    with pytest.raises(cr.CoarsenRankError, match=message):
        cr.evaluate(table, **options)


@pytest.mark.parametrize(
    "spec",
    [
        "borda",
        "coarsen_pl:alpha=dic,shape=2.5,candidates=[1,20]",
        "coarsen_th:alpha=inf",
        "crowd_bt:quality_prior=[5,3],seed=2",
        "plackett_luce:virtual_item=true",
    ],
)
def test_model_spec_round_trips(spec):
    assert format_model_spec(parse_model_spec(spec)) == spec


class TestOnSearchPages:
    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        log, truth = scenarios.simulate_search(0, query_count=60, page_count=5000)
        log = log.join(truth.rename("ranker_score"), on=["query", "item"])
        return log.assign(day=log["impression_id"] // 500, user_id=log["impression_id"] % 1000)

    @pytest.fixture(scope="class")
    @classmethod
    def comparison(cls, log):
        layout = cr.Impressions(segment="query", time="day")
        return cr.evaluate(
            log, layout, [*build_default_models(layout), cr.ScoreColumn("ranker_score")]
        )

    def test_time_split_is_default_and_baselines_are_included(self, comparison):
        assert "1,000 lists, the latest" in str(comparison)
        assert comparison.table["model"].tolist()[2:] == [
            "click_rate",
            "clicks_over_expected",
            "logged_order",
            "score_column:column=ranker_score",
        ]

    @pytest.mark.parametrize(
        ("model_index", "column", "ascending"), [(4, "position", True), (5, "ranker_score", False)]
    )
    def test_logged_values_are_ranked_per_list_and_weighted_by_propensity(
        self, log, comparison, model_index, column, ascending
    ):
        test = log[log["day"] >= 8]
        ranks = test.groupby("impression_id")[column].rank(ascending=ascending)[test["clicked"]]
        effects = comparison.rankings["coarsen_rank"].positions.set_index("position")["effect"]
        weights = np.exp(-test["position"][test["clicked"]].map(effects))
        actual = comparison.table.iloc[model_index]
        assert actual["hit_rate"] == pytest.approx(np.average(ranks == 1, weights=weights))
        assert actual["reciprocal_rank"] == pytest.approx(np.average(1 / ranks, weights=weights))
        residuals = weights * (1 / ranks - actual["reciprocal_rank"]) / weights.sum()
        assert actual["reciprocal_rank_se"] == pytest.approx(np.linalg.norm(residuals))
        assert math.isnan(actual["log_likelihood"])

    def test_tiers_are_terciles_of_query_traffic(self, log, comparison):
        ranking, test = comparison.rankings["coarsen_rank"], log[log["day"] >= 8]
        log_probabilities = np.log(
            ranking.predict(test).query("clicked").set_index("query")["probability"]
        )
        tiers = comparison.tiers.query("model == 'coarsen_rank'").set_index("tier")
        assert tiers["lists"].between(250, 420).all()
        head = log_probabilities[
            log_probabilities.index
            <= np.sort(log_probabilities.index)[int(tiers["lists"]["head"]) - 1]
        ]
        assert tiers["log_likelihood"]["head"] == pytest.approx(head.mean())
        assert tiers["log_likelihood_se"]["head"] == pytest.approx(head.sem(ddof=0))

    def test_gap_standard_error_is_paired(self, log, comparison):
        first, second = (
            np.log(
                comparison.rankings[name]
                .predict(log[log["day"] >= 8])
                .query("clicked")["probability"]
            )
            for name in ("coarsen_rank", "clicks_over_expected")
        )
        assert comparison.table["log_likelihood_gap_se"][3] == pytest.approx(
            (second - first).sem(ddof=0)
        )

    def test_jackknife_error_approximates_deviation_across_seeds(self):
        def evaluate_seed(seed):
            log, truth = scenarios.simulate_search(seed, query_count=100, page_count=2000)
            truth = truth.rename_axis(["query", "item"]).reset_index(name="score")
            return evaluate_first_model(
                log, cr.Impressions(segment="query"), [cr.ClickRate()], truth=truth
            )

        rows = pd.DataFrame(map(evaluate_seed, range(15)))
        # The jackknife is conservative: it includes the variation in query traffic, which is fixed.
        assert 0.9 < rows["agreement_se"].mean() / rows["agreement"].std() < 2


def test_tied_predictions_get_expected_hit_rate_and_reciprocal_rank():
    table = build_ranking_log("A B", "B A", "C A", "A C", "AB CD").assign(
        fold=["train"] * 8 + ["test"] * 4
    )
    row = evaluate_first_model(table, models=[cr.Borda()], split="fold")
    assert row["hit_rate"] == pytest.approx(1 / 2)
    assert row["reciprocal_rank"] == pytest.approx(1 / 2 + 1 / 3 / 2 + 1 / 6 / 3)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (build_pair_log("AB", "AB", "BA", a=[1.2, 1.2, 1.2], b=[1.7, 1.1, 1.1]), ("a", "b")),
        (
            pd.DataFrame(
                {"left": "A", "right": "B", "outcome": ["a", "b", "a"], "a": 1, "b": [0, 2, 0]}
            ),
            ("a", "b"),
        ),
        (
            pd.DataFrame(
                {"shown": [["A", "B"]] * 3, "chosen": "B", "ranker_score": [[2, 1], [1, 2], [1, 3]]}
            ),
            "ranker_score",
        ),
    ],
)
def test_score_column_supports_pairs_votes_and_choices(table, column):
    table = table.assign(fold=["train", "test", "test"])
    assert (
        evaluate_first_model(table, models=[cr.ScoreColumn(column)], split="fold")["hit_rate"] == 1
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("a", "a column for each side"),
        (("a", "c"), "no column 'c'"),
        (("winner", "loser"), "no row has a number"),
    ],
)
def test_invalid_score_column_raises_descriptive_error(column, message):
    with pytest.raises(cr.CoarsenRankError, match=message):
        cr.evaluate(build_pair_log("AB", "BA", a=1), models=[cr.ScoreColumn(column)], holdout=0.5)
