"""The likelihood's negative Hessian over some lists, as sparse matrices.

Its parameters are the scores of all pairs, then the impression-level effects. A stage whose entries
have the probabilities p adds diag(p) − pp′ in their linear predictors. Storing p rather than pp′
keeps the cost linear in the length of a list.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.lists import CHUNK_ENTRIES, Block, ListBatch
from coarsenrank.likelihood.plackett_luce import (
    compute_derivatives,
    iterate_strengths,
    sum_remaining_strengths,
)
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats, Ints

# Keeps the difference of the two parts positive where it is all rounding error.
JITTER = 1e-13


@dataclass(frozen=True)
class SparseHessian:
    """diag(diagonal) + cross + cross′ − stages′ stages, of shape (parameter_count,) * 2."""

    diagonal: Floats
    cross: csr_matrix
    stages: csr_matrix

    def matmat(self, columns: Floats) -> Floats:
        product = self.diagonal[:, None] * columns
        if self.stages.nnz:
            product -= self.stages.T @ (self.stages @ columns)
        if self.cross.nnz:
            product += self.cross @ columns
            product += self.cross.T @ columns
        return product

    def compute_diagonal(self) -> Floats:
        """It is exact for the scores, each of which is in a stage at most once."""
        squares = ScatterAddAccumulator(self.diagonal.size)
        for start in range(0, self.stages.nnz, CHUNK_ENTRIES):
            chunk = slice(start, start + CHUNK_ENTRIES)
            squares.add_values(self.stages.indices[chunk], self.stages.data[chunk] ** 2)
        return (self.diagonal - squares.to_array()[0]).clip(min=0)

    def select_leading(self, size: int) -> SparseHessian:
        """Return the block of the first `size` parameters."""
        if size == self.diagonal.size:
            return self
        return SparseHessian(self.diagonal[:size], self.cross[:size, :size], self.stages[:, :size])

    def expand_stages(self) -> SparseHessian:
        """Return the same matrix with stages′ stages multiplied out, for very many columns."""
        cross = self.cross - (self.stages.T @ self.stages).tocsr() / 2
        return SparseHessian(self.diagonal, cross, self.stages[:0])


def build_hessian(
    block: Block, scores: Floats, effects: ImpressionEffects, max_stages: float
) -> SparseHessian:
    """The stages of a list that has more than `max_stages` are approximated by a single one."""
    size = scores.size + effects.values.size
    diagonal, stages = ScatterAddAccumulator(size), RowBuffer()
    cells: list[list[Floats]] = []
    cross = csr_matrix((size, size))
    for chunk, strengths in iterate_strengths(block, scores, effects):
        coded, dense = get_design(block, chunk, effects)
        if chunk.length == 2 and len(coded) == 1 and not dense:
            # One cell for a pair takes half the time and memory of a row of `stages`.
            weights = compute_derivatives(chunk, strengths).information[0] * chunk.weights
            diagonal.add_values(coded[0], weights)
            cells.append([-weights, *coded[0]])
        else:
            weights = np.zeros(strengths.shape)
            for scaled in _iterate_stages(chunk, strengths, max_stages):
                remaining = slice(chunk.length - len(scaled), None)
                weights[remaining] += scaled * scaled.sum(axis=0)
                stages.append_rows(project_entries(scaled, coded, dense))
            for codes in coded:
                diagonal.add_values(codes, weights)
            cells += _compute_cross_cells(weights, coded, dense)
        if sum(values.size for values, *_ in cells) > max(size // 4, 8 * CHUNK_ENTRIES):
            cross, cells = cross + _build_matrix(cells, size), []
    if cells:
        cross = cross + _build_matrix(cells, size) if cross.nnz else _build_matrix(cells, size)
    return SparseHessian(diagonal.to_array()[0] * (1 + JITTER), cross, stages.to_matrix(size))


def get_design(
    block: Block, chunk: ListBatch, effects: ImpressionEffects
) -> tuple[list[Ints], list[tuple[Ints, Floats]]]:
    """Return the entries' parameter in each categorical block, and each dense block's columns."""
    coded, dense = [block.to_group_indices(chunk.items).astype(np.int32, copy=False)], []
    for design, span in effects.iterate_blocks():
        start = block.pair_count + span.start
        if (codes := design.get_codes(chunk)) is not None:
            coded.append(codes.astype(np.int32) + start)
        elif (columns := design.get_columns(chunk)) is not None:
            dense.append((np.arange(start, start + design.size, dtype=np.int32), columns))
    return coded, dense


def project_entries(
    values: Floats, coded: list[Ints], dense: list[tuple[Ints, Floats]]
) -> list[tuple[Ints, Floats]]:
    """Return X′ values by list, for `RowBuffer`. `values` are for the last ranks of each list."""
    ranks = slice(-len(values), None)
    parts = [(codes[ranks], values) for codes in coded]
    for indices, columns in dense:
        sums = np.einsum("kij,ij->kj", columns[:, ranks], values)
        parts.append((np.broadcast_to(indices[:, None], sums.shape), sums))
    return parts


def _compute_cross_cells(
    weights: Floats, coded: list[Ints], dense: list[tuple[Ints, Floats]]
) -> Iterator[list[Floats]]:
    """Yield [values, rows, columns] of X′ diag(weights) X, off its categorical diagonal."""
    yield from ([weights, first, second] for first, second in combinations(coded, 2))
    if not dense:
        return
    indices, columns = (np.concatenate(parts) for parts in zip(*dense, strict=True))
    columns = columns.reshape(indices.size, -1)
    weighted = columns * weights.ravel()
    # Halved, since the matrix is added to its transpose.
    yield [weighted @ columns.T / 2, *np.meshgrid(indices, indices)]
    for codes in coded:
        used, rows = np.unique(codes, return_inverse=True)
        membership = coo_matrix((np.ones(rows.size), (rows.ravel(), np.arange(rows.size))))
        yield [membership @ weighted.T, *np.meshgrid(used, indices, indexing="ij")]


def _build_matrix(cells: list[list[Floats]], size: int) -> csr_matrix:
    values, *indices = (np.concatenate(parts, axis=None) for parts in zip(*cells, strict=True))
    return csr_matrix((values, indices), (size, size))


def _iterate_stages(batch: ListBatch, strengths: Floats, max_stages: float) -> Iterator[Floats]:
    """Yield, for each stage, the remaining items' probabilities times the root of its weight."""
    winners = np.ones((batch.depth, 1)) if batch.tier_sizes is None else batch.tier_sizes
    starts = np.flatnonzero(winners.any(axis=1))
    if batch.length == 2 or starts.size > max(max_stages, 1):
        # One surrogate stage with the list's information. For a pair it is exact.
        shares = compute_derivatives(batch, strengths).information
        shares = shares.clip(min=TINY, out=shares)
        trace = shares.sum(axis=0)
        shares /= trace
        yield shares * np.sqrt(batch.weights * trace / (1 - (shares**2).sum(axis=0)).clip(min=0.5))
        return
    scales = np.sqrt(winners * (batch.weights * batch.win_share))
    scales /= sum_remaining_strengths(batch, strengths)[:-1]
    yield from (strengths[start:] * scales[start] for start in starts)


class RowBuffer:
    """The rows of a CSR matrix. Growing `array` buffers in place avoids a second copy."""

    def __init__(self) -> None:
        self._ends, self._columns, self._values = array("i", [0]), array("i"), array("d")

    def append_rows(self, parts: list[tuple[Ints, Floats]]) -> None:
        """Each part holds some columns of the rows and their values, in shape (width, rows)."""
        columns, values = (np.vstack(arrays).T for arrays in zip(*parts, strict=True))
        ends = self._ends[-1] + columns.shape[1] * np.arange(1, len(columns) + 1, dtype=np.int32)
        buffers: list[array] = [self._ends, self._columns, self._values]
        for buffer, more in zip(buffers, (ends, columns, values), strict=True):
            buffer.frombytes(more.ravel().view(np.uint8).data)

    def to_matrix(self, size: int) -> csr_matrix:
        arrays = tuple(map(np.asarray, (self._values, self._columns, self._ends)))
        return csr_matrix(arrays, (len(self._ends) - 1, size))
