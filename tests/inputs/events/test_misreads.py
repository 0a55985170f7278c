"""Event logs that invite a wrong reading give the right ranking, or a warning with the fix."""

import math

import pandas as pd
import pytest
from tests.inputs.events.test_matching import get_levels, get_lists, match_table

import coarsenrank as cr
from coarsenrank.inputs.files.loading import load_file
from coarsenrank.inputs.layouts.presets import (
    NIL_UUID,
    SNOWPLOW_ACTION,
    SNOWPLOW_PRODUCTS,
    SNOWPLOW_SESSION,
)

NOON = 1_772_366_400


def build_event(name, seconds, items, user="ann", **fields):
    return {"type": name, "ts": NOON + seconds, "user_id": user, "items": list(items)} | fields


def build_visits(*visits):
    """Each visit is the items shown, the item clicked, and any later (event name, item) pairs."""
    return pd.DataFrame(
        build_event(name, seconds, items, f"user {number}")
        for number, (shown, clicked, *steps) in enumerate(visits)
        for seconds, (name, items) in enumerate([("view", shown), ("click", clicked), *steps])
    )


def find_cautions(table, text, layout=None):
    cautions = cr.fit(table, layout).summary.cautions
    return [caution for caution in cautions if text in caution]


@pytest.mark.parametrize("unmatched_steps", [[], [("purchase", "Z")]])
def test_levels_that_nothing_reached_are_not_part_of_the_funnel(unmatched_steps):
    table = build_visits(*[("AB", "A")] * 5, ("AB", "B"), ("AB", "B", *unmatched_steps))
    expected = cr.fit(table, cr.Events(cart=(), purchase=()))
    pd.testing.assert_frame_equal(cr.fit(table).scores, expected.scores)


def test_a_cart_may_follow_a_view_in_a_log_without_purchases():
    shown, dropped = match_table(build_visits(("ABC", "A", ("cart", "B"))))
    assert (shown["levels"].tolist(), dropped) == ([1, 1, 0], {})
    assert len(shown.filter(like="outcomes").columns) == 2


def test_array_order_is_offered_as_the_position():
    # The odds of a click on A are 4 at the top and 1 below.
    table = build_visits(*[("AB", "A")] * 4, ("AB", "B"), ("BA", "A"), ("BA", "B"))
    assert find_cautions(table, "layout.position=order")
    assert not find_cautions(table, "layout.position=order", cr.Events(position=None))
    scores = cr.fit(table, cr.Events(position="order"), cr.PlackettLuce()).scores["score"]
    assert scores[0] - scores[1] == pytest.approx(math.log(2), abs=0.01)


@pytest.mark.parametrize(
    ("column", "layout"),
    [
        ("searchId", cr.Events()),
        ("token", cr.Events(search_id="token")),
        ("term", cr.Events(segment="term")),
    ],
)
def test_a_click_belongs_to_the_search_that_it_names(column, layout):
    events = [
        build_event("view", 0, "AB", **{column: "first"}),
        build_event("view", 100, "CBA", **{column: "second"}),
        build_event("click", 110, "A", **{column: "first"}),
        build_event("click", 111, "B"),
    ]
    shown, _ = match_table(pd.DataFrame(events), layout)
    shown["size"] = shown.groupby("id")["item"].transform("size")
    assert shown[shown["levels"] > 0].set_index("item")["size"].to_dict() == {"A": 2, "B": 3}


def test_a_search_id_outlasts_the_session_and_excludes_other_searches():
    events = [
        build_event("view", 0, "AB", query_id=1, session_id=1),
        build_event("view", 600, "CD", query_id=1, session_id=1),
        build_event("click", 9000, "A", query_id=1, session_id=2),
        build_event("view", 9001, "EA", query_id=2, session_id=2),
        build_event("click", 9002, "A", query_id=2, session_id=2),
        build_event("click", 9003, "E", query_id=1, session_id=2),
        build_event("cart", 9004, "A", query_id=1, session_id=2),
    ]
    shown, dropped = match_table(pd.DataFrame(events), cr.Events(position="order"))
    assert get_lists(shown) == ["ABCD", "AE"]
    assert {key: level for key, level in get_levels(shown).items() if level} == {
        ("A", 1): 2,
        ("A", 2): 1,
    }
    assert dropped == {"orphan_click": 1}


@pytest.mark.parametrize("block_entries", [4, 1000])
def test_events_of_ids_that_were_never_shown_cause_a_warning(block_entries, monkeypatch):
    monkeypatch.setattr("coarsenrank.preprocessing.encoding.BATCH_ENTRIES", block_entries)
    carts = ["A/red", "A/red", "A/blue", "A", "C"]
    table = build_visits(*[("AB", "A", ("cart", [item])) for item in carts], ("BC", "B"))
    [caution] = find_cautions(table, "never shown")
    assert caution.startswith("3 of 5 cart events")
    assert "'A/red', 'A/blue'," in caution


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ([(0, "AB"), (0.2, "CD"), (0.4, "E")], ["ABCDE"]),
        ([(0, "E"), (0, "AB")], ["ABE"]),
        ([(0, "AB"), (20, "CD")], ["AB", "CD"]),
        ([(0, "AB"), (0.2, "CB"), (0.4, "A")], ["AB", "CBA"]),
    ],
)
def test_views_without_positions_are_joined_if_sent_together(views, expected):
    events = [build_event("view", *view) for view in views] + [build_event("click", 30, "A")]
    shown, _ = match_table(pd.DataFrame(events), cr.Events(position="order"))
    pages = shown.sort_values("position").groupby("id")
    assert sorted(pages["item"].agg("".join)) == expected
    assert (shown["position"] == pages.cumcount().sort_index() + 1).all()


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ([(0, "CD", 3), (30, "XY", 1)], ["CD", "XY"]),
        ([(0, "AB", 1), (90, "CD", 3), (120, "WX", 1), (130, "YZ", 3)], ["AB", "CD", "WXYZ"]),
        ([(0, "CD", 3), (0.1, "AB", 1)], ["ABCD"]),
        ([(0, "ABC", 1), (5, "XY", 3)], ["ABC", "XY"]),
    ],
)
def test_a_later_page_is_not_joined_with_the_next_search(views, expected):
    events = [
        build_event("view", seconds, items, position=list(range(first, first + len(items))))
        for seconds, items, first in views
    ]
    table = pd.DataFrame([*events, build_event("click", 200, "C", position=[])])
    assert get_lists(match_table(table)[0]) == expected


def test_positions_that_restart_cause_a_warning_whose_options_work():
    rows = [("view", 0, item, 1 + n % 2, n // 2) for n, item in enumerate("ABCD")]
    rows += [("click", 5, "A", 1, 0), ("click", 6, "D", 2, 1)]
    table = pd.DataFrame(rows, columns=["event", "ts", "item", "position", "pageNumber"])
    table = table.assign(user_id="ann", skipped=2 * table["pageNumber"])
    [caution] = find_cautions(table, "share a position")
    assert "layout.list_id=pageNumber" in caution
    assert not find_cautions(table, "share a position", cr.Events(list_id="pageNumber"))
    shown, _ = match_table(table, cr.Events(offset="skipped"))
    assert get_levels(shown) == {("A", 1): 1, ("B", 2): 0, ("C", 3): 0, ("D", 4): 1}


def test_positions_from_both_zero_and_one_cause_a_warning():
    table = build_visits(("AB", "A"), ("AB", "B"), ("BA", "A"), ("BA", "B"))
    table["position"] = [[first, first + 1] for first in (0, 0, 1, 1) * 2]
    assert find_cautions(table, "2 lists begin at position 0 and 2 at position 1")


def test_serial_days_as_times_cause_a_warning():
    table = build_visits(("AB", "A"), ("AB", "B"))
    assert find_cautions(table.assign(ts=25_569 + table["ts"] / 86_400), "serial days")
    assert not find_cautions(table, "serial days")


def test_many_events_without_a_visitor_cause_a_warning():
    table = build_visits(("AB", "A"), ("AB", "B"), ("AB", "A"))
    table = table.assign(cookie=table["user_id"], user_id=table["user_id"].replace("user 2", None))
    assert find_cautions(table, "3 of 9 event items have no user, device or session")
    assert not match_table(table.rename(columns={"cookie": "Anonymous ID"}))[1]


def test_an_ignored_subtype_causes_a_warning_whose_option_works():
    table = build_visits(("AB", "A", ("goal", "A")), ("AB", "B"))
    table["subtype"] = table["type"].map({"goal": "purchase"})
    assert find_cautions(table, "layout.event=[subtype, type]")
    assert match_table(table, cr.Events(event=("subtype", "type")))[0]["levels"].max() == 2


def test_snowplows_anonymous_visitors_are_not_one_device():
    steps = [("list_view", "AB", "one"), ("list_click", "A", "one"), ("transaction", "A", "two")]
    rows = [
        {
            "collector_tstamp": NOON + seconds,
            SNOWPLOW_SESSION: [{"user_id": NIL_UUID, "session_id": session}],
            SNOWPLOW_ACTION: {"type": name},
            SNOWPLOW_PRODUCTS: [{"id": item} for item in items],
        }
        for seconds, (name, items, session) in enumerate(steps)
    ]
    shown, dropped = match_table(pd.DataFrame(rows))
    assert (shown["user"].isna().all(), dropped) == (True, {"orphan_purchase": 1})


def test_a_file_may_mix_time_formats_and_lack_some_times(tmp_path):
    lines = ["view,1772366400,A", "view,2026-03-01 13:00+01:00,B", "click,1772366405000000,B"]
    lines += ["click,n/a,A", "click, ,A"]
    text = "event,time,item,user_id\n" + "".join(f"{line},ann\n" for line in lines)
    (path := tmp_path / "events.csv").write_text(text)
    shown, dropped = match_table(*load_file(path))
    assert (get_lists(shown), dropped) == (["AB"], {"missing_time": 2})
    assert get_levels(shown) == {("A", -1): 0, ("B", -1): 1}
