"""The arguments, input and output of the commands that score candidates."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from coarsenrank.cli import file_options, job_options, ranking_options
from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.dates import parse_times
from coarsenrank.inputs.files.numbers import convert_numeric_text, is_decimal_point_default
from coarsenrank.inputs.files.reading import read_file
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.layouts.columns import normalize_name
from coarsenrank.inputs.values import cast_ids, get_value_type, is_text
from coarsenrank.lake.sections import Source
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.candidates import LocalCandidates
from coarsenrank.results.prediction import check_id_type, get_item_type, open_candidates
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.report.formatting import escape_unprintable
from coarsenrank.results.writing import WRITERS, check_output, write_scores


class CandidateTask(NamedTuple):
    """What a command computes: the roles of the columns, and then the columns to add."""

    resolve_columns: Callable[[Ranking, Sequence[str]], CandidateColumns]
    compute_columns: Callable[[Ranking, Any, CandidateColumns, bool], dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument(
        "candidates", metavar="CANDIDATES", help="a table with one row per candidate item"
    )
    parser.add_argument(
        "-o", "--output", help=f"write the scores: {', '.join(WRITERS)} (default: CSV on stdout)"
    )
    parser.add_argument(
        "--intervals", action="store_true", help="add the 95%% interval: score_low and score_high"
    )
    parser.add_argument(
        "--on-spark",
        choices=("delta", "parquet", "table"),
        help="for a job: read CANDIDATES and write --output on Spark, in this format",
    )


def score_candidates(options: argparse.Namespace, task: CandidateTask) -> None:
    if options.on_spark:
        _score_on_spark(options, task)
        return
    path = Path(options.candidates)
    if options.output:
        check_output(
            Path(options.output),
            WRITERS,
            list(filter(None, [options.file, options.catalogue, path])),
        )
    with ranking_options.open_ranking(options) as source:
        scored = _score_file(source.ranking, path, options, task)
    if options.output:
        write_scores(scored, Path(options.output))
        print(
            f"Wrote {len(scored):,} rows to {escape_unprintable(options.output)}", file=sys.stderr
        )
    elif sys.stdout.isatty():
        print(
            "\n".join(
                map(escape_unprintable, scored.to_pandas().to_string(max_rows=40).splitlines())
            )
        )
    else:
        WRITERS[".csv"](scored, sys.stdout.buffer)


def _score_file(
    ranking: Ranking, path: Path, options: argparse.Namespace, task: CandidateTask
) -> pa.Table:
    """Return the table at `path`, with its columns unchanged and the predictions appended."""
    item_names = {
        normalize_name(name) for name in ("item", "item_id", ranking.summary.layout.get("item"))
    }
    table = read_file(
        path,
        sheet=options.sheet,
        encoding=options.encoding,
        is_header=lambda header, _: not item_names.isdisjoint(map(normalize_name, header)),
    )
    frame, decimal = LocalFrame(table), file_options.DECIMAL_MARKS.get(options.decimal)
    roles = task.resolve_columns(ranking, frame.columns)
    columns = {name: frame.column(name) for name in frame.columns}
    numeric_controls = [
        column
        for name, column in roles.controls.items()
        if name not in ranking.coefficients.categories
    ]
    for name in filter(None, [*numeric_controls, roles.position]):
        columns[name] = convert_numeric_text(
            columns[name], name, decimal, is_decimal_point_default(table)
        )
    if (
        roles.time
        and is_text((times := columns[roles.time]).type)
        and times.null_count < len(times)
    ):
        columns[roles.time] = parse_times(times, roles.time, options.date_format)
    # A text file has no types, so its ids are cast to the type of the ranking's ids.
    ids = columns[roles.item].cast(get_value_type(columns[roles.item].type)).combine_chunks()
    if cast_ids(ids, get_item_type(ranking)).null_count == len(ids) > ids.null_count:
        raise DataError(
            f"the ranking's item ids are numbers, but column {roles.item!r} of {path} holds "
            "text; use the same ids as in the log"
        )
    prediction_columns = task.compute_columns(
        ranking, LocalCandidates(pa.table(columns)), roles, options.intervals
    )
    return LocalCandidates(table).with_columns(prediction_columns)


def _score_on_spark(options: argparse.Namespace, task: CandidateTask) -> None:
    if not (job_options.is_job_config(options.file) and options.output):
        raise ConfigError("--on-spark requires --output, and a job's YAML as FILE")
    is_table = options.on_spark == "table"
    input_source, output_source = (
        Source(table=location) if is_table else Source(path=location, format=options.on_spark)
        for location in (options.candidates, options.output)
    )
    with ranking_options.open_ranking(options, with_catalog=is_table) as source:
        from coarsenrank.lake.sources import open_source  # imports pyspark

        ranking, table = (
            source.ranking,
            open_candidates(open_source(source.spark, input_source).frame),
        )
        roles = task.resolve_columns(ranking, table.columns)
        check_id_type(ranking, roles.item, table.get_id_type(roles.item))
        scored = table.with_columns(task.compute_columns(ranking, table, roles, options.intervals))
        writer = scored.write.format(output_source.format)
        (writer.saveAsTable if is_table else writer.save)(options.output)
    print(f"Wrote the scores to {escape_unprintable(output_source)}", file=sys.stderr)
