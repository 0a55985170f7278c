"""Data-quality checks that a ranking must pass before it is published."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from coarsenrank.errors import CoarsenRankError, ConfigError
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.inputs.layouts.row_validation import (
    INVALID_ROW_REASONS,
    describe_unmatched_clicks,
    format_advice,
)
from coarsenrank.lake.anomalies import Anomaly, DailyCounts, select_new_anomalies
from coarsenrank.preprocessing.daily_counts import NULL_CONTROL_PREFIX, WEIGHT
from coarsenrank.results.fit_result import Summary
from coarsenrank.results.ranking import Ranking

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

UNREADABLE_TIME = "unreadable_time"
EXPECTED_DROP_REASONS = ("no_choice", "other_event", UNREADABLE_TIME)
# A role with fewer rows in the previous run may be absent by chance.
MIN_ROLE_ROWS = 5
_ADVICE_BY_GATE = {
    "late_data": "If the data is late, run again when it has arrived",
    "daily_outcomes": "Check how outcomes and positions are logged",
    "lost_roles": "Fix the source or the layout",
}

# The number of rows with a value, by role.
RoleRowCounts = Mapping[str, int | None]


class Rejected(CoarsenRankError):
    """The fitted `ranking` failed a gate and was not published."""

    def __init__(self, violations: list[str], ranking: Ranking) -> None:
        super().__init__(f"not published: {'; '.join(violations)}")
        self.ranking = ranking


@dataclass(frozen=True)
class Gates:
    """The thresholds of the checks. None or False disables a check.

    `late_data`, `daily_outcomes` and `lost_roles` each enable some measures of the daily rule in
    `lake.anomalies`. Each `check_*` method returns a message if its check fails, or else None.
    """

    max_bad_share: float | None = 0.1
    max_lost_share: float | None = 0.5
    max_unmatched_share: float | None = 0.5
    late_data: bool = True
    lost_roles: bool = True
    min_volume_ratio: float | None = 0.5
    min_top_overlap: float | None = None
    top_k: int = 10
    enforce: bool = True
    daily_outcomes: bool = True

    def __post_init__(self) -> None:
        shares = ("max_bad_share", "max_lost_share", "max_unmatched_share")
        for name in (*shares, "min_volume_ratio", "min_top_overlap"):
            limit = getattr(self, name)
            if limit is not None and not 0 <= limit <= 1:
                raise ConfigError(f"gates.{name} must be from 0 to 1, not {limit}")
        if self.top_k < 1:
            raise ConfigError(f"gates.top_k must be at least 1, not {self.top_k}")

    def find_violations(
        self,
        ranking: Ranking,
        *,
        undated_share: float = 0.0,
        previous_rows_used: int | None = None,
        previous_scores: DataFrame | None = None,
        previous_role_counts: RoleRowCounts | None = None,
        previous_daily_counts: DailyCounts | None = None,
        anomalies: Iterable[Anomaly] = (),
        previous_anomalies: Mapping[str, datetime.date] | None = None,
    ) -> list[str]:
        """Return a message for each gate that `ranking` fails.

        `undated_share` and `anomalies` describe the window's days.
        The `previous_*` arguments describe the last published run, and are None without one.
        """
        summary = ranking.summary
        violations = [
            _check_convergence(summary),
            self.check_bad_rows(summary.rows_read, summary.dropped, undated_share)
            or self._check_bad_weight(summary),
            self.check_unmatched_clicks(
                summary.reading.get("unmatched_share", 0), summary.layout["kind"]
            )
            or self.check_lost_rows(summary.rows_read, summary.dropped),
            self.check_anomalies(anomalies, previous_anomalies),
            self.check_lost_roles(previous_role_counts, summary.reading.get("evidence", {})),
            self.check_lost_controls(previous_daily_counts, summary.reading.get("days", {})),
            self._check_volume(summary, previous_rows_used),
            self._check_top_overlap(ranking, previous_scores),
        ]
        return [violation for violation in violations if violation]

    def check_bad_rows(
        self, rows_read: float, dropped: Mapping[str, float], undated_share: float
    ) -> str | None:
        bad_counts = {
            reason: count for reason, count in dropped.items() if reason in INVALID_ROW_REASONS
        }
        # Undated rows are counted over more days than the window has, so they enter as a share.
        bad_share = sum(bad_counts.values()) / _count_checked_rows(rows_read, dropped)
        share = undated_share + (1 - undated_share) * bad_share
        if self.max_bad_share is None or share <= self.max_bad_share:
            return None
        reasons = sorted({*bad_counts, *([UNREADABLE_TIME] if undated_share else [])})
        return (
            f"{share:.1%} of the rows are bad ({', '.join(reasons)}), more than "
            f"gates.max_bad_share = {self.max_bad_share:g}. Fix the source, or raise the limit"
        )

    def check_unmatched_clicks(self, share: float, kind: str) -> str | None:
        if self.max_unmatched_share is None or share <= self.max_unmatched_share:
            return None
        return f"{describe_unmatched_clicks(share, kind)}, or raise gates.max_unmatched_share"

    def check_lost_rows(self, rows_read: int, dropped: Mapping[str, int]) -> str | None:
        """Check the share of all dropped rows, bad rows included."""
        lost_counts = {
            reason: count
            for reason, count in dropped.items()
            if reason not in EXPECTED_DROP_REASONS and not reason.endswith("_in_array")
        }
        share = sum(lost_counts.values()) / _count_checked_rows(rows_read, dropped)
        if self.max_lost_share is None or share <= self.max_lost_share:
            return None
        main_reason = max(lost_counts, key=lost_counts.__getitem__)
        return (
            f"{share:.0%} of the rows were lost, most as {main_reason}"
            f"{format_advice(lost_counts)}. Fix "
            f"the source or the layout, or raise gates.max_lost_share = {self.max_lost_share:g}"
        )

    def check_anomalies(
        self, anomalies: Iterable[Anomaly], accepted: Mapping[str, datetime.date] | None
    ) -> str | None:
        messages = [
            f"gates.{gate} failed: {anomaly}. {_ADVICE_BY_GATE[gate]}"
            for anomaly in select_new_anomalies(anomalies, accepted or {})
            if getattr(self, gate := anomaly.measure.gate)
        ]
        return "; ".join(messages) or None

    def check_lost_roles(
        self, previous_counts: RoleRowCounts | None, current_counts: RoleRowCounts
    ) -> str | None:
        lost_roles = [
            f"role {role!r} had {count:,} rows"
            for role, count in (previous_counts or {}).items()
            if (count or 0) >= MIN_ROLE_ROWS and role not in current_counts
        ]
        if not (self.lost_roles and lost_roles):
            return None
        return (
            f"gates.lost_roles failed: {', '.join(lost_roles)} in the previous run and 0 in this "
            "one. Fix the source or the layout, or pass --force"
        )

    def check_lost_controls(
        self, previous_counts: DailyCounts | None, current_counts: DailyCounts
    ) -> str | None:
        """A control that is null on every day has no earlier days to compare with."""
        if not self.lost_roles or previous_counts is None:
            return None
        lost = sorted(_find_null_controls(current_counts) - _find_null_controls(previous_counts))
        if not lost:
            return None
        return (
            f"gates.lost_roles failed: every value of {format_names(lost)} is null, unlike in the "
            "previous run. Fix the source or the layout, or pass --force"
        )

    def _check_bad_weight(self, summary: Summary) -> str | None:
        if not (total := summary.reading.get("total_weight")):
            return None
        return self.check_bad_rows(total, summary.reading["dropped_weight"], 0)

    def _check_volume(self, summary: Summary, previous_rows_used: int | None) -> str | None:
        if self.min_volume_ratio is None or not previous_rows_used:
            return None
        if summary.rows_used / previous_rows_used >= self.min_volume_ratio:
            return None
        return (
            f"the rows used fell from {previous_rows_used:,} to {summary.rows_used:,}, below "
            f"gates.min_volume_ratio = {self.min_volume_ratio:g}"
        )

    def _check_top_overlap(self, ranking: Ranking, previous_scores: DataFrame | None) -> str | None:
        if self.min_top_overlap is None or previous_scores is None:
            return None
        from coarsenrank.results.spark_scores import compute_top_overlap  # imports pyspark

        scores = ranking.to_spark(previous_scores.sparkSession)
        overlap = compute_top_overlap(previous_scores, scores, self.top_k)
        if overlap >= self.min_top_overlap:
            return None
        return (
            f"only {overlap:.0%} of the previous top {self.top_k} remain in the top, below "
            f"gates.min_top_overlap = {self.min_top_overlap:g}"
        )


def _check_convergence(summary: Summary) -> str | None:
    if summary.converged:
        return None
    return f"the fit did not converge in {summary.passes} passes; raise settings.max_passes"


def _find_null_controls(daily_counts: DailyCounts) -> set[str]:
    return {
        name.removeprefix(NULL_CONTROL_PREFIX)
        for name, null_weights in daily_counts.items()
        if name.startswith(NULL_CONTROL_PREFIX) and null_weights == daily_counts[WEIGHT]
    }


def _count_checked_rows(rows_read: float, dropped: Mapping[str, float]) -> float:
    """Return the denominator of the shares. Unrelated events would otherwise dominate it."""
    return rows_read - dropped.get(UNREADABLE_TIME, 0) - dropped.get("other_event", 0) or 1
