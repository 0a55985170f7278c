"""Reporting what the user weights removed."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.likelihood.lists import Block
from coarsenrank.models.mixed_model.users.grouping import UserGroupedBlock
from coarsenrank.models.mixed_model.users.pilot import PilotScores
from coarsenrank.numerics.arrays import Floats
from coarsenrank.preprocessing.segment_groups import NamedPairs, SegmentGroup

# The values of the stored column `reason`.
REASONS = ("against_the_crowd", "own_favourites", "careless")
# A smaller loss, of a user or of the whole log, is not reported.
MIN_REPORTED_SHARE = 0.01
NAMED_PAIR_COUNT = 3


class RemovedWeight(NamedTuple):
    """Sums over the weight that was removed from some lists.

    Attributes:
        user_count: a user is divided among blocks by its lists.
        users: arrays of key, size, lost lists and reason, if the users are to be listed.
        by_pair: until it is summarized: the weight, the gradient at the pilot scores, and the
            gradient and the information at equal scores.
        signals: how far the removed and the kept traffic are from equal scores, beyond chance.
    """

    weight: float
    user_count: float
    users: list[tuple[Any, ...]]
    by_pair: Any
    signals: Floats | None = None
    most_moved: NamedPairs | None = None

    def summarize_pairs(self, group: SegmentGroup, scores: Floats, kept: Floats) -> RemovedWeight:
        """`kept` is the kept traffic's information at the pilot `scores`."""
        _, gradient, null_gradient, information = self.by_pair.to_array()
        removed_signal = ((null_gradient**2 - information) / (information + 1)).sum()
        kept_signal = (kept * (scores - group.segments.compute_means(scores)) ** 2).sum()
        moves = np.abs(gradient) / (kept + information + 1)
        return self._replace(
            by_pair=None,
            signals=np.array([removed_signal, kept_signal]),
            most_moved=group.select_named_pairs(pairs := np.flatnonzero(moves), -moves[pairs]),
        )

    def list_warnings(self, share: float, cause: str, item_labels: pa.Array) -> Iterator[str]:
        if share < MIN_REPORTED_SHARE or self.most_moved is None or self.signals is None:
            return
        source = f", from {self.whole_user_count:,} of the users," * (self.whole_user_count > 0)
        names = self.most_moved.format_names(item_labels, NAMED_PAIR_COUNT)
        yield (
            f"{share:.0%} of the traffic{source} was down-weighted for {cause}. That changed the "
            f"scores of {names} most."
        )
        if self.signals[0] > self.signals[1]:
            yield (
                "The down-weighted traffic holds most of the log's signal, so the ranking differs "
                "with and without it. To count everyone, fit PlackettLuce(virtual_item=True)."
            )

    @property
    def whole_user_count(self) -> int:
        return int(np.ceil(self.user_count - 1e-6))


def sum_removed_weight(pilot: PilotScores, list_users: bool, block: Block) -> RemovedWeight | None:
    if (weights := block.user_weights) is None or not (weights < 1).any():
        return None
    voters = UserGroupedBlock(block)
    complement = UserGroupedBlock(voters.scale_weights(1 / weights - 1))
    removed = UserGroupedBlock(complement.select_voters(weights < 1))
    by_list = removed.collect_lists(attrgetter("weights"))
    gradient = removed.compute_derivatives(pilot.scores, pilot.effects).gradient
    at_null = removed.compute_derivatives(np.zeros_like(pilot.scores), pilot.effects)
    rows = (by_list[removed.entry_lists] * row for row in (1, gradient, *at_null[1:]))
    by_pair = block.scatter_sums(removed.sum_by_pair(removed.entry_pairs, *rows))
    users = np.flatnonzero(weights[: voters.users.size] < 1 - MIN_REPORTED_SHARE)
    lists, sizes, listed = voters.sum_lists(1.0)[users], voters.sizes[users], []
    if list_users and users.size:
        keys, reasons = np.asarray(block.user_keys)[users], np.asarray(block.weight_reasons)[users]
        listed = [(keys, sizes, lists * (1 - weights[users]), reasons)]
    return RemovedWeight(float(by_list.sum()), float((lists / sizes).sum()), listed, by_pair)


def build_user_table(users: list[tuple[Any, ...]]) -> pd.DataFrame:
    """Merge each user's rows from all blocks. The greatest loss comes first."""
    columns = map(np.concatenate, zip(np.empty((4, 0), np.int64), *users, strict=True))
    rows = pd.DataFrame(dict(zip(("user", "lists", "lost", "reason"), columns, strict=True)))
    table = rows.sort_values("lost").groupby("user", as_index=False)
    table = table.agg({"lists": "max", "lost": "sum", "reason": "last"})
    table.insert(2, "trust", (1 - table["lost"] / table["lists"]).round(6))
    table = table.assign(reason=np.array(REASONS, object)[table["reason"]]).astype({"lists": int})
    return table.sort_values("lost", ascending=False).drop(columns="lost")
