"""`coarsenrank diagnose`: print and plot the DIC curve."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from coarsenrank.cli import log_options
from coarsenrank.evaluation.dic import dic_curve
from coarsenrank.evaluation.model_spec import parse_model_spec
from coarsenrank.models.paper.algorithm_one import AlgorithmOne
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.report.plot import create_axes
from coarsenrank.results.report.terminal import format_summary
from coarsenrank.results.writing import check_output, open_atomic_writer

EXAMPLES = """\
  coarsenrank diagnose votes.csv --output dic.png
  coarsenrank diagnose votes.csv --model coarsen_pl:shape=2,seed=1
  coarsenrank diagnose conf/demo.yaml
"""

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    log_options.add_arguments(parser)
    parser.add_argument(
        "--model",
        metavar="KIND[:KEY=VALUE,...]",
        help="coarsen_pl (default) or coarsen_bt, with its prior, candidates, draws and seed",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help=f"plot the curve: {', '.join(IMAGE_SUFFIXES)}"
    )


def run_command(options: argparse.Namespace) -> None:
    if options.output:
        check_output(options.output, IMAGE_SUFFIXES, [options.file])
        ax = create_axes(6.4, 4)  # fails before the fit if Matplotlib is missing
    model = parse_model_spec(options.model, alpha="dic") if options.model else None
    with log_options.open_log(options) as log:
        if model is None and isinstance(log.model, AlgorithmOne):
            model = log.model
        settings = replace(log.settings, intervals=False)
        curve = dic_curve(log.data, log.layout, model, engine=log.engine, settings=settings)
    if options.output:
        with open_atomic_writer(options.output) as file:
            curve.plot(ax).figure.savefig(file, format=options.output.suffix[1:], dpi=150)
    print(curve, flush=True)
    print(f"\n{format_summary(curve.ranking)}", file=sys.stderr)
    if options.output:
        print(f"Wrote the plot to {escape_unprintable(options.output)}", file=sys.stderr)
