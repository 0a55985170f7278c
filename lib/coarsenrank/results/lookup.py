"""In-memory joins of candidates to a ranking's tables, on segment and item."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.values import MISSING, cast_ids, encode_ids, factorize, is_text
from coarsenrank.numerics.arithmetic import Column
from coarsenrank.numerics.arrays import Ints

EncodedIds = tuple[Ints, pa.Array]


@dataclass(frozen=True)
class CandidateKeys:
    """Distinct candidates. `keys` maps "item", and "segment" if any, to (codes, labels)."""

    keys: dict[str, EncodedIds]

    @classmethod
    def deduplicate_rows(cls, keys: dict[str, EncodedIds]) -> tuple[CandidateKeys, Ints]:
        """Return the distinct candidates, and each input row's index among them."""
        cardinalities = [len(labels) + 1 for _, labels in keys.values()]
        rows = _combine_codes([codes for codes, _ in keys.values()], cardinalities)
        if np.prod(cardinalities, dtype=float) <= max(rows.size // 4, cardinalities[0]):
            pairs = np.arange(np.prod(cardinalities))
        else:
            rows, pairs = factorize(rows)
        codes = np.unravel_index(pairs, cardinalities)
        distinct = {name: (codes[axis] - 1, keys[name][1]) for axis, name in enumerate(keys)}
        return cls(distinct), rows

    @classmethod
    def from_table(cls, table: pd.DataFrame | pa.Table) -> CandidateKeys:
        """`table` has distinct rows, with the column item and optionally segment."""
        frame = LocalFrame(table)
        return cls({name: encode_ids([frame.column(name)], name) for name in frame.columns})

    def decode_labels(self, name: str) -> pa.Array:
        """Return each candidate's segment or item label, or null where it is missing."""
        codes, labels = self.keys[name]
        return labels.take(pa.array(codes, mask=codes == MISSING))

    def find_rows(self, table: pd.DataFrame) -> Ints:
        """Return each candidate's row index in `table`, or MISSING, joining on shared keys."""
        names, frame = [name for name in self.keys if name in table], LocalFrame(table)
        cardinalities = [len(self.keys[name][1]) + 1 for name in names]
        table_codes = [
            _encode_with_labels(frame.column(name), self.keys[name][1]) for name in names
        ]
        rows = np.flatnonzero(np.minimum.reduce(table_codes) != MISSING)
        table_keys = _combine_codes([codes[rows] for codes in table_codes], cardinalities)
        requested_keys = _combine_codes([self.keys[name][0] for name in names], cardinalities)
        return np.append(rows, MISSING)[
            pc.index_in(requested_keys, pa.array(table_keys)).fill_null(MISSING)
        ]

    def lookup_values(self, table: pd.DataFrame, skip_where: Column = None) -> dict[str, Column]:
        rows = self.find_rows(table)
        value_columns = table.columns.difference(["segment", "item"])
        return {
            name: np.append(table[name].to_numpy(float), np.nan)[rows] for name in value_columns
        }


def find_row(table: pd.DataFrame, **labels: Any) -> int:
    """Return the index of the row with the given item and/or segment, or MISSING."""
    requested = pd.DataFrame({name: [label] for name, label in labels.items() if label is not None})
    return int(CandidateKeys.from_table(requested).find_rows(table)[0])


def convert_ids(ids: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Extend `cast_ids` to timestamp units: pandas may use nanoseconds, unlike Spark."""
    if pa.types.is_timestamp(ids.type) and pa.types.is_timestamp(data_type):
        ids = ids.cast(pa.timestamp(data_type.unit, ids.type.tz), safe=False)
    return cast_ids(ids, data_type)


def _encode_with_labels(column: pa.ChunkedArray, labels: pa.Array) -> Ints:
    """Return each value's index in `labels`, or MISSING. Mixed types are compared as text."""
    codes, ids = encode_ids([column], "the ranking")
    if is_text(ids.type) or is_text(labels.type):
        ids, labels = cast_ids(ids, pa.string()), cast_ids(labels, pa.string())
    indices = pc.index_in(ids, convert_ids(labels, ids.type)).fill_null(MISSING)
    return np.append(indices, np.int64(MISSING))[codes]


def _combine_codes(codes: list[Ints], cardinalities: list[int]) -> Ints:
    """Return one mixed-radix key per row. A MISSING code becomes the digit 0."""
    combined = codes[0].astype(np.int64) + 1
    for next_codes, cardinality in zip(codes[1:], cardinalities[1:], strict=True):
        combined *= cardinality
        combined += next_codes + 1
    return combined
