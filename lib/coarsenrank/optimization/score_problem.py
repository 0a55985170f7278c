"""One group's share of the objective, as a function of its scores s and of the shared effects:

τ log L(s, impression effects) + log prior(s − μ),    μ = slopes · covariates + item effects
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.execution.collection import map_in_threads
from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.hessian import SparseHessian, build_hessian
from coarsenrank.likelihood.incidence import (
    IncidenceFactor,
    IncidenceMatrix,
    IncidencePoint,
    IncidenceSums,
)
from coarsenrank.likelihood.incidence_hessian import IncidenceHessian, build_incidence_hessians
from coarsenrank.likelihood.lists import Block
from coarsenrank.likelihood.plackett_luce import LikelihoodSums, sum_likelihood
from coarsenrank.numerics.arrays import TINY, Floats, Mask
from coarsenrank.optimization.priors import LogDensity, ScorePrior
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# The curvature that a single comparison gives to the gap between two sets of items.
EDGE_CURVATURE = 0.25
ROUNDING = 1e-13
# A sampled Hessian keeps the stages of rankings apart while they hold about this many entries.
MAX_STAGE_ENTRIES = 4_000_000

SampledHessian = SparseHessian | IncidenceHessian


class SharedEffects(NamedTuple):
    """The effects that all groups share, as they are broadcast in each pass.

    Attributes:
        slopes: on the rows of `ScoreProblem.covariates`.
        items: by item, its effect on the prior mean in every segment; None if there is none.
    """

    impression: ImpressionEffects
    slopes: Floats
    items: Floats | None


@dataclass(frozen=True)
class ScoreProblem:
    """What a model specifies for one group.

    Attributes:
        tempering: τ, for all of the group or by segment.
        covariates: (slope_count, pair_count).
        is_free: the other scores are fixed at −inf. None if all are free.
        sum_block: the likelihood of one block, with the signature of `sum_likelihood`.
        starts_from_counts: whether the counts give the initial scores, rather than the prior mean.
        compute_step: replaces the optimizer's step in the scores, as EM does.
        incidence: a further factor of the likelihood.
    """

    group: SegmentGroup
    prior: ScorePrior
    tempering: Floats | float = 1.0
    covariates: Floats | None = None
    is_free: Mask | None = None
    sum_block: Callable[..., LikelihoodSums] = sum_likelihood
    starts_from_counts: bool = True
    compute_step: Callable[[ScoreEvaluation], Floats] | None = None
    incidence: IncidenceFactor | None = None

    def compute_prior_means(self, effects: SharedEffects) -> Floats | float:
        means: Floats | float = 0.0
        if self.covariates is not None:
            means = np.einsum("k,ki->i", effects.slopes, self.covariates)
        if effects.items is not None:
            means = means + effects.items.take(self.group.pairs.items)
        return means

    def estimate_initial_scores(self, warm_start: Floats | None = None) -> Floats:
        """From the counts, or from `warm_start` wherever that is not NaN."""
        scores = self.group.statistics.estimate_log_odds(self.group.segments.codes, self.tempering)
        if warm_start is not None:
            scores = np.where(np.isnan(warm_start), scores, warm_start)
        return scores if self.is_free is None else np.where(self.is_free, scores, -np.inf)

    def temper_blocks(self, blocks: Iterable[Block]) -> list[Block]:
        if np.all(self.tempering == 1):
            return list(blocks)
        return [block.scale_weights(self._tempering_by_pair) for block in blocks]

    def compute_likelihood(self, scores: Floats, effects: ImpressionEffects) -> LikelihoodSums:
        """It takes one pass over the group's blocks, and one before for several intercepts."""
        blocks, factor = self.group.blocks, float(np.max(self.tempering))
        if np.ptp(self.tempering):  # segments share the effects, so τ must precede the sum
            blocks = blocks.map(partial(Block.scale_weights, by_pair=self._tempering_by_pair))
            factor = 1.0
        passes: list[LikelihoodSums] = []

        def run_pass(point: IncidencePoint | None) -> Any:
            sum_block = partial(_sum_block, self.sum_block, scores, effects, point)
            (value, by_pair, by_effect, _), incidence = blocks.aggregate(sum_block)
            by_pair = by_pair.to_array()
            by_pair *= factor
            passes[:] = [LikelihoodSums(factor * value, by_pair, factor * by_effect)]
            return incidence

        if self.incidence is None:
            run_pass(None)
            return passes[0]
        if self.incidence.has_several_intercepts:
            self.incidence.evaluate(
                scores,
                lambda point: blocks.aggregate(partial(_sum_intercepts, scores, effects, point)),
            )
        profile = self.incidence.evaluate(scores, run_pass, factor)
        return passes[0].add_incidence(profile)

    def evaluate(
        self,
        scores: Floats,
        effects: SharedEffects,
        likelihood: LikelihoodSums | None = None,
        means: Floats | float | None = None,
    ) -> ScoreEvaluation:
        """The scores' intercepts must be optimal. It takes a pass unless `likelihood` is given."""
        likelihood = likelihood or self.compute_likelihood(scores, effects.impression)
        deviations = scores - (self.compute_prior_means(effects) if means is None else means)
        prior = self.prior.evaluate(deviations)
        gradient = likelihood.by_pair[0] + prior.gradient
        if self.is_free is not None:
            gradient[~self.is_free] = 0
        return ScoreEvaluation(self, effects, scores, deviations, gradient, likelihood, prior)

    @property
    def _tempering_by_pair(self) -> Floats:
        return np.broadcast_to(self.tempering, self.group.segment_count)[self.group.pairs.segments]


def _sum_block(
    sum_block: Callable[..., LikelihoodSums],
    scores: Floats,
    effects: ImpressionEffects,
    point: IncidencePoint | None,
    block: Block,
) -> tuple[LikelihoodSums, IncidenceSums | None]:
    incidence = point and IncidenceMatrix(block, effects, point).sum_derivatives(scores, point)
    return sum_block(block, scores, effects), incidence


def _sum_intercepts(
    scores: Floats, effects: ImpressionEffects, point: IncidencePoint, block: Block
) -> IncidenceSums:
    return IncidenceMatrix(block, effects, point).sum_derivatives(
        scores, point, with_information=False
    )


@dataclass(frozen=True)
class ScoreEvaluation:
    """A `ScoreProblem` at the scores `x`.

    Attributes:
        has_converged: for a local group, whether `x` is within the tolerance of the optimum.
    """

    problem: ScoreProblem
    effects: SharedEffects
    x: Floats
    deviations: Floats
    gradient: Floats
    likelihood: LikelihoodSums
    prior: LogDensity
    has_converged: bool = True
    _sampled_hessians: list[SampledHessian] = field(default_factory=list)

    @property
    def group(self) -> SegmentGroup:
        return self.problem.group

    @property
    def value(self) -> float:
        return self.likelihood.log_likelihood + self.prior.value

    @property
    def information(self) -> Floats:
        return self.likelihood.by_pair[1]

    @cached_property
    def curvature(self) -> Floats:
        return self.information + self.prior.curvature

    def get_sampled_hessians(self) -> list[SampledHessian]:
        """Return parts that sum to the likelihood's Hessian on the group's sample, built once."""
        if not self._sampled_hessians:
            sample = self.group.sample
            build = partial(
                build_hessian,
                scores=self.x,
                effects=self.effects.impression,
                max_stages=MAX_STAGE_ENTRIES / sample.entry_count,
            )
            blocks = self.problem.temper_blocks(sample.blocks)
            self._sampled_hessians.extend(map_in_threads(build, blocks))
            if (factor := self.problem.incidence) is not None:
                self._sampled_hessians.extend(
                    build_incidence_hessians(blocks, self.x, self.effects.impression, factor)
                )
        return self._sampled_hessians

    def with_prior(self, prior: ScorePrior) -> ScoreEvaluation:
        """Return the same point with another prior's curvature, for variances."""
        density = prior.evaluate(self.deviations)
        return replace(self, problem=replace(self.problem, prior=prior), prior=density)

    def compute_error_bound(self) -> float:
        """Bound how far a weakly attached half of a component may still be from its optimum.

        A small step is no proof, since such a set moves slowly. At most half of Σ|gradient| acts
        on it, and its prior and one edge hold it.
        """
        sum_components = self.group.components.sum_groups
        force = sum_components((np.abs(self.gradient) - ROUNDING * self.information).clip(min=0))
        weakest_edge = np.minimum(EDGE_CURVATURE, sum_components(self.curvature))
        stiffness = sum_components(self.prior.curvature) + 2 * weakest_edge
        return float((force / stiffness.clip(min=TINY)).max())
