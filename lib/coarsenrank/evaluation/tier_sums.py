"""Sums of per-list values by traffic tier, and their second moments for standard errors.

Tiers are terciles of the lists, so they are known only after a first pass, which sums by traffic
bin. A second pass shuffles each user's sums to one bucket. Nothing by user reaches the driver.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.evaluation.tiers import TIERS, compute_tier_indices
from coarsenrank.execution.collection import PartitionedCollection, count_partitions
from coarsenrank.inputs.values import factorize, find_first_indices
from coarsenrank.likelihood.lists import NO_USER
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import Floats, Ints, group_indices
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.numerics.hashing import assign_buckets

# Traffic bins are equally spaced in log2(1 + impressions).
BINS_PER_DOUBLING, BIN_COUNT = 16, 1024
MAX_BUCKET_VALUES = 20_000_000


class ListValues(NamedTuple):
    """Some lists, one per row.

    Attributes:
        values: (list_count, column_count), multiplied by the lists' weights. Column 0 is the
            weight by which tiers are divided.
        observations: how many identical lists each row stands for.
        users: keys, or NO_USER.
        log_traffic: the mean over each list's entries of log2(1 + impressions).
    """

    values: Floats
    observations: Floats
    users: Ints
    log_traffic: Floats

    @property
    def bins(self) -> Ints:
        # The offset keeps rounding noise in the mean from deciding between two bins.
        bins = np.rint(self.log_traffic * BINS_PER_DOUBLING + 1e-6)
        return bins.clip(max=BIN_COUNT - 1).astype(np.intp)

    def sum_by_bin(self) -> Floats:
        bins = self.bins
        return np.array([np.bincount(bins, column, BIN_COUNT) for column in self.values.T]).T


class TierSums(NamedTuple):
    """The axis `tier` has all lists at index 0, followed by TIERS.

    Attributes:
        totals: (tier, column).
        products: (2, tier, column, column). The sums of outer products over lists, and over
            clusters. A cluster is a user, or a list without one.
    """

    totals: Floats
    products: Floats

    def compute_variances(self, gradients: Floats) -> Floats:
        """Return the delta-method variances of ratios with `gradients` (tier, ratio, column).

        The clustered variance is too small with few users, so the unclustered one is its floor.
        """
        variances = ((gradients @ self.products) * gradients).sum(axis=-1)
        return variances.max(axis=0).clip(min=0)


class _UserSums(NamedTuple):
    """One row for each user and tier."""

    values: Floats
    users: Ints
    tiers: Ints


def sum_by_tier(
    sources: Sequence[PartitionedCollection[ListValues]], bin_totals: Floats, user_list_count: int
) -> TierSums:
    """Run the second pass. `bin_totals` is the sum of `ListValues.sum_by_bin` over `sources`."""
    bin_tiers = compute_tier_indices(np.arange(BIN_COUNT), bin_totals[:, 0])
    totals = [bin_totals[bin_tiers == tier].sum(axis=0) for tier in range(len(TIERS))]
    value_count = user_list_count * bin_totals.shape[1]
    bucket_count = count_partitions(value_count, sources[0].worker_count, MAX_BUCKET_VALUES)
    first, *others = (
        source.map_partitions(partial(_build_messages, bin_tiers, bucket_count))
        for source in sources
    )
    products = first.shuffle(_gather_products, bucket_count, *others).aggregate(lambda sums: sums)
    return TierSums(np.array([bin_totals.sum(axis=0), *totals]), products)


def _build_messages(
    bin_tiers: Ints, bucket_count: int, partition: Iterable[ListValues]
) -> Iterator[tuple[int, Any]]:
    """Yield `_UserSums`, and lastly the partition's products that do not depend on other lists."""
    products = None
    for lists in partition:
        tiers, has_user = bin_tiers[lists.bins], lists.users != NO_USER
        scaled = lists.values / np.sqrt(lists.observations)[:, None]
        anonymous = _sum_products(scaled[~has_user], tiers[~has_user])
        by_list = anonymous + _sum_products(scaled[has_user], tiers[has_user])
        products = merge_sums(products, np.array([by_list, anonymous]))
        if has_user.any():
            sums = _merge_users(lists.values[has_user], lists.users[has_user], tiers[has_user])
            for bucket, rows in group_indices(assign_buckets(sums.users, bucket_count)):
                yield bucket, _UserSums(*(column[rows] for column in sums))
    if products is not None:
        yield 0, products


def _gather_products(messages: list[Any]) -> list[Floats]:
    parts = [message for message in messages if not isinstance(message, _UserSums)]
    if user_sums := [message for message in messages if isinstance(message, _UserSums)]:
        sums = _merge_users(*map(np.concatenate, zip(*user_sums, strict=True)))
        clustered = _sum_products(sums.values, sums.tiers)
        by_user = Grouping(factorize(sums.users)[0]).sum_groups(sums.values)
        clustered[0] = by_user.T @ by_user
        parts.append(np.array([np.zeros_like(clustered), clustered]))
    return [reduce(merge_sums, parts)]


def _merge_users(values: Floats, users: Ints, tiers: Ints) -> _UserSums:
    codes = factorize(factorize(users)[0].astype(np.int64) * len(TIERS) + tiers)[0]
    first_rows = find_first_indices(codes)
    return _UserSums(Grouping(codes).sum_groups(values), users[first_rows], tiers[first_rows])


def _sum_products(values: Floats, tiers: Ints) -> Floats:
    """Return the sums of the rows' outer products, of shape (tier, column, column)."""
    by_tier = [(rows := values[tiers == tier]).T @ rows for tier in range(len(TIERS))]
    return np.array([sum(by_tier), *by_tier])
