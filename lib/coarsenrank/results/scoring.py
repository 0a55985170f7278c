"""The score and linear predictor of any (segment, item) pair, seen or unseen.

Every prediction uses these formulas. A `Column` is a NumPy array, a Spark expression or a Painless
expression, so they use only `Arithmetic` and the operators + - * /.

    BaseScorer.combine_rows             the fitted score of a seen pair, or else its prior mean
    ImpressionScorer.score_candidates   plus the terms of the candidate's own columns
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from coarsenrank.likelihood.incidence import MAX_LOG
from coarsenrank.likelihood.lists import NO_POSITION
from coarsenrank.models.terms.age import compute_age_effects
from coarsenrank.models.terms.base import FixedEffectCoefficients
from coarsenrank.numerics.arithmetic import NUMPY, Arithmetic, Column
from coarsenrank.numerics.arrays import TINY, Floats
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.fetching import fetch_pairs
from coarsenrank.results.fit_result import (
    CLICK_LOG_ODDS,
    COVARIATE_PREFIX,
    NOT_SHOWN,
    ColdStartTables,
    FitResult,
)
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.uncertainty.ranks import Z_95

BASES = ("segment", "item", "attributes", "prior")
BASIS_SEGMENT, BASIS_ITEM, BASIS_ATTRIBUTES, BASIS_PRIOR = range(len(BASES))
# The site ranked an item that it never showed below the K items that it did show. The mean of
# log(1), ..., log(K) is about log(K) - 1, so that item's log position is at least 1 above the mean.
UNSHOWN_LOG_POSITION_GAP = 1.0

# The values of each candidate's row in a `LookupTable`, by column name.
Row = dict[str, Column]


class CandidateLookup(Protocol):
    def lookup_values(self, table: Any, skip_where: Column = None) -> Row:
        """Left-join `table` on the key columns that it has, and return its other columns.

        `table` is a pandas DataFrame, or a Spark one if the candidates are on Spark. The result is
        undefined where `skip_where` is true.
        """


class BaseScore(NamedTuple):
    """Each candidate's score before impression-level effects.

    Attributes:
        score: at the item's current age. Null for an item of strength 0.
        funnel: the score minus the click score.
        basis: an index into `BASES`.
        mean_log_position, position_slope: the center and the coefficient of the position covariate
            of an unseen pair.
        margin: the half-width of the 95% interval, if it was requested.
        log_position_gap: the log position minus its mean, for a candidate without a position.
        prior_weight: 1 for an unseen pair, whose covariates of the prior mean are the candidate's.
        click_log_odds: the intercept of the incidence factor, if it was requested.
        covariate_effects: by feature and control, the segment's `covariate: NAME`.
    """

    score: Column
    funnel: Column = 0.0
    basis: Column = BASIS_PRIOR
    first_seen_time: Column = np.nan
    mean_log_position: Column = 0.0
    position_slope: Column = 0.0
    margin: Column = np.nan
    log_position_gap: Column = 0.0
    prior_weight: Column = 0.0
    click_log_odds: Column = np.nan
    covariate_effects: Mapping[str, Column] = MappingProxyType({})

    def map_columns(self, function: Callable[[Column], Column]) -> BaseScore:
        effects = {name: function(column) for name, column in self.covariate_effects.items()}
        return BaseScore._make([*map(function, self[:-1]), effects])


class LookupTable(NamedTuple):
    """Numeric parameters, keyed by the column `segment`, `item` or both.

    Attributes:
        rows: a pandas or Spark DataFrame. None if every candidate gets the defaults.
        defaults: by column, the value that replaces a null, a missing row or a missing column.
    """

    rows: Any
    defaults: dict[str, float]

    def join_candidates(
        self, candidates: CandidateLookup, arithmetic: Arithmetic, skip_where: Column = None
    ) -> Row:
        found = {} if self.rows is None else candidates.lookup_values(self.rows, skip_where)
        filled = {
            name: arithmetic.fill_missing(found[name], default)
            for name, default in self.defaults.items()
            if name in found and not np.isnan(default)
        }
        return self.defaults | found | filled


# `rank` marks the pairs that were found, because `score` can be null.
NO_PAIRS = LookupTable(None, {"rank": np.nan, "score": np.nan})


@dataclass(frozen=True)
class BaseScorer:
    """A ranking's parameters by pair, by segment and by item, and the formula that joins them."""

    pairs: LookupTable
    segments: LookupTable
    items: LookupTable
    position_slope: float

    @classmethod
    def from_ranking(cls, ranking: FitResult, include_margins: bool = False) -> BaseScorer:
        """The pairs and segments of a ranking that is on Spark are Spark DataFrames."""
        keys = ["segment", "item"] if ranking.is_segmented else ["item"]
        names = [*keys, "rank", "score", "click_score", *["score_high"] * include_margins]
        if table := ranking.distributed_scores:
            from coarsenrank.results import spark_scores  # imports pyspark

            pairs = table.frame.select(*(name for name in names if name in table.frame.columns))
            segments = spark_scores.select_cold_start_segments(table.frame)
        else:
            ranking = ranking.collect()
            scores, segments = ranking.scores, None
            if (is_shown := scores["status"] != NOT_SHOWN).sum() < len(scores):
                scores = scores[is_shown]
            pairs = pd.DataFrame(
                {name: scores[name] for name in names if name in scores}, copy=False
            )
        return cls.from_tables(
            NO_PAIRS._replace(rows=pairs), ranking.cold_start, ranking.coefficients, segments
        )

    @classmethod
    def from_tables(
        cls,
        pairs: LookupTable,
        cold_start: ColdStartTables | None,
        coefficients: FixedEffectCoefficients,
        spark_segments: Any = None,
    ) -> BaseScorer:
        """`spark_segments`, a Spark DataFrame, replaces `cold_start.segments`."""
        if cold_start is None:
            segments = pd.DataFrame([{"segment": None, "score": 0, "funnel": 0, "usual_place": 0}])
            cold_start, spark_segments = ColdStartTables(segments, pd.DataFrame({"item": []})), None
        return cls(
            pairs,
            _build_segment_table(cold_start, spark_segments),
            _build_item_table(cold_start, coefficients),
            cold_start.placement,
        )

    def combine_rows(self, pair: Row, segment: Row, item: Row, arithmetic: Arithmetic) -> BaseScore:
        """Return the fields that the score depends on. `compute_scores` adds the others."""
        is_scored = arithmetic.is_present(pair["rank"])
        prior_mean = segment["score"] + segment["funnel"] + item["score"]
        prior_weight = arithmetic.where(is_scored, 0.0, 1.0)
        return BaseScore(
            arithmetic.where(is_scored, pair["score"], prior_mean),
            first_seen_time=item["born"],
            mean_log_position=segment["usual_place"],
            position_slope=prior_weight * self.position_slope,
            log_position_gap=segment["log_position_gap"],
            prior_weight=prior_weight,
            covariate_effects={
                name.removeprefix(COVARIATE_PREFIX): column
                for name, column in segment.items()
                if name.startswith(COVARIATE_PREFIX)
            },
        )

    def compute_scores(
        self, candidates: CandidateLookup, arithmetic: Arithmetic, incidence: float | None = None
    ) -> BaseScore:
        """`incidence` is κ, if `click_log_odds` is needed."""
        pair = self.pairs.join_candidates(candidates, arithmetic)
        is_scored = arithmetic.is_present(pair["rank"])
        segment = self.segments.join_candidates(
            candidates, arithmetic, is_scored if incidence is None else None
        )
        # Of the item's values, a seen pair needs only the first-seen time.
        has_ages = self.items.rows is not None and "born" in self.items.rows
        item = self.items.join_candidates(candidates, arithmetic, None if has_ages else is_scored)
        base = self.combine_rows(pair, segment, item, arithmetic)
        if incidence is not None:
            base = base._replace(
                click_log_odds=segment[CLICK_LOG_ODDS] - incidence * segment["score"]
            )
        return base._replace(
            funnel=arithmetic.where(
                is_scored,
                arithmetic.fill_missing(
                    pair["score"] - pair.get("click_score", pair["score"]), 0.0
                ),
                segment["funnel"] + item["funnel"],
            ),
            basis=arithmetic.where(is_scored, BASIS_SEGMENT, item["basis"]),
            margin=arithmetic.where(
                is_scored,
                pair.get("score_high", pair["score"]) - pair["score"],
                Z_95 * item["variance"] ** 0.5,
            ),
        )


def compute_base_scores(
    ranking: FitResult,
    candidates: CandidateLookup,
    arithmetic: Arithmetic,
    include_margins: bool = False,
    incidence: float | None = None,
) -> BaseScore:
    """Return the fitted score of each candidate in the log, and the cold-start score of others."""
    if isinstance(candidates, CandidateKeys):
        ranking = fetch_pairs(ranking, candidates)
    return BaseScorer.from_ranking(ranking, include_margins).compute_scores(
        candidates, arithmetic, incidence
    )


def compute_cold_start_scores(
    cold_start: ColdStartTables,
    coefficients: FixedEffectCoefficients,
    candidates: CandidateLookup,
    arithmetic: Arithmetic,
) -> BaseScore:
    """Return the candidates' prior predictive scores."""
    scorer = BaseScorer.from_tables(NO_PAIRS, cold_start, coefficients)
    return scorer.compute_scores(candidates, arithmetic)


def _build_segment_table(cold_start: ColdStartTables, spark_segments: Any) -> LookupTable:
    rows = None
    if spark_segments is not None:
        rows = spark_segments.selectExpr("*", f"{UNSHOWN_LOG_POSITION_GAP}D AS log_position_gap")
    elif (is_known := cold_start.segments["segment"].notna()).any():
        rows = cold_start.segments[is_known].assign(log_position_gap=UNSHOWN_LOG_POSITION_GAP)
    return LookupTable(rows, cold_start.compute_default_segment() | {"log_position_gap": 0.0})


def _build_item_table(
    cold_start: ColdStartTables, coefficients: FixedEffectCoefficients
) -> LookupTable:
    """Sum each item's terms of the prior mean once, so that a request needs one value per item."""
    defaults = {
        "score": 0.0,
        "funnel": 0.0,
        "basis": BASIS_PRIOR,
        "variance": cold_start.variance,
        "born": np.nan,
    }
    if not len(items := cold_start.items):
        return LookupTable(None, defaults)
    funnel, item_effect, attributes, variance, first_seen_time = (
        items[name].to_numpy(float) if name in items else np.nan
        for name in ("funnel", "carried", "attributes", "variance", "born")
    )
    terms = [funnel, item_effect, attributes]
    if coefficients.ages:
        terms.append(compute_age_effects(coefficients, coefficients.now - first_seen_time))
    basis = np.where(np.isnan(attributes), BASIS_PRIOR, BASIS_ATTRIBUTES)
    columns = {
        "score": sum(NUMPY.fill_missing(term, 0.0) for term in terms),
        "funnel": funnel,
        "basis": np.where(np.isnan(item_effect), basis, BASIS_ITEM),
        "variance": cold_start.variance + variance,
        "born": first_seen_time,
    }
    rows = items[["item"]].assign(
        **{name: values for name, values in columns.items() if np.ndim(values)}
    )
    return LookupTable(rows, defaults)


@dataclass(frozen=True)
class ImpressionScorer:
    """Adds impression-level effects to base scores. It is small enough to broadcast.

    Attributes:
        curves: position effects, of shape (1 + levels of `position_by`, position codes). Row 0 is
            the common curve.
        position_offset: added to a position so that the top position is 1.
        scale: the factor from scores to log odds. None if the model has no probabilities.
    """

    coefficients: FixedEffectCoefficients
    curves: Floats
    position_offset: float
    scale: float | None

    @classmethod
    def from_ranking(cls, ranking: FitResult) -> ImpressionScorer:
        """Effects of positions that are not in the log are interpolated."""
        positions, curves = ranking.positions, np.zeros((1, 1))
        if len(positions):
            all_positions = np.arange(-1, positions["position"].max() + 1)
            effects = [positions["effect"], *ranking.coefficients.curves.values()]
            curves = np.array(
                [np.interp(all_positions, positions["position"], curve) for curve in effects]
            )
            curves[:, NO_POSITION] = 0
        scale = ranking.summary.details.get("logit_scale", 1.0)
        return cls(ranking.coefficients, curves, ranking.position_offset, scale)

    def score_candidates(
        self, base: BaseScore, table: Any, columns: CandidateColumns, position: Column
    ) -> Column:
        """Return the scores with the terms of `columns`, which are read from `table`.

        `table` is an `Arithmetic` with `read_numbers`, `encode_category`, `read_times` and
        `compute_first_times`. `position` may be None.
        """
        coefficients, time, first_time = self.coefficients, None, None
        if columns.time is not None:
            time = table.read_times(columns.time, coefficients.now)
            first_time = table.compute_first_times(time, base.first_seen_time)
        score = self.compute_scores(base, table, position, time, first_time)
        for name, column in columns.controls.items():
            if name in coefficients.categories:
                codes = table.encode_category(column, self._level_codes[name])
                score = score + self.compute_level_effects(name, codes, table)
            else:
                score = score + self.compute_slope_effects(
                    name, table.read_numbers(column), base, table
                )
        return score

    def compute_scores(
        self,
        base: BaseScore,
        arithmetic: Arithmetic,
        position: Column,
        time: Column,
        first_time: Column,
    ) -> Column:
        """Return the scores at `time`, without the position effect.

        For an unseen pair, `position` enters as a covariate of the prior mean. `first_time`
        replaces a missing first-seen time. `position`, `time` and `first_time` may be None.
        """
        gap, coefficients = base.log_position_gap, self.coefficients
        if position is not None:
            position = arithmetic.clip(position + self.position_offset, 1, np.inf)
            gap = arithmetic.fill_missing(arithmetic.log(position) - base.mean_log_position, gap)
        score = base.score - base.position_slope * gap
        if coefficients.placement_curvature:
            excess = arithmetic.clip(gap, 0, np.inf)
            score = score - base.prior_weight * coefficients.placement_curvature * excess * excess
        if time is not None:
            age = time - arithmetic.fill_missing(base.first_seen_time, first_time)
            impression_effect = compute_age_effects(coefficients, age, arithmetic)
            current_effect = compute_age_effects(
                coefficients, coefficients.now - base.first_seen_time, arithmetic
            )
            score = score + arithmetic.fill_missing(
                impression_effect - arithmetic.fill_missing(current_effect, 0.0), 0.0
            )
        return score

    def compute_slope_effects(
        self, name: str, values: Column, base: BaseScore, arithmetic: Arithmetic
    ) -> Column:
        """Of a numeric control or a feature. An unseen pair's value stands for its mean."""
        coefficients, slope, replaced = self.coefficients, 0.0, 0.0
        if name in coefficients.slopes:
            mean, slope = coefficients.slopes[name]
        if name in coefficients.prior_slopes:
            mean, prior_slope = coefficients.prior_slopes[name]
            slope = slope + prior_slope * base.prior_weight
            replaced = base.prior_weight * base.covariate_effects[name]
        return arithmetic.fill_missing(slope * (values - mean) - replaced, 0.0)

    def compute_level_effects(self, name: str, codes: Column, arithmetic: Arithmetic) -> Column:
        """`codes` index the levels of the category `name`. A null code has an effect of 0."""
        effects = arithmetic.interpolate_table(self._level_effects[name], codes)
        return arithmetic.fill_missing(effects, 0.0)

    def compute_linear_predictors(
        self, click_scores: Column, arithmetic: Arithmetic, position: Column, curve_codes: Column
    ) -> Column:
        """Return the log odds of a click. `curve_codes` index the levels of `position_by`."""
        predictors, code_count = (self.scale or 1) * click_scores, self.curves.shape[1]
        if position is None:
            return predictors
        rows = 0 if curve_codes is None else arithmetic.fill_missing(curve_codes + 1, 0)
        position_codes = arithmetic.clip(position + 1, 0, code_count - 1)
        return predictors + arithmetic.fill_missing(
            arithmetic.interpolate_table(self.curves.ravel(), rows * code_count + position_codes),
            0.0,
        )

    def compute_click_probabilities(
        self, base: BaseScore, predictors: Column, probabilities: Column, arithmetic: Arithmetic
    ) -> Column:
        """Return the absolute probabilities, from the `probabilities` of winning one choice."""
        inclusive_values = predictors - arithmetic.log(arithmetic.clip(probabilities, TINY, 1))
        log_odds = base.click_log_odds + self.coefficients.incidence * inclusive_values
        given_click = 1 - (1 - probabilities) ** self.coefficients.clicks_per_list
        return given_click / (1 + math.e ** arithmetic.clip(-log_odds, -MAX_LOG, MAX_LOG))

    @cached_property
    def _level_codes(self) -> dict[str, dict[str, int]]:
        return {
            name: {label: code for code, label in enumerate(levels)}
            for name, levels in self.coefficients.categories.items()
        }

    @cached_property
    def _level_effects(self) -> dict[str, Floats]:
        return {
            name: np.array(list(levels.values()))
            for name, levels in self.coefficients.categories.items()
        }
