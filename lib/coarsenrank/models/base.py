"""What every model is, and what it returns."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from coarsenrank.mappings import TaggedDataclass
from coarsenrank.models.terms.base import FixedEffectCoefficients
from coarsenrank.numerics.arrays import Floats
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

# The prefixes of the names of some contributions to a score.
ATTRIBUTE, OUTCOME, FEATURE, CONTROL_MEAN = "attribute: ", "outcome: ", "feature: ", "mean: "


class Effect(NamedTuple):
    """A fitted parameter other than a score, with its 95% interval if it has one."""

    term: str
    level: Any
    effect: float
    effect_low: float = math.nan
    effect_high: float = math.nan


@dataclass(frozen=True)
class ColdStartPrior:
    """What a model predicts for an item in a segment where it was never displayed.

    Attributes:
        item_effects, item_funnels: by item, what it adds to the click score and to the funnel in
            any segment.
        position_slope: what it loses per unit of log position beyond its segment's mean.
        position_offset: what to add to a position so that the top one is 1.
        variance: of its score around all that; NaN for a model without intervals.
        attributes: what each adds by row of the catalogue, relative to a null.
        attribute_variances: of their sum, by row.
    """

    item_effects: Floats | None = None
    item_funnels: Floats | None = None
    position_slope: float = 0.0
    position_offset: float = 0.0
    variance: float = math.nan
    attributes: dict[str, Floats] = field(default_factory=dict)
    attribute_variances: Floats | float = 0.0


class SegmentColdStart(NamedTuple):
    """By segment: the click score of an unknown item, its funnel, and the mean log position.

    `click_log_odds` are those of any click in a list whose strengths sum to exp(`scores`).
    `covariate_effects` are what the segment's mean of each feature and control adds to `scores`.
    """

    scores: Floats
    funnels: Floats | float = 0.0
    mean_log_positions: Floats | float = 0.0
    click_log_odds: Floats | None = None
    covariate_effects: dict[str, Floats] | None = None


@dataclass(frozen=True)
class GroupScores:
    """A fitted model's results for the pairs of one group.

    Attributes:
        scores: log strengths, not yet centered; −inf for a strength of 0.
        errors: the standard errors of the centered scores.
        strengths: only where their scale has a meaning. Otherwise exp(centered score) is shown.
        click_scores: the scores before a funnel was added to them.
        contributions: named additive parts of the scores. The rest is the pair's random effect.
        downweighted_shares: the share of each pair's traffic that user weights removed.
        conversions: the count of a funnel's last outcome, after user weights and decay.
    """

    group: SegmentGroup
    scores: Floats
    errors: Floats | None = None
    strengths: Floats | None = None
    click_scores: Floats | None = None
    contributions: dict[str, Floats] = field(default_factory=dict)
    downweighted_shares: Floats | None = None
    cold_start: SegmentColdStart | None = None
    conversions: Floats | None = None


@dataclass(frozen=True)
class Estimate:
    """A fitted model.

    Attributes:
        groups: lazy for the local groups, which are scored where they lie.
        cold_start: None if an unseen item is taken for average.
        accounts: the down-weighted users, whose `user` is still the engine's key.
        trace: one record per iteration of the optimizer.
        details: the model's values for the summary. They must be JSON-serializable.
        warnings: what a reader of the ranking should know.
    """

    groups: GroupCollection[GroupScores]
    effects: Sequence[Effect] = ()
    coefficients: FixedEffectCoefficients = field(default_factory=FixedEffectCoefficients)
    cold_start: ColdStartPrior | None = None
    accounts: pd.DataFrame | None = None
    converged: bool = True
    trace: Sequence[dict[str, float]] = ()
    alpha: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Model(TaggedDataclass, ABC):
    """A way to turn preferences into scores."""

    # Whether pairs that were displayed but never compared get a score too.
    scores_all_displayed: ClassVar[bool] = False

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements()

    def check_size(self, entry_count: int) -> None:
        """Refuse an encoded log that is too large for this model, before it is grouped."""

    @abstractmethod
    def fit(self, data: TrainingData) -> Estimate: ...
