"""What a term is: a block of the design matrix, the prior on its effects, and their report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.optimization.coefficients import EffectPrior

MIN_CONTRAST = 1e-3


@dataclass(frozen=True)
class FixedEffectCoefficients:
    """The fitted impression-level terms, as plain data that a prediction adds to a score.

    Attributes:
        slopes: for each numeric control, its mean in the log and its effect per unit.
        categories: for each other control, the effect of each level. A null is the level "".
        curves: for each level of `position_by`, its effects at the ranking's positions.
        ages, age_effects: points on the age curve, in seconds.
        now: the time at which the scores hold.
        prior_slopes: like `slopes`, for what a control or a feature adds to the prior mean. A
            fitted score has that already.
        placement_curvature: what an unseen pair loses by the square of its log position beyond
            its segment's mean.
        incidence: κ of the incidence factor.
        clicks_per_list: the mean over the lists that have any.
    """

    slopes: dict[str, list[float]] = field(default_factory=dict)
    categories: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    ages: list[float] = field(default_factory=list)
    age_effects: list[float] = field(default_factory=list)
    now: float = 0.0
    prior_slopes: dict[str, list[float]] = field(default_factory=dict)
    placement_curvature: float = 0.0
    incidence: float = 0.0
    clicks_per_list: float = 1.0


class TermPriors(NamedTuple):
    """A model's priors on the effects. The defaults are just strong enough to keep them finite.

    Attributes:
        position_deviation: the standard deviation of a position's effect around its trend.
        position_slope: the mean and the standard deviation of a trend in log position, if any.
        list_end_deviation: of a step in the effect of the distance to a list's end. 0 omits it.
        control_deviation: of a level's effect, and of a number's per standard deviation.
    """

    position_deviation: float = 10.0
    position_slope: tuple[float, float] | None = None
    control_deviation: float = 1.0
    list_end_deviation: float = 0.0


class ReportedLevels(NamedTuple):
    """The rows of `Ranking.effects`: (term, level) `labels`, with values `contrasts @ effects`."""

    labels: list[tuple[str, Any]]
    contrasts: Any


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Only `design` travels to the executors."""

    design: DesignBlock
    prior: EffectPrior

    @abstractmethod
    def list_levels(self) -> ReportedLevels: ...

    def compute_baseline(self, effects: Floats) -> float:
        """Return what `export_coefficients` subtracts from the effects in the incidence factor."""
        return 0.0

    @abstractmethod
    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        """Return `known` with this term's fitted `effects`."""


def build_differences(indices: Ints, baselines: Ints | int, size: int) -> sparse.csr_matrix:
    """Return the matrix that gives `effects[indices] − effects[baselines]`."""
    identity = sparse.identity(size, format="csr")
    return identity[indices] - identity[np.broadcast_to(baselines, indices.shape)]


def compute_contrasts(level_counts: Floats) -> Floats:
    """Return `EffectPrior.contrasts` from the two rows of `DesignCounts`."""
    return (level_counts[1] / (level_counts[0] + 1e-300)).clip(min=MIN_CONTRAST)
