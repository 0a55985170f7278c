"""`coarsenrank propensities`: add examination propensities to a log, for training a ranker."""

import argparse

from coarsenrank.cli import candidate_options, ranking_options
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.propensities import compute_propensity_columns
from coarsenrank.results.writing import WRITERS

EXAMPLES = """\
  coarsenrank propensities shop.ranking clicks.csv
  coarsenrank propensities search.yaml clicks.parquet --output training.parquet
  coarsenrank propensities search.yaml lake/clicks --on-spark delta --output lake/training
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument("candidates", metavar="LOG", help="a table with one row per displayed item")
    parser.add_argument(
        "-o", "--output", help=f"write the log: {', '.join(WRITERS)} (default: CSV on stdout)"
    )
    parser.add_argument(
        "--on-spark",
        choices=("delta", "parquet", "table"),
        help="for a job: read LOG and write --output on Spark, in this format",
    )
    parser.set_defaults(intervals=False)


def run_command(options: argparse.Namespace) -> None:
    task = candidate_options.CandidateTask(
        CandidateColumns.from_ranking,
        lambda ranking, table, *_: compute_propensity_columns(ranking, table),
    )
    candidate_options.score_candidates(options, task)
