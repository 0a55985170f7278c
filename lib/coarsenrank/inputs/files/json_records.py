"""Reader for JSON Lines, and for JSON files that hold an array of records."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from coarsenrank.errors import DataError

_NON_WHITESPACE = re.compile(r"\S")


def read_json(text: str) -> pa.Table:
    """Parse the records into a table with a column for each key. A missing key gives null."""
    records = list(_iter_records(text))
    if not records:
        raise DataError("the file is empty")
    if not all(isinstance(record, dict) for record in records):
        raise DataError('each JSON record must be an object, like {"winner": "a", "loser": "b"}')
    records = [record for record in records if not _is_bulk_action(record)] or records
    return pa.table(_build_fields(records))


def _is_bulk_action(record: dict[str, Any]) -> bool:
    """Whether `record` is a line that OpenSearch's bulk format puts before each document."""
    return len(record) == 1 and isinstance(record.get("index", record.get("create")), dict)


def _iter_records(text: str) -> Iterator[Any]:
    """Yield each top-level JSON value, or its elements if it is an array."""
    decoder, offset = json.JSONDecoder(), 0
    while start := _NON_WHITESPACE.search(text, offset):
        try:
            value, offset = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            # The decoder notices a truncated object only on a later line.
            error_offset = error.pos if start[0] == "[" else start.start()
            line_number = text.count("\n", 0, error_offset) + 1
            raise DataError(
                f"line {line_number} is not valid JSON ({error.msg}); "
                "expected one object per line, or one array of objects"
            ) from None
        yield from value if isinstance(value, list) else [value]


def _build_fields(records: list[dict[str, Any]]) -> dict[str, pa.Array]:
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: _build_column([record.get(name) for record in records]) for name in names}


def _build_column(values: list[Any]) -> pa.Array:
    """Keep the values' type if they share one; otherwise convert them to text.

    This applies to each field of nested objects, so that one mixed field leaves the others typed.
    """
    types = _get_types(values)
    if types == {dict}:
        fields = _build_fields([value or {} for value in values])
        if not fields:
            return pa.nulls(len(values))
        is_null = pa.array([value is None for value in values])
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=is_null)
    if types == {list}:
        entries = list(chain.from_iterable(filter(None, values)))
        # As text, a list among ids would pass for an id.
        if len(entry_types := _get_types(entries)) < 2 or not entry_types & {dict, list}:
            offsets = pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())
            is_null = pa.array([value is None for value in values])
            return pa.ListArray.from_arrays(offsets, _build_column(entries), mask=is_null)
    elif len(types) < 2 or types == {int, float}:
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    texts = (value if isinstance(value, str | None) else json.dumps(value) for value in values)
    return pa.array(texts, pa.string())


def _get_types(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}
