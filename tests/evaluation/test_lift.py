"""The lifts of `cr.evaluate`, against a pandas reference and against a simulator's exact lifts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import load_log
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from coarsenrank.evaluation.displacement import estimate_displacement
from coarsenrank.preprocessing import partitioning

LAYOUT = cr.Impressions(segment="query", controls=("log_price",))
SMALL_SHOP = SearchShop(
    query_count=30, candidate_count=5, page_size=5, user_count=15, click_intercept=-1.2
)
KNOWN_EFFECTS = {1: 0.0, 2: -0.5, 3: -0.9, 4: -1.1, 5: -1.3}
KNOWN_SETTINGS = cr.Settings(position_effects=KNOWN_EFFECTS)
MODELS = {"default": cr.CoarsenRank(), "click_rate": cr.ClickRate(), "site": cr.LoggedOrder()}


def simulate_split_log(shop, day_count, test_day_count=1):
    log = shop.simulate_log(range(day_count))
    days = log["impression_id"] // shop.daily_page_count
    return log.assign(fold=np.where(days < day_count - test_day_count, "train", "test"))


def evaluate_folds(log, models, layout=LAYOUT, **options):
    return cr.evaluate(log, layout, models, split="fold", **options)


def compute_reference_lift(test, scores, outcome):
    """Return the lift without displacement under KNOWN_EFFECTS, and its error by user."""
    ordered = test.assign(score=scores).sort_values(["score", "position"], ascending=[False, True])
    new_positions = ordered.groupby("impression_id").cumcount() + 1
    ratios = np.exp(new_positions.map(KNOWN_EFFECTS) - test["position"].map(KNOWN_EFFECTS))
    lift = ratios[test[outcome]].mean() - 1
    residuals = test[outcome] * (ratios - 1 - lift) / test[outcome].sum()
    errors = (
        np.linalg.norm(residuals.groupby(test[name]).sum()) for name in ("user_id", "impression_id")
    )
    return lift, *errors


@pytest.fixture(scope="module")
def clicked_log():
    """Without unclicked lists the displacement is 0. Some lists have one item.

    Users with odd ids click only below position 2, so each user's lists are correlated.
    """
    log = simulate_split_log(SMALL_SHOP, 2)
    log["clicked"] &= (log["user_id"] % 2 == 0) | (log["position"] > 2)
    log["purchased"] &= log["clicked"]
    log = log[(log["impression_id"] % 10 > 0) | (log["position"] == 1)]
    return log[log.groupby("impression_id")["clicked"].transform("any")]


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_lifts_and_clustered_errors_match_reference(clicked_log, is_partitioned, monkeypatch):
    if is_partitioned:
        monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)
        monkeypatch.setattr("coarsenrank.evaluation.tier_sums.MAX_BUCKET_VALUES", 5000)
    comparison = evaluate_folds(clicked_log, MODELS, settings=KNOWN_SETTINGS)
    table, test = comparison.table.set_index("model"), clicked_log.query("fold == 'test'")
    for name in ("default", "click_rate"):
        scores = comparison.rankings[name].predict(test)["score"]
        for metric, outcome in {"click_lift": "clicked", "outcome_lift": "purchased"}.items():
            lift, user_error, list_error = compute_reference_lift(test, scores, outcome)
            assert table.loc[name, metric] == pytest.approx(lift)
            assert table.loc[name, f"{metric}_se"] == pytest.approx(max(user_error, list_error))
            assert outcome == "purchased" or user_error > list_error
    assert table.loc["site", ["click_lift", "click_lift_se", "outcome_lift"]].tolist() == [0, 0, 0]
    assert table.loc["site", "click_lift_gap_se"] == pytest.approx(table["click_lift_se"].iloc[0])
    assert "no lists without a click" in str(comparison)


def test_head_tier_has_lift_and_error_of_its_lists(clicked_log):
    log = clicked_log[clicked_log.groupby("impression_id")["item"].transform("size") > 1]
    comparison = evaluate_folds(log, [cr.ScoreColumn("true_relevance")], settings=KNOWN_SETTINGS)
    head, test = comparison.tiers.iloc[0], log.query("fold == 'test'")
    queries = log.query("fold == 'train'")["query"].value_counts().index
    list_counts = test.groupby("query")["impression_id"].nunique().reindex(queries).cumsum()
    test = test[test["query"].isin(queries[list_counts <= head["lists"]])]
    lift, *errors = compute_reference_lift(test, test["true_relevance"], "clicked")
    assert head[["click_lift", "click_lift_se"]].tolist() == pytest.approx([lift, max(errors)])


def test_single_user_gets_unclustered_errors(clicked_log):
    tables = [
        evaluate_folds(log, [cr.ClickRate()], settings=KNOWN_SETTINGS).table.filter(like="_se")
        for log in (clicked_log.assign(user_id=1), clicked_log.drop(columns="user_id"))
    ]
    pd.testing.assert_frame_equal(*tables)


def test_constant_scores_keep_logged_order(clicked_log):
    table = evaluate_folds(clicked_log.assign(zero=0.0), [cr.ScoreColumn("zero")]).table
    assert table["click_lift"][0] == 0
    assert table["reciprocal_rank"][0] == pytest.approx(np.mean(1 / np.arange(1, 6)))


def test_fitted_model_and_column_of_its_scores_get_equal_metrics():
    log = simulate_split_log(SMALL_SHOP, 2).drop(columns="purchased")
    fitted = evaluate_folds(log, [cr.CoarsenRank()])
    scored = fitted.rankings["coarsen_rank"].predict(log)
    logged = evaluate_folds(scored, [cr.ScoreColumn("score")])
    assert "outcome_lift" not in logged.table
    pd.testing.assert_frame_equal(
        *(one.table.filter(regex="hit_rate|reciprocal_rank|lift") for one in (fitted, logged))
    )


def test_lifts_are_near_exact_lifts_and_true_scores_come_first():
    shop = SearchShop(seed=1, daily_page_count=3000, exit_probability=0.5, daily_noise_share=0.3)
    log, models = simulate_split_log(shop, 8, 3), MODELS.copy()
    models["truth"] = cr.ScoreColumn("true_click_probability")
    comparison = evaluate_folds(log, models)
    table = comparison.table.set_index("model")
    assert table[["click_lift", "reciprocal_rank"]].idxmax().tolist() == ["truth", "truth"]
    for name in ("default", "click_rate"):
        predict = comparison.rankings[name].predict
        exact = shop.compute_lift(range(5, 8), lambda rows, predict=predict: predict(rows)["score"])
        assert table.loc[name, "click_lift"] == pytest.approx(exact["clicks"], abs=0.035)
        outcome_lift, error = table.loc[name, ["outcome_lift", "outcome_lift_se"]]
        assert outcome_lift == pytest.approx(exact["purchases"], abs=2.5 * error)
    assert "too little" not in str(comparison)


def test_fixed_order_gives_wide_errors_and_caution():
    log = simulate_split_log(SearchShop(query_count=30, daily_noise_share=0), 4)
    comparison = evaluate_folds(log, [cr.ScoreColumn("true_click_probability")])
    assert comparison.table["click_lift_se"][0] > 0.1
    assert "varies its order too little" in str(comparison)


def test_log_without_positions_has_no_lifts(clicked_log):
    table = evaluate_folds(clicked_log.drop(columns="position"), [cr.ClickRate()]).table
    assert table.filter(like="lift").empty


@pytest.mark.parametrize("exit_probability", [0, 0.4, 1])
def test_displacement_matches_cascade_model(exit_probability):
    shop = replace(
        SMALL_SHOP, query_count=1, daily_page_count=20_000, exit_probability=exit_probability
    )
    attraction = shop.list_candidates(0)["true_click_probability"].to_numpy()[1:]
    continuation = np.cumprod([1, *(1 - exit_probability * attraction[:-1])])
    expected = exit_probability * (shop.examination[1:] * attraction * continuation).sum()
    with load_log(shop.simulate_log([0]).drop(columns="purchased")) as data:
        share, error = estimate_displacement(data)
    assert share == pytest.approx(expected, abs=3 * error)
    assert error < 0.02
