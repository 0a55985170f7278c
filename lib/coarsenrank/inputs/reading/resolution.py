"""Resolution of a layout against a table, with warnings about the columns left unused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts import Alternatives, Layout
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, RowLayout
from coarsenrank.inputs.layouts.columns import (
    ROW_COLUMN,
    MissingColumnError,
    format_names,
    is_optional,
    make_default,
)
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.long import AVAILABILITY_FLAGS
from coarsenrank.inputs.nested_fields import InputTable
from coarsenrank.inputs.reading import role_inference
from coarsenrank.inputs.reading.amount_columns import mark_amount_controls
from coarsenrank.inputs.reading.count_tables import check_outcome_counts, refuse_count_table
from coarsenrank.inputs.reading.detection import (
    build_candidate_layouts,
    detect_events,
    detect_layout,
)
from coarsenrank.inputs.reading.layout_suggestion import UnknownLayoutError
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.inputs.reading.weights import explain_invalid_weight
from coarsenrank.inputs.reading.wide_choices import detect_alternatives, infer_alternatives
from coarsenrank.inputs.sample import SAMPLE_ROWS, TableSample

LayoutLike = Layout | Mapping[str, Any] | None

# Spreadsheet serial numbers of the days from 1982 to 2064.
MIN_SERIAL_DAY, MAX_SERIAL_DAY = 30_000, 60_000


@dataclass(frozen=True)
class ResolvedLayout:
    """A table and its layout, with actual column names and all value-dependent fields inferred.

    Attributes:
        ignored: the columns that have no role.
        hints: options that would assign an ignored column to the time or segment role.
        unread: the columns whose role the model does not use.
    """

    table: Any
    layout: Layout
    ignored: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    def columns(self) -> dict[str, tuple[str, ...]]:
        """Return the column names by role."""
        roles = self.layout.get_named_roles()
        return {role: names for role, names in roles.items() if names != (ROW_COLUMN,)}


def find_layout(table: InputTable, requested: LayoutLike) -> tuple[Any, Layout]:
    """Return the table, exploded if its items are in arrays of structs, and its layout."""
    layouts = (
        [requested] if isinstance(requested, Layout) else build_candidate_layouts(requested or {})
    )
    if (events := _match_events(table, requested, layouts)) is not None:
        resolved = events.resolve(table.columns)
        # A row may be a whole session, with an array of its events.
        event = table.fields.get(next(iter(resolved.get_column_names("event")), ""))
        item = table.fields.get(resolved.get_first_item_column())
        is_session = event and item and event.array and event.array == item.array
        return table.explode_array(event.array) if event and is_session else table, resolved
    layout = _detect_row_layout(requested, layouts, sample_table(table, layouts[0]))
    items = table.fields[layout.resolve(table.columns).get_first_item_column()]
    if items.array and (items.is_array or not getattr(layout, "has_list_cells", False)):
        return table.explode_array(items.array), layout
    return table, layout


def resolve_table(table: InputTable, requested: LayoutLike) -> ResolvedLayout:
    """Apply `resolve_roles`, and decide which text controls hold numbers."""
    resolved = resolve_roles(table, requested)
    sample = sample_table(resolved.table, resolved.layout)
    return replace(resolved, layout=mark_amount_controls(resolved.layout, sample))


def resolve_roles(table: InputTable, requested: LayoutLike) -> ResolvedLayout:
    """Resolve the layout, and assign each unset optional role its only certain candidate."""
    table, unresolved = find_layout(table, requested)
    if not isinstance(unresolved, RowLayout):
        return ResolvedLayout(table, unresolved, _list_unused_columns(table, unresolved))
    layout = unresolved.resolve(table.columns)
    sample = sample_table(table, layout)
    layout, warnings = _validate_default_roles(layout.infer_options(sample), sample), []
    for role, (find_columns, consequence) in role_inference.ROLE_FINDERS.items():
        if is_optional(getattr(unresolved, role, None)) and getattr(layout, role) is None:
            matches = list(find_columns(_list_unused_columns(table, layout), layout, sample))
            certain = [match.column for match in matches if match.is_certain]
            if len(certain) == 1:
                fields: dict[str, Any] = {role: make_default(certain[0], optional=True)}
                layout = replace(layout, **fields)
            elif names := certain or [match.column for match in matches]:
                assignment = format_option(role, names[0])
                warnings.append(
                    f"Perhaps {'column' if len(names) == 1 else 'one of'} {format_names(names, 5)} "
                    f"{consequence}. Set {assignment}, or layout.{role}=null if not."
                )
    unused = _list_unused_columns(table, layout)
    warnings += role_inference.list_unused_column_warnings(unused, layout, sample)
    warnings += _check_serial_days(layout, sample)
    warnings += check_outcome_counts(layout, sample)
    hints = list(role_inference.suggest_options(unused, layout, sample))
    return ResolvedLayout(table, layout, unused, hints, warnings)


def _detect_row_layout(requested: LayoutLike, layouts: list[Layout], sample: TableSample) -> Layout:
    if isinstance(layouts[0], Alternatives):
        return infer_alternatives(layouts[0], sample)
    try:
        return detect_layout(layouts, sample)
    except (UnknownLayoutError, MissingColumnError) as error:
        if isinstance(requested, Layout):
            raise
        suggested_kind = getattr(error, "fields", {}).get("kind")
        if not suggested_kind and (layout := detect_alternatives(requested or {}, sample, error)):
            return layout
        if isinstance(error, UnknownLayoutError) and suggested_kind != "impressions":
            refuse_count_table(sample)
        raise


def _match_events(table: InputTable, requested: LayoutLike, layouts: list[Layout]) -> Events | None:
    if isinstance(layouts[0], Events):
        return layouts[0]
    if isinstance(requested, Layout) or "kind" in (requested or {}):
        return None
    return detect_events(requested or {}, sample_table(table, layouts[0]))


def sample_table(table: InputTable, layout: Layout, row_count: int = SAMPLE_ROWS) -> TableSample:
    """Sample rows, masking the values of every column that may hold user ids."""
    roles = layout.get_named_roles()
    users = set(roles.pop("user", ()))
    for pattern in (role_inference.USER, role_inference.POSSIBLE_USER):
        users |= {name for name in table.columns if role_inference.is_name_match(pattern, name)}
    return table.sample_rows(users.difference(*roles.values()), row_count)


def build_weight_error(name: str, reason: str) -> DataError:
    return DataError(
        f"column {str(name)!r} {reason}, so it may not be a row count. Set "
        f"{format_option('weight', name)} if it is, or layout.weight=null to count each row once"
    )


def _validate_default_roles(layout: RowLayout, sample: TableSample) -> RowLayout:
    """Check the values of the columns that were matched by default name only."""
    if is_optional(layout.weight) and (
        reason := explain_invalid_weight(str(layout.weight), layout, sample)
    ):
        raise build_weight_error(str(layout.weight), reason)
    # In racing data, `draw` is the starting stall and not a boolean.
    if is_optional(draw := getattr(layout, "draw", None)) and not sample.is_flag(str(draw)):
        return replace(layout, draw=None)  # type: ignore[call-arg]
    for role in AVAILABILITY_FLAGS:
        name = getattr(layout, role, None)
        if is_optional(name) and not role_inference.is_availability(
            str(name), role, layout, sample
        ):
            fields: dict[str, Any] = {role: None}
            layout = replace(layout, **fields)
    return layout


def _check_serial_days(layout: RowLayout, sample: TableSample) -> Iterator[str]:
    """Warn if the time column may count days, because the model takes numbers for seconds."""
    if layout.time is None or not sample.is_numeric(layout.time):
        return
    times = sample.get_numbers(layout.time)
    if np.nanmin(times) >= MIN_SERIAL_DAY and np.nanmax(times) <= MAX_SERIAL_DAY:
        yield (
            f"layout.time: column {layout.time!r} holds numbers such as {np.nanmin(times):g}, "
            "which were read as seconds. If they are spreadsheet serial days, save them as dates."
        )


def _list_unused_columns(table: InputTable, layout: Layout) -> list[str]:
    used = {ROW_COLUMN, WEIGHT_FACTOR_COLUMN}.union(*layout.get_named_roles().values())
    return [name for name in dict.fromkeys(table.columns) if name not in used]
