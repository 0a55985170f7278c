"""Converts an in-memory ranking to one whose scores are on Spark, as a large fit returns it."""

from dataclasses import replace

from pyspark.sql import functions as F

from coarsenrank.results.distributed_scores import DistributedScores, join_score_tables
from coarsenrank.results.spark_scores import upload_scores


def distribute_ranking(spark, ranking, max_rows=1, release=lambda: None):
    """With the default `max_rows`, any operation that collects the scores raises an error."""
    cold_start = ranking.cold_start
    wide = join_score_tables(
        ranking.scores, ranking.contributions, cold_start and cold_start.segments
    )
    # Segments in descending order, so that nothing can rely on a global order.
    frame = upload_scores(spark, wide).coalesce(1).sortWithinPartitions(F.desc("segment"), "rank")
    table = DistributedScores(frame, len(wide), max_rows, release)
    return replace(
        ranking,
        table=table,
        contributions=None,
        cold_start=cold_start and cold_start.drop_segments(),
    )
