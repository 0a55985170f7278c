"""`rank_candidates`, and the scorer that must agree with it."""

import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tests.distributed import distribute_ranking
from tests.lake.helpers import override_session_settings
from tests.support.logs import build_pair_log
from tests.support.shop_logs import build_colored_layout, build_colored_log

import coarsenrank as cr

SHOP = cr.Shop(lists=2000, queries=6)
LAYOUT = build_colored_layout(SHOP)
COVARIATES = ["log_price", "badge", "color", "device", "shown_at"]


@pytest.fixture(scope="module")
def log():
    return build_colored_log(SHOP)


@pytest.fixture(scope="module")
def ranking(log):
    return cr.fit(log, LAYOUT, catalogue=SHOP.catalogue())


@pytest.fixture(scope="module")
def scorer(ranking):
    return ranking.build_scorer()


@pytest.fixture(scope="module")
def candidates(log):
    """Requests of 30 items without positions, with seen, unseen and null values."""
    rng, queries = np.random.default_rng(0), [*log["query"].unique(), "a new query"] * 2
    items = np.array([*SHOP.products()["item"], *(f"new {n}" for n in range(30)), None], object)
    rows = pd.concat(
        pd.DataFrame(
            {"impression_id": index, "query": query, "item": rng.choice(items, 30, replace=False)}
        )
        for index, query in enumerate(queries)
    ).reset_index(drop=True)
    return rows.assign(
        log_price=rng.choice([2.5, 3.5, np.nan, np.inf], len(rows)),
        badge=rng.random(len(rows)) < 0.3,
        color=rng.choice(np.array(["red", "green", " ", None], object), len(rows)),
        device="phone",
        shown_at=pd.Timestamp("2026-03-09", tz="UTC"),
    )


def add_positions(candidates, first_position=1):
    return candidates.assign(
        position=candidates.groupby("impression_id").cumcount() + first_position
    )


def score_requests(scorer, candidates, covariates=()):
    return np.concatenate(
        [
            scorer.score_items(
                rows["item"].tolist(), query, **{name: rows[name].tolist() for name in covariates}
            )
            for (_, query), rows in candidates.groupby(["impression_id", "query"])
        ]
    )


def test_row_order_acts_as_the_position_column(ranking, candidates):
    interleaved = add_positions(candidates).sort_values(["position", "impression_id"])
    expected = ranking.predict(interleaved)
    assert set(expected["basis"]) == {"segment", "item", "attributes", "prior"}
    actual = ranking.rank_candidates(interleaved.drop(columns="position"))
    assert list(actual.columns) == [*candidates.columns, "score", "basis", "rank"]
    pd.testing.assert_frame_equal(actual[["score", "basis"]], expected[["score", "basis"]])
    ranks = expected.groupby("impression_id")["score"].rank(method="first", ascending=False)
    assert actual["rank"].tolist() == ranks.tolist()
    shuffled = ranking.rank_candidates(interleaved.sample(frac=1, random_state=0))
    assert shuffled["rank"].sort_index().equals(actual["rank"].sort_index())


def test_row_order_starts_at_the_top_position_of_a_zero_based_log(log, candidates):
    ranking = cr.fit(log.assign(position=log["position"] - 1), cr.Impressions(segment="query"))
    expected = ranking.predict(add_positions(candidates, 0))["score"]
    assert ranking.rank_candidates(candidates)["score"].equals(expected)
    assert score_requests(ranking.build_scorer(), candidates).tolist() == expected.tolist()


@pytest.mark.parametrize("model", [None, cr.CoarsenPL(10)])
def test_ties_keep_the_sites_order_and_null_scores_are_last(model):
    ranking = cr.fit(build_pair_log("AB", "AB", "BA", "AC", "BC"), model=model)
    items = ["C", "y", "z", "A", "x"]
    actual = ranking.rank_candidates(pa.table({"item": items})).to_pandas()
    order = actual.sort_values("rank")["item"].tolist()
    assert (order[0], order[-1]) == ("A", "C")
    assert [item for item in order if item.islower()] == ["y", "z", "x"]
    np.testing.assert_array_equal(ranking.build_scorer().score_items(items), actual["score"])


def test_unshown_item_of_a_known_query_is_scored_below_the_page(log, ranking):
    def predict_score(query, position):
        rows = pd.DataFrame({"query": query, "item": ["new"], "position": position})
        return ranking.predict(rows if position else rows[["query", "item"]])["score"].item()

    last_position = log["position"].max()
    assert predict_score("boots", None) < predict_score("boots", last_position)
    assert predict_score("boots", None) == predict_score("boots", np.nan)
    assert predict_score("a new query", None) > predict_score("a new query", last_position)


def test_duplicates_are_rejected_within_a_list(ranking, candidates):
    rows = candidates.rename(columns={"impression_id": "request"})
    with pytest.raises(cr.DataError, match=r"occurs twice .* the same 'query'; .* list_id"):
        ranking.rank_candidates(rows)
    actual = ranking.rank_candidates(rows, list_id="request")
    assert actual["rank"].equals(ranking.rank_candidates(candidates)["rank"])
    with pytest.raises(cr.DataError, match="need a column 'page'"):
        ranking.rank_candidates(rows, list_id="page")


def test_empty_candidates_give_empty_results(ranking, scorer, candidates):
    for rows in (candidates[:0], pd.DataFrame({"query": [], "item": []})):
        assert list(ranking.rank_candidates(rows).columns[-3:]) == ["score", "basis", "rank"]
    for covariates in ({}, {"log_price": [], "color": [], "shown_at": []}, {"log_price": 3}):
        assert scorer.score_items([], "boots", **covariates).shape == (0,)


@pytest.mark.parametrize("covariates", [[], COVARIATES, ["position"]])
def test_scorer_matches_rank_candidates(ranking, scorer, candidates, covariates):
    rows = add_positions(candidates, 11)[["impression_id", "query", "item", *covariates]]
    expected = ranking.rank_candidates(rows)["score"].to_numpy()
    assert score_requests(scorer, rows, covariates) == pytest.approx(expected, abs=1e-12)


def test_scorer_accepts_arrays_and_one_value_for_all_items(scorer, candidates):
    items, time = candidates["item"][:30], datetime.datetime(2026, 3, 9, tzinfo=datetime.UTC)
    single = {"log_price": 2.5, "color": "red", "shown_at": time}
    repeated = {name: np.array([value] * 30) for name, value in single.items()}
    expected = scorer.score_items(items.tolist(), "boots", **single).tolist()
    for array in (items, pa.array(items)):
        assert scorer.score_items(array, "boots", **repeated).tolist() == expected


def test_saved_and_pickled_scorers_agree_across_threads(ranking, scorer, candidates, tmp_path):
    ranking.save(path := tmp_path / "shop.ranking")
    shared = pickle.loads(pickle.dumps(cr.load(path).build_scorer()))
    subsets = [COVARIATES[:count] for count in range(4)] * 2
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda names: score_requests(shared, candidates, names), subsets)
    for names, actual in zip(subsets, results, strict=True):
        assert actual.tolist() == score_requests(scorer, candidates, names).tolist()


def test_scorer_matches_numeric_ids_and_segments_of_several_columns():
    log = build_pair_log((1, 2), (2, 3), (1, 3), (3, 1), shop=["a|b", "a|b", "c", "c"], size=7)
    for columns, segments in [(["shop", "size"], [("a|b", 7.0)]), (["size"], [7, "7", (7,)])]:
        ranking = cr.fit(log, cr.Pairs(segment=tuple(columns)))
        rows = log[:1][columns].merge(pd.DataFrame({"item": [3, 9, 1]}), how="cross")
        expected, scorer = ranking.rank_candidates(rows)["score"], ranking.build_scorer()
        for segment in segments:
            assert scorer.score_items([3.0, 9, np.int32(1)], segment).tolist() == expected.tolist()
        with pytest.raises(cr.DataError, match="items are not text, but items has '3'"):
            scorer.score_items(["3"], segments[0])


def test_scorer_accepts_a_control_that_was_constant_in_the_log(log):
    layout = cr.Impressions(segment="query", controls="sale")
    scorer = cr.fit(log[:2000].assign(sale=0.0), layout).build_scorer()
    assert scorer.score_items(["a"], "boots", sale=1) == scorer.score_items(["a"], "boots")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": "ab"}, "items must be a list"),
        ({"items": [["a"]]}, "items must be a list"),
        ({"items": ["a", "b", "a"]}, "items has 'a' 2 times"),
        ({"items": ["a", 7]}, "items are text, but items has 7"),
        ({"segment": None}, "segment must have one value for each of 'query'"),
        ({"segment": ("DE", "boots")}, "segment must have one value for each of 'query'"),
        ({"price": 1}, "unknown covariate 'price'; the ranking has 'log_price', 'badge'"),
        ({"log_price": [1]}, "log_price has 1 values for 2 items"),
        ({"log_price": ["low", "high"]}, "'log_price' must hold numbers"),
        ({"log_price": [[1], [2]]}, "log_price must hold single numbers"),
        ({"color": [["red"], ["blue"]]}, "color must hold single values"),
        ({"position": [1, -5]}, "not a valid position"),
    ],
)
def test_scorer_rejects_invalid_arguments(scorer, arguments, message):
    with pytest.raises(cr.CoarsenRankError, match=message):
        scorer.score_items(**{"items": ["a", "b"], "segment": "boots"} | arguments)


def test_max_segments_scores_other_segments_as_unknown(log, ranking, candidates):
    busiest = log.query("clicked").groupby("query")["impression_id"].nunique().nlargest(2).index
    rows = candidates[["impression_id", "query", "item"]]
    renamed = rows.assign(query=rows["query"].where(rows["query"].isin(busiest), "unknown"))
    actual = score_requests(ranking.build_scorer(max_segments=2), rows)
    assert actual == pytest.approx(ranking.rank_candidates(renamed)["score"].to_numpy())
    with pytest.raises(cr.ConfigError, match="max_segments must be a positive integer"):
        ranking.build_scorer(max_segments=0)


def test_spark_scorer_loads_only_the_busiest_segments(spark, ranking, candidates):
    distributed = distribute_ranking(spark, ranking, max_rows=len(ranking.scores) - 1)
    with pytest.raises(cr.DataError, match="set max_segments"):
        distributed.build_scorer()
    actual, expected = (
        score_requests(variant.build_scorer(max_segments=2), candidates)
        for variant in (distributed, ranking)
    )
    assert actual.tolist() == expected.tolist()


def test_spark_ranks_match_and_need_distinct_positioned_candidates(spark, ranking, candidates):
    rows = add_positions(candidates)[["impression_id", "query", "item", "position"]].dropna()
    frame = spark.createDataFrame(rows)
    actual = distribute_ranking(spark, ranking).rank_candidates(frame).toPandas()
    pd.testing.assert_frame_equal(
        actual.sort_values(["impression_id", "position"], ignore_index=True),
        ranking.rank_candidates(rows).reset_index(drop=True),
    )
    with pytest.raises(cr.DataError, match="a Spark table has no row order"):
        ranking.rank_candidates(frame.drop("position"))
    with pytest.raises(Exception, match="an item occurs twice in column 'item'"):
        ranking.rank_candidates(frame.union(frame)).collect()


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_spark_matches_segments_that_include_a_timestamp(spark, zone):
    # The first time does not exist in the session's zone.
    times = pd.to_datetime(["2026-03-08 02:30:00.00", "2026-03-09 10:00:00.25"], utc=True)
    log = build_pair_log("AB", "BA", hour=times.tz_convert(zone), shop="x")
    ranking = cr.fit(log, cr.Pairs(segment=("hour", "shop")))
    rows = [(time.to_pydatetime(), "x", "A") for time in times]
    with override_session_settings(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        frame = spark.createDataFrame(rows, "hour timestamp, shop string, item string")
        actual = ranking.predict(frame).toPandas()
    assert actual["score"].tolist() == ranking.predict(log.assign(item="A"))["score"].tolist()


def test_spark_treats_whitespace_as_a_null_level(spark, ranking):
    rows = pd.DataFrame({"query": "boots", "item": "new", "color": ["\t\n", "\u00a0", "green"]})
    expected = ranking.predict(rows)["score"].tolist()
    assert expected[0] == expected[1] != expected[2]
    assert ranking.predict(spark.createDataFrame(rows)).toPandas()["score"].tolist() == expected
