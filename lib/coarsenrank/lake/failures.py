"""Reduces Spark's stack traces to one line without credentials or source values."""

from __future__ import annotations

import contextlib
import logging
import re
import traceback
from collections.abc import Iterator

from coarsenrank.errors import CoarsenRankError, get_redacted_message
from coarsenrank.lake.credentials import redact_credentials

logger = logging.getLogger(__name__)

MAX_SUMMARY_LENGTH = 500
_CAUSE = re.compile(
    r"^\s*(?:: |Caused by: )?(?:\w+\.)*(\w*(?:Error|Exception)): (.+)$", re.MULTILINE
)
# These errors describe plans, files and processes. Any other may quote a source value.
_PLATFORM_ERROR = re.compile(
    r"^(Analysis|Parse|Delta|Concurrent|AWS|S3)\w*Exception|Changed|NotFound|NoSuch|OutOfMemory|Denied"
    r"|(IO|FileSystem|Connect|Host|Timeout|Directory|Exists)Exception|(OS|Permission|Import|Memory)Error"
    r"|KeyboardInterrupt|\[DELTA_"
)
_HINTS_BY_PATTERN = {
    r"ClassNotFound.*delta\.": "Spark lacks Delta's jars; add them with --packages",
    r"No module named 'coarsenrank": "the executors lack coarsenrank; ship it with --py-files",
    r"OutOfMemoryError": "Spark ran out of memory; use spark-submit with a larger --driver-memory",
}


class SparkFailure(CoarsenRankError):
    """A Spark operation failed. The message is the root cause."""


def summarize_error(error: BaseException) -> str:
    """Return the root cause of `error` on one line, redacted, with a hint if one is known."""
    text = str(error).strip()
    if isinstance(error, CoarsenRankError):
        return redact_credentials(get_redacted_message(error.args[0]).strip())
    causes = _CAUSE.findall(text)
    class_name, message = causes[-1] if causes else (type(error).__name__, text.partition("\n")[0])
    if not _PLATFORM_ERROR.search(f"{class_name} {message[:8]}"):
        error_class = re.match(r"\[[A-Z_.]+\]", message)
        prefix = f"{error_class[0]} " if error_class else ""
        message = f"{prefix}(its text may quote data; --verbose shows it)"
    cause = redact_credentials(f"{class_name}: {message}" if message else class_name)
    cause = cause[:MAX_SUMMARY_LENGTH]
    hints = [hint for pattern, hint in _HINTS_BY_PATTERN.items() if re.search(pattern, cause)]
    return f"{hints[0]} ({cause})" if hints else cause


@contextlib.contextmanager
def translate_spark_errors() -> Iterator[None]:
    """Raise Spark's errors as `SparkFailure`, and redact credentials in `CoarsenRankError`.

    The full traceback is logged at DEBUG level.
    """
    try:
        with _suppress_query_logs():
            yield
    except Exception as error:
        logger.debug("%s", redact_credentials(traceback.format_exc()))
        if isinstance(error, CoarsenRankError):
            if (message := redact_credentials(str(error))) != str(error):
                has_source_values = str(error) != get_redacted_message(error.args[0])
                error.args = (summarize_error(error) if has_source_values else message,)
            raise error from None
        if type(error).__module__.partition(".")[0] in ("pyspark", "py4j", "delta", "grpc"):
            raise SparkFailure(summarize_error(error)) from None
        raise


@contextlib.contextmanager
def _suppress_query_logs() -> Iterator[None]:
    """PySpark 4 logs each failed query as JSON, unredacted and with the JVM's stack trace."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError):
            from pyspark.logger import PySparkLogger

            for context in ("DataFrame", "SQL"):
                query_logger = PySparkLogger.getLogger(f"{context}QueryContextLogger")
                stack.callback(query_logger.setLevel, query_logger.level)
                query_logger.setLevel(logging.CRITICAL)
        yield
