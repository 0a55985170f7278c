"""The default model on Spark, compared with clicks over expected clicks in SQL.

Both read Parquet and write their scores to Parquet. Each time is the median of three runs.
"""

import tempfile
from functools import partial

from pyspark.sql import functions as F

import coarsenrank as cr
from benchmarks.performance import inputs
from benchmarks.performance.search_logs import build_search_log
from benchmarks.performance.timing import format_ratio, format_seconds, time_call
from benchmarks.tables import print_header, print_row
from coarsenrank.lake.session import local_spark

WARM_UP_FRACTION = 0.02


def write_clicks_over_expected(log, segment, output_directory):
    """One scan for the click rate by position, and one GROUP BY, with no join."""
    by_position = log.groupBy("position").agg(F.avg(F.col("clicked").cast("int")))
    rates = dict(by_position.collect())
    rate_array = F.lit([rates[position] for position in range(1, len(rates) + 1)])
    expected_clicks = F.sum(F.element_at(rate_array, F.col("position").cast("int")))
    score = (F.count_if("clicked") + 1) / (expected_clicks + 1)
    scores = log.groupBy([segment, "item"] if segment else ["item"]).agg(score.alias("score"))
    scores.write.parquet(output_directory, mode="overwrite")


def write_ranking(log, segment, output_directory):
    ranking = cr.fit(log, cr.Impressions(segment=segment), engine="spark", progress=False)
    ranking.to_spark().write.parquet(output_directory, mode="overwrite")
    ranking.unpersist()
    return ranking.summary


def print_table(scale):
    cases = {
        "Search log by query": ("query", lambda scale: build_search_log(scale).write_parquet()),
        "Unsegmented, with users": (None, partial(inputs.write_impressions, row_count=20_000_000)),
    }
    print_header("Log", "Rows", "Scores", "coarsenrank", "SQL", "Ratio")
    with local_spark() as spark, tempfile.TemporaryDirectory() as output_directory:
        for name, (segment, write_input) in cases.items():
            warm_up_log = spark.read.parquet(write_input(scale * WARM_UP_FRACTION))
            write_clicks_over_expected(warm_up_log, segment, output_directory)
            write_ranking(warm_up_log, segment, output_directory)

            arguments = spark.read.parquet(write_input(scale)), segment, output_directory
            sql_seconds, _ = time_call(partial(write_clicks_over_expected, *arguments))
            seconds, summary = time_call(partial(write_ranking, *arguments))
            print_row(
                name,
                f"{summary.rows_read:,}",
                f"{summary.item_count:,}",
                format_seconds(seconds),
                format_seconds(sql_seconds),
                format_ratio(seconds / sql_seconds),
            )
