"""Iterates over the rows of a pandas or Spark table, in bounded memory."""

import datetime
from collections.abc import Iterator
from typing import Any

import pandas as pd


def iterate_rows(table: Any) -> Iterator[tuple[Any, ...]]:
    """Yield tuples in the table's order. The driver holds one Spark partition at a time."""
    if isinstance(table, pd.DataFrame):
        yield from table.itertuples(index=False, name=None)
        return
    zoned = {index for index, (_, name) in enumerate(table.dtypes) if name == "timestamp"}
    for row in table.toLocalIterator():
        if zoned:  # PySpark converts them to the driver's zone, and in-memory ids are in UTC
            row = [
                value.astimezone(datetime.UTC) if value and index in zoned else value
                for index, value in enumerate(row)
            ]
        yield tuple(row)
