"""Selects and formats the largest rank changes since an earlier ranking."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coarsenrank.results.report.formatting import format_count, format_segment_name, truncate_text
from coarsenrank.results.report.leaderboards import format_item_name
from coarsenrank.results.report.terminal import NAME_WIDTH, format_table

if TYPE_CHECKING:
    from coarsenrank.results.distributed_changes import DistributedChanges

HEADINGS = {"riser": "Risers", "faller": "Fallers", "arrived": "Arrived", "left": "Left"}


@dataclass(frozen=True)
class RankChange:
    """`rank_gain` counts only the items that are in both rankings."""

    name: str
    segment: str | None
    previous_rank: int | None
    rank: int | None
    rank_gain: int | None


@dataclass(frozen=True)
class MoveSummary:
    """The largest moves and the count of moves, by kind.

    `tested_count` is the number of items with an interval in both rankings.
    """

    largest: dict[str, list[RankChange]]
    counts: dict[str, int]
    tested_count: int

    def describe_significance(self) -> str:
        if not self.tested_count:
            return "One of the rankings has no intervals, so no move can be told from noise."
        moved = f"{count:,}" if (count := self.counts["riser"] + self.counts["faller"]) else "none"
        return (
            f"Of the {format_count(self.tested_count, 'item')} in both rankings, {moved} "
            "moved by more than the noise in both can explain."
        )


def find_moves(changes: pd.DataFrame | DistributedChanges, count: int) -> MoveSummary:
    """Select `count` moves of each kind, alternately by rank gain and by the ratio of ranks.

    The gain alone would omit a move from 10 to 1, and the ratio alone one from 9,000 to 3,000. The
    result is sorted by absolute gain. Arrivals and departures are selected and sorted by rank.
    """
    if not isinstance(changes, pd.DataFrame):
        counts, tested_count = changes.count_moves()
        subset = find_moves(changes.fetch_largest_moves(count), count)
        return MoveSummary(
            subset.largest, {kind: counts.get(kind, 0) for kind in HEADINGS}, tested_count
        )
    previous_ranks, ranks, rank_gains = (
        changes[name].to_numpy(float, na_value=np.nan)
        for name in ("previous_rank", "rank", "places")
    )
    by_rank_gain, by_ratio = (
        np.where(np.isnan(previous_ranks + ranks), np.fmin(previous_ranks, ranks), -np.abs(sizes))
        for sizes in (rank_gains, np.log(previous_ranks / ranks))
    )
    largest_by_kind, counts = {}, {}
    for kind in HEADINGS:
        rows = np.flatnonzero(changes["move"] == kind)
        leaders = [
            rows[np.argsort(key[rows], kind="stable")[:count]] for key in (by_rank_gain, by_ratio)
        ]
        counts[kind], rows = rows.size, np.sort(pd.unique(np.column_stack(leaders).ravel())[:count])
        rows = rows[np.argsort(by_rank_gain[rows], kind="stable")]
        largest_by_kind[kind] = list(map(_build_rank_change, changes.iloc[rows].to_dict("records")))
    return MoveSummary(largest_by_kind, counts, int(changes["change_low"].notna().sum()))


def format_moves(moves: MoveSummary) -> str:
    paragraphs = [moves.describe_significance()]
    for kind, largest in moves.largest.items():
        header = [f"{HEADINGS[kind]} ({moves.counts[kind]:,})", "Was", "Now"]
        names = (
            move.name if move.segment is None else f"{move.segment}: {move.name}"
            for move in largest
        )
        rows = [
            (truncate_text(name, 2 * NAME_WIDTH), move.previous_rank or "", move.rank or "")
            for name, move in zip(names, largest, strict=True)
        ]
        paragraphs += [format_table(header, rows)] if rows else []
    return "\n\n".join(paragraphs)


def _build_rank_change(row: dict) -> RankChange:
    ranks = (
        None if pd.isna(row[name]) else int(row[name])
        for name in ("previous_rank", "rank", "places")
    )
    return RankChange(
        format_item_name(row),
        None if pd.isna(row["segment"]) else format_segment_name(row["segment"]),
        *ranks,
    )
