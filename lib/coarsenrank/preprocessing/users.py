"""Each user's size in the whole log, delivered to the buckets that hold the user's lists.

Only (user, bucket, count) rows are shuffled by user. The sizes come back as further messages of
the shuffle that moves the lists, so no table of users reaches the driver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.execution.collection import PartitionedCollection, count_partitions
from coarsenrank.inputs.values import factorize
from coarsenrank.likelihood.lists import NO_USER, Block, ListBatch
from coarsenrank.numerics.arrays import (
    Floats,
    Ints,
    find_distinct_keys,
    group_indices,
    look_up_sorted,
)
from coarsenrank.numerics.hashing import assign_buckets, hash_integers
from coarsenrank.preprocessing.batches import hash_lists
from coarsenrank.preprocessing.encoding import EncodedBatch
from coarsenrank.preprocessing.partitioning import CELL_COUNT, count_cell_loads

# In a shared segment, a user with more entries than this is split over several buckets.
MAX_USER_ENTRIES = 500_000
BUCKET_LISTS = 2_000_000
# In place of a bucket: the list is not part of this shuffle; its user needs all the buckets.
NO_BUCKET, ALL_BUCKETS = -1, -2


class UserSizes(NamedTuple):
    """Lists with a preference, by user key, and the bucket that needs each row."""

    keys: Ints
    sizes: Floats
    buckets: Ints


NO_SIZES = UserSizes(np.empty(0, np.int64), np.empty(0), np.empty(0))


@dataclass(frozen=True)
class UserPartitioner:
    """Sends all of a user's lists to one bucket, unless the user is a heavy hitter.

    A heavy hitter is salted with a hash of each list's set of items. That hash ignores the outcome,
    so each share is an unbiased sample of the user's choices, and it keeps repeats together.

    Attributes:
        salt_counts: by hash cell of the user.
    """

    salt_counts: Ints
    bucket_count: int

    @classmethod
    def from_loads(cls, loads: Floats, bucket_count: int) -> UserPartitioner:
        limit = max(MAX_USER_ENTRIES, 8 * loads.mean())
        return cls(np.ceil(loads / limit).clip(min=1).astype(np.uint32), bucket_count)

    def find_destinations(self, users: Ints) -> Ints:
        is_salted = self.salt_counts[assign_buckets(users, CELL_COUNT)] > 1
        return np.where(is_salted, ALL_BUCKETS, assign_buckets(users, self.bucket_count))

    def compute_keys(self, batch: ListBatch) -> Ints:
        """Return the key that decides each list's bucket. It does not depend on the row order."""
        keys = np.asarray(batch.users).astype(np.uint64)
        salt_counts = self.salt_counts[assign_buckets(keys, CELL_COUNT)]
        if (salted := np.flatnonzero(salt_counts > 1)).size:
            item_sets = hash_integers(batch.items.take(salted, axis=1)).sum(axis=0)
            keys[salted] = hash_integers(keys[salted]) + item_sets % salt_counts[salted]
        if (anonymous := np.flatnonzero(batch.users == NO_USER)).size:
            keys[anonymous] = hash_lists(batch.select_lists(anonymous))
        return keys


def count_user_loads(encoded: EncodedBatch) -> Floats | None:
    """Return the entries by hash cell of the user; None if no list has a user."""
    if not encoded.row_counts.user_list_count:
        return None
    loads = np.zeros(CELL_COUNT)
    for batch in encoded.batches:
        if batch.users is not None:
            entry_counts = batch.length * batch.repeat_counts * (batch.users != NO_USER)
            loads += count_cell_loads(batch.users, entry_counts)
    return loads


def compute_user_sizes(
    encoded: PartitionedCollection[EncodedBatch],
    list_count: int,
    find_destinations: Callable[[EncodedBatch], list[Ints]],
    bucket_count: int,
) -> PartitionedCollection[tuple[int, UserSizes]]:
    """Return messages for a shuffle of lists into `bucket_count` buckets.

    `find_destinations` gives, for each of the batches, the bucket of each list.
    """
    count = count_partitions(list_count, encoded.worker_count, BUCKET_LISTS)
    counts = encoded.flat_map(partial(_count_lists, find_destinations, count))
    return counts.shuffle(partial(_sum_sizes, bucket_count), count)


def fill_users(batch: ListBatch) -> ListBatch:
    if batch.users is not None:
        return batch
    return replace(batch, users=np.full(batch.list_count, NO_USER))


def split_messages(messages: Iterable[Any]) -> tuple[list[Any], UserSizes]:
    """Return the messages that hold lists, and all the sizes in order of key."""
    messages = list(messages)
    sizes = _concatenate_rows([NO_SIZES, *(one for one in messages if isinstance(one, UserSizes))])
    order = np.argsort(sizes.keys)
    lists = [one for one in messages if not isinstance(one, UserSizes)]
    return lists, NO_SIZES._replace(keys=sizes.keys[order], sizes=sizes.sizes[order])


def index_users(block: Block, sizes: UserSizes) -> Block:
    """Replace the lists' user keys by indices into `Block.user_keys`."""
    batches = list(map(fill_users, block.batches))
    # NO_USER comes first and gets code 0, so that subtracting 1 restores it.
    codes, keys = factorize(np.concatenate([[NO_USER], *(np.asarray(b.users) for b in batches)]))
    ends = np.cumsum([batch.list_count for batch in batches], dtype=np.intp)
    users = np.split(codes[1:] - 1, ends)[:-1]
    return replace(
        block,
        batches=[replace(batch, users=one) for batch, one in zip(batches, users, strict=True)],
        user_keys=keys[1:],
        user_sizes=look_up_sorted(sizes.keys, sizes.sizes, keys[1:], 1.0),
    )


def _count_lists(
    find_destinations: Callable[[EncodedBatch], list[Ints]], count: int, encoded: EncodedBatch
) -> Iterator[tuple[int, UserSizes]]:
    rows = [
        UserSizes(batch.users, batch.repeat_counts, buckets)
        for batch, buckets in zip(encoded.batches, find_destinations(encoded), strict=True)
        if batch.has_preference and batch.users is not None
    ]
    if rows:
        merged = _merge_rows(_concatenate_rows(rows))
        for bucket, indices in group_indices(assign_buckets(merged.keys, count)):
            yield bucket, UserSizes(*(column[indices] for column in merged))


def _sum_sizes(bucket_count: int, messages: list[UserSizes]) -> Iterator[tuple[int, UserSizes]]:
    rows = _merge_rows(_concatenate_rows(messages))
    users = factorize(rows.keys)[0]
    sizes = np.bincount(users, rows.sizes)[users]
    is_needed = (rows.keys != NO_USER) & (rows.buckets != NO_BUCKET)
    keys, sizes, buckets = rows.keys[is_needed], sizes[is_needed], rows.buckets[is_needed]
    for code, indices in group_indices(buckets - ALL_BUCKETS):
        for bucket in [code + ALL_BUCKETS] if code else range(bucket_count):
            yield bucket, UserSizes(keys[indices], sizes[indices], np.empty(0))


def _concatenate_rows(parts: Sequence[UserSizes]) -> UserSizes:
    return UserSizes(*map(np.concatenate, zip(*parts, strict=True)))


def _merge_rows(rows: UserSizes) -> UserSizes:
    """Return one row for each user and bucket."""
    users, keys = factorize(rows.keys)
    span = int(rows.buckets.max()) - ALL_BUCKETS + 1
    cells, inverse = find_distinct_keys(users.astype(np.int64) * span + rows.buckets - ALL_BUCKETS)
    buckets = (cells % span + ALL_BUCKETS).astype(np.int32)
    return UserSizes(keys[cells // span], np.bincount(inverse, rows.sizes), buckets)
