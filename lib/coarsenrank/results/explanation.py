"""Decomposes an item's score into contributions, with a description for non-technical readers."""

from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.values import MISSING
from coarsenrank.results.contributions import decompose_scores
from coarsenrank.results.fetching import fetch_segment
from coarsenrank.results.fit_result import NOT_SHOWN, FitResult
from coarsenrank.results.lookup import find_row
from coarsenrank.results.prediction import find_segment_label, resolve_segment
from coarsenrank.results.report.formatting import (
    describe_weighting,
    escape_unprintable,
    format_count,
    format_percent,
    format_quantity,
    suggest_label,
)
from coarsenrank.results.report.rendering import render_template
from coarsenrank.results.report.terminal import format_table


class Explanation(pd.DataFrame):
    """A table of `part` and `value`, which prints below the sentences in `facts`."""

    _metadata: ClassVar[list[str]] = ["facts"]
    facts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        contributions = [
            *zip(self["part"], self["value"], strict=True),
            ("in all", self["value"].sum()),
        ]
        rows = [(part, f"{round(value, 2) or 0:+.2f}") for part, value in contributions]
        table = format_table(["The score comes from", ""], rows)
        return "\n".join([*map(escape_unprintable, self.facts), "", table])

    def _repr_html_(self) -> str:
        return render_template("explanation.html", text=repr(self))


def explain(ranking: FitResult, item: Any, segment: Any = None) -> Explanation:
    segment = resolve_segment(ranking, segment)
    ranking = fetch_segment(ranking, segment)
    segment = find_segment_label(ranking, segment)
    segment_scores = (
        ranking.scores if segment is None else ranking.scores[ranking.scores["segment"] == segment]
    )
    rows = _find_item(segment_scores, item, segment)
    [parts] = decompose_scores(rows, ranking.contributions)
    explanation, row = Explanation(parts, columns=["part", "value"]), rows.astype(object).iloc[0]
    explanation.facts = tuple(_describe_item(ranking, row, segment_scores))
    return explanation


def _find_item(segment_scores: pd.DataFrame, item: Any, segment: Any) -> pd.DataFrame:
    """Return the row of `item`, matched by id or else by a unique title."""
    if (row := find_row(segment_scores, item=item)) != MISSING:
        return segment_scores.iloc[[row]]
    if (
        "title" in segment_scores
        and len(title_matches := segment_scores[segment_scores["title"] == item]) == 1
    ):
        return title_matches
    location = "" if segment is None else f" in the segment {segment!r}"
    hint = suggest_label(item, as_text(segment_scores["item"].head(10_000).tolist()))
    raise ConfigError(f"the ranking has no item {item!r}{location}; {hint}")


def _describe_item(
    ranking: FitResult, row: pd.Series, segment_scores: pd.DataFrame
) -> Iterator[str]:
    name = row["item"] if pd.isna(row.get("title")) else f"{row['title']} ({row['item']})"
    location = "" if pd.isna(row["segment"]) else f" in {row['segment']}"
    low, high = row["rank_low"], row["rank_high"]
    rank_range = (
        f", and could be anywhere from {low:,.0f} to {high:,.0f}"
        if pd.notna(low) and low < high
        else ""
    )
    yield f"{name} is number {row['rank']:,} of {len(segment_scores):,}{location}{rank_range}."
    if row["status"] == NOT_SHOWN:
        yield "It was never shown, so its score rests on the catalogue."
    else:
        impression_count = row["appearances" if pd.isna(row.get("shown")) else "shown"]
        weighting = describe_weighting(ranking.summary, "before")
        yield (
            f"It was shown {format_count(impression_count, 'time')}. "
            f"It won {format_quantity(row['wins'])} of the "
            f"{format_count(row['appearances'], 'list')} that had a choice{weighting}."
        )
        if pd.notna(conversions := row.get("conversions")):
            *_, outcome = ranking.summary.details["funnel"]
            count = format_count(round(conversions, 1), "time")
            weighting = describe_weighting(ranking.summary, "after")
            yield f"It went on to {outcome!r} {count}{weighting}."
    if pd.notna(position := row.get("mean_position")):
        yield f"Its mean position was {position:.1f}; what a position is worth is not in its score."
    if covariates := [*ranking.coefficients.slopes, *ranking.coefficients.categories]:
        yield f"Items are compared at equal {', '.join(covariates)}."
    if pd.notna(click_score := row.get("click_score")):
        click_rank = 1 + (segment_scores["click_score"] > click_score).sum()
        yield f"By clicks alone it would be number {click_rank:,}."
    if pd.notna(share := row.get("discounted")) and "discounted_share" in ranking.summary.details:
        amount = format_percent(share).capitalize() if share else "None"
        yield f"{amount} of its traffic was set aside, as from accounts unlike ordinary ones."
    if pd.isna(row["score"]):
        yield "It never won, so this model gives it no score."
    elif (
        ranking.summary.details.get("logit_scale", 1) == 1
        and "anchor" not in ranking.summary.details
    ):
        yield "An average item scores 0, and +0.7 doubles the odds."
