"""The negative Hessian in the coefficients, with all scores profiled out.

Over the effects of the small terms it is the dense Schur complement. Each large term, such as the
item effects, is taken as diagonal in its effects and as independent of the others. Within a term
the priors are exact either way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, cg

from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.optimization.coefficients import CoefficientBlock, CoefficientModel, EffectPrior

# Blocks of a large term with up to this many coefficients are inverted jointly.
MAX_JOINT_SIZE = 500
JITTER = 1e-12
BOUND_SWEEPS = 100
MAX_CG_ITERATIONS = 200


class CoefficientHessian:
    """`schur` runs over the fitted effects of `dense_terms`, and `information` over all effects."""

    def __init__(
        self,
        model: CoefficientModel,
        dense_terms: Sequence[int],
        schur: Floats,
        information: Floats,
    ) -> None:
        self._model, self._dense_terms = model, dense_terms
        self._dense = _DenseTerms([model.terms[index] for index in dense_terms], schur)
        self._dense_indices = _list_indices([model.coefficient_spans[i] for i in dense_terms])
        self._diagonal = {
            index: _DiagonalTerm(term, (information[span] * term.contrasts)[term.fitted])
            for index, (term, span) in enumerate(zip(model.terms, model.effect_spans, strict=True))
            if term.blocks and index not in dense_terms
        }

    def solve_step(self, gradient: Floats, min_step: Floats | None = None) -> Floats:
        """Return the Newton step. Only coefficients of dense terms may have a finite `min_step`."""
        gradient, step = self._model.center_coefficients(gradient), np.zeros(gradient.size)
        dense = self._dense_indices
        step[dense] = self._dense.solve_step(
            gradient[dense], None if min_step is None else min_step[dense]
        )
        for index, term in self._diagonal.items():
            span = self._model.coefficient_spans[index]
            step[span] = term.solve_step(gradient[span])
        return self._model.center_coefficients(step)

    @cached_property
    def dense_covariance(self) -> Floats:
        """Of the fitted effects of the dense terms."""
        return self._dense.design @ self._dense.inverse @ self._dense.design.T

    def compute_effect_covariance(self, index: int) -> Any:
        """Return that of one term's fitted effects: dense, or else sparse and diagonal."""
        if index in self._diagonal:
            return sparse.diags(self._diagonal[index].compute_effect_variances())
        sizes = [self._model.terms[term].fitted.size for term in self._dense_terms]
        start = sum(sizes[: self._dense_terms.index(index)]) if index in self._dense_terms else 0
        span = slice(start, start + self._model.terms[index].fitted.size)
        return self.dense_covariance[span, span]

    def compute_variances(self) -> Floats:
        """By coefficient."""
        variances = np.zeros(self._model.size)
        variances[self._dense_indices] = np.diag(self._dense.inverse)
        for index, term in self._diagonal.items():
            variances[self._model.coefficient_spans[index]] = term.compute_variances()
        return variances


class _DenseTerms:
    def __init__(self, terms: list[EffectPrior], schur: Floats) -> None:
        designs = [np.hstack(list(map(_to_dense_design, term.blocks))) for term in terms]
        self.design = block_diag(*designs) if designs else np.zeros((0, 0))
        matrix, start = self.design.T @ schur @ self.design, 0
        for block in (block for term in terms for block in term.blocks):
            view = matrix[start : start + block.size, start : start + block.size]
            view += np.diag(JITTER * np.abs(np.diag(view)) + block.standard_deviation**-2)
            if block.centering is not None:
                # A weak prior alone would leave these directions to rounding error.
                codes = block.centering.codes
                view += np.diag(view).mean() * (codes[:, None] == codes) / block.size
            start += block.size
        self.inverse = _invert_matrix(matrix)

    def solve_step(self, gradient: Floats, min_step: Floats | None) -> Floats:
        """The bounds are met by coordinate ascent in their Lagrange multipliers."""
        step, multipliers = self.inverse @ gradient, np.zeros(gradient.size)
        if min_step is not None and (step < min_step).any():
            for index in np.tile(np.flatnonzero(np.isfinite(min_step)), BOUND_SWEEPS):
                change = (min_step[index] - step[index]) / self.inverse[index, index]
                change = max(change, -multipliers[index])
                multipliers[index] += change
                step += change * self.inverse[index]
        return step


class _DiagonalTerm:
    """The last block, if it is the identity, is eliminated exactly, however large."""

    def __init__(self, term: EffectPrior, weights: Floats) -> None:
        blocks, self._weights = list(term.blocks), weights
        self._variance = blocks.pop().standard_deviation ** 2 if blocks[-1].design is None else 0.0
        self._shrinkage = 1 / (1 + self._variance * weights)
        self._size = sum(block.size for block in blocks)
        self._design = sparse.csr_matrix((weights.size, 0))
        if blocks:
            design = sparse.hstack([sparse.csr_matrix(block.design) for block in blocks], "csc")
            weighted = sparse.diags(weights * self._shrinkage) @ design
            sizes = [block.size for block in blocks]
            precisions = np.repeat([block.standard_deviation**-2 for block in blocks], sizes)
            self._design = design
            self._inverse_diagonal = 1 / (np.ravel(design.multiply(weighted).sum(0)) + precisions)
            self._joint = np.flatnonzero(np.repeat(sizes, sizes) <= MAX_JOINT_SIZE)
            matrix = (design[:, self._joint].T @ weighted[:, self._joint]).toarray()
            self._inverse = _invert_matrix(matrix + np.diag(precisions[self._joint]))
            self._weighted, self._precisions = weighted, precisions
            # The diagonal overshoots if an item has several levels of one large block.
            self._has_overlaps = any(
                block.size > MAX_JOINT_SIZE and block.design.nnz > weights.size for block in blocks
            )

    def solve_step(self, gradient: Floats) -> Floats:
        step, by_leaf = np.empty(0), gradient[self._size :]
        if self._size:
            reduced = gradient[: self._size]
            if self._variance:
                reduced = reduced - self._design.T @ ((1 - self._shrinkage) * by_leaf)
            solve = self._solve_by_cg if self._has_overlaps else self._precondition_gradient
            step = solve(reduced)
        if not self._variance:
            return step
        by_leaf = by_leaf - self._weights * (self._design @ step) if self._size else by_leaf
        return np.append(step, self._variance * self._shrinkage * by_leaf)

    def _precondition_gradient(self, gradient: Floats) -> Floats:
        step = self._inverse_diagonal * gradient
        step[self._joint] = self._inverse @ gradient[self._joint]
        return step

    def _solve_by_cg(self, gradient: Floats) -> Floats:
        shape, design, weighted = (self._size, self._size), self._design, self._weighted
        hessian = LinearOperator(shape, lambda x: design.T @ (weighted @ x) + self._precisions * x)
        inverse = LinearOperator(shape, self._precondition_gradient)
        return cg(hessian, gradient, M=inverse, atol=0, maxiter=MAX_CG_ITERATIONS)[0]

    def compute_variances(self) -> Floats:
        by_leaf = self._variance * self._shrinkage if self._variance else np.empty(0)
        return np.append(self._compute_leading_variances(), by_leaf)

    def compute_effect_variances(self) -> Floats:
        inherited = self._design.multiply(self._design) @ self._compute_leading_variances()
        return self._shrinkage * (self._variance + self._shrinkage * inherited)

    def _compute_leading_variances(self) -> Floats:
        # Conditional on the other blocks, since only their sum with these is identified.
        return self._inverse_diagonal if self._size else np.empty(0)


def _to_dense_design(block: CoefficientBlock) -> Floats:
    if block.design is None:
        return np.eye(block.size)
    return block.design.toarray() if sparse.issparse(block.design) else block.design


def _invert_matrix(matrix: Floats) -> Floats:
    """Invert a symmetric matrix that is positive definite but for rounding error."""
    scales = 1 / np.sqrt(np.abs(np.diag(matrix)))
    values, vectors = np.linalg.eigh(scales[:, None] * matrix * scales)
    vectors *= scales[:, None]
    return vectors / np.abs(values).clip(min=JITTER / 100) @ vectors.T


def _list_indices(spans: list[slice]) -> Ints:
    return np.concatenate([np.empty(0, np.intp), *(np.arange(s.start, s.stop) for s in spans)])
