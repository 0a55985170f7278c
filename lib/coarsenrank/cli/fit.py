"""`coarsenrank fit`: fit a log file and print the leaderboard."""

import argparse
import re
import shlex
import sys
from pathlib import Path

from coarsenrank.cli import file_options, job_options
from coarsenrank.cli.ranking_options import RANKING_SUFFIX
from coarsenrank.errors import ConfigError
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.report.scales import SCALES, add_elo_columns
from coarsenrank.results.report.terminal import format_leaderboard, format_summary
from coarsenrank.results.writing import WRITERS, check_output, write_scores

EXAMPLES = """\
  coarsenrank fit votes.csv
  coarsenrank fit votes.xlsx --scale elo --output scores.csv
  coarsenrank fit games.csv --set layout.winner=won --set layout.loser=lost
  coarsenrank fit clicks.parquet --set layout.segment=query --segment boots
  coarsenrank fit clicks.csv --set layout.controls=[price,badge] --save shop.ranking
  coarsenrank fit clicks.csv --catalogue products.csv --set catalogue.attributes=[brand,stars]
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file_options.add_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, help=f"write all scores: {', '.join(WRITERS)}")
    parser.add_argument(
        "--accounts",
        type=Path,
        metavar="FILE",
        help="write the ids and weights of the down-weighted users",
    )
    parser.add_argument(
        "--save",
        type=Path,
        metavar="FILE",
        help=f"save the ranking for predict, explain, compare and report: {RANKING_SUFFIX}",
    )
    parser.add_argument(
        "--top", type=int, default=20, metavar="N", help="print N items (default: 20)"
    )
    add_display_arguments(parser)


def add_display_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--segment", metavar="NAME", help="show only this segment")
    parser.add_argument(
        "--scale", choices=SCALES, help="show log strengths (default) or Elo ratings"
    )
    parser.add_argument(
        "--anchor",
        metavar="ITEM[=ELO]",
        help="show Elo ratings, with ITEM fixed at ELO (default: 1000)",
    )


def apply_display_options(ranking: Ranking, options: argparse.Namespace) -> tuple[Ranking, str]:
    """Return the ranking, anchored if `--anchor` is given, and the scale to display."""
    if options.anchor is None:
        return ranking, options.scale or "log"
    match = re.fullmatch(r"(?s)(.+)=(-?\d+(?:\.\d+)?)", options.anchor)
    anchor = (match[1], float(match[2])) if match else (options.anchor,)
    return ranking.anchored(*anchor), options.scale or "elo"


def run_command(options: argparse.Namespace) -> None:
    if job_options.is_job_config(options.file):
        raise ConfigError(
            f"{options.file} is a job's configuration, not a log; use: "
            + shlex.join(["coarsenrank", "run", str(options.file)])
        )
    outputs = list(filter(None, [options.output, options.accounts]))
    inputs = list(filter(None, [options.file, options.catalogue]))
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ConfigError(f"--output and --accounts are both {options.output}; use different files")
    for path in outputs:
        check_output(path, WRITERS, inputs)
    if options.save:
        check_output(options.save, [RANKING_SUFFIX], inputs)
    if options.accounts:
        options.set = [*options.set, "settings.accounts=true"]
    ranking, scale = apply_display_options(file_options.load_fit_arguments(options).fit(), options)
    leaderboard = format_leaderboard(ranking, options.top, scale=scale, segment=options.segment)
    # Files are written before printing, which fails if the pipe is closed, as by `head`.
    if options.output:
        scores = add_elo_columns(ranking.scores) if scale == "elo" else ranking.scores
        write_scores(scores, options.output)
    if options.save:
        ranking.save(options.save)
    if options.accounts:
        write_scores(ranking.accounts, options.accounts)
    try:
        print(leaderboard, flush=True)
    finally:
        print(f"\n{format_summary(ranking)}", file=sys.stderr)
    if options.output:
        print(f"Wrote every score to {escape_unprintable(options.output)}", file=sys.stderr)
