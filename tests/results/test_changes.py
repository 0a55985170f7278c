"""Significance tests of the changes between two rankings."""

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios

import coarsenrank as cr


def draw_design():
    """Return the true scores of 60 items, and the two opponents of 30,000 games."""
    random = np.random.default_rng(0)
    return random.normal(size=60), random.random((30_000, 60)).argsort()[:, :2].T


@pytest.fixture
def true_scores():
    return draw_design()[0]


def simulate_games(seed, scores=None):
    true_scores, opponents = draw_design()
    random = np.random.default_rng(seed)
    return scenarios.draw_games(random, opponents, true_scores if scores is None else scores)


def get_moves(changes):
    return changes[changes["move"] != "none"].set_index("item")["move"].to_dict()


@pytest.mark.parametrize("kind", ["pairs", "search"])
def test_random_halves_rarely_have_significant_moves(kind):
    log, layout = simulate_games(0).assign(impression_id=range(30_000)), cr.Pairs()
    if kind == "search":
        log, layout = (
            scenarios.simulate_search(0, query_count=20, page_count=6000)[0],
            cr.Impressions(segment="query"),
        )
    false_positive_count = 0
    for seed in range(10):
        is_first_half = (np.random.default_rng(seed).random(30_000) < 0.5)[log["impression_id"]]
        changes = cr.fit(log[is_first_half], layout).compare(cr.fit(log[~is_first_half], layout))
        false_positive_count += changes["move"].isin(["riser", "faller"]).any()
    assert false_positive_count <= 1


def test_one_riser_is_detected_without_false_fallers(true_scores):
    riser = np.argsort(true_scores)[20]
    previous, current = (
        cr.fit(simulate_games(0)),
        cr.fit(simulate_games(1, true_scores + 1.0 * (np.arange(60) == riser))),
    )
    changes = current.compare(previous)
    assert get_moves(changes) == {riser: "riser"}
    row = changes.set_index("item").loc[riser]
    assert row["change_low"] < 1 < row["change_high"]
    assert current.report(previous=previous).count("▲") == 2
    assert get_moves(previous.compare(current)) == {riser: "faller"}


def test_added_and_removed_items_cause_no_moves_of_others(true_scores):
    top_items, log = np.argsort(-true_scores)[:15].tolist(), simulate_games(0)
    full, reduced = cr.fit(log), cr.fit(log[~log.isin(top_items).any(axis=1)])
    assert get_moves(reduced.compare(full)) == dict.fromkeys(top_items, "left")
    assert get_moves(full.compare(reduced)) == dict.fromkeys(top_items, "arrived")
    assert reduced.compare(full)["places"].abs().mean() < 3


def test_no_move_is_significant_without_intervals(true_scores):
    with_intervals, without_intervals = (
        cr.fit(simulate_games(0)),
        cr.fit(simulate_games(1, -true_scores), settings=cr.Settings(intervals=False)),
    )
    for current, previous in [
        (with_intervals, without_intervals),
        (without_intervals, with_intervals),
        (with_intervals, without_intervals.scores[["item", "rank"]]),
    ]:
        assert get_moves(current.compare(previous)) == {}
        assert "no move can be told from noise" in current.report(previous=previous)


def test_earlier_scores_are_matched_as_text_and_validated():
    ranking = cr.fit(simulate_games(0))
    assert (ranking.compare(ranking.scores.astype({"item": str, "rank": str}))["places"] == 0).all()
    for earlier, message in [
        (ranking.scores.assign(item=range(100, 160)), "share no item"),
        (ranking.scores.assign(segment="a"), "only one of the two"),
        (pd.concat([ranking.scores] * 2), "twice"),
        (ranking.scores[["item"]], "need the columns"),
    ]:
        with pytest.raises(cr.DataError, match=message):
            ranking.compare(earlier)
