"""The leaderboard as a Matplotlib chart."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coarsenrank.errors import ConfigError
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.report.formatting import escape_label, truncate_text
from coarsenrank.results.report.leaderboards import (
    Leaderboard,
    LeaderboardEntry,
    select_leaderboards,
)
from coarsenrank.results.report.scales import get_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MARKER_COLOR, INTERVAL_COLOR, GRID_COLOR = "#2457d6", "#b4c7f5", "#e6e8ee"


def plot_ranking(
    ranking: FitResult,
    top: int = 20,
    *,
    segment: object = None,
    scale: str = "log",
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores and 95% intervals of `segment`, by default the one with most appearances."""
    display_scale = get_scale(scale)
    selection = select_leaderboards(
        ranking, display_scale, top=top, max_segments=1, segment=segment
    )
    board = selection.boards[0]
    if ax is None:
        ax = create_axes(8, 1.3 + 0.28 * len(board.entries))
    _draw_leaderboard(ax, board)
    ax.set_xlabel(
        f"{display_scale.label}, with 95% interval" if board.has_intervals else display_scale.label
    )
    # Without parse_math=False, a name with two dollar signs would be typeset as a formula.
    ax.set_title(_format_title(board, selection.segment_count), loc="left", parse_math=False)
    return ax


def create_axes(width: float, height: float) -> Axes:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ConfigError("plots need Matplotlib: pip install matplotlib") from None
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _draw_leaderboard(ax: Axes, board: Leaderboard) -> None:
    entries, rows = board.entries, range(len(board.entries))
    lows, highs = [entry.low for entry in entries], [entry.high for entry in entries]
    ax.hlines(rows, lows, highs, color=INTERVAL_COLOR, linewidth=5, capstyle="round")
    ax.plot([entry.value for entry in entries], rows, "o", color=MARKER_COLOR, markersize=6)
    ax.set_yticks(rows, [_format_label(entry) for entry in entries], parse_math=False)
    ax.set_ylim(len(entries) - 0.4, -0.6)
    ax.tick_params(length=0)
    ax.grid(axis="x", color=GRID_COLOR)
    ax.set_axisbelow(True)
    ax.spines[:].set_visible(False)


def _format_label(entry: LeaderboardEntry) -> str:
    notes = f" ({', '.join(entry.notes)})" if entry.notes else ""
    return truncate_text(escape_label(entry.name), 40) + notes


def _format_title(board: Leaderboard, segment_count: int) -> str:
    shown_count = len(board.entries)
    title = (
        f"Top {shown_count:,} of {board.size:,} items" if shown_count < board.size else "All items"
    )
    if board.segment is None:
        return title
    segment = truncate_text(escape_label(board.segment), 30)
    return f"{title} in {segment} (one of {segment_count:,} segments)"
