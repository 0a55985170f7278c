"""Summary statistics and warnings about the input, for `Summary` and the job's gates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from coarsenrank.inputs.catalogue import NumericColumn
from coarsenrank.inputs.layouts import Ballots, Impressions, Layout, Lists, Pairs, Votes
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.columns import DefaultColumn, format_names
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.row_validation import (
    compute_invalid_share,
    describe_unmatched_clicks,
)
from coarsenrank.inputs.non_items import find_non_items
from coarsenrank.inputs.reading import validation
from coarsenrank.mappings import describe_dataclass
from coarsenrank.preprocessing.daily_counts import tabulate_days
from coarsenrank.preprocessing.encoding import RowCounts
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.results.ranked_groups import GroupSummary

INVALID_SHARE_THRESHOLD = 0.05


def describe_reading(data: TrainingData) -> dict[str, Any]:
    """Return `Summary.reading`."""
    reading, row_counts = data.reading, data.row_counts
    is_weighted = row_counts.total_weight not in (0, row_counts.rows_read)
    return {
        "columns": describe_dataclass(reading.columns()),
        "ignored": reading.unread + reading.ignored,
        "hints": reading.hints,
        "total_weight": row_counts.total_weight if is_weighted else None,
        "dropped_weight": dict(row_counts.dropped_weight) if is_weighted else {},
        "decayed": row_counts.decayed_count > 0,
        "evidence": _count_rows_by_role(data),
        "attributes": [attribute.name for attribute in data.catalogue.items.attributes]
        if data.catalogue
        else [],
        "flags": _list_flag_columns(data),
        "unmatched_share": _compute_unmatched_share(reading.layout, row_counts),
        "days": tabulate_days(row_counts.daily_counts, data.outcomes),
    }


def list_warnings(data: TrainingData, counts: GroupSummary) -> Iterator[str]:
    row_counts, layout = data.row_counts, data.reading.layout
    invalid_weight_share = compute_invalid_share(row_counts.dropped_weight, row_counts.total_weight)
    invalid_share = max(
        compute_invalid_share(row_counts.dropped, row_counts.rows_read), invalid_weight_share
    )
    if invalid_share > INVALID_SHARE_THRESHOLD:
        subject = "weight was in rows that" if invalid_share == invalid_weight_share else "rows"
        yield f"{invalid_share:.0%} of the {subject} were faulty and were dropped."
    if (unmatched := _compute_unmatched_share(layout, row_counts)) > 0.5:
        yield f"{describe_unmatched_clicks(unmatched, layout.get_kind())}."
    yield from data.reading.warnings
    yield from row_counts.segment_variants.list_warnings()
    if isinstance(layout, Lists | Ballots | Pairs | Votes) and (
        labels := data.item_labels.filter(pa.array(find_non_items(data.item_labels))).to_pylist()
    ):
        yield f"Ranked as items, but perhaps totals or markup: {format_names(labels, 5)}."
    if isinstance(layout, RowLayout):
        yield from validation.list_position_warnings(data.reading, row_counts)
        has_short_lists = row_counts.dropped["single_item"] or counts.incomplete_count
        has_complete_lists = row_counts.max_length == -counts.negated_max_size.value
        yield from validation.list_row_warnings(
            layout, row_counts, bool(has_short_lists), has_complete_lists
        )
    elif (
        isinstance(layout, Events)
        and isinstance(layout.lists, DefaultColumn)
        and layout.lists == "sessions"
    ):
        yield (
            "The log has no views of lists, so the products that each session viewed were taken "
            "for a list. If it has them by another name, set layout.view."
        )


def _list_flag_columns(data: TrainingData) -> list[str]:
    """Return the names of the numeric covariates and attributes whose values are all 0 or 1."""
    numbers = data.covariates.numbers if data.covariates else []
    attributes = data.catalogue.items.attributes if data.catalogue else []
    columns = {column.name: column.sample.values for column in numbers}
    columns |= {one.name: one.values for one in attributes if isinstance(one, NumericColumn)}
    return [
        name for name, values in columns.items() if np.isin(np.nan_to_num(values), (0, 1)).all()
    ]


def _compute_unmatched_share(layout: Layout, row_counts: RowCounts) -> float:
    """Return the share of clicks, or of the first funnel stage present, that match no view."""
    dropped = row_counts.dropped
    if isinstance(layout, Impressions):
        return dropped["single_item"] / (dropped["single_item"] + row_counts.preference_count or 1)
    for level in layout.get_level_names() if isinstance(layout, Events) else ():
        orphan_count, matched_count = (
            dropped[f"orphan_{level}"],
            row_counts.diagnostic_counts[f"level {level}"],
        )
        if orphan_count + matched_count:
            return orphan_count / (orphan_count + matched_count + dropped[f"repeated_{level}"])
    return 0.0


def _count_rows_by_role(data: TrainingData) -> dict[str, int | None]:
    """Return the row count of each role that `gates.lost_roles` checks. None if it was not read."""
    reading, row_counts = data.reading, data.row_counts
    prefix = "level " if isinstance(reading.layout, Events) else "outcome "
    counts = {
        name: int(count)
        for name, count in row_counts.diagnostic_counts.items()
        if name.startswith(prefix)
    }
    position_count = int(np.ceil(data.positions.appearances[1:].sum()))
    counts |= {"user": row_counts.diagnostic_counts["users"], "position": position_count}
    counts |= {
        role: row_counts.rows_read for role in ("weight", "draw") if role in reading.columns()
    }
    evidence: dict[str, int | None] = {role: count for role, count in counts.items() if count}
    return evidence | dict.fromkeys(["user"] if reading.unread else [])
