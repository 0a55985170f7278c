import numpy as np
import pandas as pd
import pytest
from tests.support.logs import build_ranking_log

import coarsenrank as cr


def test_borda_is_the_mean_rank_scaled_to_each_list():
    table = build_ranking_log("A B C D", "AB C DE", "C ABE", "BDE", "E DC A", "D A")
    table["weight"] = table["ranking_id"] + 1.0
    ranks = table.groupby("ranking_id")["rank"]
    points = 1 - (ranks.rank() - 1) / (ranks.transform("size") - 1)
    by_item = table.assign(points=points * table["weight"]).groupby("item").sum()
    means = cr.fit(table, model=cr.Borda()).scores.set_index("item")["strength"]
    assert means.to_dict() == pytest.approx((by_item["points"] / by_item["weight"]).to_dict())


def test_click_rate_is_smoothed_toward_the_segment_mean():
    table = pd.DataFrame(
        [("x", ["A", "B"], "A", 30), ("x", ["B", "C"], "C", 1), ("y", list("ABCD"), "B", 2)],
        columns=["query", "shown", "chosen", "weight"],
    )
    scores = cr.fit(table, cr.Choices(segment="query"), cr.ClickRate(smoothing=4)).scores
    assert "".join(scores["item"]) == "ACBBACD"
    rates = [32 / 34, 3 / 5, 2 / 35, 3 / 6, 1 / 6, 1 / 6, 1 / 6]
    assert scores["strength"].to_numpy() == pytest.approx(rates)
    assert np.diff(scores["score"][:3]) == pytest.approx(np.diff(np.log(rates[:3])))


@pytest.fixture(scope="module")
def pages():
    """Most pages have no click, and some have two."""
    simulation = cr.Simulation(lists=2000, items=20, length=2, click_rate=0.3, purchase_rate=0.3)
    return simulation.table().to_pandas().drop(columns="purchased")


def fit_strengths(pages, model):
    return cr.fit(pages, model=model).scores.set_index("item")["strength"].sort_index()


def test_unsmoothed_click_rate_is_clicks_per_impression(pages):
    actual = fit_strengths(pages, cr.ClickRate(smoothing=1e-9))
    assert actual.to_numpy() == pytest.approx(pages.groupby("item")["clicked"].mean())


def test_clicks_over_expected_matches_a_group_by(pages):
    expected = pages.groupby("position")["clicked"].transform("mean")
    sums = pages.assign(expected=expected).groupby("item")[["clicked", "expected"]].sum() + 3
    actual = fit_strengths(pages, cr.ClicksOverExpected(smoothing=3))
    assert actual.to_numpy() == pytest.approx(sums["clicked"] / sums["expected"])


def test_logged_order_and_score_column_are_means_over_all_impressions(pages):
    pages = pages.assign(logged_score=np.random.default_rng(0).random(len(pages)))
    means = pages.groupby("item")[["position", "logged_score"]].mean()
    assert fit_strengths(pages, cr.LoggedOrder()).to_numpy() == pytest.approx(-means["position"])
    assert fit_strengths(pages, cr.ScoreColumn("logged_score")).to_numpy() == pytest.approx(
        means["logged_score"]
    )
