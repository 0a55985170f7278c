"""A simulated click log as a Google Analytics 4 export."""

import numpy as np
import pyarrow as pa

import coarsenrank as cr

PAGE_LENGTH = 10
EVENT_NAMES = pa.array(["view_item_list", "select_item", "purchase"])
EVENT_DELAY_MICROSECONDS = 5_000_000


def simulate_ga4_events(view_count, **simulation_options):
    """Return the views, clicks and purchases in time order, with one session per view."""
    log = cr.Simulation(
        lists=view_count, length=PAGE_LENGTH, users=view_count // 5, **simulation_options
    ).table()
    clicks, purchases = (np.flatnonzero(log[name].to_numpy()) for name in ("clicked", "purchased"))
    first_rows = np.concatenate([np.arange(0, len(log), PAGE_LENGTH), clicks, purchases])
    event_codes = np.repeat([0, 1, 2], [view_count, clicks.size, purchases.size])
    shown_at = log["shown_at"].cast(pa.timestamp("us", "UTC")).cast(pa.int64()).to_numpy()
    times = shown_at[first_rows] + event_codes * EVENT_DELAY_MICROSECONDS
    order = np.argsort(times, kind="stable")
    first_rows, event_codes = first_rows[order], event_codes[order]
    item_counts = np.where(event_codes == 0, PAGE_LENGTH, 1)
    return pa.table(
        {
            "event_name": EVENT_NAMES.take(event_codes),
            "event_timestamp": times[order],
            "user_pseudo_id": log["user_id"].cast(pa.string()).take(first_rows),
            "event_params": _build_event_params(first_rows // PAGE_LENGTH),
            "items": _build_items(log, first_rows, item_counts),
        }
    )


def _build_event_params(session_ids):
    values = pa.StructArray.from_arrays([pa.array(session_ids)], ["int_value"])
    keys = pa.repeat("ga_session_id", len(values))
    params = pa.StructArray.from_arrays([keys, values], ["key", "value"])
    return pa.ListArray.from_arrays(np.arange(len(params) + 1, dtype=np.int32), params)


def _build_items(log, first_rows, item_counts):
    offsets = np.append(0, item_counts.cumsum())
    rows = log.take(np.arange(offsets[-1]) + np.repeat(first_rows - offsets[:-1], item_counts))
    ids, positions = (
        rows[name].cast(pa.string()).combine_chunks() for name in ("item", "position")
    )
    list_names = pa.repeat("search", len(rows))
    fields = {
        "item_id": ids,
        "item_name": ids,
        "item_list_id": list_names,
        "item_list_name": list_names,
        "item_list_index": positions,
    }
    items = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items)
