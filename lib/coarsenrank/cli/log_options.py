"""The arguments of the commands that read a log from a file or from a job's source."""

import argparse
import contextlib
from collections.abc import Iterator

from coarsenrank.cli import file_options, job_options
from coarsenrank.config import Config, load_config
from coarsenrank.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file_options.add_arguments(parser, "; or a job's YAML, to read its source on Spark")
    parser.add_argument(
        "--as-of", type=job_options.parse_day, metavar="DAY", help="the last date of a job's window"
    )


def load_job_config(options: argparse.Namespace) -> Config | None:
    """Return the configuration if FILE is a job's YAML, and None otherwise."""
    if not job_options.is_job_config(options.file):
        if options.as_of:
            raise ConfigError(f"--as-of requires a job's YAML as FILE, not {options.file}")
        return None
    if options.catalogue:
        raise ConfigError(
            f"--catalogue does not apply to a job; set the key catalogue in {options.file}"
        )
    return load_config(options.file, options.set)


@contextlib.contextmanager
def open_log(options: argparse.Namespace) -> Iterator[file_options.FitArguments]:
    """Yield the log. For a job, its Spark session ends with the `with` block."""
    if (config := load_job_config(options)) is None:
        yield file_options.load_fit_arguments(options)
        return
    with job_options.open_job_session(config) as spark:
        from coarsenrank.job import read_log  # imports pyspark

        log = read_log(spark, config, options.as_of)
        log.require_rows()
        yield file_options.FitArguments(
            log.frame, log.layout, config.model, config.engine, config.fit_settings, log.catalogue
        )
