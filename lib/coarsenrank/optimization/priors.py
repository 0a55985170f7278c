"""Priors on the deviations of one group's scores from their prior mean.

The likelihood is unchanged if all scores of a connected component shift together, so only the prior
decides that intercept. Each prior optimizes it exactly, which removes the flattest direction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coarsenrank.numerics.arrays import Floats, dot
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.numerics.roots import find_roots


class LogDensity(NamedTuple):
    """Up to a constant. `curvature` approximates the diagonal of the negative Hessian."""

    value: float
    gradient: Floats
    curvature: Floats


@dataclass(frozen=True)
class ScorePrior(ABC):
    """Deviations have shape (pair_count,), and columns (pair_count, column_count)."""

    components: Grouping

    @abstractmethod
    def evaluate(self, deviations: Floats) -> LogDensity:
        """The intercepts of `deviations` must be optimal."""

    @abstractmethod
    def compute_intercepts(self, deviations: Floats) -> Floats:
        """Return what to add to each component to maximize the density."""

    def matmat(self, columns: Floats, curvature: Floats) -> Floats:
        """Multiply by the negative Hessian, with the intercepts profiled out."""
        return curvature * (columns - self.components.compute_means(columns, curvature))

    @property
    def is_correlated(self) -> bool:
        """Whether its Hessian has entries off the diagonal."""
        return False

    def compute_estimation_errors(self, gradient: Floats, information: Floats) -> Floats | float:
        """Return the squared errors that come from having estimated this prior.

        The arguments are the likelihood's derivatives at the maximum.
        """
        return 0.0

    def add_variances(self, variances: Floats) -> ScorePrior:
        """Return a wider prior. Only one that is used with item effects needs it."""
        raise NotImplementedError


@dataclass(frozen=True)
class NormalPrior(ScorePrior):
    """N(0, 1 / precision). A precision of 0 is a flat prior."""

    precision: float

    def evaluate(self, deviations: Floats) -> LogDensity:
        gradient = -self.precision * deviations
        curvature = np.broadcast_to(self.precision, deviations.shape)
        return LogDensity(float(dot(gradient, deviations)) / 2, gradient, curvature)

    def compute_intercepts(self, deviations: Floats) -> Floats:
        return -self.components.compute_means(deviations)


@dataclass(frozen=True)
class GammaPrior(ScorePrior):
    """The log density Σ (exponents · s − rate · exp(s)): a Gamma prior on the strengths."""

    exponents: Floats
    rate: float

    def evaluate(self, deviations: Floats) -> LogDensity:
        penalty = self.rate * np.exp(deviations)
        finite = np.where(np.isfinite(deviations), deviations, 0)
        value = float((self.exponents * finite - penalty).sum())
        return LogDensity(value, self.exponents - penalty, penalty)

    def compute_intercepts(self, deviations: Floats) -> Floats:
        components = self.components
        maxima = components.compute_maxima(deviations) if components.count > 1 else deviations.max()
        maxima = np.atleast_1d(maxima)
        totals = components.sum_groups(np.exp(deviations - components.expand_rows(maxima)))
        expected = components.sum_groups(self.exponents) / self.rate
        return components.expand_rows(np.log(expected / totals) - maxima)


class VirtualItemPrior(ScorePrior):
    """The paper's regularizer: every item won once and lost once against an item of score 0."""

    def evaluate(self, deviations: Floats) -> LogDensity:
        sizes = np.abs(deviations)
        value = -float((sizes + 2 * np.log1p(np.exp(-sizes))).sum())
        return LogDensity(value, *self._compute_derivatives(deviations))

    def compute_intercepts(self, deviations: Floats) -> Floats:
        components = self.components

        def sum_derivatives(intercepts: Floats) -> tuple[Floats, Floats]:
            shifted = deviations + components.expand_rows(intercepts)
            gradient, curvature = self._compute_derivatives(shifted)
            return components.sum_groups(gradient), components.sum_groups(curvature)

        return components.expand_rows(find_roots(sum_derivatives, np.zeros(components.count)))

    @staticmethod
    def _compute_derivatives(deviations: Floats) -> tuple[Floats, Floats]:
        gradient = -np.tanh(deviations / 2)
        return gradient, (1 - gradient * gradient) / 2
