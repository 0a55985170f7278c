"""The scales on which scores are shown."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from coarsenrank.errors import ConfigError
from coarsenrank.mappings import format_suggestion

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class DisplayScale:
    """An affine map of the scores, and its number format.

    `example_gap` names a difference on this scale, which is `example_gap_in_scores` in scores.
    """

    label: str
    example_gap: str
    example_gap_in_scores: float
    center: float
    unit: float
    decimals: int

    def convert_score(self, score: Any) -> Any:
        return self.center + self.unit * score

    def describe_units(self, logit_scale: float | None) -> str:
        if logit_scale is None:
            return "Higher is better. This model's scores only put the items in order."
        odds = math.exp(self.example_gap_in_scores * logit_scale)
        return f"A lead of {self.example_gap} means odds of {odds:.2g} to 1."

    def format_value(self, value: float) -> str:
        # Adding zero turns a rounded -0.0 into 0.0.
        rounded = round(value, self.decimals) + 0.0
        return "" if math.isnan(value) else f"{rounded:.{self.decimals}f}"

    def format_difference(self, score_difference: float) -> str:
        return f"{round(self.unit * score_difference, self.decimals) + 0.0:+.{self.decimals}f}"


SCALES = {
    "log": DisplayScale("Score", "1 in score", 1, 0, 1, decimals=2),
    "elo": DisplayScale("Elo", "400 Elo points", math.log(10), 1000, 400 / math.log(10), 0),
}


def get_scale(name: str) -> DisplayScale:
    if name not in SCALES:
        raise ConfigError(f"unknown scale {name!r}; {format_suggestion(name, SCALES)}")
    return SCALES[name]


def add_elo_columns(scores: pd.DataFrame) -> pd.DataFrame:
    """Return `scores` with the columns `elo`, `elo_low` and `elo_high` added."""
    convert = SCALES["elo"].convert_score
    return scores.assign(
        **{f"elo{suffix}": convert(scores[f"score{suffix}"]) for suffix in ("", "_low", "_high")}
    )
