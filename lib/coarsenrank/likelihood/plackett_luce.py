"""The Plackett-Luce log likelihood and its derivatives.

A list is a sequence of stages. At each, the winner is drawn from the remaining items with
probability λ/η, where λ = exp(linear predictor) and η is the sum of the remaining λ. A tier of t
tied items is one stage with t winners (Breslow).

With W the stages that an item won and S = Σ 1/η over the stages that it was in (the E-step's
expected auxiliary variables), the gradient in log λ is W − λS. That difference is returned rather
than S, because it can be computed without cancellation.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.likelihood.incidence import IncidenceProfile
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats

# Strengths stay within this many log units of their list's maximum, so that 1/η² is finite.
MAX_LOG_RATIO = 300.0


class ListDerivatives(NamedTuple):
    """For one unit of weight of each list, in the linear predictors of its entries."""

    log_likelihood: Floats  # (list_count,)
    gradient: Floats  # (length, list_count)
    information: Floats  # (length, list_count): the diagonal of the negative Hessian


class LikelihoodSums(NamedTuple):
    """Weighted sums of `ListDerivatives`. Each array has two rows: gradient and information.

    Attributes:
        by_pair: (2, pair_count); a `ScatterAddAccumulator` until the aggregation ends.
        by_effect: (2, effect_count).
        incidence: the incidence factor's share of those, if they include it.
    """

    log_likelihood: float
    by_pair: Any
    by_effect: Floats
    incidence: IncidenceProfile | None = None

    def add_incidence(self, incidence: IncidenceProfile) -> LikelihoodSums:
        by_pair = self.by_pair + incidence.by_pair
        np.abs(by_pair[1], out=by_pair[1])  # it is negative only by error in the intercepts
        value = self.log_likelihood + incidence.log_likelihood
        by_effect = self.by_effect.copy()
        by_effect[0, : incidence.by_effect.size] += incidence.by_effect
        return LikelihoodSums(value, by_pair, by_effect, incidence)


def sum_likelihood(block: Block, scores: Floats, effects: ImpressionEffects) -> LikelihoodSums:
    """Return one block's share of a pass. `scores` has shape (pair_count,)."""
    chunks = iterate_strengths(block, scores, effects)
    derivatives = ((chunk, compute_derivatives(chunk, strengths)) for chunk, strengths in chunks)
    return sum_derivatives(block, effects, derivatives)


def sum_derivatives(
    block: Block, effects: ImpressionEffects, chunks: Iterable[tuple[ListBatch, ListDerivatives]]
) -> LikelihoodSums:
    """Weight the derivatives of a block's chunks in place, and sum them."""
    log_likelihood, by_pair = 0.0, ScatterAddAccumulator(block.size, 2)
    by_block = [ScatterAddAccumulator(design.size, 2) for design in effects.design]
    for chunk, derivatives in chunks:
        if chunk.is_weighted:
            weights = chunk.weights
            for array in derivatives:
                array *= weights
        log_likelihood += float(derivatives.log_likelihood.sum())
        by_pair.add_values(chunk.items, *derivatives[1:])
        for design, sums in zip(effects.design, by_block, strict=True):
            design.accumulate_derivatives(sums, chunk, *derivatives[1:])
    by_effect = np.hstack([np.empty((2, 0)), *(sums.to_array() for sums in by_block)])
    return LikelihoodSums(log_likelihood, block.scatter_sums(by_pair.to_array()), by_effect)


def iterate_predictors(
    block: Block, scores: Floats, effects: ImpressionEffects
) -> Iterator[tuple[ListBatch, Floats]]:
    """Yield each chunk of a block with the linear predictors of its entries."""
    scores = block.gather_values(scores)
    for chunk in block.iterate_chunks():
        yield chunk, effects.compute_offsets(chunk) + scores.take(chunk.items, mode="clip")


def to_strengths(predictors: Floats) -> Floats:
    """Return exp(predictors), with each list scaled by its maximum."""
    gaps = predictors - predictors.max(axis=0)
    return np.exp(np.maximum(gaps, -MAX_LOG_RATIO, out=gaps), out=gaps)


def iterate_strengths(
    block: Block, scores: Floats, effects: ImpressionEffects
) -> Iterator[tuple[ListBatch, Floats]]:
    """Yield each chunk of a block with its entries' λ, up to a factor for each list."""
    values = [block.gather_values(scores)]
    values += [effects.values[span] for _, span in effects.iterate_blocks()]
    has_dense_columns = any(batch.covariates is not None for batch in block.batches)
    if has_dense_columns or not sum(map(np.ptp, values)) < MAX_LOG_RATIO:
        for chunk, predictors in iterate_predictors(block, scores, effects):
            yield chunk, to_strengths(predictors)
        return
    # One scale holds all strengths, so exp is taken by parameter rather than by entry.
    tables = [np.exp(parameters - parameters.max()) for parameters in values]
    for chunk in block.iterate_chunks():
        codes = [chunk.items, *(design.get_codes(chunk) for design in effects.design)]
        factors = (
            table.take(indices, mode="clip")
            for table, indices in zip(tables, codes, strict=True)
            if indices is not None
        )
        yield chunk, reduce(operator.imul, factors)


def sum_remaining_strengths(batch: ListBatch, strengths: Floats) -> Floats:
    """Return η at each of the first `depth` ranks, then the tail's sum: (depth + 1, list_count).

    It sums from the last rank upward, since subtracting winners from a total loses all precision.
    """
    remaining = np.empty((batch.depth + 1, batch.list_count))
    remaining[:-1] = strengths[: batch.depth]
    strengths[batch.depth :].sum(axis=0, out=remaining[-1])
    accumulate_rows(remaining[::-1])
    return remaining


def compute_derivatives(batch: ListBatch, strengths: Floats) -> ListDerivatives:
    depth = batch.depth
    remaining = sum_remaining_strengths(batch, strengths)
    inverse = 1 / remaining[:-1]
    probability = strengths[:depth] * inverse
    complement = remaining[1:] * inverse  # 1 − probability, exact when that is nearly 1

    # First the stage that starts at each item's rank.
    gradient, information = np.empty((2, *strengths.shape))
    gradient[:depth] = complement
    np.multiply(probability, complement, out=information[:depth])
    inverse_sums, square_sums = inverse, inverse * inverse
    if batch.tier_sizes is None:
        log_likelihood = _compute_log_product(probability)
    else:
        winners = batch.tier_sizes.astype(np.float64)
        gradient[:depth] = 1 - winners * probability
        information[:depth] *= winners
        stages = winners * np.log(probability) + (1 - winners) * np.log(strengths[:depth])
        log_likelihood = stages.sum(axis=0)
        inverse_sums, square_sums = winners * inverse_sums, winners * square_sums

    # Then the earlier stages, through Σ 1/η and Σ 1/η². The tail is in all of them.
    accumulate_rows(inverse_sums)
    accumulate_rows(square_sums)
    if depth > 1:
        ranked = strengths[1:depth]
        gradient[1:depth] -= ranked * inverse_sums[:-1]
        information[1:depth] += ranked * (inverse_sums[:-1] - ranked * square_sums[:-1])
    tail = strengths[depth:]
    np.multiply(tail, -inverse_sums[-1], out=gradient[depth:])
    np.multiply(tail, inverse_sums[-1] - tail * square_sums[-1], out=information[depth:])

    derivatives = ListDerivatives(log_likelihood, gradient, information)
    if batch.win_share == 1:
        return derivatives
    return ListDerivatives(*(array * batch.win_share for array in derivatives))


def accumulate_rows(rows: Floats) -> Floats:
    """`cumsum` along axis 0, in place. NumPy's is slow on a few long rows."""
    if rows.shape[0] > rows.shape[1] // 16:
        return np.cumsum(rows, axis=0, out=rows)
    for index in range(1, len(rows)):
        rows[index] += rows[index - 1]
    return rows


def _compute_log_product(probabilities: Floats) -> Floats:
    """By column. Logarithms dominate a pass, so a list takes only one unless that underflows."""
    if len(probabilities) == 1:
        return np.log(probabilities[0])
    product = probabilities.prod(axis=0)
    if product.min(initial=1) > TINY:
        return np.log(product)
    return np.log(probabilities).sum(axis=0)
