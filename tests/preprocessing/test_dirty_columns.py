"""Placeholders, stray dates, and columns that give away the outcome."""

import numpy as np
import pandas as pd
import pytest
from tests.support.marketplace import SearchShop

import coarsenrank as cr

LAYOUT = cr.Impressions(segment="query", controls="price")


@pytest.fixture(scope="module")
def log():
    log = SearchShop(seed=4, query_count=20, daily_page_count=250).simulate_log(range(12))
    return log.assign(price=np.exp(log["log_price"])).drop(columns=["purchased", "user_id"])


def get_slope(ranking):
    return ranking.effects.set_index("term")["effect"]["price"]


@pytest.fixture(scope="module")
def clean_slope(log):
    ranking = cr.fit(log, LAYOUT)
    assert not any("placeholder" in text for text in ranking.summary.cautions)
    return get_slope(ranking)


@pytest.mark.parametrize(("is_clicked", "value"), [(True, 999_999), (False, 1e15), (True, -9999)])
def test_a_placeholder_is_counted_and_leaves_the_slope(log, clean_slope, is_clicked, value):
    dirty = log.copy()
    dirty.loc[dirty.index[dirty["clicked"] == is_clicked][7], "price"] = value
    ranking = cr.fit(dirty, LAYOUT)
    assert get_slope(ranking) == pytest.approx(clean_slope, rel=0.1)
    assert any(
        "'price' has a value far from all the others in 1 " in text
        for text in ranking.summary.cautions
    )


@pytest.mark.parametrize(
    ("role", "build_column"),
    [
        ("controls", lambda log: log["clicked"]),
        ("controls", lambda log: log["price"] * log["clicked"]),
        ("controls", lambda log: log["price"].where(log["clicked"])),
        ("controls", lambda log: log["clicked"].map({True: "opened", False: "listed"})),
        ("features", lambda log: log["price"] - 500 * log["clicked"]),
        ("position_by", lambda log: log["clicked"]),
    ],
)
def test_a_column_that_gives_away_the_outcome_is_refused(log, role, build_column):
    with pytest.raises(cr.DataError, match="'leak' gives away the outcome"):
        cr.fit(log.assign(leak=build_column(log)), cr.Impressions(**{role: "leak"}))


def test_a_strong_control_is_no_leak(log):
    noise = np.random.default_rng(0).normal(size=len(log))
    ranking = cr.fit(log.assign(price=2.5 * log["clicked"] + noise), LAYOUT)
    assert get_slope(ranking) > 1.5


@pytest.mark.parametrize(("date", "period"), [("1970-01-01", 200), ("2099-06-01", 50)])
def test_stray_dates_are_counted_and_leave_the_age_effects(date, period):
    shop = cr.Shop(lists=3000, queries=5)
    log, layout = shop.table().to_pandas(), cr.Impressions(segment="query", time="shown_at")
    is_stray = pd.factorize(log["impression_id"])[0] % period == 0
    stray = pd.Timestamp(date, tz=log["shown_at"].dt.tz)
    expected, actual = (
        cr.fit(log.assign(shown_at=log["shown_at"].mask(is_stray, time)), layout)
        for time in (pd.NaT, stray)
    )
    pd.testing.assert_frame_equal(actual.scores, expected.scores, atol=1e-3)
    assert any(f"About {3000 // period} lists" in text for text in actual.summary.cautions)
