"""Publishes a ranking, then appends numbered rows in lockstep with a second driver."""

import dataclasses
import sys
import time
from pathlib import Path

from coarsenrank.config import load_config
from coarsenrank.job import run_job
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.session import open_spark_session
from coarsenrank.lake.storage import has_multi_driver_log_store
from coarsenrank.lake.tables import get_output_table

config_path, name, append_count = sys.argv[1:]
config = dataclasses.replace(load_config(config_path), name=name)


def wait_at_barrier(step):
    Path(f"{step}-{name}.ready").touch()
    while len(list(Path().glob(f"{step}-*.ready"))) < 2:
        time.sleep(0.01)


def append_next_number():
    """Two commits seldom conflict, but overlapping read-then-append calls repeat a number."""
    table = get_output_table(spark, config.output, "numbers")
    row_count = 0 if (rows := table.read()) is None else rows.count()
    table.append_rows(spark.range(row_count, row_count + 1, numPartitions=1))


with open_spark_session() as spark:
    assert has_multi_driver_log_store(spark, f"{config.output.path}/"), "the default of Delta 4.5"
    wait_at_barrier("start")
    run_job(spark, config)
    for number in range(int(append_count)):
        wait_at_barrier(number)
        commit_with_retry(spark, config.output, append_next_number)
