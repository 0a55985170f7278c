"""Publishes five million scores to argv[1], then joins them as the next run would."""

import dataclasses
import datetime
import sys

import numpy as np
import pandas as pd
from pyspark.sql.types import LongType, StringType

import coarsenrank as cr
from coarsenrank.lake import snapshots
from coarsenrank.lake.ids import IdTypes
from coarsenrank.lake.previous import add_previous_ranks, read_previous_snapshot
from coarsenrank.lake.runs import RunRecord
from coarsenrank.lake.score_columns import ADDED_SCORE_COLUMNS, SCORE_COLUMNS
from coarsenrank.lake.sections import Output
from coarsenrank.lake.session import open_spark_session

ROWS = 5_000_000

row_index = np.arange(ROWS)
scores = pd.DataFrame(
    {"segment": row_index // 1000, "item": pd.Series(row_index).map("sku-{}".format)}
)
for column, data_type in (SCORE_COLUMNS | ADDED_SCORE_COLUMNS).items():
    scores[column] = (
        row_index % 1000 + 1 if data_type == LongType() else np.random.default_rng(0).random(ROWS)
    )
scores = scores.assign(status="ok", title=None).drop(columns="previous_rank")
template = cr.fit(pd.DataFrame({"winner": ["A"], "loser": ["B"]}), model=cr.Borda())
ranking = dataclasses.replace(template, table=scores)
output, types = Output(sys.argv[1]), IdTypes(LongType(), StringType())
with open_spark_session() as spark:
    run = RunRecord("large", datetime.date(2026, 3, 1), {})
    wide = snapshots.build_wide_frame(spark, ranking, types)
    snapshots.write_scores(spark, output, run, wide, ROWS, types)
    previous = read_previous_snapshot(spark, output, "large", datetime.date(2026, 3, 2), types)
    ranked = add_previous_ranks(ranking, previous).scores
print("Rows with their previous rank:", (ranked["previous_rank"] == ranked["rank"]).sum())
