"""The four layouts whose preferences are lists."""

import math

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import (
    assert_same_ranking,
    build_pair_log,
    build_ranking_log,
    fit_converged_scores,
)

import coarsenrank as cr


def build_impressions(*pages):
    """`build_impressions("aB")`: A at position 1 was ignored, and B at position 2 was clicked."""
    rows = [
        (number, item.upper(), position, item.isupper())
        for number, page in enumerate(pages)
        for position, item in enumerate(page, start=1)
    ]
    return pd.DataFrame(rows, columns=["impression_id", "item", "position", "clicked"])


def append_rows(table, *rows):
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


def test_a_ranking_of_two_tied_items_is_a_draw():
    scores = fit_converged_scores(build_ranking_log("A B", "A B", "B A", "AB"))
    assert scores["A"] - scores["B"] == pytest.approx(math.log(2.5 / 1.5))


def test_tied_items_share_a_score_and_a_rank():
    table = cr.fit(build_ranking_log("BA C D")).scores
    assert table["item"].tolist() == ["A", "B", "C", "D"]
    assert table["rank"].tolist() == [1, 1, 3, 4]


def test_a_tied_tail_implies_no_order():
    strengths = np.exp(fit_converged_scores(build_ranking_log("A BC", "A BC", "B AC", "C AB")))
    assert (strengths / strengths.sum()).tolist() == pytest.approx([0.5, 0.25, 0.25])


def test_only_the_order_of_ranks_matters():
    log = build_ranking_log("A B", "A B", "B A", "A").assign(rank=[0, 1, -3, 0.5, 1, 50, 1])
    ranking = cr.fit(log, model=cr.PlackettLuce())
    assert ranking.summary.dropped == {"single_item": 1}
    assert ranking.scores["score"].iloc[0] == pytest.approx(math.log(2) / 2)


def test_lists_are_not_broken_into_pairs():
    scores = fit_converged_scores(build_ranking_log("A B C D", "D C B A"))
    assert scores.to_dict() == pytest.approx(
        {"A": -0.240606, "B": 0.240606, "C": 0.240606, "D": -0.240606}, abs=1e-6
    )


def test_a_repeated_item_keeps_its_best_rank():
    clean = cr.fit(build_ranking_log("A B C", "C B")).scores
    long = cr.fit(build_ranking_log("A B A C", "C B").iloc[::-1])
    arrays = cr.fit(pd.DataFrame({"items": [["A", "B", "A", None, "C"], ["C", "B"], [], None]}))
    assert long.summary.dropped == {"repeated_item": 1}
    assert arrays.summary.dropped == {
        "missing_item": 2,
        "missing_item_in_array": 1,
        "repeated_item_in_array": 1,
    }
    pd.testing.assert_frame_equal(long.scores, clean, atol=1e-7)
    pd.testing.assert_frame_equal(arrays.scores, clean, atol=1e-7)


def test_the_same_wins_give_the_same_scores_in_every_layout():
    wins = ["AB", "AB", "BC", "CA", "CB"]
    expected = cr.fit(build_pair_log(*wins)).scores
    for table in [
        build_ranking_log(*map(" ".join, wins)),
        pd.DataFrame({"items": list(map(list, wins))}),
        pd.DataFrame({"shown": list(map(sorted, wins)), "chosen": [win[0] for win in wins]}),
        build_impressions(*(win.capitalize() for win in wins)).drop(columns="position"),
    ]:
        pd.testing.assert_frame_equal(cr.fit(table).scores, expected, atol=1e-7)


def test_a_purchase_beats_a_click_which_beats_no_outcome():
    log = build_impressions("aBCd", "Abcd").assign(purchased=[0, 0, 1, 0, 0, 0, 0, 0])
    actual = cr.fit(log, cr.Impressions(position=None), model := cr.CoarsenPL(10)).scores
    expected = cr.fit(build_ranking_log("C B AD", "A BCD"), model=model).scores
    pd.testing.assert_frame_equal(actual, expected, atol=1e-7)


def test_repeats_orphans_and_lists_without_a_click_are_counted():
    log = append_rows(
        build_impressions("Ab", "Ab", "aB", "ab"), (0, "A", 1, True), (9, "C", None, True)
    )
    ranking = cr.fit(log, cr.Impressions(position=None), cr.PlackettLuce())
    assert ranking.summary.dropped == {"no_choice": 2, "repeated_item": 1, "single_item": 1}
    assert ranking.summary.observations == 3
    assert ranking.scores["score"].tolist() == pytest.approx([math.log(2) / 2, -math.log(2) / 2])


POSITION_BIASED_PAGES = ["Ab"] * 8 + ["aB"] * 4 + ["Ba"] * 24 + ["bA"] * 3


def test_position_effects_are_separated_from_items():
    ranking = cr.fit(build_impressions(*POSITION_BIASED_PAGES), model=cr.PlackettLuce())
    scores = ranking.scores.set_index("item")["score"]
    assert scores["A"] - scores["B"] == pytest.approx(-math.log(2), abs=1e-5)
    assert ranking.positions["position"].tolist() == [1, 2]
    assert ranking.positions["effect"].tolist() == pytest.approx([0, -math.log(4)], abs=1e-5)


def test_choices_take_positions_from_an_array_or_from_the_order():
    expected = cr.fit(build_impressions(*POSITION_BIASED_PAGES))
    log = pd.DataFrame({"shown": [list(page.upper()) for page in POSITION_BIASED_PAGES]})
    log["chosen"] = [[item for item in page if item.isupper()] for page in POSITION_BIASED_PAGES]
    reversed_log = log.assign(shown=log["shown"].str[::-1], positions=[[2, 1]] * len(log))
    for actual in (cr.fit(log, cr.Choices(positions="order")), cr.fit(reversed_log)):
        pd.testing.assert_frame_equal(actual.scores, expected.scores, atol=1e-7)
        pd.testing.assert_frame_equal(actual.positions, expected.positions, atol=1e-7)
    assert cr.fit(log).positions.empty


def test_invalid_choices_are_counted():
    log = pd.DataFrame(
        {
            "shown": [["A", "B"]] * 5,
            "chosen": ["A", "C", None, "B", "B"],
            "positions": [[1, 2], [1, 2], [1, 2], [1], [-1, 2]],
        }
    )
    assert cr.fit(log).summary.dropped == {"bad_position": 2, "choice_not_shown": 1, "no_choice": 1}


def test_a_click_logged_as_a_second_row_keeps_the_shown_position():
    log = append_rows(build_impressions("ab", *POSITION_BIASED_PAGES), (0, "B", None, True))
    expected = cr.fit(build_impressions("aB", *POSITION_BIASED_PAGES))
    pd.testing.assert_frame_equal(cr.fit(log).scores, expected.scores, atol=1e-7)


def test_a_null_position_drops_an_entry_unless_the_whole_list_has_none():
    log = append_rows(build_impressions(*POSITION_BIASED_PAGES), (0, "C", None, True))
    log = append_rows(log, (99, "A", None, True), (99, "B", None, False))
    summary = cr.fit(log).summary
    assert summary.dropped == {"missing_position": 1}
    assert summary.observations == len(POSITION_BIASED_PAGES) + 1


@pytest.mark.parametrize(("yes", "no"), [("Yes", "no"), ("TRUE", ""), ("1", "0"), (2, None)])
def test_text_and_numeric_outcomes_equal_booleans(yes, no):
    log = build_impressions(*POSITION_BIASED_PAGES)
    spelled = log.assign(clicked=[yes if clicked else no for clicked in log["clicked"]])
    assert_same_ranking(cr.fit(spelled), cr.fit(log))


def test_an_invalid_outcome_is_dropped_instead_of_read_as_false():
    log = build_impressions("Abc", "aBc").assign(clicked=["yes", "no", "maybe", "no", "yes", "-1"])
    assert cr.fit(log).summary.dropped == {"bad_outcome": 2}


def test_list_ids_may_repeat_across_segments_but_not_across_users():
    log = pd.concat(
        [build_ranking_log("A B").assign(shop="x"), build_ranking_log("B A").assign(shop="y")]
    )
    assert cr.fit(log, cr.Rankings(segment="shop")).scores["item"].tolist() == list("ABBA")
    with pytest.raises(cr.DataError, match=r"several users.*id=\[user_id, ranking_id\]"):
        cr.fit(log.rename(columns={"shop": "user_id"}))


def test_a_list_past_the_limit_is_refused_with_the_setting_to_change():
    log = pd.DataFrame({"ranking_id": 1, "item": range(30), "rank": range(30)})
    with pytest.raises(cr.DataError, match=r"settings\.max_list_length"):
        cr.fit(log, settings=cr.Settings(max_list_length=29))
    assert len(cr.fit(log, settings=cr.Settings(max_list_length=30)).scores) == 30
