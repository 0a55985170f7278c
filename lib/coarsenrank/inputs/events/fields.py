"""Spark expressions for the fields of an event table. None raises on an invalid value."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType

from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.layouts.events import find_parameter_fields, parse_parameter


def select_field(frame: DataFrame, name: str) -> Column:
    """Select a column of `SparkFrame.data`, or a parameter such as `event_params.ga_session_id`."""
    if (parameter := parse_parameter(name, frame.columns)) is None:
        return F.col(quote_identifier(name))
    array, key_field, key = parameter
    index = (F.array_position(select_field(frame, key_field), key) - 1).cast("int")
    values = (
        F.get(select_field(frame, value_field), index)
        for value_field in find_parameter_fields(array, frame.columns)
    )
    return F.coalesce(*(value.cast("string") for value in values))


def get_data_type(frame: DataFrame, value: Column) -> DataType:
    return frame.select(value).schema[0].dataType


def is_array(frame: DataFrame, name: str) -> bool:
    return name in frame.columns and isinstance(frame.schema[name].dataType, ArrayType)


def select_event_value(frame: DataFrame, name: str) -> Column:
    """Select one value per event. Snowplow stores even a single context in an array."""
    return (
        F.get(select_field(frame, name), 0) if is_array(frame, name) else select_field(frame, name)
    )


def cast_id_to_text(value: Column, null_markers: tuple[str, ...] = ()) -> Column:
    """Cast an id to text, with null for a blank or one of the `null_markers`."""
    value = value.cast("string")
    return F.when(~F.trim(value).isin("", "NaN", *null_markers), value)
