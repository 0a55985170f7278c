"""Effects stay right where the site's order, a list's length or a price follows the items."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tests.support.experiments import BY_QUERY
from tests.support.marketplace import SearchShop

import coarsenrank as cr

SHOP = SearchShop(seed=11, query_count=150, daily_page_count=1200)
NO_INTERVALS = cr.Settings(intervals=False)


def get_position_effects(ranking):
    return ranking.effects.query("term == 'position'")["effect"].to_numpy()


def build_policy(ranking):
    return lambda candidates: ranking.predict(candidates)["score"].to_numpy()


@pytest.fixture(scope="module")
def log():
    return SHOP.simulate_log(range(12)).drop(columns=["purchased", "user_id"])


def test_position_effects_survive_serving_the_ranking():
    shop = replace(SHOP, daily_noise_share=0.02)
    log, layout = shop.simulate_log([0]), cr.Impressions(segment="query", time="timestamp")
    for day in range(1, 8):
        ranking = cr.fit(log.drop(columns=["purchased", "user_id"]), layout, settings=NO_INTERVALS)
        log = pd.concat([log, shop.simulate_log([day], build_policy(ranking))])
    assert get_position_effects(ranking)[-1] == pytest.approx(np.log(shop.examination[-1]), abs=0.4)


def test_a_viewport_log_does_not_reverse_the_position_curve():
    rng, page_count, row_width, row_count = np.random.default_rng(0), 8000, 3, 5
    log_rates = rng.normal(-2.5, 0.6, 60)
    items = rng.random((page_count, 60)).argsort(axis=1)[:, : row_width * row_count]
    clicked = rng.random(items.shape) < np.exp(log_rates[items])
    # Every logged position is examined. A user scrolls on less often after a click.
    has_click = clicked.reshape(page_count, row_count, -1).any(axis=2)
    stops = rng.random(has_click.shape) < np.where(has_click, 0.75, 0.25)
    pages, slots = np.nonzero((stops.cumsum(axis=1) - stops == 0).repeat(row_width, axis=1))
    log = pd.DataFrame({"impression_id": pages, "position": slots + 1})
    log = log.assign(item=items[pages, slots], clicked=clicked[pages, slots])
    default, plain = (
        get_position_effects(cr.fit(log, model=model))[-2 * row_width :].mean()
        for model in (cr.CoarsenRank(), cr.PlackettLuce(virtual_item=True))
    )
    assert plain > 0.4
    assert -0.45 < default < 0.15


def test_one_short_list_leaves_the_position_curve_alone(log):
    expected, actual = (
        get_position_effects(cr.fit(rows, BY_QUERY, settings=NO_INTERVALS))
        for rows in (log, log[(log["position"] < 12) | (log["impression_id"] % 500 > 0)])
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_a_price_effect_comes_from_price_changes(log):
    """List prices have no net effect in this shop, and a change has the elasticity −1."""
    ranking = cr.fit(log, cr.Impressions(segment="query", controls="log_price"))
    effects = ranking.effects.set_index("term")
    price = effects.loc["log_price"]
    assert price["effect"] == pytest.approx(-1, abs=0.25)
    assert price["effect_low"] < -1 < price["effect_high"]
    assert price["effect"] + effects["effect"]["log_price (item mean)"] == pytest.approx(0, abs=0.2)
    unseen = pd.DataFrame({"query": "query 0", "item": [-1, -2], "log_price": [2.0, 4.0]})
    assert np.ptp(ranking.predict(unseen)["score"]) < 0.4


class TestFeatures:
    SHOP = SearchShop(seed=12, query_count=1500, item_count=3000, ranker_skill=0.1)
    LAYOUT = cr.Impressions(segment="query", features="text_match")

    @classmethod
    def add_text_match(cls, rows):
        candidates = cls.SHOP.list_candidates(0)
        noise = np.random.default_rng(0).normal(size=len(candidates))
        matches = candidates[["query", "item"]].assign(
            text_match=100 + 10 * (candidates["true_relevance"] + noise)
        )
        return rows.merge(matches, how="left")

    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        return cls.add_text_match(cls.SHOP.simulate_log(range(5))).drop(columns="purchased")

    @pytest.fixture(scope="class")
    @classmethod
    def ranking(cls, log):
        return cr.fit(log, cls.LAYOUT)

    def test_a_feature_improves_rare_queries(self, log, ranking):
        with_feature, without = (
            self.SHOP.compute_lift(
                [5], lambda rows, fit=fit: build_policy(fit)(self.add_text_match(rows))
            )["tail_clicks"]
            for fit in (ranking, cr.fit(log, BY_QUERY, settings=NO_INTERVALS))
        )
        assert with_feature > without + 0.05

    def test_the_slope_is_in_the_columns_units_and_applies_to_unseen_pairs(self, ranking, tmp_path):
        slope = ranking.effects.set_index("term")["effect"]["text_match"]
        assert slope == pytest.approx(0.04, abs=0.012)
        ranking.save(path := tmp_path / "shop.ranking")
        seen = ranking.scores.iloc[0]
        rows = pd.DataFrame({"query": seen["segment"], "item": [-1, -2, seen["item"]]})
        scores = cr.load(path).predict(rows.assign(text_match=[90, 110, 0]))["score"]
        assert [scores[1] - scores[0], scores[2]] == pytest.approx([20 * slope, seen["score"]])
        served = ranking.build_scorer().score_items([-1, -2], seen["segment"], text_match=[90, 110])
        expected = ranking.rank_candidates(rows[:2].assign(text_match=[90, 110]))
        np.testing.assert_allclose(served, expected.set_index("item")["score"][[-1, -2]])
        assert "its text_match" in set(ranking.explain(seen["item"], seen["segment"])["part"])

    def test_an_unseen_pair_without_the_feature_gets_its_segments_mean(self, log):
        rows = log[log["query"].isin(["query 0", "query 1"])]
        rows = rows.assign(text_match=rows["text_match"] + 500 * (rows["query"] == "query 0"))
        ranking = cr.fit(rows, self.LAYOUT, settings=NO_INTERVALS)
        means = rows.drop_duplicates(["query", "item"]).groupby("query")["text_match"].mean()
        unseen = means.reset_index().assign(item=-1)
        expected = ranking.predict(unseen)["score"]
        np.testing.assert_allclose(
            ranking.predict(unseen[["query", "item"]])["score"], expected, atol=1e-4
        )
        assert expected.abs().max() < 1

    def test_reranking_requires_the_feature(self, ranking):
        with pytest.raises(cr.DataError, match="need a column 'text_match'"):
            ranking.rank_candidates(pd.DataFrame({"query": "query 0", "item": [-1, -2]}))

    def test_unusable_features_are_refused(self, log):
        with pytest.raises(cr.DataError, match="the feature 'text_match' must hold numbers"):
            cr.fit(log.assign(text_match="exact"), self.LAYOUT)
        with pytest.raises(cr.ConfigError, match=r"cannot take layout\.features"):
            cr.fit(log, self.LAYOUT, cr.PlackettLuce())
        with pytest.raises(cr.ConfigError, match="in both"):
            cr.Impressions(controls="price", features="Price")
