"""Ranking by conversions."""

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.metrics import (
    join_truth,
    measure_score_coverage,
    measure_table_agreement,
)

import coarsenrank as cr

CLICKS = cr.Impressions(outcomes=["clicked"])


@pytest.mark.parametrize("page_count", [3000, 30_000])
@pytest.mark.parametrize(("conversion_std", "min_gain"), [(0.8, 0.003), (0, -0.004)])
def test_funnel_is_as_accurate_as_the_better_of_clicks_and_purchases(
    page_count, conversion_std, min_gain
):
    log, truth = scenarios.simulate_funnel(0, page_count, conversion_std)
    cases = [(None, None), (CLICKS, None), (cr.Impressions(outcomes=["purchased"]), cr.ClickRate())]
    funnel, *baselines = (join_truth(cr.fit(log, *arguments).scores, truth) for arguments in cases)
    assert measure_table_agreement(funnel) > max(map(measure_table_agreement, baselines)) + min_gain
    assert measure_score_coverage(funnel) > 0.9


def test_click_score_matches_a_click_only_fit_with_several_clicks_per_page():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "impression_id": np.arange(3000) // 3,
            "item": rng.random((1000, 9)).argsort()[:, :3].ravel(),
        }
    )
    log["clicked"] = rng.random(3000) < 0.3 + log["item"] / 20
    log["purchased"] = log["clicked"] & (rng.random(3000) < 0.8 - log["item"] / 12)
    with_purchases, clicks_only = (cr.fit(log, layout) for layout in (None, CLICKS))
    scores = with_purchases.scores.merge(clicks_only.scores, on="item")
    assert scores["click_score"].tolist() == pytest.approx(scores["score_y"].tolist(), abs=1e-5)
    assert with_purchases.predict(log)["probability"].tolist() == pytest.approx(
        clicks_only.predict(log)["probability"].tolist(), abs=1e-5
    )


def test_conversion_rate_separates_items_with_equal_clicks():
    log = pd.DataFrame(
        {
            "impression_id": np.arange(4000) // 2,
            "item": list("ab") * 2000,
            "clicked": [1, 0, 0, 1] * 1000,
        }
    )
    scores = cr.fit(log.assign(purchased=log["clicked"] * (log["item"] == "b"))).scores
    assert scores["item"].tolist() == ["b", "a"]
    assert scores["score_low"][0] > scores["score_high"][1]
    assert scores["click_score"].tolist() == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("conversion_rate", [0, 1])
def test_constant_conversion_rate_leaves_the_click_scores(conversion_rate):
    log = scenarios.simulate_funnel(0, 3000)[0]
    scores = cr.fit(log.assign(purchased=conversion_rate * log["clicked"])).scores
    assert scores["score"].tolist() == pytest.approx(scores["click_score"].tolist(), abs=0.01)


def test_conversion_rate_is_pooled_across_segments():
    log, truth = scenarios.simulate_funnel(0, 40_000, item_count=40)
    ranking = cr.fit(log.assign(query=log["impression_id"] < 300), cr.Impressions(segment="query"))
    rare = join_truth(ranking.scores.query("segment"), truth)
    assert (
        measure_table_agreement(rare)
        > measure_table_agreement(rare.assign(score=rare["click_score"])) + 0.1
    )


def test_each_funnel_stage_contributes_to_the_score():
    log = scenarios.simulate_funnel(0, 10_000, item_count=20)[0].rename(
        columns={"purchased": "carted"}
    )
    log["bought"] = log["carted"] & (log["item"] % 2 == 0)
    ranking = cr.fit(log, cr.Impressions(outcomes=["bought", "carted", "clicked"]))
    assert set(ranking.scores["item"][:10] % 2) == {0}
    assert ranking.summary.details["funnel"] == log[["clicked", "carted", "bought"]].sum().to_dict()
    assert ranking.explain(1)["part"][0] == "how often it goes on to 'bought'"


@pytest.mark.parametrize(("rank", "buys"), [(50, True), (10, False)])
def test_one_heavy_account_hardly_moves_an_item_by_its_purchases(rank, buys):
    log, _ = scenarios.simulate_funnel(8, page_count=10_000, item_count=100)
    log["user_id"] = np.random.default_rng(8).integers(2500, size=10_000)[log["impression_id"]]
    item, score = cr.fit(log).scores.iloc[rank - 1][["item", "score"]]
    pages = log[log["impression_id"].isin(log["impression_id"][log["item"] == item].head(300))]
    pages = pages.assign(
        impression_id=pages["impression_id"] + 10**6,
        purchased=pages["clicked"] & (pages["item"] == item) & buys,
    )
    heavy, anonymous = (
        cr.fit(pd.concat([log, pages.assign(user_id=user)])).scores.set_index("item")["score"][item]
        for user in (-1, np.nan)
    )
    assert abs(heavy - score) < 0.08
    assert abs(anonymous - score) > 0.2
