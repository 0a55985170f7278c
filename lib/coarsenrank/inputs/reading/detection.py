"""Detection of a table's layout, and of the columns for roles that the user did not set."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coarsenrank.errors import CoarsenRankError, ConfigError, DataError
from coarsenrank.inputs.layouts import (
    Ballots,
    Choices,
    Grid,
    Impressions,
    Layout,
    Lists,
    Pairs,
    Rankings,
    Votes,
)
from coarsenrank.inputs.layouts.base import SHARED_ROLES
from coarsenrank.inputs.layouts.columns import (
    ROW_COLUMN,
    DefaultColumn,
    MissingColumnError,
    find_column,
    format_names,
    normalize_name,
)
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.layouts.presets import find_preset
from coarsenrank.inputs.reading.layout_suggestion import UnknownLayoutError
from coarsenrank.inputs.reading.shapes import SHAPE_MATCHERS
from coarsenrank.inputs.sample import TableSample
from coarsenrank.mappings import build_dataclass, format_suggestion

ROW_LAYOUT_TYPES = (Pairs, Votes, Rankings, Impressions, Choices, Lists, Ballots, Grid)


def build_candidate_layouts(fields: Mapping[str, Any]) -> list[Layout]:
    """Build every layout that accepts `fields`, a configuration's `layout` section."""
    if "kind" in fields:
        return [build_dataclass(Layout, fields, "layout")]
    field_names = {
        kind: {field.name for field in dataclasses.fields(kind)}
        for kind in (*ROW_LAYOUT_TYPES, Events)
    }
    all_fields = sorted(set().union(*field_names.values()))
    for field in fields.keys() - set(all_fields):
        raise ConfigError(f"unknown key layout.{field}; {format_suggestion(field, all_fields)}")
    layouts: list[Layout] = []
    errors = [ConfigError(f"no layout has all of the keys {format_names(list(fields))}")]
    for kind in (kind for kind in field_names if fields.keys() <= field_names[kind]):
        try:
            layouts.append(build_dataclass(kind, fields, "layout"))
        except ConfigError as error:
            errors.insert(-1, error)
    if not layouts:
        raise errors[0]
    layouts = [layout for layout in layouts if not isinstance(layout, Events)] or layouts
    # `items` is one column for Lists and several for Ballots.
    return [
        layout for layout in layouts if not isinstance(layout, Ballots) or len(layout.items) > 1
    ] or layouts


def match_layout(
    layouts: Sequence[Layout], sample: TableSample, by_shape: bool = True
) -> Layout | None:
    """Return the only layout whose columns all exist, unresolved; None if there is none.

    Default column names are tried first, then, with `by_shape`, the patterns in `shapes`.
    """
    # All layouts share these roles, so a missing column among them is reported first.
    Layout(**{role: getattr(layouts[0], role) for role in SHARED_ROLES}).resolve(sample.columns)
    for matcher in (_match_by_name, _match_by_shape) if by_shape else (_match_by_name,):
        matches = [match for layout in layouts for match in matcher(layout, sample)]
        if len(matches) > 1:
            kinds = " and ".join(layout.get_kind() for layout in matches)
            raise DataError(f"the columns fit the layouts {kinds}; choose one with layout.kind")
        if matches:
            return matches[0]
    return None


def detect_layout(layouts: Sequence[Layout], sample: TableSample) -> Layout:
    """Return the result of `match_layout`, or raise an error that lists the nearest layouts."""
    if (layout := match_layout(layouts, sample)) is not None:
        return layout
    problem = f"no layout fits the columns {format_names(sample.columns)}"
    if len(layouts) == 1:
        try:
            layouts[0].resolve(sample.columns)
        except MissingColumnError as error:
            if type(layouts[0]) not in ROW_LAYOUT_TYPES:  # a user-defined layout
                raise
            problem = str(error)
    raise UnknownLayoutError(problem, layouts, sample)


def detect_events(fields: Mapping[str, Any], sample: TableSample) -> Events | None:
    """Recognize a tracker's export by its columns, or another event log by its event names."""
    preset = find_preset(sample.columns)
    # A tracker's export is not read as another layout, unless `fields` belong to one.
    with contextlib.suppress(ConfigError if preset else CoarsenRankError):
        layout = build_dataclass(Events, {**fields, "preset": preset}).resolve(sample.columns)
        column = next(iter(layout.get_column_names("event")), None)
        # An impression log may also have a column named `type` or `IMPRESSION`.
        row_layouts = Impressions(), Choices(shown=layout.shown or "shown")
        is_row_log = any(any(_match_by_name(other, sample)) for other in row_layouts)
        if column in sample.arrays or (
            not is_row_log and (preset or (column and _has_event_names(layout, column, sample)))
        ):
            return layout
    return None


def _has_event_names(layout: Events, column: str, sample: TableSample) -> bool:
    known = {normalize_name(name) for names in layout.get_event_names().values() for name in names}
    return not known.isdisjoint(map(normalize_name, sample.get_labels(column).dropna().unique()))


def _match_by_name(layout: Layout, sample: TableSample) -> Iterator[Layout]:
    # The default column names of these layouts are placeholders.
    if isinstance(layout, Ballots | Grid) and _is_default(layout, layout.roles[0]):
        return
    yield from _match_columns(layout, sample)


def _match_by_shape(layout: Layout, sample: TableSample) -> Iterator[Layout]:
    shape = SHAPE_MATCHERS.get(type(layout), lambda sample: None)(sample) or {}
    if unset_roles := {role: names for role, names in shape.items() if _is_default(layout, role)}:
        yield from _match_columns(dataclasses.replace(layout, **unset_roles), sample)
    elif layout.item_roles and _is_default(layout, role := layout.item_roles[0]):
        for struct in dict.fromkeys(name.rpartition(".")[0] for name in sample.columns):
            with contextlib.suppress(MissingColumnError):
                name = find_column(
                    layout.get_first_item_column(), sample.columns, role, f"{struct}."
                )
                if struct and str(name).startswith(f"{struct}."):
                    fields: dict[str, Any] = {role: name}
                    yield from _match_columns(dataclasses.replace(layout, **fields), sample)


def _match_columns(layout: Layout, sample: TableSample) -> Iterator[Layout]:
    variants = [layout]
    if isinstance(layout, LongLayout) and _is_default(layout, "id"):
        with contextlib.suppress(MissingColumnError):
            # Each array of structs is one list, so no id column is required.
            if find_column(layout.get_first_item_column(), sample.columns, "item") in sample.arrays:
                variants.append(dataclasses.replace(layout, id=ROW_COLUMN))  # type: ignore[call-arg]
    for variant in variants:
        with contextlib.suppress(MissingColumnError):
            variant.resolve(sample.columns)
            yield variant
            return


def _is_default(layout: Layout, role: str) -> bool:
    if role == "scores":  # `scores` replaces `outcome`
        role = "outcome"
    return all(isinstance(name, DefaultColumn) for name in layout.get_column_names(role) or [""])
