"""The activity threshold: the size of the largest ordinary user, by segment."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# In standard deviations of log size above the mean. About nine users in ten are below it.
THRESHOLD_DEVIATIONS = 1.5
# A segment with fewer users is shrunk toward the whole log, so that bots do not set their own
# threshold.
INDEPENDENT_USER_COUNT = 1000
# With this exponent, users of three times the threshold cannot steer the pilot estimate.
INITIAL_WEIGHT_EXPONENT = 6


class ActivityThreshold(NamedTuple):
    """By segment.

    Attributes:
        shrinkage_weights: the weight, from 0 to 1, that the rest of the log has in `sizes`.
        user_shares: its share of the whole log's users.
    """

    sizes: Floats
    shrinkage_weights: Floats
    user_shares: Floats

    @classmethod
    def from_group(cls, group: SegmentGroup, log_moments: Floats) -> ActivityThreshold:
        """`log_moments` are the whole log's `DesignCounts.user_moments`."""
        counts = group.design_counts
        moments = np.zeros((3, group.segment_count)) if counts is None else counts.user_moments
        weights = (1 - np.asarray(moments)[0] / INDEPENDENT_USER_COUNT).clip(min=0)
        logs = weights * _compute_log_threshold(log_moments)
        logs += (1 - weights) * _compute_log_threshold(np.asarray(moments))
        return cls(np.exp(logs), weights, np.asarray(moments)[0] / (log_moments[0] + TINY))


def compute_excess_activity(sizes: Floats, thresholds: Floats) -> Floats:
    """Return log(size / threshold), and 0 for a user that is no larger."""
    return np.log(sizes / (thresholds.clip(min=1) + 1e-9)).clip(min=0)


def compute_initial_weights(sizes: Floats, thresholds: Floats) -> Floats:
    return np.exp(-INITIAL_WEIGHT_EXPONENT * compute_excess_activity(sizes, thresholds))


def _compute_log_threshold(moments: Floats) -> Floats:
    mean, mean_square = moments[1:] / (moments[0] + TINY)
    return mean + THRESHOLD_DEVIATIONS * np.sqrt((mean_square - mean**2).clip(min=0))
