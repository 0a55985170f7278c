import csv
import json
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from tests.distributed import distribute_ranking
from tests.support.logs import build_pair_log

import coarsenrank as cr
from coarsenrank import cli

QUERY = '#1 "red",\n100%\u00a0thé'
# Each item's wins against the best item, which has 100 wins against each.
WINS = {"007": 60, "=1+1": 40, "a b": 20, "{{c}}": 10}
GRADES = {"best": 3, "007": 3, "=1+1": 2, "a b": 1, "{{c}}": 0}


@pytest.fixture(scope="module")
def ranking():
    games = [(QUERY, "best", item, 100, wins) for item, wins in WINS.items()]
    games += [(QUERY, "best", "rare", 8, 1), ("+two", "x", "y", 30, 10)]
    games += [("@one", "x", "y", 4, 1), ("@one", "x", "z", 1, 4)]
    rows = [(query, first, second, wins) for query, first, second, wins, _ in games]
    rows += [(query, second, first, losses) for query, first, second, _, losses in games]
    log = pd.DataFrame(rows, columns=["query", "winner", "loser", "weight"])
    return cr.fit(log, cr.Pairs(segment="query"), cr.PlackettLuce())


def read_qrels(path):
    rows = [line.split() for line in path.read_text("utf-8").splitlines()]
    assert not any(query.startswith("#") for query, *_ in rows)
    return [(unquote(query), unquote(item), int(grade)) for query, _, item, grade in rows]


def read_quepid(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(value.startswith(tuple("=+@")) for row in rows for value in row.values())
    return [(row["query"].strip(), row["docid"].strip(), int(row["rating"])) for row in rows]


def read_rank_eval(path):
    return [
        (request["params"]["query"], rating["_id"], rating["rating"])
        for request in json.loads(path.read_text("utf-8"))["requests"]
        for rating in request["ratings"]
    ]


@pytest.mark.parametrize(
    ("format", "read_rows"),
    [("qrels", read_qrels), ("quepid", read_quepid), ("opensearch", read_rank_eval)],
)
def test_grades_follow_strength_ratios_and_ids_round_trip(ranking, format, read_rows, tmp_path):
    counts = ranking.export_judgments(path := tmp_path / "judgments", format)
    expected = [(QUERY, *pair) for pair in GRADES.items()] + [("+two", "x", 3), ("+two", "y", 2)]
    assert read_rows(path) == expected
    assert (counts.query_count, counts.pair_count) == (2, 7)
    assert counts.dropped == {"only_item_of_query": 1, "few_appearances": 3}


def test_spark_streams_the_same_file(spark, ranking, tmp_path):
    paths = tmp_path / "spark", tmp_path / "local"
    counts = distribute_ranking(spark, ranking).export_judgments(paths[0])
    assert counts == ranking.export_judgments(paths[1])
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_an_item_of_strength_zero_has_grade_zero(tmp_path):
    log = build_pair_log((1, 2), (2, 1), (1, 3), weight=20, query=7.0)
    ranking = cr.fit(log, cr.Pairs(segment="query"), cr.CoarsenPL(10))
    assert np.isnan(ranking.scores["score"].iloc[-1])
    ranking.export_judgments(path := tmp_path / "judgments")
    assert path.read_text().splitlines()[-1] == "7 0 3 0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "trec"}, "format must be one of qrels, quepid, opensearch"),
        ({"min_appearances": -1}, "min_appearances must be a number from 0"),
        ({"min_appearances": 1000}, "no query has two items"),
    ],
)
def test_failed_export_keeps_the_previous_file(ranking, options, message, tmp_path):
    (path := tmp_path / "judgments").write_text("previous")
    with pytest.raises(cr.CoarsenRankError, match=message):
        ranking.export_judgments(path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


def test_export_requires_segments(tmp_path):
    with pytest.raises(cr.ConfigError, match=r"set layout\.segment"):
        cr.fit(build_pair_log("AB")).export_judgments(tmp_path / "judgments")


def test_export_command_reports_the_counts(ranking, tmp_path, capsys):
    ranking.save(saved := tmp_path / "saved.ranking")
    options = f"--format opensearch --index shop --min-appearances 5 -o {tmp_path}/judgments.json"
    cli.main(["export", str(saved), *options.split()])
    assert "Wrote 11 judgments of 3 queries" in capsys.readouterr().err
    [first, *_] = json.loads((tmp_path / "judgments.json").read_text("utf-8"))["requests"]
    assert first["ratings"][0] == {"_index": "shop", "_id": "best", "rating": 3}
