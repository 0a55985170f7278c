"""Krylov methods for a symmetric matrix that is known only by its products with columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coarsenrank.numerics.arrays import TINY, Floats, dot

Operator = Callable[[Floats], Floats]

# An eigenvalue a of a matrix with a unit diagonal is resolved in about this many steps over √a.
STEPS_PER_ROOT = 4.0
BREAKDOWN = 1e-7


class LanczosDecomposition(NamedTuple):
    """The Ritz values and vectors of a matrix, from each of some probe vectors.

    Attributes:
        values: (probe_count, step_count).
        vectors: (probe_count, step_count, step_count), as columns, within `basis`.
        norms: of the probes.
    """

    values: Floats
    vectors: Floats
    norms: Floats
    basis: list[Floats]

    @property
    def quadrature_weights(self) -> Floats:
        """How much of each probe's squared norm lies at each Ritz value."""
        return (self.vectors[:, 0] * self.norms[:, None]) ** 2

    def apply_function(self, results: Floats) -> Floats:
        """Return f(matrix) @ probes, given f(`values`)."""
        weights = np.einsum("pij,pj->ip", self.vectors, results * self.vectors[:, 0]) * self.norms
        product = np.zeros(self.basis[0].shape)
        for vector, weight in zip(self.basis, weights, strict=True):
            product += vector * weight
        return product / np.sqrt(len(product))


def solve_conjugate_gradients(
    matmat: Operator, right_sides: Floats, tolerance: float, max_steps: int
) -> Floats:
    """Solve for each column until its residual's norm has shrunk by the factor `tolerance`."""
    solution, residual, direction = np.zeros_like(right_sides), right_sides.copy(), right_sides
    squares = dot(residual, residual)
    targets = np.maximum(tolerance**2 * squares, TINY)
    for _ in range(max_steps):
        if not (is_active := squares > targets).any():
            break
        product = matmat(direction)
        curvature = dot(direction, product)
        is_active &= curvature > 0
        step_size = np.divide(squares, curvature, out=np.zeros_like(squares), where=is_active)
        solution += step_size * direction
        residual -= step_size * product
        squares, previous = dot(residual, residual) * is_active, squares
        direction = residual + squares / previous.clip(min=TINY) * direction
    return solution


def run_lanczos(
    matmat: Operator, probes: Floats, max_steps: int, keep_basis: bool
) -> LanczosDecomposition:
    """It stops once the least eigenvalue that it has found is resolved."""
    norms = _compute_norms(probes)
    vector, previous, subdiagonal = probes / norms, np.zeros_like(probes), np.zeros_like(norms)
    tridiagonal = np.zeros((probes.shape[1], max_steps + 1, max_steps + 1))
    basis, required_steps = [], STEPS_PER_ROOT
    for step in range(max_steps):
        if keep_basis:
            # Three digits are plenty beside a probe's noise. Scaled, the values are near 1.
            basis.append((vector * np.sqrt(len(vector))).astype(np.float16))
        residual = matmat(vector) - subdiagonal * previous
        tridiagonal[:, step, step] = diagonal = dot(residual, vector)
        residual -= diagonal * vector
        subdiagonal = _compute_norms(residual)
        tridiagonal[:, step + 1, step] = subdiagonal * (subdiagonal > BREAKDOWN)
        residual *= (subdiagonal > BREAKDOWN) / subdiagonal
        previous, vector = vector, residual
        is_last = step + 1 == max_steps or not (subdiagonal > BREAKDOWN).any()
        if is_last or step + 1 >= required_steps:
            values, vectors = np.linalg.eigh(tridiagonal[:, : step + 1, : step + 1])
            values = np.where(np.abs(vectors[:, 0]) > BREAKDOWN, values, 1)
            required_steps = min(2 * step, STEPS_PER_ROOT / np.sqrt(max(values.min(), TINY)))
            if is_last or step + 1 >= required_steps:
                break
    return LanczosDecomposition(values, vectors, norms, basis)


def _compute_norms(columns: Floats) -> Floats:
    return np.sqrt(dot(columns, columns)).clip(min=TINY)
