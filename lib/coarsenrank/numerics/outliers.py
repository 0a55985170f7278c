"""A redescending treatment of gross outliers, such as the placeholder 9999 among ratings.

An outlier is recognized by the gap below it and not by its distance from the center, so the long
tail of prices or counts is kept. Clipping would leave an outlier the largest leverage in the data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from coarsenrank.numerics.arrays import Floats

# Of the values that differ from the median, at most this share, rounded up, can be outliers.
MAX_OUTLIER_SHARE = 0.05
# The ratio of consecutive distances from the median that is accepted even in a light tail.
MIN_GAP_RATIO = 3.0
# The accepted ratio doubles at this sample size, because small samples have wide gaps.
SMALL_SAMPLE_SIZE = 30
RELATIVE_TOLERANCE = 1e-9


class OutlierLimit(NamedTuple):
    """A value farther than `max_distance` from `median` is an outlier."""

    median: float = 0.0
    max_distance: float = np.inf

    @classmethod
    def from_values(cls, values: Floats) -> OutlierLimit:
        """Estimate the limit from the finite `values`. It is equivariant to their unit and origin.

        It is continuous in the values, except that those equal to the median are excluded, so
        that a rare flag is no outlier.
        """
        if not (values := values[np.isfinite(values)]).size:
            return cls()
        median = float(np.median(values))
        distances = np.abs(values - median)
        distances = np.sort(distances[distances > RELATIVE_TOLERANCE * abs(median)])
        if not (inlier_count := int((1 - MAX_OUTLIER_SHARE) * distances.size)):
            return cls(median)
        # The heavier the inliers' tail, the wider the gaps that are expected beyond it.
        tail = distances[inlier_count - 1 :]
        max_ratio = max(MIN_GAP_RATIO, tail[0] / np.median(distances[:inlier_count]))
        max_ratio *= 1 + (SMALL_SAMPLE_SIZE / distances.size) ** 2
        # Each gap proposes a limit, which recedes to infinity as the gap closes.
        with np.errstate(divide="ignore", over="ignore"):
            widths = np.append((tail[1:] / tail[:-1] - 1) / (max_ratio - 1), 1).clip(max=1)
            return cls(median, float(np.min(max_ratio * tail / widths**2)))

    def count_outliers(self, values: Floats) -> int:
        """Count the values that `shrink_outliers` changes."""
        return int(np.count_nonzero(np.abs(values - self.median) > self.max_distance))

    def shrink_outliers(self, values: Floats) -> Floats:
        """Move outliers toward the median, which they reach at twice `max_distance`. NaN stays."""
        deviations = values - self.median
        distances = np.abs(deviations)
        shrunk = self.median + np.copysign((2 * self.max_distance - distances).clip(0), deviations)
        return np.where(distances > self.max_distance, shrunk, values)
