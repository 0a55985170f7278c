"""`coarsenrank report` on a snapshot that a job has published."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from coarsenrank import cli

JOB_YAML = """\
name: daily
source: {format: parquet, path: DIRECTORY/log.parquet}
output: {path: DIRECTORY/out}
"""


def test_report_reads_snapshot_without_source(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log = pd.DataFrame({"impression_id": [1, 1, 2, 2, 3, 3], "item": ["<b>", "A"] * 3})
    log.assign(clicked=[1, 0] * 3, purchased=[1, 0, 1, 0, 0, 0]).to_parquet("log.parquet")
    Path("job.yaml").write_text(JOB_YAML.replace("DIRECTORY", tmp_path.as_posix()))
    cli.main(["run", "job.yaml", "--as-of", "2026-03-01"])
    Path("log.parquet").unlink()

    cli.main(["report", "job.yaml"])
    html = Path("job-report.html").read_text("utf-8")
    assert "as of 2026-03-01" in html
    assert html.index("<bdi>&lt;b&gt;</bdi>") < html.index("<bdi>A</bdi>")
    details = json.loads(re.search(r'id="row-details".*?>(.*?)</script>', html)[1])
    statistics = [details["strings"][code] for code in details["rows"][0][0]]
    assert statistics[statistics.index("Purchased") + 1] == "2"

    with pytest.raises(SystemExit):
        cli.main(["report", "job.yaml", "--as-of", "2026-03-02"])
    assert "no snapshot as of 2026-03-02" in capsys.readouterr().err
