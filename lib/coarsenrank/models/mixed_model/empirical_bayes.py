"""Fitting the coefficients, the shared scores and the variance components together.

Each pass gives a Newton step in x and a Fisher-scoring step in the variance components, and
Anderson acceleration combines them. There is no second fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.models.estimation import Maximum
from coarsenrank.models.mixed_model.incidence import (
    INITIAL_EXPONENT,
    MIN_EXPONENT,
    estimate_exponent,
)
from coarsenrank.models.mixed_model.item_effects import INITIAL_LEVEL_DEVIATION, LevelMemberships
from coarsenrank.models.mixed_model.marginal_likelihood import (
    VarianceStatistics,
    differentiate_log_determinant,
    sum_variance_statistics,
)
from coarsenrank.models.mixed_model.pair_covariates import PlacementVariances
from coarsenrank.models.mixed_model.preparation import PreparationSums
from coarsenrank.models.mixed_model.random_effect import AutoregressivePrior
from coarsenrank.models.terms.age import INITIAL_STEP_DEVIATION, STEP_DEVIATIONS, AgeTerm
from coarsenrank.models.terms.base import Term
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import Floats, dot
from coarsenrank.optimization.anderson import AndersonAccelerator
from coarsenrank.optimization.profile import ProfileEvaluation, ProfileObjective
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# Each variance is estimated as if this many more effects of its expected size had been seen.
PRIOR_DEGREES_OF_FREEDOM, EXPECTED_DEVIATION = 8.0, 0.6
# ρ has the prior 1 − ρ to this power, so opponents count only where the log bears it out.
PRIOR_EXPONENT = 1.0
# An estimate of ρ near 0 is shrunk by this much. So small a ρ changes little, slows the fit, and
# is within what the approximations make of a well-mixed log.
AUTOCORRELATION_SHRINKAGE = 0.4
# For the initial ρ, no eigenvalue counts as more than the first, and ρ is at most the second.
MAX_INITIAL_EIGENVALUE, MAX_INITIAL_AUTOCORRELATION = 0.98, 0.999
# From such a ρ, the diagonal preconditioner would be slow.
ILL_CONDITIONED_AUTOCORRELATION = 0.9
# One scoring step changes a log variance, or log(1 − ρ), by at most the first. Without local
# groups further steps take no pass, and follow one that is longer than the second.
MAX_SCORING_STEP, LONG_SCORING_STEP, MAX_SCORING_STEPS = 1.0, 0.3, 3
# A Newton step in x is at most the first. One longer than the second may be backtracked.
MAX_STEP, LONG_STEP = 5.0, 0.3
# About the most that a score moves with a log variance.
SCORE_SENSITIVITY = 0.5
# Indices into `VarianceComponents.to_vector`.
RHO, AGE_STEP, KAPPA = -3, -2, -1


class VarianceComponents(NamedTuple):
    """σ², the variance of each random effect of the items, ρ, that of an age step, and κ."""

    pair_variance: float
    level_variances: Floats
    autocorrelation: float
    age_variance: float
    incidence_exponent: float

    @classmethod
    def from_vector(cls, vector: Floats) -> VarianceComponents:
        autocorrelation = float(-np.expm1(-max(vector[RHO], 0)))
        age_deviation = max(vector[AGE_STEP], STEP_DEVIATIONS[0])
        variances, exponent = np.exp(vector[:RHO]), float(vector[KAPPA].clip(MIN_EXPONENT, 1))
        return cls(variances[0], variances[1:], autocorrelation, age_deviation**2, exponent)

    def to_vector(self) -> Floats:
        """Log variances, −log(1 − ρ), the standard deviation of an age step, and κ."""
        logs = np.log([self.pair_variance, *self.level_variances])
        return np.append(
            logs,
            [-np.log1p(-self.autocorrelation), self.age_variance**0.5, self.incidence_exponent],
        )


@dataclass(frozen=True)
class ProblemBuilder:
    """Builds a prepared group's `ScoreProblem`. It is broadcast with every pass.

    Attributes:
        placement_slope: scales the placement covariate's measurement error, which widens the prior.
    """

    variance: float
    autocorrelation: float
    inflation: float
    placement: PlacementVariances | None
    placement_slope: float
    incidence_exponent: float

    def __call__(self, group: SegmentGroup) -> ScoreProblem:
        state = group.state
        covariates = [*state.covariate_means, state.exposure.values]
        variances = np.full(group.pair_count, self.variance)
        if self.placement is not None:
            placement, measurement_variances = self.placement.shrink_covariate(state.placement)
            covariates = placement + covariates
            variances += self.placement_slope**2 * measurement_variances
        prior = AutoregressivePrior(
            group.components, variances, self.autocorrelation, state.graph, self.inflation
        )
        incidence = None
        if group.linked_segments is not None and group.linked_segments.any():
            incidence = state.incidence.build_factor(group, self.incidence_exponent)
        return ScoreProblem(
            group,
            prior,
            state.tempering,
            np.array(covariates),
            starts_from_counts=False,
            incidence=incidence,
        )


class EmpiricalBayesEstimator:
    """`levels` are those of `differentiate_log_determinant`."""

    def __init__(
        self,
        objective: ProfileObjective,
        terms: Sequence[Term],
        levels: Sequence[LevelMemberships | None],
        sums: PreparationSums,
        placement: PlacementVariances | None,
    ) -> None:
        self._objective, self._terms, self._levels = objective, terms, levels
        self._spectrum, self._placement = sums.spectrum, placement
        self._has_incidence = sums.incidence is not None and sums.incidence[2] > 0
        blocks, item_term = list(objective.model.iterate_blocks()), len(terms) + 1
        self._level_blocks = [
            (number, span)
            for number, (term, block, span) in enumerate(blocks)
            if term == item_term and block.centering is not None
        ]
        self._slope_index = objective.model.coefficient_spans[-2].start
        self._curvature_block = [term for term, *_ in blocks].index(len(terms)) + 1
        self._age_term = next(
            (n for n, term in enumerate(terms) if isinstance(term, AgeTerm)), None
        )
        self._age_block = next((n for n, one in enumerate(blocks) if one[0] == self._age_term), -1)
        self.components = self._initialize_components()

    def fit(self, start: Floats) -> Maximum:
        objective, rule = self._objective, self._objective.rule
        x, vector = start, self.components.to_vector()
        accelerator = AndersonAccelerator(self._build_norm_weights(x.size, vector.size))
        previous: ProfileEvaluation | None = None
        while True:
            self._set_components(vector, x)
            is_chain = self.components.autocorrelation > ILL_CONDITIONED_AUTOCORRELATION
            if rule.update_conditioning(is_chain):
                objective.invalidate_schur()
                accelerator.clear_history()
            rule.pass_count, schur_count = rule.pass_count + 1, objective.schur_count
            x = objective.optimize_intercepts(x)
            at = objective.evaluate(x, vector[:AGE_STEP] / 2)
            if at.shared is not None and (factor := at.shared.problem.incidence) is not None:
                # The next pass starts from these intercepts.
                at.shared.group.state.incidence.log_odds[:] = factor.log_odds
            if objective.schur_count > schur_count:
                accelerator.clear_history()
            point = np.append(x, vector)
            if (
                previous
                and rule.has_passes_left
                and (share := self._find_step_factor(previous, at)) < 1
            ):
                x = previous.x + share * (x - previous.x)
                continue
            previous, residual = at, np.concatenate(self._find_target(at, vector)) - point
            step = accelerator.compute_step(point, residual)
            sizes = np.maximum(np.abs(step), np.abs(residual))
            sizes[x.size :] *= SCORE_SENSITIVITY
            if rule.should_stop(at.value, sizes.max(), at.compute_error_bound):
                break
            x, vector = x + step[: x.size], vector + step[x.size :]
            vector[RHO] *= vector[RHO] > 1e-9
            # Scoring solves the local groups once more, so this step needs no pass of its own.
            if at.shared is None and rule.accept_next_point():
                break
        self._set_components(vector, x)
        if x is not at.x:
            at = objective.move_local_evaluation(at, x)
        return Maximum(objective, at, self._terms)

    def _initialize_components(self) -> VarianceComponents:
        """Start ρ near 1 on a path-like graph: over-shrunk scores give no gradient toward it."""
        spectrum = self._spectrum
        slow = spectrum.denoised.clip(0, MAX_INITIAL_EIGENVALUE)
        odds = (3 * dot(spectrum.shares, slow**4 / (1 - slow) ** 2)) ** 3
        bounds = odds / (1 + odds), MAX_INITIAL_AUTOCORRELATION, max(spectrum.denoised.max(), 0)
        autocorrelation = float(min(bounds))
        return VarianceComponents(
            EXPECTED_DEVIATION**2 / spectrum.compute_inflation(autocorrelation)[0],
            np.full(len(self._levels), INITIAL_LEVEL_DEVIATION**2),
            autocorrelation,
            INITIAL_STEP_DEVIATION**2,
            INITIAL_EXPONENT if self._has_incidence else MIN_EXPONENT,
        )

    def _build_norm_weights(self, x_size: int, vector_size: int) -> Floats:
        """The shared scores, and each block of coefficients, count by their mean square."""
        model = self._objective.model
        sizes = [x_size - model.size, *(block.size for _, block, _ in model.iterate_blocks())]
        return np.append(1 / np.repeat(sizes, sizes), np.full(vector_size, SCORE_SENSITIVITY**2))

    def _set_components(self, vector: Floats, x: Floats) -> None:
        objective, components = self._objective, VarianceComponents.from_vector(vector)
        numbers = [number for number, _ in self._level_blocks]
        deviations = dict(zip(numbers, np.sqrt(components.level_variances).tolist(), strict=True))
        deviations[self._age_block] = components.age_variance**0.5
        slope = max(objective.split_point(x)[1][self._slope_index], 0)
        if self._placement is not None:
            variance = components.pair_variance + components.level_variances.sum()
            deviations[self._curvature_block] = self._placement.compute_curvature_deviation(
                slope, variance
            )
        builder = ProblemBuilder(
            components.pair_variance,
            components.autocorrelation,
            self._spectrum.compute_inflation(components.autocorrelation)[0],
            self._placement,
            slope,
            components.incidence_exponent,
        )
        objective.set_model(objective.model.with_standard_deviations(deviations), builder)
        objective.summarize_group = partial(sum_variance_statistics, components.pair_variance)
        self.components = components

    def _find_step_factor(self, previous: ProfileEvaluation, at: ProfileEvaluation) -> float:
        """Return 1, unless a long step in the shared scores overshot the maximum of its line."""
        if at.shared is None or np.abs(at.x - previous.x).max() <= LONG_STEP:
            return 1.0
        previous = self._objective.update_evaluation(previous)
        step = at.x - previous.x
        slope, end_slope = dot(previous.gradient, step), dot(at.gradient, step)
        # The local groups' earlier value is for other variance components, so only slopes compare.
        is_worse = at.value < previous.value if at.local is None else slope < -end_slope
        if not (is_worse and slope > 0 > end_slope):
            return 1.0
        return float(np.clip(slope / (slope - end_slope), 0.1, 0.7))

    def _find_target(self, at: ProfileEvaluation, vector: Floats) -> tuple[Floats, Floats]:
        """Return the next x and variance components. It takes no pass."""
        exponent = self.components.incidence_exponent
        target, step = self._take_newton_step(at), np.zeros(vector.size)
        for _ in range(MAX_SCORING_STEPS if at.local is None else 1):
            step, last_step = self._take_scoring_step(at, target, exponent) - vector, step
            # Steps that canceled each other would pass for convergence.
            if has_reversed := dot(step, last_step) < 0:
                step *= min(1, np.abs(last_step).max() / np.abs(step).max()) / 2
            vector = vector + step
            self._set_components(vector, target)
            at = self._objective.update_evaluation(at)
            target = self._take_newton_step(at)
            if has_reversed or np.abs(step).max() <= LONG_SCORING_STEP:
                break
        return target, vector

    def _take_newton_step(self, at: ProfileEvaluation) -> Floats:
        objective = self._objective
        precondition = objective.build_preconditioner(at, objective.rule.is_ill_conditioned)
        step = precondition(at.gradient)
        return objective.optimize_intercepts(at.x + step / max(1, np.abs(step).max() / MAX_STEP))

    def _sum_statistics(self, at: ProfileEvaluation, target: Floats) -> VarianceStatistics:
        """At `target`; for local groups, to first order in the item effects."""
        scores, coefficients = self._objective.split_point(target)
        effects, variance = at.model.compute_effects(coefficients), self.components.pair_variance
        local: Any = at.local and at.local.statistics
        if local is not None and effects.items is not None:
            changes, (_, _, second, decreases) = (
                effects.items - at.effects.items,
                local.by_item.to_array(),
            )
            squares = local.squares + dot(changes, second * changes / variance - 2 * decreases)
            local = local._replace(squares=max(squares, local.squares / 4))
        if at.shared is None:
            return local
        deviations = scores - at.shared.problem.compute_prior_means(effects)
        return merge_sums(sum_variance_statistics(variance, at.shared, deviations), local)

    def _take_scoring_step(self, at: ProfileEvaluation, target: Floats, exponent: float) -> Floats:
        """Return the vector of the variance components after one step of Fisher scoring.

        `exponent` is the κ of the last pass.
        """
        pair_variance, level_variances, autocorrelation, age_variance, _ = self.components
        statistics, gap = self._sum_statistics(at, target), 1 - autocorrelation
        determinant = differentiate_log_determinant(
            statistics,
            self._levels,
            level_variances / pair_variance,
            self._spectrum,
            autocorrelation,
        )
        coefficients = self._objective.split_point(target)[1]
        squares = [dot(coefficients[span], coefficients[span]) for _, span in self._level_blocks]
        by_autocorrelation = 2 * gap * statistics.lag_products - 2 * PRIOR_EXPONENT
        by_autocorrelation -= AUTOCORRELATION_SHRINKAGE * gap * determinant.null_fisher
        gradient = np.array([statistics.squares, *(squares / level_variances), by_autocorrelation])
        gradient -= determinant.gradient

        # The hyperprior is on the variance of whole deviations, which ρ makes greater than σ².
        inflation, inflation_slope = self._spectrum.compute_inflation(autocorrelation)
        expected = np.append(
            EXPECTED_DEVIATION**2 / inflation, [INITIAL_LEVEL_DEVIATION**2] * len(squares)
        )
        pseudo_counts = (
            PRIOR_DEGREES_OF_FREEDOM * expected / np.append(pair_variance, level_variances)
        )
        jacobian = np.eye(gradient.size)[:-1]
        jacobian[0, -1] = inflation_slope
        gradient += (pseudo_counts - PRIOR_DEGREES_OF_FREEDOM) @ jacobian
        fisher = determinant.fisher + jacobian.T @ (jacobian * pseudo_counts[:, None])
        fisher[-1, -1] += 2 * PRIOR_EXPONENT
        step = np.linalg.solve(fisher, gradient)
        # ρ stops at 0, and the variances must not count on it to go further.
        step[-1] = max(step[-1], -autocorrelation / gap)
        step[:-1] = np.linalg.solve(fisher[:-1, :-1], gradient[:-1] - fisher[:-1, -1] * step[-1])
        step[:-1] /= max(1, np.abs(step[:-1]).max() / MAX_SCORING_STEP)
        # Away from 1, the step is taken in ρ itself.
        step[-1] = min(step[-1], MAX_SCORING_STEP) if step[-1] > 0 else -np.log1p(-step[-1])
        if statistics.by_exponent is not None:
            exponent = estimate_exponent(exponent, statistics.by_exponent)
        target = self.components.to_vector() + np.append(
            step, [self._find_age_step(at, age_variance), 0]
        )
        target[KAPPA] = exponent
        return target

    def _find_age_step(self, at: ProfileEvaluation, variance: float) -> float:
        if self._age_term is None:
            return 0.0
        term, span = self._terms[self._age_term], at.model.effect_spans[self._age_term]
        assert isinstance(term, AgeTerm)
        effects, derivatives = at.effects.impression.values[span], at.by_effect[:, span]
        return term.estimate_step_deviation(effects, derivatives) - variance**0.5
