import dataclasses
import datetime
import decimal

import pandas as pd
import pytest
from tests.lake.helpers import (
    MARCH_1,
    MARCH_2,
    append_rows,
    build_daily_pairs,
    build_job_config,
    read_output_table,
)

import coarsenrank as cr
from coarsenrank.job import run_job
from coarsenrank.lake.previous import PreviousSnapshot, add_previous_ranks


@pytest.mark.parametrize("segment", [None, "boots"])
def test_previous_ranks_match_large_ids_and_are_null_for_new_items(spark, segment):
    max_id = 2**63 - 1
    previous_rows = [(segment, max_id, 1), (segment, 5, 2), ("hats", max_id - 1, 1)]
    frame = spark.createDataFrame(previous_rows, "segment string, item bigint, rank bigint")
    scores = pd.DataFrame({"segment": segment, "item": [5, max_id - 1, max_id], "rank": [1, 2, 3]})
    ranking = dataclasses.replace(cr.fit(build_daily_pairs(MARCH_1, 1, 2)), table=scores)
    ranks = add_previous_ranks(ranking, PreviousSnapshot(MARCH_1, frame)).scores["previous_rank"]
    assert ranks.tolist() == [2, pd.NA, 1]


def test_decimal_and_date_ids_round_trip_across_runs(spark, tmp_path):
    first, second, launch = (
        decimal.Decimal("1.50"),
        decimal.Decimal("2.25"),
        datetime.date(2025, 1, 1),
    )
    append_rows(
        tmp_path / "log",
        *(build_daily_pairs(day, first, second, launch=launch) for day in (MARCH_1, MARCH_2)),
    )
    for day in (MARCH_1, MARCH_2):
        run_job(spark, build_job_config(tmp_path, "layout.segment=launch"), day)
    rows = read_output_table(tmp_path, "scores")[["segment", "item", "previous_rank"]][2:]
    assert rows.to_numpy().tolist() == [[launch, first, 1], [launch, second, 2]]
