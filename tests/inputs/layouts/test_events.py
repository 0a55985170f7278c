import pytest

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.presets import PRESETS
from coarsenrank.mappings import build_dataclass, describe_dataclass


def test_columns_are_found_and_absent_optional_ones_unset():
    layout = Events().resolve(["Event Type", "item_id", "event_time", "Session-ID", "order_id"])
    assert layout.time == "event_time"
    assert {role: name for role in layout.roles if (name := getattr(layout, role))} == {
        "event": "Event Type",
        "item": "item_id",
        "session": "Session-ID",
        "transaction": "order_id",
    }


def test_a_preset_supplies_defaults_that_custom_names_override():
    layout = Events(preset="snowplow", view=("list_view", "promo_view"), purchase=())
    fields = [name for names in PRESETS["snowplow"].fields.values() for name in names]
    layout = layout.resolve(list(dict.fromkeys(fields)))
    assert layout.time == ("derived_tstamp", "collector_tstamp")
    names = layout.get_event_names()
    assert (names["view"][1], names["click"], names["purchase"]) == (
        "promo_view",
        ("list_click",),
        (),
    )


def test_a_configuration_round_trips():
    layout = build_dataclass(
        Layout, {"kind": "events", "preset": "ga4", "click": "tap", "position": None}
    )
    assert layout == Events(preset="ga4", click=("tap",), position=None)
    assert build_dataclass(Layout, describe_dataclass(layout)) == layout


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"preset": "GA4"}, "did you mean 'ga4'"),
        ({"levels": {"tap": "tap"}, "cart": "add"}, "not both"),
        ({"click_within_minutes": 0}, "must be positive"),
        ({"purchase_within_days": float("nan")}, "must be positive"),
        ({"click": (), "cart": (), "purchase": ()}, "at least one event name"),
        ({"view": "seen", "click": ("Seen",)}, "only once"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(ConfigError, match=message):
        Events(**fields)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (Events(), "nothing links clicks to views"),
        (Events(session="session_id"), "no column 'session_id'"),
        (Events(preset="ga4"), "no field 'event_name'"),
    ],
)
def test_the_error_names_a_missing_column(layout, message):
    with pytest.raises(DataError, match=message):
        layout.resolve(["event", "item", "timestamp"])
