"""What runs in Spark's Python workers: elements to and from the rows of a DataFrame.

A partition is one stream of frames, split into rows of ROW_BYTES. Spark batches by row count, so
short rows bound every Arrow batch and cache page without a session setting. A table does not keep
its rows' order, so there each row is a whole frame, in the column STAGED_COLUMN.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from coarsenrank.errors import CoarsenRankError
from coarsenrank.execution.collection import retain_freed_memory
from coarsenrank.execution.serialization import PREFIX, deserialize_element, serialize_element

SCHEMA = "target int, data binary"
STAGED_COLUMN = "staged"
ROW_BYTES = 2048
BATCH_BYTES = 2048 * ROW_BYTES

Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Task:
    """The function that `mapInArrow` calls.

    Attributes:
        payload: a pickled function of Arrow batches and its arrays' bytes, or a broadcast of both.
            The arrays view those bytes, so a worker holds them once and cannot change them.
    """

    payload: Any

    def __call__(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        retain_freed_memory()
        pickled, buffers = getattr(self.payload, "value", self.payload)
        yield from pickle.loads(pickled, buffers=buffers)(batches)
        deque(batches, maxlen=0)  # Spark reuses a worker only if it has read all its input
        pa.default_memory_pool().release_unused()  # the worker's next task may not use Arrow


def write_messages(
    function: Callable[[Batches], Iterable[tuple[int, Any]]], is_staged: bool, batches: Batches
) -> Iterator[pa.RecordBatch]:
    """Serialize (target, element) messages. A user's error is sent too, and raised when read."""
    try:
        for target, element in function(batches):
            yield from _write_rows(target, element, is_staged)
    except CoarsenRankError as error:
        yield from _write_rows(0, error, is_staged)


def read_elements(batches: Batches) -> Iterator[Any]:
    nonempty = filter(len, batches)
    for first in nonempty:
        column = STAGED_COLUMN if STAGED_COLUMN in first.schema.names else "data"
        yield from read_frames(_get_bytes(batch[column]) for batch in chain([first], nonempty))


def read_frames(chunks: Iterable[Any]) -> Iterator[Any]:
    """Yield the elements of a stream of frames that arrives in chunks of any size."""
    source, unread = iter(chunks), memoryview(b"")

    def read_bytes(size: int) -> memoryview:
        nonlocal unread
        target, filled = memoryview(np.empty(size, np.uint8)), 0
        while filled < size and (unread or (unread := memoryview(next(source, b"")).cast("B"))):
            count = min(size - filled, len(unread))
            target[filled : filled + count], unread = unread[:count], unread[count:]
            filled += count
        return target[:filled]

    while prefix := bytes(read_bytes(PREFIX.size)):
        size = sum(PREFIX.unpack(prefix)) if len(prefix) == PREFIX.size else 0
        # No element is larger, so a greater size is a corrupt prefix and must not be allocated.
        yield deserialize_element(prefix, read_bytes(size if size < 2**33 else 0))


def _write_rows(target: int, element: Any, is_staged: bool) -> Iterator[pa.RecordBatch]:
    frame = pa.py_buffer(b"".join(serialize_element(element, redact=is_staged)))
    row_bytes, batch_bytes = (frame.size, frame.size) if is_staged else (ROW_BYTES, BATCH_BYTES)
    for start in range(0, frame.size, batch_bytes):
        data = frame[start : start + batch_bytes]
        offsets = np.append(np.arange(0, data.size, row_bytes), data.size).astype(np.int32)
        row_count = offsets.size - 1
        column = pa.Array.from_buffers(pa.binary(), row_count, [None, pa.py_buffer(offsets), data])
        targets = pa.array(np.full(row_count, target, np.int32))
        yield pa.record_batch([targets, column], names=["target", "data"])


def _get_bytes(column: pa.Array) -> pa.Buffer:
    """Return all rows end to end, which is how Arrow stores them."""
    _, offsets, data = column.buffers()
    dtype = np.dtype(np.int64 if pa.types.is_large_binary(column.type) else np.int32)
    bounds = np.frombuffer(offsets, dtype, len(column) + 1, column.offset * dtype.itemsize)
    return data[int(bounds[0]) : int(bounds[-1])]
