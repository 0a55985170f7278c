"""Refusing a covariate that gives away the outcome. It would explain every choice by itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.preprocessing.covariates import ColumnStatistics

# A column leaks if it identifies this many chosen entries, with at most this share of errors.
MIN_IDENTIFIED_WINS, MAX_ERROR_SHARE = 30, 0.01


def check_outcome_leakage(columns: Sequence[ColumnStatistics]) -> None:
    for column in columns:
        if cause := _describe_leakage(column):
            raise DataError(
                f"the column {column.name!r} gives away the outcome: {cause}. A control, a feature "
                "or position_by must be known before the choice, for every displayed item. Remove "
                "it from the layout, or fill it in for the items that were not chosen"
            )


def _describe_leakage(column: ColumnStatistics) -> str | None:
    sample = column.sample
    values, codes = np.unique(sample.values, return_inverse=True)
    if values.size < 2:
        return None
    wins, losses = np.bincount(codes, sample.wins), np.bincount(codes, sample.losses)
    is_other = np.arange(values.size) != losses.argmax()
    identified = wins[is_other].sum()
    if identified >= MIN_IDENTIFIED_WINS and losses[is_other].sum() <= MAX_ERROR_SHARE * identified:
        return "it is null or has one value wherever the item was not chosen"
    if column.labels is None and wins.sum() >= MIN_IDENTIFIED_WINS:
        for order in (slice(None), slice(None, None, -1)):
            errors = wins.sum() - wins[order].cumsum() + losses[order].cumsum()
            if errors.min() <= MAX_ERROR_SHARE * wins.sum():
                return "a threshold on it separates the chosen items from the others"
    return None
