"""The data of the panel that a leaderboard row opens: its counts and its score's contributions."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from coarsenrank.results.contributions import decompose_scores
from coarsenrank.results.fit_result import Summary
from coarsenrank.results.report.formatting import (
    describe_weighting,
    escape_label,
    format_percent,
    format_quantity,
    get_discounted_share,
)
from coarsenrank.results.report.leaderboards import LeaderboardEntry, LeaderboardSelection
from coarsenrank.results.report.scales import DisplayScale


def encode_row_details(
    selection: LeaderboardSelection, summary: Summary, scale: DisplayScale
) -> dict[str, list]:
    """Return `strings` and `rows`, for page.js.

    Each of `rows` has two lists, statistics and contributions, of alternating labels and values.
    Those are indices into `strings`, since most repeat across rows.
    """
    codes: dict[str, int] = {}

    def encode_pairs(pairs: Iterator[tuple[str, str]]) -> list[int]:
        return [codes.setdefault(text, len(codes)) for pair in pairs if pair[1] for text in pair]

    entries = (entry for board in selection.boards for entry in board.entries)
    records = selection.rows.to_dict("records")
    decompositions = decompose_scores(selection.rows, selection.contributions)
    rows = [
        [
            encode_pairs(_format_statistics(entry, row, summary, scale)),
            encode_pairs(_format_contributions(parts, scale)),
        ]
        for entry, row, parts in zip(entries, records, decompositions, strict=True)
    ]
    return {"strings": list(map(escape_label, codes)), "rows": rows}


def _format_statistics(
    entry: LeaderboardEntry, row: Mapping[str, Any], summary: Summary, scale: DisplayScale
) -> Iterator[tuple[str, str]]:
    if math.isfinite(entry.low):
        yield "95% interval", f"{scale.format_value(entry.low)} to {scale.format_value(entry.high)}"
    yield "Rank range", entry.rank_range.replace("-", " to ")
    if entry.change is not None:
        yield "Previous rank", f"{entry.rank + entry.change:,}"
    is_decayed = pd.isna(row.get("shown"))  # `appearances` then stands in for it
    yield f"Seen{describe_weighting(summary, 'before', is_decayed)}", entry.appearances
    yield (
        f"Wins in lists with a choice{describe_weighting(summary, 'before')}",
        f"{entry.wins} of {format_quantity(row['appearances'])}",
    )
    if pd.notna(row.get("conversions")):
        *_, outcome = summary.details["funnel"]
        yield (
            f"{outcome.capitalize()}{describe_weighting(summary, 'after')}",
            format_quantity(round(row["conversions"], 1)),
        )
    if pd.notna(position := row.get("mean_position")):
        yield "Mean position", f"{position:.1f}"
    if get_discounted_share(summary) and pd.notna(share := row.get("discounted")):
        yield "Traffic discounted", format_percent(share) if share else "none"


def _format_contributions(
    parts: list[tuple[str, float]], scale: DisplayScale
) -> Iterator[tuple[str, str]]:
    """The last pair is the total. There are none for an item without a score."""
    if math.isnan(total := sum(value for _, value in parts)):
        return
    total_label = f"in all, from {scale.center}" if scale.center else "in all"
    for label, value in [*parts, (total_label, total)]:
        yield label, scale.format_difference(value)
