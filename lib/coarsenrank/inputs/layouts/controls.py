"""Read the per-entry value columns: controls, `position_by` and logged scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.amounts import parse_amounts
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.values import (
    MISSING,
    encode_ids,
    flatten_arrays,
    is_array,
    is_text,
)
from coarsenrank.numerics.arrays import Floats, Ints, Mask

# Each level is a shared parameter, which is broadcast in every pass.
MAX_LEVELS = 10_000


class EntryValues(NamedTuple):
    """One value per row, one column per item, or an array of `lengths` values per row.

    Attributes:
        values: of shape (columns, cells), with NaN for null.
        labels: the category labels, if the values are codes.
    """

    values: Floats
    lengths: Ints | None
    labels: list[str] | None = None

    def find_length_mismatches(self, lengths: Ints) -> Mask:
        """Return the mask of the rows whose non-empty array differs from `lengths`."""
        if self.lengths is None:
            return np.zeros(lengths.size, bool)
        return (self.lengths != lengths) & (self.lengths > 0)

    def gather_values(self, row: Ints, offset: Ints) -> Floats:
        """Return the value at `offset` in each `row`, or NaN beyond the end of its array."""
        if self.lengths is None:
            return self.values[offset if len(self.values) > 1 else 0, row]
        starts = np.cumsum(self.lengths) - self.lengths
        indices = np.where(offset < self.lengths[row], starts[row] + offset, -1)
        return np.append(self.values, np.nan)[indices]


def read_entry_values(
    columns: Sequence[pa.ChunkedArray], description: str, as_category: bool | None
) -> EntryValues:
    """Convert `columns`. If `as_category` is None, only text is categorical."""
    lengths = None
    if len(columns) == 1 and is_array(columns[0].type):
        lengths, entries = flatten_arrays(columns[0], description)
        if is_array(entries.type):  # ties within a list
            tier_sizes, entries = flatten_arrays(entries, description)
            lengths = np.diff(np.append(0, tier_sizes.cumsum())[np.append(0, lengths.cumsum())])
        columns = [entries]
    if not (any(map(is_category, columns)) if as_category is None else as_category):
        converted = [parse_amounts(column, description) for column in columns]
        return EntryValues(
            converted[0][None] if len(converted) == 1 else np.array(converted), lengths
        )
    codes, labels = encode_levels(columns, description)
    return EntryValues(codes.reshape(len(columns), len(columns[0])), lengths, labels)


def is_category(column: pa.ChunkedArray) -> bool:
    return is_text(column.type) or pa.types.is_dictionary(column.type)


def encode_levels(columns: Sequence[pa.ChunkedArray], description: str) -> tuple[Floats, list[str]]:
    """Return float codes, with NaN for null, and their labels as text."""
    codes, labels = encode_ids(columns, description)
    # Arrow's text for a time depends on its unit and zone.
    is_time = pa.types.is_timestamp(labels.type)
    texts = as_text(labels.to_pylist()) if is_time else labels.cast(pa.string()).to_pylist()
    return np.where(codes == MISSING, np.nan, codes), texts


def check_level_count(level_count: int, name: str) -> None:
    if level_count > MAX_LEVELS:
        raise DataError(
            f"{name!r} has more than {MAX_LEVELS:,} different values, too many for a category. "
            "If it holds numbers, cast it to a numeric type; otherwise group its values"
        )
