"""Events as run-length-encoded integer arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.values import MISSING, encode_ids, expand_ranges, hash_labels
from coarsenrank.numerics.arrays import Ints, Mask
from coarsenrank.numerics.hashing import hash_integers


@dataclass(frozen=True)
class EventBlock:
    """Encoded events. A run is a range of adjacent entries of one event and one list.

    Attributes:
        runs: columns by run. Always present: `kind`, `time` in microseconds, `size`, and the keys
            `id`, `user`, `device`, `session`, `transaction`, `search_id`, `list_id` and
            `list_name`, which are MISSING for null. If a row is a whole event, `part` numbers its
            runs.
        item, position: by entry, in run order. `item` holds codes into `items`.
        segments: the labels of the codes in `runs["segment"]`.
        extra_columns: by entry, the controls, features and `position_by`.
        dropped: the number of source entries that were dropped, by reason.
    """

    runs: dict[str, Ints]
    item: Ints
    position: np.ndarray
    items: pa.Array
    segments: pa.Array | None
    extra_columns: dict[str, pa.Array]
    dropped: Counter[str] = field(default_factory=Counter)

    def __getitem__(self, column: str) -> Ints:
        return self.runs[column]

    def get_run_starts(self) -> Ints:
        """Return the index of each run's first entry."""
        return np.cumsum(self["size"]) - self["size"]

    def get_run_indices(self) -> Ints:
        """Return the index of each entry's run."""
        return np.repeat(np.arange(self["size"].size, dtype=np.int32), self["size"])

    def select_runs(self, runs: Ints) -> EventBlock:
        entries = expand_ranges(self.get_run_starts()[runs], self["size"][runs])
        return EventBlock(
            {name: column[runs] for name, column in self.runs.items()},
            self.item[entries],
            self.position[entries],
            self.items,
            self.segments,
            {role: column.take(entries) for role, column in self.extra_columns.items()},
        )

    def drop_entries(self, is_invalid: Mask) -> EventBlock:
        if not is_invalid.any():
            return self
        sizes = np.bincount(self.get_run_indices()[~is_invalid], minlength=self["size"].size)
        runs = {name: column[sizes > 0] for name, column in (self.runs | {"size": sizes}).items()}
        extra_columns = {
            role: column.filter(pa.array(~is_invalid))
            for role, column in self.extra_columns.items()
        }
        item, position = self.item[~is_invalid], self.position[~is_invalid]
        return replace(self, runs=runs, item=item, position=position, extra_columns=extra_columns)

    def compact_labels(self) -> EventBlock:
        """Remove unused labels, so that they are not shuffled with the block."""
        item, items = _compact_codes(self.item, self.items)
        if self.segments is None:
            return replace(self, item=item, items=items)
        segment, segments = _compact_codes(self["segment"], self.segments)
        runs = self.runs | {"segment": segment}
        return replace(self, runs=runs, item=item, items=items, segments=segments)


def concatenate_blocks(blocks: Sequence[EventBlock]) -> EventBlock:
    runs = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0].runs}
    item, items = _merge_dictionaries([(block.item, block.items) for block in blocks])
    segments = None
    if blocks[0].segments is not None:
        runs["segment"], segments = _merge_dictionaries(
            [(block["segment"], block.segments) for block in blocks]
        )
    position = np.concatenate([block.position for block in blocks])
    extra_columns = {
        role: pa.concat_arrays([block.extra_columns[role] for block in blocks])
        for role in blocks[0].extra_columns
    }
    return EventBlock(runs, item, position, items, segments, extra_columns)


def hash_keys(*keys: Ints) -> Ints:
    """Combine parallel arrays of keys into one 64-bit hash per row."""
    combined_hash = hash_integers(keys[0])
    for key in keys[1:]:
        combined_hash = hash_integers(combined_hash + key.astype(np.uint64))
    return combined_hash


def compute_label_keys(labels: pa.Array) -> Ints:
    """Return a key per label that is the same in every block, and MISSING at index −1."""
    return np.append((hash_labels(labels) >> np.uint64(1)).astype(np.int64), MISSING)


def mark_later_duplicates(keys: Ints, *precedence: Ints) -> Mask:
    """Mark all but the first row of each key, in the sort order of `precedence`."""
    sorted_keys, is_duplicate = np.sort(keys), np.zeros(keys.size, bool)
    if not (duplicate_keys := sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]).size:
        return is_duplicate
    rows = np.flatnonzero(pd.Series(keys).isin(duplicate_keys))
    rows = rows[np.lexsort([column[rows] for column in (*precedence[::-1], keys)])]
    is_duplicate[rows[1:]] = keys[rows[1:]] == keys[rows[:-1]]
    return is_duplicate


def _compact_codes(codes: Ints, labels: pa.Array) -> tuple[Ints, pa.Array]:
    is_used = np.zeros(len(labels) + 1, bool)
    is_used[codes] = True
    renumbered = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(MISSING))
    return renumbered[codes], labels.take(np.flatnonzero(is_used[:-1]))


def _merge_dictionaries(encoded: list[tuple[Ints, pa.Array]]) -> tuple[Ints, pa.Array]:
    codes, labels = encode_ids(
        [pa.chunked_array([dictionary]) for _, dictionary in encoded], "the events"
    )
    parts = np.split(codes, np.cumsum([len(dictionary) for _, dictionary in encoded])[:-1])
    renumbered = [
        np.append(new, np.int32(MISSING))[old] for new, (old, _) in zip(parts, encoded, strict=True)
    ]
    return np.concatenate(renumbered), labels
