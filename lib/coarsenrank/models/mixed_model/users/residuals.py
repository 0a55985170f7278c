"""How voters deviate from the pilot estimate.

A voter can differ in its slope, which is how sharply it follows the pilot scores, and in its
interaction with single pairs. Either shows as residuals that agree from one list to the next.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.models.mixed_model.users.grouping import UserCells, UserGroupedBlock
from coarsenrank.numerics.arrays import TINY, Floats

# The variance of a slope or an interaction where ordinary users show too little. Real slopes have
# 0.1 to 0.8.
DEFAULT_VARIANCE = 0.25
FINITE_DIFFERENCE = 1e-4


class ResidualSums(NamedTuple):
    """Sums over the impressions of each voter or cell, and the sums of the terms' squares."""

    residual: Floats
    information: Floats
    residual_squares: Floats
    information_squares: Floats

    @classmethod
    def from_terms(
        cls, sum_terms: Callable[[Floats], Floats], residual: Floats, information: Floats
    ) -> ResidualSums:
        return cls(*map(sum_terms, (residual, information, residual**2, information**2)))

    @property
    def leverage(self) -> Floats:
        """What a random effect of variance 1 adds to the square of the residual."""
        return (self.information**2 - self.information_squares).clip(min=0)

    def compute_moments(self) -> Floats:
        """Return two rows, the ratio of whose sums estimates the random effects' variance."""
        agreement = self.residual**2 - self.residual_squares
        return np.array([agreement, self.leverage]) / (1 + self.information) ** 2

    def compute_squared_distances(self, variances: Floats) -> Floats:
        # With this share of the observed noise, a few upsets look as they do to a likelihood ratio.
        noise = (2 * self.information + self.residual_squares) / 3
        scatter = noise * (1 + variances * self.leverage / (self.information + TINY))
        return self.residual**2 / (scatter + TINY)


class VoterResiduals:
    """By entry: the residuals, their information, and their decrease as the slope rises."""

    def __init__(
        self, voters: UserGroupedBlock, scores: Floats, effects: ImpressionEffects
    ) -> None:
        self._voters, self._scores = voters, voters.block.gather_values(scores)
        _, self._residual, self._information = voters.compute_derivatives(scores, effects)
        steeper = voters.compute_derivatives(scores * (1 + FINITE_DIFFERENCE), effects)
        self._decrease = (self._residual - steeper.gradient) / FINITE_DIFFERENCE

    def sum_slopes(self) -> ResidualSums:
        """By voter, for its random slope on the pilot scores."""
        voters, scores = self._voters, self._scores[self._voters.entry_pairs]
        residual, information = (
            np.bincount(voters.entry_lists, scores * row)
            for row in (self._residual, self._decrease)
        )
        return ResidualSums.from_terms(voters.sum_lists, residual, information.clip(min=0))

    def sum_cells(self, cells: UserCells, slope_deviations: Floats | None = None) -> ResidualSums:
        """By cell, with each voter's slope raised by `slope_deviations`."""
        residual = self._residual[cells.entries]
        if slope_deviations is not None:
            residual = residual - self._decrease * slope_deviations[cells.voters][cells.indices]
        return ResidualSums.from_terms(
            cells.sum_entries, residual, self._information[cells.entries]
        )

    def estimate_slope_deviations(self, cells: UserCells) -> Floats:
        """Estimate by how much each voter's slope exceeds 1, if it does.

        Each cell has the weight 1 / (1 + information), so that repeats of one pair cannot dominate.
        """
        weights = self._scores[cells.pairs] / (1 + cells.sum_entries(self._information))
        residual, information = (
            np.bincount(cells.voters, weights * cells.sum_entries(row), self._voters.sizes.size)
            for row in (self._residual, self._decrease)
        )
        return residual.clip(min=0) / (information.clip(min=0) + DEFAULT_VARIANCE)
