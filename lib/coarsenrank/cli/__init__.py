"""The command line. Each command is a module with `add_arguments`, `run_command` and `EXAMPLES`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from coarsenrank.errors import CoarsenRankError
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.version import __version__

COMMANDS = {
    "fit": "fit a ranking to a log file, without Spark",
    "run": "run a job: fit its source table on Spark and publish a snapshot",
    "check": "validate a job's configuration and source without fitting",
    "evaluate": "compare models on held-out lists or against ground truth",
    "propensities": "add position propensities to a log, for training a ranker",
    "diagnose": "show the deviance information criterion (DIC) by alpha, for coarsen_pl",
    "report": "write an HTML report of a ranking",
    "predict": "score candidates with a ranking",
    "rerank": "re-rank candidates that are in the site's order",
    "explain": "decompose an item's score into the model's terms",
    "compare": "list the significant score changes between two rankings",
    "export": "write graded relevance judgments for trec_eval, Quepid or OpenSearch",
    "publish": "write a ranking to OpenSearch, to re-rank its searches",
    "simulate": "write a simulated log with known true scores",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Return on success and exit on failure, as Databricks tasks require."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack an id's characters
    options = build_parser(selected_command=arguments[0] if arguments else None).parse_args(
        arguments
    )
    try:
        options.run_command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The pipe was closed, as by `head`. Redirect stdout, or the flush at exit raises again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (CoarsenRankError, OSError) as error:
        print(f"coarsenrank: {escape_unprintable(str(error))}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def build_parser(selected_command: str | None) -> argparse.ArgumentParser:
    parser = _OneLineErrorParser(
        prog="coarsenrank",
        description="Turn click, purchase and vote logs into rankings.",
        epilog="Start with: coarsenrank fit votes.csv",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        # Only the selected command is imported, so `fit` loads neither Spark nor Matplotlib.
        if name == selected_command:
            module = importlib.import_module(f"coarsenrank.cli.{name}")
            module.add_arguments(subparser)
            subparser.epilog = "examples:\n" + module.EXAMPLES
            subparser.set_defaults(run_command=module.run_command)
    return parser
