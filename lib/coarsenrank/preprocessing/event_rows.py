"""Events as a table of impressions, which can be split and fitted like any other."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError
from coarsenrank.execution.collection import LocalCollection
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.events.matching import MatchedEvents
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.inputs.values import get_value_type
from coarsenrank.likelihood.lists import NO_USER
from coarsenrank.numerics.accumulators import First
from coarsenrank.preprocessing.events.sessionization import join_events
from coarsenrank.preprocessing.loading import Engine, open_event_source, open_resources, wrap_table
from coarsenrank.settings import Settings


@contextmanager
def convert_events(
    reading: ResolvedLayout, settings: Settings, engine: Engine, progress: Progress
) -> Iterator[ResolvedLayout]:
    """Any other reading is unchanged. On Spark the rows last as long as the `with` block."""
    if not isinstance(reading.layout, Events):
        yield reading
        return
    with ExitStack() as stack:
        resources = open_resources(reading.table, settings, engine != "spark", stack)
        source = open_event_source(reading.table, reading.layout, resources, progress)
        joined = join_events(source, reading.layout, lambda matched, _: [matched])
        tables: Any = joined.elements.map(to_impression_table)
        if not (empty := tables.aggregate(lambda table: First(table[:0]))):
            raise DataError("no event has a time, an item and a visitor")
        if isinstance(tables, LocalCollection):
            rows = pa.concat_tables(tables.collect())
        else:
            rows = tables.to_dataframe(empty.value.schema)
        warnings = joined.update_reading(reading).warnings
        yield ResolvedLayout(wrap_table(rows), joined.row_layout, warnings=warnings)


def to_impression_table(matched: MatchedEvents) -> pa.Table:
    table = matched.table
    columns = {
        name: table[name].cast(get_value_type(table[name].type)) for name in table.column_names
    }
    columns["user"] = pc.if_else(pc.equal(table["user"], NO_USER), None, table["user"])
    return pa.table(columns)
