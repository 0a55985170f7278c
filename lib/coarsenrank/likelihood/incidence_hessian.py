"""The expected negative Hessian of the incidence factor, from the lists with a click.

It is κ² Σ p(1 − p) dd′ over all lists, where d is the derivative of a list's I less its segment's
mean. A list has a click with probability p, so those lists estimate the sum with weights 1 − p.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.hessian import RowBuffer, get_design, project_entries
from coarsenrank.likelihood.incidence import IncidenceFactor, compute_incidence_weights
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.likelihood.plackett_luce import iterate_strengths
from coarsenrank.numerics.arrays import TINY, Floats

# With less than this share of a list's Plackett-Luce information, it is not worth its products.
NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True)
class IncidenceHessian:
    """lists′ lists − means′ means, with the interface of `SparseHessian`.

    Attributes:
        lists: each list's derivative, times the root of its weight.
        means: each segment's mean derivative, times the root of its weight.
    """

    lists: csr_matrix
    means: csr_matrix

    def matmat(self, columns: Floats) -> Floats:
        return self.lists.T @ (self.lists @ columns) - self.means.T @ (self.means @ columns)

    def compute_diagonal(self) -> Floats:
        lists, means = (
            np.bincount(one.indices, one.data**2, one.shape[1]) for one in (self.lists, self.means)
        )
        return (lists - means).clip(min=0)

    def select_leading(self, size: int) -> IncidenceHessian:
        return replace(self, lists=self.lists[:, :size], means=self.means[:, :size])

    def expand_stages(self) -> IncidenceHessian:
        return self


def build_incidence_hessians(
    blocks: Sequence[Block], scores: Floats, effects: ImpressionEffects, factor: IncidenceFactor
) -> list[IncidenceHessian]:
    """Return one Hessian for all the `blocks`, or none if it is negligible."""
    shares = factor.exponent**2 * expit(-factor.log_odds)
    if shares.max() < NEGLIGIBLE_SHARE:
        return []
    rows, effects = RowBuffer(), effects.select_for_incidence()
    roots, segments = [np.empty(0)], [np.empty(0, np.intp)]
    for block in blocks:
        block = block.map_batches(ListBatch.uncenter_covariates)
        for chunk, strengths in iterate_strengths(block, scores, effects):
            segments.append(factor.segments.codes[block.to_group_indices(chunk.items[0])])
            roots.append(np.sqrt(compute_incidence_weights(chunk) * shares[segments[-1]]))
            strengths *= roots[-1] / strengths.sum(axis=0)
            rows.append_rows(project_entries(strengths, *get_design(block, chunk, effects)))
    lists = rows.to_matrix(scores.size + effects.values.size)
    weights, codes = np.concatenate(roots), np.concatenate(segments)
    weights /= np.sqrt(np.bincount(codes, weights**2) + TINY)[codes]
    averaging = csr_matrix((weights, (codes, np.arange(codes.size))), (shares.size, codes.size))
    return [IncidenceHessian(lists, averaging @ lists)]
