"""`coarsenrank evaluate` and `coarsenrank diagnose` on files."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from coarsenrank import cli


@pytest.fixture
def run_cli(tmp_path, monkeypatch, pytestconfig, capsys):
    shutil.copy(pytestconfig.rootpath / "examples" / "votes.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        cli.main(shlex.split(line))
        return capsys.readouterr().out

    return run_command


def test_default_models_beat_random_guessing_on_time_split(run_cli):
    output = run_cli("evaluate votes.csv --split time --set layout.time=day -o table.csv")
    table = pd.read_csv("table.csv")
    assert table["model"].tolist() == ["coarsen_rank", "plackett_luce:virtual_item=true", "borda"]
    assert (table["hit_rate"] > 0.55).all()
    assert "Guessing has log likelihood -0.6931 and hit rate 0.5000" in output


def test_fit_output_is_accepted_as_ground_truth(run_cli):
    run_cli("fit votes.csv --set model.kind=borda -o truth.csv")
    output = run_cli(
        "evaluate votes.csv --truth truth.csv --top 3 --model borda --model peer_grader"
    )
    assert output.splitlines()[1].split()[:3] == ["borda", "1.0000", "1.00"]
    assert output.splitlines()[2].startswith("peer_grader")


def test_score_option_takes_one_column_per_side(run_cli):
    Path("games.csv").write_text("winner,loser,winner_elo,loser_elo\n" + "A,B,2,1\nB,A,4,3\n" * 10)
    run_cli("evaluate games.csv --model borda --score winner_elo,loser_elo -o table.csv")
    hit_rates = pd.read_csv("table.csv", index_col="model")["hit_rate"]
    assert hit_rates["score_column:column=[winner_elo,loser_elo]"] == 1


def test_lifts_are_printed_and_written_as_html(run_cli):
    log = SearchShop(query_count=20).simulate_log(range(2))
    log.rename(columns={"site_score": "<b>score"}).to_parquet("clicks.parquet")
    output = run_cli(
        "evaluate clicks.parquet --set layout.segment=query --model click_rate "
        "--score '<b>score' -o comparison.html"
    )
    [lifts] = [text for text in output.split("\n\n") if text.startswith("Click lift")]
    header, click_rate, site_score = (line.split() for line in lifts.splitlines())
    assert header[2:] == ["All", "Head", "Middle", "Tail"]
    assert site_score[1] == "+0.0%*"
    page = Path("comparison.html").read_text(encoding="utf-8")
    assert f"<td>{click_rate[1]} {click_rate[2]}" in page
    assert "&lt;b&gt;score" in page
    assert "<b>" not in page


def test_diagnose_marks_selected_alpha_in_table_and_plot(run_cli):
    output = run_cli("diagnose votes.csv --model coarsen_pl:draws=5 -o dic.png")
    curve = cr.dic_curve(pd.read_csv("votes.csv"), model=cr.CoarsenPL("dic", draws=5))
    [selected_line] = [line for line in output.splitlines() if "<- chosen" in line]
    assert float(selected_line.split()[0].replace(",", "")) == curve.alpha
    assert Path("dic.png").read_bytes().startswith(b"\x89PNG")
    assert curve.plot().lines[-1].get_xdata() == [curve.alpha]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate votes.csv --model bord", "did you mean 'borda'"),
        ("evaluate votes.csv --model coarsen_pl", "model.alpha is missing"),
        ("evaluate votes.csv --model coarsen_pl:alpha=[", "model must be KIND"),
        ("evaluate votes.csv -o votes.csv", "would change the input"),
        ("evaluate votes.csv --as-of today", "job's YAML"),
        ("diagnose votes.csv --model coarsen_th:alpha=3", "only CoarsenPL and CoarsenBT"),
        ("diagnose votes.csv -o dic.txt", ".png"),
    ],
)
def test_invalid_arguments_print_one_line_error(run_cli, capsys, line, message):
    with pytest.raises(SystemExit):
        run_cli(line)
    [output] = capsys.readouterr().err.splitlines()
    assert message in output
