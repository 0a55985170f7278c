"""Deduplicate events, and group views into impressions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from coarsenrank.inputs.events.blocks import (
    EventBlock,
    compute_label_keys,
    hash_keys,
    mark_later_duplicates,
)
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.times import MICROS_PER_MINUTE
from coarsenrank.inputs.values import MISSING, expand_ranges, factorize
from coarsenrank.numerics.arrays import Ints, Mask, find_run_starts

# The views of a visitor who never pauses are split into impressions of about this many items.
MAX_JOINED_LENGTH = 500
# Views at most this many seconds apart were sent for one rendering of a page, in any order.
RENDER_SECONDS = 0.5


def add_event_keys(block: EventBlock) -> EventBlock:
    """Add the keys `visit`, `list_key` (list, search and segment), `visit_time` and `event`."""
    # Session ids such as GA4's are unique only on one device.
    visit = hash_keys(block["visitor"], block["device"], block["session"])
    visit_time = hash_keys(visit, block["time"])
    list_key = np.where(block["list_id"] == MISSING, block["list_name"], block["list_id"])
    list_key = hash_keys(list_key, block["search_id"])
    if block.segments is not None:
        list_key = hash_keys(list_key, compute_label_keys(block.segments)[block["segment"]])
    # Simultaneous events without an id are distinguished by their items.
    content_key = visit_time + block["items_hash"] if "items_hash" in block.runs else visit_time
    id_key = hash_keys(block["visitor"], block["id"])
    event = hash_keys(np.where(block["id"] == MISSING, content_key, id_key), block["kind"])
    keys = {"visit": visit, "list_key": list_key, "visit_time": visit_time, "event": event}
    return replace(block, runs=block.runs | keys)


def find_duplicate_entries(block: EventBlock) -> Mask:
    """Mark the entries of duplicate events. The copy that was received first is kept."""
    order = [block[name] for name in ("received", "time") if name in block.runs]
    if "items_hash" not in block.runs:  # rows of one event differ by item
        run = block.get_run_indices()
        keys = hash_keys(block["event"], block["list_key"])[run] + block.item.astype(np.uint64)
        return mark_later_duplicates(keys, *(column[run] for column in order), block.position)
    order.append(block["content_hash"])
    copy_key = hash_keys(block["event"], *order)
    is_duplicate = np.zeros(copy_key.size, bool)
    if (is_later := mark_later_duplicates(block["event"], *order)).any():
        is_duplicate = ~pd.Series(copy_key).isin(copy_key[~is_later]).to_numpy()
        is_duplicate |= mark_later_duplicates(hash_keys(copy_key, block["part"]))
    return np.repeat(is_duplicate, block["size"])


def group_impressions(
    views: EventBlock, layout: Events, by_session: bool, first_position: int
) -> EventBlock:
    """Add and sort by `impression`, and complete the positions.

    Each run gets the `content_hash` of its whole impression.
    """
    has_order = bool(layout.position) and not by_session and "items_hash" in views.runs
    if has_order:
        views = _fill_view_positions(views, first_position)
    if "offset" in views.runs:
        views = replace(views, position=views.position + np.repeat(views["offset"], views["size"]))
    views = replace(views, runs=views.runs | {"content_hash": _hash_contents(views)})
    sort_keys: list[Ints] = []
    if by_session:
        impression = _group_session_views(views, layout)
    else:
        impression, sort_keys = _group_list_views(views, layout)
    views = replace(views, runs=views.runs | {"impression": impression})
    if sort_keys or (impression[1:] < impression[:-1]).any():
        views = views.select_runs(np.lexsort([*sort_keys, impression]))
    starts = find_run_starts(views["impression"])
    content_hash = views["content_hash"]
    if has_order and np.isnan(views.position).any():
        views = _fill_impression_positions(views, starts, first_position)
        content_hash = _hash_contents(views)
    content_hash = np.add.reduceat(content_hash, starts)
    content_hash = np.repeat(content_hash, np.diff(starts, append=impression.size))
    return replace(views, runs=views.runs | {"content_hash": content_hash})


def _fill_view_positions(views: EventBlock, first_position: int) -> EventBlock:
    """In a view with an offset or some positions, an item without one gets its array index."""
    if not (is_missing := np.isnan(views.position)).any():
        return views
    if "offset" not in views.runs:
        has_positions = np.logical_or.reduceat(~is_missing, views.get_run_starts())
        is_missing &= np.repeat(has_positions, views["size"])
    order = expand_ranges(first_position, views["size"])
    return replace(views, position=np.where(is_missing, order, views.position).astype(np.float32))


def _fill_impression_positions(views: EventBlock, starts: Ints, first_position: int) -> EventBlock:
    """Number the items of impressions without positions, whose first runs are `starts`."""
    sizes = np.add.reduceat(views["size"], starts)
    # Views of single items may be anywhere in their list.
    has_array = np.repeat(np.maximum.reduceat(views["size"], starts) > 1, sizes)
    order = expand_ranges(first_position, sizes)
    position = np.where(np.isnan(views.position) & has_array, order, views.position)
    return replace(views, position=position.astype(np.float32))


def _group_list_views(views: EventBlock, layout: Events) -> tuple[Ints, list[Ints]]:
    """Return each run's impression, and the keys that sort the runs within it.

    A view that continues a list joins the previous view.
    """
    keys = hash_keys(views["event"], views["list_key"])
    codes = factorize(keys)[0]
    # Some trackers send one event per item. Simultaneous ones form one view.
    if (is_single_item := np.bincount(codes, views["size"])[codes] == 1).any():
        codes = factorize(
            np.where(is_single_item, hash_keys(views["visit_time"], views["list_key"]), keys)
        )[0]
    parts = _find_consecutive_views(_summarize_views(views, codes), layout)
    if parts.empty:
        return codes, []
    sequence = np.full(codes.max() + 1, MISSING)
    sequence[parts.index] = np.arange(len(parts))
    starts = _find_impression_starts(parts, _find_next_repeats(views, sequence[codes], len(parts)))
    joined = np.arange(sequence.size)
    joined[parts.index] = np.repeat(parts.index[starts], np.diff(starts, append=len(parts)))
    return joined[codes], [views["content_hash"] * is_single_item, sequence[codes]]


def _find_consecutive_views(parts: pd.DataFrame, layout: Events) -> pd.DataFrame:
    """Return the views that may be parts of longer lists, in order. `is_start` begins a series."""
    is_numbered = parts["first_position"].notna()
    parts = parts.assign(visit_list=parts["visit_list"] + is_numbered.to_numpy(np.uint64))
    # Most lists are only ever viewed from their top.
    lowest = parts.groupby("visit_list")["first_position"].transform("min")
    continued_lists = parts["visit_list"][~is_numbered | (parts["first_position"] > lowest)]
    parts = parts[parts["visit_list"].isin(continued_lists)]
    # A tracker that limits the size of an event sends the remainder last.
    parts = parts.sort_values(
        ["visit_list", "time", "first_position", "size", "content_hash"],
        ascending=[True, True, True, False, True],
    )
    # After a pause, a list continues with a later position or, without positions, item by item.
    is_continuation = (parts["first_position"].diff() >= 0) | (
        parts["first_position"].isna() & (parts["size"] == 1) & (parts["size"].shift() == 1)
    )
    seconds = layout.join_views_within_seconds
    max_pause = np.select(
        [parts["has_search_id"], is_continuation],
        [max(seconds, 60 * layout.click_within_minutes), seconds],
        min(seconds, RENDER_SECONDS),
    )
    is_start = ~parts["visit_list"].duplicated() | (parts["time"].diff() > max_pause * 1e6)
    return parts.assign(is_start=is_start)[~(is_start & is_start.shift(-1, fill_value=True))]


def _find_next_repeats(views: EventBlock, part_by_run: Ints, part_count: int) -> Ints:
    """For each part, return the next one that repeats one of its positions, or else its items."""
    runs = np.flatnonzero(part_by_run != MISSING)
    entries = expand_ranges(views.get_run_starts()[runs], views["size"][runs])
    part, position = np.repeat(part_by_run[runs], views["size"][runs]), views.position[entries]
    keys = np.where(np.isnan(position), -1 - views.item[entries].astype(np.int64), position)
    order = np.lexsort([part, keys])
    part, keys = part[order], keys[order]
    repeats = np.flatnonzero((keys[1:] == keys[:-1]) & (part[1:] != part[:-1]))
    next_repeats = np.full(part_count, part_count)
    np.minimum.at(next_repeats, part[repeats], part[repeats + 1])
    return next_repeats


def _find_impression_starts(parts: pd.DataFrame, next_repeats: Ints) -> Ints:
    """Split `parts` greedily: an impression ends at a repeat, a pause or MAX_JOINED_LENGTH."""
    is_last = np.append(parts["is_start"].to_numpy()[1:], True)
    ends = np.where(is_last, np.arange(1, len(parts) + 1), next_repeats)
    offsets = (parts["size"].cumsum() - parts["size"]).to_numpy()
    ends = np.minimum(ends, np.searchsorted(offsets, offsets + MAX_JOINED_LENGTH))
    end_by_start, starts = np.minimum.accumulate(ends[::-1])[::-1].tolist(), [0]
    while (start := end_by_start[starts[-1]]) < len(parts):
        starts.append(start)
    return np.array(starts)


def _group_session_views(views: EventBlock, layout: Events) -> Ints:
    """Return each run's impression. Without ids, `click_within_minutes` is the session timeout."""
    session_key = (
        hash_keys(views["visit"], views["segment"]) if "segment" in views.runs else views["visit"]
    )
    order = np.lexsort([views["time"], session_key])
    session_key, is_start = session_key[order], np.ones(order.size, bool)
    has_paused = np.diff(views["time"][order]) > layout.click_within_minutes * MICROS_PER_MINUTE
    has_timed_out = has_paused & (views["session"][order][1:] == MISSING)
    is_start[1:] = (session_key[1:] != session_key[:-1]) | has_timed_out
    time_indices = np.cumsum(is_start | np.append(True, np.diff(views["time"][order]) != 0))
    offsets = time_indices - np.maximum.accumulate(time_indices * is_start)
    is_start[1:] |= np.diff(offsets // MAX_JOINED_LENGTH) > 0
    impressions = np.empty(order.size, np.int64)
    impressions[order] = np.cumsum(is_start)
    return impressions


def _hash_contents(views: EventBlock) -> Ints:
    """Hash each run's items and positions. Hashes are additive, and equal on both engines."""
    keys = compute_label_keys(views.items)[views.item].view(np.uint64)
    keys *= (2 * np.fmax(views.position, -1) + 3).astype(np.uint64)
    return np.add.reduceat(keys, views.get_run_starts())


def _summarize_views(views: EventBlock, codes: Ints) -> pd.DataFrame:
    """Return one row per view."""
    starts = views.get_run_starts()
    runs = pd.DataFrame(
        {
            "visit_list": hash_keys(views["visit"], views["list_key"]),
            "time": views["time"],
            "first_position": np.fmin.reduceat(views.position, starts).astype(float),
            "has_search_id": views["search_id"] != MISSING,
            "size": views["size"],
            "content_hash": views["content_hash"] + views.runs.get("items_hash", np.uint64(0)),
        }
    )
    if codes.max(initial=-1) + 1 == codes.size:
        return runs
    aggregations = dict.fromkeys(runs.columns, "min") | {"size": "sum", "content_hash": "sum"}
    return runs.groupby(codes).agg(aggregations)
