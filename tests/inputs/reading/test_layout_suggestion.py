"""The error for an unknown layout lists roles, and gives a command only if names support it."""

import shlex

import pytest
from tests.inputs.reading.tables import build_games, build_impressions, build_wins, parse_table

import coarsenrank as cr
from coarsenrank.cli import main

SUPPORTED_TABLES = {
    "pairs": build_wins().set_axis(["Won by", "Lost by"], axis=1),
    "votes": build_games("home,away,Verdict?", "HAD"),
    "rankings": parse_table("race,driver,position / 1,A,1 / 1,B,2 / 2,B,1 / 2,A,2"),
    "impressions": build_impressions().set_axis(["search", "sku", "slot", "was_clicked"], axis=1),
    "lists": parse_table("order / A > B / B > A"),
    "choices": parse_table("option 1,option 2,option 3,pick / A,B,C,A / B,C,A,C / C,A,B,B"),
}
# Each table as CSV text, and a pattern that its error must match.
UNSUPPORTED_TABLES = {
    "tracker export": (
        "action_name,query_id,timestamp,object_id,clicked / view,q,100,A,0 / click,q,105,B,1",
        r"events .* has event=action_name, time=timestamp, item=object_id and needs view, click",
    ),
    "impressions without an outcome": (
        "search_id,item,position / 1,A,1 / 1,B,2",
        r"impressions .* has id=search_id, item=item and needs outcomes",
    ),
    "league table": ("name,won,lost / A,3,1 / B,1,3", r"pairs \(a row per win\) needs winner"),
    "games without a result": (
        "home,away,attendance / A,B,300",
        r"has left=home, right=away and needs outcome",
    ),
    "two rank columns": ("race,driver,place,position / 1,A,1,2", "rank=place or position"),
    "item ids or ranks": (
        "rank_1,rank_2,rank_3 / 2,3,1 / 3,1,2 / 1,2,3",
        r"ballots .* has items=\[rank_1, rank_2, rank_3\]; grid .* has ranks=",
    ),
    "ratings": ("Tea,Coffee,Juice / 3,3,1 / 2,3,3 / 1,2,3 / 2,2,2", r"grid .* needs ranks"),
    "order numbers": ("order,total / 17,30 / 18,40", r"lists [^;]* needs items"),
}


@pytest.mark.parametrize("kind", SUPPORTED_TABLES)
def test_suggested_command_reads_the_file(kind, tmp_path, capsys):
    table = SUPPORTED_TABLES[kind]
    table.to_csv(path := tmp_path / "it's mine.csv", index=False)
    with pytest.raises(SystemExit):
        main(["fit", str(path)])
    command = capsys.readouterr().err.split("run: coarsenrank ")[1]
    assert f"layout.kind={kind}" in command
    main(shlex.split(command))
    assert f"from {len(table)} of {len(table)} rows" in capsys.readouterr().err


@pytest.mark.parametrize("case", UNSUPPORTED_TABLES)
def test_error_lists_columns_and_roles_without_a_command(case):
    text, pattern = UNSUPPORTED_TABLES[case]
    table = parse_table(text)
    with pytest.raises(cr.DataError, match=pattern) as error:
        cr.fit(table)
    assert ", ".join(map(repr, table.columns)) in str(error.value)
    assert error.value.fields == {}


def test_columns_set_by_the_user_complete_a_suggestion():
    table = parse_table("season,round,driver,place / 1,1,A,1 / 1,1,B,2")
    with pytest.raises(
        cr.DataError, match=r"id=\['season', 'round'\], item='driver', rank='place'"
    ):
        cr.fit(table, cr.Rankings(id=("season", "round")))


def test_several_outcomes_are_suggested_strongest_first():
    with pytest.raises(cr.DataError, match=r"outcomes=\['bought', 'clicked'\]"):
        cr.fit(parse_table("search_id,sku,clicked,bought / 1,A,1,1 / 1,B,0,0"))


def test_misspelled_column_is_reported_instead_of_a_suggestion():
    with pytest.raises(cr.DataError, match=r"did you mean 'driver' for layout.item\?$"):
        cr.fit(SUPPORTED_TABLES["rankings"], cr.Rankings(item="drvier"))


def test_long_choice_data_gets_the_id_within_which_items_are_distinct():
    table = parse_table("id,chid,alt,choice / 1,1,A,1 / 1,1,B,0 / 1,2,A,0 / 1,2,B,1")
    with pytest.raises(cr.DataError, match=r"id='chid', item='alt', outcomes=\['choice'\]"):
        cr.fit(table)
