"""Algorithm 1 of Pan, Tsang, Chen, Niu and Sugiyama (JMLR 2022).

The likelihood is raised to τ = α / (α + N), and each strength has a Gamma(a, b) prior:

    E-step  S = Σ 1/η over the stages an item was in
    M-step  λ = (τW + a − 1) / (τS + b)
    C-step  λ is rescaled to sum to C

With c = (τΣW + bC) / (τΣW + M(a − 1)), the fixed point of these steps maximizes the concave

    τ log L(s) + Σ (c(τW + a − 1) − τW) s − b Σ exp(s),

so a quasi-Newton method reaches it from the same statistics in far fewer passes. Each segment has
its own N, M and C.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.models.base import Estimate, GroupScores, Model
from coarsenrank.models.estimation import build_estimate, maximize_posterior
from coarsenrank.models.paper.dic import (
    compute_dic,
    find_plateau,
    list_default_alphas,
    validate_candidates,
)
from coarsenrank.models.paper.gibbs import GibbsSampler
from coarsenrank.models.paper.pairs import fit_as_pairs
from coarsenrank.models.paper.tempering import check_alpha, check_integer, compute_tempering
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.optimization.priors import GammaPrior
from coarsenrank.optimization.score_problem import ScoreEvaluation, ScoreProblem
from coarsenrank.preprocessing.segment_groups import NamedPairs, SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData


def e_step(strengths: Floats, wins: Floats, gradient: Floats) -> Floats:
    """τS, by item. A pass over the log (`likelihood`) sums it as the gradient τ(W − λS)."""
    return np.divide(wins - gradient, strengths, out=np.zeros_like(wins), where=strengths > 0)


def m_step(wins: Floats, auxiliaries: Floats, shape: float, rate: float) -> Floats:
    """λ from τW and τS."""
    return (wins + shape - 1) / (auxiliaries + rate)


def c_step(strengths: Floats, segments: Ints, totals: Floats | float) -> Floats:
    """λ rescaled, so that each segment's sum to its C."""
    return strengths * (totals / np.bincount(segments, strengths))[segments]


@dataclass(frozen=True)
class AlgorithmOne(Model):
    """What CoarsenPL and CoarsenBT share.

    Attributes:
        alpha: how many lists the data are worth at most. `math.inf` is the paper's PL-EM, and
            "dic" takes the point where the DIC curve levels off.
        shape, rate: the Gamma prior. With shape 1, an item without wins has strength 0.
        total: what the strengths of a segment sum to; half its number of items by default.
        solver: "em" takes the paper's steps; "lbfgs" reaches the same answer sooner.
        candidates, draws, seed: for "dic", the values of α to try instead of the default
            doublings, the sampler's length (50, or fewer on a large log) and its seed.
    """

    alpha: float | Literal["dic"]
    shape: float = 1.0
    rate: float = 2.0
    total: float | None = None
    solver: Literal["lbfgs", "em"] = "lbfgs"
    candidates: tuple[float, ...] | None = None
    draws: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.alpha != "dic":
            check_alpha(self.alpha, "alpha must be a positive number or 'dic'")
        if not 1 <= self.shape < math.inf:
            raise ConfigError(f"shape must be at least 1, not {self.shape}")
        for name, value in {"rate": self.rate, "total": self.total}.items():
            if value is not None and not 0 < value < math.inf:
                raise ConfigError(f"{name} must be positive, not {value}")
        if self.solver not in ("lbfgs", "em"):
            raise ConfigError(f"solver must be 'lbfgs' or 'em', not {self.solver!r}")
        if self.draws is not None:
            check_integer("draws", self.draws, minimum=2)
        check_integer("seed", self.seed, minimum=0)
        if self.candidates is not None:
            object.__setattr__(self, "candidates", validate_candidates(self.candidates))

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(shared_segments=self.alpha == "dic")

    def _fit_lists(self, data: TrainingData) -> Estimate:
        if self.alpha != "dic":
            return self._fit_at_alpha(data, self.alpha)
        alphas = self.candidates or list_default_alphas(data.shared_group, self.shape)
        curve = compute_dic(
            data, GibbsSampler(alphas, self.shape, self.rate, self.seed), self.draws
        )
        estimate = self._fit_at_alpha(data, alphas[find_plateau(curve)])
        return replace(estimate, details={"candidates": list(alphas), "dic": curve.tolist()})

    def _fit_at_alpha(self, data: TrainingData, alpha: float) -> Estimate:
        data = data.persist()
        if (vanishing := data.groups.aggregate(partial(self._find_vanishing_pairs, alpha))).count:
            raise DataError(
                f"the C-step drives the strengths of {vanishing.format_names(data.item_labels)} "
                "to 0; raise total or rate, or lower shape"
            )
        build_problem = partial(self._build_problem, alpha)
        maximum = maximize_posterior(data, build_problem, use_em=self.solver == "em")
        estimate = build_estimate(data, maximum)
        return replace(estimate, groups=estimate.groups.map(_add_strengths), alpha=alpha)

    def _build_problem(self, alpha: float, group: SegmentGroup) -> ScoreProblem:
        tempering = compute_tempering(group, alpha)
        wins = tempering[group.pairs.segments] * group.statistics.wins
        is_free = wins + (self.shape - 1) > 0
        return ScoreProblem(
            group,
            GammaPrior(group.components, self._calibrate_exponents(group, wins), self.rate),
            tempering,
            is_free=None if is_free.all() else is_free,
            compute_step=partial(self._run_round, wins) if self.solver == "em" else None,
        )

    def _run_round(self, wins: Floats, at: ScoreEvaluation) -> Floats:
        """Return one round of the algorithm as a change in log λ. `wins` is τW."""
        strengths = np.exp(at.x)
        auxiliaries = e_step(strengths, wins, at.likelihood.by_pair[0])
        updated = m_step(wins, auxiliaries, self.shape, self.rate)
        updated = c_step(updated, at.group.pairs.segments, self._compute_totals(at.group))
        return np.log(np.divide(updated, strengths, out=np.ones_like(wins), where=strengths > 0))

    def _compute_totals(self, group: SegmentGroup) -> Floats | float:
        """Return C by segment."""
        return group.segments.sizes / 2 if self.total is None else self.total

    def _calibrate_exponents(self, group: SegmentGroup, wins: Floats) -> Floats:
        """Return the prior's exponents under which the maximum is Algorithm 1's fixed point."""
        pseudo_wins = group.segments.sizes * (self.shape - 1)
        all_wins = group.segments.sum_groups(wins) + pseudo_wins
        excess = (self.rate * self._compute_totals(group) - pseudo_wins) / all_wins  # c − 1
        return excess[group.pairs.segments] * (wins + self.shape - 1) + (self.shape - 1)

    def _find_vanishing_pairs(self, alpha: float, group: SegmentGroup) -> NamedPairs:
        wins = compute_tempering(group, alpha)[group.pairs.segments] * group.statistics.wins
        totals = group.components.sum_groups(self._calibrate_exponents(group, wins))
        return group.select_named_pairs(np.flatnonzero(totals[group.components.codes] <= 0))


@dataclass(frozen=True)
class CoarsenPL(AlgorithmOne):
    """The paper's coarsened Plackett-Luce model. `AlgorithmOne` describes the fields."""

    def fit(self, data: TrainingData) -> Estimate:
        return self._fit_lists(data)


@dataclass(frozen=True)
class CoarsenBT(AlgorithmOne):
    """Coarsened Bradley-Terry: Algorithm 1 on all pairs of each list. N still counts lists."""

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(shared_segments=True)

    def fit(self, data: TrainingData) -> Estimate:
        return fit_as_pairs(self._fit_lists, data)


def _add_strengths(scored: GroupScores) -> GroupScores:
    return replace(scored, strengths=np.exp(scored.scores))
