"""Validate flat list entries, and group them into batches of lists of equal shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts.row_validation import RowValidator
from coarsenrank.likelihood.lists import NO_POSITION, ListBatch
from coarsenrank.numerics.arrays import Floats, Ints, Mask, find_run_starts, group_indices

MAX_POSITION = 65_534
# Up to this length, comparing all pairs of a list's entries is faster than sorting them.
MAX_PAIRWISE_LENGTH = 16
# The rank of an item that was shown and not chosen.
UNCHOSEN_RANK = np.inf


@dataclass(frozen=True)
class ListEntries:
    """Parallel arrays with one element per list entry. The entries of a list are adjacent.

    Attributes:
        list_index: the entry's list, in ascending order.
        rank: lower is better, and equal is a tie. None if the entries are in rank order.
        position: NaN where unknown.
        row: the entry's row in the table. None if each row is a list.
        values: controls and logged scores, of shape (columns, entries).
        funnel_depth: how many of the funnel's outcomes the entry reached.
    """

    list_index: Ints
    item: Ints
    rank: Floats | None = None
    position: Floats | None = None
    row: Ints | None = None
    values: Floats | None = None
    funnel_depth: Ints | None = None

    def select_entries(self, selection: Mask | Ints) -> ListEntries:
        if selection.dtype == bool and selection.all():
            return self
        present = {name: array for name, array in vars(self).items() if array is not None}
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return ListEntries(
            **{name: array.take(indices, axis=-1) for name, array in present.items()}
        )

    def append_entries(self, other: ListEntries) -> ListEntries:
        """Append the entries of `other` to the end of their lists."""
        present = [name for name, array in vars(self).items() if array is not None]
        concatenated = {name: np.hstack([vars(self)[name], vars(other)[name]]) for name in present}
        return ListEntries(**concatenated).select_entries(
            np.argsort(concatenated["list_index"], kind="stable")
        )

    def drop_entries(self, is_invalid: Mask, reason: str, validator: RowValidator) -> ListEntries:
        """Drop single entries. Entries of arrays are counted as `<reason>_in_array`."""
        if self.row is None:
            validator.record_dropped(np.count_nonzero(is_invalid), f"{reason}_in_array")
        else:
            validator.drop_rows(self.row[is_invalid], reason)
        return self.select_entries(~is_invalid)

    def drop_lists(self, is_invalid: Mask, reason: str, validator: RowValidator) -> ListEntries:
        """Drop whole lists. `is_invalid` is by entry, and constant within a list."""
        validator.drop_rows((self.list_index if self.row is None else self.row)[is_invalid], reason)
        return self.select_entries(~is_invalid)

    def expand_to_lists(self, mask: Mask) -> Mask:
        """Return, for each entry, whether `mask` is true for any entry of its list."""
        is_marked = np.zeros(self.list_index[-1] + 1 if self.list_index.size else 0, bool)
        is_marked[self.list_index[mask]] = True
        return is_marked[self.list_index]


def find_invalid_positions(position: Floats) -> Mask:
    is_valid = (position >= 0) & (position <= MAX_POSITION) & (position == np.floor(position))
    return ~(is_valid | np.isnan(position))


def check_list_length(length: int, max_length: int) -> None:
    if length > max_length:
        raise DataError(
            f"a list has more than {max_length:,} items. Check that the id column names one list, "
            "or raise settings.max_list_length"
        )


def group_lists(
    entries: ListEntries, validator: RowValidator, max_length: int
) -> Iterator[tuple[ListBatch, Ints]]:
    """Yield each batch with the indices of its lists.

    The rows of a list without a preference count as dropped, but the list is still yielded, since
    its impressions count as exposure.
    """
    entries, ignored = _split_by_choice(entries, validator)
    entries, lost_choice = _drop_repeated_items(entries, validator), None
    if (
        positioned := _drop_missing_positions(entries, validator)
    ).list_index.size < entries.list_index.size:
        positioned, lost_choice = _split_by_choice(positioned, validator)
    entries = positioned
    validator.diagnostic_counts["shared_positions"] += _count_shared_positions(entries)
    for indices in _group_by_length(entries, max_length):
        if len(indices) == 1:
            entries.select_entries(indices[0]).drop_lists(indices[0] >= 0, "single_item", validator)
            yield _build_batch(entries, indices, 1, None), entries.list_index[indices[0]]
            continue
        for batch, selected in _group_by_shape(entries, indices):
            yield batch, entries.list_index[indices[0, selected]]
    for unchosen in filter(None, [ignored, lost_choice]):
        unchosen = _drop_repeated_items(unchosen, RowValidator(validator.is_kept.size))
        for indices in _group_by_length(unchosen, max_length):
            yield _build_batch(unchosen, indices, 0, None), unchosen.list_index[indices[0]]


def _group_by_length(entries: ListEntries, max_length: int) -> Iterator[Ints]:
    """Yield the entry indices of the lists of each length, of shape (length, lists)."""
    starts = find_run_starts(entries.list_index)
    lengths = np.diff(starts, append=entries.list_index.size)
    check_list_length(lengths.max(initial=0), max_length)
    return (starts[lists] + np.arange(length)[:, None] for length, lists in group_indices(lengths))


def _split_by_choice(
    entries: ListEntries, validator: RowValidator
) -> tuple[ListEntries, ListEntries | None]:
    """Return the entries of the lists with a choice, and those of the others or None."""
    if entries.rank is None or (is_chosen := entries.rank != UNCHOSEN_RANK).all():
        return entries, None
    if not (has_no_choice := ~entries.expand_to_lists(is_chosen)).any():
        return entries, None
    return entries.drop_lists(has_no_choice, "no_choice", validator), entries.select_entries(
        has_no_choice
    )


def _drop_repeated_items(entries: ListEntries, validator: RowValidator) -> ListEntries:
    """Keep a repeated item's best rank in its list, and the position of that entry."""
    stride = np.int64(entries.item.max(initial=0)) + 1
    keys = entries.list_index * stride + entries.item
    is_duplicate = _mark_duplicates(
        keys, max_length=int(np.bincount(entries.list_index).max(initial=0))
    )
    if not is_duplicate.any():
        return entries
    candidates = np.flatnonzero(entries.expand_to_lists(is_duplicate))
    sort_keys = [
        array[candidates] for array in (entries.position, entries.rank, keys) if array is not None
    ]
    candidates = candidates[np.lexsort(sort_keys)]
    starts = find_run_starts(keys[candidates])
    best = candidates[starts]
    is_repeated = np.zeros(keys.size, bool)
    is_repeated[candidates] = True
    is_repeated[best] = False
    if entries.row is not None:
        validator.diagnostic_counts["shared_id"] += _count_id_collisions(
            entries.select_entries(candidates), starts
        )
    if entries.position is not None:
        # A click is often logged as a second row without a position.
        position, candidate_positions = entries.position.copy(), entries.position[candidates]
        position[best] = np.where(
            np.isnan(position[best]), np.fmin.reduceat(candidate_positions, starts), position[best]
        )
        entries = replace(entries, position=position)
    return entries.drop_entries(is_repeated, "repeated_item", validator)


def _count_id_collisions(entries: ListEntries, starts: Ints) -> int:
    """Count the repeated entries that suggest that different lists share an id.

    Each item's entries begin at `starts` with its best. A list that was logged twice does not
    count, nor does a click that was logged as a separate row from its view.
    """
    rank, is_repeat = np.asarray(entries.rank), np.ones(entries.item.size, bool)
    is_repeat[starts] = False
    best = starts[np.cumsum(~is_repeat) - 1]
    has_moved = np.zeros(rank.size, bool)
    if entries.position is not None:
        has_moved = np.abs(entries.position - entries.position[best]) > 0
    is_click_row = (
        entries.expand_to_lists(rank == UNCHOSEN_RANK) & (rank != np.roll(rank, 1)) & ~has_moved
    )
    is_in_conflict = entries.expand_to_lists(has_moved | (rank != rank[best]))
    return int(np.count_nonzero(is_repeat & is_in_conflict & ~is_click_row))


def _count_shared_positions(entries: ListEntries) -> int:
    """Count the entries whose position an earlier entry of their list has."""
    if entries.position is None:
        return 0
    keys = entries.list_index * (MAX_POSITION + 1.0) + entries.position
    if (keys[1:] < keys[:-1]).any():
        keys = np.sort(keys)
    return int(np.count_nonzero(keys[1:] == keys[:-1]))


def _mark_duplicates(keys: Ints, max_length: int) -> Mask:
    """Mark at least one entry of every list that has a duplicate key."""
    is_duplicate = np.zeros(keys.size, bool)
    if max_length > MAX_PAIRWISE_LENGTH:
        keys, max_length = np.sort(keys), 2  # lists stay in order; equal keys are adjacent
    for gap in range(1, max_length):
        is_duplicate[gap:] |= keys[gap:] == keys[:-gap]
    return is_duplicate


def _drop_missing_positions(entries: ListEntries, validator: RowValidator) -> ListEntries:
    """Drop the entries without a position, unless their whole list has none."""
    if entries.position is None:
        return entries
    is_unknown = np.isnan(entries.position)
    if is_unknown.all():
        return replace(entries, position=None)
    if not is_unknown.any():
        return entries
    is_missing = is_unknown & entries.expand_to_lists(~is_unknown)
    return entries.drop_entries(is_missing, "missing_position", validator)


def _group_by_shape(entries: ListEntries, indices: Ints) -> Iterator[tuple[ListBatch, Ints]]:
    """Split lists of one length by depth and ties. `indices` has shape (length, lists)."""
    length, list_count = indices.shape
    if entries.rank is None:
        yield _build_batch(entries, indices, length - 1, None), np.arange(list_count)
        return
    rank = entries.rank[indices]
    if (rank[1:] < rank[:-1]).any():
        indices = indices[0] + np.argsort(rank, axis=0, kind="stable")
        rank = entries.rank[indices]
    is_tier_start = np.ones(indices.shape, bool)
    np.not_equal(rank[1:], rank[:-1], out=is_tier_start[1:])
    # The last tier is the unranked tail, unless it is the only tier.
    depth = np.count_nonzero(rank != rank[-1], axis=0)
    has_ties = np.count_nonzero(is_tier_start, axis=0) - 1 != depth
    has_ties |= depth == 0
    for shape, selected in group_indices(2 * depth + has_ties):
        ranked_length = shape // 2 or length
        tier_sizes = (
            _compute_tier_sizes(is_tier_start[:ranked_length].take(selected, axis=1))
            if shape % 2
            else None
        )
        yield (
            _build_batch(entries, indices.take(selected, axis=1), ranked_length, tier_sizes),
            selected,
        )


def _compute_tier_sizes(is_tier_start: Mask) -> Ints:
    flat = is_tier_start.T.ravel()
    starts = np.flatnonzero(flat)
    sizes = np.zeros(flat.size, np.min_scalar_type(len(is_tier_start)))
    sizes[starts] = np.diff(starts, append=flat.size)
    return np.ascontiguousarray(sizes.reshape(is_tier_start.T.shape).T)


def _build_batch(
    entries: ListEntries, indices: Ints, depth: int, tier_sizes: Ints | None
) -> ListBatch:
    position_codes = None
    if entries.position is not None:
        position_codes = np.fmax(entries.position[indices] + 1, NO_POSITION)
        position_codes = position_codes.astype(np.min_scalar_type(int(position_codes.max())))
    values = None if entries.values is None else entries.values.take(indices, axis=1)
    funnel_depths = (
        None if entries.funnel_depth is None or not depth else entries.funnel_depth.take(indices)
    )
    return ListBatch(
        entries.item.take(indices),
        depth,
        tier_sizes,
        position_codes,
        values,
        funnel_depths=funnel_depths,
    )
