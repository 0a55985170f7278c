"""The arguments of the commands that load a saved ranking or a snapshot, or fit a log file."""

import argparse
import contextlib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from coarsenrank.cli import file_options, job_options
from coarsenrank.cli.log_options import load_job_config
from coarsenrank.config import Config
from coarsenrank.errors import ConfigError
from coarsenrank.inputs.files.reading import EXCEL_EXTENSIONS, read_file
from coarsenrank.results.ranking import Ranking, load
from coarsenrank.results.report.leaderboards import has_previous_ranks
from coarsenrank.results.writing import unescape_formulas

RANKING_SUFFIX = ".ranking"


@dataclass(frozen=True)
class RankingSource:
    """A ranking and its origin. `config` and `spark` are set only for a job's snapshot."""

    ranking: Ranking
    title: str
    config: Config | None = None
    spark: Any = None

    def load_previous(self, previous: str | None) -> Ranking | pd.DataFrame | None:
        """Load what `--previous` names. For a job, the default is the preceding snapshot."""
        if previous is not None and (self.config is None or Path(previous).exists()):
            path = Path(previous)
            return load(path) if _is_saved_ranking(path) else _read_scores(path)
        if self.config is None:
            return None
        from coarsenrank.lake.snapshots import find_previous_date, snapshot  # imports pyspark

        job = (self.spark, self.config.output, self.config.name)
        if previous is not None:
            return snapshot(*job, self.config.resolve_as_of(previous))
        day = find_previous_date(
            *job, self.config.resolve_as_of(self.ranking.summary.details["as_of"])
        )
        # The preceding snapshot is not comparable if the segmentation or all items have changed.
        return snapshot(*job, day) if day is not None and has_previous_ranks(self.ranking) else None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file_options.add_arguments(parser, "; or a saved ranking; or a job's YAML, for its snapshot")
    parser.add_argument(
        "--as-of",
        type=job_options.parse_day,
        metavar="DAY",
        help="the date of the job's snapshot (default: the latest)",
    )


def add_previous_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--previous",
        metavar="RANKING",
        help="the ranking to compare with: a saved ranking, scores written by fit, or a snapshot "
        "date (default for a job: the preceding snapshot)",
    )


@contextlib.contextmanager
def open_ranking(
    options: argparse.Namespace, with_catalog: bool = False
) -> Iterator[RankingSource]:
    """Yield the ranking. For a job, its Spark session ends with the `with` block."""
    if config := load_job_config(options):
        day = config.resolve_as_of(options.as_of) if options.as_of else None
        with job_options.open_job_session(config, with_catalog=with_catalog) as spark:
            from coarsenrank.lake.snapshots import snapshot  # imports pyspark

            yield RankingSource(
                snapshot(spark, config.output, config.name, day), config.name, config, spark
            )
        return
    is_saved = _is_saved_ranking(options.file)
    if is_saved and (options.set or options.catalogue):
        raise ConfigError(
            f"{options.file} is a saved ranking, not a log; remove --set and --catalogue"
        )
    ranking = load(options.file) if is_saved else file_options.load_fit_arguments(options).fit()
    yield RankingSource(ranking, f"Ranking of {options.file.resolve().name}")


def _is_saved_ranking(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == RANKING_SUFFIX or (
        suffix not in EXCEL_EXTENSIONS and path.is_file() and zipfile.is_zipfile(path)
    )


def _read_scores(path: Path) -> pd.DataFrame:
    table = read_file(path, is_header=lambda names, _: {"item", "rank"} <= set(names))
    if path.suffix.lower() == ".csv":
        table = pa.table(list(map(unescape_formulas, table.columns)), names=table.column_names)
    return table.to_pandas(integer_object_nulls=True)
