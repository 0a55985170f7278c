"""Formats labels, numbers and summary lines for all displays."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import pandas as pd

from coarsenrank.mappings import format_suggestion
from coarsenrank.results.fit_result import Summary

MAX_LISTING_LENGTH = 150
MAX_NAME_LENGTH = 1000
STATUS_NOTES = {
    "unbeaten": "unbeaten",
    "no_wins": "no wins",
    "little_data": "little data",
    "not_compared": "never compared",
    "not_shown": "never shown",
}
DROP_REASON_LABELS = {
    "bad_array_length": "An array is not as long as its list",
    "bad_outcome": "Outcome not understood",
    "bad_position": "Position is not a whole number",
    "bad_rank": "Rank is not a number",
    "bad_weight": "Weight is negative or not a number",
    "blank": "Nothing was ranked",
    "choice_not_shown": "Chosen item was not shown",
    "conflicting_users": "List has several users",
    "missing_id": "No list id",
    "no_choice": "Nothing was chosen from the list, which still counts as seen",
    "orphan_click": "Click on no known list",
    "orphan_purchase": "Purchase from no known list",
    "repeated_item": "Item repeated in its list",
    "self_comparison": "Item compared with itself",
    "single_item": "List has only one item",
    "skipped": "Marked to be left out",
}

# Control characters, line separators, lone surrogates and bidirectional controls.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DIRECTION_MARKS = re.compile(r"[\u202a-\u202e\u2066-\u2069]")


def escape_unprintable(value: object) -> str:
    """Return `str(value)` with terminal control characters as backslash escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(value))


def escape_label(value: object) -> str:
    """Same as `escape_unprintable`, but remove bidirectional controls: for HTML and plots."""
    return escape_unprintable(_DIRECTION_MARKS.sub("", str(value)))


def truncate_text(text: str, max_length: int) -> str:
    """Cut out the middle, because long ids and URLs tend to differ at their ends."""
    if len(text) <= max_length:
        return text
    tail_length = max_length // 3
    return f"{text[: max_length - tail_length - 3]}...{text[-tail_length:]}"


def suggest_label(label: object, known_labels: Iterable[str]) -> str:
    """Return the closest of `known_labels`, or a listing of them, for an error message."""
    return truncate_text(format_suggestion(label, known_labels), 200)


def format_segment_name(segment: object) -> str:
    return "(no segment)" if pd.isna(segment) else truncate_text(str(segment), MAX_NAME_LENGTH)


def format_quantity(value: float) -> str:
    """Format a count, which weights or draws may have made fractional."""
    if value >= 1e12 or 0 < value < 1:
        return f"{value:.3g}"
    return f"{value:,.{0 if value >= 1000 else 1}f}".removesuffix(".0")


def format_count(count: float, noun: str, plural: str = "") -> str:
    return f"{format_quantity(count)} {noun if count == 1 else plural or noun + 's'}"


def format_percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


class DropCount(NamedTuple):
    """The number of rows, or of array entries, that were dropped for one reason."""

    reason: str
    total: int
    weight: float | None
    are_rows: bool

    def format_text(self) -> str:
        weight = "" if self.weight is None else f" (weight {format_quantity(self.weight)})"
        entries = "" if self.are_rows else f" {'entry' if self.total == 1 else 'entries'}"
        return f"{self.total:,} {self.reason}{entries}{weight}"


def list_drop_counts(summary: Summary) -> list[DropCount]:
    """Return the nonzero counts, rows before entries, and each in descending order."""
    weights = summary.reading.get("dropped_weight", {})
    drops = [
        DropCount(reason, count, weights.get(reason), not reason.endswith("_in_array"))
        for reason, count in summary.dropped.items()
        if count
    ]
    return sorted(drops, key=lambda drop: (not drop.are_rows, -drop.total))


def format_reading_lines(summary: Summary) -> list[str]:
    """Describe the resolved layout. Empty for a 0.1.0 snapshot, which did not record it."""
    if not (reading := summary.reading):
        return []
    lines = [f"Read as {format_layout(summary.layout, reading['columns'])}."]
    if reading["ignored"]:
        hints = f" You may want {' or '.join(reading['hints'])}." if reading["hints"] else ""
        lines.append(f"Ignored: {_format_names(reading['ignored'])}.{hints}")
    if weight := reading["total_weight"]:
        lines.append(
            f"Total weight: {format_quantity(weight)} "
            f"over {format_count(summary.rows_read, 'row')}, "
            f"which gave {format_count(summary.observations, 'preference')}."
        )
    return lines


def format_layout(layout: Mapping[str, Any], columns: Mapping[str, Sequence[str]]) -> str:
    roles = [
        role if [role] == list(names) else f"{role}={_format_names(names, '[]')}"
        for role, names in columns.items()
    ]
    options = [
        f"{key}={layout[key]}"
        for key in ("preset", "lists", "labels", "unranked")
        if layout.get(key)
    ]
    if "order" in (layout.get("position"), layout.get("positions")):
        options.append("positions by order")
    if layout.get("scores") or layout.get("rank") or layout.get("ranks"):
        options.append(f"best={layout['best']}")
    return "; ".join(filter(None, [f"{layout['kind']}: {', '.join(roles)}", ", ".join(options)]))


def _format_names(names: Sequence[str], brackets: str = "") -> str:
    """Join as many `names` as fit in `MAX_LISTING_LENGTH` characters, and count the others."""
    truncated = [truncate_text(name, 60) for name in names]
    count = sum(length <= MAX_LISTING_LENGTH for length in accumulate(map(len, truncated)))
    text = ", ".join(truncated[:count]) + f" and {len(names) - count:,} more" * (len(names) > count)
    return text.join(brackets) if brackets and len(names) > 1 else text


def format_drop_reason(reason: str) -> str:
    reason = reason.removesuffix("_in_array")
    return DROP_REASON_LABELS.get(reason, reason.replace("_", " ").capitalize())


def get_discounted_share(summary: Summary) -> float | None:
    """Return the down-weighted share of the traffic, or None if the log has no user ids."""
    share = summary.details.get("discounted_share")
    return share if share or summary.layout.get("user") else None


def describe_weighting(
    summary: Summary, stage: Literal["before", "after"], is_decayed: bool = True
) -> str:
    """Return a parenthesis for a count taken at `stage` of discounting, or "" if none applies.

    `is_decayed` is False for a count that the fit's time decay leaves unchanged.
    """
    notes = [f"{stage} discounting"] if get_discounted_share(summary) else []
    if is_decayed and summary.reading.get("decayed"):
        notes.append("recent days count more")
    return f" ({'; '.join(notes)})" if notes else ""


def format_convergence(summary: Summary) -> str:
    passes = format_count(summary.passes, "pass", "passes")
    return f"converged in {passes}" if summary.converged else f"did not converge in {passes}"


def format_headline(summary: Summary) -> str:
    segments = (
        f" in {format_count(summary.segment_count, 'segment')}" if summary.segment_count > 1 else ""
    )
    return (
        f"Ranked {format_count(summary.item_count, 'item')}{segments} "
        f"from {summary.rows_used:,} of {format_count(summary.rows_read, 'row')}; "
        f"{format_convergence(summary)}."
    )
