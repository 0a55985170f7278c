"""Fetches the subset of a distributed ranking that an operation needs.

The result is in memory, so each operation is implemented only once.
"""

from typing import Any

import pandas as pd
import pyarrow as pa

from coarsenrank.results.distributed_scores import DistributedScores, ScoreTables
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys


def fetch_segment(ranking: FitResult, segment: Any) -> FitResult:
    """Return an in-memory ranking with at least the rows of `segment`, if that exists."""
    if (table := ranking.distributed_scores) is None:
        return ranking.collect()
    from coarsenrank.results import spark_scores  # imports pyspark

    ids = CandidateKeys.from_table(pd.DataFrame({"segment": [segment]})).decode_labels("segment")
    rows = spark_scores.filter_by_ids(table.frame, "segment", ids)
    return ranking.replace_tables(spark_scores.fetch_score_table(rows), is_subset=True)


def fetch_pairs(ranking: FitResult, pairs: CandidateKeys) -> FitResult:
    """Return an in-memory ranking that scores `pairs`, seen or unseen, as `ranking` does."""
    if (table := ranking.distributed_scores) is None:
        return ranking.collect()
    from coarsenrank.results import spark_scores  # imports pyspark

    rows = spark_scores.filter_by_pairs(
        table.frame, pairs.decode_labels("segment"), pairs.decode_labels("item")
    )
    return ranking.replace_tables(spark_scores.fetch_score_table(rows), is_subset=True)


def fetch_top_rows(table: DistributedScores, segments: pa.Array, top: int) -> ScoreTables:
    """Return the first `top` rows of each of `segments`, with their contributions."""
    from pyspark.sql import functions as F

    from coarsenrank.results import spark_scores

    rows = spark_scores.filter_by_ids(table.frame, "segment", segments).where(F.col("rank") <= top)
    rows = spark_scores.select_first_rows(rows, top, "segment", F.col("rank"), F.col("item"))
    return spark_scores.fetch_score_table(rows)
