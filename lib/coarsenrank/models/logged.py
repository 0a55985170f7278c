"""Orders that the log already holds: the site's, and any score of the user's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from coarsenrank.errors import DataError
from coarsenrank.likelihood.lists import NO_POSITION, ListBatch
from coarsenrank.models.base import Estimate, GroupScores, Model
from coarsenrank.numerics.arrays import Floats
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

ValueReader = Callable[[ListBatch], Floats]


@dataclass(frozen=True)
class LoggedModel(Model):
    """A pair's score is its mean over its impressions. A held-out list is scored by its values."""

    scores_all_displayed: ClassVar[bool] = True

    @abstractmethod
    def build_reader(self, data: TrainingData) -> ValueReader:
        """Return what gives each entry its number: higher is better, and NaN unknown."""

    def fit(self, data: TrainingData) -> Estimate:
        groups = data.groups.map(partial(_score_by_mean, self.build_reader(data)))
        if not groups.aggregate(lambda scored: int(np.isfinite(scored.scores).sum())):
            raise DataError(f"no row has a number for {self.get_kind()} to rank by")
        return Estimate(groups, details={"logit_scale": None})


@dataclass(frozen=True)
class LoggedOrder(LoggedModel):
    """The site's order: minus the position."""

    def build_reader(self, data: TrainingData) -> ValueReader:
        return _negate_positions


@dataclass(frozen=True)
class ScoreColumn(LoggedModel):
    """A score that was logged with each impression.

    Attributes:
        column: its name. Pairs and votes need two, one for each side.
    """

    column: str | tuple[str, ...]

    @property
    def requirements(self) -> DataRequirements:
        names = (self.column,) if isinstance(self.column, str) else tuple(self.column)
        return DataRequirements(values=(names,))

    def build_reader(self, data: TrainingData) -> ValueReader:
        return partial(_get_values, data.value_names.index(self.requirements.values[0]))


def _negate_positions(batch: ListBatch) -> Floats:
    if batch.position_codes is None:
        return np.full(batch.items.shape, np.nan)
    return np.where(batch.position_codes == NO_POSITION, np.nan, 1.0 - batch.position_codes)


def _get_values(index: int, batch: ListBatch) -> Floats:
    return np.asarray(batch.values)[index]


def _score_by_mean(read_values: ValueReader, group: SegmentGroup) -> GroupScores:
    def weight_values(batch: ListBatch) -> tuple[Floats, Floats]:
        is_known = np.isfinite(values := read_values(batch))
        return np.where(is_known, values, 0) * batch.weights, is_known * batch.weights

    sums = group.aggregate_all_lists(lambda block: block.sum_by_pair(2, weight_values))
    totals, weights = sums.to_array()
    means = np.divide(totals, weights, out=np.full(totals.size, -np.inf), where=weights > 0)
    return GroupScores(group, means, strengths=np.where(weights > 0, means, np.nan))
