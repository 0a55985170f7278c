"""A log's lists, choices and nulls by day, counted while it is encoded, for the job's gates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from coarsenrank.inputs.layouts.base import ListContext
from coarsenrank.likelihood.lists import NO_POSITION, NO_USER, ListBatch
from coarsenrank.numerics.arrays import Floats

# The names of the sums. All but LISTS are weighted by the lists' frequency weights.
LISTS, WEIGHT, SQUARED_WEIGHT, CHOICES = "lists", "weight", "squared weight", "choices"
POSITION_CLASSES = FIRST, UPPER, LOWER = (
    "in the first position",
    "in the rest of the upper half",
    "in the lower half",
)
OUTCOME_PREFIX, NULL_PREFIX = "outcome ", "null "
NULL_CONTROL_PREFIX = f"{NULL_PREFIX}column "


def count_by_day(
    groups: Iterable[tuple[ListBatch, ListContext]],
    control_names: Sequence[str],
    day_starts: Sequence[float] | None,
) -> Counter[tuple[str, int]]:
    """Return the nonzero sums by (name, day index); none if `day_starts` is None.

    Index i is the day that begins at `day_starts[i - 1]`. Index 0 has all earlier or undated lists.
    `control_names` are those of the last rows of the batches' `values`.
    """
    sums: Any = Counter()
    if day_starts is None:
        return sums
    for batch, context in groups:
        if not batch.list_count:
            continue
        times = np.zeros(batch.list_count) if context.times is None else context.times
        days = np.searchsorted(day_starts, np.nan_to_num(times, nan=-np.inf), "right")
        weights = np.ones(batch.list_count) if context.counts is None else context.counts
        totals = {LISTS: np.bincount(days), SQUARED_WEIGHT: np.bincount(days, weights**2)}
        for name, shares in _iter_list_shares(batch, context, control_names):
            totals[name] = np.bincount(days, weights * shares)
        for name, values in totals.items():
            sums.update({(name, int(day)): float(values[day]) for day in np.flatnonzero(values)})
    return sums


def tabulate_days(sums: Counter[tuple[str, int]], outcomes: Sequence[str]) -> dict[str, list]:
    """Return each name's sums in order of day index. `outcomes` are the funnel's, weakest first."""
    size = 1 + max((day for _, day in sums), default=0)
    labels = {
        f"{OUTCOME_PREFIX}{depth}": f"{OUTCOME_PREFIX}{name}"
        for depth, name in enumerate(outcomes, 1)
    }
    names = sorted({name for name, _ in sums})
    return {labels.get(name, name): [sums[name, day] for day in range(size)] for name in names}


def _iter_list_shares(
    batch: ListBatch, context: ListContext, control_names: Sequence[str]
) -> Iterator[tuple[str, Floats | float]]:
    """Yield the name of each sum, and what each list adds to it, from 0 to 1."""
    yield WEIGHT, 1.0
    if 0 < batch.depth < batch.length:
        yield CHOICES, 1.0
        yield from zip(POSITION_CLASSES, _classify_chosen_positions(batch), strict=False)
    if batch.funnel_depths is not None:
        deepest = batch.funnel_depths[0]
        for depth in range(2, int(deepest.max()) + 1):
            yield f"{OUTCOME_PREFIX}{depth}", deepest >= depth
    yield f"{NULL_PREFIX}user", 1.0 if context.users is None else context.users == NO_USER
    codes = batch.position_codes
    yield f"{NULL_PREFIX}position", 1.0 if codes is None else codes[0] == NO_POSITION
    for index, name in enumerate(control_names, -len(control_names)):
        if (is_null := np.isnan(np.asarray(batch.values)[index])).any():
            yield f"{NULL_CONTROL_PREFIX}{name}", is_null.mean(axis=0)


def _classify_chosen_positions(batch: ListBatch) -> Sequence[Floats | float]:
    """Return the share of each list's choices in each of POSITION_CLASSES.

    The classes are relative to the list, so they do not depend on its length or page.
    """
    if (codes := batch.position_codes) is None:
        return (batch.side > 0, 0.0, batch.side < 0) if batch.side else ()
    chosen, top, bottom = codes[: batch.depth], codes.min(axis=0), codes.max(axis=0)
    is_known = top != NO_POSITION
    first = (chosen == top).mean(axis=0) * is_known
    lower = (chosen > top + (bottom - top) // 2).mean(axis=0)
    return first, np.maximum(is_known - first - lower, 0), lower
