"""Lists without a click are evidence, and predictions are absolute probabilities."""

import numpy as np
import pandas as pd
import pytest
from tests.support.experiments import BY_QUERY
from tests.support.logs import assert_equivalent
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from coarsenrank.preprocessing import partitioning

SHOP = SearchShop(seed=3, query_count=40, item_count=150, candidate_count=14, page_size=8)


def simulate_pages(click_rate, user_count=0):
    """Whether a page has a click does not depend on its items."""
    simulation = cr.Simulation(
        lists=3000, items=30, length=5, users=user_count, click_rate=click_rate, purchase_rate=0
    )
    log = simulation.table().to_pandas()
    return log[["impression_id", "item", "position", "clicked", *["user_id"] * bool(user_count)]]


def build_unclicked_pages(items, page_count, first_position=1, **columns):
    rows = {
        "impression_id": np.arange(page_count).repeat(len(items)) + 10**7,
        "item": np.tile(items, page_count),
        "position": np.tile(np.arange(len(items)) + first_position, page_count),
    }
    return pd.DataFrame(rows).assign(clicked=False, **columns)


def get_scores(log):
    ranking = cr.fit(log)
    assert ranking.summary.converged
    return ranking.scores.set_index("item")["score"]


@pytest.fixture(scope="module")
def shop_log():
    return SHOP.simulate_log(range(6)).drop(columns="purchased")


@pytest.mark.parametrize("click_rate", [0.5, 1.0])
def test_items_whose_pages_are_never_clicked_come_last(click_rate):
    ignored = [f"ignored {index}" for index in range(5)]
    scores = get_scores(
        pd.concat([simulate_pages(click_rate), build_unclicked_pages(ignored, 2000)])
    )
    assert scores[ignored].max() < scores.drop(ignored).min()


def test_a_log_of_clicked_lists_has_no_incidence_factor():
    ranking = cr.fit(log := simulate_pages(1.0))
    assert "incidence" not in set(ranking.effects["term"])
    predicted = ranking.predict(log.head(50))
    np.testing.assert_allclose(predicted["click_probability"], predicted["probability"], atol=0.01)


def test_the_exponent_is_estimated(shop_log):
    independent, dependent = (
        ranking.effects.set_index("term")["effect"]["incidence"]
        for ranking in (cr.fit(simulate_pages(0.5)), cr.fit(shop_log, BY_QUERY))
    )
    assert independent < 0.25 < 0.75 < dependent


def test_a_crawler_cannot_demote_the_items_of_its_pages(shop_log):
    log = shop_log[shop_log["query"] == "query 0"].drop(columns="query")
    before = get_scores(log)
    pages = build_unclicked_pages(before.index[:4], 3000, user_id=-1)
    assert (get_scores(pd.concat([log, pages])) - before).abs().max() < 0.1
    anonymous = get_scores(pd.concat([log, pages.assign(user_id=np.nan)]))
    assert (anonymous - before)[before.index[:4]].mean() < -0.2


def test_unclicked_later_pages_say_nothing_of_their_items(shop_log):
    log = shop_log[shop_log["query"] == "query 0"].drop(columns=["query", "user_id"])
    before = get_scores(log)
    pages = build_unclicked_pages(before.index[:4], 1000, first_position=9)
    assert (get_scores(pd.concat([log, pages])) - before).abs().max() < 0.1


def test_click_probabilities_are_calibrated(shop_log):
    layout = cr.Impressions(segment="query", controls="log_price", time="timestamp")
    predicted = cr.fit(shop_log, layout).predict(SHOP.simulate_log(range(6, 12)))
    bins = predicted.groupby(pd.qcut(predicted["click_probability"], 4), observed=True)
    np.testing.assert_allclose(bins["click_probability"].mean(), bins["clicked"].mean(), rtol=0.2)


def test_local_and_shared_segments_agree(shop_log, monkeypatch):
    layout = cr.Impressions(
        segment="query", controls="log_price", features="site_score", time="timestamp"
    )
    expected = cr.fit(shop_log, layout)
    monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 16_000)
    actual = cr.fit(shop_log.sample(frac=1, random_state=0), layout)
    assert_equivalent(actual, expected)
    np.testing.assert_allclose(
        *(one.predict(shop_log)["click_probability"] for one in (actual, expected)), rtol=0.01
    )
