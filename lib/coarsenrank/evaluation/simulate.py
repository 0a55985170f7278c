"""Seeded simulation of preference logs with known true scores.

Published results depend on these tables, so the order of the random draws must not change.
"""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import ConfigError
from coarsenrank.numerics.arrays import Floats, Ints, Mask

ROWS_PER_CHUNK = 1_000_000
PROMOTED_ITEM_COUNT = 10
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Attack:
    """Adversarial users in a `Simulation`.

    Attributes:
        tactic: "random" chooses uniformly, "reversing" negates the utilities, and "promoting"
            inserts and chooses one of the ten worst items.
        share: the share of all lists that come from the attackers.
        accounts: the number of attackers.
        disguise: the share of their lists that they answer honestly.
    """

    tactic: Literal["random", "reversing", "promoting"] = "reversing"
    share: float = 0.3
    accounts: int = 20
    disguise: float = 0.0

    def __post_init__(self) -> None:
        check_minimum(self, 1, "accounts")
        check_probabilities(self, "share", "disguise")


@dataclass(frozen=True)
class Simulation:
    """A log of choices drawn from the Plackett-Luce model. Equal fields give identical tables.

    >>> simulation = Simulation(form="pairs", lists=1000, items=20)
    >>> log, truth = simulation.table(), simulation.truth()

    Attributes:
        form: the layout of the log.
        lists: the number of result pages, pairs or rankings, before `repeats`.
        items: items per query.
        length: items per list. Pairs ignore it.
        queries: the number of segments. With more than one the log has a `query` column.
        users: the number of honest users, whose activity follows Zipf's law. With 0 the log has no
            `user_id` column.
        anonymous: the share of honest lists that are logged under one shared user id.
        repeats: how often each list is logged, with the same user and the same choices.
        spread: the standard deviation of the true scores.
        popularity: the Zipf exponent of the items' impression counts; 0 is uniform.
        clusters: the number of groups of items that are compared mostly within the group.
        mixing: the share of lists that are drawn across clusters.
        neighbours: if positive, each list is drawn from this many items of adjacent true rank.
        position_bias: an impression's strength is multiplied by `position ** -position_bias`.
        click_rate: the share of result pages with a click.
        purchase_rate: the share of clicked pages with a purchase and a click on a second item.
        days, last_day: the length and the last day (UTC) of the period that `shown_at` covers.
    """

    form: Literal["impressions", "pairs", "rankings"] = "impressions"
    lists: int = 100_000
    items: int = 200
    length: int = 10
    queries: int = 1
    users: int = 5_000
    anonymous: float = 0.0
    repeats: int = 1
    spread: float = 1.0
    popularity: float = 1.0
    clusters: int = 1
    mixing: float = 0.01
    neighbours: int = 0
    position_bias: float = 0.7
    click_rate: float = 0.8
    purchase_rate: float = 0.1
    days: int = 28
    last_day: str = "2026-03-01"
    attack: Attack | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_minimum(self, 2, "length")
        check_minimum(self, 1, "lists", "queries", "repeats", "clusters", "days")
        check_minimum(self, 0, "users", "spread", "popularity", "neighbours", "seed")
        check_probabilities(self, "anonymous", "mixing", "click_rate", "purchase_rate")
        if min(self.neighbours or self.items, self.items // self.clusters) < self._list_length:
            raise ConfigError(
                f"items // clusters ({self.items // self.clusters}) and a nonzero neighbours "
                f"({self.neighbours}) must be at least the list length ({self._list_length})"
            )
        parse_end_time(self.last_day)

    def table(self) -> pa.Table:
        """Generate the whole log in memory."""
        return pa.concat_tables(self.generate_chunks())

    def generate_chunks(self) -> Iterator[pa.Table]:
        """Generate the log in tables of about a million rows, which bounds the memory used."""
        chunk_size = max(1, ROWS_PER_CHUNK // (self._list_length * self.repeats))
        for start in range(0, self.lists, chunk_size):
            yield self._generate_chunk(start, min(chunk_size, self.lists - start))

    def truth(self) -> pd.DataFrame:
        """Return each item's true score, centered within its query."""
        queries, items = np.indices(self._scores.shape).reshape(2, -1)
        columns = {"item": self._item_labels.take(items), "score": self._scores.ravel()}
        return pa.table(self._build_query_column(queries) | columns).to_pandas()

    def position_effects(self) -> Floats:
        """Return the true log effect of each position, starting at the top."""
        bias = self.position_bias if self.form == "impressions" else 0.0
        return -bias * np.log(np.arange(1, self._list_length + 1))

    @property
    def _list_length(self) -> int:
        return 2 if self.form == "pairs" else self.length

    @cached_property
    def _scores(self) -> Floats:
        scores = np.random.default_rng(self.seed).normal(0, self.spread, (self.queries, self.items))
        return scores - scores.mean(axis=1, keepdims=True)

    @cached_property
    def _items_by_ascending_score(self) -> Ints:
        return np.argsort(self._scores, axis=1)

    @cached_property
    def _item_labels(self) -> pa.Array:
        return build_numbered_labels("item", np.arange(self.items))

    def _generate_chunk(self, start: int, list_count: int) -> pa.Table:
        rng = np.random.default_rng([self.seed, 1, start])
        queries = draw_zipf_indices(rng, np.full(list_count, self.queries), 0.5)
        items = self._draw_items(rng, queries)
        users, is_corrupted = self._draw_users(rng, list_count)
        utilities = self._scores[queries[:, None], items] + self.position_effects()
        if self.attack:
            corrupted_lists = np.flatnonzero(is_corrupted)
            self._apply_attack(rng, self.attack, corrupted_lists, queries, items, utilities)
        # Sorting by utility plus Gumbel noise draws a whole Plackett-Luce ranking at once.
        orders = np.argsort(-utilities - rng.gumbel(size=items.shape), axis=1)
        click_counts = self._draw_click_counts(rng, list_count)

        repeated = np.repeat(np.arange(list_count), self.repeats)
        list_ids = start * self.repeats + np.arange(len(repeated))
        columns = self._build_item_columns(
            list_ids, items[repeated], orders[repeated], click_counts[repeated]
        )
        list_columns = self._build_query_column(queries)
        if self.users:
            list_columns["user_id"] = build_numbered_labels("user", users)
        list_columns["shown_at"] = self._draw_times(rng, list_count)
        row_lists = repeated if self.form == "pairs" else np.repeat(repeated, self._list_length)
        columns |= {name: values.take(row_lists) for name, values in list_columns.items()}
        return pa.table(columns)

    def _draw_items(self, rng: np.random.Generator, queries: Ints) -> Ints:
        """Return item indices of shape (list_count, list_length), in display order."""
        list_count, length = len(queries), self._list_length
        if self.neighbours:
            window = min(self.neighbours, self.items)
            starts = rng.integers(self.items - window + 1, size=(list_count, 1))
            ranks = starts + _draw_distinct_indices(rng, np.full(list_count, window), length, 0.0)
            items = self._items_by_ascending_score[queries[:, None], ranks]
        else:
            # Item i belongs to cluster i % clusters.
            is_mixed = rng.random(list_count) < self.mixing
            strides = np.where(is_mixed, 1, self.clusters)
            clusters = rng.integers(strides)
            cluster_sizes = (self.items - clusters + strides - 1) // strides
            members = _draw_distinct_indices(rng, cluster_sizes, length, self.popularity)
            items = clusters[:, None] + strides[:, None] * members
        # The logging policy tends to display better items higher, which confounds the two effects.
        policy_scores = 0.5 * self._scores[queries[:, None], items] + rng.normal(size=items.shape)
        return np.take_along_axis(items, np.argsort(-policy_scores, axis=1), axis=1)

    def _draw_users(self, rng: np.random.Generator, list_count: int) -> tuple[Ints, Mask]:
        """Return each list's user (0 is the shared id), and whether the attack corrupts it."""
        users = 1 + draw_zipf_indices(rng, np.full(list_count, max(self.users, 1)), 0.5)
        users[rng.random(list_count) < self.anonymous] = 0
        if self.attack is None:
            return users, np.zeros(list_count, bool)
        is_attacker = rng.random(list_count) < self.attack.share
        attackers = rng.integers(self.attack.accounts, size=is_attacker.sum())
        users[is_attacker] = self.users + 1 + attackers
        return users, is_attacker & (rng.random(list_count) >= self.attack.disguise)

    def _apply_attack(
        self,
        rng: np.random.Generator,
        attack: Attack,
        lists: Ints,
        queries: Ints,
        items: Ints,
        utilities: Floats,
    ) -> None:
        """Modify the rows `lists` of `items` and `utilities` in place."""
        if attack.tactic == "random":
            utilities[lists] = 0.0
        elif attack.tactic == "reversing":
            utilities[lists] *= -1
        else:
            ranks = rng.integers(min(PROMOTED_ITEM_COUNT, self.items // 2), size=len(lists))
            targets = self._items_by_ascending_score[queries[lists], ranks]
            is_target = items[lists] == targets[:, None]
            random_indices = rng.integers(self._list_length, size=len(lists))
            indices = np.where(is_target.any(axis=1), is_target.argmax(axis=1), random_indices)
            items[lists, indices] = targets
            utilities[lists, indices] = np.inf

    def _draw_click_counts(self, rng: np.random.Generator, list_count: int) -> Ints:
        """Return 0, 1 or 2 per list. With 2 clicks, the preferred item is also purchased."""
        clicked, purchased = rng.random((2, list_count)) < [[self.click_rate], [self.purchase_rate]]
        return clicked * (1 + purchased)

    def _draw_times(self, rng: np.random.Generator, list_count: int) -> pa.Array:
        seconds_before_end = rng.integers(1, self.days * SECONDS_PER_DAY, size=list_count)
        return build_timestamps(self.last_day, seconds_before_end)

    def _build_query_column(self, queries: Ints) -> dict[str, pa.Array]:
        return {"query": build_numbered_labels("query", queries)} if self.queries > 1 else {}

    def _build_item_columns(
        self, list_ids: Ints, items: Ints, orders: Ints, click_counts: Ints
    ) -> dict[str, pa.Array]:
        """`orders` holds each list's indices into its row of `items`, most preferred first."""
        labels, length = self._item_labels, self._list_length
        if self.form == "pairs":
            winners, losers = np.take_along_axis(items, orders, axis=1).T
            return {"winner": labels.take(winners), "loser": labels.take(losers)}
        list_ids, item_column = np.repeat(list_ids, length), labels.take(items.ravel())
        ranks = 1 + np.argsort(orders, axis=1).astype(np.int32)
        if self.form == "rankings":
            return {"ranking_id": list_ids, "item": item_column, "rank": ranks.ravel()}
        return {
            "impression_id": list_ids,
            "item": item_column,
            "position": np.tile(np.arange(1, length + 1, dtype=np.int32), len(items)),
            "clicked": (ranks <= click_counts[:, None]).ravel(),
            "purchased": (ranks < click_counts[:, None]).ravel(),
        }


def parse_end_time(last_day: str) -> np.datetime64:
    """Return the midnight that ends `last_day`."""
    try:
        return np.datetime64(datetime.date.fromisoformat(last_day), "us") + np.timedelta64(1, "D")
    except ValueError:
        raise ConfigError(f"last_day must be a date such as 2026-03-01, not {last_day!r}") from None


def build_timestamps(last_day: str, seconds_before_end: np.ndarray) -> pa.Array:
    times = parse_end_time(last_day) - seconds_before_end.astype("timedelta64[s]")
    return pa.array(times, pa.timestamp("us", tz="UTC"))


def draw_zipf_indices(rng: np.random.Generator, sizes: Ints, exponent: float) -> Ints:
    """Draw an index i below each of `sizes`, with probability roughly ∝ (i + 1) ** -exponent."""
    # Inverse transform sampling of the continuous power law on [1, size + 1).
    uniform, power = rng.random(sizes.shape), 1 - exponent
    if power == 0:
        samples = (sizes + 1.0) ** uniform
    else:
        samples = (1 + uniform * ((sizes + 1.0) ** power - 1)) ** (1 / power)
    return np.minimum(samples.astype(np.int64), sizes) - 1


def _draw_distinct_indices(
    rng: np.random.Generator, sizes: Ints, count: int, exponent: float
) -> Ints:
    """Draw `count` Zipf indices below each size. A duplicate moves to the next free index."""
    draws = np.sort(
        draw_zipf_indices(rng, np.repeat(sizes[:, None], count, axis=1), exponent), axis=1
    )
    offsets = np.arange(count)
    running_maximum = np.maximum.accumulate(draws - offsets, axis=1)
    return np.minimum(running_maximum, sizes[:, None] - count) + offsets


def build_numbered_labels(prefix: str, indices: Ints) -> pa.Array:
    """Return the labels `<prefix>-<index>`."""
    return pc.binary_join_element_wise(prefix, pa.array(indices).cast(pa.string()), "-")


def check_minimum(parameters: object, minimum: int, *names: str) -> None:
    for name in names:
        if not minimum <= (value := getattr(parameters, name)) < np.inf:
            raise ConfigError(f"{name} must be at least {minimum}, not {value}")


def check_probabilities(parameters: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(parameters, name)) <= 1:
            raise ConfigError(f"{name} must be between 0 and 1, not {value}")
