"""The effect of an item's age: a random walk over bins that double in width."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.models.terms.base import (
    FixedEffectCoefficients,
    ReportedLevels,
    Term,
    TermPriors,
    compute_contrasts,
)
from coarsenrank.numerics.arithmetic import NUMPY, Arithmetic, Column
from coarsenrank.numerics.arrays import TINY, Floats, Ints
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.times import SECONDS_PER_DAY
from coarsenrank.preprocessing.training_data import TrainingData

AGE = "age"
# It starts wide: a curve that was shrunk flat gives no gradient toward a larger value.
INITIAL_STEP_DEVIATION = 0.3
# The standard deviations of a step that are averaged over, all equally likely a priori.
STEP_DEVIATIONS = np.geomspace(0.003, 1.5, 60)


class AgeDesign(DesignBlock):
    # All items age together, so between lists any trend in the traffic would pass for age.
    compares_lists = False

    def get_codes(self, batch: ListBatch) -> Ints | None:
        return batch.age_bins


@dataclass(frozen=True, eq=False)
class AgeTerm(Term):
    """Effects are reported relative to their mean over the entries.

    Attributes:
        weights: by bin, the weight of its entries in lists of mixed ages.
    """

    weights: Floats
    first_bin_width: float
    now: float

    @property
    def bin_centers(self) -> Floats:
        return self.first_bin_width * 2.0 ** (np.arange(self.design.size) - 0.5)

    def list_levels(self) -> ReportedLevels:
        """Each bin is labelled by the age in days at which it begins."""
        used, width = np.flatnonzero(self.weights), self.first_bin_width / SECONDS_PER_DAY
        contrasts = np.eye(self.design.size)[used] - self.weights / self.weights.sum()
        labels = [(AGE, index and width * 2 ** (index - 1)) for index in used.tolist()]
        return ReportedLevels(labels, sparse.csr_matrix(contrasts))

    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        centered = (effects - np.average(effects, weights=self.weights)).tolist()
        return replace(known, ages=self.bin_centers.tolist(), age_effects=centered, now=self.now)

    def estimate_step_deviation(self, effects: Floats, derivatives: Floats) -> float:
        """Average STEP_DEVIATIONS by their marginal likelihood, for a normal likelihood.

        `derivatives` holds the likelihood's gradient and information at `effects`.
        """
        gradient, information = derivatives[0], derivatives[1] * self.prior.contrasts
        hessian = np.diag(information) - np.outer(information, information) / (
            information.sum() + TINY
        )
        # In the curve's steps, whose prior is the same in every direction.
        cumulate = np.tri(effects.size, effects.size - 1, -1)
        curvatures, directions = np.linalg.eigh(cumulate.T @ hessian @ cumulate)
        scores = directions.T @ cumulate.T @ (gradient + hessian @ effects)
        variances = STEP_DEVIATIONS[:, None] ** 2
        ratios = 1 + variances * curvatures.clip(min=0)
        log_evidence = (scores**2 * variances / ratios - np.log(ratios)).sum(axis=1) / 2
        return float(np.exp(softmax(log_evidence) @ np.log(STEP_DEVIATIONS)))


def build_age_terms(data: TrainingData, priors: TermPriors) -> Iterator[Term]:
    if data.ages is None or not (counts := np.asarray(data.design_counts.ages)).any():
        return
    size = int(np.flatnonzero(counts[0])[-1]) + 1
    weights, steps = counts[0, :size], np.tri(size, size - 1, -1)
    steps -= np.average(steps, axis=0, weights=weights)
    block = CoefficientBlock(AGE, size - 1, INITIAL_STEP_DEVIATION, steps)
    prior = EffectPrior(np.zeros(size), np.arange(size), (block,), compute_contrasts(counts)[:size])
    yield AgeTerm(AgeDesign(size), prior, weights, data.ages.first_bin_width, data.ages.now)


def compute_age_effects(
    coefficients: FixedEffectCoefficients, ages: Column, arithmetic: Arithmetic = NUMPY
) -> Column:
    """The curve is linear in log age between its points, and constant beyond them."""
    ratios = arithmetic.clip(ages / coefficients.ages[0], 1, np.inf)
    doublings = arithmetic.clip(arithmetic.log(ratios) / math.log(2), 0, len(coefficients.ages) - 1)
    return arithmetic.interpolate_table(np.array(coefficients.age_effects), doublings)
