"""Bringing together the rows of each list, when a row is one item.

A list's rows are nearly always adjacent. So they are run-length encoded where they lie, and the
runs are shuffled: a few bytes a row and one key a run. Spark would shuffle and sort every row.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.execution.collection import PartitionedCollection, count_partitions
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, get_role_columns
from coarsenrank.inputs.layouts.entries import check_list_length
from coarsenrank.inputs.segments import encode_segments
from coarsenrank.inputs.values import (
    MISSING,
    encode_ids,
    factorize,
    hash_labels,
    is_array,
    is_text,
)
from coarsenrank.numerics.accumulators import DistinctCountSketch
from coarsenrank.numerics.arrays import Ints, group_indices, narrow_integers
from coarsenrank.numerics.hashing import assign_buckets
from coarsenrank.preprocessing import partitioning
from coarsenrank.preprocessing.encoding import (
    EncodedBatch,
    EncodingOptions,
    encode_rows,
    encode_table,
    hash_pairs,
)
from coarsenrank.preprocessing.partitioning import SHARED, SegmentPartitioner, SourceSummary

# The rows of a run agree in these 64-bit columns. They agree in the segment too, since the id's
# key covers it.
RUN_COLUMNS = ("id", "user", "time", WEIGHT_FACTOR_COLUMN)
# These hold small integers, whose type does not matter.
SMALL_COLUMNS = ("position", "rank")


class RunLengthEncodedBatch(NamedTuple):
    """`runs` has a row for each run, and `rows` the other columns. Text is dictionary-encoded.

    Attributes:
        segment_keys: by run, until the shuffle; None without segments.
    """

    lengths: Ints
    runs: pa.Table
    rows: pa.Table
    segment_keys: Ints | None = None

    @classmethod
    def from_table(
        cls, table: pa.Table, max_list_length: int, normalize: bool = False
    ) -> RunLengthEncodedBatch:
        constants = [name for name in RUN_COLUMNS if name in table.column_names]
        is_start = (ids := table["id"].to_numpy()) == MISSING
        is_start[0] = True
        for bits in (table[name].to_numpy().view(np.int64) for name in constants):
            is_start[1:] |= bits[1:] != bits[:-1]
        starts = np.flatnonzero(is_start)
        lengths, ids = np.diff(starts, append=is_start.size), ids[starts]
        # Checked now, or a wrong id column would send the whole log to one worker.
        list_lengths = np.bincount(factorize(ids)[0], lengths * (ids != MISSING))
        check_list_length(list_lengths.max(), max_list_length)
        constants += [name for name in table.column_names if name.partition(":")[0] == "segment"]
        runs, keys = _encode_columns(table.select(constants).filter(is_start)), None
        if "segment" in constants:
            codes, labels = encode_segments(
                get_role_columns(runs, "segment"), "the segment", normalize
            )
            keys = np.append(hash_labels(labels), np.uint64(0))[codes]
        rows = _encode_columns(table.drop_columns(constants))
        return cls(narrow_integers(lengths), runs, rows, keys)

    def summarize_source(self, with_pairs: bool = False) -> SourceSummary:
        keys = self.segment_keys
        loads = None if keys is None else partitioning.count_cell_loads(keys, self.lengths)
        items = self.rows["item"].chunk(0)
        labels = items.dictionary if isinstance(items, pa.DictionaryArray) else items.unique()
        sketch = DistinctCountSketch.from_hashes(hash_labels(labels.drop_null()))
        pairs = None
        if with_pairs and keys is not None:
            codes, labels = encode_ids([self.rows["item"]], "item")
            hashes = hash_pairs(
                np.append(hash_labels(labels), keys[0])[codes], keys.repeat(self.lengths)
            )
            pairs = DistinctCountSketch.from_hashes(hashes[codes != MISSING])
        return SourceSummary(len(self.rows), loads, sketch, pairs)

    def select_runs(self, runs: Ints, ends: Ints) -> RunLengthEncodedBatch:
        """`ends` is the cumulative sum of `lengths`."""
        lengths = self.lengths[runs]
        rows = np.repeat(ends[runs] - np.cumsum(lengths, dtype=np.int64), lengths)
        rows += np.arange(rows.size)
        return RunLengthEncodedBatch(
            lengths, _take_rows(self.runs, runs), _take_rows(self.rows, rows)
        )

    def to_table(self) -> pa.Table:
        runs = self.runs.take(np.repeat(np.arange(self.lengths.size), self.lengths))
        names = self.rows.column_names + runs.column_names
        return pa.table(self.rows.columns + runs.columns, names)


def encode_runs(
    rows: Iterable[pa.RecordBatch], max_list_length: int, normalize: bool = False
) -> Iterator:
    for table in combine_batches(rows, partitioning.BUCKET_ENTRIES):
        yield RunLengthEncodedBatch.from_table(table, max_list_length, normalize)


def combine_batches(rows: Iterable[pa.RecordBatch], item_count: int) -> Iterator[pa.Table]:
    """Yield tables that hold about `item_count` items each."""
    pending, count = [], 0
    for batch in filter(len, rows):
        pending.append(batch)
        count += len(batch["item"].values if is_array(batch["item"].type) else batch)
        if count >= item_count:
            yield pa.Table.from_batches(pending)
            pending, count = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def shuffle_runs(
    runs: PartitionedCollection[RunLengthEncodedBatch],
    partitioner: SegmentPartitioner,
    options: EncodingOptions,
) -> PartitionedCollection[EncodedBatch]:
    """Encode whole lists. Each bucket of local segments becomes exactly one batch."""
    shared_count = 0
    if entry_count := partitioner.shared_entry_count:
        shared_count = count_partitions(entry_count, runs.worker_count, partitioning.BUCKET_ENTRIES)
    messages = runs.flat_map(partial(_split_runs, partitioner, shared_count))
    return messages.shuffle(partial(_gather_runs, options), partitioner.bucket_count + shared_count)


def _split_runs(
    partitioner: SegmentPartitioner, shared_count: int, batch: RunLengthEncodedBatch
) -> Iterator[tuple[int, RunLengthEncodedBatch]]:
    ids, keys = batch.runs["id"].to_numpy(), batch.segment_keys
    buckets = np.full(ids.size, SHARED) if keys is None else partitioner.get_buckets(keys)
    if shared_count:
        by_list = assign_buckets(np.where(ids == MISSING, np.arange(ids.size), ids), shared_count)
        buckets = np.where(buckets == SHARED, partitioner.bucket_count + by_list, buckets)
    ends = np.cumsum(batch.lengths, dtype=np.int64)
    return ((bucket, batch.select_runs(runs, ends)) for bucket, runs in group_indices(buckets))


def _gather_runs(
    options: EncodingOptions, messages: list[RunLengthEncodedBatch]
) -> Iterable[EncodedBatch]:
    lengths, *tables, _ = zip(*messages, strict=True)
    runs, rows = (
        _encode_columns(pa.concat_tables(parts, promote_options="permissive")) for parts in tables
    )
    batch = RunLengthEncodedBatch(np.concatenate(lengths), runs, rows)
    lists = factorize(runs["id"].to_numpy())[0]
    if (lists[1:] < lists[:-1]).any():
        batch = batch.select_runs(np.argsort(lists), np.cumsum(batch.lengths, dtype=np.int64))
    if options.candidate_items is None:
        return [encode_table(batch.to_table(), options)]
    return encode_rows(batch.to_table().to_batches(), options)


def _encode_columns(table: pa.Table) -> pa.Table:
    def encode_column(role: str) -> pa.Array:
        column = table[role]
        if is_text(column.type) or pa.types.is_dictionary(column.type):
            return _build_dictionary(*encode_ids([column], role))
        if role in SMALL_COLUMNS and pa.types.is_integer(column.type):
            bounds = pc.min_max(column).values()
            column = column.cast(_choose_signed_type(max(abs(one.as_py() or 0) for one in bounds)))
        return column.combine_chunks()

    return pa.table({role: encode_column(role) for role in table.column_names})


def _take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """A dictionary keeps only the values that these rows use."""

    def take_column(column: pa.Array) -> pa.Array:
        if not isinstance(column, pa.DictionaryArray):
            return column.take(rows)
        codes = column.indices.take(rows).fill_null(MISSING).to_numpy().astype(np.intp)
        is_used = np.zeros(len(column.dictionary) + 1, bool)
        is_used[codes] = True
        used, renumbered = np.flatnonzero(is_used[:-1]), np.empty(is_used.size, np.int32)
        renumbered[used], renumbered[MISSING] = np.arange(used.size), MISSING
        return _build_dictionary(renumbered.take(codes), column.dictionary.take(used))

    return pa.table([take_column(column.chunk(0)) for column in table.columns], table.column_names)


def _build_dictionary(codes: Ints, values: pa.Array) -> pa.Array:
    is_missing, dtype = codes == MISSING, _choose_signed_type(len(values))
    indices = pa.array(codes.astype(dtype), mask=is_missing if is_missing.any() else None)
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


def _choose_signed_type(maximum: int) -> str:
    return np.min_scalar_type(max(-maximum - 1, -(2**63))).name
