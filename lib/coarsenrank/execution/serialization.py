"""The one serialized form of elements, in Spark's cache, shuffles, results and staging tables.

A frame is a JSON header that says how the element nests, followed by the buffers of its NumPy
arrays and Arrow IPC streams. Reading one runs no code of the writer's choosing, as unpickling
would, so a staging table that others can write to is safe to read.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import re
import struct
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from coarsenrank.errors import (
    CoarsenRankError,
    ConfigError,
    DataError,
    build_redactable_message,
    get_redacted_message,
)
from coarsenrank.execution.collection import LocalCollection, build_local_collection

# The byte counts of the header and of the buffers.
PREFIX = struct.Struct("<QQ")
ALIGNMENT = 16
_PACKAGES = "evaluation|inputs|likelihood|models|numerics|optimization|preprocessing|results"
_RECORD_MODULE = re.compile(rf"coarsenrank\.({_PACKAGES})(\.[a-z_]+)+")
_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "Counter": Counter}
_CORRUPTION = pa.ArrowException, OSError, ImportError, LookupError, TypeError, ValueError


def serialize_element(element: Any, redact: bool = False) -> Iterator[memoryview]:
    """Yield the parts of one frame. `redact` omits source values from an error's message."""
    writer = _FrameWriter(redact)
    header = json.dumps(writer.describe_value(element)).encode()
    header += b" " * (-len(header) % ALIGNMENT)
    yield memoryview(PREFIX.pack(len(header), writer.byte_count) + header)
    yield from writer.buffers


def deserialize_element(prefix: bytes, body: memoryview) -> Any:
    """Return the element of one frame, whose arrays view `body`. A serialized error is raised."""
    try:
        header_size = PREFIX.unpack(prefix)[0]
        element = _build_value(json.loads(bytes(body[:header_size])), body[header_size:])
    except (*_CORRUPTION, struct.error):
        raise DataError("a staging table holds rows that this fit did not write") from None
    if isinstance(element, CoarsenRankError):
        raise element
    return element


def to_ipc_buffer(table: pa.Table | pa.RecordBatch, compression: str | None = None) -> pa.Buffer:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue()


class _FrameWriter:
    def __init__(self, redact: bool) -> None:
        self.buffers: list[memoryview] = []
        self.byte_count, self._redact = 0, redact

    def describe_value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray):
            span = self._add_buffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return ["numpy", value.dtype.str, value.shape, *span]
        if isinstance(value, pa.Table):
            return ["table", *self._add_buffer(to_ipc_buffer(value))]
        if isinstance(value, pa.Array):
            return ["array", self.describe_value(pa.table({"values": value}))]
        if sparse.issparse(value):
            matrix = value.tocsr()
            arrays = matrix.data, matrix.indices, matrix.indptr
            return ["sparse", matrix.shape, self.describe_value(arrays)]
        if isinstance(value, LocalCollection):
            return ["collection", self.describe_value(value.collect())]
        if isinstance(value, CoarsenRankError):
            redacted = get_redacted_message(value.args[0])
            message = redacted if self._redact else str(value)
            return ["error", isinstance(value, ConfigError), message, redacted]
        if kind in _SEQUENCES.values():
            return [kind.__name__, list(map(self.describe_value, value))]
        if kind in _MAPPINGS.values():
            return ["mapping", kind.__name__, self.describe_value(list(value.items()))]
        names = _load_record_type(kind.__module__, kind.__name__)[1]
        fields = [self.describe_value(getattr(value, name)) for name in names]
        return ["record", kind.__module__, kind.__name__, fields]

    def _add_buffer(self, data: Any) -> tuple[int, int]:
        view, start = memoryview(data).cast("B"), self.byte_count
        padding = -len(view) % ALIGNMENT
        self.buffers += [view, memoryview(bytes(padding))]
        self.byte_count += len(view) + padding
        return start, start + len(view)


def _build_value(description: Any, buffers: memoryview) -> Any:
    match description:
        case ["numpy", dtype, shape, start, end]:
            return np.frombuffer(buffers[start:end], dtype).reshape(shape)  # it refuses objects
        case ["record", module, name, fields]:
            kind, names = _load_record_type(module, name)
            values = (_build_value(field, buffers) for field in fields)
            return kind(**dict(zip(names, values, strict=True)))
        case ["table", start, end]:
            table = pa.ipc.open_stream(pa.py_buffer(buffers[start:end])).read_all()
            table.validate(full=True)
            return table
        case ["array", table]:
            return _build_value(table, buffers).column(0).combine_chunks()
        case ["sparse", shape, arrays]:
            matrix = sparse.csr_matrix(_build_value(arrays, buffers), shape=tuple(shape))
            matrix.check_format()
            return matrix
        case ["collection", elements]:
            return build_local_collection(_build_value(elements, buffers))
        case ["error", is_config_error, message, redacted]:
            text: Any = build_redactable_message(message, "")
            text.redacted_text = redacted
            return (ConfigError if is_config_error else DataError)(text)
        case ["mapping", kind, items]:
            return _MAPPINGS[kind](dict(_build_value(items, buffers)))
        case [kind, values]:
            return _SEQUENCES[kind](_build_value(value, buffers) for value in values)
    return description


@cache
def _load_record_type(module: str, name: str) -> tuple[type, list[str]]:
    """Return one of this package's dataclasses or named tuples, and its field names."""
    kind = vars(importlib.import_module(module))[name] if _RECORD_MODULE.fullmatch(module) else None
    if isinstance(kind, type) and kind.__module__ == module:
        if dataclasses.is_dataclass(kind):
            return kind, [field.name for field in dataclasses.fields(kind)]
        if names := getattr(kind, "_fields", None):
            return kind, list(names)
    raise TypeError(f"{module}.{name} is not a serializable record type")
