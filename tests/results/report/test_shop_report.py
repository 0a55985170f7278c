"""Row details and effects in the report of a shop, in Chromium."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest

import coarsenrank as cr

DEVICES = ["android", "desktop", "ios", "kiosk", "tablet", "tv"]
BRAND_COUNT, BOT_ID = 12, -1
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}


@pytest.fixture(scope="module")
def log():
    """One click per page. The user `BOT_ID` always clicks the worst item, and never buys."""
    rng, shape = np.random.default_rng(0), (4000, 6)
    qualities = rng.normal(0, 0.8, 24)
    items = rng.random((shape[0], qualities.size)).argsort(axis=1)[:, : shape[1]]
    log_prices, is_sponsored = rng.normal(3, 0.4, shape), rng.random(shape) < 0.2
    utilities = qualities[items] - 1.3 * log_prices - 0.5 * is_sponsored - 0.2 * np.arange(shape[1])
    is_bot = np.arange(shape[0])[:, None] % 8 == 0
    utilities = np.where(is_bot, -qualities[items], utilities + rng.gumbel(size=shape))
    is_clicked = utilities == utilities.max(axis=1, keepdims=True)
    pages = np.arange(shape[0])[:, None]
    columns = {
        "impression_id": pages,
        "user_id": np.where(is_bot, BOT_ID, pages),
        "query": rng.choice(["boots", "tents"], pages.shape),
        "device": rng.choice(DEVICES, pages.shape),
        "item": items,
        "position": 1 + np.arange(shape[1]),
        "log_price": log_prices,
        "sponsored": is_sponsored,
        "discount": rng.random(shape),
        "badge": rng.choice(["plain", "sale"], shape, p=[0.8, 0.2]),
        "clicked": is_clicked,
        "purchased": is_clicked & ~is_bot & (rng.random(shape) < 0.3),
    }
    return pd.DataFrame(
        {name: np.broadcast_to(one, shape).ravel() for name, one in columns.items()}
    )


@pytest.fixture(scope="module")
def ranking(log):
    products = pd.DataFrame({"item": range(24)})
    products["brand"] = "brand " + (products["item"] % BRAND_COUNT).astype(str)
    products["organic"] = products["item"] % 2
    controls = ("log_price", "sponsored", "discount", "badge")
    layout = cr.Impressions(segment="query", controls=controls, position_by="device")
    return cr.fit(log, layout, catalogue=cr.Catalogue(products, attributes=("brand", "organic")))


def read_panel_list(page, class_name):
    labels, values = (
        page.locator(f".{class_name} {tag}:visible").all_text_contents() for tag in ("dt", "dd")
    )
    return dict(zip(labels, values, strict=True))


def format_expected_change(log_odds):
    percent = 100 * (math.exp(log_odds) - 1)
    return f"{abs(percent):.0f}% {'lower' if percent < 0 else 'higher'} odds of a click"


@pytest.mark.parametrize("device", ["mouse", "touch", "keyboard"])
def test_row_opens_and_closes(open_report, ranking, device):
    page = open_report(ranking, PHONE if device == "touch" else None)
    row = page.locator(".cr-board tbody tr").first
    page.focus("#search")
    page.keyboard.press("Tab")
    actions = {
        "mouse": [row.click] * 2,
        "touch": [row.tap] * 2,
        "keyboard": [lambda: page.keyboard.press("Enter"), lambda: page.keyboard.press("Space")],
    }
    for action, panel_count in zip(actions[device], (1, 0), strict=True):
        action()
        assert page.locator(".panel:visible").count() == panel_count
        assert page.get_by_role("button", name="Details of", expanded=True).count() == panel_count
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


@pytest.mark.parametrize("segment", ["boots", "tents"])
def test_panel_matches_explain_and_the_log(open_report, log, ranking, segment):
    new_parts = {"feature: </script>": np.linspace(-1, 1, 48), "freshness": 0.25}
    ranking = dataclasses.replace(ranking, contributions=ranking.contributions.assign(**new_parts))
    row = ranking.scores[ranking.scores["segment"] == segment].iloc[2]
    page = open_report(ranking)
    page.select_option("#segment", label=segment)
    page.locator(".toggle:visible").nth(2).click()

    expected = dict(ranking.explain(row["item"], segment).to_numpy()) | {"in all": row["score"]}
    assert {"its </script>", "its freshness"} < set(expected)
    actual = {label: float(text) for label, text in read_panel_list(page, "contributions").items()}
    assert list(actual) == list(expected)
    assert actual == pytest.approx(expected, abs=0.005)

    impressions = log[(log["query"] == segment) & (log["item"] == row["item"])]
    record = read_panel_list(page, "record")
    assert record["95% interval"] == f"{row['score_low']:.2f} to {row['score_high']:.2f}"
    assert record["Seen (before discounting)"] == str(len(impressions))
    assert record["Purchased (after discounting)"] == str(impressions["purchased"].sum())

    page.emulate_media(media="print")
    assert page.is_visible(".panel")
    page.emulate_media(media="screen")
    page.fill("#search", str(ranking.scores["item"].max() + 1))
    assert not page.is_visible(".panel")


def test_panel_uses_the_elo_scale(open_report, ranking):
    page = open_report(ranking, scale="elo")
    page.locator(".toggle").first.click()
    rating = int(page.locator(".cr-board tbody td").nth(2).inner_text())
    assert int(read_panel_list(page, "contributions")["in all, from 1000"]) == rating - 1000


def test_panel_of_an_item_without_a_score_says_so(open_report):
    games = pd.DataFrame({"winner": list("ABA"), "loser": list("BAC")})
    page = open_report(cr.fit(games, model=cr.CoarsenPL(alpha=10)))
    page.locator(".toggle").last.click()
    assert "gives it no score" in page.inner_text(".panel")
    assert "discounting" not in page.inner_text("main")


def test_totals_say_that_they_are_after_discounting(open_report, log, ranking):
    funnel = open_report(ranking).locator("#funnel")
    assert "after discounting" in funnel.inner_text()
    click_count = int(funnel.locator("td").nth(1).inner_text().replace(",", ""))
    assert click_count < 0.9 * log["clicked"].sum()


def test_effects_are_worded_for_their_columns(open_report, ranking):
    feature = pd.DataFrame([("bm25", None, 0.002, 0.001, 0.003)], columns=ranking.effects.columns)
    summary = dataclasses.replace(
        ranking.summary, layout=ranking.summary.layout | {"features": ["bm25"]}
    )
    effects = pd.concat([ranking.effects, feature], ignore_index=True)
    page = open_report(dataclasses.replace(ranking, effects=effects, summary=summary))
    slopes, text = effects.groupby("term")["effect"].last(), page.inner_text("main")
    for expected in (
        f"10% dearer: {format_expected_change(slopes['log_price'] * math.log(1.1))}",
        f"sponsored, yes against no: {format_expected_change(slopes['sponsored'])}",
        "organic, yes against no: ",
        "discount higher by 1: ",
        "badge against plain",
        "brand against the average",
        "bm25 higher by 10: 2% higher odds of a click\t+1% to +3%",
    ):
        assert expected in text


def test_every_device_and_brand_can_be_shown(open_report, ranking):
    page = open_report(ranking, PHONE)
    assert page.locator("summary").all_text_contents() == [
        "2 more: tablet, tv",
        "6 more, with smaller effects",
    ]
    for summary in page.locator("summary").all():
        summary.tap()
    assert page.locator("#positions h3:visible").all_text_contents() == DEVICES
    assert page.locator("#attributes td bdi:visible", has_text="brand").count() == BRAND_COUNT
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_omitted_devices_and_brands_are_counted(open_report, ranking):
    curves = {f"device {index}": [0.0] * 6 for index in range(55)}
    brands = pd.DataFrame({"term": "brand", "level": range(300), "effect": np.linspace(-1, 1, 300)})
    enlarged = dataclasses.replace(
        ranking,
        coefficients=dataclasses.replace(ranking.coefficients, curves=curves),
        effects=pd.concat([ranking.effects.query("term != 'brand'"), brands], ignore_index=True),
    )
    page = open_report(enlarged)
    curve_count = page.locator("#positions h3").count()
    brand_count = page.locator("#attributes tr").count() - 1
    assert f"first {curve_count} of 55 curves" in page.inner_text("#positions")
    assert f"{brand_count} largest effects of the 300 values" in page.inner_text("#attributes")
