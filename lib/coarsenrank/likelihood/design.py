"""The impression-level design matrix, as a sequence of blocks.

    linear predictor of an entry = score of its pair + Σ over blocks (design block @ effects)

A block is categorical (one code per entry) or dense (a few columns). Neither the likelihood nor the
optimizer knows any particular block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class DesignBlock:
    """`size` columns of the design matrix. It is broadcast with every pass, so it is small."""

    size: int

    # Whether the incidence factor, which compares lists, includes it.
    compares_lists: ClassVar[bool] = True

    def get_codes(self, batch: ListBatch) -> Ints | None:
        """Return each entry's column, in shape (length, list_count), or None."""
        return None

    def get_columns(self, batch: ListBatch) -> Floats | None:
        """Return dense columns in shape (size, length, list_count), or None.

        Each has a mean square of about 1.
        """
        return None

    def matvec(self, batch: ListBatch, effects: Floats) -> Floats | float:
        if (codes := self.get_codes(batch)) is not None:
            return effects.take(codes, mode="clip")
        if (columns := self.get_columns(batch)) is not None:
            return np.einsum("k,kij->ij", effects, columns)
        return 0.0

    def accumulate_derivatives(
        self, sums: ScatterAddAccumulator, batch: ListBatch, gradient: Floats, information: Floats
    ) -> None:
        """Add the derivatives in the effects, given those in the entries' linear predictors."""
        if (codes := self.get_codes(batch)) is not None:
            sums.add_values(codes, gradient, information)
        elif (columns := self.get_columns(batch)) is not None:
            slopes = np.einsum("kij,ij->k", columns, gradient)
            sums.add_values(np.arange(self.size), slopes, information.sum())


class ImpressionEffects(NamedTuple):
    """The blocks, and their effects end to end."""

    design: Sequence[DesignBlock]
    values: Floats

    def iterate_blocks(self) -> Iterator[tuple[DesignBlock, slice]]:
        start = 0
        for block in self.design:
            yield block, slice(start, start + block.size)
            start += block.size

    def compute_offsets(self, batch: ListBatch) -> Floats:
        """Return each entry's linear predictor, without its score."""
        offsets = np.zeros(batch.items.shape)
        for block, span in self.iterate_blocks():
            offsets += block.matvec(batch, self.values[span])
        return offsets

    def select_for_incidence(self) -> ImpressionEffects:
        """Return the same effects, with no columns for the blocks that it omits."""
        design = [
            block if block.compares_lists else DesignBlock(block.size) for block in self.design
        ]
        return self._replace(design=design)


NO_EFFECTS = ImpressionEffects((), np.empty(0))
