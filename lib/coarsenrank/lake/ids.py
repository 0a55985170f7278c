"""Infers the types of a ranking's ids from the source's schema, before the fit."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import DataError
from coarsenrank.inputs.events.fields import select_field
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.layouts.events import Events


@dataclass(frozen=True)
class IdTypes:
    segment: T.DataType | None
    """None without segments."""
    item: T.DataType
    is_segment_optional: bool = False
    """Whether the ranking has segments only if the log has values for them."""


def infer_id_types(frame: DataFrame, layout: Layout) -> IdTypes:
    layout = layout.resolve(frame.columns)
    names = [name for role in layout.item_roles for name in layout.get_column_names(role)]
    # In a wide layout the items are column names, and so strings.
    items = [select_field(frame, name) for name in names] or [F.lit("")]
    if isinstance(layout, Events) and layout.segments_by_list:
        return IdTypes(T.StringType(), _find_common_type(frame, items, "items"))
    segments = [select_field(frame, name) for name in layout.get_column_names("segment")]
    types = [_find_common_type(frame, [column], "segments") for column in segments]
    segment = T.StringType() if len(types) > 1 else next(iter(types), None)
    is_optional = isinstance(layout, Events) and layout.has_default_segment
    return IdTypes(segment, _find_common_type(frame, items, "items"), is_optional)


def _get_element_type(data_type: T.DataType) -> T.DataType:
    while isinstance(data_type, T.ArrayType):
        data_type = data_type.elementType
    return data_type


def _find_common_type(frame: DataFrame, columns: list[Column], role: str) -> T.DataType:
    column_types = [column.dataType for column in frame.select(*columns).schema]
    element_types = set(map(_get_element_type, column_types))
    element_types = element_types - {T.NullType()} or element_types
    is_atomic = all(isinstance(data_type, T.AtomicType) for data_type in element_types)
    if is_atomic and len(element_types) == 1:
        return element_types.pop()
    if all(isinstance(data_type, T.NumericType) for data_type in element_types):
        return T.LongType()
    names = " and ".join(sorted(data_type.simpleString() for data_type in element_types))
    raise DataError(
        f"the {role} must be scalar ids of one type, not {names}; cast them in the source"
    )
