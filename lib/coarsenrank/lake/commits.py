"""Commits to an output that other jobs may be writing concurrently."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable

from pyspark.sql import SparkSession

from coarsenrank.lake.locks import acquire_output_lock
from coarsenrank.lake.sections import Output

MAX_COMMIT_ATTEMPTS = 8

# Classic Spark and Connect raise different classes for a conflict, so match the message.
_WRITE_CONFLICT = re.compile(
    r"Concurrent\w+Exception|(Protocol|Metadata)Changed|DELTA_CONCURRENT|DELTA_\w+_CHANGED"
    r"|TABLE_OR_VIEW_ALREADY_EXISTS|TABLE_WITH_NON_EMPTY_LOCATION|DELTA_LOG_ALREADY_EXISTS"
)


def commit_with_retry(spark: SparkSession, output: Output, write: Callable[[], None]) -> None:
    """Call `write` under the output lock. After a write conflict, retry with random backoff."""
    for attempt in range(1, MAX_COMMIT_ATTEMPTS + 1):
        try:
            with acquire_output_lock(spark, output):
                write()
            return
        except Exception as error:
            if attempt == MAX_COMMIT_ATTEMPTS or not _WRITE_CONFLICT.search(
                f"{type(error).__name__} {error}"
            ):
                raise
            time.sleep(random.uniform(0, attempt))
