"""Loading a file: read it, detect its layout, and parse its numbers, times and lists."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs import layouts, text_lists
from coarsenrank.inputs.dates import parse_times
from coarsenrank.inputs.files.ids import normalize_id_columns
from coarsenrank.inputs.files.numbers import (
    convert_numeric_text,
    is_decimal_point_default,
    normalize_numbers,
)
from coarsenrank.inputs.files.reading import read_file
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.layouts.columns import find_column, make_default
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.reading.detection import build_candidate_layouts, match_layout
from coarsenrank.inputs.reading.resolution import find_layout, resolve_roles
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import flatten_arrays, is_array, is_text


@dataclass(frozen=True)
class ParseOptions:
    """Parser options for ambiguous files. None infers the value from the file."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    list_separator: str | None = None


def load_file(
    path: str | Path, fields: Mapping[str, Any] | None = None, options: ParseOptions | None = None
) -> tuple[pa.Table, layouts.Layout]:
    """Return the file's table and layout. `fields` is a configuration's `layout` section."""
    options, candidate_layouts = options or ParseOptions(), build_candidate_layouts(fields or {})

    def is_header(names: list[str], is_first: bool) -> bool:
        sample = TableSample.from_names(list(filter(None, names)))
        with contextlib.suppress(DataError):
            if isinstance(candidate_layouts[0], Events):
                return bool(candidate_layouts[0].resolve(sample.columns))
            if isinstance(layout := candidate_layouts[0], layouts.Alternatives):
                return bool(find_column(layout.chosen, sample.columns, "chosen"))
            # Below the first row, `Team 1, Team 2` or `1st, 2nd` is more likely data.
            # Every shape has several columns, and matching one to an unsplit line is slow.
            by_shape = is_first and len(names) > 1
            return match_layout(candidate_layouts, sample, by_shape) is not None
        return False

    table = read_file(path, sheet=options.sheet, encoding=options.encoding, is_header=is_header)
    if table.num_columns == 0:
        raise DataError(f"{path} is empty")
    if len(table) == 0:
        raise DataError(f"{path} has column names but no rows")
    layout = _apply_file_options(find_layout(LocalFrame(table), fields)[1], table, options)
    resolved = resolve_roles(LocalFrame(table), layout).layout
    table = _normalize_item_ids(_parse_cells(table, resolved, options), resolved)
    # These fields are inferred from the lists' text, which is lost once the lists are split.
    syntax = {
        name: getattr(resolved, name) for name in ("separator", "ties") if name in vars(layout)
    }
    return table, replace(layout, **syntax)


def _apply_file_options(layout: Any, table: pa.Table, options: ParseOptions) -> layouts.Layout:
    """Apply `list_separator`, and the default for `unranked` in a PrefLib table's metadata."""
    if options.list_separator and isinstance(layout, layouts.Lists | layouts.Choices):
        return replace(layout, separator=options.list_separator)
    unranked = (table.schema.metadata or {}).get(b"unranked")
    if unranked is None or not isinstance(layout, layouts.Rankings):
        return layout
    weight = layout.weight and str(layout.weight)
    treatment = layout.unranked or make_default(unranked.decode())
    return replace(layout, weight=weight, unranked=treatment)  # type: ignore[arg-type]


def _parse_cells(table: pa.Table, layout: layouts.Layout, options: ParseOptions) -> pa.Table:
    """Parse the text in the layout's number, time, list and control columns."""
    number_format = options.decimal, is_decimal_point_default(table)
    numeric_roles = ["weight", "rank", "ranks", "position", "outcomes", "scores"]
    if getattr(layout, "labels", None) == "probability":
        numeric_roles.append("outcome")
    for name in _get_text_columns(table, layout, *numeric_roles):
        numbers = normalize_numbers(table[name], name, *number_format)
        table = _replace_column(table, name, numbers)
    for name in _get_text_columns(table, layout, "time"):
        table = _replace_column(table, name, parse_times(table[name], name, options.date_format))
    if isinstance(layout, layouts.Lists | layouts.Choices) and layout.has_list_cells:
        for name in _get_text_columns(table, layout, *layout.roles, "controls", "features"):
            lists = text_lists.split_lists(table[name], name, layout.separator)
            table = _replace_column(table, name, lists)
    for control, names in layout.get_all_covariate_columns().items():
        for name in set(names) & set(table.column_names) if not layout.is_category(control) else ():
            table = _replace_column(table, name, _convert_control(table[name], name, number_format))
    return table


def _convert_control(column: pa.ChunkedArray, name: str, number_format: tuple) -> pa.ChunkedArray:
    if not is_array(column.type):
        return convert_numeric_text(column, name, *number_format)
    lengths, entries = flatten_arrays(column, name)
    entries = _convert_control(entries, name, number_format).combine_chunks()
    return pa.chunked_array([pa.LargeListArray.from_arrays([0, *lengths.cumsum()], entries)])


def _normalize_item_ids(table: pa.Table, layout: layouts.Layout) -> pa.Table:
    names = _get_role_columns(table, layout, *layout.item_roles)
    columns = normalize_id_columns([table[name] for name in names])
    for name, column in zip(names, columns, strict=True):
        table = _replace_column(table, name, column)
    return table


def _get_role_columns(table: pa.Table, layout: layouts.Layout, *roles: str) -> list[str]:
    names = [name for role in roles for name in layout.get_named_roles().get(role, ())]
    return [name for name in names if name in table.column_names]


def _get_text_columns(table: pa.Table, layout: layouts.Layout, *roles: str) -> list[str]:
    return [
        name
        for name in _get_role_columns(table, layout, *roles)
        if is_text(table[name].type) and table[name].null_count < len(table)
    ]


def _replace_column(table: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
