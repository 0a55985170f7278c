"""Track which rows are dropped, and count them by reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from coarsenrank.inputs.labels import NULL_LABELS, normalize_label
from coarsenrank.inputs.segment_variants import SegmentVariants
from coarsenrank.inputs.values import encode_ids
from coarsenrank.numerics.arrays import Floats, Ints, Mask

# A batch reports at most this many unknown labels.
MAX_REPORTED_LABELS = 20

# The reasons that are data errors. The others (no_choice, single_item, skipped and so on) are
# valid rows that contain no preference.
INVALID_ROW_REASONS = frozenset(
    {
        "bad_array_length",
        "bad_outcome",
        "bad_position",
        "bad_rank",
        "bad_weight",
        "choice_not_shown",
        "choice_unavailable",
        "conflicting_users",
        "missing_id",
        "missing_item",
        "missing_position",
        "missing_segment",
        "missing_time",
        "self_comparison",
    }
)
ADVICE = {
    "bad_array_length": "An array of controls or scores must be as long as its row's list",
    "bad_outcome": "Outcomes must be yes or no, and a vote needs a result",
    "choice_not_shown": "A choice must be an item's id, not its index in the list",
    "choice_unavailable": "A chosen item must be available; check layout.available",
    "conflicting_users": "Each list id must belong to one user; set layout.user to null to ignore "
    "users",
    "single_item": "The rows of a list must share its id. For ballots that rank one item, set "
    "layout.unranked=last",
}


def compute_invalid_share(dropped: Mapping[str, float], total: float) -> float:
    return sum(rows for reason, rows in dropped.items() if reason in INVALID_ROW_REASONS) / (
        total or 1
    )


def describe_unmatched_clicks(share: float, kind: str) -> str:
    """Return the cause and the fix for a log in which `share` of the clicks match no view."""
    prefix = f"{share:.0%} of the clicks match no view"
    if kind != "events":
        return (
            f"{prefix}: they are alone in their list. Check that clicks carry their view's list id"
        )
    return (
        f"{prefix}. Check that views and clicks name items, lists and sessions alike; if views of "
        "lists are rarely logged, set layout.lists=sessions"
    )


def format_advice(dropped: Mapping[str, int]) -> str:
    """Return a message suffix with the fix for the most frequent reason, if one is known."""
    top_reason = max(dropped, key=dropped.__getitem__, default="")
    return f". {ADVICE[top_reason]}" if top_reason in ADVICE else ""


@dataclass(frozen=True)
class ValidationCounts:
    """The counts from validating some rows.

    Attributes:
        total_weight, dropped_weight: sums of the rows' weights, if they have any.
        unknown_labels: the weight of the rows with each of the most frequent unknown labels.
        diagnostic_counts: counters from which a wrong layout is detected after the scan.
    """

    rows_read: int = 0
    rows_used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    total_weight: float = 0.0
    dropped_weight: Counter[str] = field(default_factory=Counter)
    unknown_labels: Counter[str] = field(default_factory=Counter)
    diagnostic_counts: Counter[str] = field(default_factory=Counter)
    segment_variants: SegmentVariants = field(default_factory=SegmentVariants)


class RowValidator:
    """Holds the mask of valid rows. A dropped row is counted only under its first reason."""

    def __init__(self, row_count: int, weights: Floats | None = None) -> None:
        self.is_kept: Mask = np.ones(row_count, bool)
        self.diagnostic_counts: Any = Counter()
        self.segment_variants = SegmentVariants()
        self._dropped: Counter[str] = Counter()
        self._dropped_weight: Any = Counter()
        self._unknown_labels: Any = Counter()
        if weights is not None and not (
            weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf
        ):
            weights = np.where(np.isfinite(weights) & (weights > 0), weights, 0)
        self._weights = weights

    def get_counts(self) -> ValidationCounts:
        weight = 0.0 if self._weights is None else float(self._weights.sum())
        row_counts = self.is_kept.size, int(np.count_nonzero(self.is_kept))
        return ValidationCounts(
            *row_counts,
            self._dropped,
            weight,
            self._dropped_weight,
            self._unknown_labels,
            self.diagnostic_counts,
            self.segment_variants,
        )

    def drop_masked(self, is_invalid: Mask, reason: str) -> None:
        if is_invalid.any():
            self.record_dropped(np.count_nonzero(is_invalid & self.is_kept), reason)
            if self._weights is not None:
                self._dropped_weight[reason] += self._sum_kept_weights(is_invalid)
            self.is_kept &= ~is_invalid

    def _sum_kept_weights(self, rows: Mask) -> float:
        rows = rows & self.is_kept
        return float(np.count_nonzero(rows) if self._weights is None else self._weights[rows].sum())

    def drop_rows(self, rows: Ints, reason: str) -> None:
        is_invalid = np.zeros_like(self.is_kept)
        is_invalid[rows] = True
        self.drop_masked(is_invalid, reason)

    def record_dropped(self, count: int | np.integer, reason: str) -> None:
        if count:
            self._dropped[reason] += int(count)

    def record_unknown_labels(self, labels: pa.ChunkedArray, is_unparsed: Mask) -> Mask:
        """Record the labels of the unparsed rows, and return the mask of the non-empty ones."""
        is_unknown = is_unparsed & self.is_kept
        if not (rows := np.flatnonzero(is_unknown)).size:
            return is_unknown
        codes, distinct = encode_ids([labels.take(rows)], "the labels")
        texts = list(map(str, distinct.to_pylist()))
        is_filled = np.array(
            [normalize_label(text) not in NULL_LABELS for text in texts] + [False]
        )[codes]
        weights = np.bincount(
            codes[is_filled], None if self._weights is None else self._weights[rows[is_filled]]
        )
        self.diagnostic_counts["unknown_labels"] += float(weights.sum())
        for code in np.argsort(-weights, kind="stable")[:MAX_REPORTED_LABELS]:
            self._unknown_labels[texts[code]] += float(weights[code])
        is_unknown[rows] = is_filled
        return is_unknown
