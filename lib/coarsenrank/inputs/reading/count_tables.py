"""Recognizes tables of impression and click totals, whose rows are not the entries of lists."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts import Impressions, Rankings
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.reading.role_inference import OUTCOME, POSITION, is_field_match
from coarsenrank.inputs.sample import TableSample

_IMPRESSION_COUNT = re.compile(
    r"(.* )?(impressions|imprs?|imps|(page ?)?views|displays|shown|shows|exposures|showings"
    r"|(impression|view|display|show) (count|cnt|total))( .*)?|impression"
)


def refuse_count_table(sample: TableSample, outcomes: Sequence[str] | None = None) -> None:
    """Raise `DataError` if one of `outcomes` is a total of successes, beside one of trials."""
    if outcomes is None:
        outcomes = [name for name in sample.columns if is_field_match(OUTCOME, name)]
    totals = [name for name in sample.columns if is_field_match(_IMPRESSION_COUNT, name)]
    for outcome, total in ((outcome, total) for outcome in outcomes for total in totals):
        if outcome == total or not (sample.is_numeric(outcome) and sample.is_numeric(total)):
            continue
        successes, trials = sample.get_numbers(outcome), sample.get_numbers(total)
        if _are_totals(successes) and np.mean(successes > trials) < 0.05:
            raise DataError(
                f"the columns {total!r} and {str(outcome)!r} hold aggregated counts, and counts "
                "are not lists: they do not tell which items were shown together. Export one row "
                "per displayed item, with the id of its list and whether it was clicked"
            )


def check_outcome_counts(layout: RowLayout, sample: TableSample) -> Iterator[str]:
    """Refuse a table of totals that `layout` would misread, and warn if counts become ties."""
    if isinstance(layout, Rankings) and is_field_match(POSITION, layout.rank):
        refuse_count_table(sample)
    if not isinstance(layout, Impressions):
        return
    refuse_count_table(sample, layout.outcomes)
    for name in filter(sample.is_numeric, layout.outcomes):
        if _are_totals(counts := sample.get_numbers(name)):
            lists = sample.encode_rows(*layout.get_key_columns())[counts > 0]
            if (pd.Series(counts[counts > 0]).groupby(lists).nunique() > 1).mean() > 0.5:
                yield (
                    f"Column {str(name)!r} holds counts that differ within most lists, but all "
                    "positive values were read as a tie. Each row must be one display of an item, "
                    "not a total."
                )


def _are_totals(values: np.ndarray) -> bool:
    """Whether many positive values exceed 1, which a repeated click on one display rarely does."""
    return bool(3 * np.count_nonzero(values > 1) > np.count_nonzero(values > 0))
