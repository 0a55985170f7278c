"""`coarsenrank report`: write an HTML report of a ranking."""

import argparse
import sys
from pathlib import Path

from coarsenrank.cli import ranking_options
from coarsenrank.cli.fit import add_display_arguments, apply_display_options
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.report.page import write_report
from coarsenrank.results.report.terminal import format_summary
from coarsenrank.results.writing import check_output

EXAMPLES = """\
  coarsenrank report votes.csv --scale elo --title "Model arena"
  coarsenrank report march.csv --previous february-scores.csv --output march.html
  coarsenrank report search.yaml --as-of 2026-03-01 --previous 2026-02-22
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help="the HTML file to write (default: FILE-report.html)"
    )
    parser.add_argument("--title", help="the report's title")
    add_display_arguments(parser)
    ranking_options.add_previous_argument(parser)


def run_command(options: argparse.Namespace) -> None:
    output = options.output or Path(f"{options.file.resolve().stem}-report.html")
    check_output(output, (".html", ".htm"))
    with ranking_options.open_ranking(options) as source:
        ranking, scale = apply_display_options(source.ranking, options)
        write_report(
            ranking,
            output,
            title=options.title or source.title,
            scale=scale,
            segment=options.segment,
            previous=source.load_previous(options.previous),
        )
    print(format_summary(ranking), file=sys.stderr)
    print(escape_unprintable(output))
