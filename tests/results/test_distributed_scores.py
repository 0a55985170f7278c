"""Each operation on distributed scores equals the in-memory one, and none collects them."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import SparkSession
from tests.distributed import distribute_ranking
from tests.lake.helpers import override_session_settings
from tests.support.logs import build_pair_log

import coarsenrank as cr
from coarsenrank.ml import RankerModel
from coarsenrank.results import distributed_changes, spark_scores
from coarsenrank.results.distributed_scores import join_score_tables, split_score_table
from coarsenrank.results.report.terminal import format_leaderboard

SHOP = cr.Shop(lists=3000, queries=6)
QUERY = "boots"
# A contribution's name may contain any character.
BRAND = "brand.`name`"


@pytest.fixture(scope="module")
def log():
    return SHOP.table().to_pandas()


@pytest.fixture(scope="module")
def local(log):
    ranking = cr.fit(log, SHOP.layout(), catalogue=SHOP.catalogue())
    contributions = ranking.contributions.rename(columns=lambda name: name.replace("brand", BRAND))
    return replace(ranking, contributions=contributions)


@pytest.fixture(scope="module")
def distributed(spark, local):
    return distribute_ranking(spark, local)


@pytest.fixture(scope="module")
def earlier(local):
    """`local` with risers, fallers, arrivals and departures, of items and of whole segments."""
    scores = local.scores.copy()
    shift = np.select([scores["rank"] == 2, scores["rank"] == 7], [-9, 9])
    scores[["score", "score_high"]] += shift[:, None]
    scores["rank"] = scores.groupby("segment")["score"].rank(ascending=False).astype(int)
    scores.loc[scores["rank"] == 4, "item"] = "discontinued"
    scores["segment"] = scores["segment"].replace(scores["segment"].iloc[-1], "retired")
    scores = scores.sort_values(["segment", "rank"], ignore_index=True)
    return replace(local, table=scores, contributions=None, cold_start=None)


@pytest.fixture(scope="module")
def candidates(log):
    """Known pairs, and unknown and null items and segments."""
    rows = log[:200].assign(row=range(200))
    rows.loc[::5, "item"] = np.resize([*SHOP.products()["item"][:30], "unknown", None], 40)
    rows.loc[::7, "query"] = np.resize(["unknown", None], 29)
    return rows.drop(columns="shown_at")


def collect_sorted(frame, *columns):
    return frame.toPandas().sort_values(list(columns), ignore_index=True)


def test_split_restores_the_tables_from_any_row_order(local):
    expected = local.scores, local.contributions, local.cold_start.segments
    shuffled = join_score_tables(*expected).sample(frac=1, random_state=0)
    actual = split_score_table(pa.Table.from_pandas(shuffled, preserve_index=False))
    for actual_table, expected_table in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table)


@pytest.mark.parametrize("segment_count", [0, 1, 3])
def test_a_null_segment_row_is_the_default_for_unknown_segments(local, segment_count):
    default = pd.DataFrame({"segment": [None], "score": 7.0, "funnel": 0.0, "usual_place": 0.0})
    segments = pd.concat([local.cold_start.segments[:segment_count], default], ignore_index=True)
    ranking = replace(local, cold_start=replace(local.cold_start, segments=segments))
    rows = pd.DataFrame({"query": ["unknown", None], "item": "unknown"})
    assert ranking.predict(rows)["score"].tolist() == [7, 7]


def test_scores_past_the_limit_are_available_only_on_spark(spark, local, distributed, tmp_path):
    path = tmp_path / "saved"
    writer = RankerModel(distributed).write()
    for collect in (
        lambda: distributed.scores,
        lambda: distributed.save(path),
        lambda: writer.saveImpl(str(path)),
    ):
        with pytest.raises(cr.DataError, match=r"settings\.max_items = 1, .*to_spark\(\)"):
            collect()
    assert not any(tmp_path.iterdir())
    assert distributed.to_spark().dtypes == local.to_spark().dtypes
    for ranking in (distributed, local):
        actual = collect_sorted(ranking.to_spark(spark), "segment", "rank", "item")
        pd.testing.assert_frame_equal(actual, local.scores)


def test_timestamp_segments_do_not_depend_on_the_session_time_zone(spark):
    hours = pd.to_datetime(["2026-03-01 10:00", "2026-03-01 11:00"], utc=True)
    local = cr.fit(build_pair_log("AB", "BA", hour=hours), cr.Pairs(segment="hour"))
    rows = pd.DataFrame({"hour": hours, "item": "A"})
    with override_session_settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        distributed = distribute_ranking(spark, local)
        pd.testing.assert_frame_equal(distributed.predict(rows), local.predict(rows))
        assert repr(distributed) == repr(local)


def test_to_spark_requires_a_session(local, monkeypatch):
    monkeypatch.setattr(SparkSession, "getActiveSession", lambda: None)
    with pytest.raises(cr.ConfigError, match="no active Spark session"):
        local.to_spark()


def test_collected_scores_survive_unpersist(spark, local, candidates, tmp_path):
    releases = []
    ranking = distribute_ranking(spark, local, len(local.scores), lambda: releases.append(1))
    pd.testing.assert_frame_equal(ranking.scores, local.scores)
    for variant in (ranking, ranking, local):
        variant.unpersist()
    assert releases == [1]
    assert ranking.scores is ranking.scores
    assert ranking.to_spark().count() == len(local.scores)
    ranking.save(tmp_path / "saved")
    item = local.scores.query("segment == @QUERY")["item"].iloc[0]
    for variant in (ranking, cr.load(tmp_path / "saved")):
        pd.testing.assert_frame_equal(variant.predict(candidates), local.predict(candidates))
        assert repr(variant.explain(item, QUERY)) == repr(local.explain(item, QUERY))


def test_uncollected_scores_raise_after_unpersist(spark, local, candidates):
    ranking = distribute_ranking(spark, local, max_rows=10**6)
    ranking.unpersist()
    for operation in (
        lambda: ranking.scores,
        ranking.to_spark,
        lambda: ranking.predict(candidates),
    ):
        with pytest.raises(cr.ConfigError, match=r"freed by unpersist\(\)"):
            operation()
    assert repr(ranking).startswith("The scores were freed")


def test_predict_matches_for_local_candidates(local, distributed, candidates, monkeypatch):
    expected = local.predict(candidates, intervals=True)
    assert set(expected["basis"]) == {"segment", "item", "attributes", "prior"}
    pd.testing.assert_frame_equal(distributed.predict(candidates, intervals=True), expected)
    monkeypatch.setattr(spark_scores, "MAX_LITERAL_COUNT", 0)
    for query in (QUERY, "unknown"):
        rows = pd.DataFrame({"query": [query], "item": "unknown"})
        pd.testing.assert_frame_equal(distributed.predict(rows), local.predict(rows))


def test_predict_is_lazy_for_spark_candidates(spark, local, distributed, candidates):
    rows = candidates[["row", "impression_id", "query", "item", "position"]]
    frame = spark.createDataFrame(rows.astype(object).where(rows.notna(), None).values.tolist())
    frame = frame.toDF(*rows.columns)
    actual = collect_sorted(distributed.predict(frame, intervals=True), "row")
    pd.testing.assert_frame_equal(
        actual.iloc[:, 5:], local.predict(rows, intervals=True).iloc[:, 5:]
    )
    distributed.predict(frame.selectExpr("query", "string(raise_error('ran')) AS item"))


def test_explain_and_probabilities_match(local, distributed):
    first, second = local.scores.query("segment == @QUERY")["item"][:2]
    explanation = repr(distributed.explain(second, QUERY))
    assert explanation == repr(local.explain(second, QUERY))
    assert BRAND in explanation
    arguments = [first, second, first], QUERY, [3, 1, 2]
    pd.testing.assert_series_equal(
        distributed.choice_probabilities(*arguments), local.choice_probabilities(*arguments)
    )


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda ranking: ranking.explain("unknown"), "name a segment"),
        (lambda ranking: ranking.explain("unknown", "absent"), "no segment 'absent'"),
        (lambda ranking: ranking.win_probability("a", "b", QUERY), "no item 'a'"),
        (lambda ranking: ranking.report(segment=f"{QUERY}'"), f"did you mean '{QUERY}'"),
        (lambda ranking: ranking.anchored("unknown"), "the anchor 'unknown' has no score"),
    ],
)
def test_unknown_ids_raise_the_same_errors(local, distributed, operation, message):
    for ranking in (local, distributed):
        with pytest.raises(cr.ConfigError, match=message):
            operation(ranking)


def test_displays_match(local, distributed):
    assert repr(distributed) == repr(local)
    assert distributed._repr_html_() == local._repr_html_()
    assert distributed.report() == local.report()


def test_anchored_shifts_scores_and_unseen_pairs(local, distributed, candidates):
    item = local.scores["item"].value_counts().index[-1]
    actual, expected = distributed.anchored(item, 1200), local.anchored(item, 1200)
    assert actual.summary.cautions == expected.summary.cautions
    assert "The anchor is missing" in actual.summary.cautions[-1]
    scores = collect_sorted(actual.to_spark(), "segment", "rank", "item")
    pd.testing.assert_frame_equal(scores, expected.scores)
    pd.testing.assert_frame_equal(actual.predict(candidates), expected.predict(candidates))


def test_compare_matches_across_groups_of_segments(spark, local, distributed, earlier, monkeypatch):
    monkeypatch.setattr(distributed_changes, "ROWS_PER_GROUP", 5)
    expected = local.compare(earlier)
    assert set(expected["move"]) == {"none", "riser", "faller", "arrived", "left"}
    concatenated = pd.concat([earlier.scores[:50], earlier.scores[50:]])
    actual = distribute_ranking(spark, local, len(expected)).compare(concatenated)
    pd.testing.assert_frame_equal(actual, expected)

    large = collect_sorted(
        distributed.compare(distribute_ranking(spark, earlier)), "segment", "item"
    )
    expected = expected.sort_values(["segment", "item"], ignore_index=True)
    pd.testing.assert_frame_equal(large.astype(expected.dtypes), expected)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda scores: scores.drop("rank"), "need the columns item and rank"),
        (lambda scores: scores.union(scores), "an item twice"),
        (lambda scores: scores.drop("segment").limit(1), "only one of the two rankings"),
        (lambda scores: scores.withColumn("item", scores["rank"]).limit(1), "share no item"),
    ],
)
def test_compare_validates_the_earlier_scores(distributed, transform, message):
    with pytest.raises(cr.DataError, match=message):
        distributed.compare(transform(distributed.to_spark()))


@pytest.mark.parametrize("segment", [None, QUERY])
def test_report_shows_the_same_moves(local, distributed, earlier, segment):
    expected = local.report(previous=earlier, segment=segment)
    assert "▲" in expected
    assert distributed.report(previous=earlier, segment=segment) == expected


@pytest.mark.parametrize(
    "segments", [(7, 2**63 - 1), (datetime.date(2026, 3, 1), datetime.date.max)]
)
def test_integer_and_date_ids_match_without_contributions_or_intervals(spark, segments):
    games = build_pair_log(
        (1, 2), (2, 3), (1, 3), (3, 1), shop=[segments[0]] * 2 + [segments[1]] * 2
    )
    local = cr.fit(games, cr.Pairs(segment="shop"), cr.Borda())
    distributed, name = distribute_ranking(spark, local), str(segments[1])
    assert repr(distributed.explain("3", name)) == repr(local.explain("3", name))
    assert format_leaderboard(distributed, 1, segment=name) == format_leaderboard(
        local, 1, segment=name
    )
    with pytest.raises(cr.ConfigError, match="no segment 'absent'"):
        distributed.explain(3, "absent")
    rows = pd.DataFrame({"shop": name, "item": [1.0, 1.5, 3.0]})
    actual = collect_sorted(distributed.predict(spark.createDataFrame(rows)), "item")
    pd.testing.assert_frame_equal(actual, local.predict(rows))
    as_text = local.scores.astype({"segment": str, "item": str})
    assert distributed.compare(as_text).select("move").collect() == [("none",)] * len(as_text)
