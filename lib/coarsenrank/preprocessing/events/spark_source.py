"""A Spark table as a source of events. Ids become keys here, so none leaves the JVM unasked."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.execution.progress import Progress
from coarsenrank.execution.spark_collection import scan_source
from coarsenrank.execution.spark_resources import SparkResources
from coarsenrank.inputs.events.blocks import EventBlock
from coarsenrank.inputs.events.fields import (
    cast_id_to_text,
    get_data_type,
    select_event_value,
    select_field,
)
from coarsenrank.inputs.events.funnel import Funnel
from coarsenrank.inputs.events.packing import KEY_ROLES, pack_events
from coarsenrank.inputs.events.times import select_event_time
from coarsenrank.inputs.events.visitors import (
    VISITOR_ROLES,
    VisitorStatistics,
    compute_visitor_statistics,
)
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.presets import PRESETS
from coarsenrank.inputs.values import MISSING
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing import encoding
from coarsenrank.preprocessing.runs import combine_batches
from coarsenrank.preprocessing.spark_source import look_up_ids

# More names than this mean that the column is something else.
MAX_EVENT_NAMES = 10_000


class SparkEventSource:
    def __init__(
        self, resources: SparkResources, frame: DataFrame, layout: Events, progress: Progress
    ) -> None:
        self._resources, self._frame, self._layout = resources, frame, layout
        self._progress = progress
        self._unset = PRESETS[layout.preset].null_markers

    def count_names(self) -> dict[str | None, int]:
        """A narrow scan, which also finds wrong names before any shuffle."""
        counts = self._frame.groupBy(self._select_name().alias("name")).count()
        return {row[0]: row[1] for row in counts.orderBy(F.desc("count")).take(MAX_EVENT_NAMES)}

    def encode_events(
        self, funnel: Funnel
    ) -> tuple[PartitionedCollection[EventBlock], VisitorStatistics]:
        frame, layout, name = self._frame, self._layout, self._select_name()
        kinds = (
            F.when(name.eqNullSafe(F.lit(spelled)), kind) for spelled, kind in funnel.kinds.items()
        )
        columns = {"kind": F.coalesce(*kinds).cast("byte")}
        columns |= {
            role: self._hash_role(role) for role in KEY_ROLES if layout.get_column_names(role)
        }
        for role in (role for role in ("time", "received") if layout.get_column_names(role)):
            columns[role] = F.unix_micros(select_event_time(frame, layout.get_column_names(role)))
        columns |= {
            role: select_field(frame, read)
            for role, read in layout.get_entry_columns(funnel.with_shown).items()
        }
        if (
            "item:1" in columns
            and frame.schema[layout.get_column_names("item")[0]].dataType.simpleString()
            == "array<string>"
        ):
            # Sending every item's name would take as long again as sending its id.
            lacking = (F.array_contains(columns["item"], mark) for mark in ("", *self._unset))
            is_empty = F.size(columns["item"]) == 0
            is_needed = F.coalesce(reduce(operator.or_, lacking, is_empty), F.lit(True))
            columns["item:1"] = F.when(is_needed, columns["item:1"])
        if WEIGHT_FACTOR_COLUMN in frame.columns:
            columns[WEIGHT_FACTOR_COLUMN] = F.col(WEIGHT_FACTOR_COLUMN)
        is_read = name.isin(*filter(None, funnel.kinds))
        rows = frame.where(is_read | name.isNull() if None in funnel.kinds else is_read)
        rows = rows.select(*(column.alias(role) for role, column in columns.items()))
        encode, resources = partial(_encode_batches, layout), self._resources
        blocks, statistics = scan_source(resources, rows, encode, _summarize_block, self._progress)
        statistics = statistics or VisitorStatistics()
        if resources.should_collect_to_driver(statistics.entry_count, layout.control_count):
            blocks = blocks.move_to_driver(statistics.entry_count)
        return blocks, statistics

    def find_user_ids(self, keys: Ints) -> Any:
        named = [
            self._frame.select(
                (4 * self._hash_role(role) + index).alias("key"),
                F.concat(F.lit(f"{role} "), self._select_id(role)).alias("id"),
            )
            for index, role in enumerate(VISITOR_ROLES[:2])
            if self._layout.get_column_names(role)
        ]
        return (
            look_up_ids(reduce(lambda rows, more: rows.union(more), named), keys)
            if keys.size
            else np.empty(0, object)
        )

    def _select_name(self) -> Column:
        names = self._layout.get_column_names("event")
        if len(names) == 1:  # a filter on the plain column can be pushed down
            return select_event_value(self._frame, names[0]).cast("string")
        return self._select_id("event") if names else F.lit(None).cast("string")

    def _select_id(self, role: str) -> Column:
        values = (
            select_event_value(self._frame, name) for name in self._layout.get_column_names(role)
        )
        return F.coalesce(*(cast_id_to_text(value, self._unset) for value in values))

    def _hash_role(self, role: str) -> Column:
        keys = []
        for name in self._layout.get_column_names(role):
            value = select_event_value(self._frame, name)
            if isinstance(get_data_type(self._frame, value), IntegralType):
                is_present = value.isNotNull()
            else:
                value = value.cast("string")
                is_present = ~F.trim(value).isin("", "NaN", *self._unset)
            keys.append(F.when(is_present, F.shiftrightunsigned(F.xxhash64(value), 3)))
        return F.coalesce(*keys, F.lit(MISSING).cast("long"))


def _encode_batches(layout: Events, rows: Iterable[pa.RecordBatch]) -> Iterator[EventBlock]:
    tables = combine_batches(rows, encoding.BATCH_ENTRIES // 2)
    return (pack_events(table, layout) for table in tables)


def _summarize_block(block: EventBlock) -> VisitorStatistics:
    return compute_visitor_statistics([block])
