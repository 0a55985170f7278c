"""`coarsenrank compare`: list the significant changes between two rankings."""

import argparse
from pathlib import Path

import pandas as pd

from coarsenrank.cli import ranking_options
from coarsenrank.errors import ConfigError
from coarsenrank.results.comparison import find_changes
from coarsenrank.results.report.rank_changes import find_moves, format_moves
from coarsenrank.results.writing import WRITERS, check_output, write_scores

EXAMPLES = """\
  coarsenrank compare march.ranking --previous february.ranking
  coarsenrank compare search.yaml --previous 2026-02-22 --output changes.csv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    ranking_options.add_previous_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help=f"write the changes of all items: {', '.join(WRITERS)}"
    )
    parser.add_argument(
        "--top",
        type=int,
        default=10,
        metavar="N",
        help="print N items per type of change (default: 10)",
    )


def run_command(options: argparse.Namespace) -> None:
    if options.output:
        inputs = [options.file, options.previous, options.catalogue]
        check_output(options.output, WRITERS, list(map(Path, filter(None, inputs))))
    with ranking_options.open_ranking(options) as source:
        if (previous := source.load_previous(options.previous)) is None:
            raise ConfigError(f"{options.file} has no previous ranking; pass one with --previous")
        changes = find_changes(source.ranking, previous)
        if options.output:
            changes = changes if isinstance(changes, pd.DataFrame) else changes.collect()
            write_scores(changes, options.output)
        moves = find_moves(changes, options.top)
    print(format_moves(moves))
