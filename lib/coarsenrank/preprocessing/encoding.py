"""The first step of a fit: rows become list batches, with dictionaries of items and segments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.layouts.base import ListContext, RowLayout
from coarsenrank.inputs.layouts.columns import is_optional
from coarsenrank.inputs.layouts.entries import check_list_length
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.layouts.row_validation import ValidationCounts, format_advice
from coarsenrank.inputs.values import MISSING, get_value_type, hash_labels, is_text, parse_flags
from coarsenrank.likelihood.lists import NO_USER, ListBatch
from coarsenrank.numerics.arrays import Ints, find_run_starts, narrow_integers
from coarsenrank.numerics.hashing import hash_integers
from coarsenrank.preprocessing.batches import compact_items, merge_duplicates
from coarsenrank.preprocessing.covariates import ColumnStatistics, extract_controls
from coarsenrank.preprocessing.daily_counts import count_by_day

# Rows are encoded about this many entries at a time, which bounds a worker's memory.
BATCH_ENTRIES = 2_000_000
SAMPLE_ROWS = 1000
# Added to a weight this many times their sum, the other rows keep less than one digit.
MAX_WEIGHT_RATIO = 1e15
_MAXIMA = "max_weight", "max_length"


@dataclass(frozen=True)
class RowCounts(ValidationCounts):
    """What became of some rows, and the size of their lists.

    Attributes:
        list_count, max_length: of the lists, before duplicates are merged.
        preference_count: how many of them hold a preference.
        entry_count, unchosen_entry_count: of the merged lists with and without a preference.
        user_list_count, decayed_count: how many lists have a user, and a weight factor.
        weighted_count, weight_sum, max_weight: of the lists with a preference and a weight.
    """

    list_count: int = 0
    preference_count: int = 0
    max_length: int = 0
    entry_count: int = 0
    unchosen_entry_count: int = 0
    decayed_count: int = 0
    user_list_count: int = 0
    weighted_count: int = 0
    weight_sum: float = 0.0
    max_weight: float = 0.0
    daily_counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    def __add__(self, other: RowCounts) -> RowCounts:
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        maxima = {name: max(getattr(self, name), getattr(other, name)) for name in _MAXIMA}
        return RowCounts(**sums | maxima)

    def validate_rows(self) -> None:
        if not self.rows_read:
            raise DataError("the input has no rows")
        if not self.rows_used:
            reasons = ", ".join(f"{name} {rows:,}" for name, rows in self.dropped.most_common())
            raise DataError(
                f"none of the {self.rows_read:,} rows holds a preference: {reasons}"
                + format_advice(self.dropped)
            )
        # A single row is set against one observation, which is about what a prior is worth.
        other_weights = self.weight_sum - self.max_weight if self.weighted_count > 1 else 1
        if self.max_weight > MAX_WEIGHT_RATIO * other_weights:
            raise DataError(
                build_redactable_message(
                    "one row has the weight ",
                    f"{self.max_weight:g}",
                    f", over {MAX_WEIGHT_RATIO:g} times that of all others together, so they would "
                    "be lost in rounding; correct that row or leave it out",
                )
            )


class Dictionary(NamedTuple):
    """Distinct ids, and a 64-bit hash of each, by which batches agree on them."""

    labels: pa.Array
    keys: Ints

    @classmethod
    def from_labels(cls, labels: pa.Array) -> Dictionary:
        return cls(labels, hash_labels(labels))

    def select_codes(self, codes: Ints) -> Dictionary:
        return Dictionary(self.labels.take(codes), self.keys[codes])


@dataclass(frozen=True)
class EncodedBatch:
    """Lists whose codes index `items` and `segments`.

    Attributes:
        batches: those with and those without a preference.
    """

    row_counts: RowCounts
    batches: list[ListBatch]
    items: Dictionary
    segments: Dictionary | None
    controls: tuple[ColumnStatistics, ...] = ()

    @property
    def preferences(self) -> list[ListBatch]:
        return [batch for batch in self.batches if batch.has_preference]


class EncodingOptions(NamedTuple):
    """How rows are encoded.

    Attributes:
        candidate_items: the segment and item of all that a list ranks, if unranked items are last.
    """

    layout: RowLayout
    max_list_length: int
    with_users: bool = False
    with_funnel: bool = False
    candidate_items: pa.Table | None = None
    with_times: bool = True
    day_starts: tuple[float, ...] | None = None

    @property
    def batch_entries(self) -> int:
        """Of the rows of one batch, before its lists are completed with the candidate items."""
        if self.candidate_items is None:
            return BATCH_ENTRIES
        return BATCH_ENTRIES // count_largest_segment(self.candidate_items)


def count_largest_segment(pairs: pa.Table) -> int:
    if "segment" not in pairs.column_names:
        return max(1, len(pairs))
    return pc.max(pairs["segment"].value_counts().field("counts")).as_py() or 1


def hash_pairs(item_keys: Ints, segment_keys: Ints | None) -> Ints:
    return item_keys if segment_keys is None else hash_integers(item_keys) + segment_keys


def validate_columns(
    layout: RowLayout, schema: pa.Schema, sample_values: Callable[[str], pa.Array]
) -> RowLayout:
    """Fail on a column of the wrong type, and leave out a default weight that is all null.

    `schema` is by role. `sample_values` gives a role's first SAMPLE_ROWS non-null values.
    """
    for role, name in layout.get_columns_by_role().items():
        is_numeric = role.partition(":")[0] in layout.get_numeric_roles()
        if is_numeric and is_text(get_value_type(schema.field(role).type)):
            values, label = pa.chunked_array([sample_values(role)]), f"column {str(name)!r}"
            if len(values) and np.isnan(parse_flags(values, label)).all():
                example = f"({values[0].as_py()[:40]!r})"
                raise DataError(
                    build_redactable_message(f"{label} must hold numbers, not text ", example)
                )
    layout.read(schema.empty_table(), max_length=1)
    if is_optional(layout.weight) and not len(sample_values("weight")):
        return replace(layout, weight=None)
    return layout


def encode_rows(
    rows: Iterable[pa.RecordBatch], options: EncodingOptions, entry_count: int | None = None
) -> Iterator[EncodedBatch]:
    tables = split_rows(rows, options, entry_count or options.batch_entries)
    return map(partial(encode_table, options=options), tables)


def split_rows(
    rows: Iterable[pa.RecordBatch], options: EncodingOptions, entry_count: int
) -> Iterator[pa.Table]:
    """Regroup rows into tables of about `entry_count` entries, never splitting a list."""
    layout, size = options.layout, 0
    pending: list[pa.RecordBatch] = []
    for batch, count in _split_large_batches(rows, layout, entry_count // 8):
        pending.append(batch)
        size += count
        if size >= entry_count:
            table = pa.Table.from_batches(pending)
            end = _find_last_list(table) if isinstance(layout, LongLayout) else table.num_rows
            pending, size = table.slice(end).to_batches(), table.num_rows - end
            check_list_length(size, options.max_list_length)
            if end:
                yield table.slice(0, end)
    if size:
        yield pa.Table.from_batches(pending)


def encode_table(table: pa.Table, options: EncodingOptions) -> EncodedBatch:
    layout = options.layout
    read = layout.read(table, options.max_list_length, options.candidate_items)
    raw = [_attach_context(*pair, options) for pair in read.lists.groups if pair[0].list_count]
    names = [*layout.get_all_covariate_columns(), *layout.get_column_names("position_by")]
    used, batches = compact_items(raw if names else list(map(_merge_anonymous, raw)))
    items = Dictionary.from_labels(read.lists.items.take(used))
    segments = None if read.segments is None else Dictionary.from_labels(read.segments)
    controls: tuple[ColumnStatistics, ...] = ()
    if names:

        def hash_entries(batch: ListBatch) -> Ints:
            return hash_pairs(items.keys[batch.items], segments and segments.keys[batch.segments])

        batches, controls = extract_controls(batches, names, read.labels, hash_entries)
        batches = list(map(_merge_anonymous, batches))
    preferences = [batch for batch in batches if batch.has_preference]
    unchosen = [batch for batch in batches if not batch.has_preference]
    weights = [batch.counts for batch in raw if batch.has_preference and batch.counts is not None]
    row_counts = RowCounts(
        **vars(read.validation_counts),
        list_count=sum(batch.list_count for batch in raw),
        preference_count=sum(batch.list_count for batch in raw if batch.has_preference),
        max_length=max((batch.length for batch in raw), default=0),
        entry_count=sum(batch.items.size for batch in preferences),
        unchosen_entry_count=sum(batch.items.size for batch in unchosen),
        decayed_count=sum(batch.list_count for batch in raw if batch.weight_factors is not None),
        user_list_count=sum(map(_count_user_lists, preferences)),
        weighted_count=sum(map(len, weights)),
        weight_sum=sum(map(np.sum, weights)),
        max_weight=max(map(np.max, weights), default=0.0),
        daily_counts=count_by_day(read.lists.groups, names, options.day_starts),
    )
    return EncodedBatch(row_counts, preferences + unchosen, items, segments, controls)


def _count_user_lists(batch: ListBatch) -> int:
    return 0 if batch.users is None else int(np.count_nonzero(batch.users != NO_USER))


def _merge_anonymous(batch: ListBatch) -> ListBatch:
    """Lists with users are merged after the shuffle."""
    return batch if _count_user_lists(batch) else merge_duplicates(replace(batch, users=None))


def _attach_context(batch: ListBatch, context: ListContext, options: EncodingOptions) -> ListBatch:
    has_row_counts = options.with_users and context.counts is not None
    return replace(
        batch,
        counts=context.counts,
        weight_factors=context.weight_factors,
        row_counts=np.ones(batch.list_count) if has_row_counts else None,
        users=context.users if options.with_users else None,
        times=context.times if options.with_times else None,
        segments=None if context.segments is None else narrow_integers(context.segments),
        funnel_depths=batch.funnel_depths if options.with_funnel else None,
    )


def _split_large_batches(
    rows: Iterable[pa.RecordBatch], layout: RowLayout, max_entries: int
) -> Iterator[tuple[pa.RecordBatch, int]]:
    for batch in rows:
        count, half = layout.count_entries(batch), batch.num_rows // 2
        if count <= max_entries or not half:
            yield batch, count
        else:
            halves = [batch.slice(0, half), batch.slice(half)]
            yield from _split_large_batches(halves, layout, max_entries)


def _find_last_list(table: pa.Table) -> int:
    keys = table["id"].to_numpy()
    return keys.size if keys[-1] == MISSING else int(find_run_starts(keys)[-1])
