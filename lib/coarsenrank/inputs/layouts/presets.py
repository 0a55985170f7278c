"""The field names and event names of each supported tracker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from coarsenrank.inputs.layouts.columns import normalize_name

# Trackers write it in place of an id if the visitor has refused tracking.
NIL_UUID = "00000000-0000-0000-0000-000000000000"
SNOWPLOW_ACTION = (
    "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action_1"
)
SNOWPLOW_PRODUCTS = "contexts_com_snowplowanalytics_snowplow_ecommerce_product_1"
SNOWPLOW_TRANSACTION = "contexts_com_snowplowanalytics_snowplow_ecommerce_transaction_1"
SNOWPLOW_SESSION = "contexts_com_snowplowanalytics_snowplow_client_session_1"


class Preset(NamedTuple):
    """A tracker's schema.

    Attributes:
        fields: by role. An event uses the first that is not null.
        names: the event names of list views, product views and each funnel level.
        signature: the fields that identify the tracker. `a|b` means either, and a name in upper
            case must be spelled so.
        wrapper: the prefix of all fields, if events are nested in a request or a response.
        is_ordered: whether a view's array of items is in display order.
        null_markers: the strings that the tracker writes instead of null.
    """

    fields: dict[str, tuple[str, ...]]
    names: dict[str, tuple[str, ...]]
    signature: tuple[str, ...] = ()
    wrapper: str = ""
    is_ordered: bool = True
    null_markers: tuple[str, ...] = (NIL_UUID,)


DEFAULT_NAMES: dict[str, tuple[str, ...]] = {
    "view": ("view",),
    "product_view": ("product_view", "view_item"),
    "click": ("click", "clicks"),
    "cart": ("cart", "carts", "add_to_cart"),
    "purchase": ("purchase", "transaction", "order", "orders"),
}

PRESETS: dict[str | None, Preset] = {
    None: Preset({}, DEFAULT_NAMES, is_ordered=False),
    "ga4": Preset(
        {
            "event": ("event_name",),
            "time": ("event_timestamp",),
            "item": ("items.item_id", "items.item_name"),
            "device": ("user_pseudo_id",),
            "session": ("event_params.ga_session_id",),
            "list_id": ("items.item_list_id",),
            "list_name": ("items.item_list_name",),
            "position": ("items.item_list_index",),
            "transaction": ("ecommerce.transaction_id",),
        },
        {
            "view": ("view_item_list",),
            "product_view": ("view_item",),
            "click": ("select_item",),
            "cart": ("add_to_cart",),
            "purchase": ("purchase",),
        },
        ("event_name", "event_timestamp", "user_pseudo_id", "items.item_id|items.item_name"),
        null_markers=(NIL_UUID, "(not set)"),
    ),
    "snowplow": Preset(
        {
            "event": (f"{SNOWPLOW_ACTION}.type",),
            "time": ("derived_tstamp", "collector_tstamp"),
            "item": (f"{SNOWPLOW_PRODUCTS}.id",),
            "id": ("event_id",),
            "received": ("collector_tstamp",),
            "device": ("domain_userid", f"{SNOWPLOW_SESSION}.user_id"),
            "session": ("domain_sessionid", f"{SNOWPLOW_SESSION}.session_id"),
            "list_name": (f"{SNOWPLOW_ACTION}.name",),
            "position": (f"{SNOWPLOW_PRODUCTS}.position",),
            "transaction": (f"{SNOWPLOW_TRANSACTION}.transaction_id",),
        },
        {
            "view": ("list_view",),
            "product_view": ("product_view",),
            "click": ("list_click",),
            "cart": ("add_to_cart",),
            "purchase": ("transaction",),
        },
        (f"{SNOWPLOW_ACTION}.type", f"{SNOWPLOW_PRODUCTS}.id"),
    ),
    "ubi": Preset(
        {
            "event": ("action_name",),
            "time": ("timestamp",),
            "item": ("event_attributes.object.object_id",),
            "shown": ("query_response_hit_ids",),
            "user": ("user_id",),
            "device": ("client_id",),
            "session": ("session_id",),
            "search_id": ("query_id",),
            "segment": ("user_query",),
            "position": (
                "event_attributes.position.ordinal",
                "event_attributes.position.ordinal.index",
            ),
        },
        DEFAULT_NAMES
        | {"view": ("impression",), "product_view": ("view",), "click": ("click", "click_through")},
        ("action_name", "event_attributes.object.object_id"),
        wrapper="_source.",
    ),
    "segment": Preset(
        {
            "event": ("event",),
            "time": ("timestamp",),
            "item": ("properties.products.product_id", "properties.product_id"),
            "id": ("messageId",),
            "received": ("receivedAt",),
            "device": ("anonymousId",),
            "list_id": ("properties.list_id",),
            "position": ("properties.products.position",),
            "transaction": ("properties.order_id",),
        },
        {
            "view": ("Product List Viewed", "Product List Filtered", "Viewed Product Category"),
            "product_view": ("Product Viewed", "Viewed Product"),
            "click": ("Product Clicked", "Clicked Product"),
            "cart": ("Product Added", "Added Product"),
            "purchase": ("Order Completed", "Completed Order"),
        },
        ("event", "messageId|anonymousId", "properties.products.product_id|properties.product_id"),
    ),
    "algolia": Preset(
        {
            "event": ("eventSubtype", "eventType"),
            "time": ("timestamp",),
            "item": ("objectIDs",),
            "user": ("authenticatedUserToken",),
            "device": ("userToken",),
            "search_id": ("queryID", "objectData.queryID"),
            "list_name": ("index",),
        },
        DEFAULT_NAMES | {"product_view": (), "purchase": ("purchase", "conversion")},
        ("eventType", "objectIDs", "userToken"),
        wrapper="events.",
    ),
    "metarank": Preset(
        {
            "event": ("type", "event"),
            "time": ("timestamp",),
            "item": ("items.id", "item"),
            "id": ("id",),
            "user": ("user",),
            "session": ("session",),
            "search_id": ("ranking", "id"),
            "segment": ("fields.query",),
        },
        DEFAULT_NAMES | {"view": ("ranking",), "click": ("click", "interaction")},
        ("event", "id", "timestamp", "items.id", "item", "type|ranking"),
    ),
    "google_retail": Preset(
        {
            "event": ("event_type",),
            "time": ("event_time",),
            "item": ("product_details.product.id",),
            "user": ("user_info.user_id",),
            "device": ("visitor_id",),
            "session": ("session_id",),
            "search_id": ("attribution_token",),
            "segment": ("search_query",),
            "offset": ("offset",),
            "transaction": ("purchase_transaction.id",),
        },
        {
            "view": ("search", "category-page-view"),
            "product_view": (),
            "click": ("detail-page-view",),
            "cart": ("add-to-cart",),
            "purchase": ("purchase-complete",),
        },
        ("event_type", "product_details.product.id"),
    ),
    "personalize": Preset(
        {
            "event": ("EVENT_TYPE",),
            "time": ("TIMESTAMP",),
            "item": ("ITEM_ID",),
            "shown": ("IMPRESSION",),
        },
        DEFAULT_NAMES | {"view": (), "product_view": ("view",), "click": ("click", "watch")},
        ("USER_ID", "ITEM_ID", "TIMESTAMP", "IMPRESSION"),
        is_ordered=False,
    ),
}


def find_preset(columns: Sequence[str]) -> str | None:
    """Return the name of the preset whose signature is among `columns`."""
    normalized = set(map(normalize_name, columns))

    def has_field(name: str) -> bool:
        return name in columns if name.isupper() else normalize_name(name) in normalized

    for name, preset in PRESETS.items():
        for prefix in ("", preset.wrapper) if preset.signature else ():
            alternatives = (fields.split("|") for fields in preset.signature)
            if all(any(has_field(prefix + field) for field in fields) for fields in alternatives):
                return name
    return None
