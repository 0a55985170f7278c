"""What an item adds to the prior mean in every segment: its attributes, and its random effect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from coarsenrank.inputs.catalogue import CategoricalColumn, NumericColumn
from coarsenrank.models.base import Effect
from coarsenrank.models.estimation import build_effect
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.optimization.coefficients import NO_TERM, CoefficientBlock, EffectPrior
from coarsenrank.preprocessing.training_data import TrainingData

ITEM = "item"
# Of a slope per standard deviation; and where the estimate of a random effect's starts.
SLOPE_DEVIATION, INITIAL_LEVEL_DEVIATION = 0.5, 0.3
MAX_REPORTED_LEVELS = 1000


@dataclass(frozen=True)
class NumericAttribute:
    """A fixed effect. `by_row` is the standardized value of each row of the catalogue."""

    block: CoefficientBlock
    by_row: Floats
    scale: float

    levels = None

    @classmethod
    def from_values(cls, attribute: NumericColumn, rows: Ints) -> NumericAttribute:
        """A null is the mean. A value beyond those of the log's items counts as the nearest."""
        values = attribute.values[rows]
        scale = float(np.nanstd(values))
        clipped = attribute.values.clip(np.nanmin(values), np.nanmax(values))
        by_row = np.nan_to_num((clipped - np.nanmean(values)) / scale)
        block = CoefficientBlock(attribute.name, 1, SLOPE_DEVIATION, by_row[rows, None])
        return cls(block, by_row, scale)

    def predict_rows(
        self, coefficients: Floats, variances: Floats, deviation: float
    ) -> tuple[Floats, Floats]:
        """Return the effect of each row of the catalogue, and its variance."""
        return coefficients * self.by_row, variances * self.by_row**2

    def list_effects(self, coefficients: Floats, variances: Floats) -> Iterator[Effect]:
        label = self.block.name, None
        yield build_effect(label, coefficients[0] / self.scale, variances[0] / self.scale**2)


class LevelMemberships(Grouping):
    """Groups the (item, level) pairs of a design by level. `items` has each pair's item."""

    def __init__(self, design: sparse.csr_matrix) -> None:
        super().__init__(design.indices)
        self.items = np.repeat(np.arange(design.shape[0]), design.getnnz(axis=1))


@dataclass(frozen=True)
class CategoricalAttribute:
    """A random effect. An item has the sum of the effects of its levels.

    Attributes:
        levels: of the log's items.
        by_row: the levels of each catalogue row, of those that an item of the log has.
        unseen_counts: the number of each catalogue row's other levels.
    """

    block: CoefficientBlock
    levels: LevelMemberships
    by_row: sparse.csr_matrix
    unseen_counts: Ints
    labels: list[str | None]

    @classmethod
    def from_values(cls, attribute: CategoricalColumn, rows: Ints) -> CategoricalAttribute:
        """A null is a level too. Levels are in order of their labels."""
        labels = np.array(["", *attribute.labels], object)
        is_null = sparse.csr_matrix(attribute.memberships.getnnz(axis=1)[:, None] == 0)
        memberships = sparse.hstack([is_null, attribute.memberships], "csr", float)
        used = np.flatnonzero(memberships[rows].getnnz(axis=0))
        used = used[np.argsort(labels[used])]
        by_row = memberships[:, used]
        return cls(
            _build_random_effect(attribute.name, used.size, design := by_row[rows]),
            LevelMemberships(design),
            by_row,
            memberships.getnnz(axis=1) - by_row.getnnz(axis=1),
            [label or None for label in labels[used]],
        )

    def predict_rows(
        self, coefficients: Floats, variances: Floats, deviation: float
    ) -> tuple[Floats, Floats]:
        unseen_variances = self.unseen_counts * deviation**2
        return self.by_row @ coefficients, self.by_row @ variances + unseen_variances

    def list_effects(self, coefficients: Floats, variances: Floats) -> Iterator[Effect]:
        for code in np.sort(np.argsort(-self.levels.sizes, kind="stable")[:MAX_REPORTED_LEVELS]):
            label = self.block.name, self.labels[code]
            yield build_effect(label, coefficients[code], variances[code])


ItemAttribute = NumericAttribute | CategoricalAttribute


def build_attributes(data: TrainingData) -> list[ItemAttribute]:
    """One that is the same for all the log's items is left out."""
    if (catalogue := data.catalogue) is None:
        return []
    return [
        NumericAttribute.from_values(one, catalogue.rows)
        if isinstance(one, NumericColumn)
        else CategoricalAttribute.from_values(one, catalogue.rows)
        for one in catalogue.items.attributes
        if one.has_variation(catalogue.rows)
    ]


def build_item_prior(data: TrainingData, attributes: list[ItemAttribute]) -> EffectPrior:
    """The attributes' blocks, then with several segments the items' random effect."""
    blocks, item_count = [attribute.block for attribute in attributes], len(data.item_labels)
    if data.has_segments:
        blocks.append(_build_random_effect(ITEM, item_count, None))
    return EffectPrior.from_blocks(item_count, blocks) if blocks else NO_TERM


def _build_random_effect(name: str, size: int, design: object) -> CoefficientBlock:
    centering = Grouping(np.zeros(size, np.intp))
    return CoefficientBlock(name, size, INITIAL_LEVEL_DEVIATION, design, centering=centering)
