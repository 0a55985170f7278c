"""Shifts the scores so that one item, such as a baseline, has a given Elo rating."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.ids import as_text
from coarsenrank.results.distributed_scores import COLD_START_PREFIX, DistributedScores
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.report.formatting import format_count, suggest_label
from coarsenrank.results.report.scales import SCALES

ResultT = TypeVar("ResultT", bound=FitResult)
SHIFTED_COLUMNS = ["score", "score_low", "score_high", "click_score", f"{COLD_START_PREFIX}score"]
SUGGESTION_ROW_COUNT = 10_000


def shift_to_anchor(ranking: ResultT, item: Any, elo: float) -> ResultT:
    """Segments without `item` are not shifted, and a warning gives their number."""
    if not math.isfinite(elo):
        raise ConfigError(f"elo, the anchor's rating, must be a finite number, not {elo}")
    target_score = (elo - SCALES["elo"].center) / SCALES["elo"].unit
    if table := ranking.distributed_scores:
        ranking, missing_count = _shift_on_spark(ranking, table, item, target_score)
    else:
        ranking, missing_count = _shift_in_memory(ranking.collect(), item, target_score)
    warnings = list(ranking.summary.cautions)
    if missing_count:
        warnings.append(
            f"The anchor is missing from {format_count(missing_count, 'segment')}, "
            "whose scores were not shifted."
        )
    details = ranking.summary.details | {"anchor": as_text([item])[0]}
    return replace(ranking, summary=replace(ranking.summary, details=details, cautions=warnings))


def _shift_in_memory(ranking: ResultT, item: Any, target_score: float) -> tuple[ResultT, int]:
    """Return the ranking with `item` at `target_score`, and the count of segments without it."""
    scores = ranking.scores
    item_names = np.array(as_text(scores["item"].tolist()), object)
    if not (
        is_anchor := (item_names == as_text([item])[0]) & scores["score"].notna().to_numpy()
    ).any():
        raise _build_anchor_error(item, dict.fromkeys(item_names[:SUGGESTION_ROW_COUNT]))
    segment_codes, segments = pd.factorize(scores["segment"], use_na_sentinel=False)
    shifts = np.zeros(len(segments))
    shifts[segment_codes[is_anchor]] = target_score - scores["score"][is_anchor]
    columns = scores.columns.intersection(SHIFTED_COLUMNS)
    shifted_columns = {column: scores[column] + shifts[segment_codes] for column in columns}
    scores = scores.assign(
        **shifted_columns, strength=scores["strength"] * np.exp(shifts[segment_codes])
    )
    if ranking.cold_start is not None:
        rows = pd.Index(segments).get_indexer(ranking.cold_start.segments["segment"])
        ranking = _shift_cold_start(ranking, shifts[rows])
    return replace(ranking, table=scores), len(segments) - int(is_anchor.sum())


def _shift_on_spark(
    ranking: ResultT, table: DistributedScores, item: Any, target_score: float
) -> tuple[ResultT, int]:
    """Same as `_shift_in_memory`, with one aggregation and a lazy join."""
    from pyspark.sql import functions as F

    from coarsenrank.results.spark_scores import fetch_sample_ids, filter_by_ids

    frame, segment_count = table.frame, ranking.summary.segment_count
    anchors = filter_by_ids(frame, "item", pa.array(as_text([item])))
    shifts = anchors.select("segment", (target_score - F.col("score")).alias("shift")).dropna()
    [(anchor_count, shift_sum)] = shifts.agg(F.count("*"), F.sum("shift")).collect()
    if not anchor_count:
        raise _build_anchor_error(item, fetch_sample_ids(frame, "item", SUGGESTION_ROW_COUNT))
    shift = F.coalesce("shift", F.lit(0.0))
    shifted_columns = {
        name: F.col(name) + shift for name in SHIFTED_COLUMNS if name in frame.columns
    }
    shifted_columns["strength"] = F.col("strength") * F.exp(shift)
    shifted = frame.join(shifts, "segment", "left").withColumns(shifted_columns).drop("shift")
    # The default cold-start row is the mean over all segments.
    ranking = _shift_cold_start(ranking, shift_sum / segment_count)
    return replace(ranking, table=table.replace_frame(shifted)), segment_count - anchor_count


def _shift_cold_start(ranking: ResultT, shifts: Any) -> ResultT:
    if (cold_start := ranking.cold_start) is None:
        return ranking
    segments = cold_start.segments.assign(score=cold_start.segments["score"] + shifts)
    return replace(ranking, cold_start=replace(cold_start, segments=segments))


def _build_anchor_error(item: Any, known_items: Iterable[str]) -> ConfigError:
    hint = suggest_label(as_text([item])[0], known_items)
    return ConfigError(f"the anchor {item!r} has no score; {hint}")
