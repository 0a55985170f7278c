"""Who saw each pair, where, and with which covariates.

A user counts once, however often it looks. Exposure counts lists with and without a click, since a
covariate that followed the clicks would explain them by themselves.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coarsenrank.inputs.values import factorize
from coarsenrank.likelihood.lists import NO_POSITION, NO_USER, Block, ListBatch
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import (
    TINY,
    Floats,
    Ints,
    Mask,
    find_distinct_keys,
    mark_duplicates,
)
from coarsenrank.preprocessing.users import fill_users

POSITION_ROW_COUNT = 4


class ExposureStatistics(NamedTuple):
    """By pair.

    Attributes:
        user_counts: the weighted users that saw the pair.
        covariate_means: (column_count, pair_count), of the numeric controls and the features.
        sample_sizes: how many independent impressions the two moments rest on.
        mean_log_positions, log_position_variances: NaN if it had no position.
    """

    user_counts: Floats
    covariate_means: Floats
    sample_sizes: Floats | None = None
    mean_log_positions: Floats | None = None
    log_position_variances: Floats | None = None


class ExposureCounter(NamedTuple):
    """What to sum for the pairs of one group.

    Attributes:
        log_positions: by position code; None if positions are nobody's opinion, as in votes.
        last_days: by pair, the last day whose positions count. A site that serves this ranking
            moves an item in response to its clicks, so it is the day of the first.
        is_compared: by pair. Only the others take their positions from lists without a choice.
    """

    covariate_count: int
    log_positions: Floats | None
    last_days: Ints | None
    is_compared: Mask

    def sum_block(self, block: Block) -> ScatterAddAccumulator:
        """A user who saw a pair n times counts 1/n on each, and 1/n² toward its mean position.

        Each user's impressions of a pair must be in one block.
        """
        row_count = 1 + self.covariate_count + POSITION_ROW_COUNT * (self.log_positions is not None)
        sums = ScatterAddAccumulator(block.size, row_count)
        chunks = list(block.merge_unchosen().iterate_chunks())
        for chunk, shares in zip(chunks, _compute_shares(chunks, block.size), strict=True):
            rows = [weights := chunk.weights * shares]
            if self.covariate_count:
                rows += list(weights * chunk.uncenter_covariates().covariates)
            if self.log_positions is not None:
                rows += self._list_position_rows(chunk, block.to_group_indices(chunk.items), shares)
            sums.add_values(chunk.items, *rows)
        return block.scatter_sums(sums.to_array())

    def compute_statistics(self, sums: Floats) -> ExposureStatistics:
        user_counts, (covariates, positions) = sums[0], np.split(sums[1:], [self.covariate_count])
        statistics = user_counts, covariates / (user_counts + TINY)
        if self.log_positions is None:
            return ExposureStatistics(*statistics)
        means, mean_squares = positions[2:] / np.where(positions[1] > 0, positions[1], np.nan)
        variances = (mean_squares - means**2).clip(min=0)
        return ExposureStatistics(*statistics, positions[0].copy(), means, variances)

    def _list_position_rows(
        self, chunk: ListBatch, pairs: Ints, shares: Floats | float
    ) -> list[Floats]:
        codes = NO_POSITION if chunk.position_codes is None else chunk.position_codes
        counted, logs = shares * (codes != NO_POSITION), np.asarray(self.log_positions)[codes]
        if not chunk.has_preference:  # such lists are free to make
            counted = counted * ~self.is_compared[pairs]
        weights = chunk.weights * counted**2
        if self.last_days is not None and chunk.days is not None:
            weights = weights * (chunk.days <= self.last_days[pairs])
        return [chunk.observations * counted, weights, weights * logs, weights * logs**2]


def _compute_shares(chunks: list[ListBatch], pair_count: int) -> Iterator[Floats | float]:
    """Yield, for each chunk, 1 / the number of times that each entry's user saw its pair."""
    if all(chunk.users is None for chunk in chunks):
        yield from [1.0] * len(chunks)
        return
    chunks = list(map(fill_users, chunks))
    # NO_USER comes first and gets the code 0.
    users = factorize(np.concatenate([[NO_USER], *(np.asarray(c.users) for c in chunks)]))[0][1:]
    by_chunk = np.split(users.astype(np.int64), np.cumsum([c.list_count for c in chunks])[:-1])
    keys = np.concatenate(
        [codes * pair_count + c.items for codes, c in zip(by_chunk, chunks, strict=True)], axis=None
    )
    counts = np.concatenate([np.tile(chunk.observations, chunk.length) for chunk in chunks])
    repeated = np.flatnonzero((mark_duplicates(keys) | (counts > 1)) & (keys >= pair_count))
    cells, shares = find_distinct_keys(keys[repeated])[1], np.ones(keys.size)
    shares[repeated] = 1 / np.bincount(cells, counts[repeated]).clip(min=1)[cells]
    by_chunk = np.split(shares, np.cumsum([chunk.items.size for chunk in chunks])[:-1])
    yield from (one.reshape(c.items.shape) for one, c in zip(by_chunk, chunks, strict=True))
