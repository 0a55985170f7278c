"""The log's traffic over time, and the age of each entry's item."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coarsenrank.inputs.times import check_time_scale
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.arrays import Floats, Ints

SECONDS_PER_DAY = 86_400.0
# Times are counted at their first 24 binary digits: about a minute, whatever their unit.
ROUNDING_MASK = np.uint64(2**64 - 2**28)
OUTLIER_SHARE = 0.01
# A stray date lies beyond a gap in the traffic. The gap is this many times as long as the period
# between these quantiles, and at least this long.
STRAY_GAP_RATIO, BULK_QUANTILES, MIN_STRAY_GAP = 3.0, (0.1, 0.9), 60 * SECONDS_PER_DAY
# Days are stored in 16 bits, and the last value stands for an unknown day.
UNKNOWN_DAY = 2**16 - 1
# The first age bin is the log's length halved this often: a quarter hour for four weeks.
FIRST_BIN_HALVINGS = 11
# Each further bin is twice as wide, so the last is 10¹² times as wide as the first.
AGE_BIN_COUNT = 41


@dataclass(frozen=True)
class TrafficHistogram:
    """The weight of the lists at each distinct rounded time, in ascending order."""

    times: Floats
    weights: Floats

    @classmethod
    def from_batches(cls, batches: Sequence[ListBatch]) -> TrafficHistogram:
        times = np.concatenate([np.empty(0), *(np.asarray(batch.times) for batch in batches)])
        weights = np.concatenate([np.empty(0), *(batch.weights for batch in batches)])
        is_known = np.isfinite(times)
        return cls._from_rows(_round_times(times[is_known]), weights[is_known])

    @classmethod
    def _from_rows(cls, times: Floats, weights: Floats) -> TrafficHistogram:
        distinct, codes = np.unique(times, return_inverse=True)
        return cls(distinct, np.bincount(codes, weights))

    def __add__(self, other: TrafficHistogram) -> TrafficHistogram:
        times = np.append(self.times, other.times)
        return self._from_rows(times, np.append(self.weights, other.weights))

    def compute_shares_before(self, times: Floats) -> Floats:
        """Return the share of the traffic before each time; 0 for an infinite one.

        Traffic rather than the clock is what a late item missed, and an outlier moves it little.
        """
        before = np.append(0, np.cumsum(self.weights))
        shares = before[np.searchsorted(self.times, _round_times(times))] / (before[-1] or 1)
        return np.where(np.isfinite(times), shares, 0)

    def find_valid_range(self) -> tuple[float, float]:
        """Return the bounds beyond which a time is a stray, such as 1970 in this year's log."""
        shares = np.cumsum(self.weights) / self.weights.sum()
        early, late = np.searchsorted(shares, BULK_QUANTILES)
        limit = max(STRAY_GAP_RATIO * (self.times[late] - self.times[early]), MIN_STRAY_GAP)
        gaps = np.flatnonzero(np.diff(self.times) > limit)
        middles = self.times[gaps] + limit / 2
        return middles[gaps < early].max(initial=-np.inf), middles[gaps >= late].min(initial=np.inf)

    def find_period(self) -> tuple[float, float]:
        """Return the log's first and last time, without outliers far from all the others."""
        shares = np.cumsum(self.weights) / self.weights.sum()
        early, late = self.times[np.searchsorted(shares, [OUTLIER_SHARE, 1 - OUTLIER_SHARE])]
        margin = (late - early) / 4
        inliers = self.times[(self.times >= early - margin) & (self.times <= late + margin)]
        return float(inliers[0]), float(inliers[-1])


@dataclass(frozen=True)
class AgeBinner:
    """Bins the age of each entry's item on a log₂ scale.

    Attributes:
        origins: by item, the time from which its age counts; NaN if it has none.
        first_bin_width: in seconds.
        now: the time at which items are ranked.
        start: the midnight (UTC) from which days are numbered.
    """

    origins: Floats
    first_bin_width: float
    now: float
    start: float

    @classmethod
    def from_traffic(
        cls, traffic: TrafficHistogram | None, first_seen_times: Floats, dates: Floats | None
    ) -> AgeBinner | None:
        """An age counts from the item's catalogue date, or else its first time in any segment."""
        if traffic is None or not traffic.times.size:
            return None
        origins = np.where(np.isfinite(first_seen_times), first_seen_times, np.nan)
        first, last = traffic.find_period()
        if dates is not None:
            check_time_scale(dates, last, "catalogue.date")
            origins = np.where(np.isnan(dates), origins, dates)
        doublings = np.rint(np.log2((last - first) / SECONDS_PER_DAY or 1))
        width = float(SECONDS_PER_DAY * 2 ** (doublings - FIRST_BIN_HALVINGS))
        return cls(origins, width, last, float(first - first % SECONDS_PER_DAY))

    def encode_ages(self, batches: Iterable[ListBatch], items: Ints) -> Iterator[ListBatch]:
        """Replace times by age bins and days. `items` gives the item of each index in the batches.

        A list of one age, or without a time, says nothing about age and carries no bins.
        """
        origins = self.origins[items]
        for batch in batches:
            times, batch = np.asarray(batch.times), replace(batch, times=None)
            if batch.position_codes is not None:
                days = np.fmin((times - self.start) / SECONDS_PER_DAY, UNKNOWN_DAY)
                batch = replace(batch, days=days.clip(min=0).astype(np.uint16))
            if not batch.has_preference:
                yield batch
                continue
            widths = (times - origins.take(batch.items)) / self.first_bin_width
            bins = np.frexp(np.fmax(widths, 0.5))[1].clip(max=AGE_BIN_COUNT - 1).astype(np.uint8)
            is_mixed = (bins != bins[0]).any(axis=0)
            for lists, source in ((~is_mixed, batch), (is_mixed, replace(batch, age_bins=bins))):
                if lists.any():
                    yield source if lists.all() else source.select_lists(np.flatnonzero(lists))


def find_first_seen_times(batches: Iterable[ListBatch], size: int) -> Floats:
    """Return the earliest time of each index in the batches, or infinity."""
    firsts = np.full(size, np.inf)
    for batch in batches:
        times = np.where(np.isfinite(np.asarray(batch.times)), np.asarray(batch.times), np.inf)
        np.minimum.at(firsts, batch.items.ravel(), np.tile(times, batch.length))
    return firsts


def _round_times(times: Floats) -> Floats:
    return (times.view(np.uint64) & ROUNDING_MASK).view(np.float64)
