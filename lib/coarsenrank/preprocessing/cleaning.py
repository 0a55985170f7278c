"""Placeholder values and stray dates, which only the whole log reveals.

A log that has any is summarized once more without them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.outliers import OutlierLimit
from coarsenrank.preprocessing.covariates import ColumnStatistics, sum_numbers
from coarsenrank.preprocessing.encoding import EncodedBatch
from coarsenrank.preprocessing.log_summary import LogSummary


@dataclass(frozen=True)
class OutlierCleaner:
    """Shrinks each numeric covariate's outliers, and removes the times outside `time_range`.

    Attributes:
        limits: by index in `ListBatch.covariates`, for the columns that have outliers.
        stray_share: of the traffic.
    """

    limits: dict[int, OutlierLimit]
    time_range: tuple[float, float]
    stray_share: float

    @classmethod
    def from_summary(cls, summary: LogSummary) -> OutlierCleaner | None:
        """Return None for a clean log."""
        limits = {}
        for index, column in enumerate(one for one in summary.controls if one.labels is None):
            limit = OutlierLimit.from_values(column.sample.values)
            if limit.count_outliers(column.extremes * [1, -1]):
                limits[index] = limit
        time_range, share = (-np.inf, np.inf), 0.0
        if (traffic := summary.traffic) is not None and traffic.times.size:
            time_range = traffic.find_valid_range()
            is_stray = traffic.times != traffic.times.clip(*time_range)
            share = float(np.average(is_stray, weights=traffic.weights))
        return cls(limits, time_range, share) if limits or share else None

    def clean_batch(self, encoded: EncodedBatch) -> EncodedBatch:
        batches, columns = list(map(self._clean_lists, encoded.batches)), list(encoded.controls)
        numeric = [index for index, column in enumerate(columns) if column.labels is None]
        for row, limit in self.limits.items():
            values = [np.asarray(batch.covariates)[row] for batch in batches]
            outlier_count = sum(_count_outliers(limit, row, batch) for batch in encoded.batches)
            sums = sum_numbers(batches, values, outlier_count)
            column: ColumnStatistics = columns[numeric[row]]
            columns[numeric[row]] = replace(column, sums=sums)
        return replace(encoded, batches=batches, controls=tuple(columns))

    def list_warnings(self, list_count: int) -> list[str]:
        warning = (
            f"About {max(1, self.stray_share * list_count):,.0f} lists ({self.stray_share:.2%} of "
            "the traffic) are dated far from all the others. They count as lists without a time."
        )
        return [warning] if self.stray_share else []

    def _clean_lists(self, batch: ListBatch) -> ListBatch:
        if self.limits:
            covariates = np.array(batch.covariates)
            for row, limit in self.limits.items():
                covariates[row] = limit.shrink_outliers(covariates[row])
            batch = replace(batch, covariates=covariates)
        if self.stray_share and (times := batch.times) is not None:
            batch = replace(
                batch, times=np.where(times == times.clip(*self.time_range), times, np.nan)
            )
        return batch


def _count_outliers(limit: OutlierLimit, row: int, batch: ListBatch) -> float:
    is_outlier = np.abs(np.asarray(batch.covariates)[row] - limit.median) > limit.max_distance
    return float(is_outlier.sum(axis=0) @ batch.repeat_counts)
