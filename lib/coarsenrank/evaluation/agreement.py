"""Rank agreement between estimated and true scores.

Items are compared only within their segment. A NaN estimate (an item of strength 0) ranks last.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coarsenrank.numerics.arrays import Floats, Ints


def compute_kendall_agreement(
    truth: ArrayLike, scores: ArrayLike, segments: ArrayLike | None = None
) -> float:
    """Return the share of concordant pairs among the pairs whose true scores differ.

    This is the paper's Kendall measure, in O(M log M) for M items. A tie in `scores` counts half,
    so random scores give 0.5. The result is NaN if no two true scores differ.
    """
    from scipy.stats import kendalltau  # slow to import

    segment_codes = _encode_segments(segments, np.size(truth))
    # The keys sort by segment first, so cross-segment pairs are concordant and can be subtracted.
    true_keys = _compute_sort_keys(truth, segment_codes)
    estimated_keys = _compute_sort_keys(scores, segment_codes)
    cross_segment_pairs = _count_untied_pairs(segment_codes)
    true_pairs, estimated_pairs = map(_count_untied_pairs, (true_keys, estimated_keys))
    if true_pairs == cross_segment_pairs:
        return math.nan
    if estimated_pairs == cross_segment_pairs:
        return 0.5
    tau_b = kendalltau(true_keys, estimated_keys)[0]
    net_concordant_pairs = round(tau_b * math.sqrt(true_pairs * estimated_pairs))
    return 0.5 + (net_concordant_pairs - cross_segment_pairs) / (
        2 * (true_pairs - cross_segment_pairs)
    )


def compute_top_overlap(
    truth: ArrayLike, scores: ArrayLike, top: int, segments: ArrayLike | None = None
) -> float:
    """Return the share of each segment's true `top` items that `scores` also ranks in the top.

    If true scores tie at the cutoff, any of the tied items matches. If estimated scores do, the
    tied items share the remaining ranks equally.
    """
    segment_codes = _encode_segments(segments, np.size(truth))
    true = _compute_top_membership(truth, segment_codes, top)
    estimated = _compute_top_membership(scores, segment_codes, top)
    is_tied_at_cutoff = (true > 0) & (true < 1)
    tied_overlap = np.minimum(
        np.bincount(segment_codes, true * is_tied_at_cutoff),
        np.bincount(segment_codes, estimated * is_tied_at_cutoff),
    )
    return float((estimated[true == 1].sum() + tied_overlap.sum()) / true.sum())


def _encode_segments(segments: ArrayLike | None, size: int) -> Ints:
    return np.zeros(size, np.intp) if segments is None else pd.factorize(np.asarray(segments))[0]


def _fill_missing_scores(scores: ArrayLike) -> Floats:
    scores = np.asarray(scores, np.float64)
    return np.where(np.isnan(scores), -np.inf, scores)


def _compute_sort_keys(scores: ArrayLike, segment_codes: Ints) -> Ints:
    """Return integers that are ordered as the tuples (segment, score)."""
    unique_scores, dense_ranks = np.unique(_fill_missing_scores(scores), return_inverse=True)
    return segment_codes * unique_scores.size + dense_ranks


def _count_untied_pairs(keys: Ints) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return (keys.size**2 - int((counts**2).sum())) // 2


def _compute_top_membership(scores: ArrayLike, segment_codes: Ints, top: int) -> Floats:
    """Return each item's probability of a rank of at most `top` under random tie-breaking."""
    grouped = pd.Series(_fill_missing_scores(scores)).groupby(segment_codes)
    min_ranks = grouped.rank(method="min", ascending=False).to_numpy()
    max_ranks = grouped.rank(method="max", ascending=False).to_numpy()
    return ((top + 1 - min_ranks) / (max_ranks + 1 - min_ranks)).clip(0, 1)
