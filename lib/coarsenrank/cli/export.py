"""`coarsenrank export`: write graded relevance judgments."""

import argparse
import sys
from pathlib import Path

from coarsenrank.cli import ranking_options
from coarsenrank.results.judgments import DEFAULT_INDEX, DEFAULT_MIN_APPEARANCES, FORMATS
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.writing import check_output

EXAMPLES = """\
  coarsenrank export shop.ranking --output judgments.qrels
  coarsenrank export search.yaml --format quepid --output judgments.csv
  coarsenrank export search.yaml --format opensearch --index products --output rank-eval.json
"""
EXTENSIONS = {"qrels": (".qrels", ".txt"), "quepid": (".csv",), "opensearch": (".json",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    parser.add_argument("--format", choices=FORMATS, default="qrels", help="default: qrels")
    parser.add_argument(
        "--min-appearances",
        type=float,
        default=DEFAULT_MIN_APPEARANCES,
        metavar="COUNT",
        help="leave out pairs that were in fewer lists with a choice (default: %(default)s)",
    )
    parser.add_argument(
        "--index",
        default=DEFAULT_INDEX,
        help="for opensearch: the index of the judged documents (default: %(default)s)",
    )


def run_command(options: argparse.Namespace) -> None:
    inputs = list(filter(None, [options.file, options.catalogue]))
    check_output(options.output, EXTENSIONS[options.format], inputs)
    with ranking_options.open_ranking(options) as source:
        counts = source.ranking.export_judgments(
            options.output,
            options.format,
            min_appearances=options.min_appearances,
            index=options.index,
        )
    dropped = ", ".join(f"{reason} {count:,}" for reason, count in counts.dropped.items())
    print(
        f"Wrote {counts.pair_count:,} judgments of {counts.query_count:,} queries to "
        f"{escape_unprintable(str(options.output))}. Pairs left out: {dropped or 'none'}",
        file=sys.stderr,
    )
