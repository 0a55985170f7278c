"""Attribute each click to a view, and each later funnel event to the one before it.

This is an as-of join, done by binary search in sorted keys. Unlike a range join, it costs one sort
however many events a visitor has.
"""

from __future__ import annotations

from collections import Counter
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.events.blocks import (
    EventBlock,
    compute_label_keys,
    hash_keys,
    mark_later_duplicates,
)
from coarsenrank.inputs.events.diagnostics import count_view_patterns
from coarsenrank.inputs.events.funnel import VIEW, Funnel
from coarsenrank.inputs.events.views import (
    add_event_keys,
    find_duplicate_entries,
    group_impressions,
)
from coarsenrank.inputs.events.visitors import get_user_keys
from coarsenrank.inputs.layouts import Impressions
from coarsenrank.inputs.layouts.base import WEIGHT_FACTOR_COLUMN, format_role
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.times import MICROS_PER_DAY, MICROS_PER_MINUTE
from coarsenrank.inputs.values import MISSING, factorize, is_text
from coarsenrank.numerics.arrays import Ints, Mask

# The segment of the views without a query, if a preset ranks by query.
NO_QUERY = "(no query)"


class MatchedEvents(NamedTuple):
    """One row per impression, in the layout of `build_impression_layout`, and the counts."""

    table: pa.Table
    dropped: Counter[str]
    diagnostic_counts: Counter[str]


class EventEntries(NamedTuple):
    """Entries of events, as parallel arrays.

    Attributes:
        visitor_item, visit_item: join keys, which hash the item with the visitor or the visit.
        target: the index of the view entry to which each is attributed.
    """

    time: Ints
    tie_breaker: Ints
    visitor_item: Ints
    visit_item: Ints
    list_id: Ints
    list_name: Ints
    search_id: Ints
    segment: Ints
    target: Ints

    def select_entries(self, selection: Ints | Mask) -> EventEntries:
        return EventEntries(*(column[selection] for column in self))

    def sort_by_time(self) -> EventEntries:
        """Break ties by content, so that the result depends on neither row order nor engine."""
        if mark_later_duplicates(hash_keys(self.visitor_item, self.time)).any():
            return self.select_entries(np.lexsort([self.tie_breaker, self.time]))
        return self.select_entries(np.argsort(self.time))


def build_impression_layout(layout: Events, funnel: Funnel) -> Impressions:
    outcomes = [format_role("outcomes", index) for index in range(len(funnel.levels))]
    has_positions = bool(layout.position) and not funnel.by_session

    def map_covariates(role: str) -> dict[str, tuple[str, ...]]:
        names = layout.get_covariate_columns(role)
        return {name: (format_role(role, index),) for index, name in enumerate(names)}

    return Impressions(
        id="id",
        item="item",
        position="position" if has_positions else None,
        outcomes=tuple(outcomes),
        user="user",
        time="time",
        weight=layout.weight and "weight",
        segment=layout.segment and "segment",
        normalize_segments=layout.normalize_segments,
        available=None,
        unavailable=None,
        repeats="merge",
        controls=map_covariates("controls"),
        features=map_covariates("features"),
        categories=layout.categories,
        position_by=layout.position_by and "position_by",
    )


def match_events(
    block: EventBlock, layout: Events, funnel: Funnel, first_position: int
) -> MatchedEvents:
    """Convert events to impressions. `block` must hold all the events of its visitors."""
    block = add_event_keys(block)
    is_duplicate = find_duplicate_entries(block)
    dropped = Counter(repeated_event=int(np.count_nonzero(is_duplicate)))
    block = block.drop_entries(is_duplicate)
    views = block.select_runs(np.flatnonzero(block["kind"] == VIEW))
    views = group_impressions(views, layout, funnel.by_session, first_position)
    impression = views["impression"]
    actions = block.select_runs(np.flatnonzero(block["kind"] != VIEW))
    reached, diagnostic_counts = _attribute_events(views, actions, layout, funnel, dropped)
    groups = factorize(
        hash_keys(impression, views["visit_time"]) if funnel.by_session else impression
    )[0]
    sizes = np.bincount(groups, views["size"])
    diagnostic_counts.update(views=sizes.size, single_item_views=int(np.count_nonzero(sizes == 1)))
    if not funnel.by_session:
        diagnostic_counts.update(count_view_patterns(views))
    table = _build_impression_table(views, reached, layout)
    return MatchedEvents(table, +dropped, diagnostic_counts)


def _attribute_events(
    views: EventBlock, actions: EventBlock, layout: Events, funnel: Funnel, dropped: Counter[str]
) -> tuple[list[Mask], Counter[str]]:
    """Return, for each level, the mask of the view entries that reached it, and the counts."""
    run = actions.get_run_indices()
    action_entries, kind = _extract_entries(actions, np.arange(run.size), run), actions["kind"][run]
    # A reloaded confirmation page sends the same order again, as a new event.
    transaction = actions["transaction"][run]
    final_level = len(funnel.levels) + (not funnel.ends_in_final_level)
    indices = np.flatnonzero((transaction != MISSING) & (kind == final_level))
    orders = action_entries.select_entries(indices)
    order_keys = hash_keys(orders.visitor_item, transaction[indices])
    reloads = indices[mark_later_duplicates(order_keys, orders.time, orders.tie_breaker)]
    kind[reloads] = VIEW  # no level selects them
    dropped["repeated_event"] += reloads.size

    view_keys = np.repeat(hash_keys(views["visitor"]), views["size"]) + views.item.astype(np.uint64)
    entries = np.flatnonzero(pd.Series(view_keys).isin(action_entries.visitor_item))
    shown = _extract_entries(views, entries, views.get_run_indices()[entries]).sort_by_time()
    earlier, reached, level_counts = shown.select_entries(np.empty(0, int)), [], Counter[str]()
    for number, level in enumerate(funnel.levels, start=1):
        queries = action_entries.select_entries(kind == number)
        if funnel.by_session:
            target = _match_visitor_items(
                shown, queries, layout.purchase_within_days * MICROS_PER_DAY
            )
        else:
            target = _find_targets(shown, earlier, queries, layout, 1 < number == final_level)
        reached.append(np.zeros(views.item.size, bool))
        reached[-1][target[target != MISSING]] = True
        orphan_count = int(np.count_nonzero(target == MISSING))
        reached_count = int(reached[-1].sum())
        level_counts[f"level {level}"] = reached_count
        dropped[f"orphan_{level}"] = orphan_count
        dropped[f"repeated_{level}"] = target.size - orphan_count - reached_count
        if number == len(funnel.levels):
            break
        view_indices = pd.Index(shown.target).get_indexer(target)
        tie_breaker = np.append(shown.tie_breaker, np.uint64(0))[view_indices]
        attributed = queries._replace(target=target, tie_breaker=tie_breaker)
        columns = map(np.concatenate, zip(earlier, attributed, strict=True))
        earlier = EventEntries(*columns).sort_by_time()
    return reached, level_counts


def _find_targets(
    shown: EventEntries,
    earlier: EventEntries,
    queries: EventEntries,
    layout: Events,
    is_final: bool,
) -> Ints:
    """Return the view entry of each of the `queries`, by the first rule that finds one.

    `earlier` holds the events of the lower levels.
    """
    long_limit = layout.purchase_within_days * MICROS_PER_DAY
    short_limit = layout.click_within_minutes * MICROS_PER_MINUTE
    named_step = _match_search_ids(earlier, queries, long_limit)
    named_view = _match_search_ids(shown, queries, max(long_limit, short_limit))
    latest_step = _match_visitor_items(earlier, queries, long_limit)
    # An item can be added to the cart directly from a list, but not purchased from it.
    if is_final:
        candidates = [named_step, latest_step, named_view]
    else:
        candidates = [named_step, named_view, latest_step]
        if (has_segment := queries.segment != MISSING).any() and not layout.segments_by_list:
            by_segment = (
                entries._replace(visit_item=hash_keys(entries.visit_item, entries.segment))
                for entries in (shown, queries)
            )
            found = np.where(has_segment, _find_latest_in_list(*by_segment), MISSING)
            candidates.append(_select_targets(shown, found, queries, short_limit))
        found = _find_latest_in_list(shown, queries)
        candidates.append(_select_targets(shown, found, queries, short_limit))
    return reduce(lambda first, other: np.where(first == MISSING, other, first), candidates)


def _match_visitor_items(sources: EventEntries, queries: EventEntries, limit: float) -> Ints:
    """Return the targets of the visitor's latest `sources` with the same item."""
    found = _find_latest(sources, queries, sources.visitor_item, queries.visitor_item)
    return _select_targets(sources, found, queries, limit)


def _match_search_ids(sources: EventEntries, queries: EventEntries, limit: float) -> Ints:
    """As `_match_visitor_items`, among the sources with the same search id."""
    sources = sources.select_entries(sources.search_id != MISSING)
    keys = (hash_keys(entries.visitor_item, entries.search_id) for entries in (sources, queries))
    return _select_targets(sources, _find_latest(sources, queries, *keys), queries, limit)


def _extract_entries(block: EventBlock, entries: Ints, run: Ints) -> EventEntries:
    item = block.item[entries].astype(np.uint64)
    position = np.nan_to_num(block.position[entries], nan=-1)
    content = (
        block["content_hash"][run]
        if "content_hash" in block.runs
        else compute_label_keys(block.items)[item]
    )
    tie_breaker = hash_keys(content, position.astype(np.int64), block["list_key"][run])
    visitor_item, visit_item = hash_keys(block["visitor"][run]) + item, block["visit"][run] + item
    return EventEntries(
        block["time"][run],
        tie_breaker,
        visitor_item,
        visit_item,
        block["list_id"][run],
        block["list_name"][run],
        block["search_id"][run],
        np.full(run.size, MISSING) if block.segments is None else block["segment"][run],
        entries,
    )


def _find_latest(
    sources: EventEntries, queries: EventEntries, source_keys: Ints, keys: Ints
) -> Ints:
    """For each query, return the index of the latest source with its key, or MISSING.

    `sources` are sorted by time, and a match is no later than its query.
    """
    count, stride = source_keys.size, source_keys.size + 1
    codes = factorize(np.append(source_keys, keys))[0].astype(np.int64)
    source_codes, query_codes = codes[:count], codes[count:]
    sorted_keys = np.append(-1, np.sort(source_codes * stride + np.arange(count)))
    earlier_counts = np.searchsorted(sources.time, queries.time, side="right")
    found = sorted_keys[np.searchsorted(sorted_keys, query_codes * stride + earlier_counts) - 1]
    return np.where(found // stride == query_codes, found % stride, MISSING)


def _find_latest_in_list(shown: EventEntries, queries: EventEntries) -> Ints:
    """As `_find_latest`, within a list: by id if both sides have one, else by name.

    Entries that both have a search id are left to `_match_search_ids`.
    """
    latest = np.full(queries.time.size, MISSING)
    # A bit mask: 4 if the entry has a search id, 2 if a list id, and 1 if a list name.
    list_fields = [
        (entries.search_id != MISSING) * 4
        + (entries.list_id != MISSING) * 2
        + (entries.list_name != MISSING)
        for entries in (shown, queries)
    ]
    for view_fields, click_fields in product(*map(np.unique, list_fields)):
        if (common_fields := view_fields & click_fields) & 4:
            continue
        view_rows = np.flatnonzero(list_fields[0] == view_fields)
        click_rows = np.flatnonzero(list_fields[1] == click_fields)
        views, clicks = shown.select_entries(view_rows), queries.select_entries(click_rows)
        keys = [
            hash_keys(
                entries.visit_item, entries.list_id if common_fields & 2 else entries.list_name
            )
            if common_fields
            else entries.visit_item
            for entries in (views, clicks)
        ]
        found = np.append(view_rows, MISSING)[_find_latest(views, clicks, *keys)]
        latest[click_rows] = np.maximum(latest[click_rows], found)
    return latest


def _select_targets(
    sources: EventEntries, found: Ints, queries: EventEntries, limit: float
) -> Ints:
    """Return the targets of the `found` sources, or MISSING if over `limit` µs earlier."""
    is_recent = queries.time - np.append(sources.time, 0)[found] <= limit
    return np.where(is_recent, np.append(sources.target, MISSING)[found], MISSING)


def _build_impression_table(views: EventBlock, reached: list[Mask], layout: Events) -> pa.Table:
    def expand_runs(by_run: Ints) -> Ints:
        return np.repeat(by_run, views["size"])

    # Hashed with its visitor, an impression's index is unique in the whole log.
    ids = (hash_keys(views["visitor"], views["impression"]) >> np.uint64(1)).astype(np.int64)
    columns = {
        "id": expand_runs(ids),
        "user": expand_runs(get_user_keys(views["visitor"])),
        "time": expand_runs(views["time"] / 1e6),
        "item": pa.DictionaryArray.from_arrays(views.item, views.items),
        "position": views.position,
    }
    columns |= {format_role("outcomes", index): mask for index, mask in enumerate(reached[::-1])}
    columns |= {
        name: expand_runs(views[name])
        for name in ("weight", WEIGHT_FACTOR_COLUMN)
        if name in views.runs
    }
    if layout.segment and views.segments is not None:
        codes, labels = expand_runs(views["segment"]), views.segments
        if layout.has_default_segment and is_text(labels.type):
            codes = np.where(codes == MISSING, np.int32(len(labels)), codes)
            labels = pa.concat_arrays([labels, pa.array([NO_QUERY], labels.type)])
        columns["segment"] = pa.DictionaryArray.from_arrays(codes, labels, mask=codes < 0)
    return pa.table(columns | views.extra_columns)
