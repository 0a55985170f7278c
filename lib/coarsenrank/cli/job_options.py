"""The arguments of every command that reads a job's configuration, and its Spark session."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from coarsenrank.config import Config, DateLike
from coarsenrank.lake.credentials import redact_credentials
from coarsenrank.lake.failures import translate_spark_errors
from coarsenrank.lake.session import open_spark_session
from coarsenrank.results.report.formatting import escape_unprintable

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONF", help="the job's YAML configuration")
    parser.add_argument(
        "--as-of",
        type=parse_day,
        metavar="DAY",
        help="the snapshot date, which also ends the window: 2026-03-01, today or yesterday "
        "(default: yesterday with a window, otherwise today)",
    )
    parser.add_argument(
        "--now",
        type=_parse_time,
        metavar="TIME",
        help="the ISO 8601 time, in UTC unless it has a zone, from which today and yesterday "
        "count, so that a retry after midnight ranks the same day (default: the clock)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a configuration key, such as window.days=7",
    )
    parser.add_argument(
        "--verbose", action="store_true", help="show Spark's log output and full error messages"
    )


def is_job_config(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def parse_day(text: str) -> DateLike:
    if text in ("today", "yesterday"):
        return text
    try:
        return datetime.datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a date such as 2026-03-01, today or yesterday"
        ) from None


def _parse_time(text: str) -> datetime.datetime:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time such as 2026-03-02T20:00:00Z"
        ) from None
    return time.replace(tzinfo=time.tzinfo or datetime.UTC)


@contextlib.contextmanager
def open_job_session(
    config: Config, verbose: bool = False, with_catalog: bool = False
) -> Iterator[SparkSession]:
    """Yield a session. While it is open, log to stderr and shorten Spark's errors to one line."""
    logger, handler = logging.getLogger("coarsenrank"), logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        with (
            translate_spark_errors(),
            open_spark_session(
                quiet=not verbose, with_catalog=with_catalog or config.uses_catalog
            ) as spark,
        ):
            yield spark
    finally:
        logger.removeHandler(handler)


class _RedactingFormatter(logging.Formatter):
    """Redacts credentials and escapes control characters."""

    def format(self, record: logging.LogRecord) -> str:
        lines = redact_credentials(record.getMessage()).strip().expandtabs().split("\n")
        return "\n".join(map(escape_unprintable, lines))
