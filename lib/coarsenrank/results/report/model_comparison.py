"""Formats a comparison of models as plain text and as HTML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from coarsenrank.results.report.formatting import escape_unprintable, format_count
from coarsenrank.results.report.rendering import render_template
from coarsenrank.results.report.terminal import format_table

METRIC_FORMATS = {
    "agreement": ("Agreement", ".4f"),
    "top_overlap": ("Top overlap", ".2f"),
    "log_likelihood": ("Log likelihood", ".4f"),
    "hit_rate": ("Hit rate", ".4f"),
    "reciprocal_rank": ("Reciprocal rank", ".4f"),
    "outcome_reciprocal_rank": ("Of the strongest outcome", ".4f"),
    "seconds": ("Seconds", ".2f"),
}
LIFT_HEADINGS = {"click_lift": "Click lift", "outcome_lift": "Lift of the strongest outcome"}
LIFT_FORMAT = "+z.1%"
# A difference of more than this many standard errors is marked as significant.
SIGNIFICANCE_THRESHOLD = 2.0
# A standard error of 0, up to rounding, means too few lists or items, so it is not shown.
MIN_ERROR = 1e-7


class _Table(NamedTuple):
    header: list[str]
    rows: list[tuple[str, ...]]


def format_comparison(table: pd.DataFrame, tiers: pd.DataFrame, notes: Sequence[str]) -> str:
    paragraphs = [format_table(*one) for one in _build_tables(table, tiers)]
    return "\n\n".join([*paragraphs, "\n".join(map(escape_unprintable, _list_notes(table, notes)))])


def render_comparison(
    table: pd.DataFrame, tiers: pd.DataFrame, notes: Sequence[str], as_page: bool = False
) -> str:
    """Return the content of `format_comparison` as an HTML fragment, or as a whole page."""
    return render_template(
        "comparison.html",
        tables=_build_tables(table, tiers),
        notes=_list_notes(table, notes),
        as_page=as_page,
    )


def _build_tables(table: pd.DataFrame, tiers: pd.DataFrame) -> Iterator[_Table]:
    """Yield the metrics on all traffic, the lifts, and each tier's metrics if there are several."""
    by_tier = list(tiers.groupby("tier", sort=False)) if tiers["tier"].nunique() > 1 else []
    yield _build_metric_table("Model", table)
    fitted = table.dropna(subset="seconds")
    for name, heading in LIFT_HEADINGS.items():
        if name in table:
            scopes = {"All": fitted} | {tier.capitalize(): rows for tier, rows in by_tier}
            columns = (_format_cells(rows, name, LIFT_FORMAT) for rows in scopes.values())
            yield _Table([heading, *scopes], list(zip(fitted["model"], *columns, strict=True)))
    for tier, rows in by_tier:
        size = format_count(rows.iloc[0, 2], rows.columns[2].removesuffix("s"))
        yield _build_metric_table(f"{tier.capitalize()}: {size}", rows)


def _list_notes(table: pd.DataFrame, notes: Sequence[str]) -> list[str]:
    failures = table.dropna(subset="problem")
    problems = [f"{row.model}: {row.problem}." for row in failures.itertuples()]
    return [*notes, "± is one standard error; * marks a clear gap to the first model.", *problems]


def _build_metric_table(heading: str, table: pd.DataFrame) -> _Table:
    metrics = [name for name in METRIC_FORMATS if name in table]
    columns = (_format_cells(table, name, METRIC_FORMATS[name][1]) for name in metrics)
    return _Table(
        [heading, *(METRIC_FORMATS[name][0] for name in metrics)],
        list(zip(table["model"], *columns, strict=True)),
    )


def _format_cells(table: pd.DataFrame, name: str, number_format: str) -> list[str]:
    reference = table[name][table["seconds"].notna() if "seconds" in table else slice(None)].iloc[0]
    values, suffixes = [], []
    for row in table.to_dict("records"):
        values.append("-" if pd.isna(row[name]) else format(row[name], number_format))
        error, gap_error = row.get(f"{name}_se", 0), row.get(f"{name}_gap_se", 0)
        suffix = f" ±{error:{number_format.lstrip('+')}}" if error > MIN_ERROR else ""
        gap = abs(row[name] - reference)
        is_significant = gap_error > MIN_ERROR and gap > SIGNIFICANCE_THRESHOLD * gap_error
        suffixes.append(f"{suffix}*" if is_significant else suffix)
    width = max(len(suffix.rstrip("*")) + 1 if suffix else 0 for suffix in suffixes)
    return [value + suffix.ljust(width) for value, suffix in zip(values, suffixes, strict=True)]
