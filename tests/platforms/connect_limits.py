"""Checks, as a client of the server in SPARK_REMOTE, what a job refuses on Spark Connect."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

import coarsenrank as cr
from coarsenrank.execution.spark_resources import SparkResources
from coarsenrank.lake import locks, storage
from coarsenrank.lake.sections import Output

ITEM_COUNT, PLAN_LIMIT = 30_000, 128 * 2**20


def check_locks(spark):
    """No store is contacted: the decision depends only on the scheme and the settings."""
    output, key = Output("s3a://bucket/out"), "spark.delta.logStore.s3a.impl"
    with pytest.raises(cr.ConfigError, match=f"{key}=io.delta.storage.S3LogStore.*single_writer"):
        locks.require_safe_commits(spark, output)
    locks.require_safe_commits(spark, Output(output.path, single_writer=True))
    spark.conf.set(key, storage.S3_LOG_STORE)
    locks.require_safe_commits(spark, output)
    # A relative path is in the server's working directory.
    directory = storage.get_local_path(storage.resolve_location(spark, Output("relative")))
    spark.range(1).write.parquet("relative")
    assert list(directory.glob("*.parquet"))


def check_plans(spark):
    plan_sizes, map_batches = [], SparkResources.map_batches

    def measure_plan(*arguments, **options):
        frame = map_batches(*arguments, **options)
        plan_sizes.append(frame._plan.to_proto(spark.client).ByteSize())
        return frame

    log = cr.Simulation(lists=40_000, items=ITEM_COUNT, popularity=0).table()
    pq.write_table(log, path := f"{Path.cwd()}/log.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SparkResources, "map_batches", measure_plan)
        layout, settings = cr.Impressions(time="shown_at"), cr.Settings(max_passes=4)
        cr.fit(spark.read.parquet(path), layout, engine="spark", settings=settings)
    assert max(plan_sizes) / ITEM_COUNT * 1_000_000 < PLAN_LIMIT, "the manual's million items"

    function = partial(lambda _, batches: batches, np.random.default_rng(0).random(PLAN_LIMIT // 7))
    with (
        pytest.raises(cr.DataError, match="too many items for Spark Connect"),
        SparkResources(spark, settings) as resources,
    ):
        resources.map_batches(spark.range(1), function, schema="id long").collect()


{"locks": check_locks, "plans": check_plans}[sys.argv[1]](SparkSession.builder.getOrCreate())
print("checked")
