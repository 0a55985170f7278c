"""Encode a table of events, whose columns are named by role, as an `EventBlock`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.events.blocks import EventBlock, compute_label_keys, hash_keys
from coarsenrank.inputs.events.funnel import VIEW
from coarsenrank.inputs.events.shown_lists import mask_rows, unfold_shown_lists
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, get_role_columns
from coarsenrank.inputs.layouts.events import EXTRA_ROLES, Events
from coarsenrank.inputs.layouts.presets import PRESETS
from coarsenrank.inputs.segments import encode_segments
from coarsenrank.inputs.values import (
    MISSING,
    encode_ids,
    expand_ranges,
    flatten_arrays,
    is_array,
    is_text,
    parse_numbers,
)
from coarsenrank.numerics.arrays import Ints, find_run_starts
from coarsenrank.numerics.hashing import hash_integers

# The engines supply these as keys from 0 to 2⁶¹, or MISSING.
KEY_ROLES = ("id", "user", "device", "session", "transaction")
NO_TIME = np.iinfo(np.int64).min


def pack_events(table: pa.Table, layout: Events) -> EventBlock:
    """Encode `table`. `kind` is a `Funnel` kind; `time` and `received` are in microseconds."""
    unread_count = 0
    if "shown" in table.column_names:
        table, unread_count = unfold_shown_lists(table, layout)
    rows, item_columns = _read_row_columns(table, layout), get_role_columns(table, "item")
    lengths = [flatten_arrays(column, "")[0] for column in item_columns if is_array(column.type)]
    has_item_arrays = bool(lengths)
    sizes = np.maximum.reduce([np.ones(table.num_rows, np.intp), *lengths])
    expander = _EntryExpander(sizes, PRESETS[layout.preset].null_markers)
    item, items = expander.encode_ids(item_columns, layout.describe_columns("item"))
    lists = [
        expander.encode_ids(get_role_columns(table, role), role)
        for role in ("list_id", "list_name")
    ]
    lists.append(expander.encode_ids(_get_search_ids(table, layout), "search_id"))
    position = expander.read_positions(
        get_role_columns(table, "position"), layout.describe_columns("position")
    )
    segments = None
    if layout.segment is not None and not layout.segments_by_list:
        columns = get_role_columns(table, "segment")
        rows["segment"], segments = encode_segments(columns, layout.describe_columns("segment"))

    is_run_start = np.zeros(item.size, bool)
    is_run_start[expander.entry_starts] = (
        True if has_item_arrays else _mark_changes(list(rows.values()))
    )
    for codes, labels in lists:
        if len(labels):
            is_run_start[1:] |= codes[1:] != codes[:-1]
    starts = np.flatnonzero(is_run_start)
    row = (
        np.searchsorted(expander.entry_starts, starts, side="right") - 1
        if has_item_arrays
        else starts
    )
    runs = {name: column[row] for name, column in rows.items()}
    runs["size"] = np.diff(starts, append=item.size).astype(np.int32)
    run_lists = [(codes[starts], labels) for codes, labels in lists]
    runs["list_id"], runs["list_name"], runs["search_id"] = (
        compute_label_keys(labels)[codes] for codes, labels in run_lists
    )
    if layout.segments_by_list:
        id_or_name = [
            labels.cast(pa.string()).take(pa.array(codes, mask=codes < 0))
            for codes, labels in run_lists[:2]
        ]
        runs["segment"], segments = encode_ids([pa.chunked_array([pc.coalesce(*id_or_name)])], "")
    extra_columns = {
        role: expander.expand_column(table[role])
        for role in table.column_names
        if role.partition(":")[0] in EXTRA_ROLES
    }
    block = EventBlock(runs, item, position, items, segments, extra_columns)
    block = _drop_invalid_entries(_add_content_hashes(block, row) if has_item_arrays else block)
    return replace(block, dropped=block.dropped + Counter(other_event=unread_count))


def _get_search_ids(table: pa.Table, layout: Events) -> list[pa.ChunkedArray]:
    """Return the columns of `search_id`. As a fallback, an event's own id applies only to views."""
    columns = get_role_columns(table, "search_id")
    fallbacks = PRESETS[layout.preset].fields.get("search_id", ())[1:]
    for index, name in enumerate(layout.get_column_names("search_id")):
        if name == layout.id and (index or name in fallbacks):
            columns[index] = mask_rows(columns[index], table["kind"].to_numpy() != VIEW)
    return columns


def _read_row_columns(table: pa.Table, layout: Events) -> dict[str, Ints]:
    absent = np.full(table.num_rows, MISSING, np.int8)
    rows = {
        role: table[role].to_numpy() if role in table.column_names else absent for role in KEY_ROLES
    }
    rows["kind"] = table["kind"].to_numpy()
    rows["time"] = table["time"].fill_null(NO_TIME).to_numpy()
    if layout.received is not None:
        rows["received"] = table["received"].fill_null(np.iinfo(np.int64).max).to_numpy()
    if layout.offset:
        offset = parse_numbers(table["offset"], layout.describe_columns("offset"))
        rows["offset"] = np.where(np.isfinite(offset) & (offset > 0), offset, 0).astype(np.float32)
    for role in {"weight", WEIGHT_FACTOR_COLUMN} & set(table.column_names):
        rows[role] = parse_numbers(table[role], layout.describe_columns("weight"))
    return rows


def _mark_changes(columns: list[Ints]) -> np.ndarray:
    changes = np.zeros(columns[0].size, bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return changes


class _EntryExpander:
    """Expands columns to one value per entry. A row without items gets one, to be counted."""

    def __init__(self, sizes: Ints, null_markers: tuple[str, ...]) -> None:
        self.sizes, self._null_markers = sizes, null_markers
        self.entry_starts = np.cumsum(sizes) - sizes

    def encode_ids(self, columns: list[pa.ChunkedArray], description: str) -> tuple[Ints, pa.Array]:
        """Encode each entry's first non-null id among `columns`."""
        if not columns:
            return np.broadcast_to(np.int32(MISSING), self.sizes.sum()), pa.array([], pa.string())
        flattened = list(map(_flatten_column, columns))
        codes, labels = encode_ids([values for _, values in flattened], description)
        if self._null_markers and is_text(labels.type):
            is_null = pc.is_in(labels, pa.array(self._null_markers, labels.type))
            codes = np.where(np.append(is_null, True)[codes], np.int32(MISSING), codes)
        column_codes = np.split(codes, np.cumsum([len(values) for _, values in flattened])[:-1])
        result = self._expand_values(column_codes[0], flattened[0][0], MISSING)
        for (lengths, _), fallback_codes in zip(flattened[1:], column_codes[1:], strict=True):
            if fallback_codes.size:
                result = np.where(
                    result == MISSING, self._expand_values(fallback_codes, lengths, MISSING), result
                )
        return result, labels

    def read_positions(self, columns: list[pa.ChunkedArray], description: str) -> np.ndarray:
        """Return positions, with NaN for any value that is not a non-negative integer."""
        if not columns:
            return np.full(self.sizes.sum(), np.nan, np.float32)
        lengths, values = _flatten_column(columns[0])
        result = parse_numbers(values, description).astype(np.float32)
        result[~((result >= 0) & (result == np.floor(result)) & (result < 1e9))] = np.nan
        return self._expand_values(result, lengths, np.nan)

    def expand_column(self, column: pa.ChunkedArray) -> pa.Array:
        lengths, values = _flatten_column(column)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type).cast(pa.string())
        indices = self._expand_values(np.arange(len(values)), lengths, MISSING)
        return values.take(pa.array(indices, mask=indices == MISSING)).combine_chunks()

    def _expand_values(
        self, values: np.ndarray, lengths: Ints | None, missing: float
    ) -> np.ndarray:
        if lengths is None:
            return values if values.size == self.sizes.sum() else np.repeat(values, self.sizes)
        if np.array_equal(lengths, self.sizes):
            return values
        offsets = expand_ranges(0, self.sizes)
        indices = offsets + np.repeat(np.cumsum(lengths) - lengths, self.sizes)
        indices[offsets >= np.repeat(lengths, self.sizes)] = -1
        return np.append(values, np.array(missing, values.dtype))[indices]


def _flatten_column(column: pa.ChunkedArray) -> tuple[Ints | None, pa.ChunkedArray]:
    return flatten_arrays(column, "") if is_array(column.type) else (None, column)


def _add_content_hashes(block: EventBlock, row: Ints) -> EventBlock:
    """Hash each whole event: `items_hash` its items and lists, `content_hash` positions too."""
    event_starts = find_run_starts(row)
    run_counts = np.diff(event_starts, append=row.size)
    starts = block.get_run_starts()
    keys = compute_label_keys(block.items)[block.item].view(np.uint64)
    multipliers = 2 * expand_ranges(0, block["size"]) + 1
    positions = np.nan_to_num(block.position, nan=-1).astype(np.int64).view(np.uint64)
    items = np.add.reduceat(keys * multipliers.view(np.uint64), starts)
    items_hash = hash_keys(items, block["list_id"], block["list_name"], block["search_id"])
    content_hash = items_hash + hash_integers(np.add.reduceat(keys * positions, starts))
    hashes = {"items_hash": items_hash, "content_hash": content_hash}
    runs = {
        name: np.repeat(np.add.reduceat(column, event_starts), run_counts)
        for name, column in hashes.items()
    }
    runs["part"] = expand_ranges(0, run_counts).astype(np.int32)
    return replace(block, runs=block.runs | runs)


def _drop_invalid_entries(block: EventBlock) -> EventBlock:
    has_no_visitor = (
        np.maximum.reduce([block[role] for role in ("user", "device", "session")]) == MISSING
    )
    dropped, is_invalid = Counter[str](), np.zeros(block.item.size, bool)
    for reason, runs in {
        "missing_time": block["time"] == NO_TIME,
        "no_visitor": has_no_visitor,
    }.items():
        if runs.any():
            entries = np.repeat(runs, block["size"])
            dropped[reason] = int(np.count_nonzero(entries & ~is_invalid))
            is_invalid |= entries
    dropped["missing_item"] = int(np.count_nonzero((block.item == MISSING) & ~is_invalid))
    return replace(block.drop_entries(is_invalid | (block.item == MISSING)), dropped=+dropped)
