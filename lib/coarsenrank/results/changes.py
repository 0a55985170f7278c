"""Tests the score changes between two in-memory rankings for significance."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from coarsenrank.errors import DataError
from coarsenrank.inputs.values import MISSING
from coarsenrank.numerics.arrays import Floats, Ints, find_run_starts
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.uncertainty.ranks import Z_95

# The probability that two independent fits of the same true scores report any move.
FAMILY_WISE_ERROR_RATE = 0.01
# The asymptotic variance of a Gaussian sample's median, relative to that of its mean.
MEDIAN_VARIANCE_RATIO = np.pi / 2
LABEL_COLUMNS = ["segment", "item", "title", "rank"]
INTEGER_COLUMNS = ["rank", "previous_rank", "places"]
DUPLICATE_PAIR_MESSAGE = (
    "the earlier scores list an item twice in one segment; pass the rows of a single ranking"
)
SEGMENT_MISMATCH_MESSAGE = (
    "only one of the two rankings has segments; fit both with the same layout.segment"
)
NO_SHARED_PAIR_MESSAGE = (
    "the earlier scores share no item and segment with this ranking; check that both use the "
    "same ids"
)


def compare_scores(scores: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each row of `scores`, in order, followed by the items that left."""
    previous = normalize_earlier_scores(earlier)
    if scores["segment"].iloc[:1].notna().any() != previous["segment"].notna().any():
        raise DataError(SEGMENT_MISMATCH_MESSAGE)
    table = compute_changes(scores, previous)
    if table["places"].isna().all():
        raise DataError(NO_SHARED_PAIR_MESSAGE)
    return table


def compute_changes(
    scores: pd.DataFrame, previous: pd.DataFrame, test_count: int | None = None
) -> pd.DataFrame:
    """Same as `compare_scores` on whole segments, without validation. Either table may be empty.

    `test_count` is the number of pairs with an interval in both rankings, for the Bonferroni
    correction. By default it is counted in these tables.
    """
    rows = np.full(len(scores), MISSING)
    if len(scores) and len(previous):
        keys = [name for name in ("segment", "item") if scores[name].iloc[:1].notna().any()]
        rows = CandidateKeys.from_table(scores[keys]).find_rows(previous)
    common_rows = np.flatnonzero(rows != MISSING)
    statistics = _compute_change_statistics(
        scores.iloc[common_rows], previous.iloc[rows[common_rows]], test_count
    )
    label_columns = scores.columns.intersection(LABEL_COLUMNS, sort=False)
    table = scores[label_columns].reset_index(drop=True).join(statistics.set_index(common_rows))
    table["move"] = table["move"].fillna("arrived")
    removed = previous.drop(index=rows[common_rows]).rename(columns={"rank": "previous_rank"})
    removed = removed[removed.columns.intersection([*label_columns, "previous_rank"])].assign(
        move="left"
    )
    table = pd.concat([table, removed], ignore_index=True) if len(removed) else table
    return table.astype(dict.fromkeys(INTEGER_COLUMNS, "Int64"))


def require_earlier_columns(columns: Iterable[str]) -> None:
    if missing := sorted({"item", "rank"} - set(columns)):
        raise DataError(
            f"the earlier scores need the columns item and rank, but lack {' and '.join(missing)}; "
            "pass a ranking or its scores"
        )


def normalize_earlier_scores(earlier: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that a comparison reads, with NaN for a missing or invalid number."""
    require_earlier_columns(earlier.columns if isinstance(earlier, pd.DataFrame) else ())
    table = earlier[earlier.columns.intersection(["item", "title"])].reset_index(drop=True)
    table["segment"] = earlier["segment"].to_numpy() if "segment" in earlier else None
    for name in ("rank", "score", "score_high"):
        values = pd.to_numeric(earlier[name], errors="coerce") if name in earlier else np.nan
        table[name] = pd.Series(values, earlier.index).to_numpy(float, na_value=np.nan)
    if table.duplicated(["segment", "item"]).any():
        raise DataError(DUPLICATE_PAIR_MESSAGE)
    return table


def _compute_change_statistics(
    current: pd.DataFrame, previous: pd.DataFrame, test_count: int | None
) -> pd.DataFrame:
    """Test each pair of two aligned tables. Ranks and centering use only these common pairs.

    Changes are centered on the segment's median, so that one riser does not make all other items
    fallers.
    """
    segment_codes = pd.factorize(current["segment"], use_na_sentinel=False)[0]
    ranks = [
        pd.Series(table["rank"].to_numpy(float)).groupby(segment_codes).rank("min").to_numpy()
        for table in (previous, current)
    ]
    change = current["score"].to_numpy(float) - previous["score"].to_numpy()
    variance = sum(
        ((table["score_high"] - table["score"]).to_numpy(float) / Z_95) ** 2
        for table in (current, previous)
    )
    is_tested = np.isfinite(change) & (variance > 0)
    weights = np.divide(1, variance, out=np.zeros(change.size), where=is_tested)
    change = change - _compute_weighted_medians(
        np.nan_to_num(change), weights + 1e-12, segment_codes
    )
    variance = (
        variance
        + MEDIAN_VARIANCE_RATIO / (np.bincount(segment_codes, weights) + 1e-12)[segment_codes]
    )
    margin = -ndtri(FAMILY_WISE_ERROR_RATE / 2 / max(test_count or is_tested.sum(), 1)) * np.sqrt(
        variance
    )
    rank_gains = ranks[0] - ranks[1]
    moves = [(change > margin) & (rank_gains > 0), (change < -margin) & (rank_gains < 0)]
    return pd.DataFrame(
        {
            "previous_rank": previous["rank"].to_numpy(),
            "places": rank_gains,
            "change": change,
            "change_low": change - margin,
            "change_high": change + margin,
            "move": np.array(["none", "riser", "faller"], object)[np.select(moves, [1, 2])],
        }
    )


def _compute_weighted_medians(values: Floats, weights: Floats, groups: Ints) -> Floats:
    """Return the weighted median of each row's group."""
    if not values.size:
        return values
    order = np.lexsort([values, groups])
    shares = (weights / np.bincount(groups, weights)[groups])[order]
    midpoints, starts = np.cumsum(shares) - shares / 2, find_run_starts(groups[order])
    quantiles = (np.arange(starts.size) + 0.5).clip(
        midpoints[starts], np.maximum.reduceat(midpoints, starts)
    )
    return np.interp(quantiles, midpoints, values[order])[groups]
