"""Each tracker's records are recognized, and give the impressions that generated them."""

import datetime
from functools import partial

import pandas as pd
import pytest
from tests.inputs.events.test_matching import match_table
from tests.inputs.events.trackers import (
    RECORD_BUILDERS,
    START,
    build_impressions,
    iter_metarank_records,
    iter_personalize_records,
    iter_ubi_records,
    simulate_searches,
    write_records,
)

import coarsenrank as cr
from coarsenrank.inputs.files.loading import load_file

SEARCHES = simulate_searches()
IMPRESSIONS = build_impressions(SEARCHES)
COMPARED_COLUMNS = {
    "ubi": ["segment", "position"],
    "segment": ["position"],
    "algolia": ["position"],
    "metarank": ["segment", "position"],
    "google_retail": ["segment", "position"],
    "personalize": [],
}


def assert_same_impressions(table, layout, preset):
    def list_pages(rows):
        columns = [*COMPARED_COLUMNS[preset], "item", "levels"]
        return sorted(sorted(page[columns].to_numpy().tolist()) for _, page in rows.groupby("id"))

    shown, dropped = match_table(table, layout)
    assert layout.preset == preset
    assert list_pages(shown) == list_pages(IMPRESSIONS)
    assert ("segment" in shown) == ("segment" in COMPARED_COLUMNS[preset])
    assert set(dropped) <= {"other_event"}


def build_json_job(path):
    from tests.lake.helpers import build_job_config

    source = {"path": str(path), "format": "json"}
    return build_job_config(path.parent, source=source, layout={}, window={"days": 2})


@pytest.mark.parametrize("preset", RECORD_BUILDERS)
def test_a_file_is_recognized_without_options(preset, tmp_path):
    path = write_records(tmp_path, SEARCHES, RECORD_BUILDERS[preset])
    assert_same_impressions(*load_file(path), preset)


@pytest.mark.parametrize("preset", RECORD_BUILDERS)
def test_a_job_recognizes_its_source_without_options(spark, preset, tmp_path):
    from coarsenrank.job import read_log

    path = write_records(tmp_path, SEARCHES, RECORD_BUILDERS[preset])
    log = read_log(spark, build_json_job(path), START.date())
    assert log.freshness.undated_count == 0
    assert_same_impressions(log.frame, log.layout, preset)


def test_ubi_gives_the_ranking_of_its_impressions_per_query(tmp_path):
    ranking = cr.fit(*load_file(write_records(tmp_path, SEARCHES, iter_ubi_records)))
    levels = enumerate(["click", "cart", "purchase"], 1)
    outcomes = {name: IMPRESSIONS["levels"] >= level for level, name in levels}
    users = IMPRESSIONS["id"].map({search.id: search.visitor for search in SEARCHES})
    times = IMPRESSIONS["id"].map({search.id: search.start for search in SEARCHES})
    expected = cr.fit(
        IMPRESSIONS.assign(**outcomes, user_id=users, time=times),
        cr.Impressions(id="id", segment="segment", outcomes=tuple(outcomes)[::-1], time="time"),
    )
    pd.testing.assert_frame_equal(ranking.scores, expected.scores, atol=2e-3, check_dtype=False)


def test_ubi_without_impressions_takes_the_hits_of_its_queries(tmp_path):
    path = write_records(tmp_path, SEARCHES, partial(iter_ubi_records, with_impressions=False))
    assert_same_impressions(*load_file(path), "ubi")


def test_views_without_a_query_form_one_segment_unless_the_user_set_the_column(tmp_path):
    searches = [search._replace(query="") if search.depth == 1 else search for search in SEARCHES]
    path = write_records(tmp_path, searches, iter_ubi_records)

    def fit_file(**fields):
        return cr.fit(*load_file(path, fields))

    assert set(fit_file().scores["segment"]) == {"kettle", "teapot", "(no query)"}
    missing_count = 4 * sum(search.depth == 1 for search in SEARCHES)
    assert fit_file(segment="user_query").summary.dropped["missing_segment"] == missing_count
    assert not fit_file(segment=None).is_segmented


def test_a_log_without_any_query_is_not_segmented(tmp_path):
    searches = [search._replace(query=None) for search in SEARCHES]
    path = write_records(tmp_path, searches, iter_metarank_records)
    assert not cr.fit(*load_file(path), cr.PlackettLuce()).is_segmented


def test_metarank_needs_neither_the_ranking_field_nor_scalar_parameters(tmp_path):
    def iter_records(search):
        for record in iter_metarank_records(search):
            record.pop("ranking", None)
            yield record | {"fields": [{"name": "tags", "value": ["new"]}]}

    shown, dropped = match_table(*load_file(write_records(tmp_path, SEARCHES, iter_records)))
    assert (shown["levels"].sum(), set(dropped)) == (IMPRESSIONS["levels"].sum(), {"other_event"})


def test_a_preset_is_detected_beside_custom_event_names(tmp_path):
    path = write_records(tmp_path, SEARCHES, iter_metarank_records)
    path.write_text(path.read_text().replace('"click"', '"like"'))
    assert_same_impressions(*load_file(path, {"click": "like"}), "metarank")


def build_personalize_table():
    return pd.DataFrame(row for search in SEARCHES for row in iter_personalize_records(search))


def test_personalize_needs_no_event_type_and_keeps_integer_ids():
    clicks = build_personalize_table().dropna().drop(columns="EVENT_TYPE").astype({"ITEM_ID": int})
    scores = cr.fit(clicks, model=cr.PlackettLuce()).scores
    expected = clicks["ITEM_ID"].value_counts().to_dict()
    assert scores.set_index("item")["wins"].to_dict() == expected


def test_shown_lists_under_another_name_are_suggested_and_read():
    table = build_personalize_table().rename(columns=str.lower).replace("Watch", "click")
    cautions = cr.fit(table.assign(user_id="ann")).summary.cautions
    assert any("set layout.shown=impression" in caution for caution in cautions)
    arrays = table.assign(impression=table["impression"].str.split("|"))
    shown, dropped = match_table(arrays, cr.Events(shown="impression", position="order"))
    assert not dropped
    columns = ["item", "position", "levels"]
    assert sorted(shown[columns].to_numpy().tolist()) == sorted(
        IMPRESSIONS[columns].to_numpy().tolist()
    )


@pytest.mark.parametrize("change_case", [str.lower, str.upper])
def test_an_impression_log_with_personalizes_columns_is_not_events(change_case):
    table = IMPRESSIONS.rename(columns={"id": "impression_id", "item": "item_id"}).assign(
        user_id="ann",
        timestamp=datetime.datetime(2026, 3, 1),
        impression=1,
        clicked=IMPRESSIONS["levels"] > 0,
    )
    ranking = cr.fit(table.rename(columns=change_case), model=cr.PlackettLuce())
    assert ranking.summary.layout["kind"] == "impressions"
