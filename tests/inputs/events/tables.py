"""Build raw GA4 and Snowplow tables from clean impressions, with injected data errors."""

import datetime
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from coarsenrank.inputs.layouts.presets import (
    SNOWPLOW_ACTION,
    SNOWPLOW_PRODUCTS,
    SNOWPLOW_TRANSACTION,
)

SECOND = datetime.timedelta(seconds=1)
DAY = datetime.timedelta(days=1)
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

GA4_SCHEMA = """
    event_date string, event_timestamp long, event_name string,
    user_pseudo_id string, user_id string, geo struct<country: string>,
    event_params array<struct<key: string, value: struct<string_value: string, int_value: long>>>,
    ecommerce struct<transaction_id: string>,
    items array<struct<item_id: string, price: double, item_list_id: string,
                       item_list_name: string, item_list_index: string>>"""
SNOWPLOW_SCHEMA = f"""
    event_id string, derived_tstamp timestamp, collector_tstamp timestamp, load_tstamp timestamp,
    load_tstamp_date date, domain_userid string, domain_sessionid string, user_id string,
    {SNOWPLOW_ACTION} struct<type: string, name: string>,
    {SNOWPLOW_PRODUCTS} array<struct<id: string, position: int>>,
    {SNOWPLOW_TRANSACTION} array<struct<transaction_id: string>>"""


@dataclass(frozen=True)
class Event:
    kind: str
    time: datetime.datetime
    items: tuple = ()
    id: str = "event"
    device: str | None = "device"
    user: str | None = None
    session: int | None = 1
    list_name: str | None = None
    has_positions: bool = True
    transaction: str | None = None
    delay: datetime.timedelta = SECOND


@dataclass
class RawLog:
    events: list = field(default_factory=list)
    dropped: Counter = field(default_factory=Counter)
    """The expected drop counts, recorded as the errors are injected."""

    def add_invalid_event(self, event, reason):
        self.events.append(event)
        self.dropped[reason] += max(len(event.items), 1)


def build_raw_log(impressions, seed):
    """Return shuffled events that are equivalent to `impressions`, a simulated click log."""
    rng = np.random.default_rng(seed)
    log = RawLog()
    for number, page in impressions.groupby("impression_id"):
        events = _build_valid_events(number, page, rng)
        log.events += events
        _add_invalid_events(log, events, rng)
    rng.shuffle(log.events)
    return log


def _build_valid_events(number, page, rng):
    first = page.iloc[0]
    view = Event(
        "view",
        first.shown_at.to_pydatetime(),
        tuple(page["item"]),
        id=f"view {number}",
        device=f"browser of {first.user_id}",
        user=first.user_id if rng.random() < 0.5 else None,
        session=int(number),
        list_name=first.get("query", "search"),
        has_positions=rng.random() < 0.8,
        delay=2 * DAY if rng.random() < 0.1 else SECOND,
    )
    events = [view]
    for row in page[page.clicked].itertuples():
        # In GA4 a quick click has the timestamp of its view, since both are sent in one batch.
        time = view.time + int(rng.choice([0, 5, 40])) * SECOND
        click = replace(view, kind="click", time=time, items=(row.item,), id=f"click {row.Index}")
        events.append(replace(click, user=first.user_id, delay=SECOND))
        if row.purchased:
            purchase_fields = {
                "id": f"purchase {row.Index}",
                "transaction": f"order {row.Index}",
                "session": -1,
            }
            events.append(replace(click, kind="purchase", time=time + SECOND, **purchase_fields))
    return events


def _add_invalid_events(log, events, rng):
    for event in events:
        if rng.random() < 0.15:
            log.add_invalid_event(replace(event, delay=event.delay + DAY), "repeated_event")
        if event.kind == "purchase" and rng.random() < 0.3:
            reload = replace(event, id=f"{event.id} reloaded", time=event.time + 60 * SECOND)
            log.add_invalid_event(reload, "repeated_event")
    view = events[0]
    invalid = replace(view, id=f"stray after {view.id}", time=view.time + SECOND, items=("unseen",))
    invalid_events = {
        "orphan_click": replace(invalid, kind="click"),
        "orphan_purchase": replace(invalid, kind="purchase", items=("never clicked",)),
        "no_visitor": replace(invalid, device=None, user=None, session=None),
        "missing_item": replace(invalid, items=()),
        "other_event": replace(invalid, kind="other", items=()),
    }
    for reason, event in invalid_events.items():
        if rng.random() < 0.05:
            log.add_invalid_event(event, reason)


def build_ga4_table(spark, events, first_index=1):
    names = {"view": "view_item_list", "click": "select_item", "other": "page_view"}

    def build_row(event):
        name = event.list_name or "(not set)"
        items = [
            (item, 9.5, "(not set)", name, str(index) if event.has_positions else "(not set)")
            for index, item in enumerate(event.items, first_index)
        ]
        return (
            f"{event.time:%Y%m%d}",
            (event.time - EPOCH) // datetime.timedelta(microseconds=1),
            names.get(event.kind, event.kind),
            event.device,
            event.user,
            ("Japan",),
            [("page_title", ("Shop", None)), ("ga_session_id", (None, event.session))],
            (event.transaction or "(not set)",),
            items,
        )

    return spark.createDataFrame([build_row(event) for event in events], GA4_SCHEMA)


def build_snowplow_table(spark, events):
    types = {"view": "list_view", "click": "list_click", "purchase": "transaction"}

    def build_row(event):
        received = event.time + event.delay
        # The derived time is sometimes null, so that the collector's time is used.
        derived = None if event.kind == "purchase" and event.delay == SECOND else event.time
        items = [
            (item, index if event.has_positions else None) for index, item in enumerate(event.items)
        ]
        return (
            event.id,
            derived,
            received,
            received + SECOND,
            (received + SECOND).date(),
            event.device,
            None if event.session is None else f"session {event.session}",
            event.user,
            (types[event.kind], event.list_name) if event.kind in types else None,
            items or None,
            [(event.transaction,)] if event.transaction else None,
        )

    return spark.createDataFrame([build_row(event) for event in events], SNOWPLOW_SCHEMA)


TABLE_BUILDERS = {"ga4": build_ga4_table, "snowplow": build_snowplow_table}
