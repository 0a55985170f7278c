"""The shared effects as linear functions of coefficients with independent normal priors.

    effects of a term = offsets + Σ over its blocks (design @ coefficients)

For example, position effects are a slope on log position plus a deviation for each position, and
item effects are attribute effects plus a random effect for each item. Executors see only the
effects. The coefficients stay on the driver.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from coarsenrank.likelihood.design import DesignBlock, ImpressionEffects
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.optimization.score_problem import SharedEffects


@dataclass(frozen=True)
class CoefficientBlock:
    """Coefficients that are N(`mean`, `standard_deviation`²): a fixed or a random effect.

    Attributes:
        design: dense or sparse, of shape (fitted effect count, `size`). None is the identity.
        centering: the likelihood cannot see the mean of any of these groups, so it is kept at 0.
        lower_bound: only for a block of size 1.
        initial: where the optimizer starts; `mean` by default.
    """

    name: str
    size: int
    standard_deviation: float
    design: Any = None
    mean: float = 0.0
    centering: Grouping | None = None
    lower_bound: float = -np.inf
    initial: Floats | None = None

    def matvec(self, coefficients: Floats) -> Floats:
        return coefficients if self.design is None else self.design @ coefficients

    def rmatvec(self, values: Floats) -> Floats:
        return values if self.design is None else self.design.T @ values

    def center_values(self, values: Floats) -> Floats:
        return values if self.centering is None else values - self.centering.compute_means(values)


@dataclass(frozen=True)
class EffectPrior:
    """The effects of one term.

    Attributes:
        offsets: by effect; all there is to one that is not fitted.
        fitted: the indices of the effects that `blocks` add to.
        contrasts: by effect, the share of its entries' information that bears on it. Rivals that
            have the same effect tell nothing about it.
    """

    offsets: Floats
    fitted: Ints
    blocks: tuple[CoefficientBlock, ...]
    contrasts: Floats | float = 1.0

    @classmethod
    def from_blocks(cls, size: int, blocks: Sequence[CoefficientBlock]) -> EffectPrior:
        return cls(np.zeros(size), np.arange(size), tuple(blocks))


@dataclass(frozen=True)
class CoefficientModel:
    """All shared effects. Their vector runs over `terms`, and so does that of the coefficients.

    Attributes:
        terms: one for each block of `design`, then the slopes, then the item effects. The last two
            may be empty.
    """

    design: tuple[DesignBlock, ...]
    terms: tuple[EffectPrior, ...]

    @cached_property
    def effect_spans(self) -> list[slice]:
        return _build_spans([term.offsets.size for term in self.terms])

    @cached_property
    def coefficient_spans(self) -> list[slice]:
        """By term."""
        return _build_spans([sum(block.size for block in term.blocks) for term in self.terms])

    @property
    def size(self) -> int:
        return self.coefficient_spans[-1].stop

    @cached_property
    def precisions(self) -> Floats:
        return self._concatenate_blocks(lambda block: block.standard_deviation**-2)

    @cached_property
    def means(self) -> Floats:
        return self._concatenate_blocks(lambda block: block.mean)

    @cached_property
    def lower_bounds(self) -> Floats:
        return self._concatenate_blocks(lambda block: block.lower_bound)

    @property
    def initial(self) -> Floats:
        return self._concatenate_blocks(lambda b: b.mean if b.initial is None else b.initial)

    def iterate_blocks(self) -> Iterator[tuple[int, CoefficientBlock, slice]]:
        """Yield each block with its term's index and its span among the coefficients."""
        start = 0
        for index, term in enumerate(self.terms):
            for block in term.blocks:
                yield index, block, slice(start, start + block.size)
                start += block.size

    def center_coefficients(self, coefficients: Floats) -> Floats:
        centered = coefficients.copy()
        for _, block, span in self.iterate_blocks():
            centered[span] = block.center_values(coefficients[span])
        return centered

    def matvec(self, coefficients: Floats) -> Floats:
        """Return the effects, without their offsets."""
        effects = np.zeros(self.effect_spans[-1].stop)
        for index, block, span in self.iterate_blocks():
            term_effects = effects[self.effect_spans[index]]
            term_effects[self._fitted[index]] += block.matvec(coefficients[span])
        return effects

    def rmatvec(self, by_effect: Floats) -> Floats:
        result = np.zeros(self.size)
        for index, block, span in self.iterate_blocks():
            result[span] = block.rmatvec(by_effect[self.effect_spans[index]][self._fitted[index]])
        return result

    def compute_effects(self, coefficients: Floats) -> SharedEffects:
        effects = self.matvec(coefficients) + np.concatenate([one.offsets for one in self.terms])
        slopes, items = self.effect_spans[-2:]
        return SharedEffects(
            ImpressionEffects(self.design, effects[: slopes.start].copy()),
            effects[slopes].copy(),
            effects[items] if items.stop > items.start else None,
        )

    def with_standard_deviations(self, by_block: dict[int, float]) -> CoefficientModel:
        """`by_block` is keyed by a block's index in `iterate_blocks`."""
        blocks: list[list[CoefficientBlock]] = [[] for _ in self.terms]
        for number, (index, block, _) in enumerate(self.iterate_blocks()):
            deviation = by_block.get(number, block.standard_deviation)
            blocks[index].append(replace(block, standard_deviation=deviation))
        terms = zip(self.terms, blocks, strict=True)
        return replace(self, terms=tuple(replace(term, blocks=tuple(new)) for term, new in terms))

    @cached_property
    def _fitted(self) -> list[Ints | slice]:
        """A slice avoids fancy indexing where a term has millions of effects."""
        return [slice(None) if t.fitted.size == t.offsets.size else t.fitted for t in self.terms]

    def _concatenate_blocks(self, get_value: Any) -> Floats:
        values = np.empty(self.size)
        for _, block, span in self.iterate_blocks():
            values[span] = get_value(block)
        return values


NO_TERM = EffectPrior.from_blocks(0, ())


def _build_spans(sizes: list[int]) -> list[slice]:
    ends = np.cumsum(sizes, dtype=int).tolist()
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
