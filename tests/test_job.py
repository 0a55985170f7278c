"""The job from source to output, on real Spark and Delta, read back without Spark."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pandas as pd
import pytest
from tests.lake import sites
from tests.lake.helpers import (
    LN_2,
    MARCH_1,
    MARCH_2,
    MARCH_3,
    append_rows,
    build_daily_pairs,
    build_job_config,
    compute_score_gap,
    read_output_table,
)

import coarsenrank as cr
from coarsenrank.errors import CoarsenRankError, DataError
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.gates import Rejected
from coarsenrank.job import run_job
from coarsenrank.lake.snapshots import latest, snapshot

ONE_DAY_EACH = build_daily_pairs(MARCH_1, "A", "B"), build_daily_pairs(MARCH_2, "B", "A")


def test_rerun_and_backfill_replace_only_their_day_and_empty_day_fails(spark, tmp_path):
    append_rows(tmp_path / "log", *ONE_DAY_EACH)
    _, rerun, backfill = (
        run_job(spark, build_job_config(tmp_path), day) for day in (MARCH_2, MARCH_2, MARCH_1)
    )
    with pytest.raises(DataError, match=r"no rows on 2026-03-03 \(UTC\)"):
        run_job(spark, build_job_config(tmp_path), MARCH_3)

    scores, runs = read_output_table(tmp_path, "scores"), read_output_table(tmp_path, "runs")
    assert scores[["as_of", "item", "run_id"]].to_numpy().tolist() == [
        [MARCH_1, "A", backfill.run_id],
        [MARCH_1, "B", backfill.run_id],
        [MARCH_2, "B", rerun.run_id],
        [MARCH_2, "A", rerun.run_id],
    ]
    assert compute_score_gap(scores[:2], "A", "B") == pytest.approx(LN_2, abs=2e-3)
    assert deltalake.DeltaTable(tmp_path / "out/scores").version() == 2, "one commit per run"
    assert runs["status"].tolist() == ["published"] * 3 + ["failed"]
    assert "no rows" in runs["reason"][3]
    assert runs["previous_as_of"][:3].isna().all(), "neither a rerun nor a backfill sees March 2"
    assert scores["previous_rank"].isna().all()
    current = cr.latest(spark, tmp_path / "out", "daily").select("as_of", "item").collect()
    assert current == [(MARCH_2, "B"), (MARCH_2, "A")]
    with pytest.raises(DataError, match="did you mean 'daily'"):
        latest(spark, str(tmp_path / "out"), "dayly")
    with pytest.raises(DataError, match="no snapshot as of 2026-03-03"):
        snapshot(spark, tmp_path / "out", "daily", MARCH_3)


def test_accounts_are_written_on_request_and_ignore_decay(spark, tmp_path):
    attack = cr.Attack("reversing", share=0.3, accounts=5)
    log = Simulation(form="pairs", lists=2000, items=20, users=400, attack=attack).table()
    log = log.to_pandas().drop(columns="shown_at")
    bots = set(log["user_id"].value_counts().index[:5])
    log["day"] = [MARCH_1 if user in bots else MARCH_3 for user in log["user_id"]]
    append_rows(tmp_path / "log", log)
    values = {"layout": {"time": "day"}, "model": {"kind": "coarsen_rank"}}

    def run_with(*assignments):
        config = build_job_config(
            tmp_path, "window.days=3", "gates.enforce=false", *assignments, **values
        )
        return run_job(spark, config, MARCH_3)

    assert run_with().ranking.accounts is None
    assert not (tmp_path / "out/accounts").exists()
    assert read_output_table(tmp_path, "scores")["discounted"].between(0.2, 0.4).all()

    published = run_with("settings.accounts=true", "window.half_life_days=0.25")
    accounts, expected = (
        read_output_table(tmp_path, "accounts"),
        cr.fit(log, settings=cr.Settings(accounts=True)),
    )
    assert accounts["user"].tolist() == sorted(map(str, expected.accounts["user"]))
    assert bots <= set(accounts["user"])
    assert set(accounts["run_id"]) == {published.run_id}
    run_with("settings.accounts=true", "window.days=1", "layout.user=null")
    assert read_output_table(tmp_path, "accounts").empty, (
        "a rerun that discounts nobody clears its day"
    )


def test_rerun_without_accounts_deletes_the_user_ids_of_its_day(spark, tmp_path):
    append_rows(tmp_path / "log", *ONE_DAY_EACH)
    stored = {"name": "daily", "as_of": [MARCH_1, MARCH_2], "run_id": "old", "user": "bot-7"}
    stored |= {"lists": 9, "trust": 0.1, "reason": "heavy"}
    deltalake.write_deltalake(
        tmp_path / "out/accounts", pd.DataFrame(stored), partition_by=["name", "as_of"]
    )
    run_job(spark, build_job_config(tmp_path, "source.where=winner != 'bot-7'"), MARCH_1)
    assert read_output_table(tmp_path, "accounts")["as_of"].tolist() == [MARCH_2]
    [run] = read_output_table(tmp_path, "runs").to_dict("records")
    assert json.loads(run["config"])["source"]["where"] == "winner != ?"
    assert "bot-7" not in str(run)


def test_foreign_accounts_table_is_not_modified(spark, tmp_path):
    append_rows(tmp_path / "log", *ONE_DAY_EACH)
    append_rows(tmp_path / "out/accounts", pd.DataFrame({"name": ["daily"], "as_of": [MARCH_1]}))
    with pytest.raises(DataError, match="table named accounts that is not coarsenrank's"):
        run_job(spark, build_job_config(tmp_path, "settings.accounts=true"), MARCH_1)
    run_job(spark, build_job_config(tmp_path), MARCH_1)
    assert deltalake.DeltaTable(tmp_path / "out/accounts").version() == 0


def test_next_run_warm_starts_and_has_previous_ranks(spark, tmp_path):
    clicks = Simulation(lists=6000, items=30, queries=2, last_day="2026-03-02").table()
    deltalake.write_deltalake(tmp_path / "log", clicks)
    layout = {"segment": "query", "time": "shown_at"}
    config = build_job_config(tmp_path, layout=layout, window={"days": 28, "half_life_days": 14})
    first, warm = (run_job(spark, config, day).ranking for day in (MARCH_1, MARCH_2))

    log = clicks.to_pandas()
    age = (pd.Timestamp(MARCH_2, tz="UTC") - log["shown_at"].dt.floor("D")).dt.days
    cold = cr.fit(
        log.assign(weight=0.5 ** (age / 14)), cr.Impressions(segment="query"), config.model
    )
    key = ["segment", "item"]
    warm_scores, cold_scores, first_scores = (
        ranking.scores.set_index(key).sort_index() for ranking in (warm, cold, first)
    )
    assert warm_scores["score"].to_numpy() == pytest.approx(cold_scores["score"], abs=2e-3)
    assert warm.summary.trace[0]["objective"] > cold.summary.trace[0]["objective"] + 1
    assert warm_scores["previous_rank"].tolist() == first_scores["rank"].tolist()

    stored = snapshot(spark, config.output, config.name)
    pd.testing.assert_frame_equal(stored.scores, warm.scores, check_dtype=False)
    pd.testing.assert_frame_equal(stored.positions, warm.positions, check_dtype=False)
    assert stored.summary.details.pop("as_of") == "2026-03-02"
    summaries = (
        {**ranking.summary, "timings": ranking.summary.timings["fitting"]}
        for ranking in (stored, warm)
    )
    assert len({json.dumps(summary, sort_keys=True) for summary in summaries}) == 1


def test_rejected_run_keeps_the_snapshot_and_can_be_forced(spark, tmp_path):
    undated = build_daily_pairs(None, "A", "B", (1, 0))
    append_rows(
        tmp_path / "log",
        build_daily_pairs(MARCH_1, "A", "B", (20, 10)),
        build_daily_pairs(MARCH_2, "B", "A"),
        undated,
    )
    summary = run_job(spark, build_job_config(tmp_path), MARCH_1).ranking.summary
    assert (summary.rows_read, summary.dropped) == (31, {"unreadable_time": 1})

    with pytest.raises(Rejected, match="fell from 30 to 3"):
        run_job(spark, build_job_config(tmp_path), MARCH_2)
    with pytest.raises(Rejected, match="did not converge"):
        run_job(spark, build_job_config(tmp_path, "settings.max_passes=1"), MARCH_1)
    assert deltalake.DeltaTable(tmp_path / "out/scores").version() == 0

    forced = run_job(spark, build_job_config(tmp_path, "gates.enforce=false"), MARCH_2).ranking
    assert forced.scores["previous_rank"].tolist() == [2, 1]
    assert any("fell from 30 to 3" in caution for caution in forced.summary.cautions)
    runs = read_output_table(tmp_path, "runs")
    assert runs["status"].tolist() == ["published", "rejected", "rejected", "published"]
    assert runs["rows_used"].tolist() == [30, 3, 30, 3]
    assert runs["reason"].isna().tolist() == [True, False, False, False]
    assert runs["reason"][1:].str.contains("fell from").tolist() == [True, False, True]


def test_days_without_clicks_are_rejected_until_one_run_is_forced(spark, tmp_path):
    log = sites.remove_clicks(sites.simulate_site(0, 200, day_count=12), ages=range(3))
    append_rows(tmp_path / "log", log.astype({"shown_at": "datetime64[us]"}))
    sections = {"layout": {"time": "shown_at"}, "model": {"kind": "borda"}, "window": {"days": 28}}
    config = build_job_config(tmp_path, **sections)
    with pytest.raises(Rejected, match=r"from 2026-02-27 to 2026-02-28, .* a choice was 0\.0%"):
        run_job(spark, config, "2026-02-28")
    run_job(spark, build_job_config(tmp_path, "gates.enforce=false", **sections), "2026-02-28")
    reading = run_job(spark, config, MARCH_1).ranking.summary.reading
    assert reading["anomalies"] == {"the share of lists with a choice": "2026-03-01"}


def test_rows_appended_during_a_fit_are_not_read(spark, tmp_path, monkeypatch):
    append_rows(tmp_path / "log", build_daily_pairs(MARCH_1, "A", "B"))

    def append_then_fit(*arguments, **options):
        append_rows(tmp_path / "log", build_daily_pairs(MARCH_1, "B", "A", (50, 0)))
        return cr.fit(*arguments, **options)

    monkeypatch.setattr("coarsenrank.job.fit", append_then_fit)
    run_job(spark, build_job_config(tmp_path, engine="spark"), MARCH_1)
    assert deltalake.DeltaTable(tmp_path / "log").version() == 1
    assert compute_score_gap(read_output_table(tmp_path, "scores"), "A", "B") == pytest.approx(
        LN_2, abs=2e-3
    )
    assert read_output_table(tmp_path, "runs")[
        ["source_version", "rows_read"]
    ].to_numpy().tolist() == [[0, 3]]


@pytest.fixture(params=["path", "catalog"])
def output(request, spark, tmp_path):
    """Either kind of output, with its tables in tmp_path/out."""
    if request.param == "path":
        yield {"path": str(tmp_path / "out")}
        return
    spark.sql(f"CREATE SCHEMA ranks LOCATION '{tmp_path}/out'")
    yield {"schema": "ranks"}
    spark.sql("DROP SCHEMA ranks CASCADE")


def test_concurrent_jobs_on_a_new_output_all_publish(spark, tmp_path, output):
    append_rows(tmp_path / "log", *ONE_DAY_EACH)
    config = build_job_config(tmp_path, output=output)
    with ThreadPoolExecutor() as pool:
        days = MARCH_1, MARCH_2, MARCH_2
        published = list(pool.map(lambda day: run_job(spark, config, day), days))
    scores = read_output_table(tmp_path, "scores")
    assert scores["item"].tolist() == ["A", "B", "B", "A"]
    assert scores.groupby("as_of")["run_id"].nunique().tolist() == [1, 1]
    assert sorted(read_output_table(tmp_path, "runs")["run_id"]) == sorted(
        run.run_id for run in published
    )


def test_special_characters_in_names_and_segments_round_trip(spark, tmp_path, output):
    name = "it's \"a\"/b\\c=1 %20 排名' OR '1'='1"
    segments = ['O\'Neil "x"', "a/b\\c", "鞋子 👟"]
    append_rows(
        tmp_path / "log",
        *(build_daily_pairs(MARCH_1, "é/'", "007", query=query) for query in segments),
    )
    config = build_job_config(tmp_path, "layout.segment=query", name=name, output=output)
    for run_config in (dataclasses.replace(config, name="it"), config, config):
        last = run_job(spark, run_config, MARCH_1)
    current = latest(spark, str(config.output), name).toPandas()
    assert set(current["run_id"]) == {last.run_id}
    assert current["segment"].tolist() == [query for query in segments for _ in "12"]
    assert current["item"].tolist() == ["é/'", "007"] * 3
    assert read_output_table(tmp_path, "scores")["name"].tolist() == ["it"] * 6 + [name] * 6
    assert read_output_table(tmp_path, "runs")["name"].tolist() == ["it", name, name]


def test_id_types_are_preserved_and_mismatch_is_rejected(spark, tmp_path):
    max_id = 2**63 - 1
    append_rows(
        tmp_path / "log",
        *(build_daily_pairs(day, max_id, max_id - 1, shop=7) for day in (MARCH_1, MARCH_2)),
    )
    append_rows(tmp_path / "text", build_daily_pairs(MARCH_1, "007", "7"))
    run_job(spark, build_job_config(tmp_path), MARCH_1)
    by_shop = build_job_config(tmp_path, "layout.segment=shop", name="shops")
    second = [run_job(spark, by_shop, day) for day in (MARCH_1, MARCH_2)][1].ranking.scores
    assert second[["segment", "previous_rank"]].to_numpy().tolist() == [[7, 1], [7, 2]]
    with pytest.raises(DataError, match=r"item ids are string, but .* store bigint"):
        run_job(
            spark,
            build_job_config(tmp_path, name="text", source={"path": f"{tmp_path}/text"}),
            MARCH_1,
        )
    assert read_output_table(tmp_path, "scores")["item"].tolist() == [max_id, max_id - 1] * 3


def test_a_failure_is_recorded_without_credentials_and_writes_no_scores(spark, tmp_path):
    append_rows(tmp_path / "token=hunter2", build_daily_pairs(MARCH_1, "A", "B"))
    source = {"path": f"{tmp_path}/token=hunter2", "format": "parquet"}
    config = build_job_config(tmp_path, source=source)
    with pytest.raises(CoarsenRankError, match=r"token=\*\*\* is a Delta table") as failure:
        run_job(spark, config, MARCH_1)
    [run] = read_output_table(tmp_path, "runs").to_dict("records")
    assert run["status"] == "failed"
    assert json.loads(run["config"])["source"]["path"].endswith("token=***")
    assert "hunter2" not in f"{run} {failure.value}"
    assert not (tmp_path / "out/scores").exists()


def test_foreign_or_newer_format_tables_are_not_modified(spark, tmp_path):
    append_rows(tmp_path / "log", *ONE_DAY_EACH)
    append_rows(tmp_path / "out/scores", pd.DataFrame({"name": ["daily"], "as_of": [MARCH_1]}))
    with pytest.raises(DataError, match="scores that is not coarsenrank's"):
        run_job(spark, build_job_config(tmp_path), MARCH_1)
    spark.sql(f"UPDATE delta.`{tmp_path}/out/runs` SET format_version = 2")
    with pytest.raises(DataError, match=r"in format 2 .* upgrade"):
        run_job(spark, build_job_config(tmp_path), MARCH_1)
    assert deltalake.DeltaTable(tmp_path / "out/scores").version() == 0


def test_sql_join_of_nested_tables_records_versions_and_layout(spark, tmp_path):
    pages = [["A", "B"], ["B", "A"], ["A", "B"]]
    results = [[{"sku": item} for item in page] for page in pages]
    append_rows(
        tmp_path / "views", pd.DataFrame({"page": range(3), "results": results, "day": MARCH_1})
    )
    append_rows(
        tmp_path / "clicks", pd.DataFrame({"page": range(3), "pick": list("AAB"), "shop": 7})
    )
    query = f"SELECT * FROM delta.`{tmp_path}/views` JOIN delta.`{tmp_path}/clicks` USING (page)"
    layout = {"shown": "results.sku", "chosen": "pick", "time": "day", "segment": ["shop", "day"]}
    run_job(spark, build_job_config(tmp_path, source={"sql": query}, layout=layout), MARCH_1)
    scores, run = read_output_table(tmp_path, "scores"), read_output_table(tmp_path, "runs").iloc[0]
    assert compute_score_gap(scores, "A", "B") == pytest.approx(LN_2, abs=1e-4)
    assert set(scores["segment"]) == {"7 | 2026-03-01"}
    assert sorted(dict(run["source_versions"]).values()) == [0, 0]
    assert json.loads(run["reading"])["ignored"] == ["page"]


def test_wide_csv_is_published_and_secret_options_are_redacted(spark, tmp_path):
    (tmp_path / "form.csv").write_text("Rank [A],Rank [B]\n1,2\n1,2\n2,1\n")
    source = {
        "path": str(tmp_path / "form.csv"),
        "format": "csv",
        "options": {"password": "hunter2"},
    }
    run_job(spark, build_job_config(tmp_path, source=source, layout={}, window=None), MARCH_1)
    assert compute_score_gap(read_output_table(tmp_path, "scores"), "A", "B") == pytest.approx(
        LN_2, abs=1e-4
    )
    assert "hunter2" not in read_output_table(tmp_path, "runs").to_csv()
