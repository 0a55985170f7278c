"""`coarsenrank fit` and `coarsenrank report` on files."""

import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from coarsenrank import cli


@pytest.fixture(autouse=True)
def _working_directory_with_votes(tmp_path, monkeypatch, pytestconfig):
    shutil.copy(pytestconfig.rootpath / "examples" / "votes.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


def run_cli(line):
    cli.main(shlex.split(line))


def test_leaderboard_goes_to_stdout_and_summary_to_stderr(capsys):
    run_cli("fit votes.csv --top 2")
    output = capsys.readouterr()
    assert output.out.splitlines()[1].split()[:2] == ["1", "Albatross-70B"]
    assert "Showing 2 of 8" in output.out
    assert "900 of 900 rows" in output.err


def test_user_ids_are_written_only_to_accounts_file(capsys):
    with Path("votes.csv").open("a") as votes:
        votes.write("Wren-1B,Heron-34B,model_a,=bot(),math,2026-02-01\n" * 200)
    run_cli("fit votes.csv --accounts accounts.csv --output scores.csv")
    assert pd.read_csv("accounts.csv")[["user", "lists"]].to_numpy().tolist() == [["'=bot()", 200]]
    output = "".join(capsys.readouterr())
    assert "18% of the traffic" in output
    assert "bot(" not in output + Path("scores.csv").read_text()


def test_all_file_formats_give_identical_rankings(capsys):
    votes = pd.read_csv("votes.csv")
    votes.to_csv("votes.tsv", sep="\t")
    votes.to_excel("votes.xlsx")
    votes.to_json("votes.jsonl", orient="records", lines=True)
    votes.to_parquet("votes.parquet")
    outputs = set()
    for extension in ("csv", "tsv", "xlsx", "jsonl", "parquet"):
        run_cli(f"fit votes.{extension} --set layout.segment=category")
        outputs.add(capsys.readouterr().out)
    assert len(outputs) == 1


def test_set_overrides_columns_and_model():
    Path("games.csv").write_text("Games\n\nWon;Lost;Times\n007;7;1,5\n7;007;0,5\n")
    run_cli(
        "fit games.csv --set layout.winner=won --set layout.loser=lost --set layout.weight=times "
        "--set model.kind=plackett_luce --output scores.json"
    )
    scores = pd.read_json("scores.json", dtype={"item": str}).set_index("item")["score"]
    assert scores["007"] - scores["7"] == pytest.approx(math.log(3), abs=1e-3)


def test_arena_votes_match_published_bradley_terry_scores(datasets):
    rows = pd.read_parquet(datasets / "llmfao" / "rankings.parquet")
    left, right = (rows[rows["position"] == side].set_index("ranking_id") for side in (1, 2))
    winner = np.sign(right["rank"] - left["rank"]).map({1: "model_a", -1: "model_b", 0: "tie"})
    pd.DataFrame({"model_a": left["item"], "model_b": right["item"], "winner": winner}).to_csv(
        "arena.csv"
    )
    run_cli("fit arena.csv --scale elo --set model.kind=plackett_luce --output scores.csv")
    published = pd.read_csv(datasets / "llmfao" / "published.csv", index_col="item")
    points = 400 * np.log10(published.query("algorithm == 'bradley_terry'")["score"])
    elo = pd.read_csv("scores.csv", index_col="item")["elo"]
    np.testing.assert_allclose(elo[points.index], 1000 + points - points.mean(), atol=0.2)


def test_report_lists_changes_since_previous_scores(capsys):
    Path("old.csv").write_text("winner,loser\n" + "=A1,007\n" * 90 + "007,=A1\n" * 10)
    Path("new.csv").write_text("winner,loser\n" + "=A1,007\n" * 10 + "007,=A1\n" * 90)
    run_cli("fit old.csv --output old-scores.csv")
    run_cli("report new.csv --previous old-scores.csv")
    assert capsys.readouterr().out.endswith("new-report.html\n")
    risers, fallers = Path("new-report.html").read_text("utf-8").split('id="fallers"')
    assert "<bdi>007</bdi>" in risers.split('id="risers"')[1]
    assert "<bdi>=A1</bdi>" in fallers


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fit absent.csv", "no file absent.csv"),
        ("fit votes.csv --output votes.csv", "would change the input"),
        ("fit votes.csv --output scores.doc", "must end in"),
        ("fit votes.csv --output nowhere/scores.csv", "no directory"),
        ("fit votes.csv --top 0", "at least 1"),
        ("fit votes.csv --scale eel", "--scale"),
        ("fit votes.csv --segment math", "no segments"),
        ("fit votes.csv --encoding klingon", "unknown encoding"),
        ("fit votes.csv --set segment=category", "layout.segment"),
        ("fit votes.csv --set model=plackett_luce", "model.kind="),
        ("fit votes.csv --set layout.segmnt=category", "did you mean 'segment'"),
        ("fit votes.csv --set layout.segment=topic", "no column 'topic'"),
        ("fit votes.csv --set layout.kind=pairs", "no column 'loser'"),
        ("fit votes.csv --set model.kind=elo", "unknown model.kind"),
        ("fit votes.csv --set layout.time=day --date-format %Q", "--date-format"),
        ("fit 'a\x1b[2J\n.csv'", r"a\x1b[2J\n.csv"),
        ("report votes.csv --output votes.csv", "must end in"),
        ("report votes.csv --previous votes.csv", "item and rank"),
        ("report votes.csv --as-of 2026-03-01", "YAML"),
    ],
)
def test_invalid_arguments_print_one_line_error(line, expected, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(line)
    output = capsys.readouterr()
    assert exit_info.value.code
    assert output.out == ""
    (message,) = output.err.splitlines()
    assert expected in message


def test_broken_pipe_is_silent_and_output_file_is_written():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "coarsenrank", "fit", "votes.csv", "--output", "scores.csv"]
    result = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, text=True)
    os.close(write_descriptor)
    assert "pipe" not in result.stderr.lower()
    assert len(pd.read_csv("scores.csv")) == 8


def test_fit_runs_without_java_or_slow_imports():
    Path("accents.csv").write_text("winner,loser\nCafé,tea\n", encoding="utf-8")
    script = "import sys, coarsenrank.cli as c; c.main(['fit', 'accents.csv']); print(*sys.modules)"
    environment = os.environ | {"PATH": "", "JAVA_HOME": "", "PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert r"Caf\xe9" in output
    slow_imports = {"pyspark", "matplotlib", "jinja2", "openpyxl", "scipy.stats", "scipy.optimize"}
    assert slow_imports.isdisjoint(output.split())


def test_anchor_sets_elo_of_given_item(capsys):
    Path("games.csv").write_text("winner,loser\n" + "new,old=1\n" * 9 + "old=1,new\n")
    run_cli("fit games.csv --set model.kind=plackett_luce --anchor old=1=1200 -o elo.json")
    assert pd.read_json("elo.json")["elo"].tolist() == pytest.approx(
        [1200 + 400 * math.log10(9), 1200]
    )
    with pytest.raises(SystemExit):
        run_cli("fit games.csv --anchor neu")
    assert "did you mean 'new'" in capsys.readouterr().err


def test_job_configuration_is_referred_to_run(capsys):
    Path("job.yaml").write_text("source: {path: clicks}\n")
    with pytest.raises(SystemExit):
        run_cli("fit job.yaml")
    assert "coarsenrank run job.yaml" in capsys.readouterr().err
