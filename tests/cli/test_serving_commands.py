"""`predict`, `rerank`, `explain` and `compare`."""

import io
import shlex
import shutil
from pathlib import Path

import deltalake
import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank import cli

FIT_COMMAND = (
    "fit lake/shop.parquet --set layout.segment=query --set layout.controls=[log_price,badge] "
    "--catalogue lake/products.parquet --set catalogue.attributes=brand --set catalogue.title=name"
)


def run_cli(line):
    cli.main(shlex.split(line))


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli(
        "simulate lake/shop.parquet --set form=shop --set lists=2000 --set queries=3 "
        "--catalogue lake/products.parquet"
    )
    return pd.read_parquet("lake/shop.parquet")


def test_saved_ranking_supports_predict_explain_and_compare(log, capsys):
    run_cli(f"{FIT_COMMAND} --save shop.ranking --output scores.csv")
    ranking, rows = cr.load("shop.ranking"), log[:50].assign(**{"=a,b": "=1"})
    rows.rename(columns={"item": "Item"}).to_csv("rows.csv", sep=";", decimal=",", index=False)
    capsys.readouterr()
    run_cli("predict shop.ranking rows.csv")
    actual = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(actual.iloc[:, -3:], ranking.predict(rows).iloc[:, -3:])
    assert set(actual["'=a,b"]) == {"'=1"}

    top_row = ranking.scores.iloc[0]
    run_cli(f"explain shop.ranking {top_row['item']} --segment {top_row['segment']}")
    assert capsys.readouterr().out.startswith(
        f"{top_row['title']} ({top_row['item']}) is number 1 of"
    )
    pd.read_csv("scores.csv")[1:].to_csv("scores.csv", index=False)
    run_cli("compare shop.ranking --previous scores.csv")
    assert "Arrived (1)" in capsys.readouterr().out


def test_rerank_uses_the_row_order_of_each_request(log):
    (ranking := cr.fit(log, cr.Impressions(segment="query"))).save("shop.ranking")
    rows = log[:50][["impression_id", "query", "item"]]
    rows = rows.assign(item=rows["item"].mask(rows.index % 3 == 0, "new " + rows["item"]))
    rows.rename(columns={"impression_id": "request"}).to_csv("rows.csv", index=False)
    run_cli("rerank shop.ranking rows.csv --list-id request -o ranked.csv")
    actual = pd.read_csv("ranked.csv").iloc[:, -3:]
    pd.testing.assert_frame_equal(actual, ranking.rank_candidates(rows).iloc[:, -3:])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict shop.ranking lake/products.parquet", "need a column 'query'"),
        ("predict shop.ranking lake/shop.parquet -o lake/shop.parquet", "would change the input"),
        ("predict truncated.ranking lake/shop.parquet", "is damaged"),
        ("predict shop.ranking lake/shop.parquet --on-spark delta", "a job's YAML as FILE"),
        ("rerank shop.ranking lake/shop.parquet --list-id device", "occurs twice"),
        ("export shop.ranking -o judgments.csv", "must end in one of: .qrels"),
        ("publish shop.ranking --url http://me:secret@127.0.0.1 --alias a", "a credential"),
        ("explain shop.ranking item-0", "name a segment"),
        ("compare shop.ranking", "no previous ranking"),
        (f"{FIT_COMMAND} -o lake/products.parquet", "would change the input"),
    ],
)
def test_invalid_arguments_print_one_line_error(log, line, message, capsys):
    cr.fit(log, cr.Impressions(segment="query")).save("shop.ranking")
    Path("truncated.ranking").write_bytes(Path("shop.ranking").read_bytes()[:500])
    with pytest.raises(SystemExit, match="1"):
        run_cli(line)
    [output] = capsys.readouterr().err.splitlines()
    assert message in output


def test_snapshot_supports_compare_report_and_predict(spark, log, tmp_path, pytestconfig, capsys):
    config_path = Path(shutil.copy(pytestconfig.rootpath / "conf" / "shop.yaml", tmp_path))
    text = (
        config_path.read_text()
        .replace("lake/shop", "lake/shop.parquet")
        .replace("lake/products", "lake/products.parquet")
    )
    config_path.write_text(text.replace("path: lake/", f"path: {tmp_path}/lake/"))
    for line in ("check shop.yaml", "run shop.yaml --as-of 2026-02-15", "run shop.yaml"):
        run_cli(line)
    assert "Held equal: log_price" in capsys.readouterr().out
    run_cli("compare shop.yaml")
    assert "Arrived" in capsys.readouterr().out
    run_cli("report shop.yaml --previous 2026-02-15")
    assert 'id="arrived"' in Path("shop-report.html").read_text("utf-8")

    run_cli("predict shop.yaml lake/shop.parquet -o scored.parquet")
    deltalake.write_deltalake("rows", log)
    run_cli(
        spark_command := f"predict shop.yaml {tmp_path}/rows --on-spark delta -o {tmp_path}/scored"
    )
    actual = deltalake.DeltaTable("scored").to_pandas().sort_values(["impression_id", "position"])
    assert actual["probability"].tolist() == pytest.approx(
        pd.read_parquet("scored.parquet")["probability"].tolist()
    )
    with pytest.raises(SystemExit):
        run_cli(spark_command)
