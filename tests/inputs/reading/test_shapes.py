"""Every supported table shape gives the same scores as the equivalent long-form rankings."""

import math

import pandas as pd
import pyarrow as pa
import pytest
from tests.inputs.reading.tables import (
    FULL,
    GAME_LISTS,
    SHAPES,
    SHORT,
    build_games,
    build_impressions,
    build_nested_impressions,
    fit_plackett_luce,
    fit_reference_scores,
    fit_scores,
    parse_table,
)

import coarsenrank as cr
from coarsenrank.inputs.files.loading import load_file


def to_approx(expected):
    return pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_is_detected_without_options(shape, tmp_path):
    data, lists = SHAPES[shape]
    assert fit_scores(data) == to_approx(fit_reference_scores(*lists))
    if "array" in shape:
        data.to_json(path := tmp_path / "saved.jsonl", orient="records", lines=True)
    else:
        data.to_csv(path := tmp_path / "saved.csv", index=False, sep=";")
    assert fit_scores(*load_file(path)) == to_approx(fit_reference_scores(*lists))


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_gives_the_same_scores_from_polars(shape):
    data, lists = SHAPES[shape]
    assert fit_scores(pytest.importorskip("polars").from_arrow(pa.table(data))) == to_approx(
        fit_reference_scores(*lists)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_gives_the_same_scores_on_spark(shape, spark, tmp_path):
    data, lists = SHAPES[shape]
    data.to_parquet(tmp_path / "saved.parquet")
    frame = spark.read.parquet(str(tmp_path / "saved.parquet"))
    ranking = fit_plackett_luce(frame, settings=cr.Settings(intervals=False))
    assert ranking.scores.set_index("item")["score"].to_dict() == to_approx(
        fit_reference_scores(*lists)
    )
    assert ranking.summary.reading == fit_plackett_luce(data).summary.reading


def test_home_and_away_labels_follow_column_names():
    log = build_games("home,away,result", "HAD")
    assert fit_scores(log, cr.Votes("away", "home", "result")) == to_approx(
        fit_reference_scores(*GAME_LISTS)
    )
    log = build_games("home,away,away_win,tie", [0, 1, 0], [0, 0, 1])
    assert fit_scores(log, cr.Votes(outcome="away_win")) == to_approx(
        fit_reference_scores(*GAME_LISTS)
    )


def test_best_low_makes_the_lower_score_win():
    log = build_games("a,b,strokes_a,strokes_b", [68, 75, 70], [71, 69, 70])
    layout = cr.Votes("a", "b", scores=("strokes_a", "strokes_b"), best="low")
    assert fit_scores(log, layout) == to_approx(fit_reference_scores(*GAME_LISTS))


def test_probability_outcome_counts_as_a_fractional_win():
    log = parse_table("left,right,outcome,weight / A,B,0.9,2 / B,A,0.3,1 / A,B,0,1 / A,B,1,1")
    ranking = fit_plackett_luce(log)
    assert -ranking.scores["score"].diff()[1] == pytest.approx(math.log(3.5 / 1.5))
    assert ranking.summary.observations == pytest.approx(5)


def test_position_order_removes_the_side_advantage():
    votes = [("A", "B", "left")] * 24 + [("A", "B", "right")] * 12
    votes += [("B", "A", "left")] * 16 + [("B", "A", "right")] * 2
    log = pd.DataFrame(votes, columns=["left", "right", "outcome"])
    assert "'left' won 74%" in fit_plackett_luce(log).summary.cautions[0]
    ranking = fit_plackett_luce(log, cr.Votes(position="order"))
    assert ranking.scores["score"].tolist() == to_approx([math.log(2) / 2, -math.log(2) / 2])
    assert ranking.positions["effect"].tolist() == to_approx([0, -math.log(4)])
    assert ranking.summary.cautions == []
    assert cr.fit(log, cr.Votes(position="order")).scores["item"].tolist() == ["B", "A"]


def test_unranked_option_controls_partial_rankings_and_their_warning():
    log = pd.DataFrame(
        {"items": [["A"], ["B", "A"], ["C"], ["B"], ["A", "B"], ["C", "A", "B"], ["A", "C"]]}
    )
    last = fit_plackett_luce(log, cr.Lists(unranked="last"))
    assert fit_scores(log, cr.Lists(unranked="last")) == to_approx(
        fit_reference_scores(*SHORT, "A B C", "C A B", "A C B")
    )
    assert (last.summary.dropped, last.summary.cautions) == ({}, [])
    assert "set layout.unranked=last" in fit_plackett_luce(log).summary.cautions[0]
    assert fit_plackett_luce(log, cr.Lists(unranked="ignored")).summary.cautions == []
    assert (
        "set layout.unranked=ignored" in fit_plackett_luce(SHAPES["ballots"][0]).summary.cautions[0]
    )


def test_unranked_last_adds_only_items_of_the_same_segment():
    log = parse_table(
        "ranking_id,item,rank,race / 1,A,1,x / 2,B,1,x / 2,A,,x / 3,A,1,x / 1,C,1,y / 2,D,1,y"
    )
    scores = fit_plackett_luce(log, cr.Rankings(segment="race", unranked="last")).scores
    assert scores["item"].tolist() == list("ABCD")
    assert scores["score"].tolist() == to_approx([math.log(2) / 2, -math.log(2) / 2, 0, 0])


def test_unranked_last_rejects_an_excessive_expansion():
    log = pd.DataFrame({"items": [[number, number + 1] for number in range(40_000)]})
    with pytest.raises(cr.DataError, match="unranked=ignored"):
        fit_plackett_luce(log, cr.Lists(unranked="last"))


def test_best_high_works_with_custom_last_and_skipped_labels():
    log = parse_table(
        "ranking_id,item,rank / 1,A,9 / 1,B,5 / 1,C,0 / 2,C,7 / 2,B,-2 / 2,A,fell / 2,D,ill"
    )
    layout = cr.Rankings(best="high", last=[0, "Fell"], skipped="ill")
    assert fit_scores(log, layout) == to_approx(fit_reference_scores("A B C", "C B A"))


def build_seasons():
    rows = [
        (2025 + number // 2, number % 2, item, rank)
        for number, order in enumerate(FULL)
        for rank, item in enumerate(order.split())
    ]
    return pd.DataFrame(rows, columns=["season", "heat", "item", "rank"])


def test_composite_id_identifies_lists():
    layout = cr.Rankings(id=("season", "heat"))
    assert fit_scores(build_seasons().sample(frac=1, random_state=0), layout) == to_approx(
        fit_reference_scores(*FULL)
    )
    held_out = cr.evaluate(build_seasons(), layout, [cr.Borda()], holdout=0.5)
    assert held_out.rankings["borda"].summary.observations == 2
    probabilities = fit_plackett_luce(build_seasons(), layout).predict(build_seasons())[
        "probability"
    ]
    assert probabilities.sum() == pytest.approx(4)


def build_multi_segment_log():
    names = [("DE", "a | b"), ("DE | a", "b"), ("FR", "b"), ("FR", None)]
    return pd.concat([build_impressions(country=country, query=query) for country, query in names])


def test_composite_segment_is_escaped_and_can_be_looked_up():
    ranking = fit_plackett_luce(
        build_multi_segment_log(), cr.Impressions(segment=("country", "query"))
    )
    assert set(ranking.scores["segment"]) == {r"DE | a \| b", r"DE \| a | b", "FR | b"}
    assert ranking.summary.dropped == {"missing_segment": len(build_impressions())}
    probability = ranking.win_probability("B", "A", segment=("FR", "b"))
    assert probability == pytest.approx(
        fit_plackett_luce(build_impressions()).win_probability("B", "A"), abs=1e-4
    )
    candidates = pd.DataFrame({"item": "B", "country": ["FR", "IT"], "query": "b"})
    assert ranking.predict(candidates)["basis"].tolist()[0] == "segment"
    assert ranking.predict(candidates)["basis"].tolist()[1] != "segment"


def test_nested_fields_work_in_any_role():
    layout = cr.Impressions(segment=("context.geo.country", "context.query"))
    ranking = fit_plackett_luce(build_nested_impressions(), layout)
    assert ranking.scores["score"].tolist() == to_approx(
        fit_plackett_luce(build_impressions()).scores["score"].tolist()
    )
    assert ranking.summary.reading["columns"]["position"] == ["results.position"]
    chosen = build_nested_impressions().assign(
        pick=build_impressions().query("clicked")["item"].to_numpy()
    )
    assert fit_scores(chosen, cr.Choices("results.item", "pick")) == to_approx(
        fit_scores(build_impressions())
    )


def test_composite_and_nested_columns_give_the_same_scores_on_spark(spark, tmp_path):
    for index, (data, layout) in enumerate(
        [
            (build_seasons(), cr.Rankings(id=("season", "heat"))),
            (build_multi_segment_log(), cr.Impressions(segment=("country", "query"))),
            (
                build_nested_impressions(),
                cr.Impressions(segment=("context.geo.country", "context.query")),
            ),
        ]
    ):
        data.to_parquet(path := str(tmp_path / f"{index}.parquet"), index=False)
        frame = spark.read.parquet(path).repartition(3)
        pd.testing.assert_frame_equal(
            fit_plackett_luce(frame, layout).scores,
            fit_plackett_luce(data, layout).scores,
            atol=1e-5,
        )
        assert cr.evaluate(frame, layout, [cr.Borda()]).table["hit_rate"].notna().all()
