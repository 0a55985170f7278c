"""An in-memory table as a source of events."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.execution.collection import (
    LocalCollection,
    build_local_collection,
    count_partitions,
    map_in_threads,
)
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.events.blocks import EventBlock
from coarsenrank.inputs.events.funnel import Funnel
from coarsenrank.inputs.events.packing import KEY_ROLES, pack_events
from coarsenrank.inputs.events.visitors import (
    VISITOR_ROLES,
    VisitorStatistics,
    compute_visitor_statistics,
)
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.events import Events, find_parameter_fields, parse_parameter
from coarsenrank.inputs.layouts.presets import PRESETS
from coarsenrank.inputs.times import convert_to_microseconds
from coarsenrank.inputs.values import MISSING, encode_ids, flatten_arrays, is_array, is_text
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing import encoding


class LocalEventSource:
    def __init__(self, frame: LocalFrame, layout: Events, progress: Progress) -> None:
        self._frame, self._layout, self._progress = frame, layout, progress

    def count_names(self) -> dict[str | None, int]:
        codes, names = self._names
        counts = np.bincount(codes + 1, minlength=len(names) + 1).tolist()
        return {name: count for name, count in zip([None, *names], counts, strict=True) if count}

    def encode_events(
        self, funnel: Funnel
    ) -> tuple[LocalCollection[EventBlock], VisitorStatistics]:
        codes, names = self._names
        kinds = np.array([funnel.kinds.get(name, MISSING) for name in [*names, None]], np.int8)
        layout, roles = self._layout, self._layout.get_named_roles()
        columns: dict[str, Any] = {"kind": kinds[codes]}
        keyed = [role for role in (*KEY_ROLES, "time", "received") if role in roles]
        columns |= dict(zip(keyed, map_in_threads(self._read_role, keyed), strict=True))
        for role, read in layout.get_entry_columns(funnel.with_shown).items():
            columns[role] = self._read_field(read)
        table = pa.table(columns)
        if not (is_read := columns["kind"] != MISSING).all():
            table = table.filter(is_read)
        entry_count = len(
            flatten_arrays(table["item"], "")[1] if is_array(table["item"].type) else table
        )
        count = count_partitions(entry_count, pa.cpu_count(), encoding.BATCH_ENTRIES)
        rows = -(-len(table) // count)
        tables = [table.slice(start, rows) for start in range(0, len(table), rows)]
        blocks = map_in_threads(partial(pack_events, layout=layout), tables)
        return build_local_collection(
            blocks, entry_count, self._progress
        ), compute_visitor_statistics(blocks)

    def find_user_ids(self, keys: Ints) -> Any:
        found = np.empty(keys.size, object)
        for index, role in enumerate(VISITOR_ROLES):
            if (has_role := keys % 4 == index).any():
                ids = as_text(self._encode_role(role)[1].take(keys[has_role] // 4).to_pylist())
                found[has_role] = [f"{role} {id}" for id in ids]
        return found

    @cached_property
    def _names(self) -> tuple[Ints, list[str]]:
        if not self._layout.event:
            row_count = len(self._read_field(self._layout.get_first_item_column()))
            return np.full(row_count, MISSING), []
        codes, names = self._encode_role("event")
        return codes, as_text(names.to_pylist())

    def _read_role(self, role: str) -> Any:
        if role in KEY_ROLES:
            return self._encode_role(role)[0].astype(np.int64)
        names = self._layout.get_column_names(role)
        return pc.coalesce(
            *(convert_to_microseconds(self._read_event_field(name), name) for name in names)
        )

    def _encode_role(self, role: str) -> tuple[Ints, pa.Array]:
        """From the first of the role's columns that has one."""
        columns = [self._read_event_field(name) for name in self._layout.get_column_names(role)]
        if len(columns) > 1:
            columns = [column.cast(pa.string()) for column in columns]
        codes, ids = encode_ids(columns, self._layout.describe_columns(role))
        if is_text(ids.type) and role != "event":
            is_unset = pc.is_in(ids, pa.array(PRESETS[self._layout.preset].null_markers, ids.type))
            codes = np.where(np.append(is_unset, True)[codes], MISSING, codes)
        first, *others = codes.reshape(len(columns), len(columns[0]))
        for other in others:
            first = np.where(first == MISSING, other, first)
        return first, ids

    def _read_event_field(self, name: str) -> pa.ChunkedArray:
        column = self._read_field(name)
        if not is_array(column.type):
            return column
        lengths, values = flatten_arrays(column, name)
        return values.take(pa.array(np.cumsum(lengths) - lengths, mask=lengths == 0))

    def _read_field(self, name: str) -> pa.ChunkedArray:
        if (found := parse_parameter(name, self._frame.columns)) is None:
            return self._frame.column(name)
        array, key_field, key = found
        lengths, keys = flatten_arrays(self._frame.column(key_field), name)
        hits = np.flatnonzero(pc.equal(keys, key).fill_null(False))[::-1]
        indices = np.full(lengths.size, MISSING)
        indices[np.searchsorted(np.cumsum(lengths), hits, side="right")] = hits
        values = (
            self._frame.column(one) for one in find_parameter_fields(array, self._frame.columns)
        )
        taken = (
            flatten_arrays(one, name)[1].take(pa.array(indices, mask=indices < 0)) for one in values
        )
        texts = [one.cast(pa.string()) for one in taken if not pa.types.is_nested(one.type)]
        return pc.coalesce(*texts, pa.chunked_array([pa.nulls(lengths.size, pa.string())]))
