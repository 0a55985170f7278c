"""Counts that show a misread event log, and the warnings about them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.events.blocks import EventBlock, compute_label_keys
from coarsenrank.inputs.events.funnel import VIEW, Funnel
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.inputs.layouts.events import UNSET, Events
from coarsenrank.inputs.layouts.row_validation import ValidationCounts
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.inputs.reading.resolution import MAX_SERIAL_DAY, MIN_SERIAL_DAY
from coarsenrank.inputs.reading.role_inference import is_field_match
from coarsenrank.numerics.arrays import Ints, find_run_starts

# A smaller share of affected events or lists is common in a log that is read correctly.
WARNING_SHARE = 0.2
SHARED_POSITION_WARNING_SHARE = 0.02
MAX_LISTED_IDS = 3
# Each pattern is matched against the words of a field's name, joined by spaces.
PAGE_COLUMN = re.compile(r"(results? )?(page|row|section|carousel)( (no|num|number|index))?")
SUBTYPE_COLUMN = re.compile(r"(event )?sub ?type")
SHOWN_COLUMN = re.compile(r"impressions?|shown( items)?")
_UNSHOWN_SCHEMA = pa.schema(
    {"key": pa.int64(), "item": pa.string(), "kind": pa.int64(), "count": pa.int64()}
)


@dataclass(frozen=True)
class ItemCoverage:
    """The funnel events whose item is in no view of the log.

    Attributes:
        shown_keys: the distinct keys of the items in views.
        unshown: the entry `count` of each other item, by `kind`.
        entry_counts: of all items, by kind.
    """

    shown_keys: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    unshown: pa.Table = field(default_factory=_UNSHOWN_SCHEMA.empty_table)
    entry_counts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def from_block(cls, block: EventBlock) -> ItemCoverage:
        keys, kind = compute_label_keys(block.items)[:-1], np.repeat(block["kind"], block["size"])
        is_shown = np.zeros(keys.size, bool)
        is_shown[block.item[kind == VIEW]] = True
        entries = np.flatnonzero(~is_shown[block.item])
        pairs = kind[entries].astype(np.int64) * keys.size + block.item[entries]
        pairs, counts = np.unique(pairs, return_counts=True)
        kinds, items = np.divmod(pairs, keys.size)
        columns = [keys[items], as_text(block.items.take(items).to_pylist()), kinds, counts]
        entry_counts = np.bincount(block["kind"], block["size"]).astype(int).tolist()
        unshown = pa.table(columns, schema=_UNSHOWN_SCHEMA)
        return cls(keys[is_shown], unshown, Counter(dict(enumerate(entry_counts))))

    def __add__(self, other: ItemCoverage) -> ItemCoverage:
        shown_keys = pd.unique(np.append(self.shown_keys, other.shown_keys))
        unshown = pa.concat_tables([self.unshown, other.unshown])
        unshown = unshown.filter(~unshown["key"].to_pandas().isin(shown_keys).to_numpy())
        sums = unshown.group_by(["key", "item", "kind"]).aggregate([("count", "sum")])
        unshown = sums.select(["key", "item", "kind", "count_sum"])
        entry_counts = self.entry_counts + other.entry_counts
        return ItemCoverage(shown_keys, unshown.rename_columns(_UNSHOWN_SCHEMA.names), entry_counts)

    def iter_warnings(self, levels: Sequence[str]) -> Iterator[str]:
        unshown = self.unshown.to_pandas().sort_values(["count", "item"], ascending=[False, True])
        for kind, level in enumerate(levels, start=1):
            items, total = unshown[unshown["kind"] == kind], self.entry_counts[kind]
            if (count := items["count"].sum()) > max(1, WARNING_SHARE * total):
                yield (
                    f"{count:,} of {total:,} {level} events are of ids that were never shown, such "
                    f"as {format_names(items['item'][:MAX_LISTED_IDS].tolist())}, and were "
                    "dropped. If they are variants of the items shown, replace them by those "
                    "items' ids, or set layout.item to a column that has them."
                )


def count_view_patterns(views: EventBlock) -> Counter[str]:
    """Count the patterns of positions and times that `iter_event_warnings` reports.

    `views` is sorted by `impression`.
    """
    starts = find_run_starts(views["impression"])
    entry_starts, position = views.get_run_starts()[starts], views.position
    lowest = np.fmin.reduceat(position, entry_starts)
    seconds = views["time"][starts] / 1e6
    is_serial_day = (seconds >= MIN_SERIAL_DAY) & (seconds <= MAX_SERIAL_DAY)
    counts = Counter(
        serial_days=int(np.count_nonzero(is_serial_day)),
        from_zero=int(np.count_nonzero(lowest == 0)),
        from_one=int(np.count_nonzero(lowest == 1)),
        array_views=int(np.count_nonzero(views["size"] > 1)) * ("items_hash" in views.runs),
    )
    is_unordered = np.append(False, position[1:] <= position[:-1])
    is_unordered[entry_starts] = False
    if is_unordered.any():
        impression = np.repeat(views["impression"], views["size"])
        entries = pd.DataFrame({"impression": impression, "position": position}).dropna()
        counts["shared_positions"] = entries["impression"][entries.duplicated()].nunique()
    return counts


def iter_event_warnings(
    layout: Events, funnel: Funnel, row_counts: ValidationCounts, ignored: Sequence[str]
) -> Iterator[str]:
    """Warn about events without a visitor, positions, times and the `ignored` columns."""
    counts, lost_count = row_counts.diagnostic_counts, row_counts.dropped["no_visitor"]
    if lost_count > WARNING_SHARE * counts["entries"]:
        yield (
            f"{lost_count:,} of {counts['entries']:,} event items have no user, device or session, "
            "and were dropped. If a column identifies anonymous visitors, set layout.device to it."
        )
    if layout.position == UNSET and counts["array_views"]:
        yield (
            "The views have no positions, so the ranking is not corrected for position bias. Set "
            "layout.position=order if their items are in display order, or layout.position=null "
            "if not."
        )
    if counts["shared_positions"] > SHARED_POSITION_WARNING_SHARE * counts["views"]:
        name = _find_column(PAGE_COLUMN, ignored)
        yield (
            f"In {counts['shared_positions']:,} of {counts['views']:,} lists, two items share a "
            f"position. If positions restart with {f'column {name!r}' if name else 'each page'}, "
            "set layout.offset to a column with the number of items on earlier pages, or "
            f"{format_option('list_id', name or 'COLUMN')} to make each page a list."
        )
    zero_count, one_count = counts["from_zero"], counts["from_one"]
    is_mixed = min(zero_count, one_count) > WARNING_SHARE * (zero_count + one_count)
    if is_mixed and layout.position_by is None:
        yield (
            f"{zero_count:,} lists begin at position 0 and {one_count:,} at position 1. If several "
            "applications count differently, set layout.position_by to the column that names them."
        )
    if counts["serial_days"] == counts["views"] > 0:
        yield (
            f"layout.time: the numbers in {layout.describe_columns('time')} were read as seconds. "
            "If they are spreadsheet serial days, save them as dates with times."
        )
    if name := _find_column(SUBTYPE_COLUMN, ignored):
        option = format_option("event", [name, *layout.get_column_names("event")])
        yield f"Column {name!r} was ignored. If it tells carts from purchases, set {option}."
    if funnel.by_session and (name := _find_column(SHOWN_COLUMN, ignored)):
        option = format_option("shown", name)
        yield f"Column {name!r} was ignored. If it lists the items on display, set {option}."


def _find_column(pattern: re.Pattern, columns: Sequence[str]) -> str | None:
    return next((name for name in columns if is_field_match(pattern, name)), None)
