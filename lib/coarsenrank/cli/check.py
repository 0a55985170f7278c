"""`coarsenrank check`: validate a job without fitting or writing."""

import argparse

from coarsenrank.cli import job_options
from coarsenrank.config import load_config
from coarsenrank.lake.credentials import redact_credentials
from coarsenrank.results.report.formatting import escape_unprintable

EXAMPLES = """\
  coarsenrank check conf/demo.yaml
  coarsenrank check conf/nightly.yaml --as-of 2026-02-28
"""

add_arguments = job_options.add_arguments


def run_command(options: argparse.Namespace) -> None:
    config = load_config(options.config, options.set)
    as_of = config.resolve_as_of(options.as_of, options.now)
    with job_options.open_job_session(config, options.verbose) as spark:
        # Imported late, so that `open_job_session` reports a missing pyspark first.
        from coarsenrank.cli.preflight import run_preflight_checks

        for line in run_preflight_checks(spark, config, as_of):
            print(escape_unprintable(redact_credentials(line)), flush=True)
    print("Ready to run. Nothing was fitted or written.")
