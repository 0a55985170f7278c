"""`coarsenrank predict`: score candidates from a file, or on Spark."""

import argparse

from coarsenrank.cli import candidate_options
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.prediction import compute_predictions

EXAMPLES = """\
  coarsenrank predict shop.ranking candidates.csv
  coarsenrank predict search.yaml candidates.parquet --output scored.parquet
  coarsenrank predict search.yaml lake/candidates --on-spark delta --output lake/scored
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    candidate_options.add_arguments(parser)


def run_command(options: argparse.Namespace) -> None:
    task = candidate_options.CandidateTask(CandidateColumns.from_ranking, compute_predictions)
    candidate_options.score_candidates(options, task)
