"""The daily rule of the gates: recent days are compared with the window's earlier days.

Every measure is a count: of lists, or of those among them with some property. Its sum over a span
of consecutive days is anomalous if it is both far below the value that the days before the span
predict, and improbable under a negative binomial distribution with their overdispersion. The first
condition protects large logs, whose days always differ significantly, and the second small ones.
Only low counts are tested, since one share cannot rise unless another falls.
"""

from __future__ import annotations

import datetime
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import kl_div

from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.preprocessing import daily_counts as names

DAYS_PER_WEEK = 7
# A span ends on one of this many last days.
RECENT_DAYS = 7
# It starts on one of this many last days, or on any day after the last published run's.
MAX_RECHECKED_DAYS = 14
# For each gate, divided among its measures and the days.
SIGNIFICANCE_LEVEL = 0.003
# A span that ends before the last day is tested again on several nights, so its level is lower.
ENDED_SPAN_FACTOR = 0.01
# The variance of a count is at least this many times its mean, since lists come in sessions.
MIN_DISPERSION = 2.0
# The coefficient of variation of a change that affects all of a span's days alike.
DRIFT = 0.2
# An anomalous count is below this share of its prediction. A sale may triple the traffic, double
# the purchase rate, and remove most of the lists without a choice.
VOLUME_RATIO, SHARE_RATIO, OUTCOME_RATIO, NO_CHOICE_RATIO = 0.25, 0.5, 0.3, 0.1
# With this many earlier days those ratios are squared, since a few days may all be unusual.
SHORT_REFERENCE_DAYS = 5

GateName = Literal["late_data", "daily_outcomes", "lost_roles"]
# `Summary.reading["days"]`.
DailyCounts = Mapping[str, Sequence[float]]


class Measure(NamedTuple):
    """By day, `counts` out of `totals`. A volume has no totals."""

    name: str
    gate: GateName
    counts: Floats
    totals: Floats | None
    min_ratio: float = SHARE_RATIO


class Anomaly(NamedTuple):
    """`observed`, `lower_bound` and `predicted` are sums over the span, which has `total` lists."""

    measure: Measure
    first_day: datetime.date
    last_day: datetime.date
    observed: float
    lower_bound: float
    predicted: float
    total: float | None

    @property
    def deviance(self) -> float:
        """Half the Poisson deviance, which is greatest for the span that matches the failure."""
        return float(kl_div(self.observed, self.predicted))

    def __str__(self) -> str:
        days = f"from {self.first_day} to {self.last_day}"
        days = f"on {self.last_day}" if self.first_day == self.last_day else days
        value, lower_bound, predicted = (
            f"{count / self.total:.1%}" if self.total else f"{count:,.0f}"
            for count in (self.observed, np.ceil(self.lower_bound), self.predicted)
        )
        return (
            f"{days}, {self.measure.name} was {value}; the expected range is {lower_bound} "
            f"{'to 100%' if self.total else 'or more'}, and earlier days predict {predicted}"
        )


def find_anomalies(
    daily_counts: DailyCounts,
    day_count: int,
    last_day: datetime.date,
    published_day: datetime.date | None = None,
) -> list[Anomaly]:
    """Return all anomalous spans of the `day_count` days that end on `last_day`.

    `published_day` is the as-of day of the last published run.
    """
    measures = list(_build_measures(daily_counts, day_count))
    if not (filled_days := np.flatnonzero(measures[0].counts)).size:
        return []
    days = [last_day - datetime.timedelta(age) for age in reversed(range(day_count))]
    origin = int(filled_days[0])  # the log may have begun within the window
    checked_days = (last_day - published_day).days if published_day else day_count
    first_start = max(origin + 1, day_count - max(checked_days, MAX_RECHECKED_DAYS))
    measure_counts = Counter(measure.gate for measure in measures)
    anomalies: list[Anomaly] = []
    for measure in measures:
        for start in range(first_start, day_count):
            level = SIGNIFICANCE_LEVEL / measure_counts[measure.gate] / (day_count - origin - 1)
            anomalies += _test_spans(measure, days, origin, start, level)
    return anomalies


def select_new_anomalies(
    anomalies: Iterable[Anomaly], accepted: Mapping[str, datetime.date]
) -> list[Anomaly]:
    """Return each measure's strongest anomaly, except those that continue an accepted one.

    `accepted` is `find_last_days` of a published run. Further days without any list are new.
    """
    accepted_until = dict(accepted)
    strongest: dict[str, Anomaly] = {}
    for anomaly in sorted(anomalies, key=lambda anomaly: anomaly.first_day):
        name = anomaly.measure.name
        if name in accepted and (anomaly.first_day - accepted_until[name]).days <= 1:
            is_empty = anomaly.total is None and not anomaly.observed
            if not is_empty or anomaly.last_day <= accepted[name]:
                accepted_until[name] = max(accepted_until[name], anomaly.last_day)
                continue
        if name not in strongest or anomaly.deviance > strongest[name].deviance:
            strongest[name] = anomaly
    return list(strongest.values())


def find_last_days(anomalies: Iterable[Anomaly]) -> dict[str, datetime.date]:
    """Return the last anomalous day of each measure that has one."""
    ordered = sorted(anomalies, key=lambda anomaly: anomaly.last_day)
    return {anomaly.measure.name: anomaly.last_day for anomaly in ordered}


def _build_measures(daily_counts: DailyCounts, day_count: int) -> Iterator[Measure]:
    """Yield the volume first."""

    def get_sums(name: str) -> Floats:
        sums = np.array(daily_counts.get(name, ()), float)[1 : day_count + 1]
        return np.pad(sums, (0, day_count - sums.size))

    # Scales each day's weights to its effective sample size.
    scale = get_sums(names.WEIGHT) / np.maximum(get_sums(names.SQUARED_WEIGHT), TINY)
    lists, choices = (scale * get_sums(name) for name in (names.WEIGHT, names.CHOICES))
    yield Measure("the number of lists", "late_data", get_sums(names.LISTS), None, VOLUME_RATIO)
    yield Measure("the share of lists with a choice", "daily_outcomes", choices, lists)
    name = "the share of lists without a choice"
    yield Measure(name, "daily_outcomes", lists - choices, lists, NO_CHOICE_RATIO)
    positioned = scale * sum(map(get_sums, names.POSITION_CLASSES))
    # Purchases may arrive a day after their clicks.
    is_complete = np.arange(day_count) < day_count - 1
    for key in daily_counts:
        counts = scale * get_sums(key)
        if key in names.POSITION_CLASSES:
            yield Measure(f"the share of choices {key}", "daily_outcomes", counts, positioned)
        elif key.startswith(names.OUTCOME_PREFIX):
            name = f"the share of choices with {key}"
            counts, totals = counts * is_complete, choices * is_complete
            yield Measure(name, "daily_outcomes", counts, totals, OUTCOME_RATIO)
        elif key.startswith(names.NULL_PREFIX):
            name = f"the non-null share of {key.removeprefix(names.NULL_PREFIX)}"
            yield Measure(name, "lost_roles", lists - counts, lists)


def _test_spans(
    measure: Measure, days: Sequence[datetime.date], origin: int, start: int, level: float
) -> Iterator[Anomaly]:
    """Test the spans that begin on day `start` against the days from `origin` up to it."""
    counts, reference = np.maximum(measure.counts, 0), slice(origin, start)
    means = _predict_counts(counts, measure.totals, reference)
    predicted, observed = np.cumsum(means[start:]), np.cumsum(counts[start:])
    bounds = predicted * measure.min_ratio ** (1 + SHORT_REFERENCE_DAYS / (start - origin))
    ends = np.arange(start, len(days))
    is_tested = (ends >= len(days) - RECENT_DAYS) & (means[start:] > 0)
    if measure.totals is None and start - origin < DAYS_PER_WEEK:
        is_tested &= ends == ends[-1]  # a quiet span that has ended may have been a weekend
    if not (spans := np.flatnonzero(is_tested & (observed < bounds) & (predicted > 1))).size:
        return
    from scipy.stats import nbinom  # slow to import, and most runs return above

    probabilities = predicted[spans] / _estimate_span_variances(counts, means, reference)[spans]
    shapes = predicted[spans] * probabilities / (1 - probabilities)
    levels = level * np.where(ends[spans] == ends[-1], 1, ENDED_SPAN_FACTOR)
    quantiles = nbinom.ppf(levels, shapes, probabilities)
    for span, quantile in zip(spans, quantiles, strict=True):
        if round(observed[span]) < quantile:
            totals, end = measure.totals, int(ends[span])
            total = None if totals is None else float(totals[start : end + 1].sum())
            values = observed[span], min(bounds[span], quantile), predicted[span]
            yield Anomaly(measure, days[start], days[end], *values, total=total)


def _predict_counts(counts: Floats, totals: Floats | None, reference: slice) -> Floats:
    """Return every day's expected count. That of a volume is lower on quiet weekdays."""
    known = counts[reference]
    if totals is not None:
        return totals * _estimate_rate(known, totals[reference])
    weekdays = (known[offset::DAYS_PER_WEEK] for offset in range(DAYS_PER_WEEK))
    by_weekday = [_estimate_rate(one) if one.size else known.min() for one in weekdays]
    offsets = (np.arange(counts.size) - reference.start) % DAYS_PER_WEEK
    return np.minimum(by_weekday, _estimate_rate(known))[offsets]


def _estimate_span_variances(counts: Floats, means: Floats, reference: slice) -> Floats:
    """Return the variance of the prediction error of each span that follows `reference`."""
    known, later = means[reference], means[reference.stop :]
    # Twice the squares of the negative residuals, so that a sale does not widen the range.
    squares = 2 * np.sum(np.minimum(counts[reference] - known, 0) ** 2)
    variance = max(squares, MIN_DISPERSION * known.sum())
    overdispersion = (variance - MIN_DISPERSION * known.sum()) / np.sum(known**2)
    daily_variances = MIN_DISPERSION * later + overdispersion * later**2
    shared_variation = DRIFT**2 + variance / known.sum() ** 2
    return np.cumsum(daily_variances) + shared_variation * np.cumsum(later) ** 2


def _estimate_rate(counts: Floats, totals: Floats | None = None) -> float:
    """The median resists a sale. Adding 1 lets the mean decide where most counts are 0."""
    totals = np.ones(counts.size) if totals is None else totals
    if not (is_filled := totals > 0).any():
        return 0.0
    median = np.median((counts[is_filled] + 1) / totals[is_filled])
    return float(min(counts.sum() / totals.sum(), median))
