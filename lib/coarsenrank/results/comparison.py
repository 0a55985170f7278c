"""Compares two rankings: on Spark if the scores of either are there, and otherwise in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.results.changes import compare_scores, normalize_earlier_scores
from coarsenrank.results.fit_result import FitResult
from coarsenrank.settings import Settings

if TYPE_CHECKING:
    from coarsenrank.results.distributed_changes import DistributedChanges


def find_changes(ranking: FitResult, earlier: Any) -> pd.DataFrame | DistributedChanges:
    """`earlier` is a ranking, or its scores as a pandas or Spark DataFrame."""
    table = ranking.distributed_scores
    if isinstance(earlier, FitResult):
        table = table or earlier.distributed_scores
        earlier = earlier.to_spark() if earlier.distributed_scores else earlier.scores
    if table is None and not is_spark(earlier):
        return compare_scores(ranking.scores, earlier)
    # These import pyspark.
    from coarsenrank.results.distributed_changes import compare_on_spark
    from coarsenrank.results.spark_scores import upload_scores

    scores = ranking.to_spark(earlier.sparkSession if is_spark(earlier) else None)
    if not is_spark(earlier):
        earlier = upload_scores(scores.sparkSession, normalize_earlier_scores(earlier))
    return compare_on_spark(scores, earlier, (table.max_rows if table else Settings().max_items))
