"""Simulated searches, as clean impressions and as the records of each tracker."""

import datetime
import json
import random
from typing import NamedTuple

import pandas as pd

START = datetime.datetime(2026, 3, 1, 8, tzinfo=datetime.UTC)


class Search(NamedTuple):
    """One item is clicked. `depth` is 1 for that alone, 2 with a cart, and 3 with a purchase."""

    id: str
    visitor: str
    query: str
    items: list[str]
    clicked: str
    depth: int
    start: datetime.datetime

    def format_time(self, seconds):
        return (self.start + datetime.timedelta(seconds=seconds)).isoformat()

    def to_milliseconds(self, seconds):
        return round(1000 * (self.start.timestamp() + seconds))

    def iter_steps(self, *names):
        """Yield the delay in seconds and the name of each level that was reached."""
        return zip((10, 20, 30), names[: self.depth], strict=False)


def simulate_searches(seed=0, search_count=60):
    rng = random.Random(seed)
    return [
        Search(
            f"search {number}",
            f"visitor {number % 7}",
            rng.choice(["kettle", "teapot"]),
            items := rng.sample(["11", "12", "13", "14", "15", "16"], 4),
            rng.choice(items),
            rng.randint(1, 3),
            START + datetime.timedelta(minutes=5 * number),
        )
        for number in range(search_count)
    ]


def build_impressions(searches):
    """Return one row per item shown, with the number of `levels` that it reached."""
    rows = [
        (search.id, search.query, item, position, search.depth * (item == search.clicked))
        for search in searches
        for position, item in enumerate(search.items, 1)
    ]
    return pd.DataFrame(rows, columns=["id", "segment", "item", "position", "levels"])


def iter_ubi_records(search, with_impressions=True):
    """A bulk request with both indexes, whose times and ids are sometimes numbers."""
    common = {"query_id": search.id, "client_id": search.visitor, "user_query": search.query}
    is_numeric = search.id.endswith("3")

    def build_event(name, seconds, item):
        position = {"ordinal": search.items.index(item) + 1}
        return common | {
            "action_name": name,
            "user_id": "",
            "timestamp": (search.to_milliseconds if is_numeric else search.format_time)(seconds),
            "event_attributes": {
                "object": {"object_id": int(item) if is_numeric else item},
                "position": position,
            },
        }

    documents = [
        common | {"timestamp": search.format_time(0), "query_response_hit_ids": search.items}
    ]
    if with_impressions:  # one by one, while the visitor scrolls
        documents += [build_event("impression", *entry) for entry in enumerate(search.items)]
    documents.append(build_event("view", 11, search.clicked))
    steps = search.iter_steps("click", "add_to_cart", "purchase")
    documents += [build_event(name, seconds, search.clicked) for seconds, name in steps]
    for document in documents:
        yield {"index": {"_index": "ubi_events" if "action_name" in document else "ubi_queries"}}
        yield document


def iter_segment_records(search):
    def build_event(name, seconds, **properties):
        return {
            "type": "track",
            "event": name,
            "messageId": f"{search.id} {name}",
            "anonymousId": search.visitor,
            "userId": None,
            "timestamp": search.format_time(seconds),
            "properties": properties,
        }

    products = [{"product_id": item, "position": n} for n, item in enumerate(search.items, 1)]
    name = "Product List Filtered" if search.depth == 2 else "Product List Viewed"
    yield build_event(name, 0, list_id="results", products=products)
    for seconds, name in search.iter_steps("Clicked Product", "Product Added", "Order Completed"):
        product = {"product_id": search.clicked}
        order = {"order_id": search.id, "products": [product]}
        properties = order if name == "Order Completed" else product | {"products": []}
        yield build_event(name, seconds, **properties)


def iter_algolia_records(search):
    """One request, whose view is split in two events."""

    def build_event(event_type, seconds, items, **fields):
        time = search.to_milliseconds(seconds)
        common = {"index": "shop", "userToken": search.visitor, "timestamp": time}
        return common | {"eventType": event_type, "objectIDs": items} | fields

    events = [build_event("view", 0, items) for items in (search.items[3:], search.items[:3])]
    for seconds, name in search.iter_steps("click", "addToCart", "purchase"):
        details = [{"queryID": search.id, "price": "9.50" if name == "purchase" else 9.5}]
        conversion = {"eventSubtype": name, "objectData": details}
        fields = {"queryID": search.id} if name == "click" else conversion
        event_type = "click" if name == "click" else "conversion"
        events.append(build_event(event_type, seconds, [search.clicked], **fields))
    yield {"events": events}


def iter_metarank_records(search):
    def build_event(name, seconds, **fields):
        time = str(search.to_milliseconds(seconds))
        return {"event": name, "id": f"{search.id} {seconds}", "timestamp": time} | fields

    fields = [{"name": "tags", "value": ["new"]}, {"name": "price", "value": 3}]
    yield build_event("item", -1, item=search.clicked, fields=fields)
    yield build_event(
        "ranking",
        0,
        user=search.visitor,
        fields=[{"name": "source", "value": "search"}, {"name": "query", "value": search.query}],
        items=[{"id": item} for item in search.items],
    )
    for seconds, name in search.iter_steps("click", "cart", "purchase"):
        ranking = "" if name == "cart" or search.depth == 1 else f"{search.id} 0"
        fields = {"type": name, "item": search.clicked, "user": search.visitor, "ranking": ranking}
        yield build_event("interaction", seconds, **fields)


def iter_google_retail_records(search):
    """The proto's field names, and results on two pages."""

    def build_event(name, seconds, items, **fields):
        details = [{"product": {"id": item}} for item in items]
        common = {"visitor_id": search.visitor, "event_time": search.format_time(seconds)}
        return common | {"event_type": name, "product_details": details} | fields

    yield build_event("search", 0, search.items[:2], search_query=search.query)
    yield build_event("search", 5, search.items[2:], search_query=search.query, offset=2)
    for seconds, name in search.iter_steps("detail-page-view", "add-to-cart", "purchase-complete"):
        yield build_event(name, seconds, [search.clicked])


def iter_personalize_records(search):
    for seconds, name in search.iter_steps("Watch", "AddToCart", "Purchase"):
        yield {
            "USER_ID": search.visitor,
            "ITEM_ID": search.clicked,
            "TIMESTAMP": search.to_milliseconds(seconds) // 1000,
            "EVENT_TYPE": name,
            "IMPRESSION": "|".join(search.items) if name == "Watch" else None,
        }


RECORD_BUILDERS = {
    "ubi": iter_ubi_records,
    "segment": iter_segment_records,
    "algolia": iter_algolia_records,
    "metarank": iter_metarank_records,
    "google_retail": iter_google_retail_records,
    "personalize": iter_personalize_records,
}


def write_records(directory, searches, build_records):
    """Write JSON Lines in random order, and return the path."""
    records = [record for search in searches for record in build_records(search)]
    random.Random(0).shuffle(records)
    (path := directory / "events.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path
