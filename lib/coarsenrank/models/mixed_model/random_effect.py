"""The prior on the random effect e of each (segment, item): simultaneous autoregressive (SAR).

    z = ρ P z + N(0, 1),    z = e / √(σ² + measurement variance)

P is the comparison graph's operator. At ρ = 0 the effects are independent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coarsenrank.models.mixed_model.comparison_graph import ComparisonGraphOperator
from coarsenrank.numerics.arrays import TINY, Floats, dot
from coarsenrank.optimization.priors import LogDensity, ScorePrior


@dataclass(frozen=True)
class AutoregressivePrior(ScorePrior):
    """Deviations are centered in each component before they are weighted.

    Attributes:
        variances: by pair.
        inflation: the mean variance of z.
    """

    variances: Floats
    autocorrelation: float
    graph: ComparisonGraphOperator | None
    inflation: float

    @cached_property
    def precisions(self) -> Floats:
        return 1 / self.variances

    @property
    def is_correlated(self) -> bool:
        return self.graph is not None and self.autocorrelation > 0

    def evaluate(self, deviations: Floats) -> LogDensity:
        gradient = -self._weight_centered(deviations[:, None])[:, 0]
        return LogDensity(float(dot(gradient, deviations)) / 2, gradient, self.precisions)

    def compute_intercepts(self, deviations: Floats) -> Floats:
        return -self.components.compute_totals(self._shares * deviations)

    def matmat(self, columns: Floats, curvature: Floats) -> Floats:
        means = self.components.compute_totals(self._shares[:, None] * columns)
        return self._weight_centered(columns - means)

    def compute_estimation_errors(self, gradient: Floats, information: Floats) -> Floats | float:
        """Along each component's slowest trend: the added variance and shift if 1 − ρ were squared.

        Near 1, ρ says how far the ends of a chain are apart. A log has one such trend, which is too
        few to estimate that from, so the data alone must say how well it is known.
        """
        if self.graph is None or not self.autocorrelation:
            return 0.0
        trend, gaps = self.graph.find_slowest_trends()
        totals, gap = self.graph.components.compute_totals, 1 - self.autocorrelation
        curvature, precision = (
            gaps * totals(information * trend**2),
            totals(self.precisions * trend**2),
        )
        estimated, wide = (
            1 / (curvature + precision * (one + (1 - one) * gaps) ** 2 + TINY)
            for one in (gap, gap**2)
        )
        shift = totals(gradient * trend) * (1 - estimated / wide) * wide
        return trend**2 * (wide - estimated + shift**2)

    def add_variances(self, variances: Floats) -> AutoregressivePrior:
        return replace(self, variances=self.variances + variances / self.inflation)

    def compute_innovations(self, deviations: Floats) -> tuple[Floats, Floats | None]:
        """Return z − ρPz, and Pz if there is a graph."""
        standardized = deviations * np.sqrt(self.precisions)
        if self.graph is None:
            return standardized, None
        lagged = self.graph.matmat(standardized[:, None])[:, 0]
        return standardized - self.autocorrelation * lagged, lagged

    def _weight_centered(self, columns: Floats) -> Floats:
        if self.graph is None or not self.autocorrelation:
            return columns * self.precisions[:, None]
        scales = np.sqrt(self.precisions)[:, None]
        innovations = columns * scales
        innovations -= self.autocorrelation * self.graph.matmat(innovations)
        weighted = (innovations - self.autocorrelation * self.graph.rmatmat(innovations)) * scales
        return weighted - self._shares[:, None] * self.components.compute_totals(weighted)

    @cached_property
    def _shares(self) -> Floats:
        return self.components.compute_shares(self.precisions)
