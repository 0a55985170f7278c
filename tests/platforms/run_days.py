"""Runs a job for each date in argv[2:] and logs its progress, until a test kills it."""

import datetime
import logging
import sys

from coarsenrank.config import load_config
from coarsenrank.job import run_job
from coarsenrank.lake.session import local_spark

logging.basicConfig(format="%(message)s")
logging.getLogger("coarsenrank").setLevel(logging.INFO)
spark = local_spark({"spark.sql.codegen.wholeStage": "false"})
for day in sys.argv[2:]:
    print(
        "Finished",
        run_job(spark, load_config(sys.argv[1]), datetime.date.fromisoformat(day)).run_id,
    )
