"""`coarsenrank evaluate`: compare models on held-out lists or against ground truth."""

import argparse
from pathlib import Path

import pyarrow as pa

from coarsenrank.cli import log_options
from coarsenrank.evaluation.comparison import build_default_models, evaluate
from coarsenrank.evaluation.model_spec import parse_model_spec
from coarsenrank.inputs.files.reading import read_file
from coarsenrank.inputs.layouts.columns import normalize_name
from coarsenrank.models.base import Model
from coarsenrank.models.logged import ScoreColumn
from coarsenrank.preprocessing.loading import resolve_layout
from coarsenrank.results.report.model_comparison import render_comparison
from coarsenrank.results.writing import WRITERS, check_output, open_atomic_writer, write_scores

EXAMPLES = """\
  coarsenrank evaluate votes.csv
  coarsenrank evaluate votes.csv --set layout.time=day
  coarsenrank evaluate clicks.parquet --set layout.segment=query --score ranker_score
  coarsenrank evaluate votes.csv --truth truth.csv --model coarsen_rank --model coarsen_pl:alpha=dic
  coarsenrank evaluate conf/demo.yaml --split user --output comparison.html
"""
OUTPUT_EXTENSIONS = (*WRITERS, ".html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    log_options.add_arguments(parser)
    parser.add_argument(
        "--model",
        action="append",
        metavar="KIND[:KEY=VALUE,...]",
        help=f"a model to compare; may be repeated. Kinds: {', '.join(sorted(Model.get_kinds()))}",
    )
    parser.add_argument(
        "--score",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also evaluate a score column of the log; for pairs and votes, two columns as A,B",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help=f"write the metrics: {', '.join(OUTPUT_EXTENSIONS)}"
    )
    truth_group = parser.add_argument_group("evaluation against ground truth")
    truth_group.add_argument(
        "--truth",
        type=Path,
        metavar="FILE",
        help="a table with the columns item and score (or rank)",
    )
    truth_group.add_argument(
        "--top",
        type=int,
        default=10,
        metavar="K",
        help="the cutoff rank of the top overlap (default: 10)",
    )
    holdout_group = parser.add_argument_group("evaluation on held-out lists (the default)")
    holdout_group.add_argument(
        "--split",
        metavar="BY",
        help="time, user, list, or a column that is 'test' on the rows to hold out "
        "(default: the first that the layout supports)",
    )
    holdout_group.add_argument(
        "--holdout",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="the share of rows to hold out (default: 0.2)",
    )
    holdout_group.add_argument(
        "--seed", type=int, default=0, help="the random seed of the split (default: 0)"
    )


def run_command(options: argparse.Namespace) -> None:
    if options.output:
        check_output(
            options.output,
            OUTPUT_EXTENSIONS,
            list(filter(None, [options.file, options.truth, options.catalogue])),
        )
    models = [parse_model_spec(spec) for spec in options.model or ()]
    truth = _read_truth(options.truth) if options.truth else None
    with log_options.open_log(options) as log:
        if not models:
            models = [
                *filter(None, [log.model]),
                *build_default_models(resolve_layout(log.data, log.layout).layout),
            ]
        has_sides = getattr(log.layout, "sides", 1) > 1
        models += [
            ScoreColumn(tuple(name.split(",")) if has_sides else name) for name in options.score
        ]
        comparison = evaluate(
            log.data,
            log.layout,
            models,
            catalogue=log.catalogue,
            truth=truth,
            top=options.top,
            split=options.split,
            holdout=options.holdout,
            seed=options.seed,
            engine=log.engine,
            settings=log.settings,
        )
    if options.output and options.output.suffix.lower() == ".html":
        page = render_comparison(comparison.table, comparison.tiers, comparison.notes, as_page=True)
        with open_atomic_writer(options.output) as file:
            file.write(page.encode())
    elif options.output:
        write_scores(comparison.table, options.output)
    print(comparison)


def _read_truth(path: Path) -> pa.Table:
    return read_file(path, is_header=lambda names, _: "item" in map(normalize_name, names))
