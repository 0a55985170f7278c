"""The data classes of a fit's result, which predictions and reports read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from coarsenrank.errors import ConfigError
from coarsenrank.models.terms.base import FixedEffectCoefficients
from coarsenrank.models.terms.position import POSITION
from coarsenrank.results.distributed_scores import DistributedScores, ScoreTables

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# The status of a catalogue item that has no impressions in the log.
CLICK_LOG_ODDS, COVARIATE_PREFIX = "click_log_odds", "covariate: "
NOT_SHOWN = "not_shown"


@dataclass(frozen=True, kw_only=True)
class Summary(Mapping[str, Any]):
    """Statistics of a fit, as attributes or as a mapping. Every value is JSON-serializable.

    Attributes:
        passes: the number of passes over the encoded log.
        observations: the weighted number of preferences used: the paper's N.
        dropped: row counts by reason. Reasons that end in `_in_array` count array entries.
        engine: "local" or "spark".
        layout, model: in the form of a configuration file.
        reading: the resolved layout: the `columns` of each role, the `ignored` columns and `hints`
            for using them, `total_weight` and `dropped_weight` by reason for a weighted log, the
            row count by role (`evidence`), and the `unmatched_share` of clicks.
        alpha: the coarsening parameter, an upper bound on the effective sample size.
        details: model-specific statistics.
        trace: the objective and the estimated distance to the optimum, by iteration.
        timings: seconds by step.
        cautions: warnings about the data or the fit.
    """

    converged: bool
    passes: int
    observations: float
    rows_read: int
    rows_used: int
    dropped: dict[str, int]
    item_count: int
    segment_count: int
    component_count: int
    engine: str
    layout: dict[str, Any]
    model: dict[str, Any]
    reading: dict[str, Any] = field(default_factory=dict)
    alpha: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    trace: list[dict[str, float]] = field(default_factory=list, repr=False)
    timings: dict[str, float] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclass(frozen=True, eq=False)
class ColdStartTables:
    """The prior predictive distribution of a (segment, item) pair that is not in the log.

    Field and column names are part of the saved file format.

    Attributes:
        segments: by `segment`, the click `score` of an unknown item, the `funnel` term added to it,
            and the mean log position (`usual_place`). A click log adds `click_log_odds`: that a
            list has a click, if its strengths sum to exp(`score`). `covariate: NAME` is the part
            of `score` that a candidate's own value of a feature or control replaces. An unknown
            segment uses the default row, whose `segment` is null, or else the mean of the rows.
        items: by `item`, the item effect shared by segments (`carried`), the `attributes` term and
            its `variance`, the `funnel` term, and the first-seen time (`born`). A column may be
            absent or null.
        placement: the decrease in score per unit of log position above the segment's mean.
        position_offset: added to a position so that the top position is 1.
        variance: of the score, excluding the attributes term. NaN without intervals.
    """

    segments: pd.DataFrame
    items: pd.DataFrame
    placement: float = 0.0
    position_offset: float = 0.0
    variance: float = math.nan

    def compute_default_segment(self) -> dict[str, float]:
        """Return the values of `segments` to use for an unknown segment."""
        values, is_default = self.segments.drop(columns="segment"), self.segments["segment"].isna()
        return (values[is_default] if is_default.any() else values).mean().to_dict()

    def drop_segments(self) -> Self:
        """Return a copy whose `segments` has only the default row."""
        default = {"segment": None, **self.compute_default_segment()}
        return replace(self, segments=pd.DataFrame([default]))


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """The fields of a `Ranking`.

    Attributes:
        table: the scores. If they are on Spark, `contributions` is None and `cold_start.segments`
            has only the default row; their values are columns of the wide table.
        effects: columns term, level, effect, effect_low and effect_high, on the scale of the
            scores.
        cold_start: None if an unseen pair gets a score of 0.
        accounts: columns user, lists, trust and reason, for each down-weighted user. None unless
            `Settings(accounts=True)`.
        coefficients: of the impression-level fixed effects, which `predict` adds to the scores.
        contributions: by segment and item, the additive terms of the score that `explain` shows.
    """

    table: pd.DataFrame | DistributedScores
    effects: pd.DataFrame
    summary: Summary
    cold_start: ColdStartTables | None = None
    accounts: pd.DataFrame | None = None
    coefficients: FixedEffectCoefficients = field(default_factory=FixedEffectCoefficients)
    contributions: pd.DataFrame | None = None

    @property
    def scores(self) -> pd.DataFrame:
        """One row per segment and item, sorted by segment and rank.

        Scores on Spark are collected once and cached. Raises `DataError` if there are more than
        `settings.max_items`; `to_spark` has no limit.
        """
        return self.table.collect()[0] if isinstance(self.table, DistributedScores) else self.table

    @property
    def distributed_scores(self) -> DistributedScores | None:
        """The table that operations must query on Spark. None if the driver has the scores."""
        table = self.table
        return table if isinstance(table, DistributedScores) and not table.is_collected else None

    @property
    def is_segmented(self) -> bool:
        table = self.table
        return isinstance(table, DistributedScores) or bool(table["segment"].iloc[:1].notna().any())

    @property
    def positions(self) -> pd.DataFrame:
        """Each position's log effect, with the top position at 0. Empty without positions."""
        rows = self.effects[self.effects["term"] == POSITION].reset_index(drop=True)
        return pd.DataFrame({"position": rows["level"].astype("int64"), "effect": rows["effect"]})

    @property
    def position_offset(self) -> float:
        """The number to add to a position of the log so that the top position is 1."""
        return 0.0 if self.cold_start is None else self.cold_start.position_offset

    def to_spark(self, spark: SparkSession | None = None) -> DataFrame:
        """Return the scores as an unordered Spark DataFrame of any size.

        In-memory scores are uploaded to `spark`, by default the active session.
        """
        from pyspark.sql import SparkSession

        from coarsenrank.results.spark_scores import upload_scores

        if isinstance(table := self.table, DistributedScores):
            if not (table.is_released and table.is_collected):
                return table.select_scores()
            spark = spark or table.spark
        if (spark := spark or SparkSession.getActiveSession()) is None:
            raise ConfigError("there is no active Spark session; pass one: ranking.to_spark(spark)")
        return upload_scores(spark, self.scores)

    def unpersist(self) -> None:
        """Release the fit's storage on Spark. Only scores that were collected stay usable."""
        if isinstance(self.table, DistributedScores):
            self.table.unpersist()

    def collect(self) -> Self:
        """Return this ranking with all tables in memory, within the row limit of `scores`."""
        if isinstance(self.table, DistributedScores):
            return self.replace_tables(self.table.collect())
        return self

    def replace_tables(self, tables: ScoreTables, is_subset: bool = False) -> Self:
        """Return a copy that holds `tables`, which were read from this ranking's wide table.

        With `is_subset` they lack some segments, so the default cold-start row is kept.
        """
        (scores, contributions, segments), cold_start = tables, self.cold_start
        if cold_start is not None and segments is not None:
            if is_subset:
                # Objects, because a null would turn integer labels into floats.
                labels = pd.Series([*segments["segment"], None], dtype=object)
                values = {
                    name: [*segments[name], default]
                    for name, default in cold_start.compute_default_segment().items()
                }
                segments = pd.DataFrame({"segment": labels, **values})
            cold_start = replace(cold_start, segments=segments)
        return replace(self, table=scores, contributions=contributions, cold_start=cold_start)
