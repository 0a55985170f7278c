"""A simulated e-commerce search log that exercises every term of the default model.

Published results depend on these tables, so the order of the random draws must not change.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from coarsenrank.evaluation.simulate import (
    ROWS_PER_CHUNK,
    SECONDS_PER_DAY,
    build_numbered_labels,
    build_timestamps,
    check_minimum,
    check_probabilities,
    draw_zipf_indices,
    parse_end_time,
)
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.layouts import Impressions
from coarsenrank.numerics.arrays import Floats, Ints

# Product i and query i have the category NOUNS[i % len(NOUNS)].
NOUNS = ("boots", "tea", "lamp", "kettle", "rug", "jacket", "mug", "desk", "blanket", "backpack")
STYLES = ("classic", "travel", "winter", "large", "organic", "compact", "vintage", "garden")
BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Oak", "Rowan", "Willow")
DEVICES, POSITION_BIAS_BY_DEVICE = ("desktop", "phone"), np.array([0.5, 0.9])
CANDIDATES_PER_QUERY, PAGE_SIZE = 24, 10
DISCOUNT_PROBABILITY, DISCOUNT_FACTOR = 0.15, 0.7
BADGE_PROBABILITY, CLICK_PROBABILITY = 0.1, 0.6
BOT_COUNT = 5
NOVELTY_HALF_LIFE_DAYS = 3


class _ProductParameters(NamedTuple):
    """Arrays by product. `final_ages` are days at the log's end; negative if not yet launched."""

    brands: Ints
    stars: Floats
    item_effects: Floats
    prices: Floats
    conversion_rates: Floats
    final_ages: Floats


@dataclass(frozen=True)
class Shop:
    """A search log with long-tailed queries, a noisy logging policy, discounts, launches and bots.

    >>> shop = Shop(lists=5000)
    >>> ranking = cr.fit(shop.table(), shop.layout(), catalogue=shop.catalogue())

    Attributes:
        lists, items, queries, users: the numbers of result pages, products, queries and humans.
        price_effect, badge_effect: the coefficients of `log_price` and `badge`, in log odds.
        novelty: the age effect at launch, which halves every three days.
        conversion_spread: the standard deviation of the products' log odds of purchase per click.
        bot_share: the share of pages from five bots, which click uniformly and never purchase.
        days, last_day: the length and the last day (UTC) of the period that `shown_at` covers.
    """

    lists: int = 100_000
    items: int = 1200
    queries: int = 80
    users: int = 20_000
    price_effect: float = -1.5
    badge_effect: float = 0.4
    novelty: float = 0.8
    conversion_spread: float = 0.7
    bot_share: float = 0.05
    days: int = 28
    last_day: str = "2026-03-01"
    seed: int = 0

    def __post_init__(self) -> None:
        check_minimum(self, 1, "lists", "queries", "users", "days")
        check_minimum(self, CANDIDATES_PER_QUERY * len(NOUNS), "items")
        check_minimum(self, 0, "conversion_spread", "seed")
        check_probabilities(self, "bot_share")
        parse_end_time(self.last_day)

    def layout(self) -> Impressions:
        """Return the layout of `table()`, with all its covariates."""
        return Impressions(
            segment="query", time="shown_at", controls=("log_price", "badge"), position_by="device"
        )

    def catalogue(self) -> Catalogue:
        """Return `products()` as a catalogue, with all its attributes."""
        return Catalogue(
            self.products(), attributes=("brand", "stars"), title="name", date="launched"
        )

    def products(self) -> pd.DataFrame:
        """Return one row per product: item, name, brand, stars and launched."""
        products, indices = self._products, np.arange(self.items)
        brands = pd.Series(np.take(BRANDS, products.brands))
        categories = np.take(NOUNS, indices % len(NOUNS))
        model_numbers = (indices // len(NOUNS) + 1).astype(str)
        return pd.DataFrame(
            {
                "item": build_numbered_labels("item", indices).to_pandas(),
                "name": brands + " " + categories + " " + model_numbers,
                "brand": brands,
                "stars": products.stars,
                "launched": self._to_timestamps(products.final_ages).to_pandas(),
            }
        )

    def table(self) -> pa.Table:
        """Generate the whole log in memory."""
        return pa.concat_tables(self.generate_chunks())

    def generate_chunks(self) -> Iterator[pa.Table]:
        """Generate the log in tables of about a million rows, which bounds the memory used."""
        chunk_size = ROWS_PER_CHUNK // PAGE_SIZE
        for start in range(0, self.lists, chunk_size):
            yield self._generate_chunk(start, min(chunk_size, self.lists - start))

    def truth(self) -> pd.DataFrame:
        """Return the true scores at the log's end and at equal prices, centered within each query.

        `click_score` is for clicks per impression, and `score` for purchases per impression.
        """
        (items, scores, _), products = self._candidates, self._products
        click_scores = scores + self._compute_age_effects(products.final_ages[items])
        purchase_scores = click_scores + np.log(products.conversion_rates[items])
        return pd.DataFrame(
            {
                "query": np.repeat(self._query_labels.to_pylist(), CANDIDATES_PER_QUERY),
                "item": build_numbered_labels("item", items.ravel()).to_pandas(),
                "score": _center_rows(purchase_scores).ravel(),
                "click_score": _center_rows(click_scores).ravel(),
            }
        )

    @cached_property
    def _products(self) -> _ProductParameters:
        rng, count = np.random.default_rng([self.seed, 0]), self.items
        brands, stars = rng.integers(len(BRANDS), size=count), rng.uniform(2.5, 5, count).round(1)
        effects = rng.normal(0, 0.4, len(BRANDS))[brands] + 0.5 * stars + rng.normal(0, 0.4, count)
        prices = np.exp(rng.normal(3, 0.3, count) + 0.2 * effects)
        conversion_rates = expit(rng.normal(-2.3, self.conversion_spread, count))
        is_new = rng.random(count) < 0.2
        ages = self.days * np.where(is_new, rng.uniform(-0.2, 1, count), rng.uniform(1, 12, count))
        return _ProductParameters(brands, stars, effects, prices, conversion_rates, ages)

    @cached_property
    def _query_labels(self) -> pa.Array:
        styles = [f"{style} " for style in STYLES]
        sizes = (f"size {size} " for size in range(1, self.queries // len(NOUNS) + 1))
        labels = [prefix + category for prefix in ("", *styles, *sizes) for category in NOUNS]
        return pa.array(labels[: self.queries])

    @cached_property
    def _candidates(self) -> tuple[Ints, Floats, Floats]:
        """Products, true scores and the logging policy's scores, by query and candidate."""
        rng, category_count = np.random.default_rng([self.seed, 1]), len(NOUNS)
        members = [
            rng.choice(self.items // category_count, CANDIDATES_PER_QUERY, replace=False)
            for _ in range(self.queries)
        ]
        categories = np.arange(self.queries)[:, None] % category_count
        items = np.array(members) * category_count + categories
        scores = self._products.item_effects[items] + rng.normal(0, 0.4, items.shape)
        return items, scores, scores + rng.normal(size=items.shape)

    def _generate_chunk(self, start: int, list_count: int) -> pa.Table:
        rng, products = np.random.default_rng([self.seed, 2, start]), self._products
        queries = draw_zipf_indices(rng, np.full(list_count, self.queries), 1.2)
        days_before_end = rng.uniform(0, self.days, list_count)

        # The logging policy displays the launched candidates with the highest noisy scores.
        items, scores, policy_scores = (array[queries] for array in self._candidates)
        ages = products.final_ages[items] - days_before_end[:, None]
        sort_keys = np.where(ages < 0, np.inf, rng.normal(0, 0.7, items.shape) - policy_scores)
        top = np.argsort(sort_keys)[:, :PAGE_SIZE]
        items, scores, ages = (np.take_along_axis(array, top, 1) for array in (items, scores, ages))

        is_discounted = rng.random(items.shape) < DISCOUNT_PROBABILITY
        prices = (products.prices[items] * np.where(is_discounted, DISCOUNT_FACTOR, 1)).round(2)
        has_badge = rng.random(items.shape) < BADGE_PROBABILITY
        devices = rng.integers(len(DEVICES), size=list_count)
        utilities = (
            scores
            + self._compute_age_effects(ages)
            + self.price_effect * np.log(prices)
            + self.badge_effect * has_badge
            - POSITION_BIAS_BY_DEVICE[devices, None] * np.log(np.arange(1, PAGE_SIZE + 1))
        )

        is_bot = rng.random(list_count) < self.bot_share
        choices = (utilities * ~is_bot[:, None] + rng.gumbel(size=items.shape)).argmax(axis=1)
        has_click = is_bot | (rng.random(list_count) < CLICK_PROBABILITY)
        is_clicked = (np.arange(PAGE_SIZE) == choices[:, None]) & has_click[:, None]
        is_converted = rng.random(items.shape) < products.conversion_rates[items]
        users = np.where(
            is_bot,
            self.users + rng.integers(BOT_COUNT, size=list_count),
            draw_zipf_indices(rng, np.full(list_count, self.users), 0.3),
        )
        row_lists = np.repeat(np.arange(list_count), PAGE_SIZE)
        return pa.table(
            {
                "impression_id": start + row_lists,
                "user_id": build_numbered_labels("user", users).take(row_lists),
                "shown_at": self._to_timestamps(days_before_end).take(row_lists),
                "query": self._query_labels.take(queries[row_lists]),
                "device": pa.array(DEVICES).take(devices[row_lists]),
                "item": build_numbered_labels("item", np.arange(self.items)).take(items.ravel()),
                "position": np.tile(np.arange(1, PAGE_SIZE + 1, dtype=np.int32), list_count),
                "log_price": np.log(prices).ravel(),
                "badge": has_badge.ravel(),
                "clicked": is_clicked.ravel(),
                "purchased": (is_clicked & is_converted & ~is_bot[:, None]).ravel(),
            }
        )

    def _compute_age_effects(self, age_days: Floats) -> Floats:
        return self.novelty * 0.5 ** (age_days.clip(min=0) / NOVELTY_HALF_LIFE_DAYS)

    def _to_timestamps(self, days_before_end: Floats) -> pa.Array:
        return build_timestamps(self.last_day, np.ceil(days_before_end * SECONDS_PER_DAY))


def _center_rows(values: Floats) -> Floats:
    return values - values.mean(axis=1, keepdims=True)
