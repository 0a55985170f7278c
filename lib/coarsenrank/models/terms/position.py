"""The effect of the position at which an item was displayed. All segments share it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.models.terms.base import (
    FixedEffectCoefficients,
    ReportedLevels,
    Term,
    TermPriors,
    build_differences,
)
from coarsenrank.numerics.arrays import TINY, Floats, Ints, dot
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.log_summary import PositionCounts
from coarsenrank.preprocessing.statistics import MAX_INITIAL_SCORE
from coarsenrank.preprocessing.training_data import TrainingData

POSITION = "position"
# How far a `position_by` curve is from the common one: in slope, at single positions, and overall.
SLOPE_DEVIATION, CURVE_DEVIATION, LEVEL_DEVIATION = 0.3, 0.1, 1.0
MAX_CURVE_EFFECTS = 100_000


@dataclass(frozen=True, eq=False)
class PositionDesign(DesignBlock):
    """A column for each curve and position code. `position_by` is the last categorical control."""

    curve_count: int

    def get_codes(self, batch: ListBatch) -> Ints | None:
        if self.curve_count == 1 or batch.position_codes is None:
            return batch.position_codes
        curves = np.asarray(batch.category_codes)[-1].astype(np.intp)
        return curves * (self.size // self.curve_count) + batch.position_codes


@dataclass(frozen=True, eq=False)
class PositionTerm(Term):
    """Effects are reported relative to the top position of their curve.

    Attributes:
        curve_labels: the levels of `position_by`. The first, the null, has the common curve.
        curve_weights: of their entries.
    """

    counts: PositionCounts
    position_by: str | None
    curve_labels: list[str]
    curve_weights: Floats

    def list_levels(self) -> ReportedLevels:
        codes, curves = self.counts.used_codes, np.array(self._list_curves())
        names = [
            f"{POSITION} ({self.position_by}={self.curve_labels[curve]})" if curve else POSITION
            for curve in curves
        ]
        indices = curves[:, None] * self.counts.size + codes
        tops = indices[:, 0].repeat(codes.size)
        labels = [(name, code - 1) for name in names for code in codes.tolist()]
        return ReportedLevels(labels, build_differences(indices.ravel(), tops, self.design.size))

    def compute_baseline(self, effects: Floats) -> float:
        tops = effects.reshape(-1, self.counts.size)[:, self.counts.used_codes[0]]
        return float(np.average(tops, weights=self.curve_weights))

    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        curves = effects.reshape(-1, self.counts.size)[:, self.counts.used_codes]
        curves = (curves - curves[:, :1]).tolist()
        return replace(
            known, curves={self.curve_labels[n]: curves[n] for n in self._list_curves()[1:]}
        )

    def build_trend_contrast(self) -> Floats:
        """Return weights on the fitted effects for those of high positions less low ones.

        High and low are one standard deviation of log position either side of the mean.
        """
        shares = np.outer(self.curve_weights, self.counts.appearances).ravel()[self.prior.fitted]
        logs = np.tile(self.counts.log_positions, self.curve_weights.size)[self.prior.fitted]
        shares /= shares.sum()
        logs -= dot(shares, logs)
        return -2 * shares * logs / np.sqrt(dot(shares, logs**2) + TINY)

    def _list_curves(self) -> list[int]:
        return [curve for curve, weight in enumerate(self.curve_weights) if weight or not curve]


def build_position_terms(data: TrainingData, priors: TermPriors) -> Iterator[Term]:
    counts, known = data.positions, data.settings.position_effects
    name, labels, weights = None, [""], np.ones(1)
    if data.covariates is not None and data.covariates.has_position_by:
        name, labels = str(data.reading.layout.position_by), data.covariates.categories[-1][1]
        _check_curves(name, len(labels), counts)
        weights = data.design_counts.categories[-1][0]
    if not counts.used_codes.size:
        if known is not None:
            raise ConfigError("settings.position_effects is set, but the data has no positions")
        return
    design = PositionDesign(len(labels) * counts.size, len(labels))
    if known is None:
        fitted = (np.arange(len(labels))[:, None] * counts.size + counts.used_codes).ravel()
        blocks = list(_build_blocks(counts, len(labels), priors))
        if priors.position_slope and len(labels) > 1 and data.row_counts.unchosen_entry_count:
            # Devices differ in how often a list has any click, which must not tilt their curves.
            levels = sparse.kron(
                sparse.eye(len(labels)), np.ones((counts.used_codes.size, 1)), "csr"
            )
            blocks.insert(0, CoefficientBlock("curve levels", len(labels), LEVEL_DEVIATION, levels))
        prior = EffectPrior(np.zeros(design.size), fitted, tuple(blocks))
    else:
        prior = EffectPrior(np.tile(_read_effects(counts, known), len(labels)), np.arange(0), ())
    yield PositionTerm(design, prior, counts, name, labels, weights)


def _build_blocks(
    counts: PositionCounts, curve_count: int, priors: TermPriors
) -> Iterator[CoefficientBlock]:
    """A trend and deviations make the common curve. Each further curve adds its own of both."""
    used = counts.used_codes
    logs, size = counts.log_positions[used], used.size
    if priors.position_slope is not None:
        mean, deviation = priors.position_slope
        trend = np.tile(logs - np.average(logs, weights=counts.appearances[used]), curve_count)
        yield CoefficientBlock("log position", 1, deviation, trend[:, None], mean)
    yield CoefficientBlock(
        "common curve",
        size,
        priors.position_deviation,
        None if curve_count == 1 else sparse.vstack([sparse.identity(size)] * curve_count, "csr"),
        centering=Grouping(np.zeros(size, int)),
        initial=None if priors.position_slope else _estimate_effects(counts),
    )
    if curve_count > 1:
        trends = sparse.kron(
            sparse.eye(curve_count, curve_count - 1, -1), (logs - logs.mean())[:, None]
        )
        yield CoefficientBlock("curve slopes", curve_count - 1, SLOPE_DEVIATION, trends.tocsr())
        curves = Grouping(np.arange(curve_count).repeat(size))
        yield CoefficientBlock("curves", curve_count * size, CURVE_DEVIATION, centering=curves)


def _estimate_effects(counts: PositionCounts) -> Floats:
    wins, appearances = counts.wins[counts.used_codes], counts.appearances[counts.used_codes]
    expected = appearances * (wins.sum() / appearances.sum())
    return np.log((wins + 1) / (expected + 1)).clip(-MAX_INITIAL_SCORE, MAX_INITIAL_SCORE)


def _read_effects(counts: PositionCounts, known: dict[int, float]) -> Floats:
    effects = np.zeros(counts.size)
    for code in counts.used_codes:
        if code - 1 not in known:
            raise ConfigError(f"settings.position_effects has no value for position {code - 1}")
        effects[code] = known[code - 1]
    return effects


def _check_curves(name: str, curve_count: int, counts: PositionCounts) -> None:
    if not counts.used_codes.size:
        raise DataError("layout.position_by is set, but the data has no positions")
    if curve_count * counts.size > MAX_CURVE_EFFECTS:
        raise DataError(
            f"{name!r} has {curve_count - 1:,} values and the positions go up to "
            f"{counts.size - 2:,}, which is over {MAX_CURVE_EFFECTS:,} effects; group its values"
        )
