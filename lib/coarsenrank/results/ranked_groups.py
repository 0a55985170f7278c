"""Ranks, intervals and statuses of a segment group, computed in the group's partition.

Rows are stored compactly, with codes for labels and without derived columns, and are expanded to
the wide table of `distributed_scores` when read.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.models.base import GroupScores
from coarsenrank.numerics.accumulators import Minimum
from coarsenrank.numerics.arrays import Floats, Ints, find_run_starts, narrow_integers
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.results.distributed_scores import COLD_START_PREFIX, CONTRIBUTION_PREFIX
from coarsenrank.results.fit_result import CLICK_LOG_ODDS, COVARIATE_PREFIX, NOT_SHOWN
from coarsenrank.uncertainty.ranks import Z_95, compute_rank_ranges

# Scores closer than this are tied.
TIE_TOLERANCE = 1e-8
MAX_LOG_STRENGTH = 700.0
MIN_APPEARANCES = 5
STATUSES = ("ok", "little_data", "no_wins", "unbeaten", "not_compared", NOT_SHOWN)
COUNT_COLUMNS = ("wins", "appearances", "shown")


class GroupSummary(NamedTuple):
    """Mergeable counts over segment groups.

    Attributes:
        disconnected_count: the segments whose comparison graph has several components.
        incomplete_count: the pairs that are missing from some list of their segment.
        negated_max_size: minus the size of the largest segment.
    """

    pair_count: int
    segment_count: int
    component_count: int
    disconnected_count: int
    incomplete_count: int
    negated_max_size: Minimum

    @classmethod
    def from_group(cls, group: SegmentGroup) -> GroupSummary:
        statistics, segments = group.statistics, group.segments
        is_compared = statistics.appearances > 0
        weights = is_compared / np.bincount(statistics.components)[statistics.components]
        component_counts = np.rint(segments.sum_groups(weights))
        is_incomplete = statistics.appearances < 0.999 * segments.expand_rows(
            statistics.observations
        )
        return cls(
            group.pair_count,
            group.segment_count,
            int(component_counts.sum()),
            int(np.count_nonzero(component_counts > 1)),
            int(np.count_nonzero(is_incomplete)),
            Minimum(-int(segments.sizes.max())),
        )


class ColdStartRows(NamedTuple):
    """Catalogue items that an unsegmented log lacks. Their codes follow the log's item codes."""

    columns: dict[str, Floats]
    contributions: dict[str, Floats]


class RankedGroup(NamedTuple):
    """`rows` are sorted by segment, rank and item. `segments` has cold-start values by segment."""

    rows: dict[str, Floats]
    segments: dict[str, Floats]
    segment_labels: pa.Array | None
    summary: GroupSummary

    def drop_rows(self) -> RankedGroup:
        rows, segments = (
            {name: values[:0] for name, values in table.items()}
            for table in (self.rows, self.segments)
        )
        labels = None if self.segment_labels is None else self.segment_labels[:0]
        return RankedGroup(rows, segments, labels, self.summary)


def compute_cold_start(scored: GroupScores) -> dict[str, Floats]:
    """Return the columns of `ColdStartTables.segments`, centered like the scores."""
    if (prior := scored.cold_start) is None:
        return {}
    click_scores = scored.scores if scored.click_scores is None else scored.click_scores
    mean, click_mean = map(
        scored.group.segments.compute_finite_means, (scored.scores, click_scores)
    )
    log_odds = {} if prior.click_log_odds is None else {CLICK_LOG_ODDS: prior.click_log_odds}
    return {
        "score": prior.scores - click_mean,
        "funnel": prior.funnels - (mean - click_mean),
        "usual_place": prior.mean_log_positions + np.zeros(mean.size),
        **log_odds,
        **{COVARIATE_PREFIX + name: one for name, one in (prior.covariate_effects or {}).items()},
    }


def rank_group(scored: GroupScores, new_items: ColdStartRows | None = None) -> RankedGroup:
    group, statistics, segments = scored.group, scored.group.statistics, scored.group.segments
    optional_columns = {
        "error": scored.errors,
        "strength": scored.strengths,
        "discounted": scored.downweighted_shares,
        "conversions": scored.conversions,
        "click_score": None
        if scored.click_scores is None
        else _center_values(scored.click_scores, segments),
    }
    columns = {
        "item": group.pairs.items.astype(np.int32),
        "score": _center_values(scored.scores, segments),
        "wins": statistics.wins,
        "appearances": statistics.appearances,
        "component": _assign_component_numbers(group),
        "status": _assign_statuses(group),
        "shown": statistics.impressions,
        "mean_position": statistics.mean_positions,
        **{name: values for name, values in optional_columns.items() if values is not None},
    }
    for name, values in scored.contributions.items():
        columns[CONTRIBUTION_PREFIX + name] = _center_values(values, segments).astype(np.float32)
    codes = segments.codes
    if new_items is not None:
        new_count = new_items.columns["score"].size
        new_columns = new_items.columns | {
            CONTRIBUTION_PREFIX + name: values for name, values in new_items.contributions.items()
        }
        new_columns |= {
            "item": codes.size + np.arange(new_count),
            "status": np.full(new_count, len(STATUSES) - 1),
        }
        columns = {
            name: np.append(values, new_columns.get(name, np.zeros(new_count))).astype(values.dtype)
            for name, values in columns.items()
        }
        codes = np.zeros(codes.size + new_count, np.intp)
    order, ranks, scores = _sort_scores(columns["score"], codes)
    rows = {name: values[order] for name, values in columns.items()}
    rows |= {"segment": narrow_integers(codes), "rank": narrow_integers(ranks), "score": scores}
    if "error" in rows:
        low, high = compute_rank_ranges(columns["score"], columns["error"], codes)
        rows["rank_low"] = narrow_integers(np.minimum(low[order], ranks))
        rows["rank_high"] = narrow_integers(np.maximum(high[order], ranks))
    for name in COUNT_COLUMNS:
        if (
            rows[name].max() < 2**32
            and ((integers := rows[name].astype(np.uint32)) == rows[name]).all()
        ):
            rows[name] = narrow_integers(integers)
    summary = GroupSummary.from_group(group)._replace(pair_count=codes.size)
    return RankedGroup(rows, compute_cold_start(scored), group.pairs.segment_labels, summary)


@dataclass(frozen=True)
class TableExpander:
    """Expands compact rows to the wide table. `item_labels` and `titles` are by item code."""

    item_labels: pa.Array
    titles: pa.Array | None

    def expand_group(self, ranked: RankedGroup) -> pa.Table:
        """Return the group's rows of the wide table, with null for NaN."""
        rows, row_count = ranked.rows, ranked.rows["item"].size
        labels = ranked.segment_labels
        scores = np.where(np.isinf(rows["score"]), np.nan, rows["score"])
        margins = Z_95 * rows.get("error", np.nan)
        strengths = rows.get("strength")
        if strengths is None:
            strengths = np.nan_to_num(np.exp(scores.clip(max=MAX_LOG_STRENGTH)))

        def to_integers(name: str) -> pa.Array:
            return (
                pa.array(rows[name], pa.int64())
                if name in rows
                else pa.nulls(row_count, pa.int64())
            )

        columns = {
            "segment": pa.nulls(row_count) if labels is None else labels.take(rows["segment"]),
            "item": self.item_labels.take(rows["item"]),
            "title": None if self.titles is None else self.titles.take(rows["item"]),
            "rank": to_integers("rank"),
            "score": scores,
            "strength": strengths,
            "score_low": scores - margins,
            "score_high": scores + margins,
            "rank_low": to_integers("rank_low"),
            "rank_high": to_integers("rank_high"),
            "wins": rows["wins"].astype(float, copy=False),
            "appearances": rows["appearances"].astype(float, copy=False),
            "component": to_integers("component"),
            "status": pc.take(pa.array(STATUSES), rows["status"]),
            "shown": rows["shown"].astype(float, copy=False),
            "mean_position": rows["mean_position"],
            "discounted": rows.get("discounted", np.zeros(row_count)),
            "click_score": rows.get("click_score"),
            "conversions": rows.get("conversions"),
            **{
                name: values
                for name, values in rows.items()
                if name.startswith(CONTRIBUTION_PREFIX)
            },
            **{
                COLD_START_PREFIX + name: values[rows["segment"]]
                for name, values in ranked.segments.items()
            },
        }
        return pa.table(
            {
                name: pa.array(values, from_pandas=True)
                if isinstance(values, np.ndarray)
                else values
                for name, values in columns.items()
                if values is not None
            }
        )


def _center_values(values: Floats, segments: Grouping) -> Floats:
    return values - segments.expand_rows(segments.compute_finite_means(values))


def _sort_scores(scores: Floats, segments: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the sort order of the pairs, and their ranks and scores in that order.

    Tied pairs share a rank and a score.
    """
    order = np.argsort(-scores)
    if segments[-1] > 0:
        order = order[np.argsort(narrow_integers(segments)[order], kind="stable")]
    scores, is_new_rank = scores[order], np.ones(order.size, bool)
    is_new_rank[1:] = (scores[1:] < scores[:-1] - TIE_TOLERANCE) | (segments[1:] != segments[:-1])
    tie_starts = np.flatnonzero(is_new_rank)[np.cumsum(is_new_rank) - 1]
    order = order[np.argsort(tie_starts * order.size + order, kind="stable")]  # ties by item
    return order, tie_starts - find_run_starts(segments)[segments] + 1, scores[tie_starts]


def _assign_component_numbers(group: SegmentGroup) -> Ints:
    """Return each pair's component, numbered from 0 in each segment by descending size."""
    sizes, codes = np.bincount(group.statistics.components), group.statistics.components
    segments, numbers = np.empty(sizes.size, np.intp), np.empty_like(sizes)
    segments[codes] = group.pairs.segments
    numbers[np.lexsort([-sizes, segments])] = (
        np.arange(sizes.size) - find_run_starts(segments)[segments]
    )
    return narrow_integers(numbers)[codes]


def _assign_statuses(group: SegmentGroup) -> Ints:
    """Return each pair's index into `STATUSES`."""
    counts = group.statistics
    conditions = [
        counts.appearances == 0,
        ~counts.is_beaten,
        counts.wins == 0,
        counts.appearances < MIN_APPEARANCES,
    ]
    return np.select(conditions, [4, 3, 2, 1]).astype(np.uint8)
