"""Whole jobs, from Parquet to a published snapshot, on a local Spark with a 4 GB heap.

Each row is one run in a new process. Memory is the peak resident size of one Python process.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil
import yaml
from deltalake import DeltaTable

from benchmarks.performance import inputs
from benchmarks.performance.search_logs import LAST_DAY, build_search_log
from benchmarks.performance.timing import time_call
from benchmarks.tables import print_header, print_row
from coarsenrank.lake.session import LOCAL_SETTINGS

STEPS = ("reading", "indexing", "fitting", "writing")
POLL_INTERVAL_SECONDS = 0.2


def build_source_config(path):
    return {"source": {"format": "parquet", "path": path}}


def build_search_config(scale, **options):
    log = build_search_log(scale, **options)
    config = build_source_config(log.write_parquet()) | {"layout": {"segment": "query"}}
    if log.has_features:
        config["layout"] |= {"time": "shown_at", "controls": ["log_price", "badge"]}
        catalogue = {"format": "parquet", "path": log.write_catalogue()}
        config |= {"as_of": LAST_DAY, "catalogue": catalogue | {"attributes": ["brand", "stars"]}}
    return config


def build_impressions_config(scale, row_count):
    return build_source_config(inputs.write_impressions(scale, row_count))


def build_many_items_config(scale):
    shape = {"lists": 25_000_000, "items": 5_000_000, "popularity": 0.3}
    return build_source_config(inputs.write_simulation(scale, form="pairs", **shape))


def build_small_config(scale):
    path = inputs.write_simulation(scale, lists=1_000, items=20, users=200)
    return build_source_config(path) | {"engine": "auto"}


SEARCH_100M = {"list_count": 10_000_000, "query_count": 200_000_000}
SPARK_SUBMIT_CASE = "10k-rows-spark-submit"
# Each function takes the scale, and returns sections of the job's configuration.
DEFAULT_CASES = {
    "10k-rows": build_small_config,
    SPARK_SUBMIT_CASE: build_small_config,
    "20M-rows": partial(build_impressions_config, row_count=20_000_000),
    "5M-items": build_many_items_config,
    "search-20M": build_search_config,
    "search-100M": partial(build_search_config, **SEARCH_100M),
}
CASES = DEFAULT_CASES | {
    "search-100M-features": partial(build_search_config, **SEARCH_100M, has_features=True),
    "half-one-query": partial(build_search_config, skew="query"),
    "half-one-user": partial(
        build_search_config,
        list_count=1_000_000,
        query_count=2_000_000,
        has_features=True,
        skew="user",
    ),
    "one-list-segments": partial(build_search_config, query_count=1, skew="singletons"),
    "200M-rows": partial(build_impressions_config, row_count=200_000_000),
}


def build_command(case_name, config_path):
    if case_name != SPARK_SUBMIT_CASE:
        return [sys.executable, "-m", "coarsenrank", "run", config_path]
    spark_version = ".".join(version("pyspark").split(".")[:2])
    return [
        "spark-submit",
        f"--packages=io.delta:delta-spark_{spark_version}_2.13:{version('delta-spark')}",
        f"--exclude-packages={LOCAL_SETTINGS['spark.jars.excludes']}",
        "--driver-memory=4g",
        "jobs/rank.py",
        config_path,
    ]


def run_monitored(command, log_path):
    """Run a job, and return the peak resident bytes of its Python "driver" and any "worker"."""
    peak_bytes, python = Counter(), psutil.Process().exe()
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with log_path.open("w") as log:
        job = psutil.Popen(command, stdout=log, stderr=log, env=os.environ | {"PATH": search_path})
    while job.poll() is None:
        with suppress(psutil.Error):
            for process in (job, *job.children(recursive=True)):
                if process.exe() == python:
                    # Only the driver has the configuration's path among its arguments.
                    role = "driver" if command[-1] in process.cmdline() else "worker"
                    peak_bytes[role] = max(peak_bytes[role], process.memory_info().rss)
        time.sleep(POLL_INTERVAL_SECONDS)
    if job.returncode:
        sys.stderr.write(log_path.read_text())
        raise subprocess.CalledProcessError(job.returncode, command)
    return peak_bytes


def print_case(name, scale):
    with tempfile.TemporaryDirectory() as directory:
        config = {"name": "benchmark", "engine": "spark", "output": {"path": f"{directory}/output"}}
        config_path = Path(directory, "job.yaml")
        config_path.write_text(yaml.safe_dump(config | CASES[name](scale)))
        command, log_path = build_command(name, str(config_path)), Path(directory, "job.log")
        seconds, peak_bytes = time_call(partial(run_monitored, command, log_path), repeats=1)
        [run] = DeltaTable(f"{directory}/output/runs").to_pyarrow_table().to_pylist()
    timings = dict(run["timings"])
    print_row(
        name,
        f"{run['item_count']:,}",
        run["passes"],
        *(f"{timings[step]:.0f} s" for step in STEPS),
        f"{seconds:.0f} s",
        *(f"{peak_bytes[role] / 2**30:.2f} GB" for role in ("worker", "driver")),
    )


def print_table(scale, case_names=DEFAULT_CASES):
    steps = map(str.capitalize, STEPS)
    print_header("Job", "Scores", "Passes", *steps, "Whole process", "Largest worker", "Driver")
    for name in case_names:
        print_case(name, scale)
