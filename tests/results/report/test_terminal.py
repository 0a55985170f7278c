import dataclasses

import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank.errors import ConfigError
from coarsenrank.results.report.terminal import format_leaderboard, format_summary, format_table


def test_control_characters_in_labels_are_escaped(unsafe_ranking):
    text = format_leaderboard(unsafe_ranking)
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[2J\x9b31m\r\n\u202eend" in text
    assert "<script>document.title='ran'</script>" in text


def test_odds_of_ten_to_one_are_400_elo_points():
    wins = pd.DataFrame({"winner": ["A", "B"], "loser": ["B", "A"], "weight": [10, 1]})
    lines = format_leaderboard(cr.fit(wins, model=cr.PlackettLuce()), scale="elo").splitlines()
    assert [line.split()[1:3] for line in lines] == [["Item", "Elo"], ["A", "1200"], ["B", "800"]]


def test_leaderboard_reports_omitted_items(click_ranking):
    text = format_leaderboard(click_ranking, top=3, segment="tea")
    assert "boots" not in text
    assert text.endswith("Showing 3 of 14 ranked items, from 1 of 2 segments.")
    with pytest.raises(ConfigError, match="did you mean 'tea'"):
        format_leaderboard(click_ranking, segment="teas")


def test_empty_columns_are_omitted():
    wins = pd.DataFrame({"winner": ["A", "B"] * 5, "loser": ["B", "A"] * 5})
    text = format_leaderboard(cr.fit(wins, settings=cr.Settings(intervals=False)))
    assert text.splitlines()[0].split() == ["Rank", "Item", "Score", "Wins", "Seen"]


def test_summary_lists_row_counts_and_warnings(click_ranking):
    summary = dataclasses.replace(
        click_ranking.summary,
        converged=False,
        passes=3,
        details={"discounted_share": 0.25},
        cautions=["Mind\x1b the gap."],
    )
    assert format_summary(dataclasses.replace(click_ranking, summary=summary)).splitlines() == [
        "Ranked 14 items in 2 segments from 1,728 of 2,000 rows; did not converge in 3 passes.",
        "Read as impressions: id=impression_id, item, position, outcomes=[purchased, clicked], "
        "user=user_id, segment=query.",
        "Dropped: 272 no_choice.",
        "Discounted: 25.0% of the traffic.",
        r"Caution: Mind\x1b the gap.",
    ]


def test_wide_characters_stay_aligned():
    assert format_table(["Item", "N"], [["寿司", 1], ["a", 22]]) == "Item   N\n寿司   1\na     22"
