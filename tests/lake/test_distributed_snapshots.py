"""The job, its snapshots and their commands when the fit leaves its scores on Spark."""

import io
import json
import zipfile
from types import SimpleNamespace

import deltalake
import pandas as pd
import pytest
import yaml
from tests.distributed import distribute_ranking
from tests.lake.helpers import (
    MARCH_1,
    MARCH_2,
    MARCH_3,
    build_job_config,
    build_job_mapping,
    read_output_table,
)

import coarsenrank as cr
from coarsenrank import cli
from coarsenrank.gates import Rejected
from coarsenrank.job import run_job
from coarsenrank.lake import fits, snapshots
from coarsenrank.lake.score_columns import INTERNAL_COLUMNS
from coarsenrank.lake.sections import Output

LOG = cr.Simulation(lists=3000, items=12, queries=3, days=3, last_day=str(MARCH_3)).table()
LAYOUT = {"segment": "query", "time": "shown_at"}
ROWS = LOG.to_pandas()
FITS = {
    day: cr.fit(ROWS[ROWS["shown_at"].dt.date == day], cr.Impressions(**LAYOUT))
    for day in (MARCH_1, MARCH_2, MARCH_3)
}
QUERY, ITEM = FITS[MARCH_2].scores.loc[0, ["segment", "item"]]
CANDIDATES = pd.DataFrame({"query": [QUERY, QUERY, "unknown"], "item": [ITEM, "unknown", ITEM]})
# With this limit, any step that collects the scores raises an error.
JOB = {"layout": LAYOUT, "settings": {"max_items": 1}}


def patch_fit(monkeypatch, spark):
    """Make the job's fit return FITS on Spark. Returns the recorded warm starts and releases."""
    calls = SimpleNamespace(starts=[], releases=[])

    def fit(*arguments, as_of, start, settings, **options):
        calls.starts.append(start)
        day = pd.Timestamp(as_of).date()
        return distribute_ranking(
            spark, FITS[day], settings.max_items, lambda: calls.releases.append(day)
        )

    monkeypatch.setattr("coarsenrank.job.fit", fit)
    return calls


def collect_scores(ranking):
    return ranking.to_spark().toPandas().sort_values(["segment", "rank", "item"], ignore_index=True)


def assert_scores_equal(actual, day, previous_day):
    expected = FITS[day].scores
    previous = FITS[previous_day].scores[["segment", "item", "rank"]]
    ranks = expected[["segment", "item"]].merge(previous, "left")["rank"]
    pd.testing.assert_frame_equal(actual.drop(columns="previous_rank"), expected)
    assert actual["previous_rank"].tolist() == ranks.tolist()


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    """An output with the snapshots of March 1 and 2."""
    directory = tmp_path_factory.mktemp("published")
    deltalake.write_deltalake(directory / "log", LOG)
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls, config = patch_fit(monkeypatch, spark), build_job_config(directory, **JOB)
        runs = [run_job(spark, config, day) for day in (MARCH_1, MARCH_2)]
    return SimpleNamespace(directory=directory, config=config, runs=runs, calls=calls)


@pytest.fixture
def large_snapshots(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_COLLECTED_ROWS", 1)


def test_job_joins_previous_snapshot_and_unpersists_fit(published):
    assert published.calls.releases == [MARCH_1, MARCH_2]
    first_start, second_start = published.calls.starts
    assert first_start is None
    start = second_start.toPandas().sort_values(["segment", "rank", "item"], ignore_index=True)
    expected = FITS[MARCH_1].scores.eval("score = click_score")
    pd.testing.assert_frame_equal(start, expected[["segment", "item", "rank", "score"]])
    assert_scores_equal(collect_scores(published.runs[1].ranking), MARCH_2, MARCH_1)


def test_per_pair_values_are_stored_in_internal_columns(spark, published):
    output, run = Output(str(published.directory / "out")), published.runs[1]
    with zipfile.ZipFile(io.BytesIO(fits.read_fit(spark, output, run.run_id))) as archive:
        assert json.loads(archive.read("ranking.json"))["format_version"] == 2
        assert "parts.parquet" not in archive.namelist()
        assert len(pd.read_parquet(archive.open("segments.parquet"))) == 1
    stored = read_output_table(published.directory, "scores")
    assert stored[list(INTERNAL_COLUMNS)].notna().all(axis=None)
    public = stored.columns.drop(list(INTERNAL_COLUMNS)).tolist()
    assert cr.latest(spark, output, "daily").columns == public


@pytest.mark.parametrize("is_large", [False, True])
def test_snapshot_predicts_and_explains_like_the_fit(spark, published, is_large, request):
    if is_large:
        request.getfixturevalue("large_snapshots")
    actual, expected = cr.snapshot(spark, published.config.output, "daily"), FITS[MARCH_2]
    assert isinstance(actual.table, pd.DataFrame) != is_large
    assert_scores_equal(collect_scores(actual), MARCH_2, MARCH_1)
    pd.testing.assert_frame_equal(actual.predict(CANDIDATES), expected.predict(CANDIDATES))
    assert repr(actual.explain(ITEM, QUERY)) == repr(expected.explain(ITEM, QUERY))


def test_command_output_is_the_same_for_distributed_snapshots(published, tmp_path, capsys, request):
    path, report = tmp_path / "job.yaml", tmp_path / "report.html"
    path.write_text(yaml.safe_dump(build_job_mapping(published.directory, **JOB)))
    CANDIDATES.to_csv(tmp_path / "candidates.csv", index=False)

    def run_commands():
        cli.main(["compare", str(path)])
        cli.main(["report", str(path), "--anchor", ITEM, "-o", str(report)])
        cli.main(["predict", str(path), str(tmp_path / "candidates.csv")])
        return capsys.readouterr().out, report.read_text("utf-8")

    expected = run_commands()
    request.getfixturevalue("large_snapshots")
    assert run_commands() == expected
    with pytest.raises(SystemExit):
        cli.main(["compare", str(path), "-o", str(tmp_path / "changes.csv")])
    assert "more than settings.max_items = 1" in capsys.readouterr().err


def test_rejected_ranking_is_readable_after_unpersist(spark, published, monkeypatch):
    calls = patch_fit(monkeypatch, spark)
    config = build_job_config(
        published.directory, "gates.min_top_overlap=1", "gates.top_k=6", **JOB
    )
    with pytest.raises(Rejected, match="of the previous top 6") as rejection:
        run_job(spark, config, MARCH_3)
    assert calls.releases == [MARCH_3]
    assert_scores_equal(collect_scores(rejection.value.ranking), MARCH_3, MARCH_2)
    assert set(read_output_table(published.directory, "scores")["as_of"]) == {MARCH_1, MARCH_2}


def test_failed_write_unpersists_fit(spark, published, monkeypatch):
    def fail_write(*arguments):
        raise cr.DataError("disk full")

    calls = patch_fit(monkeypatch, spark)
    monkeypatch.setattr(fits, "write_fit", fail_write)
    with pytest.raises(cr.DataError, match="disk full"):
        run_job(spark, published.config, MARCH_3)
    assert calls.releases == [MARCH_3]


def test_open_rankings_stay_pinned_after_a_rerun(
    spark, published, large_snapshots, tmp_path, monkeypatch, capsys
):
    pinned = cr.snapshot(spark, published.config.output, "daily", MARCH_1)
    patch_fit(monkeypatch, spark)
    (tmp_path / "job.yaml").write_text(
        yaml.safe_dump(build_job_mapping(published.directory, **JOB))
    )
    cli.main(["run", str(tmp_path / "job.yaml"), "--as-of", str(MARCH_1)])
    assert f"Segment: {QUERY}" in capsys.readouterr().out
    assert published.runs[0].run_id not in set(
        read_output_table(published.directory, "scores")["run_id"]
    )
    for ranking in (pinned, published.runs[0].ranking):
        assert ranking.to_spark().count() == len(FITS[MARCH_1].scores)
