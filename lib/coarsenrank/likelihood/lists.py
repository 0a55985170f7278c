"""The packed form of a log. An entry is one item in one list; a pair is one (segment, item)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints

# The temporary arrays for this many entries stay in the CPU cache.
CHUNK_ENTRIES = 131_072
NO_USER = -1
# Position p has the code p + 1. Code 0 is for lists whose positions are unknown.
NO_POSITION = 0


@dataclass(frozen=True)
class ListBatch:
    """Lists of one shape. Each column of a (length, list_count) array is one list, best first.

    Attributes:
        items: indices into the pairs of the enclosing block; before that exists, item codes.
        depth: how many ranks win a stage; the rest are an unordered tail. It equals `length` for
            a draw, and is 0 if nothing was chosen.
        tier_sizes: (depth, list_count). The size of the tied tier that starts at each rank, and
            0 inside a tier. None without ties.
        position_codes: where each item was displayed.
        values: (column_count, length, list_count). Numbers that were logged with each entry.
        counts: how many observations each list is. None means 1.
        weight_factors: what time decay and user weights multiply `counts` by. None means 1.
        users: each list's user, or NO_USER.
        row_counts: how often the log holds each list, whatever its weights. None means `counts`.
        covariates: (column_count, length, list_count). Numeric controls, then features. They are
            as logged until a group is built, and then standardized and centered in each list.
        covariate_means: (column_count, list_count). What that centering subtracted.
        category_codes: (column_count, length, list_count). Categorical controls.
        times: each list's time in seconds.
        days: each list's day in the log, once `times` are dropped. Only with positions.
        age_bins: each entry's age bin. None if no list mixes bins.
        funnel_depths: how many outcomes each entry reached; 1 for a click alone.
        incidence_factors: what multiplies `weights` in the incidence factor. None means 1.
        segments: each list's segment code, until `items` index pairs.
        side: for votes, 1 if each list's first item was on the left and −1 if on the right.
    """

    items: Ints
    depth: int
    tier_sizes: Ints | None = None
    position_codes: Ints | None = None
    values: Floats | None = None
    counts: Floats | None = None
    weight_factors: Floats | None = None
    users: Ints | None = None
    row_counts: Floats | None = None
    covariates: Floats | None = None
    covariate_means: Floats | None = None
    category_codes: Ints | None = None
    times: Floats | None = None
    days: Ints | None = None
    age_bins: Ints | None = None
    funnel_depths: Ints | None = None
    incidence_factors: Floats | None = None
    segments: Ints | None = None
    side: int = 0

    @property
    def length(self) -> int:
        return self.items.shape[0]

    @property
    def list_count(self) -> int:
        return self.items.shape[1]

    @property
    def has_preference(self) -> bool:
        return self.depth > 0 and self.length > 1

    @property
    def observations(self) -> Floats:
        return np.ones(self.list_count) if self.counts is None else self.counts

    @property
    def repeat_counts(self) -> Floats:
        return self.observations if self.row_counts is None else self.row_counts

    @property
    def is_weighted(self) -> bool:
        return self.counts is not None or self.weight_factors is not None

    @property
    def weights(self) -> Floats:
        """Each list's sample weight in the likelihood."""
        factors = self.weight_factors
        return self.observations if factors is None else self.observations * factors

    @property
    def win_share(self) -> float:
        """A draw among t items counts as 1/t of a win for each."""
        return 1 / self.length if self.depth == self.length else 1.0

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def scale_weights(self, factors: Floats) -> ListBatch:
        earlier = self.weight_factors
        return replace(self, weight_factors=factors if earlier is None else factors * earlier)

    def uncenter_covariates(self) -> ListBatch:
        """Return it with covariates that are comparable between lists."""
        if self.covariates is None or self.covariate_means is None:
            return self
        covariates = np.add(self.covariates, self.covariate_means[:, None], dtype=float)
        return replace(self, covariates=covariates, covariate_means=None)

    def select_lists(self, lists: slice | Ints) -> ListBatch:
        # Fancy indexing on the last axis would give a column-major result.
        selected: dict[str, Any] = {
            name: array[..., lists] if isinstance(lists, slice) else array.take(lists, axis=-1)
            for name, array in self.arrays.items()
        }
        return replace(self, **selected)

    def find_tier_starts(self) -> Ints:
        """Return each entry's tier's first rank index. The tail is one tier."""
        starts = np.minimum(np.arange(self.length), self.depth)[:, None].repeat(self.list_count, 1)
        if self.tier_sizes is not None:
            starts[: self.depth][self.tier_sizes == 0] = 0
            np.maximum.accumulate(starts, axis=0, out=starts)
        return starts


@dataclass(frozen=True)
class Block:
    """Batches over some of the pairs of one group of segments.

    Attributes:
        batches: the lists that hold a preference.
        pair_count: of the whole group.
        pair_indices: the group's index of each pair that the batches index. None if they index
            the group's pairs directly.
        user_keys: if set, `ListBatch.users` index it, and hold keys otherwise.
        user_sizes: by user, its lists with a preference in the whole log.
        user_weights, weight_reasons: by user and then by list without one, once they are judged.
        unchosen: the other lists, which have no choice or a single item. Their users stay keys.
    """

    batches: Sequence[ListBatch]
    pair_count: int
    pair_indices: Ints | None = None
    user_keys: Ints | None = None
    user_sizes: Floats | None = None
    user_weights: Floats | None = None
    weight_reasons: Ints | None = None
    unchosen: Sequence[ListBatch] = ()

    @classmethod
    def from_batches(
        cls, batches: Sequence[ListBatch], pair_count: int, pair_indices: Ints | None = None
    ) -> Block:
        preferences = [batch for batch in batches if batch.has_preference]
        unchosen = [batch for batch in batches if not batch.has_preference]
        return cls(preferences, pair_count, pair_indices, unchosen=unchosen)

    @property
    def all_batches(self) -> list[ListBatch]:
        return [*self.batches, *self.unchosen]

    @property
    def entry_count(self) -> int:
        return sum(batch.items.size for batch in self.batches)

    @property
    def size(self) -> int:
        """How many pairs the batches index."""
        return self.pair_count if self.pair_indices is None else self.pair_indices.size

    def gather_values(self, by_pair: Floats) -> Floats:
        """From the group's pairs to the block's."""
        return by_pair if self.pair_indices is None else by_pair[self.pair_indices]

    def to_group_indices(self, items: Ints) -> Ints:
        return items if self.pair_indices is None else self.pair_indices.take(items)

    def scatter_sums(self, sums: Floats) -> ScatterAddAccumulator:
        """From (row_count, size) sums over the block's pairs to sums over the group's."""
        if self.pair_indices is None:
            return ScatterAddAccumulator(self.pair_count, len(sums), sums)
        pending = [[self.pair_indices, *sums]]
        return ScatterAddAccumulator(self.pair_count, len(sums), None, pending, self.size)

    def sum_by_pair(
        self, row_count: int, get_rows: Callable[[ListBatch], Sequence[Floats | float]]
    ) -> ScatterAddAccumulator:
        """Sum the `row_count` values that `get_rows` gives for each entry of a chunk."""
        sums = ScatterAddAccumulator(self.size, row_count)
        for chunk in self.iterate_chunks():
            sums.add_values(chunk.items, *get_rows(chunk))
        return self.scatter_sums(sums.to_array())

    def map_batches(self, function: Callable[[ListBatch], ListBatch]) -> Block:
        return replace(self, batches=list(map(function, self.batches)))

    def map_all_batches(self, function: Callable[[ListBatch], ListBatch]) -> Block:
        return replace(self.map_batches(function), unchosen=list(map(function, self.unchosen)))

    def merge_unchosen(self) -> Block:
        """Return a block whose `batches` are all the lists, with user keys in place of indices."""
        block = self
        if (keys := self.user_keys) is not None:
            table = np.append(keys, NO_USER)
            block = self.map_batches(lambda batch: replace(batch, users=table[batch.users]))
        return Block(block.all_batches, self.pair_count, self.pair_indices)

    def scale_weights(self, by_pair: Floats) -> Block:
        """Multiply each list's weight by a factor that all the pairs of its segment share."""
        factors = self.gather_values(by_pair)
        return self.map_all_batches(lambda batch: batch.scale_weights(factors[batch.items[0]]))

    def iterate_chunks(self) -> Iterator[ListBatch]:
        """Yield the batches in cache-sized slices, in the dtypes that NumPy is fastest on."""
        for batch in self.batches:
            width = max(1, CHUNK_ENTRIES // batch.length)
            for start in range(0, batch.list_count, width):
                chunk = batch.select_lists(slice(start, start + width))
                covariates = None if chunk.covariates is None else chunk.covariates.astype(float)
                yield replace(chunk, items=chunk.items.astype(np.intp), covariates=covariates)
