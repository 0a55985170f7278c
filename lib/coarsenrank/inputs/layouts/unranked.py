"""The treatment of the items that a ranking omits: ignored, or tied in last position."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.layouts.base import ListContext, RowBatch, RowLayout
from coarsenrank.inputs.layouts.columns import make_default
from coarsenrank.inputs.layouts.entries import ListEntries
from coarsenrank.inputs.values import expand_ranges
from coarsenrank.numerics.arrays import Ints, find_run_starts

# The rank of the items that did not finish, and of those that a list omits.
LAST_RANK = 1e300
# Up to this share, single-item ballots are assumed to be accidental.
MAX_SINGLE_ITEM_SHARE = 0.01

Unranked = Literal["ignored", "last"]


@dataclass(frozen=True, kw_only=True)
class RankedLayout(RowLayout):
    """A layout whose lists are rankings, which may be partial.

    Attributes:
        unranked: "last" ties the segment's items that a list omits below its ranked items.
    """

    unranked: Unranked | None = None

    def _append_unranked(
        self, items: pa.Array, entries: ListEntries, context: ListContext, batch: RowBatch
    ) -> tuple[pa.Array, ListEntries]:
        """Append the omitted items to each list. `batch.candidate_items` is sorted by segment."""
        if batch.candidate_items is None or not entries.item.size:
            return items, entries
        candidates = batch.candidate_items["item"].combine_chunks().dictionary_encode()
        ids = candidates.dictionary
        codes = pc.index_in(items.cast(ids.type), ids).fill_null(0).to_numpy()
        entries = replace(entries, item=codes[entries.item])
        if entries.rank is None:
            entries = replace(entries, rank=np.arange(entries.item.size, dtype=float))
        starts = find_run_starts(entries.list_index)
        range_starts, sizes = _find_candidate_ranges(
            batch.candidate_items, batch.segments, context.segments, entries.list_index[starts]
        )
        added = entries.select_entries(np.repeat(starts, sizes))
        added = replace(
            added,
            item=candidates.indices.to_numpy()[expand_ranges(range_starts, sizes)],
            rank=np.full(added.item.size, LAST_RANK),
            values=None if added.values is None else np.full_like(added.values, np.nan),
        )
        stride = np.int64(len(ids))
        ranked_keys = entries.list_index * stride + entries.item
        is_ranked = np.isin(added.list_index * stride + added.item, ranked_keys)
        batch.validator.diagnostic_counts["unranked"] += int(np.count_nonzero(~is_ranked))
        return ids, entries.append_entries(added.select_entries(~is_ranked))


def infer_unranked(single_item_share: float) -> Unranked:
    """Infer `unranked`. A single-item ballot is a preference only if the rest are last."""
    return make_default("last" if single_item_share > MAX_SINGLE_ITEM_SHARE else "ignored")  # type: ignore[return-value]


def _find_candidate_ranges(
    candidate_items: pa.Table, segments: pa.Array | None, codes: Ints | None, lists: Ints
) -> tuple[Ints, Ints]:
    """Return the start and the size of each list's segment in `candidate_items`."""
    if segments is None or codes is None:
        return np.zeros(lists.size, int), np.full(lists.size, len(candidate_items))
    encoded_segments = candidate_items["segment"].combine_chunks().dictionary_encode()
    bounds = np.append(find_run_starts(encoded_segments.indices.to_numpy()), len(candidate_items))
    segment_indices = (
        pc.index_in(segments, encoded_segments.dictionary).fill_null(0).to_numpy()[codes[lists]]
    )
    return bounds[segment_indices], np.diff(bounds)[segment_indices]
