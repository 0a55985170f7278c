"""Controls: what else was logged with an impression, such as its price or a badge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.models.terms.base import (
    FixedEffectCoefficients,
    ReportedLevels,
    Term,
    TermPriors,
    build_differences,
    compute_contrasts,
)
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.training_data import TrainingData


class NumericDesign(DesignBlock):
    def get_columns(self, batch: ListBatch) -> Floats | None:
        return np.asarray(batch.covariates)[: self.size]


@dataclass(frozen=True, eq=False)
class CategoricalDesign(DesignBlock):
    column: int

    def get_codes(self, batch: ListBatch) -> Ints:
        return np.asarray(batch.category_codes)[self.column]


@dataclass(frozen=True, eq=False)
class NumericCovariates(Term):
    """A slope for each. The covariates are in units of `scales`, so no result depends on units."""

    names: list[str]
    means: Floats
    scales: Floats

    def list_levels(self) -> ReportedLevels:
        return ReportedLevels([(name, None) for name in self.names], sparse.diags(1 / self.scales))

    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        lines = np.column_stack([self.means, effects / self.scales]).tolist()
        return replace(known, slopes=dict(zip(self.names, lines, strict=True)))


@dataclass(frozen=True, eq=False)
class CategoricalCovariate(Term):
    """An effect for each label, reported relative to the one with the greatest of `weights`."""

    name: str
    labels: list[str]
    weights: Floats

    def list_levels(self) -> ReportedLevels:
        used = self.prior.fitted
        contrasts = build_differences(used, int(self.weights.argmax()), self.design.size)
        return ReportedLevels([(self.name, self.labels[code] or None) for code in used], contrasts)

    def compute_baseline(self, effects: Floats) -> float:
        return float(np.average(effects, weights=self.weights))

    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        centered = (effects - self.compute_baseline(effects)).tolist()
        levels = {self.labels[code]: centered[code] for code in self.prior.fitted}
        return replace(known, categories=known.categories | {self.name: levels})


def build_control_terms(data: TrainingData, priors: TermPriors) -> Iterator[Term]:
    if (encoder := data.covariates) is None:
        return
    if size := encoder.control_count:
        block = CoefficientBlock("numbers", size, priors.control_deviation)
        prior, names = EffectPrior.from_blocks(size, [block]), [one.name for one in encoder.numbers]
        means, scales = encoder.means[:size], encoder.scales[:size]
        yield NumericCovariates(NumericDesign(size), prior, names[:size], means, scales)
    for column in range(len(encoder.categories) - encoder.has_position_by):
        (name, labels), counts = encoder.categories[column], data.design_counts.categories[column]
        used = np.flatnonzero(counts[0])
        centering = Grouping(np.zeros(used.size, int))
        block = CoefficientBlock(name, used.size, priors.control_deviation, centering=centering)
        prior = EffectPrior(np.zeros(len(labels)), used, (block,), compute_contrasts(counts))
        design = CategoricalDesign(len(labels), column)
        yield CategoricalCovariate(design, prior, name, labels, counts[0])
