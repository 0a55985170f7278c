"""Covariates of the prior mean: what the way in which a log was made says about a pair.

Placement: sites put better items higher. With it in the prior, position effects come from items
that move, not from the site's skill.

Exposure: sites show good items more, and winners play on.

Their slopes are not negative, so pairs without evidence never reverse the site's order.

The pair's mean of each feature and numeric control is a covariate too. For a control that is
Mundlak's correction: its effect then comes from items whose value changes, and not from how, say,
expensive items differ from cheap ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from coarsenrank.models.base import CONTROL_MEAN, FEATURE
from coarsenrank.models.mixed_model.exposure import ExposureStatistics
from coarsenrank.numerics.arrays import TINY, Floats, dot
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.times import TrafficHistogram

PLACEMENT, CURVATURE, EXPOSURE = "placement", "placement (squared)", "exposure"
# The mean and the standard deviation of each slope. That of exposure is 0, so that it counts only
# where the log bears it out.
SLOPE_PRIORS = {PLACEMENT: (0.4, 0.3), CURVATURE: (0.0, 0.1), EXPOSURE: (0.0, 0.5)}
# Of the slope on a feature or on a control's mean, per standard deviation.
COLUMN_DEVIATION = 0.5
MIN_CURVATURE_DEVIATION = 1e-3
# Even in a shuffled log, positions break the ties among pairs without evidence.
MIN_BETWEEN_SHARE = 1e-3


class ExposureCovariate(NamedTuple):
    """log(1 + users), centered by segment; and by segment, its value for an unseen item."""

    values: Floats
    unseen_values: Floats

    @classmethod
    def from_counts(
        cls, group: SegmentGroup, user_counts: Floats, traffic: TrafficHistogram | None
    ) -> ExposureCovariate:
        segments, first_seen_times = group.segments, group.pairs.first_seen_times
        values = np.log1p(user_counts)
        # That of a typical entry of the segment's lists.
        typical = segments.sum_groups(user_counts * values)
        typical /= segments.sum_groups(user_counts).clip(min=TINY)
        if traffic is not None and first_seen_times is not None:
            # A late item is credited with the users that it missed. Its rate leaves out the first,
            # who started the clock. A burst may not last, so the rate is at most the typical one.
            missed = traffic.compute_shares_before(first_seen_times)
            rates = (user_counts - 1).clip(min=0) / (1 - missed).clip(min=1e-9)
            rates = np.minimum(rates, segments.expand_rows(np.expm1(typical)))
            values = np.log1p(user_counts + missed * rates)
        means = segments.sum_groups(values) / segments.sizes
        # With times, an item that the log lacks has yet to arrive. Without, nothing is known of it.
        unseen = np.zeros_like(means) if traffic is None else typical - means
        return cls(values - segments.expand_rows(means), unseen)


class PlacementCovariate(NamedTuple):
    """How far each pair is above its segment's mean log position, and on what sample size.

    Attributes:
        mean_log_positions: by segment.
        sums: what `PlacementVariances` are estimated from.
    """

    gaps: Floats
    sample_sizes: Floats
    mean_log_positions: Floats
    sums: Floats

    @classmethod
    def from_statistics(
        cls, group: SegmentGroup, exposure: ExposureStatistics
    ) -> PlacementCovariate:
        sizes, logs, variances = map(np.asarray, exposure[2:])
        means = group.segments.compute_finite_means(logs)
        gaps, weights = np.nan_to_num(group.segments.expand_rows(means) - logs), np.sqrt(sizes)
        within = np.nansum(sizes * variances), (sizes - 1).clip(min=0).sum()
        between = dot(weights, gaps**2), (weights / sizes.clip(min=1)).sum(), weights.sum()
        return cls(gaps, sizes, means, np.array([*within, *between]))


class PlacementVariances(NamedTuple):
    """Of log position: between pairs, and within one pair's impressions."""

    between: float
    within: float

    @classmethod
    def from_sums(cls, sums: Floats) -> PlacementVariances:
        within = sums[0] / (sums[1] + 1)
        between = (sums[2] - within * sums[3]) / (sums[4] + TINY)
        return cls(max(between, MIN_BETWEEN_SHARE * within, TINY), within)

    def compute_reliabilities(self, sample_sizes: Floats | float) -> Floats:
        """Return the share of a mean log position that is the pair's, and not chance."""
        signal = np.multiply(sample_sizes, self.between)
        return signal / (signal + (self.within + TINY))

    def shrink_covariate(self, placement: PlacementCovariate) -> tuple[list[Floats], Floats]:
        """Return the covariate and its curved part, and the measurement variance."""
        reliabilities = self.compute_reliabilities(placement.sample_sizes)
        gaps = reliabilities * placement.gaps
        return [gaps, -(gaps.clip(max=0) ** 2)], self.between * (1 - reliabilities)

    def compute_curvature_deviation(self, slope: float, residual_variance: float) -> float:
        """Return the prior's standard deviation for the slope on the curved part.

        The more of the scores' variance the site's order explains, the more its last positions
        single out the worst items, which a line in log position overrates.
        """
        explained = slope**2 * self.between
        share = explained / (explained + residual_variance)
        return max(2 * slope * share**2, MIN_CURVATURE_DEVIATION)


def build_slope_prior(has_placement: bool, encoder: CovariateEncoder | None) -> EffectPrior:
    """Placement is first and exposure last. A block's name is that of its contribution."""
    columns = (
        []
        if encoder is None
        else [
            (FEATURE if column.name in encoder.features else CONTROL_MEAN) + column.name
            for column in encoder.numbers
        ]
    )
    names, blocks = [*[PLACEMENT, CURVATURE] * has_placement, *columns, EXPOSURE], []
    for name, design in zip(names, np.eye(len(names))[:, :, None], strict=True):
        mean, deviation = SLOPE_PRIORS.get(name, (0.0, COLUMN_DEVIATION))
        bound = 0.0 if name in SLOPE_PRIORS else -np.inf
        blocks.append(CoefficientBlock(name, 1, deviation, design, mean, lower_bound=bound))
    return EffectPrior.from_blocks(len(names), blocks)
