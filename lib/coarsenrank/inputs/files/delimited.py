"""Reader for CSV and other delimited text. Every column is read as text."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.files.header import (
    HEADER_SEARCH_ROWS,
    HeaderCandidate,
    HeaderPredicate,
    find_header,
)

DELIMITERS = ",;\t|"
HEADER_SEARCH_CHARACTERS = 1 << 20
MAX_CELL_CHARACTERS = 1 << 30
BATCH_ROWS = 10_000


def read_delimited(text: str, is_header: HeaderPredicate) -> pa.Table:
    """Parse the rows below the header. The metadata key `delimiter` holds the delimiter."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    header = _detect_header(text[:HEADER_SEARCH_CHARACTERS], is_header)
    names, rows = header.column_names, _iter_rows(text, header)
    columns: list[list[pa.Array]] = [[] for _ in names]
    # Batches bound the number of Python strings that are alive at once.
    while cells := list(itertools.chain.from_iterable(itertools.islice(rows, BATCH_ROWS))):
        for index, chunks in enumerate(columns):
            chunks.append(pa.array(cells[index :: len(names)], pa.string()))
    arrays = [pa.chunked_array(chunks, pa.string()) for chunks in columns]
    return pa.table(arrays, names=names, metadata={"delimiter": header.source})


def _create_reader(stream: io.StringIO, delimiter: str, strict: bool = False) -> Any:
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _detect_header(text: str, is_header: HeaderPredicate) -> HeaderCandidate:
    """Find the header row, and the delimiter as its `source`."""

    def read_first_rows(delimiter: str) -> list[list[str]]:
        reader = _create_reader(io.StringIO(text, newline=""), delimiter)
        return list(itertools.islice(reader, HEADER_SEARCH_ROWS))

    first_rows = {delimiter: read_first_rows(delimiter) for delimiter in DELIMITERS}
    header = find_header(first_rows, is_header)
    if header and (header.is_filled or header.is_accepted(is_header)):
        return header
    # Spaces also occur within names, so they are the delimiter only if no other one fits.
    spaced = find_header({" ": read_first_rows(" ")}, is_header)
    if spaced and spaced.is_filled and (spaced.row_index == 0 or spaced.is_accepted(is_header)):
        return spaced
    if header is None:
        raise DataError("the file is empty")
    return header


def _iter_rows(text: str, header: HeaderCandidate) -> Iterator[list[str]]:
    """Yield the rows below the header, each with as many cells as the header."""
    stream, width = io.StringIO(text, newline=""), len(header.column_names)
    reader = _create_reader(stream, header.source)
    start, line_number = 0, 1
    for index, row in enumerate(reader):
        if reader.line_num > line_number:
            _validate_quotes(text[start : stream.tell()], header.source, line_number)
        if index > header.row_index:
            yield row if len(row) == width else _normalize_row_width(row, header, line_number)
        start, line_number = stream.tell(), reader.line_num + 1


def _validate_quotes(record: str, delimiter: str, line_number: int) -> None:
    """Reject a multi-line record that a stray quote made out of several rows."""
    reader = _create_reader(io.StringIO(record, newline=""), delimiter, strict=True)
    try:
        next(reader)
    except csv.Error:
        # An error on the first line is only text after a closing quote, as in `"a" ,b`.
        if reader.line_num > 1:
            raise DataError(
                f"line {line_number} opens a quote that it does not close; close or remove it"
            ) from None


def _normalize_row_width(row: list[str], header: HeaderCandidate, line_number: int) -> list[str]:
    """Pad a short row with empty cells, or remove a long row's empty trailing cells."""
    width = len(header.column_names)
    if "".join(row[width:]).strip():
        raise DataError(
            f"line {line_number} has {len(row)} values but the header has {width}; "
            f"put quotes around values that contain {header.source!r}"
        )
    if header.source == " " and any(row) and any(header.column_names[len(row) :]):
        raise DataError(
            f"line {line_number} lacks a value, and its column is ambiguous in a space-delimited "
            'file; write an empty value as ""'
        )
    return row[:width] + [""] * (width - len(row))
