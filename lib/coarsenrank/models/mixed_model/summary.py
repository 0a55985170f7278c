"""What the driver reports of a fitted mixed model: its effects, variances and cold-start prior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coarsenrank.models.base import ATTRIBUTE, CONTROL_MEAN, ColdStartPrior, Effect, Estimate
from coarsenrank.models.estimation import Maximum, build_effect, report_effects
from coarsenrank.models.mixed_model.empirical_bayes import VarianceComponents
from coarsenrank.models.mixed_model.funnel import ConversionModel
from coarsenrank.models.mixed_model.incidence import IncidenceRates
from coarsenrank.models.mixed_model.item_effects import ItemAttribute
from coarsenrank.models.mixed_model.pair_covariates import SLOPE_PRIORS, PlacementVariances
from coarsenrank.models.mixed_model.preparation import PreparationSums
from coarsenrank.models.mixed_model.scoring import ACROSS_SEGMENTS, GroupScorer
from coarsenrank.models.terms.age import AgeTerm, compute_age_effects
from coarsenrank.models.terms.base import FixedEffectCoefficients
from coarsenrank.numerics.arrays import Floats
from coarsenrank.optimization.coefficients import CoefficientBlock
from coarsenrank.preprocessing.training_data import TrainingData

# The stored names of ρ and κ among the effects.
OPPONENTS, INCIDENCE = "opponents", "incidence"
# In mean ages of an impression. It keeps the recency weights of old items above 0.
MAX_RELATIVE_AGE = 500


@dataclass(frozen=True)
class FittedMixedModel:
    data: TrainingData
    maximum: Maximum
    components: VarianceComponents
    attributes: list[ItemAttribute]
    placement: PlacementVariances | None
    sums: PreparationSums
    conversions: dict[str, ConversionModel]

    def build_estimate(self) -> Estimate:
        objective, at, _ = self.maximum
        estimate, uncertainty = report_effects(self.data, self.maximum)
        variances = np.full(at.model.size, np.nan)
        if uncertainty.scores is not None and uncertainty.coefficients is not None:
            variances = uncertainty.coefficients.compute_variances()
        slopes, items = ([*self._iterate_blocks(offset, variances)] for offset in (0, 1))
        attributes = list(zip(self.attributes, items, strict=False))
        effects, prior_slopes = self._report_slopes(slopes)
        contributions, by_row = {}, {}
        for attribute, (block, values, block_variances) in attributes:
            effects += attribute.list_effects(values, block_variances)
            contributions[ATTRIBUTE + block.name] = block.matvec(values)
            by_row[block.name] = attribute.predict_rows(
                values, block_variances, block.standard_deviation
            )
        if self.data.has_segments:
            contributions[ACROSS_SEGMENTS] = items[-1][1]
        scorer = GroupScorer(
            uncertainty.scores,
            contributions,
            [block.name for block, *_ in slopes],
            sum(means[-1] for means, _ in by_row.values()),
            *self._compute_age_terms(estimate.coefficients),
            self.components.autocorrelation,
            self.conversions,
            self._estimate_incidence_rates(),
        )
        coefficients = replace(estimate.coefficients, prior_slopes=prior_slopes)
        if self.placement is not None:
            curvature = at.effects.slopes[1] * self.placement.compute_reliabilities(1.0) ** 2
            coefficients = replace(coefficients, placement_curvature=float(curvature))
        effects.append(Effect(OPPONENTS, None, self.components.autocorrelation))
        if self.sums.incidence is not None:
            *_, linked_count, click_count = self.sums.incidence
            exponent = self.components.incidence_exponent
            effects += [Effect(INCIDENCE, None, exponent)] * bool(linked_count)
            clicks = max(1.0, float(click_count / self.data.observations))
            coefficients = replace(coefficients, incidence=exponent, clicks_per_list=clicks)
        slopes_by_control = {name: line[1] for name, line in coefficients.slopes.items()}
        tempering = self.sums.tempered / self.data.observations
        return replace(
            estimate,
            groups=objective.solve_all_groups(at).map(scorer.score_group),
            effects=[*estimate.effects, *effects],
            coefficients=coefficients,
            cold_start=self._build_cold_start(contributions.get(ACROSS_SEGMENTS), by_row),
            # The paper's τ = α / (α + N), solved for α.
            alpha=self.sums.tempered / (1 - tempering) if tempering < 1 - 1e-9 else None,
            details=self._list_details(tempering, [block for block, *_ in items])
            | ({"slopes": slopes_by_control} if slopes_by_control else {}),
        )

    def _report_slopes(
        self, slopes: list[tuple[CoefficientBlock, Floats, Floats]]
    ) -> tuple[list[Effect], dict[str, list[float]]]:
        """Return their effects and `prior_slopes`, in the columns' units."""
        effects, lines, encoder = [], {}, self.data.covariates
        columns = iter(
            zip(encoder.numbers, encoder.means, encoder.scales, strict=True) if encoder else ()
        )
        for block, [value], [variance] in slopes:
            term, scale = block.name, 1.0
            if block.name not in SLOPE_PRIORS:
                column, mean, scale = next(columns)
                term = column.name + " (item mean)" * block.name.startswith(CONTROL_MEAN)
                lines[column.name] = [float(mean), float(value / scale)]
            label = term, None
            effects.append(
                build_effect(label, value / scale, variance / scale**2, block.lower_bound)
            )
        return effects, lines

    def _estimate_incidence_rates(self) -> IncidenceRates | None:
        if self.sums.incidence is None or self.sums.incidence_sample is None:
            return None
        _, at, terms = self.maximum
        spans = zip(terms, at.model.effect_spans, strict=False)
        offset = sum(
            term.compute_baseline(at.effects.impression.values[span]) for term, span in spans
        )
        return IncidenceRates.from_sums(
            self.sums.incidence,
            self.sums.incidence_sample,
            offset,
            self.components.incidence_exponent,
        )

    def _iterate_blocks(
        self, offset: int, variances: Floats
    ) -> Iterator[tuple[CoefficientBlock, Floats, Floats]]:
        """Of the slopes at `offset` 0, and of the item effects at 1."""
        _, at, terms = self.maximum
        for index, block, span in at.model.iterate_blocks():
            if index == len(terms) + offset:
                yield block, at.coefficients[span], variances[span]

    def _compute_age_terms(
        self, coefficients: FixedEffectCoefficients
    ) -> tuple[Floats | None, Floats | None]:
        """Return each item's age effect now, and a weight that falls with its age."""
        term = next((term for term in self.maximum.terms if isinstance(term, AgeTerm)), None)
        if term is None or self.data.ages is None:
            return None, None
        ages = term.now - self.data.ages.origins
        relative = ages.clip(min=0) / np.average(term.bin_centers, weights=term.weights)
        effects = np.nan_to_num(compute_age_effects(coefficients, ages))
        return effects, np.exp(-np.fmin(relative, MAX_RELATIVE_AGE))

    def _build_cold_start(
        self, item_effects: Floats | None, attributes: dict[str, tuple[Floats, Floats]]
    ) -> ColdStartPrior:
        """An unseen pair's variance has each term's that is unknown for it."""
        pair_variance, level_variances, autocorrelation, *_ = self.components
        slopes, (pair_count, exposure_squares) = self.maximum.at.effects.slopes, self.sums.exposure
        variance = pair_variance * self.sums.spectrum.compute_inflation(autocorrelation)[0]
        variance += slopes[-1] ** 2 * exposure_squares / pair_count
        variance += 0 if item_effects is None else level_variances[-1]
        variance += sum(model.cold_start_deviation**2 for model in self.conversions.values())
        position_slope, funnels = 0.0, None
        if self.placement is not None:
            variance += slopes[0] ** 2 * self.placement.between
            position_slope = float(slopes[0] * self.placement.compute_reliabilities(1.0))
        if item_effects is not None and self.conversions:
            funnels = np.sum(
                [model.compute_item_effects() for model in self.conversions.values()], 0
            )
        return ColdStartPrior(
            item_effects,
            funnels,
            position_slope,
            self.data.positions.offset if self.placement else 0.0,
            float(variance),
            {name: means - means[-1] for name, (means, _) in attributes.items()},
            sum(variances for _, variances in attributes.values()),
        )

    def _list_details(self, tempering: float, blocks: list[CoefficientBlock]) -> dict[str, Any]:
        variance = float(self.components.pair_variance)
        details: dict[str, Any] = {
            "tau": tempering,
            "dispersion": self.data.observations / self.sums.independent,
            "prior_precision": 1 / variance,
            "spread": variance**0.5,
        }
        details |= {f"{b.name}_spread": b.standard_deviation for b in blocks[::-1] if b.centering}
        if self.sums.outcomes is not None:
            details["funnel"] = dict(
                zip(self.data.outcomes, self.sums.outcomes.tolist(), strict=True)
            )
            deviations = {name: one.cold_start_deviation for name, one in self.conversions.items()}
            details["funnel_spreads"] = deviations
        return details
