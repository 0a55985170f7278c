"""Encoding a table that is in this process's memory."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from coarsenrank.execution.collection import (
    LocalCollection,
    build_local_collection,
    count_partitions,
    map_in_threads,
)
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.segments import combine_codes
from coarsenrank.inputs.times import convert_to_seconds
from coarsenrank.inputs.values import MISSING, encode_ids
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing import encoding
from coarsenrank.preprocessing.encoding import EncodedBatch, EncodingOptions


def encode_frame(
    frame: LocalFrame, options: EncodingOptions, values: dict[str, str], progress: Progress
) -> tuple[LocalCollection[EncodedBatch], RowLayout]:
    """Return the encoded batches and the layout that read them."""
    table = _select_roles(frame, options.layout, values)
    layout = encoding.validate_columns(options.layout, table.schema, partial(_sample_values, table))
    options, entry_count = options._replace(layout=layout), layout.count_entries(table)
    count = count_partitions(entry_count, pa.cpu_count(), encoding.BATCH_ENTRIES)
    size, tables = min(-(-entry_count // count), options.batch_entries), [table]
    if size < entry_count:
        tables = list(encoding.split_rows(table.to_batches(), options, size))
    batches = map_in_threads(partial(encoding.encode_table, options=options), tables)
    merged_count = sum(batch.items.size for encoded in batches for batch in encoded.batches)
    return build_local_collection(batches, merged_count, progress), layout


def find_user_ids(frame: LocalFrame, layout: RowLayout, keys: Ints) -> Any:
    if layout.user is None:
        return np.empty(0, object)
    ids = encode_ids([frame.column(layout.user)], layout.describe_columns("user"))[1]
    return ids.take(keys).to_pandas().array


def _select_roles(frame: LocalFrame, layout: RowLayout, values: dict[str, str]) -> pa.Table:
    """Return the layout's columns, with keys for users and list ids, and each list adjacent."""
    names = layout.get_columns_by_role() | values

    def read_column(role: str) -> Any:
        column = frame.column(names[role])
        if role == "time":  # all at once, since one date can decide the format of the others
            return convert_to_seconds(column, names[role])
        if role.partition(":")[0] not in ("user", "id"):
            return column
        return encode_ids([column], f"column {str(names[role])!r}")[0].astype(np.int64)

    roles = list(names)
    columns = dict(zip(roles, map_in_threads(read_column, roles), strict=True))
    if not isinstance(layout, LongLayout):
        return pa.table(columns)
    ids = [columns[role] for role in roles if role.partition(":")[0] == "id"]
    segments = [columns[role] for role in roles if role.partition(":")[0] == "segment"]
    if (
        len(
            parts := ids
            + [encode_ids([one], layout.describe_columns("segment"))[0] for one in segments]
        )
        > 1
    ):
        columns["id"] = np.where(np.minimum.reduce(ids) == MISSING, MISSING, combine_codes(parts))
    keys, table = columns["id"], pa.table(columns)
    return table if (keys[1:] >= keys[:-1]).all() else table.take(np.argsort(keys))


def _sample_values(table: pa.Table, role: str) -> pa.Array:
    return table[role].drop_null().slice(0, encoding.SAMPLE_ROWS).combine_chunks()
