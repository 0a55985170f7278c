"""Leaderboards: the top items of the segments with the most appearances."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.segments import format_segment
from coarsenrank.results.distributed_scores import DistributedScores
from coarsenrank.results.fetching import fetch_top_rows
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.results.report.formatting import (
    MAX_NAME_LENGTH,
    STATUS_NOTES,
    format_quantity,
    format_segment_name,
    suggest_label,
    truncate_text,
)
from coarsenrank.results.report.scales import DisplayScale
from coarsenrank.results.segment_labels import format_ranking_segment

if TYPE_CHECKING:
    from coarsenrank.results.distributed_changes import DistributedChanges

CHANGE_COLUMNS = ("previous_rank", "places", "move")


@dataclass(frozen=True)
class LeaderboardEntry:
    """One row of a leaderboard. `value`, `low` and `high` are on the display scale, or NaN."""

    rank: int
    name: str
    id: str  # empty unless `name` is a title
    value: float
    low: float
    high: float
    rank_range: str
    wins: str
    appearances: str
    notes: tuple[str, ...]
    change: int | None  # ranks gained since the earlier ranking
    is_new: bool
    significant_change: int | None  # the same among common items, if significant


@dataclass(frozen=True)
class Leaderboard:
    """The top entries of one segment, which has `size` items."""

    segment: str | None
    entries: list[LeaderboardEntry]
    size: int

    @property
    def has_intervals(self) -> bool:
        return any(math.isfinite(entry.low) for entry in self.entries)

    def compute_axis_limits(self) -> tuple[float, float]:
        """Return axis limits that contain every value and interval."""
        values = np.array([(entry.low, entry.value, entry.high) for entry in self.entries])
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
        return (float(low), float(high)) if high - low > 1e-6 else (low - 1, high + 1)


@dataclass(frozen=True)
class LeaderboardSelection:
    """Leaderboards by descending traffic, and the size of the whole ranking.

    Attributes:
        rows: the rows of `Ranking.scores` behind the entries of `boards`, in the same order.
        contributions: `Ranking.contributions`, for at least `rows`.
    """

    boards: list[Leaderboard]
    segment_count: int
    item_count: int
    rows: pd.DataFrame
    contributions: pd.DataFrame | None

    def describe_omission(self) -> str:
        """Return a sentence on the omitted items, or "" if all are shown."""
        shown_count = sum(len(board.entries) for board in self.boards)
        if shown_count == self.item_count:
            return ""
        sentence = f"Showing {shown_count:,} of {self.item_count:,} ranked items"
        if len(self.boards) < self.segment_count:
            return f"{sentence}, from {len(self.boards):,} of {self.segment_count:,} segments."
        return f"{sentence}."


class _TopRows(NamedTuple):
    """The rows of the leaderboards, sorted by rank within each.

    Attributes:
        board_indices: for each of `rows`, an index into `labels` and `sizes`.
        labels, sizes: the segment of each leaderboard, and its number of items.
        segment_count, item_count: of the whole ranking.
    """

    rows: pd.DataFrame
    board_indices: np.ndarray
    labels: list[Any]
    sizes: np.ndarray
    segment_count: int
    item_count: int
    contributions: pd.DataFrame | None


def select_leaderboards(
    ranking: FitResult,
    scale: DisplayScale,
    *,
    top: int,
    max_segments: int,
    max_rows: int | None = None,
    segment: object = None,
    changes: pd.DataFrame | DistributedChanges | None = None,
) -> LeaderboardSelection:
    """Select up to `top` items from each of up to `max_segments` segments, and `max_rows` in all.

    `changes`, from `find_changes`, override the ranking's `previous_rank` column.
    """
    if top < 1:
        raise ConfigError(f"top must be at least 1, not {top}")
    segment = format_ranking_segment(ranking, segment)
    if table := ranking.distributed_scores:
        top_rows = _fetch_top_rows(
            table, ranking.summary.segment_count, top, max_segments, max_rows, segment
        )
    else:
        top_rows = _find_top_rows(ranking, top, max_segments, max_rows, segment)
    rows = top_rows.rows
    if changes is not None:
        rows = _join_changes(rows, changes, ranking.is_segmented)
    elif not (_contains_previous_ranks(rows) or has_previous_ranks(ranking)):
        rows = rows.drop(columns="previous_rank", errors="ignore")
    boards = [
        Leaderboard(format_segment_name(label) if ranking.is_segmented else None, [], int(size))
        for label, size in zip(top_rows.labels, top_rows.sizes, strict=True)
    ]
    for index, row in zip(top_rows.board_indices, rows.to_dict("records"), strict=True):
        boards[index].entries.append(_build_entry(row, scale))
    rows = rows.iloc[np.argsort(top_rows.board_indices, kind="stable")]
    return LeaderboardSelection(
        boards, top_rows.segment_count, top_rows.item_count, rows, top_rows.contributions
    )


def has_previous_ranks(ranking: FitResult) -> bool:
    """Return whether any `previous_rank` is set. In a first snapshot all are null."""
    if (table := ranking.distributed_scores) is None:
        return _contains_previous_ranks(ranking.scores)
    frame = table.frame
    return "previous_rank" in frame.columns and not frame.dropna(subset="previous_rank").isEmpty()


def format_item_name(row: Mapping[str, Any]) -> str:
    """Return the item's title, or else its id."""
    return truncate_text(
        str(row["item" if pd.isna(row.get("title")) else "title"]), MAX_NAME_LENGTH
    )


def _contains_previous_ranks(scores: pd.DataFrame) -> bool:
    return "previous_rank" in scores and bool(scores["previous_rank"].notna().any())


def _find_top_rows(
    ranking: FitResult, top: int, max_segments: int, max_rows: int | None, segment: object
) -> _TopRows:
    scores = ranking.scores
    codes, labels = pd.factorize(scores["segment"], use_na_sentinel=False)
    if segment is None:
        traffic = np.bincount(codes, scores["appearances"].to_numpy(float))
        selected_codes = np.argsort(-traffic, kind="stable")[:max_segments]
    else:
        selected_codes = np.array([_find_segment(labels, segment)])
    sizes = np.bincount(codes)[selected_codes]
    rows = np.flatnonzero(np.isin(codes, selected_codes))
    rows = rows[np.argsort(scores["rank"].to_numpy(float)[rows], kind="stable")]
    rows = pd.Series(rows).groupby(codes[rows]).head(_limit_top(top, sizes, max_rows)).to_numpy()
    indices = pd.Index(selected_codes).get_indexer(codes[rows])
    return _TopRows(
        scores.iloc[rows],
        indices,
        list(labels[selected_codes]),
        sizes,
        len(labels),
        len(scores),
        ranking.contributions,
    )


def _fetch_top_rows(
    table: DistributedScores,
    segment_count: int,
    top: int,
    max_segments: int,
    max_rows: int | None,
    segment: object,
) -> _TopRows:
    """Same as `_find_top_rows`, with one Spark query for the segments and one for their rows."""
    from coarsenrank.results import spark_scores  # imports pyspark

    frame = scores = table.select_scores()
    if segment is not None:
        name = pa.array([str(format_segment(segment))])
        scores = spark_scores.filter_by_ids(frame, "segment", name)
    top_segments = spark_scores.fetch_top_segments(scores, max_segments)
    if not len(top_segments):
        known_labels = spark_scores.fetch_sample_ids(frame.where("rank = 1"), "segment", 10_000)
        raise _build_segment_error(format_segment(segment), known_labels)
    ids, sizes = top_segments["segment"].combine_chunks(), top_segments["size"].to_numpy()
    rows, contributions, _ = fetch_top_rows(table, ids, _limit_top(top, sizes, max_rows))
    labels = pd.Index(ids.to_pandas())
    indices = labels.get_indexer(rows["segment"])
    return _TopRows(
        rows, indices, list(labels), sizes, segment_count, table.row_count, contributions
    )


def _join_changes(
    scores: pd.DataFrame, changes: pd.DataFrame | DistributedChanges, is_segmented: bool
) -> pd.DataFrame:
    pairs = CandidateKeys.from_table(scores[["segment", "item"] if is_segmented else ["item"]])
    if not isinstance(changes, pd.DataFrame):
        changes = changes.fetch_pairs(pairs)
    values = changes.iloc[pairs.find_rows(changes)]
    return scores.assign(**{name: values[name].array for name in CHANGE_COLUMNS})


def _find_segment(labels: pd.Index, segment: object) -> int:
    # Compared as text, because a command-line argument has no type.
    names, segment = [str(label) for label in labels], format_segment(segment)
    if pd.isna(labels).all():
        raise ConfigError(
            f"segment={segment!r} was given, but the ranking has no segments; omit it, "
            "or fit with layout.segment"
        )
    if str(segment) not in names:
        raise _build_segment_error(segment, names)
    return names.index(str(segment))


def _build_segment_error(segment: object, names: list[str]) -> ConfigError:
    return ConfigError(f"there is no segment {segment!r}; {suggest_label(segment, names)}")


def _limit_top(top: int, sizes: np.ndarray, max_rows: int | None) -> int:
    """Return the largest limit per segment, up to `top`, that keeps the total within `max_rows`."""
    if max_rows is None:
        return top
    totals = np.minimum.outer(np.arange(1, max_rows + 1), sizes).sum(axis=1)
    return min(top, max(1, int(np.searchsorted(totals, max_rows, side="right"))))


def _build_entry(row: dict[str, Any], scale: DisplayScale) -> LeaderboardEntry:
    value, low, high = (
        math.nan if pd.isna(row[column]) else scale.convert_score(row[column])
        for column in ("score", "score_low", "score_high")
    )
    notes = [] if row["status"] == "ok" else [STATUS_NOTES.get(row["status"], row["status"])]
    if row["component"] and row["appearances"]:  # component 0 is the largest
        notes.append(f"component {row['component']}")
    previous = row.get("previous_rank")
    return LeaderboardEntry(
        rank=int(row["rank"]),
        name=format_item_name(row),
        id="" if pd.isna(row.get("title")) else truncate_text(str(row["item"]), MAX_NAME_LENGTH),
        value=value,
        low=low,
        high=high,
        rank_range=_format_rank_range(row["rank_low"], row["rank_high"]),
        wins=format_quantity(row["wins"]),
        appearances=format_quantity(row["appearances" if pd.isna(row.get("shown")) else "shown"]),
        notes=tuple(notes),
        change=None if pd.isna(previous) else int(previous - row["rank"]),
        significant_change=int(row["places"]) if row.get("move") in ("riser", "faller") else None,
        is_new="previous_rank" in row and pd.isna(previous),
    )


def _format_rank_range(best: float, worst: float) -> str:
    if pd.isna(best):
        return ""
    return f"{best:,.0f}" if best == worst else f"{best:,.0f}-{worst:,.0f}"
