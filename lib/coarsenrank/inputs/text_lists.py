"""Parse lists of ids in one cell: `["a", "b"]`, `['a' 'b']`, `[a, b]`, `a > b` or `a|b`."""

from __future__ import annotations

import ast
import json
import re

import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.cleaning import TEXT_LIST, clean_column, map_distinct, map_list_entries

SEPARATORS = (">", "|", ";", ",")

# Lists that can be split at every comma, which is many times faster than parsing each cell.
_SIMPLE_ID = r""" ?("[^"'\\,]+"|'[^"'\\,]+'|\d+)"""
_SIMPLE_LIST = rf"^\[{_SIMPLE_ID}(,{_SIMPLE_ID})*\]$"
# A sample may have truncated a long cell.
_BRACKETED = r"(?s)^\[(.*\]|.{999,})$"
_ELEMENT = re.compile(r"""("(?:[^"\\]|\\.)*")|('(?:[^'\\]|\\.)*')|([^,\s][^,]*)""")


def is_bracketed(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether most cells are bracketed lists, so that one outlier cannot change the format."""
    return (pc.mean(pc.match_substring_regex(cells, _BRACKETED)).as_py() or 0) > 0.5


def find_separator(cells: pa.Array, name: str) -> str | None:
    """Return the separator that most cells contain, or None for bracketed lists."""
    if cells.null_count == len(cells) or is_bracketed(cells):
        return None
    masks = {separator: pc.match_substring(cells, separator) for separator in SEPARATORS}
    counts = {separator: pc.sum(mask, min_count=0).as_py() for separator, mask in masks.items()}
    best, second = sorted(SEPARATORS, key=lambda separator: -counts[separator])[:2]
    if counts[best] == counts[second]:
        problem = f"both {best!r} and {second!r}" if counts[best] else f"none of {' '.join(counts)}"
        raise DataError(
            f"the lists in column {name!r} contain {problem}; say what separates their items with "
            "layout.separator, or --list-separator"
        )
    return best


def find_tie_separator(cells: pa.Array, name: str) -> str:
    """Return the tie separator of lists such as `A > B = C`, or raise if it is ambiguous."""
    entries = pc.split_pattern(cells, ">").flatten()
    if pc.any(pc.match_substring(entries, "=")).as_py() and not is_tie_separator(entries, "="):
        raise DataError(
            f"'=' in column {name!r} may mark ties or be part of names; set layout.ties to '=' "
            "for the one, or layout.separator to '>' for the other"
        )
    return "="


def is_tie_separator(entries: pa.Array, separator: str) -> bool:
    """Whether most of the ids that `separator` joins also occur as whole entries."""
    distinct = {entry.strip() for entry in pc.unique(entries).drop_null().to_pylist()}
    parts = {
        part.strip() for entry in distinct if separator in entry for part in entry.split(separator)
    }
    return 2 * len(parts & distinct) > len(parts)


def split_lists(column: pa.ChunkedArray, name: str, separator: str | None) -> pa.ChunkedArray:
    """Parse text into lists. Without a `separator`, a cell is a bracketed list or one id."""
    if separator is not None and not is_bracketed(column):
        # Survey tools leave a leading or trailing separator, which introduces no item.
        lists = pc.split_pattern(pc.utf8_trim(column, separator + " "), separator)
    elif pc.all(pc.match_substring_regex(column, _SIMPLE_LIST)).as_py():
        quoted = pc.split_pattern(pc.utf8_slice_codeunits(column, 1, -1), ",")
        lists = map_list_entries(quoted, lambda ids: pc.utf8_trim(ids, " \"'"))
    else:
        lists = map_distinct(column, lambda cells: _parse_lists(cells.to_pylist(), name))
    return clean_column(lists)


def _parse_lists(cells: list[str], name: str) -> pa.Array:
    return pa.array([_parse_list(cell, name) for cell in cells], TEXT_LIST)


def _parse_list(cell: str, name: str) -> list[str | None]:
    if not (cell.startswith("[") and cell.endswith("]")):
        return [cell]
    content = cell[1:-1].strip()
    if re.fullmatch(r"[-\d\s]*", content):  # NumPy prints arrays without commas
        return list(content.split())
    try:
        return [_parse_element(*groups) for groups in _ELEMENT.findall(content)]
    except (ValueError, SyntaxError):
        raise DataError(
            build_redactable_message(
                "", cell[:80], f" in column {name!r} is not a flat list of ids"
            )
        ) from None


def _parse_element(double_quoted: str, single_quoted: str, unquoted: str) -> str | None:
    if (
        unquoted.startswith(("[", "{")) or "..." in unquoted.split()
    ):  # nested, or truncated by NumPy
        raise ValueError(unquoted)
    if unquoted:
        return None if unquoted.strip() in ("null", "None") else unquoted.strip()
    quoted = double_quoted or single_quoted
    if "\\" not in quoted:
        return quoted[1:-1]
    return json.loads(quoted) if double_quoted else ast.literal_eval(quoted)
