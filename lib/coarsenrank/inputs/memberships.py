"""Reads a categorical attribute, of which an item may have several values: `comedy|family`."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from coarsenrank.inputs import text_lists
from coarsenrank.inputs.cleaning import clean_column
from coarsenrank.inputs.layouts.controls import encode_levels
from coarsenrank.inputs.values import flatten_arrays, get_value_type, is_array, is_text


def read_memberships(column: pa.ChunkedArray, name: str) -> tuple[sparse.csr_matrix, list[str]]:
    """Return the indicator matrix of shape (rows, labels), and the labels."""
    description = f"the attribute {name!r}"
    if is_text(get_value_type(column.type)):
        column = _split_text(column.cast(pa.string()), name)
    lengths = np.ones(len(column), np.intp)
    if is_array(column.type):
        lengths, column = flatten_arrays(column, description)
    codes, labels = encode_levels([column], description)
    is_present = ~np.isnan(codes)
    cells = np.repeat(np.arange(lengths.size), lengths)[is_present], codes[is_present].astype(int)
    matrix = sparse.csr_matrix((np.ones(cells[0].size), cells), (lengths.size, len(labels)))
    return matrix.sign(), labels  # a value that a cell repeats counts once


def _split_text(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    cells = pc.unique(column).drop_null()
    if text_lists.is_bracketed(cells):
        return text_lists.split_lists(column, name, None)
    separator = next((mark for mark in "|;>,/" if _is_separator(cells, mark)), None)
    return column if separator is None else text_lists.split_lists(column, name, separator)


def _is_separator(cells: pa.Array, mark: str) -> bool:
    """Whether the parts between `mark` recur in other cells, unlike those of `Acme, Inc.`."""
    has_mark = pc.match_substring(cells, mark)
    if not pc.any(has_mark).as_py() or mark == "|":
        return bool(pc.any(has_mark).as_py())
    lengths, parts = flatten_arrays(pa.chunked_array([pc.split_pattern(cells, mark)]), "")
    codes = (
        clean_column(parts).fill_null("").combine_chunks().dictionary_encode().indices.to_numpy()
    )
    is_recurring = np.bincount(codes)[codes] > 1
    is_all_recurring = np.logical_and.reduceat(is_recurring, np.cumsum(lengths) - lengths)
    return bool(is_all_recurring[lengths > 1].mean() >= 0.5)
