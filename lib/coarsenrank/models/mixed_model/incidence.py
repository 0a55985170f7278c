"""The mixed model's incidence factor: its start, its κ, and the rates that it predicts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from coarsenrank.likelihood.incidence import IncidenceFactor
from coarsenrank.models.mixed_model.beta_binomial import (
    SAMPLE_SIZE,
    estimate_deviation,
    shrink_rates,
)
from coarsenrank.numerics.accumulators import BottomSample
from coarsenrank.numerics.arrays import TINY, Floats, dot, find_run_starts
from coarsenrank.optimization.score_problem import ScoreEvaluation
from coarsenrank.preprocessing.segment_groups import SegmentGroup

INITIAL_EXPONENT, MIN_EXPONENT = 0.5, 1e-3


class IncidenceCounts(NamedTuple):
    """By segment, the weight of the first pages with a click, of the others, and of their entries.

    Attributes:
        log_odds: see `IncidenceFactor`.
    """

    clicked: Floats
    unclicked: Floats
    entries: Floats
    log_odds: Floats

    @classmethod
    def from_sums(cls, sums: Floats) -> IncidenceCounts:
        is_mixed = (sums[:2] > 0).all(axis=0)
        log_odds = np.log(sums[0] + TINY) - np.log(sums[1] + TINY)
        return cls(sums[0], sums[1], sums[2], np.where(is_mixed, log_odds, np.inf))

    @property
    def trials(self) -> Floats:
        """(2, segment_count) successes and trials."""
        return np.array([self.clicked, self.clicked + self.unclicked])

    def sample_segments(self, group: SegmentGroup) -> BottomSample:
        keys = group.pairs.keys[find_run_starts(group.pairs.segments)]
        return BottomSample.from_rows(keys, self.trials, SAMPLE_SIZE)

    def build_factor(self, group: SegmentGroup, exponent: float) -> IncidenceFactor:
        """A local group's elements may be reused by a later pass, so it starts from a copy."""
        lengths = self.entries / (self.clicked + self.unclicked + TINY)
        shares = group.segments.compute_shares(group.statistics.impressions)
        frequencies = shares * group.segments.expand_rows(lengths.clip(min=1))
        return IncidenceFactor(exponent, group.segments, self.log_odds.copy(), frequencies)


class IncidenceRates(NamedTuple):
    """Each segment's share of lists with a click is beta-binomial around the whole log's.

    Attributes:
        offset: what a prediction's linear predictors lack of the fit's.
        exponent: κ.
    """

    overall_rate: float
    deviation: float
    offset: float
    exponent: float

    @classmethod
    def from_sums(
        cls, totals: Floats, sample: BottomSample, offset: float, exponent: float
    ) -> IncidenceRates:
        rate = float((totals[0] + 0.5) / (totals[1] + 1))
        return cls(rate, estimate_deviation(sample.rows, rate), offset, exponent)

    def compute_log_odds(
        self, at: ScoreEvaluation, counts: IncidenceCounts, scores: Floats
    ) -> Floats:
        """Return the log odds of a click in a list whose I is `scores`, by segment."""
        priors = np.full(counts.clicked.size, self.overall_rate)
        log_odds = logit(shrink_rates(counts.trials, priors, self.deviation)[0])
        factor = counts.build_factor(at.group, self.exponent)
        means = factor.estimate_inclusive_values(at.x)
        if (profile := at.likelihood.incidence) is not None:
            means = np.where(np.isnan(profile.inclusive_values), means, profile.inclusive_values)
        return log_odds - factor.exponent * (means - self.offset - scores)


def differentiate_exponent(at: ScoreEvaluation) -> Floats | None:
    """Return the gradient and the information in κ of Laplace's marginal likelihood.

    At their maximum the scores have adapted to the clicks, which alone would raise κ.
    """
    if (profile := at.likelihood.incidence) is None:
        return None
    return profile.by_exponent - [dot(profile.information_slopes, 1 / at.curvature) / 2, 0]


def estimate_exponent(exponent: float, derivatives: Floats) -> float:
    """Take a Newton step from `exponent`, under a prior density that is proportional to κ.

    That prior keeps κ from 0, where the scores would no longer respond to the factor.
    """
    gradient, information = derivatives[0], max(derivatives[1], 0)
    linear = gradient + information * exponent
    return float(2 / max(np.sqrt(linear**2 + 4 * information) - linear, 2))
