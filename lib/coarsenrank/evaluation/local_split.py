"""The train/test split of an in-memory table. `splits.py` describes the method."""

import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.evaluation.splits import HASH_MODULUS, TEST_LABEL, SplitRule, TrainTestSplit
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.times import convert_to_seconds
from coarsenrank.inputs.values import encode_ids, flatten_arrays, is_array, map_values
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.hashing import hash_integers


def split_rows(
    frame: LocalFrame, layout: RowLayout, rule: SplitRule, extra_columns: Iterable[str] = ()
) -> TrainTestSplit:
    """Split `frame` into two Arrow tables with the layout's columns and `extra_columns`."""
    names = {*layout.get_columns_by_role().values(), *extra_columns}
    table = pa.table({name: frame.column(name) for name in names})
    if rule.by == "list":
        keys = _hash_lists(table, layout, rule)
    else:
        keys = _compute_list_minimum(_compute_row_keys(frame, layout, rule), table, layout)
    is_missing = np.isnan(keys)
    if rule.by == "user" and is_missing.any():
        keys = np.where(is_missing, _hash_lists(table, layout, rule), keys)
    is_test = keys >= rule.find_threshold(*np.unique(keys[~np.isnan(keys)], return_counts=True))
    missing_time_count = int(is_missing.sum()) if rule.by == "time" else 0
    return TrainTestSplit(table.filter(~is_test), table.filter(is_test), missing_time_count)


def _compute_row_keys(frame: LocalFrame, layout: RowLayout, rule: SplitRule) -> Floats:
    if rule.by == "user":
        return _hash_ids(frame.column(str(layout.user)), rule, layout.describe_columns("user"))
    if rule.by == "time":
        return convert_to_seconds(frame.column(str(layout.time)), str(layout.time))

    def is_test(labels: pd.Series) -> pd.Series:
        return labels.astype(str).str.strip().str.lower() == TEST_LABEL

    return map_values(frame.column(rule.by), is_test, 0, f"column {rule.by!r}")


def _hash_ids(ids: pa.ChunkedArray, rule: SplitRule, description: str) -> Floats:
    """Hash the ids' text, or return NaN for a missing id. Spark has the same CRC-32."""

    def hash_unique_ids(unique_ids: pd.Series) -> Ints:
        checksums = [zlib.crc32(text.encode()) for text in as_text(unique_ids)]
        return rule.hash_with_seed(np.array(checksums, np.int64))

    return map_values(ids, hash_unique_ids, np.nan, description)


def _compute_list_minimum(keys: Floats, table: pa.Table, layout: RowLayout) -> Floats:
    """Give each row the minimum key of its list, so that no list is divided."""
    if not isinstance(layout, LongLayout):
        return keys
    list_ids = [
        encode_ids([table[name]], f"column {name!r}")[0] for name in layout.get_key_columns()
    ]
    return pd.Series(keys).groupby(list_ids, sort=False).transform("min").to_numpy()


def _hash_lists(table: pa.Table, layout: RowLayout, rule: SplitRule) -> Floats:
    if isinstance(layout, LongLayout):
        ids = [table[name] for name in layout.get_column_names("id")]
        if len(ids) > 1:
            ids = [pc.binary_join_element_wise(*(column.cast(pa.string()) for column in ids), " ")]
        return _hash_ids(ids[0], rule, layout.describe_columns("id"))
    # Rows have no id. Duplicates are numbered, or they would all fall on one side of the split.
    row_hashes = np.zeros(table.num_rows, np.uint64)
    for name in layout.get_columns_by_role().values():
        row_hashes = hash_integers(row_hashes) + _hash_column(table[name])
    duplicate_indices = pd.Series(row_hashes).groupby(row_hashes, sort=False).cumcount()
    row_ids = hash_integers(hash_integers(row_hashes) + duplicate_indices.to_numpy(np.uint64))
    row_ids %= np.uint64(HASH_MODULUS)
    return rule.hash_with_seed(row_ids.astype(np.int64)).astype(np.float64)


def _hash_column(column: pa.ChunkedArray) -> Ints:
    """Return one hash per row. The hash of an array depends on the order of its entries."""
    if not is_array(column.type):
        return pd.util.hash_pandas_object(column.to_pandas(), index=False).to_numpy()
    lengths, entries = flatten_arrays(column, "")
    ends = lengths.cumsum()
    entry_indices = np.arange(len(entries)) - np.repeat(ends - lengths, lengths)
    entry_hashes = hash_integers(_hash_column(entries) + entry_indices.astype(np.uint64))
    prefix_sums = np.concatenate([np.zeros(1, np.uint64), entry_hashes.cumsum()])
    return prefix_sums[ends] - prefix_sums[ends - lengths]
