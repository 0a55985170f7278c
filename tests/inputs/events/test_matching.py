"""Event matching on flat tables, compared with a reference implementation and case by case."""

import random
from collections import Counter, namedtuple
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import coarsenrank as cr
from coarsenrank.cli import main
from coarsenrank.errors import DataError
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.preprocessing.event_rows import to_impression_table
from coarsenrank.preprocessing.events.sessionization import join_events
from coarsenrank.preprocessing.loading import open_event_source, open_resources, resolve_layout

COLUMNS = ["event", "timestamp", "user_id", "session_id", "item", "event_id", "list_id", "position"]
Row = namedtuple("Row", "kind time user session item id list position", defaults=[None] * 3)
HOUR = 3600


def build_event_table(rows):
    return pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in rows])


def match_table(table, layout=None):
    """Return the impressions, with the number of levels each reached, and the drop counts."""
    reading = resolve_layout(table, layout or Events(lists="views"))
    with ExitStack() as stack:
        resources = open_resources(reading.table, cr.Settings(), False, stack)
        source = open_event_source(reading.table, reading.layout, resources, Progress())
        joined = join_events(source, reading.layout, lambda matched, _: [matched])
        shown = pa.concat_tables(map(to_impression_table, joined.elements.collect())).to_pandas()
    shown = shown.assign(levels=shown.filter(like="outcomes").sum(axis=1)).fillna({"position": -1})
    return shown, joined.row_counts.dropped


def get_levels(shown):
    return {(row.item, row.position): row.levels for row in shown.itertuples()}


def get_lists(shown):
    return sorted(shown.groupby("id")["item"].agg(lambda items: "".join(sorted(items))))


def simulate_dense_log(seed):
    """Use so few users, items and lists that most clicks have several candidate views.

    A view's position is its time, which identifies it in the result.
    """
    rng = random.Random(seed)
    rows = []
    for time in rng.sample(range(6 * HOUR), 1500):
        kind = rng.choice(["view", "click", "click", "purchase"])
        visitor = (rng.choice("uvw"), rng.choice("12"))
        list_id = rng.choice(["home", "search", None])
        for item in rng.sample("ABCDEFGH", 3 if kind == "view" else 1):
            rows.append(Row(kind, time, *visitor, item, f"event {time}", list_id, str(time)))
    return rows + rng.sample(rows, 200)


def match_by_reference(rows, click_limit, purchase_limit):
    def find_latest(kind, row, limit, accepts):
        same = [
            event
            for event in events
            if (event.kind, event.user, event.item) == (kind, row.user, row.item)
        ]
        earlier = [
            event for event in same if 0 <= row.time - event.time <= limit and accepts(event)
        ]
        return max(earlier, key=lambda event: event.time, default=None)

    def find_view(row):
        if row.kind == "purchase":
            click = find_latest("click", row, purchase_limit, lambda click: True)
            return click and find_view(click)
        return find_latest(
            "view",
            row,
            click_limit,
            lambda view: view.session == row.session and len({view.list, row.list} - {None}) < 2,
        )

    events = set(rows)
    dropped = Counter(repeated_event=len(rows) - len(events))
    attributed = {view: set() for view in events if view.kind == "view"}
    for row in events - attributed.keys():
        view = find_view(row)
        if view is None:
            dropped[f"orphan_{row.kind}"] += 1
        elif row.kind in attributed[view]:
            dropped[f"repeated_{row.kind}"] += 1
        else:
            attributed[view].add(row.kind)
    return {(view.item, view.time): len(kinds) for view, kinds in attributed.items()}, dropped


DENSE_LAYOUT = Events(
    click_within_minutes=20, purchase_within_days=1 / 24, join_views_within_seconds=0
)


@pytest.mark.parametrize("seed", range(3))
def test_matching_agrees_with_the_reference_implementation(seed):
    rows = simulate_dense_log(seed)
    shown, dropped = match_table(build_event_table(rows), DENSE_LAYOUT)

    expected, expected_dropped = match_by_reference(rows, 20 * 60, HOUR)
    assert len(expected_dropped) == 5
    assert dropped == expected_dropped
    assert get_levels(shown) == expected
    assert set(map(len, get_lists(shown))) == {3}


def simulate_tied_log():
    return [
        row._replace(time=row.time // HOUR * HOUR, position=str(row.time % 7))
        for row in simulate_dense_log(2)
    ]


def summarize_matches(table):
    shown, dropped = match_table(table)
    pages = shown.groupby("id")[["item", "position", "levels"]]
    return sorted(sorted(page.to_numpy().tolist()) for _, page in pages), dropped


def test_ties_depend_on_neither_row_order_nor_blocks(monkeypatch):
    rows = simulate_tied_log()
    expected = summarize_matches(build_event_table(rows))
    monkeypatch.setattr("coarsenrank.preprocessing.encoding.BATCH_ENTRIES", 500)
    assert (
        summarize_matches(build_event_table(random.Random(0).sample(rows, len(rows)))) == expected
    )


def test_ties_are_broken_identically_on_spark(spark):
    frame = spark.createDataFrame(build_event_table(simulate_tied_log()).to_pandas()).repartition(5)
    assert summarize_matches(frame) == summarize_matches(build_event_table(simulate_tied_log()))


def test_clicks_are_attributed_by_visitor_and_invalid_rows_are_counted():
    rows = [
        Row("view", 0, None, "s1", "seen before login"),
        Row("click", 9, "ann", "s1", "seen before login"),
        Row("purchase", 24 * HOUR, "ann", "s2", "seen before login"),
        Row("view", 0, None, "s3", "seen by a guest"),
        Row("click", 0, " ", "s3", "seen by a guest"),
        Row("purchase", 9, "s3", None, "seen by a guest"),
        Row("view", 0, "bob", None, "clicked at the limit"),
        Row("click", HOUR // 2, "bob", None, "clicked at the limit"),
        Row("view", 1, "bob", None, "clicked too late"),
        Row("click", 2 + HOUR // 2, "bob", None, "clicked too late"),
        Row("view", 0, None, None, "nobody's"),
        Row("click", 1, None, None, "nobody's"),
        Row("view", None, "bob", None, "timeless"),
        Row("view", 2, "bob", None, ""),
        Row("click", 2, "bob", None, None),
        Row("scroll", 2, "bob", None, None),
        Row(None, 2, "bob", None, None),
    ]
    shown, dropped = match_table(build_event_table(rows))
    assert dict(zip(shown["item"], shown["levels"], strict=True)) == {
        "seen before login": 2,
        "seen by a guest": 1,
        "clicked at the limit": 1,
        "clicked too late": 0,
    }
    assert dropped == {
        "orphan_click": 1,
        "orphan_purchase": 1,
        "no_visitor": 2,
        "missing_time": 1,
        "missing_item": 2,
        "other_event": 2,
    }


def test_custom_column_names_event_names_and_types_are_read():
    large_id = 2**62 + 1
    table = pd.DataFrame(
        [
            ("shown", "2026-03-01 10:00:00", 7, large_id, "x", 2.5, "2.0"),
            ("shown", "2026-03-01 10:00:00", 7, 5, "x", 2.5, "top"),
            ("Tap", "2026-03-01T10:00:09", 7, large_id, None, 1.0, None),
            ("tap", None, 7, 5, None, 1.0, None),
        ],
        columns=["What It.Was", "at", "who", "sku", "q", "w", "Position"],
    )
    columns = {"event": "What It.Was", "time": "at", "user": "who", "item": "sku", "weight": "w"}
    layout = Events(**columns, segment="q", view="shown", click=("tap", "press"))
    shown, dropped = match_table(table, layout)
    assert get_levels(shown) == {(large_id, 2): 1, (5, -1): 0}
    assert shown[["segment", "weight"]].drop_duplicates().to_numpy().tolist() == [["x", 2.5]]
    assert (shown["id"].nunique(), dropped) == (1, {"missing_time": 1})


def test_events_with_arrays_and_nested_fields_are_matched():
    view = {"event": "view", "time": 10, "who": {"id": 1}, "products": [{"id": 7}, {"id": 8}]}
    events = pd.DataFrame([view, view, view | {"event": "click", "products": [{"id": 8}]}])
    layout = Events(item="products.id", user="who.id", position="order")
    shown, dropped = match_table(events, layout)
    assert get_levels(shown) == {(7, 1): 0, (8, 2): 1}
    assert dropped == {"repeated_event": 2}
    with pytest.raises(DataError, match=r"no column 'who\.name'"):
        match_table(events, replace(layout, user="who.name"))


def test_simultaneous_rows_with_distinct_event_ids_form_one_list():
    shown = [(0, "A"), (0, "B"), (5, "A"), (5, "C")]
    rows = [Row("view", time, "u", "s", item, f"{time} {item}") for time, item in shown]
    shown, dropped = match_table(
        build_event_table([*rows, rows[0], Row("click", 9, "u", "s", "C")])
    )
    assert get_lists(shown) == ["AB", "AC"]
    assert dropped == {"repeated_event": 1}


def test_views_that_continue_a_list_are_one_impression():
    parts = [(0, "AB", 1), (4, "CD", 3), (9, "E", 5), (20, "AB", 1), (21, "FG", 3), (200, "HI", 5)]
    rows = [
        Row("view", time, "u", "s", item, str(time), "search", position)
        for time, items, first in parts
        for position, item in enumerate(items, first)
    ]
    rows += [Row("view", 5, "u", "s", "X", "other list", "home", 9), Row("click", 9, "u", "s", "C")]
    assert get_lists(match_table(build_event_table(rows))[0]) == ["ABCDE", "ABFG", "HI", "X"]


def test_single_item_views_form_a_list_until_an_item_repeats():
    rows = [Row("view", time, "u", "s", item) for time, item in enumerate("ABCADE")]
    assert get_lists(
        match_table(build_event_table([*rows, Row("click", 9, "u", "s", "C")]))[0]
    ) == [
        "ABC",
        "ADE",
    ]


def build_funnel_table(*steps):
    views = [Row("view", 0, "u", "s", item) for item in "ABCDE"]
    return build_event_table(
        views + [Row(kind, time, "u", "s", item) for time, (kind, item) in enumerate(steps)]
    )


def test_a_cart_beats_a_click_and_may_come_straight_from_the_list():
    table = build_funnel_table(
        ("click", "B"),
        ("click", "C"),
        ("add_to_cart", "C"),
        ("cart", "D"),
        ("purchase", "D"),
        ("purchase", "E"),
    )
    ranking = cr.fit(table)
    assert ranking.scores["item"].tolist() == list("DCBAE")
    assert ranking.summary.dropped == {"orphan_purchase": 1}


def test_custom_levels_are_ranked_in_order():
    table = build_funnel_table(
        ("tap", "A"),
        ("tap", "B"),
        ("like", "B"),
        ("tap", "C"),
        ("save", "C"),
        ("tap", "D"),
        ("share", "D"),
    )
    layout = Events(levels={level: level for level in ("tap", "like", "save", "share")})
    assert cr.fit(table, layout).scores["item"].tolist() == list("DCBAE")


def build_sessions(view, cart, purchase):
    """Two sessions of one visitor, an hour apart, without a view of any list."""
    steps = [(view, 0, "A"), (view, 70, "B"), (view, 140, "C"), (cart, 150, "B"), (view, 4000, "A")]
    steps += [
        (view, 4070, "C"),
        (view, 4140, "D"),
        (cart, 4150, "C"),
        (cart, 4151, "D"),
        (purchase, 4200, "D"),
    ]
    return pd.DataFrame([(kind, 1.7e9 + time, item) for kind, time, item in steps])


def build_otto_table():
    events = build_sessions("clicks", "carts", "orders").set_axis(["type", "ts", "aid"], axis=1)
    return pd.DataFrame(
        {
            "session": [1, 2],
            "events": [session.to_dict("records") for session in (events[:4], events[4:])],
        }
    )


LOGS_WITHOUT_LISTS = {
    "Retailrocket": build_sessions("view", "addtocart", "transaction")
    .set_axis(["event", "timestamp", "itemid"], axis=1)
    .assign(visitorid=5),
    "REES46": build_sessions("view", "cart", "purchase")
    .set_axis(["event_type", "event_time", "product_id"], axis=1)
    .assign(user_id=5, user_session=[1] * 4 + [2] * 6),
    "OTTO": build_otto_table(),
}


@pytest.mark.parametrize("shape", LOGS_WITHOUT_LISTS)
def test_without_views_of_lists_a_session_is_the_list(shape):
    ranking = cr.fit(LOGS_WITHOUT_LISTS[shape])
    expected = cr.fit(
        pd.DataFrame({"items": [[["B"], ["A", "C"]], [["D"], ["C"], ["A"]]]}), model=cr.Borda()
    )
    assert get_lists(match_table(LOGS_WITHOUT_LISTS[shape], Events())[0]) == ["ABC", "ACD"]
    assert (
        cr.fit(LOGS_WITHOUT_LISTS[shape], model=cr.Borda()).scores["score"].tolist()
        == expected.scores["score"].tolist()
    )
    assert "no views of lists" in ranking.summary.cautions[0]


def test_product_views_are_detected_if_layout_click_names_the_carts():
    shown, _ = match_table(LOGS_WITHOUT_LISTS["Retailrocket"], Events(click="addtocart"))
    assert get_lists(shown) == ["ABC", "ACD"]


@pytest.mark.parametrize("list_source", ["views", "sessions"])
def test_a_heavy_hitter_is_split_into_lists_of_bounded_length(list_source):
    """Pairing these views and clicks by a range join would make 10 billion pairs."""
    number = np.arange(200_000)
    kind = np.where(number % 2, "cart" if list_source == "sessions" else "click", "view")
    table = pd.DataFrame({"event": kind, "ts": 1.7e12 + number, "user_id": 0, "item": number // 2})
    shown, dropped = match_table(table, Events(lists=list_source))
    assert (shown["levels"].tolist(), dropped) == ([1] * 100_000, {})
    assert shown["id"].value_counts().max() <= 500


def test_a_missing_event_name_error_lists_the_logs_names():
    for steps in ([("tap", "A")], [("tap", "A"), ("purchase", "A")]):
        with pytest.raises(
            DataError, match=r"named 'click'.*set layout\.click to one of 'view', .*'tap'"
        ):
            cr.fit(build_funnel_table(*steps))


def test_unmatched_clicks_cause_a_warning():
    table = build_funnel_table(("click", "A"), ("click", "X"), ("click", "Y"))
    assert "67% of the clicks match no view" in cr.fit(table).summary.cautions[0]


def test_a_file_of_events_needs_no_option_and_can_be_evaluated(tmp_path, capsys):
    build_event_table(simulate_dense_log(0)).to_pandas().drop(columns="position").to_csv(
        tmp_path / "events.csv", index=False
    )
    main(["fit", str(tmp_path / "events.csv")])
    assert "Read as events: event, item, id=event_id" in capsys.readouterr().err
    main(["evaluate", str(tmp_path / "events.csv")])
    assert "click_rate" in capsys.readouterr().out
