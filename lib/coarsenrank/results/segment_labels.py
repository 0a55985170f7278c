"""Applies `layout.normalize_segments` to the segments that are requested from a ranking."""

import logging
from typing import Any

from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.segment_variants import count_unmatched_variants
from coarsenrank.inputs.segments import format_segment
from coarsenrank.inputs.values import encode_ids
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys

logger = logging.getLogger(__name__)


def has_normalized_segments(ranking: FitResult) -> bool:
    return bool(ranking.summary.layout.get("normalize_segments"))


def format_ranking_segment(ranking: FitResult, segment: Any) -> Any:
    """Return the label that `segment` has in the scores of `ranking`."""
    return format_segment(segment, has_normalized_segments(ranking))


def check_segment_variants(ranking: FitResult, candidates: Any) -> Any:
    """Return `candidates`. In memory, warn of segments that are unseen only by their spelling."""
    if not isinstance(candidates, CandidateKeys) or "segment" not in candidates.keys:
        return candidates
    if has_normalized_segments(ranking) or ranking.distributed_scores:
        return candidates
    top_rows = ranking.scores.loc[ranking.scores["rank"] == 1, ["segment"]]
    fitted = encode_ids([LocalFrame(top_rows).column("segment")], "the ranking")[1]
    if count := count_unmatched_variants(candidates.keys["segment"][1], fitted):
        logger.warning(
            "Segments of the candidates that differ from a fitted one only in case, whitespace or "
            "Unicode form were scored as unseen: %s. Fit with layout.normalize_segments=true.",
            f"{count:,}",
        )
    return candidates
