"""A block seen user by user."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import NO_USER, Block, ListBatch
from coarsenrank.likelihood.plackett_luce import (
    ListDerivatives,
    compute_derivatives,
    iterate_strengths,
)
from coarsenrank.numerics.arrays import Floats, Ints, Mask, find_distinct_keys, mark_duplicates

# So that a pair which only one user saw still has a score.
MIN_WEIGHT = 1e-9


class UserCells(NamedTuple):
    """A cell is what one voter saw of one pair.

    Attributes:
        entries, indices, counts: the entries that are in a cell, their cells, and their counts.
        voters, pairs: by cell.
    """

    entries: Ints
    indices: Ints
    counts: Floats
    voters: Ints
    pairs: Ints

    def sum_entries(self, values: Floats) -> Floats:
        """`values` are for `entries`."""
        return np.bincount(self.indices, values * self.counts)


class UserGroupedBlock:
    """Arrays run over voters, lists or entries.

    A voter is a user, or with `segments` (by pair of the group) a user within one segment. After
    those comes one voter for each list without a user.

    Attributes:
        voters: by list.
        has_user, repeats: by list. `repeats` is how often the voter gave it, whatever its weight.
        users: for each voter with a user, its index in the block.
        sizes: by voter, its user's lists in the whole log.
    """

    def __init__(self, block: Block, segments: Ints | None = None) -> None:
        self.block = block
        users = self.collect_lists(
            lambda batch: np.full(batch.list_count, NO_USER) if batch.users is None else batch.users
        )
        self.has_user = users != NO_USER
        sizes = np.empty(0) if block.user_sizes is None else block.user_sizes
        self.users, voters = np.arange(sizes.size), users[self.has_user]
        if segments is not None and segments[-1]:
            span = int(segments[-1]) + 1
            keys = voters.astype(np.int64) * span + self._find_segments(segments)[self.has_user]
            keys, voters = find_distinct_keys(keys)
            self.users = keys // span
        self.voters = self.users.size + np.cumsum(~self.has_user) - 1
        self.voters[self.has_user] = voters
        self.repeats = np.where(self.has_user, self.collect_lists(attrgetter("repeat_counts")), 1)
        self.sizes = np.append(sizes[self.users], np.ones(np.count_nonzero(~self.has_user)))

    def collect_lists(self, get_values: Callable[[ListBatch], Any]) -> Floats:
        return np.concatenate([np.empty(0, np.int8), *map(get_values, self.block.batches)])

    def sum_lists(self, by_list: Floats | float) -> Floats:
        """Return the sum over each voter's lists."""
        return np.bincount(self.voters, by_list * self.repeats, self.sizes.size)

    def find_voter_segments(self, segments: Ints) -> Ints:
        by_voter = np.zeros(self.sizes.size, np.intp)
        by_voter[self.voters] = self._find_segments(segments)
        return by_voter

    @cached_property
    def entry_pairs(self) -> Ints:
        """By entry, its pair's index in the block."""
        return np.concatenate([chunk.items.ravel() for chunk in self.block.iterate_chunks()])

    @cached_property
    def entry_lists(self) -> Ints:
        lists, start = [], 0
        for chunk in self.block.iterate_chunks():
            lists.append(np.tile(np.arange(start, start + chunk.list_count), chunk.length))
            start += chunk.list_count
        return np.concatenate(lists)

    def build_cells(self, counts: Floats | None = None) -> UserCells:
        """With `counts` by list, only the cells that are more than one impression of count 1."""
        keys = (self.voters * self.block.size)[self.entry_lists] + self.entry_pairs
        entries: Any = slice(None)
        if counts is not None:
            is_multiple = (self.has_user & (counts != 1))[self.entry_lists]
            entries = np.flatnonzero(mark_duplicates(keys) | is_multiple)
        keys, indices = find_distinct_keys(keys[entries])
        counts = (self.repeats if counts is None else counts)[self.entry_lists[entries]]
        return UserCells(entries, indices, counts, *np.divmod(keys, self.block.size))

    def compute_derivatives(self, scores: Floats, effects: ImpressionEffects) -> ListDerivatives:
        """Return the log likelihood by list and its derivatives by entry, for unit weights."""
        chunks = [
            compute_derivatives(*one) for one in iterate_strengths(self.block, scores, effects)
        ]
        columns = zip(*chunks, strict=True)
        return ListDerivatives(*(np.concatenate(parts, axis=None) for parts in columns))

    def sum_by_pair(self, pairs: Ints, *rows: Floats) -> Floats:
        """Return sums of shape (row_count, block size)."""
        return np.array([np.bincount(pairs, row, self.block.size) for row in rows], float)

    def scale_weights(self, by_voter: Floats) -> Block:
        batches = map(ListBatch.scale_weights, self.block.batches, self._split_lists(by_voter))
        return replace(self.block, batches=list(batches))

    def apply_weights(self, weights: Floats, reasons: Ints) -> Block:
        """`scale_weights`, with a record. A voter weighted twice keeps the stronger reason."""
        weights, block = weights.clip(min=MIN_WEIGHT), self.block
        earlier = 1.0 if block.user_weights is None else block.user_weights
        reasons = np.where(
            weights < earlier, reasons, 0 if block.weight_reasons is None else block.weight_reasons
        )
        scaled = self.scale_weights(weights)
        return replace(
            scaled, user_weights=weights * earlier, weight_reasons=reasons.astype(np.uint8)
        )

    def select_voters(self, is_selected: Mask) -> Block:
        lists = map(np.flatnonzero, self._split_lists(is_selected))
        batches = map(ListBatch.select_lists, self.block.batches, lists)
        return replace(self.block, batches=[batch for batch in batches if batch.list_count])

    def _find_segments(self, segments: Ints) -> Ints:
        return self.block.gather_values(segments)[self.collect_lists(lambda batch: batch.items[0])]

    def _split_lists(self, by_voter: Floats) -> list[Floats]:
        ends = np.cumsum([batch.list_count for batch in self.block.batches], dtype=np.intp)
        return np.split(by_voter[self.voters], ends)[:-1]
