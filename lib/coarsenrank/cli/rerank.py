"""`coarsenrank rerank`: re-rank candidates that are in the site's order."""

import argparse
from functools import partial

from coarsenrank.cli import candidate_options
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.reranking import compute_ranked_columns

EXAMPLES = """\
  coarsenrank rerank shop.ranking results.csv
  coarsenrank rerank search.yaml results.parquet --list-id request_id --output ranked.parquet
  coarsenrank rerank search.yaml lake/results --on-spark delta --output lake/ranked
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    candidate_options.add_arguments(parser)
    parser.add_argument(
        "--list-id",
        metavar="COLUMN",
        help="the column that identifies each request (default: the layout's id, if present)",
    )


def run_command(options: argparse.Namespace) -> None:
    resolve_columns = partial(CandidateColumns.for_reranking, list_id=options.list_id)
    task = candidate_options.CandidateTask(resolve_columns, compute_ranked_columns)
    candidate_options.score_candidates(options, task)
