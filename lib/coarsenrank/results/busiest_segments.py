"""Loads the segments of a ranking that have the most traffic."""

from numbers import Integral

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.results.distributed_scores import CONTRIBUTION_PREFIX, DistributedScores
from coarsenrank.results.fit_result import FitResult


def fetch_busiest_segments(ranking: FitResult, max_segments: int | None) -> FitResult:
    """Return an in-memory ranking of the `max_segments` segments with the most appearances.

    It scores the other segments as unknown ones, and may lack the contributions.
    """
    if max_segments is not None and not (isinstance(max_segments, Integral) and max_segments > 0):
        raise ConfigError(f"max_segments must be a positive integer, not {max_segments!r}")
    is_complete = max_segments is None or max_segments >= ranking.summary.segment_count
    if (table := ranking.distributed_scores) is None:
        ranking = ranking.collect()
        if is_complete:
            return ranking
        scores, segments = ranking.scores, None
        totals = scores.groupby("segment", observed=True)["appearances"].sum()
        labels = totals.nlargest(max_segments).index
        if (cold_start := ranking.cold_start) is not None:
            segments = cold_start.segments[cold_start.segments["segment"].isin(labels)]
        scores = scores[scores["segment"].isin(labels)].reset_index(drop=True)
        return ranking.replace_tables((scores, None, segments), is_subset=True)
    from coarsenrank.results import spark_scores  # imports pyspark

    frame, row_count = table.frame, table.row_count
    frame = frame.drop(*(name for name in frame.columns if name.startswith(CONTRIBUTION_PREFIX)))
    if max_segments is not None and not is_complete:
        busiest = spark_scores.fetch_top_segments(frame, int(max_segments))
        frame = spark_scores.filter_by_ids(frame, "segment", busiest["segment"].combine_chunks())
        row_count = int(busiest["size"].to_numpy().sum())
    if row_count > table.max_rows:
        raise DataError(
            f"the selected segments have {row_count:,} scores, more than settings.max_items = "
            f"{table.max_rows:,}; set max_segments to select fewer, the busiest first"
        )
    tables = DistributedScores(frame, row_count, table.max_rows).collect()
    return ranking.replace_tables(tables, is_subset=True)
