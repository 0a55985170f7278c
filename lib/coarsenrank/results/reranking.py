"""Re-ranks lists of candidates that are in the site's own order."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.prediction import check_id_type, compute_predictions, open_candidates


def rank_candidates(
    ranking: FitResult, candidates: Any, list_id: str | None = None, intervals: bool = False
) -> Any:
    """Return `candidates` with `score`, `basis` and `rank`."""
    table = open_candidates(candidates)
    columns = CandidateColumns.for_reranking(ranking, table.columns, list_id)
    check_id_type(ranking, columns.item, table.get_id_type(columns.item))
    return table.with_columns(compute_ranked_columns(ranking, table, columns, intervals))


def compute_ranked_columns(
    ranking: FitResult, table: Any, columns: CandidateColumns, intervals: bool = False
) -> dict[str, Any]:
    """Return the added columns by name, for a `table` from `open_candidates`."""
    if columns.position is None:
        position = table.number_rows(columns.lists) - ranking.position_offset
    else:
        position = table.read_positions(columns.position)
    # Without `lists` there is no `probability`, which would be that of the order being replaced.
    added = compute_predictions(ranking, table, replace(columns, lists=()), intervals, position)
    return added | {"rank": table.compute_ranks(added["score"], position, columns)}
