"""A simulated search log with a long tail of queries, cached as Parquet.

A query's candidates and their true scores are hashes of its number, so chunks need no shared table.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtri

from benchmarks.performance import inputs
from coarsenrank.evaluation.simulate import build_numbered_labels, draw_zipf_indices
from coarsenrank.numerics.hashing import hash_integers

ITEM_COUNT, BRAND_COUNT, CANDIDATE_COUNT, PAGE_LENGTH = 200_000, 500, 14, 10
CHUNK_LISTS, DAY_COUNT, LAST_DAY = 100_000, 28, "2026-03-01"
PLAIN_COLUMNS = ["impression_id", "query", "item", "position", "clicked"]


def hash_to_normal(*keys):
    bits = np.uint64(0)
    for key in keys:
        bits = hash_integers(bits + np.atleast_1d(key).astype(np.uint64))
    return ndtri(((bits >> np.uint64(12)) + 0.5) / 2.0**52)


@dataclass(frozen=True)
class SearchLog:
    """Pages of ten results, of which 60% have a click. Its repr is the cache key.

    Attributes:
        has_features: adds users, times, two controls and purchases to the same pages.
        skew: "query" gives one query half of the pages, and "user" gives them to one user. With
            "singletons" each page has a distinct query.
    """

    list_count: int
    query_count: int
    has_features: bool = False
    seed: int = 2027
    skew: str | None = None

    def write_parquet(self):
        starts = range(0, self.list_count, CHUNK_LISTS)
        return inputs.write_cached(str(self), partial(map, self._simulate_chunk, starts))

    def write_catalogue(self):
        items = np.arange(ITEM_COUNT)
        columns = {
            "item": build_numbered_labels("item", items),
            "brand": build_numbered_labels("brand", items % BRAND_COUNT),
            "stars": 4 + 0.4 * hash_to_normal(self.seed, 1, items).round(1),
        }
        return inputs.write_cached(
            f"the catalogue of seed {self.seed}", lambda: [pa.table(columns)]
        )

    def _simulate_chunk(self, start):
        rng = np.random.default_rng([self.seed, start])
        count = min(CHUNK_LISTS, self.list_count - start)
        queries = draw_zipf_indices(rng, np.full(count, self.query_count + 10), 1.0)[:, None]
        # The first ten ranks are merged into the tail, so that no query has more than about 1%.
        queries = np.where(queries < 10, rng.integers(10, 1000, queries.shape), queries)
        is_skewed = rng.random(count) < 0.5
        if self.skew == "query":
            queries[is_skewed] = 0
        elif self.skew == "singletons":
            queries[:, 0] = start + np.arange(count)
        first_items = hash_integers(queries + self.seed).astype(np.uint32).astype(np.int64)
        items = (first_items + np.arange(CANDIDATE_COUNT) * (1 + first_items % 9973)) % ITEM_COUNT
        normal = partial(hash_to_normal, self.seed)
        scores = 0.3 * normal(1, items) + 0.3 * normal(2, items % BRAND_COUNT)
        scores += 0.35 * normal(3, items) + 0.6 * normal(4, queries, items)
        ranker_scores = scores + normal(5, queries, items) + rng.normal(0, 0.35, scores.shape)
        page = np.argsort(-ranker_scores, axis=1)[:, :PAGE_LENGTH]
        items, scores = np.take_along_axis(items, page, 1), np.take_along_axis(scores, page, 1)
        log_prices = (3 + 0.3 * normal(6, items) + rng.normal(0, 0.1, items.shape)).round(2)
        badges, positions = rng.random(items.shape) < 0.1, np.arange(1, PAGE_LENGTH + 1)
        utilities = scores - 0.7 * np.log(positions) - log_prices + 0.4 * badges
        utilities += rng.gumbel(size=items.shape)
        clicked = (utilities == utilities.max(axis=1)[:, None]) & (rng.random((count, 1)) < 0.6)
        purchased = clicked & (rng.random(items.shape) < expit(0.7 * normal(7, items) - 2.3))
        seconds = rng.integers(DAY_COUNT * 86_400, size=count).astype("timedelta64[s]")
        users = draw_zipf_indices(rng, np.full(count, self.list_count // 4), 0.3)
        by_list = {
            "impression_id": build_numbered_labels("page", rng.integers(2**60, size=count)),
            "query": build_numbered_labels("query", queries[:, 0]),
            "user_id": build_numbered_labels("user", users * ~(is_skewed & (self.skew == "user"))),
            "shown_at": pa.array(np.datetime64(LAST_DAY, "us") - seconds),
        }
        by_entry = {
            "item": build_numbered_labels("item", items.ravel()),
            "position": np.tile(positions.astype(np.int32), count),
            "clicked": clicked.ravel(),
            "purchased": purchased.ravel(),
            "log_price": log_prices.ravel(),
            "badge": badges.ravel(),
        }
        lists = np.arange(count).repeat(PAGE_LENGTH)
        table = pa.table({name: column.take(lists) for name, column in by_list.items()} | by_entry)
        return table if self.has_features else table.select(PLAIN_COLUMNS)


def build_search_log(scale, list_count=2_000_000, query_count=4_000_000, **options):
    """The defaults give 20M rows."""
    counts = (inputs.scale_count(count, scale) for count in (list_count, query_count))
    return SearchLog(*counts, **options)
