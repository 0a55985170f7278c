"""`coarsenrank run`: fit a job's source on Spark and publish a snapshot."""

import argparse
import sys
from dataclasses import replace

from coarsenrank.cli import job_options
from coarsenrank.config import load_config
from coarsenrank.errors import CoarsenRankError, get_redacted_message
from coarsenrank.gates import Rejected
from coarsenrank.lake.credentials import redact_credentials
from coarsenrank.lake.failures import summarize_error
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.report.terminal import format_leaderboard, format_summary

EXAMPLES = """\
  coarsenrank run conf/demo.yaml
  coarsenrank run conf/nightly.yaml --as-of 2026-02-28 --set window.days=7

exit status: 0 published, 1 failed, 2 bad arguments, 3 rejected by a gate
"""

REJECTED_EXIT_STATUS = 3
LEADERBOARD_SIZE = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job_options.add_arguments(parser)
    parser.add_argument(
        "--force",
        action="append_const",
        dest="set",
        const="gates.enforce=false",
        help="publish even if a data-quality gate fails; the violation is recorded",
    )


def run_command(options: argparse.Namespace) -> None:
    config = load_config(options.config, options.set)
    as_of = config.resolve_as_of(options.as_of, options.now)
    try:
        with job_options.open_job_session(config, options.verbose) as spark:
            # Imported late, so that `open_job_session` reports a missing pyspark first.
            from coarsenrank.job import run_job

            published = run_job(spark, config, as_of, progress=True)
            leaderboard = format_leaderboard(published.ranking, LEADERBOARD_SIZE)
    except Rejected as rejection:
        print(_format_redacted_summary(rejection.ranking))
        print(f"coarsenrank: {rejection}. To publish anyway, add --force", file=sys.stderr)
        raise SystemExit(REJECTED_EXIT_STATUS) from None
    except CoarsenRankError as error:
        raise CoarsenRankError(summarize_error(error)) from None
    print(f"\n{leaderboard}\n\n{_format_redacted_summary(published.ranking)}")
    location = redact_credentials(str(config.output))
    print(escape_unprintable(f"Published {published.name} as of {published.as_of} to {location}."))


def _format_redacted_summary(ranking: Ranking) -> str:
    """Return the summary with redacted warnings, because schedulers store a job's output."""
    warnings = list(map(get_redacted_message, ranking.summary.cautions))
    return format_summary(replace(ranking, summary=replace(ranking.summary, cautions=warnings)))
