"""The effect of the distance to the end of a list.

A lazy-loading tracker logs only the rows that were scrolled to, and a user who clicks stops
scrolling. So clicks lie near the end of their lists, which would pass for an advantage of deep
positions. The list's length follows from the click, so predictions leave this term out.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.models.terms.base import FixedEffectCoefficients, ReportedLevels, Term, TermPriors
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.training_data import TrainingData

LIST_END = "distance to the list's end"
# From this distance on the effect is 0. It is more than a row of a grid.
MAX_DISTANCE = 8


class ListEndDesign(DesignBlock):
    compares_lists = False  # it depends on the click

    def get_codes(self, batch: ListBatch) -> Ints | None:
        if (codes := batch.position_codes) is None:
            return None
        return np.minimum(codes.max(axis=0) - codes, MAX_DISTANCE)


class ListEndTerm(Term):
    def list_levels(self) -> ReportedLevels:
        labels = [(LIST_END, distance) for distance in range(MAX_DISTANCE)]
        return ReportedLevels(labels, sparse.eye(MAX_DISTANCE, self.design.size))

    def export_coefficients(
        self, known: FixedEffectCoefficients, effects: Floats
    ) -> FixedEffectCoefficients:
        return known


def build_list_end_terms(data: TrainingData, priors: TermPriors) -> Iterator[Term]:
    """The prior is a random walk. It narrows to 0 as the lists' lengths become equal.

    With one length the distance is only another name for the position.
    """
    lengths = data.positions.lengths
    if not priors.list_end_deviation or np.count_nonzero(lengths) < 2:
        return
    diversity = max(1 - float(((lengths / lengths.sum()) ** 2).sum()), 1e-3)
    steps = np.tri(MAX_DISTANCE, MAX_DISTANCE + 1).T
    block = CoefficientBlock(
        LIST_END, MAX_DISTANCE, priors.list_end_deviation * diversity**2, steps
    )
    yield ListEndTerm(
        ListEndDesign(MAX_DISTANCE + 1), EffectPrior.from_blocks(MAX_DISTANCE + 1, [block])
    )
