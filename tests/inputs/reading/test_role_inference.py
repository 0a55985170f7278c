"""Inference of optional roles, and the warnings and errors for ambiguous columns."""

import numpy as np
import pandas as pd
import pytest
from tests.inputs.reading.tables import (
    GAME_LISTS,
    build_games,
    build_impressions,
    build_wins,
    fit_plackett_luce,
    fit_reference_scores,
    fit_scores,
)
from tests.support.logs import build_pair_log, build_ranking_log

import coarsenrank as cr


def get_only_warning(data, layout=None):
    (warning,) = cr.fit(data, layout).summary.cautions
    return warning


def test_summary_lists_roles_ignored_columns_and_dropped_weight():
    log = build_pair_log("AB", "BA", "AA", Count=[5, 2, 10], note="x", date="2026-03-01")
    assert repr(fit_plackett_luce(log)).splitlines()[-5:] == [
        "Read as pairs: winner, loser, weight=Count.",
        "Ignored: note, date. You may want layout.time=date.",
        "Total weight: 17 over 3 rows, which gave 7 preferences.",
        "Dropped: 1 self_comparison (weight 10).",
        "Caution: 59% of the weight was in rows that were faulty and were dropped.",
    ]


def test_dropped_entries_are_not_reported_as_a_share_of_rows():
    ranking = cr.fit(pd.DataFrame({"items": [list("AAAAB"), list("BA")]}))
    assert "3 repeated_item_in_array entries" in repr(ranking)
    assert "150.0%" not in ranking.report()


@pytest.mark.parametrize(
    ("name", "first_position"), [("rank", 1), ("Pos", 0), ("displayPosition", 1)]
)
def test_position_is_inferred_from_a_synonym(name, first_position):
    assert fit_scores(
        build_impressions(name, first_position).sample(frac=1, random_state=0)
    ) == pytest.approx(fit_scores(build_impressions()))
    disabled = fit_plackett_luce(
        build_impressions(name, first_position), cr.Impressions(position=None)
    )
    assert disabled.positions.empty
    assert disabled.summary.cautions == []


def test_position_like_values_under_an_unknown_name_give_a_warning():
    assert "'where' is the position" in get_only_warning(build_impressions("where"))


def test_sales_rank_is_not_inferred_as_position():
    log = build_impressions().drop(columns="position")
    assert fit_plackett_luce(log.assign(rank=log["item"].map({"A": 1, "B": 40}))).positions.empty


def test_user_is_inferred_only_from_a_single_certain_candidate():
    users = build_impressions()["impression_id"] % 5
    assert cr.fit(build_impressions(CustomerID=users)).summary.layout["user"] == "CustomerID"
    assert "one of 'customer_id', 'visitor_id'" in get_only_warning(
        build_impressions(customer_id=users, visitor_id=users)
    )
    assert "layout.user=account_id" in get_only_warning(build_impressions(account_id=users))
    assert (
        cr.fit(
            build_impressions(user_agent="x", seller_user_id=build_impressions()["item"])
        ).summary.cautions
        == []
    )


@pytest.mark.parametrize("name", ["n", "games"])
def test_possible_count_column_gives_a_warning(name):
    assert f"layout.weight={name}" in get_only_warning(
        build_pair_log("AB", "BA", "AC", "CA", **{name: [3, 1, 2, 8]})
    )


def test_draw_labels_give_a_warning_until_the_role_is_set():
    log = build_wins(method=["KO", "points", "Draw (split)"])
    assert "layout.draw=method" in get_only_warning(log)
    assert fit_scores(log, cr.Pairs(draw="method")) == pytest.approx(
        fit_reference_scores(*GAME_LISTS)
    )
    assert "equal 'winner_score'" in get_only_warning(
        build_wins(winner_score=[2, 2, 1], loser_score=[1, 1, 1])
    )


def test_non_boolean_draw_column_is_ignored():
    assert fit_plackett_luce(build_wins(draw=[3, 1, 7])).summary.reading["ignored"] == ["draw"]


def test_unused_outcome_column_gives_a_warning():
    assert "layout.outcomes=[bought, clicked]" in get_only_warning(
        build_impressions(bought=build_impressions().index == 0)
    )


@pytest.mark.parametrize(
    ("first_time", "warning_count"), [(46_054, 1), (1_772_323_200, 0), (2020, 0)]
)
def test_only_times_that_resemble_serial_days_give_a_warning(first_time, warning_count):
    log = build_pair_log("AB", "BA", day=[first_time, first_time + 1])
    warnings = cr.fit(log, cr.Pairs(time="day")).summary.cautions
    assert sum("serial days" in warning for warning in warnings) == warning_count


def build_bouts():
    rng = np.random.default_rng(0)
    rows = [(kg, *rng.choice(6, 2, replace=False) + 10 * kg) for kg in [5, 7, 9] * 8]
    return pd.DataFrame(rows, columns=["weight", "winner", "loser"])


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (build_bouts(), "property of the items"),
        (build_pair_log("AB", "AB", "BA", weight=[125, 125, 133]), "property of the items"),
        (
            build_ranking_log("A B", "B A").assign(Weight=[1.5, 0.3, 0.3, 1.5]),
            "differs within a list",
        ),
    ],
)
def test_implausible_weight_requires_an_explicit_option(log, reason):
    with pytest.raises(cr.DataError, match=f"{reason}.*layout.weight=null"):
        cr.fit(log)
    kind = cr.Pairs if "winner" in log else cr.Rankings
    assert cr.fit(log, kind(weight="weight")).summary.reading["total_weight"] > len(log) / 2
    assert cr.fit(log, kind(weight=None)).summary.reading["total_weight"] is None


def test_varying_weight_is_detected_outside_the_sample():
    log = build_ranking_log(*["A B", "B A"] * 5000).assign(weight=1.0)
    log.loc[len(log) - 1, "weight"] = 2
    with pytest.raises(cr.DataError, match="differs within a list"):
        cr.fit(log)


@pytest.mark.parametrize(
    ("results", "labels"),
    [(["left", "heim", "remis"], "'heim' .1., 'remis' .1."), ([1, 0, 0], "'0' .2.")],
)
def test_unknown_labels_are_listed_in_the_error(results, labels):
    with pytest.raises(cr.DataError, match=f"unknown: {labels}.*layout.left_wins"):
        cr.fit(build_games("left,right,outcome", results))


def test_rare_unknown_label_is_dropped_with_a_warning():
    log = build_games("left,right,outcome", ["left", "right", "abandoned"])
    assert "'abandoned' (1)" in " ".join(cr.fit(log).summary.cautions)
    assert cr.fit(log, cr.Votes(skipped="Abandoned")).summary.dropped == {"skipped": 1}


def test_unknown_labels_outside_the_sample_are_rejected():
    log = pd.DataFrame({"left": "P", "right": "Q", "outcome": ["A"] * 20_000})
    log.loc[19_000:, "outcome"] = "H"
    with pytest.raises(cr.DataError, match=r"'H' \(1,000\)"):
        cr.fit(log)


def test_custom_label_keeps_the_other_default_labels():
    expected = pytest.approx(fit_reference_scores(*GAME_LISTS))
    assert fit_scores(build_games("left,right,outcome", [1, 2, 0]), cr.Votes(draws=0)) == expected
    assert (
        fit_scores(
            build_games("left,right,outcome", [1, 0, "tie"]).astype(str), cr.Votes(left_wins=1)
        )
        == expected
    )
    named = build_games("left,right,outcome", [0, 0, "even"])
    named["outcome"] = ["P", "P", "even", "R", "Q", "R", "P"]
    assert fit_scores(named, cr.Votes(draws="even")) == expected
    with pytest.raises(cr.DataError, match="unknown: '1'"):
        cr.fit(build_games("left,right,outcome", [0, 1, 1]), cr.Votes(left_wins=0))


def test_unknown_ranks_are_rejected():
    with pytest.raises(cr.DataError, match=r"'PU' .2.*layout.last"):
        cr.fit(build_ranking_log("A B", "B A").assign(rank=["1", "PU"] * 2))


def test_non_unique_id_error_names_the_missing_id_column():
    log = build_impressions(
        day=build_impressions()["impression_id"] // 8, noise=range(len(build_impressions()))
    )
    log["impression_id"] %= 8
    with pytest.raises(cr.DataError, match=r"layout.id=\[day, impression_id\]"):
        cr.fit(log)
    assert fit_scores(log, cr.Impressions(id=["day", "impression_id"])) == pytest.approx(
        fit_scores(build_impressions())
    )


def test_duplicate_rows_and_separate_click_rows_are_not_id_collisions():
    views, clicks = build_impressions(clicked=False), build_impressions().query("clicked")
    for log in (pd.concat([build_impressions()] * 2), pd.concat([views, clicks])):
        assert fit_scores(log) == pytest.approx(fit_scores(build_impressions()))
