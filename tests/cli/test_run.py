"""`coarsenrank run` and `coarsenrank check`, on the example configurations."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tests.lake.helpers import MARCH_1, build_daily_pairs

from coarsenrank.cli import main

CONFIG_DIRECTORY = Path(__file__).resolve().parents[2] / "conf"


@pytest.fixture
def run_cli(spark, tmp_path, capsys):
    """Run a command on an example config, redirected to `tmp_path`; return status and output."""

    def run_command(name, example, *arguments):
        config_path = Path(shutil.copy(CONFIG_DIRECTORY / example, tmp_path))
        config_path.write_text(config_path.read_text().replace("path: lake/", f"path: {tmp_path}/"))
        try:
            main([name, str(config_path), *arguments])
            status = 0
        except SystemExit as error:
            status = error.code
        return status, "".join(capsys.readouterr())

    return run_command


def test_example_configs_are_checked_published_rejected_and_forced(run_cli, tmp_path):
    main(["simulate", str(tmp_path / "impressions"), "--set", "lists=2000", "--set", "items=20"])
    status, output = run_cli("check", "nightly.yaml")
    assert status == 0
    assert "Window: from 2026-02-02 to 2026-03-01 (UTC)\nSample: 20,000 rows" in output
    assert not (tmp_path / "rankings").exists()

    status, output = run_cli("run", "demo.yaml")
    assert status == 0
    assert all(text in output for text in ("item-", "of 20,000 rows", "passes", "Published demo"))

    unconverged = ["--set", "settings.max_passes=1", "--as-of", "2026-02-28"]
    status, output = run_cli("run", "nightly.yaml", *unconverged)
    assert status == 3
    assert "not published: the fit did not converge" in output
    status, output = run_cli("run", "nightly.yaml", *unconverged, "--force")
    assert status == 0
    assert "Published nightly as of 2026-02-28" in output


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("layout.segment=shop", "there is no column 'shop'"),
        ("layout.weight=winner", "column 'winner' must hold numbers"),
        ("source.where=winner = 'C'", "the source has no rows"),
        ("source.where=winner = loser", "holds a preference: self_comparison"),
        ("output={schema: nowhere}", "the schema nowhere does not exist"),
        ("source.path=nosuchfs://bucket/token=hunter2", "No FileSystem for scheme"),
    ],
)
def test_check_reports_failure_in_one_line(run_cli, tmp_path, assignment, message):
    log = build_daily_pairs(MARCH_1, "A", "B", (20, 10))
    log.loc[0, "loser"] = "A"
    log.to_parquet(tmp_path / "impressions")
    status, output = run_cli("check", "demo.yaml", "--set", assignment)
    assert status == 1
    assert output.splitlines()[-1].startswith("coarsenrank: ")
    assert message in output.splitlines()[-1]
    assert "hunter2" not in output


def test_missing_pyspark_error_names_extra_to_install():
    program = "import sys; sys.modules['pyspark'] = None; from coarsenrank.cli import main; main()"
    command = [sys.executable, "-c", program, "run", CONFIG_DIRECTORY / "demo.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("pip install '.[spark]'\n")
    assert result.stderr.count("\n") == 1
