import csv
import json
import math

import openpyxl
import pandas as pd
import pytest

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.files.reading import read_file
from coarsenrank.results.writing import (
    WRITERS,
    check_output,
    open_atomic_writer,
    unescape_formulas,
    write_scores,
)

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-2+3", "'=x"]
PLAIN_TEXTS = ["007", "NA", "-5", 'say "hi", twice', "'tis", "a=b", "Café"]


def test_csv_escapes_only_formulas(tmp_path):
    names = [*FORMULAS, " =1", "\t=1", "=1\n2"]
    write_scores(pd.DataFrame({"item": names + PLAIN_TEXTS, "score": -1.5}), tmp_path / "s.csv")
    with (tmp_path / "s.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["item"] for row in rows] == ["'" + name for name in names] + PLAIN_TEXTS
    assert {row["score"] for row in rows} == {"-1.5"}


def test_formula_escaping_round_trips(tmp_path):
    write_scores(pd.DataFrame({"item": FORMULAS + PLAIN_TEXTS, "rank": 1}), tmp_path / "s.csv")
    assert (
        unescape_formulas(read_file(tmp_path / "s.csv")["item"]).to_pylist()
        == FORMULAS + PLAIN_TEXTS
    )


@pytest.mark.parametrize("extension", [".json", ".jsonl", ".parquet"])
def test_other_formats_keep_values_exactly(extension, tmp_path):
    rows = [{"segment": "=1+1", "item": 2**62 + 1, "score": 1 / 3}]
    write_scores(pd.DataFrame(rows), tmp_path / f"s{extension}")
    assert read_file(tmp_path / f"s{extension}").to_pylist() == rows


def test_excel_stores_labels_and_long_ids_as_text(tmp_path):
    names = [*FORMULAS, *PLAIN_TEXTS, "#N/A"]
    scores = pd.DataFrame({"segment": 2**62 + 1, "item": [*names, "a\x1b"], "score": -1.5})
    write_scores(scores, tmp_path / "s.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "s.xlsx").active.iter_rows(min_row=2))
    assert [row[1].value for row in rows] == [*names, "a\ufffd"]
    assert {tuple(cell.data_type for cell in row) for row in rows} == {("s", "s", "n")}
    assert rows[0][0].value == str(2**62 + 1)


def test_json_has_no_nan_or_infinity(tmp_path):
    write_scores(pd.DataFrame({"score": [math.nan, math.inf]}), tmp_path / "s.json")
    assert json.loads((tmp_path / "s.json").read_text()) == [{"score": None}] * 2


def test_output_must_not_overwrite_an_input(tmp_path):
    source = tmp_path / "votes.csv"
    source.touch()
    (tmp_path / "link.csv").symlink_to(source)
    for output, inputs in [("votes.csv", source), ("link.csv", source), ("new.csv", tmp_path)]:
        with pytest.raises(ConfigError, match="would change the input"):
            check_output(tmp_path / output, WRITERS, [inputs])


def test_failed_write_preserves_the_existing_file(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("old")

    def write_to_full_disk():
        with open_atomic_writer(path) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    with pytest.raises(ConfigError, match="No space left"):
        write_to_full_disk()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
