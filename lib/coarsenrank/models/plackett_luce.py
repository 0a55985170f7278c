"""Plain maximum likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.likelihood.components import ContractedGraph
from coarsenrank.models.base import Estimate, Model
from coarsenrank.models.estimation import build_estimate, maximize_posterior
from coarsenrank.models.terms.base import TermPriors
from coarsenrank.optimization.priors import NormalPrior, VirtualItemPrior
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing.segment_groups import NamedPairs, SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

# Too weak to move an effect that the data determine; they keep the others finite.
FLAT_PRIORS = TermPriors(position_deviation=1e3, control_deviation=1e3)
VIOLATIONS = "never lost", "never won", "never lost to the other items"


@dataclass(frozen=True)
class PlackettLuce(Model):
    """The maximum-likelihood scores. Where none exist, an error names the items at fault.

    Attributes:
        virtual_item: the paper's PL baseline. Every item also wins once and loses once against
            an item of score 0, which keeps all scores finite.
    """

    virtual_item: bool = False

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(controls=True)

    def fit(self, data: TrainingData) -> Estimate:
        if self.virtual_item:
            return build_estimate(data, maximize_posterior(data, build_regularized_problem))
        _check_maximum_exists(data := data.persist())
        return build_estimate(data, maximize_posterior(data, _build_flat_problem, FLAT_PRIORS))


def build_regularized_problem(group: SegmentGroup) -> ScoreProblem:
    return ScoreProblem(group, VirtualItemPrior(group.components))


def _build_flat_problem(group: SegmentGroup) -> ScoreProblem:
    return ScoreProblem(group, NormalPrior(group.components, 0.0))


def _check_maximum_exists(data: TrainingData) -> None:
    causes = [
        f"{pairs.format_names(data.item_labels)} {violation}"
        for violation, pairs in zip(
            VIOLATIONS, data.groups.aggregate(_find_violations), strict=True
        )
        if pairs.count
    ]
    if causes:
        raise DataError(
            f"no maximum-likelihood scores exist: {'; '.join(causes)}. "
            "The default model, CoarsenRank, gives finite scores"
        )


def _find_violations(group: SegmentGroup) -> tuple[NamedPairs, ...]:
    """Ford's condition: no part of a component may be unbeaten by the rest."""
    violations = [~group.statistics.is_beaten, group.statistics.wins == 0, np.zeros(0, bool)]
    if not any(map(np.any, violations)):
        build_graph = partial(ContractedGraph.from_block, connection="strong")
        graph = group.blocks.aggregate(build_graph).contract_all()
        violations[-1] = np.isin(graph.representatives, np.setdiff1d(*graph.edges))
    return tuple(group.select_named_pairs(np.flatnonzero(pairs)) for pairs in violations)
