"""Formats the fitted effects of controls, features, attributes, age and the funnel."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from coarsenrank.models.mixed_model.item_effects import MAX_REPORTED_LEVELS
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.report import effect_wording
from coarsenrank.results.report.formatting import MAX_NAME_LENGTH, truncate_text

# The page holds MAX_LEVELS of a category's levels, and initially shows EXPANDED_LEVELS of them.
MAX_LEVELS, EXPANDED_LEVELS = 200, 6
# An age curve with a smaller range changes few ranks, and is not shown.
MIN_AGE_EFFECT_RANGE = 0.1
_DAYS_PER_UNIT = {"y": 365.25, "d": 1, "h": 1 / 24, "min": 1 / 1440, "s": 1 / 86_400}


@dataclass(frozen=True)
class EffectRow:
    """The parts of "10% dearer: 12% lower odds". `note` defines the `subject`, or is empty."""

    subject: str
    change: str
    interval: str
    note: str = ""

    @classmethod
    def from_log_odds(cls, subject: str, values: np.ndarray, note: str = "") -> EffectRow:
        """`values` are the effect and the ends of its interval."""
        change = effect_wording.format_odds_change(values[0])
        return cls(subject, change, effect_wording.format_odds_interval(*values[1:]), note)


@dataclass(frozen=True)
class TermEffects:
    """One column's effects. A numeric column has a single row.

    Attributes:
        baseline: what a category's levels are compared with. None for a numeric column.
        rows, collapsed_rows: the largest effects in either direction, and the next largest.
        omission: a sentence on the levels that are in neither, or "".
    """

    name: str
    rows: list[EffectRow]
    baseline: str | None = None
    collapsed_rows: tuple[EffectRow, ...] = ()
    omission: str = ""


class CovariateEffects(NamedTuple):
    controls: list[TermEffects]
    features: list[TermEffects]
    attributes: list[TermEffects]


def list_covariate_effects(ranking: FitResult) -> CovariateEffects:
    """Group `ranking.effects` by column.

    Terms of different kinds may share a name, so each takes its own rows: a control the first, an
    attribute the last, and a feature the last of the others.
    """
    slopes, categories = ranking.coefficients.slopes, ranking.coefficients.categories
    flags, remaining = ranking.summary.reading.get("flags", ()), ranking.effects

    def take_rows(name: str, row_count: int | None = None) -> pd.DataFrame:
        """Remove the term's first `row_count` rows, by default its last run of adjacent rows."""
        nonlocal remaining
        rows = remaining[remaining["term"] == name]
        run_codes = rows.index.to_numpy() - np.arange(len(rows))
        rows = rows[:row_count] if row_count else rows[run_codes == run_codes.max(initial=0)]
        remaining = remaining.drop(index=rows.index)
        return rows

    def format_terms(names: Iterable[str]) -> list[TermEffects]:
        return [
            _format_levels(name, rows) if len(rows) > 1 else _format_slope(name, rows, flags)
            for name in names
            if len(rows := take_rows(name))  # a column that never varied has no rows
        ]

    controls = [
        _format_slope(name, take_rows(name, 1), flags, mean) for name, (mean, _) in slopes.items()
    ] + [_format_levels(name, take_rows(name, len(levels))) for name, levels in categories.items()]
    attributes = format_terms(ranking.summary.reading.get("attributes", ()))
    features = format_terms(ranking.summary.layout.get("features") or ())
    return CovariateEffects(controls, features, attributes)


def build_age_table(ranking: FitResult) -> pd.DataFrame:
    """Return each age bin's start, as `position`, and its `effect` relative to the maximum.

    The table is empty if the effects' range is at most `MIN_AGE_EFFECT_RANGE`.
    """
    coefficients = ranking.coefficients
    bins = range(
        len(coefficients.ages)
        if coefficients.ages and np.ptp(coefficients.age_effects) > MIN_AGE_EFFECT_RANGE
        else 0
    )
    starts = [
        _format_duration(coefficients.ages[index] / math.sqrt(2) / 86_400) if index else "new"
        for index in bins
    ]
    effects = np.array(coefficients.age_effects[: len(bins)])
    return pd.DataFrame({"position": starts, "effect": effects - effects.max(initial=-np.inf)})


def format_effect_lines(ranking: FitResult) -> Iterator[str]:
    """Yield the terminal summary's lines on controls, age and the funnel."""
    outcome = effect_wording.describe_outcome(ranking.summary)
    covariates = []
    for term in list_covariate_effects(ranking).controls:
        if term.baseline is None:
            [row] = term.rows
            step = row.subject if row.note else row.subject.removeprefix(term.name).lstrip(", ")
            covariates.append(f"{term.name} ({step}: {row.change} odds of {outcome})")
        else:
            covariates.append(term.name)
    if covariates:
        yield f"Held equal: {', '.join(covariates)}."
    if len(curve := build_age_table(ranking)):
        best, worst = curve.loc[[curve["effect"].idxmax(), curve["effect"].idxmin()]].to_numpy()
        yield f"Age: the odds run from 100% ({best[0]}) to {math.exp(worst[1]):.0%} ({worst[0]})."
    if funnel := list(ranking.summary.details.get("funnel", ())):
        yield f"Ranked by {funnel[-1]} per impression; click_score is by {funnel[0]} alone."


def _format_slope(
    name: str, rows: pd.DataFrame, flags: Collection[str], mean: float | None = None
) -> TermEffects:
    [values] = rows[["effect", "effect_low", "effect_high"]].to_numpy(float)
    step = effect_wording.choose_step(name, np.fmax.reduce(np.abs(values)), mean, name in flags)
    return TermEffects(name, [EffectRow.from_log_odds(step.text, step.size * values, step.note)])


def _format_levels(name: str, rows: pd.DataFrame) -> TermEffects:
    """A control's effects are relative to a level of effect 0. An attribute's are centered."""

    def format_level(level: object) -> str:
        return "(none)" if pd.isna(level) else truncate_text(str(level), MAX_NAME_LENGTH)

    def format_rows(subset: pd.DataFrame) -> Iterator[EffectRow]:
        for _, level, *values in subset.sort_values("effect", ascending=False).to_numpy():
            yield EffectRow.from_log_odds(format_level(level), np.array(values))

    baseline, scope = "the average", ""
    if (is_baseline := rows["effect"] == 0).sum() == 1:
        baseline, rows = format_level(rows["level"][is_baseline].iloc[0]), rows[~is_baseline]
    elif len(rows) == MAX_REPORTED_LEVELS:
        scope = " most common"
    largest = rows.loc[rows["effect"].abs().nlargest(MAX_LEVELS).index]
    omission = (
        f"These are the {MAX_LEVELS} largest effects of the {len(rows):,}{scope} values."
        if len(rows) > MAX_LEVELS
        else ""
    )
    expanded, collapsed = largest[:EXPANDED_LEVELS], largest[EXPANDED_LEVELS:]
    return TermEffects(
        name, list(format_rows(expanded)), baseline, tuple(format_rows(collapsed)), omission
    )


def _format_duration(days: float) -> str:
    unit = next((name for name, size in _DAYS_PER_UNIT.items() if days > 0.99 * size), "s")
    return f"{days / _DAYS_PER_UNIT[unit]:.{3 if days / _DAYS_PER_UNIT[unit] > 99 else 2}g} {unit}"
