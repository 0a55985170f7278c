"""95% ranges for ranks, from scores and their standard errors, in the time of a few sorts."""

from __future__ import annotations

import numpy as np

from coarsenrank.numerics.arrays import Floats, Ints

Z_95 = 1.959964
# Gauss-Hermite quadrature for a standard normal distribution, lowest node first.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(6)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def compute_rank_ranges(scores: Floats, errors: Floats, segments: Ints) -> tuple[Ints, Ints]:
    """Return the best and the worst plausible rank of each pair. `segments` is ascending.

    Each end of a pair's interval is ranked among the other pairs' distributions. The range is then
    widened for the variance in how many of the others fall on either side. The scores are centered
    in their segments.
    """
    sizes, is_finite = np.bincount(segments)[segments], np.isfinite(scores)
    # An error beyond the whole range of the scores says no more, and would cost the keys digits.
    span = np.ptp(scores[is_finite]) + 1
    # Centering makes the errors of a few pairs oppose each other, which widens their differences.
    errors = (errors * np.sqrt(sizes / (sizes - 1).clip(min=1))).clip(1e-7, 2 * span)
    # One ascending key orders all segments, each with its best pair first.
    keys = segments * (32 * span) - np.where(is_finite, scores, -15 * span)
    errors = np.where(is_finite, errors, 1e-7)

    ends = np.concatenate([keys - Z_95 * errors, keys + Z_95 * errors])
    ahead, variance = (counts.reshape(2, -1) for counts in _count_pairs_ahead(ends, keys, errors))
    ahead -= np.searchsorted(segments, np.arange(segments[-1] + 1))[segments]
    ahead[1] -= 1  # the pair itself
    half_width = (ahead[1] - ahead[0]).clip(min=0) / 2
    widening = np.sqrt(half_width**2 + Z_95**2 * variance.clip(min=0)) - half_width
    low, high = np.rint(1 + ahead + widening * [[-1], [1]]).clip(1, sizes).astype(np.int64)
    return np.where(is_finite, low, sizes), high


def _count_pairs_ahead(ends: Floats, keys: Floats, errors: Floats) -> Floats:
    """Return the mean and the variance of the number of pairs whose key is below each end."""
    order = np.argsort(ends)
    ends = ends[order]
    cumulative = np.concatenate([[0], np.cumsum(WEIGHTS)])
    variance_steps, steps = np.diff(cumulative * (1 - cumulative)), np.zeros((2, ends.size + 1))
    for node, weight, variance_step in zip(NODES, WEIGHTS, variance_steps, strict=True):
        first_above = np.searchsorted(ends, np.sort(keys + node * errors), side="right")
        counts = np.bincount(first_above, minlength=ends.size + 1)
        steps[0] += weight * counts
        steps[1] += variance_step * counts
    moments = np.empty((2, ends.size))
    moments[0, order], moments[1, order] = np.cumsum(steps, axis=1, out=steps)[:, :-1]
    return moments
