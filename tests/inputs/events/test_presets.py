"""GA4 and Snowplow tables give the same ranking as the impressions that generated them."""

import datetime
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import coarsenrank as cr
from coarsenrank.errors import DataError
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.presets import SNOWPLOW_ACTION, SNOWPLOW_PRODUCTS, SNOWPLOW_SESSION

pytest.importorskip("pyspark")
from tests.inputs.events.tables import (
    DAY,
    SECOND,
    TABLE_BUILDERS,
    Event,
    build_ga4_table,
    build_raw_log,
    build_snowplow_table,
)
from tests.inputs.events.test_matching import get_levels, get_lists, match_table

NOON = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
VIEW = Event("view", NOON, ("A", "B"), id="view")
CLICK = Event("click", NOON + SECOND, ("B",), id="click")


def round_trip_parquet(frame, directory):
    frame.write.mode("overwrite").parquet(str(directory / "events"))
    return pq.read_table(directory / "events")


@pytest.fixture(scope="module")
def impressions():
    simulation = Simulation(lists=1200, items=12, length=5, queries=2, users=60, seed=11)
    return simulation.table().to_pandas()


@pytest.mark.parametrize("preset", TABLE_BUILDERS)
def test_a_table_with_errors_gives_the_ranking_of_its_clean_impressions(
    spark, impressions, preset, tmp_path
):
    log = build_raw_log(impressions, seed=3)
    table, layout = (
        TABLE_BUILDERS[preset](spark, log.events),
        Events(preset=preset, segment="list_id"),
    )
    ranking = cr.fit(table, layout, engine="spark")
    in_process = cr.fit(round_trip_parquet(table, tmp_path)[::-1], layout)
    pd.testing.assert_frame_equal(ranking.scores, in_process.scores, atol=2e-3)
    assert ranking.summary.reading == in_process.summary.reading

    expected = cr.fit(impressions, cr.Impressions(segment="query", time="shown_at"))
    expected.scores["mean_position"] += ranking.positions["position"][0] - 1  # some count from 0
    pd.testing.assert_frame_equal(ranking.scores, expected.scores, atol=2e-3, check_dtype=False)
    assert list(ranking.positions.effect) == pytest.approx(
        list(expected.positions.effect), abs=2e-3
    )
    assert ranking.summary.observations == expected.summary.observations
    assert len(log.dropped) == 6
    assert ranking.summary.dropped == log.dropped | expected.summary.dropped


@pytest.mark.parametrize("first_index", [0, 1])
def test_missing_positions_start_at_the_sites_first_position(spark, first_index):
    unnumbered = replace(VIEW, time=NOON + DAY, items=("C", "D"), has_positions=False)
    shown, _ = match_table(
        build_ga4_table(spark, [VIEW, CLICK, unnumbered], first_index), Events(preset="ga4")
    )
    assert {row.item: row.position - first_index for row in shown.itertuples()} == {
        "A": 0,
        "B": 1,
        "C": 0,
        "D": 1,
    }


def test_ga4_separates_simultaneous_views_and_devices_and_reads_nested_segments(spark):
    events = [
        replace(VIEW, user="ann"),
        replace(VIEW, items=("C", "D")),
        CLICK,
        replace(CLICK, items=("A",), device="a stranger's, with the same session id"),
        Event("purchase", NOON + DAY, ("B",), device="phone", user="ann"),
    ]
    shown, dropped = match_table(
        build_ga4_table(spark, events), Events(preset="ga4", segment="geo.country")
    )
    assert get_levels(shown) == {("A", 1): 0, ("B", 2): 2, ("C", 1): 0, ("D", 2): 0}
    assert get_lists(shown) == ["AB", "CD"]
    assert set(shown["segment"]) == {"Japan"}
    assert dropped == {"orphan_click": 1}


def test_snowplow_keeps_the_copy_collected_first(spark):
    later_copy = replace(VIEW, items=("B", "A", "C"), time=NOON - SECOND, delay=DAY)
    table = build_snowplow_table(spark, [later_copy, VIEW, CLICK])
    shown, dropped = match_table(table, Events(preset="snowplow"))
    assert get_levels(shown) == {("A", 0): 0, ("B", 1): 1}
    assert dropped == {"repeated_event": 3}


def test_the_error_names_a_missing_field(spark):
    table = build_ga4_table(spark, [VIEW, CLICK])
    with pytest.raises(DataError, match=r"no column 'geo\.contry'; did you mean 'geo\.country'"):
        match_table(table, Events(preset="ga4", segment="geo.contry"))
    with pytest.raises(DataError, match=r"no field 'items\.item_id'"):
        match_table(table.drop("items"), Events(preset="ga4"))


def build_ga4_row(name, second, *items, **fields):
    entry = dict.fromkeys(["item_id", "item_name", "item_list_id", "item_list_name"], "(not set)")
    return {
        "event_name": name,
        "event_timestamp": (1_772_366_400 + second) * 10**6,
        "user_pseudo_id": "device",
        "event_params": [{"key": "term", "value": {"string_value": "tea", "int_value": 0}}],
        "items": [entry | item for item in items],
    } | fields


@pytest.fixture(params=["local", "spark"])
def create_table(request, tmp_path):
    def write_and_read(rows):
        pq.write_table(arrow_table := pa.Table.from_pylist(rows), path := tmp_path / "rows.parquet")
        return (
            arrow_table
            if request.param == "local"
            else request.getfixturevalue("spark").read.parquet(str(path))
        )

    return write_and_read


def test_ga4_matches_items_by_name_and_lists_by_id_or_name(create_table):
    both = {"item_list_id": "L1", "item_list_name": "Search"}
    rows = [
        build_ga4_row("view_item_list", 0, *({"item_name": name} | both for name in "ABC")),
        build_ga4_row("select_item", 1, {"item_name": "A", "item_list_name": "Search"}),
        build_ga4_row(
            "select_item", 2, {"item_name": "B", "item_list_id": "L2", "item_list_name": "Search"}
        ),
        build_ga4_row("add_to_cart", 3, {"item_name": "A"}),
        build_ga4_row("view_item", 3, {"item_name": "A"}),
    ]
    shown, dropped = match_table(
        create_table(rows), Events(preset="ga4", segment="event_params.term")
    )
    assert get_levels(shown) == {("A", 1): 2, ("B", 2): 0, ("C", 3): 0}
    assert (set(shown["segment"]), dropped) == ({"tea"}, {"orphan_click": 1, "other_event": 1})


def test_a_preset_is_detected_and_its_fields_can_be_overridden(create_table):
    rows = [
        build_ga4_row(
            "view_item_list",
            0,
            {"item_id": "1", "item_name": "A"},
            {"item_id": "2", "item_name": "B"},
        ),
        build_ga4_row("select_item", 1, {"item_id": "2", "item_name": "B"}),
    ]
    scores = cr.fit(create_table(rows)).predict(pd.DataFrame({"item": ["2", "1"]}))["score"]
    assert scores[0] > scores[1]
    layout = Events(
        preset="ga4", item="items.item_name", segment=("event_params.term", "user_pseudo_id")
    )
    assert cr.fit(create_table(rows), layout).scores[["segment", "item"]].iloc[0].tolist() == [
        "tea | device",
        "B",
    ]


def test_ga4_without_list_views_takes_its_product_views(create_table):
    rows = [build_ga4_row("view_item", 100 * n, {"item_id": item}) for n, item in enumerate("ABC")]
    shown, _ = match_table(
        create_table([*rows, build_ga4_row("add_to_cart", 400, {"item_id": "B"})]),
        Events(preset="ga4"),
    )
    assert (get_lists(shown), shown["levels"].sum()) == (["ABC"], 1)


def test_snowplows_mobile_events_have_their_visitor_in_a_context(create_table):
    def build_row(kind, items, web=None, app=None):
        return {
            "event_id": f"{kind} {web}",
            "collector_tstamp": NOON,
            "domain_userid": web,
            SNOWPLOW_SESSION: app and [{"user_id": app, "session_id": "one"}],
            SNOWPLOW_ACTION: {"type": kind},
            SNOWPLOW_PRODUCTS: [{"id": item} for item in items],
        }

    rows = [
        build_row(*step, **visitor)
        for visitor in ({"web": "w"}, {"app": "a"})
        for step in [("list_view", "AB"), ("list_click", "B")]
    ]
    ranking = cr.fit(create_table(rows))
    assert (ranking.summary.observations, ranking.summary.dropped) == (2, {})


def test_downweighted_users_have_the_same_ids_on_both_engines(spark, tmp_path):
    attack = cr.Attack("reverse", share=0.3, accounts=2)
    log = Simulation(lists=3000, items=12, length=4, users=900, seed=2, attack=attack).table()
    table = build_snowplow_table(spark, build_raw_log(log.to_pandas(), seed=1).events)
    accounts = [
        cr.fit(source, settings=cr.Settings(accounts=True)).accounts
        for source in (table, round_trip_parquet(table, tmp_path))
    ]
    assert accounts[0]["user"][0].startswith("user ")
    assert set(accounts[0]["user"][:2]) == set(accounts[1]["user"][:2])
    rates = [
        cr.evaluate(table, models=[cr.ClickRate()], engine=engine) for engine in ("spark", "auto")
    ]
    assert rates[0].table["hit_rate"][0] == pytest.approx(rates[1].table["hit_rate"][0])
    assert rates[0].table["hit_rate"][0] > 0.25
