"""Plain-text leaderboards and summaries. Control characters in labels are escaped."""

import math
from collections.abc import Callable, Collection, Sequence

from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.report import effects, formatting
from coarsenrank.results.report.formatting import escape_unprintable, format_count, truncate_text
from coarsenrank.results.report.leaderboards import (
    Leaderboard,
    LeaderboardEntry,
    select_leaderboards,
)
from coarsenrank.results.report.scales import DisplayScale, get_scale

NAME_WIDTH = 48


def format_leaderboard(
    ranking: FitResult,
    top: int = 20,
    *,
    scale: str = "log",
    segment: object = None,
    max_segments: int = 5,
) -> str:
    """Format the `top` items of `segment`, or of the `max_segments` with the most appearances."""
    display_scale = get_scale(scale)
    selection = select_leaderboards(
        ranking, display_scale, top=top, max_segments=max_segments, segment=segment
    )
    tables = [_format_board(board, display_scale) for board in selection.boards]
    return "\n\n".join(filter(None, [*tables, selection.describe_omission()]))


def format_summary(ranking: FitResult) -> str:
    """Format the row counts, the convergence status, the main effects and the warnings."""
    summary = ranking.summary
    lines = [formatting.format_headline(summary), *formatting.format_reading_lines(summary)]
    if dropped := formatting.list_drop_counts(summary):
        lines.append(f"Dropped: {', '.join(drop.format_text() for drop in dropped)}.")
    if share := formatting.get_discounted_share(summary):
        lines.append(f"Discounted: {formatting.format_percent(share)} of the traffic.")
    lines += effects.format_effect_lines(ranking)
    lines += [f"Caution: {warning}" for warning in summary.cautions]
    return "\n".join(map(escape_unprintable, lines))


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], left: Collection[int] = (0,)
) -> str:
    """Align columns to the right, except those whose index is in `left`."""
    lines = [[escape_unprintable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_measure_width, column)) for column in zip(*lines, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _measure_width(cell))
        return cell + padding if column in left else padding + cell

    return "\n".join("  ".join(map(pad_cell, range(len(line)), line)).rstrip() for line in lines)


def _format_board(board: Leaderboard, scale: DisplayScale) -> str:
    formatters: dict[str, Callable[[LeaderboardEntry], str]] = {
        "Rank": lambda entry: f"{entry.rank:,}",
        "Item": lambda entry: truncate_text(entry.name, NAME_WIDTH),
        "Id": lambda entry: truncate_text(entry.id, NAME_WIDTH // 2),
        scale.label: lambda entry: scale.format_value(entry.value),
        "95% interval": _build_interval_formatter(board, scale),
        "Rank range": lambda entry: entry.rank_range,
        "Change": _format_rank_change,
        "Wins": lambda entry: entry.wins,
        "Seen": lambda entry: entry.appearances,
        "Note": lambda entry: ", ".join(entry.notes),
    }
    cells = {
        name: list(map(format_cell, board.entries)) for name, format_cell in formatters.items()
    }
    cells = {name: column for name, column in cells.items() if any(column)}
    left = [index for index, name in enumerate(cells) if name in ("Item", "Id", "Note")]
    table = format_table(list(cells), list(zip(*cells.values(), strict=True)), left)
    if board.segment is None:
        return table
    name = truncate_text(escape_unprintable(board.segment), 80)
    return f"Segment: {name} ({format_count(board.size, 'item')})\n{table}"


def _build_interval_formatter(
    board: Leaderboard, scale: DisplayScale
) -> Callable[[LeaderboardEntry], str]:
    width = max(len(scale.format_value(entry.high)) for entry in board.entries)

    def format_interval(entry: LeaderboardEntry) -> str:
        if math.isnan(entry.low):
            return ""
        return f"{scale.format_value(entry.low)} to {scale.format_value(entry.high):>{width}}"

    return format_interval


def _format_rank_change(entry: LeaderboardEntry) -> str:
    if entry.is_new:
        return "new"
    return f"{entry.change:+,}" if entry.change else ""


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # its tables are slow to load

    return wcswidth(text)
