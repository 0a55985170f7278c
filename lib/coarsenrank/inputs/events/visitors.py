"""Identity resolution: assign each event to a visitor, whose events are matched together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from coarsenrank.inputs.events.blocks import EventBlock
from coarsenrank.inputs.events.diagnostics import ItemCoverage
from coarsenrank.inputs.events.funnel import VIEW
from coarsenrank.inputs.values import MISSING
from coarsenrank.likelihood.lists import NO_USER
from coarsenrank.numerics.arrays import Ints, group_indices
from coarsenrank.numerics.hashing import hash_integers

# A visitor key is 4 × the key of the event's first non-null role, plus the index of that role.
VISITOR_ROLES = ("user", "device", "session")


@dataclass(frozen=True)
class VisitorStatistics:
    """The statistics of the whole log that matching needs.

    Attributes:
        anonymous_ids, users: each device or session with a login, and its user, which is MISSING if
            it had several.
        first_position_counts: how many views begin at position 0 and at position 1.
        is_weighted, is_segmented: whether any view has a weight, and a segment.
    """

    entry_count: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    anonymous_ids: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    users: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    first_position_counts: Counter[str] = field(default_factory=Counter)
    is_weighted: bool = False
    is_segmented: bool = False
    coverage: ItemCoverage = field(default_factory=ItemCoverage)

    def __add__(self, other: VisitorStatistics) -> VisitorStatistics:
        concatenated = (
            np.append(getattr(self, name), getattr(other, name))
            for name in ("anonymous_ids", "users")
        )
        return VisitorStatistics(
            self.entry_count + other.entry_count,
            self.dropped + other.dropped,
            *_find_unique_users(*concatenated),
            self.first_position_counts + other.first_position_counts,
            self.is_weighted or other.is_weighted,
            self.is_segmented or other.is_segmented,
            self.coverage + other.coverage,
        )

    @property
    def first_position(self) -> int:
        """Whether the site's positions start at 0 or 1, judged by the views that have them."""
        return int(self.first_position_counts["one"] >= self.first_position_counts["zero"])


def compute_visitor_statistics(blocks: Iterable[EventBlock]) -> VisitorStatistics:
    return sum(map(_summarize_block, blocks), VisitorStatistics())


def partition_by_visitor(
    block: EventBlock, anonymous_ids: Ints, users: Ints, bucket_count: int
) -> Iterator[tuple[int, EventBlock]]:
    """Yield (bucket, events). Anonymous events go to their device's user, if it had only one."""
    anonymous_id = _get_anonymous_ids(block)
    user = np.where(
        block["user"] == MISSING,
        np.append(users, MISSING)[_find_indices(anonymous_ids, anonymous_id)],
        block["user"],
    )
    runs = block.runs | {
        "visitor": np.where(user == MISSING, anonymous_id, 4 * user.astype(np.int64))
    }
    del runs["user"]
    for bucket, run_indices in group_indices(
        hash_integers(runs["visitor"]) % np.uint64(bucket_count)
    ):
        yield bucket, replace(block, runs=runs).select_runs(run_indices).compact_labels()


def get_user_keys(visitors: Ints) -> Ints:
    """Return each visitor's user key. A visitor who is known only by session is NO_USER."""
    return np.where(visitors % 4 == VISITOR_ROLES.index("session"), NO_USER, visitors)


def _get_anonymous_ids(block: EventBlock) -> Ints:
    """Return the visitor key of the device, or else of the session."""
    device, session = (block[role].astype(np.int64) for role in VISITOR_ROLES[1:])
    return np.select(
        [device != MISSING, session != MISSING], [4 * device + 1, 4 * session + 2], MISSING
    )


def _find_indices(known: Ints, keys: Ints) -> Ints:
    return pd.Index(known).get_indexer(keys)


def _summarize_block(block: EventBlock) -> VisitorStatistics:
    anonymous_id, is_view = _get_anonymous_ids(block), block["kind"] == VIEW
    is_login = (anonymous_id != MISSING) & (block["user"] != MISSING)
    first_positions = block.position[block.get_run_starts()[is_view]]
    zero, one = (int(np.count_nonzero(first_positions == first)) for first in (0, 1))
    is_weighted = "weight" in block.runs and not np.isnan(block["weight"][is_view]).all()
    users = _find_unique_users(anonymous_id[is_login], block["user"][is_login].astype(np.int64))
    return VisitorStatistics(
        block.item.size,
        block.dropped,
        *users,
        Counter(zero=zero, one=one),
        is_weighted,
        "segment" in block.runs and bool((block["segment"][is_view] != MISSING).any()),
        ItemCoverage.from_block(block),
    )


def _find_unique_users(anonymous_ids: Ints, users: Ints) -> tuple[Ints, Ints]:
    codes, distinct = pd.factorize(anonymous_ids)
    unique_users = np.empty(distinct.size, np.int64)
    unique_users[codes] = users
    unique_users[codes[unique_users[codes] != users]] = MISSING
    return distinct, unique_users
