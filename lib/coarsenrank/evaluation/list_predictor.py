"""Scores and linear predictors of a fitted ranking for the encoded lists of a test log."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coarsenrank.likelihood.lists import NO_POSITION, ListBatch
from coarsenrank.numerics.arithmetic import NUMPY
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.results.candidates import find_label_codes
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.results.scoring import BaseScore, ImpressionScorer, compute_base_scores


class ListScores(NamedTuple):
    """Arrays of shape (length, list_count).

    Attributes:
        scores: as `predict` returns them, so by the last funnel stage and without position effects.
        click_scores: the same without the funnel.
        linear_predictors: the log odds of a click, with position effects.
    """

    scores: Floats
    click_scores: Floats
    linear_predictors: Floats


class LogEncoding(NamedTuple):
    """The dictionaries that decode the test log. `origins` are by item, as in `AgeBinner`."""

    item_labels: pa.Array
    covariates: CovariateEncoder | None
    origins: Floats | None

    def decode_pairs(self, group: SegmentGroup) -> pa.Table:
        """Return the `item` and, in a segmented log, the `segment` of each pair of `group`."""
        columns = {"item": self.item_labels.take(group.pairs.items)}
        if (labels := group.pairs.segment_labels) is not None:
            columns["segment"] = labels.take(group.pairs.segments)
        return pa.table(columns)

    def find_curve_codes(self, ranking: FitResult) -> Floats | None:
        """Return, for each `position_by` code, the index of the ranking's position curve."""
        if self.covariates is None or not self.covariates.has_position_by:
            return None
        labels = self.covariates.categories[-1][1]
        return find_label_codes(labels, list(ranking.coefficients.curves))


@dataclass(frozen=True)
class ListPredictor:
    """A ranking re-indexed by the codes of one test group. It is small enough to broadcast.

    Attributes:
        base_scores, origins: by pair of the group.
        numeric_columns: by name, the index, mean and scale of each fitted numeric covariate.
        category_effects: for each categorical covariate's index, the effects by category code.
        curve_codes: from `LogEncoding.find_curve_codes`.
    """

    scorer: ImpressionScorer
    base_scores: BaseScore
    origins: Floats | None
    numeric_columns: dict[str, tuple[int, float, float]]
    category_effects: dict[int, Floats]
    curve_codes: Floats | None

    @classmethod
    def from_ranking(
        cls, ranking: FitResult, encoding: LogEncoding, group: SegmentGroup
    ) -> ListPredictor:
        # Pairs of strength 0 have a NaN score and sort last, so they get their segment's minimum.
        scores = ranking.scores.assign(score=ranking.scores["score"].ffill())
        base = compute_base_scores(
            replace(ranking, table=scores),
            CandidateKeys.from_table(encoding.decode_pairs(group)),
            NUMPY,
        )
        scorer, coefficients = ImpressionScorer.from_ranking(ranking), ranking.coefficients
        numeric_columns, category_effects, origins = {}, {}, None
        if (encoder := encoding.covariates) is not None:
            numeric_columns = {
                column.name: (index, encoder.means[index], encoder.scales[index])
                for index, column in enumerate(encoder.numbers)
                if column.name in coefficients.slopes | coefficients.prior_slopes
            }
            categories = encoder.categories[: len(encoder.categories) - encoder.has_position_by]
            category_effects = {
                index: scorer.compute_level_effects(
                    name, find_label_codes(labels, list(coefficients.categories[name])), NUMPY
                )
                for index, (name, labels) in enumerate(categories)
                if name in coefficients.categories
            }
        if coefficients.ages and encoding.origins is not None:
            origins = encoding.origins[group.pairs.items]
        base = base.map_columns(np.asarray)
        curve_codes = encoding.find_curve_codes(ranking)
        return cls(scorer, base, origins, numeric_columns, category_effects, curve_codes)

    def __call__(self, batch: ListBatch, pairs: Ints) -> ListScores:
        """The logged positions are the site's order, which informs the scores of unseen pairs."""
        base = self.base_scores.map_columns(lambda column: column[pairs] if column.ndim else column)
        positions, codes = read_positions(batch), np.asarray(batch.category_codes)
        times = (None, None) if self.origins is None else (batch.times, self.origins[pairs])
        scores = self.scorer.compute_scores(base, NUMPY, positions, *times)
        covariates = np.asarray(batch.uncenter_covariates().covariates)
        for name, (index, mean, scale) in self.numeric_columns.items():
            values = mean + scale * covariates[index]
            scores = scores + self.scorer.compute_slope_effects(name, values, base, NUMPY)
        for index, effects in self.category_effects.items():
            scores = scores + effects[codes[index]]
        curve_codes = None if self.curve_codes is None else self.curve_codes[codes[-1]]
        click_scores = scores - base.funnel
        predictors = self.scorer.compute_linear_predictors(
            click_scores, NUMPY, positions, curve_codes
        )
        return ListScores(scores, click_scores, predictors)


def read_positions(batch: ListBatch) -> Floats | None:
    """Return each entry's position, or NaN."""
    if batch.position_codes is None:
        return None
    return np.where(batch.position_codes == NO_POSITION, np.nan, batch.position_codes - 1.0)
