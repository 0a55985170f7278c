"""On broken input the job publishes nothing, names the cause and quotes no source value."""

import datetime
import logging
import re

import pandas as pd
import pytest
import yaml
from tests.inputs.events.tables import SECOND, Event, build_ga4_table
from tests.lake.helpers import (
    MARCH_1,
    MARCH_2,
    MARCH_3,
    append_rows,
    build_daily_pairs,
    build_job_config,
    build_job_mapping,
    compute_score_gap,
    read_output_table,
)

import coarsenrank as cr
from coarsenrank.cli import main
from coarsenrank.cli.preflight import run_preflight_checks
from coarsenrank.gates import Rejected
from coarsenrank.job import run_job

DEFAULT_MODEL = {"kind": "coarsen_rank"}


def assert_rejected(spark, config, day, reason):
    with pytest.raises(cr.DataError, match=f"would probably be rejected.*{reason}"):
        list(run_preflight_checks(spark, config, day))
    with pytest.raises(Rejected, match=reason):
        run_job(spark, config, day)


def test_unmatched_clicks_are_rejected(spark, tmp_path):
    noon = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
    events = [Event("view", noon, ("A", "B")), Event("click", noon + SECOND, ("B",))]
    events += [Event("click", noon, tuple("ABCDEFGHIJ"), device=str(n)) for n in range(9)]
    build_ga4_table(spark, events).createOrReplaceTempView("sample_shop")
    config = build_job_config(
        tmp_path, source={"table": "sample_shop"}, layout={}, model=DEFAULT_MODEL
    )
    assert_rejected(spark, config, MARCH_1, "99% of the clicks match no view.*lists=sessions")
    assert not (tmp_path / "out" / "scores").exists()


def test_high_share_of_dropped_valid_rows_is_rejected(spark, tmp_path):
    append_rows(
        tmp_path / "log", build_daily_pairs(MARCH_1, "A", "B", (8, 2), weight=[0] * 7 + [1] * 3)
    )
    assert_rejected(
        spark, build_job_config(tmp_path), MARCH_1, "70% of the rows were lost, most as zero_weight"
    )


def test_late_data_and_lost_role_are_rejected_unless_forced(spark, tmp_path):
    def build_day(day, users):
        return build_daily_pairs(day, "A", "B", (20, 10), user_id=pd.array(5 * users, "string"))

    append_rows(
        tmp_path / "log", build_day(MARCH_1, list("abcdef")), build_day(MARCH_2, list("abcdef"))
    )
    assert_rejected(
        spark,
        build_job_config(tmp_path, window={"days": 3}),
        MARCH_3,
        "on 2026-03-03, the number of lists was 0",
    )

    config = build_job_config(tmp_path, model=DEFAULT_MODEL)
    run_job(spark, config, MARCH_2)
    append_rows(tmp_path / "log", build_day(MARCH_3, [None] * 6))
    assert_rejected(spark, config, MARCH_3, "role 'user' had 30 rows in the previous run and 0")
    run_job(spark, build_job_config(tmp_path, "gates.enforce=false", model=DEFAULT_MODEL), MARCH_3)
    run_job(spark, config, MARCH_3)


def test_positions_and_purchases_count_as_roles():
    log = cr.Simulation(lists=2000, items=10, seed=1).table().to_pandas()
    role_counts = cr.fit(log).summary.reading["evidence"]
    ranking = cr.fit(log.assign(purchased=False, position=None))
    (violation,) = cr.gates.Gates().find_violations(ranking, previous_role_counts=role_counts)
    assert re.search(r"role 'outcome purchased' had \d+ rows, role 'position' had", violation)


def test_unwritable_output_fails_before_the_fit(spark, tmp_path, caplog):
    append_rows(tmp_path / "log", build_daily_pairs(MARCH_1, "A", "B"))
    (tmp_path / "a file").touch()
    config = build_job_config(tmp_path, output={"path": str(tmp_path / "a file" / "out")})
    with pytest.raises(cr.DataError, match="cannot write to the output"):
        list(run_preflight_checks(spark, config, MARCH_1))
    with (
        caplog.at_level(logging.INFO),
        pytest.raises(cr.DataError, match="cannot write to the output"),
    ):
        run_job(spark, config, MARCH_1)
    assert "Fitting" not in caplog.text


def test_no_value_of_the_source_is_stored_or_printed(spark, tmp_path, capsys):
    secret = "ann@example.com"
    votes = pd.DataFrame({"left": "A", "right": "B", "outcome": ["a", "b", "a"] * 70 + [secret]})
    append_rows(tmp_path / "log", votes.assign(email=secret, day=MARCH_1))
    (tmp_path / "job.yaml").write_text(
        yaml.safe_dump(build_job_mapping(tmp_path, layout={"time": "day"}))
    )
    command = ["run", str(tmp_path / "job.yaml"), "--as-of", str(MARCH_1)]
    main(command)
    for assignment in (
        "source.where=raise_error(email) IS NULL",
        "layout.outcome=email",
        "layout.weight=email",
    ):
        with pytest.raises(SystemExit):
            main([*command, "--set", assignment])
    runs = read_output_table(tmp_path, "runs")
    assert runs["status"].tolist() == ["published", "failed", "failed", "failed"]
    assert "are unknown" in runs["reason"][2]
    assert secret not in "".join(capsys.readouterr()) + str(runs.to_dict())


def test_extreme_previous_scores_do_not_affect_next_run(spark, tmp_path):
    chain = pd.DataFrame({"winner": list("ABBC"), "loser": list("BACB"), "weight": [1e100, 1] * 2})
    append_rows(
        tmp_path / "log",
        chain.assign(day=MARCH_1),
        build_daily_pairs(MARCH_2, "C", "A", weight=1.0),
    )
    run_job(spark, build_job_config(tmp_path, "gates.enforce=false"), MARCH_1)
    ranking = run_job(spark, build_job_config(tmp_path), MARCH_2).ranking
    assert compute_score_gap(ranking.scores, "C", "A") == pytest.approx(0.6931, abs=1e-3)


def test_timestamp_outcome_error_names_the_column(spark):
    frame = spark.sql("SELECT 1 impression_id, 'A' item, current_timestamp() clicked")
    with pytest.raises(cr.DataError, match="'clicked' must hold numbers"):
        cr.fit(frame)


def test_null_partition_name_is_rejected(tmp_path):
    with pytest.raises(cr.ConfigError, match="reads back as null"):
        build_job_config(tmp_path, name="__HIVE_DEFAULT_PARTITION__")
