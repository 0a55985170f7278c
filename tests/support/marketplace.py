"""A seeded search shop whose expected clicks and purchases are known exactly.

A result page is one column. A user scrolls to position `k` with probability `k ** -scroll_decay`,
clicks each examined item independently, and may exit after a click. The site's ranker sees the true
relevance through noise, part of which is drawn again each day.

    shop = SearchShop(seed=1, ranker_skill=0.5)
    log = shop.simulate_log(range(10))
    shop.compute_lift([10], policy)["clicks"]  # 0.05 is 5% more than under the site's order

A policy takes the table from `list_candidates` and returns one score per row, higher being better.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

FIRST_DAY = pd.Timestamp("2025-09-01")
SECONDS_PER_DAY = 86_400


@dataclass
class SearchShop:
    seed: int = 0
    query_count: int = 200
    item_count: int = 400
    candidate_count: int = 12  # per query
    page_size: int = 12
    daily_page_count: int = 1000
    user_count: int = 3000
    ranker_skill: float = 0.5  # correlation of the site's score with the true relevance
    daily_noise_share: float = 0.15  # of the variance of the ranker's error; 0 fixes the order
    scroll_decay: float = 0.8
    exit_probability: float = 0.0  # after each click; 0 gives the position-based click model
    click_intercept: float = -2.4
    price_elasticity: float = -1.0  # log odds of a click per unit of log price change
    promotion_days: int = 4  # how long a price lasts

    def __post_init__(self):
        random = self._create_generator("catalogue")
        shape = (self.query_count, self.candidate_count)
        traffic = 1 / np.arange(1, self.query_count + 1)
        self.query_shares = traffic / traffic.sum()
        self.items = np.array(
            [random.choice(self.item_count, shape[1], replace=False) for _ in range(shape[0])]
        )
        self.item_effects = random.normal(scale=0.6, size=self.item_count)
        self.relevance = self.item_effects[self.items] + random.normal(scale=0.8, size=shape)
        self.persistent_noise = random.normal(size=shape)
        self.conversion_rates = random.beta(3, 15, size=self.item_count)
        self.log_list_prices = np.log(random.uniform(5, 120, size=self.item_count))
        self.examination = np.arange(1.0, self.page_size + 1) ** -self.scroll_decay

    def list_candidates(self, day):
        """One row per query and candidate, in the site's order. `true_*` columns are the truth."""
        daily_noise = self._create_generator("ranker", day).normal(size=self.items.shape)
        noise = (
            np.sqrt(1 - self.daily_noise_share) * self.persistent_noise
            + np.sqrt(self.daily_noise_share) * daily_noise
        )
        site_scores = self.ranker_skill * self.relevance + np.sqrt(1 - self.ranker_skill**2) * noise
        prices = self._create_generator("prices", day // self.promotion_days)
        log_price_changes = np.log(prices.choice([0.7, 0.85, 1, 1, 1, 1.2], size=self.item_count))

        order = np.argsort(-site_scores, axis=1)
        items, relevance, site_scores = (
            np.take_along_axis(values, order, axis=1).ravel()
            for values in (self.items, self.relevance, site_scores)
        )
        click_probabilities = expit(
            self.click_intercept + relevance + self.price_elasticity * log_price_changes[items]
        )
        queries, indices = np.divmod(np.arange(len(items)), self.candidate_count)
        return pd.DataFrame(
            {
                "query": [f"query {query}" for query in queries],
                "item": items,
                "position": indices + 1,
                "site_score": site_scores,
                "log_price": (self.log_list_prices + log_price_changes)[items],
                "true_relevance": relevance,
                "true_click_probability": click_probabilities,
                "true_purchase_probability": click_probabilities * self.conversion_rates[items],
            }
        )

    def simulate_log(self, days, policy=None, *, shuffled_share=0.0):
        """One row per displayed item. `shuffled_share` of the pages are in a random order."""
        logs = [self._simulate_day(day, policy, shuffled_share) for day in days]
        return pd.concat(logs, ignore_index=True)

    def compute_expected_outcomes(self, day, policy=None):
        """One row per query: its `share` of pages, and its `clicks` and `purchases` per page."""
        candidates = self.list_candidates(day)
        rows = self._build_pages(candidates, policy)
        attraction = candidates["true_click_probability"].to_numpy()[rows]
        continuation = np.cumprod(1 - self.exit_probability * attraction, axis=1)
        clicks = self.examination * attraction
        clicks[:, 1:] *= continuation[:, :-1]
        purchases = clicks * self.conversion_rates[candidates["item"].to_numpy()[rows]]
        return pd.DataFrame(
            {
                "query": candidates["query"].to_numpy()[rows[:, 0]],
                "share": self.query_shares,
                "clicks": clicks.sum(axis=1),
                "purchases": purchases.sum(axis=1),
            }
        )

    def compute_lift(self, days, policy):
        """The relative gain over the site's order. The tail is the rarest third of the traffic."""
        is_tail = np.cumsum(self.query_shares) > 2 / 3

        def sum_outcomes(served_policy):
            table = pd.concat(self.compute_expected_outcomes(day, served_policy) for day in days)
            totals = table[["clicks", "purchases"]].mul(table["share"], axis=0)
            tail_clicks = totals["clicks"][is_tail[totals.index]].sum()
            return pd.Series({**totals.sum(), "tail_clicks": tail_clicks})

        return (sum_outcomes(policy) / sum_outcomes(None) - 1).to_dict()

    def _create_generator(self, stream, index=0):
        return np.random.default_rng([self.seed, index, *stream.encode()])

    def _build_pages(self, candidates, policy):
        """Row numbers in `candidates`, of shape (query, position). Ties keep the site's order."""
        scores = -candidates["position"] if policy is None else policy(candidates)
        scores = np.asarray(scores, dtype=float).reshape(self.items.shape)
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.page_size]
        return order + self.candidate_count * np.arange(self.query_count)[:, None]

    def _simulate_day(self, day, policy, shuffled_share):
        random = self._create_generator("traffic", day)
        page_count = self.daily_page_count
        candidates = self.list_candidates(day)
        queries = random.choice(self.query_count, size=page_count, p=self.query_shares)
        rows = self._build_pages(candidates, policy)[queries]
        is_shuffled = random.random(page_count) < shuffled_share
        rows[is_shuffled] = random.permuted(rows[is_shuffled], axis=1)

        log = candidates.iloc[rows.ravel()].reset_index(drop=True)
        is_viewed = random.random((page_count, 1)) < self.examination
        attraction = log["true_click_probability"].to_numpy().reshape(rows.shape)
        is_clicked = is_viewed & (random.random(rows.shape) < attraction)
        is_exit = is_clicked & (random.random(rows.shape) < self.exit_probability)
        is_viewed[:, 1:] &= ~np.logical_or.accumulate(is_exit, axis=1)[:, :-1]
        is_clicked &= is_viewed
        is_converted = random.random(len(log)) < self.conversion_rates[log["item"]]

        page = np.repeat(np.arange(page_count), self.page_size)
        seconds = day * SECONDS_PER_DAY + random.integers(SECONDS_PER_DAY, size=page_count)
        return log.assign(
            impression_id=day * page_count + page,
            user_id=random.integers(self.user_count, size=page_count)[page],
            timestamp=FIRST_DAY + pd.to_timedelta(seconds[page], unit="s"),
            position=np.tile(np.arange(1, self.page_size + 1), page_count),
            viewed=is_viewed.ravel(),
            clicked=is_clicked.ravel(),
            purchased=is_clicked.ravel() & is_converted,
        )
