"""The batch job: read a window of a log, fit it, check the ranking and publish a snapshot.

`run_job` is the entry point. Its steps, in `_fit_and_publish`, are:

1. Open the inputs: the source, pinned and filtered to the window (`read_log`), and the previous
   run and snapshot. Errors in the output are raised here, before the fit.
2. Fit the window with `coarsenrank.fit`, and add the previous snapshot's ranks.
3. Check the gates (`coarsenrank.gates`). A violation raises `Rejected`.
4. Write the tables `fits`, `accounts` and `scores`. The commit to `scores` publishes the snapshot.

`run_job` then appends a row to the table `runs`, whether the steps succeeded or not.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from coarsenrank import mappings
from coarsenrank.api import fit
from coarsenrank.config import Config, DateLike
from coarsenrank.errors import CoarsenRankError, DataError
from coarsenrank.execution.progress import Progress
from coarsenrank.gates import UNREADABLE_TIME, Rejected
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.reading.resolution import find_layout
from coarsenrank.inputs.spark_frames import SparkFrame
from coarsenrank.lake import accounts, fits, runs, snapshots
from coarsenrank.lake.anomalies import Anomaly, DailyCounts, find_anomalies, find_last_days
from coarsenrank.lake.failures import summarize_error, translate_spark_errors
from coarsenrank.lake.ids import IdTypes, infer_id_types
from coarsenrank.lake.locks import require_safe_commits
from coarsenrank.lake.previous import PreviousSnapshot, add_previous_ranks, read_previous_snapshot
from coarsenrank.lake.sections import Window
from coarsenrank.lake.sources import PinnedSource, open_catalogue, open_source
from coarsenrank.lake.window import FreshnessStatistics, WindowedSource
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.saving import ScoreMetadata

logger = logging.getLogger(__name__)

REJECTED_TABLE = "rejected_scores"


@dataclass(frozen=True)
class SourceLog:
    """The rows that a run fits, with their layout and the metadata of their source."""

    frame: DataFrame
    layout: Layout
    source: PinnedSource
    catalogue: Catalogue | None
    freshness: FreshnessStatistics
    period: str
    """The window's dates, for messages; empty if the log is not filtered by time."""

    def require_rows(self) -> None:
        if not self.frame.isEmpty():
            return
        count = self.freshness.undated_count
        detail = f"; rows whose time cannot be read: {count:,}" if count else ""
        raise DataError(f"the source has no rows {self.period}".strip() + detail)

    def find_anomalies(self, counts: DailyCounts, baseline: runs.RunBaseline) -> list[Anomaly]:
        days = self.freshness
        return find_anomalies(counts, len(days.day_starts), days.last_day, baseline.as_of)


@dataclass(frozen=True)
class Publication:
    """A published snapshot. The ranking's scores have `previous_rank`.

    Distributed scores are read from the snapshot, so they need the Spark session.
    """

    run_id: str
    name: str
    as_of: datetime.date
    ranking: Ranking


def run_job(
    spark: SparkSession,
    config: Config,
    as_of: DateLike | None = None,
    *,
    progress: bool | None = None,
) -> Publication:
    """Publish one snapshot, and record the run in `runs` whatever its outcome.

    Raises `Rejected` if a gate fails, and another `CoarsenRankError` if the run fails.
    """
    run = runs.RunRecord(
        config.name, config.resolve_as_of(as_of), mappings.describe_dataclass(config)
    )
    with translate_spark_errors():
        try:
            violations = _fit_and_publish(spark, config, run, progress)
        except (Exception, KeyboardInterrupt) as error:
            _record_failure(spark, config, run, error)
            raise
        _record_publication(spark, config, run, violations)
    assert run.ranking is not None
    return Publication(run.run_id, config.name, run.as_of, run.ranking)


def _fit_and_publish(
    spark: SparkSession, config: Config, run: runs.RunRecord, progress: bool | None
) -> list[str]:
    """Run the four steps and return the gate violations that `gates.enforce=false` overrode.

    `run` is updated after each step, so that a failed run records all that was known.
    """
    output, name, as_of, timer = config.output, config.name, run.as_of, Progress()

    # 1. Open the inputs.
    with timer.track_step("opening"):
        log = read_log(spark, config, as_of)
        run.source_version, run.source_versions = log.source.version, log.source.versions
        types = infer_id_types(log.frame, log.layout)
        baseline = runs.read_baseline(spark, output, name, as_of)
        previous = read_previous_snapshot(spark, output, name, as_of, types)
        run.previous_as_of = previous.as_of if previous else None
        require_safe_commits(spark, output)
        runs.require_writable(spark, output)

    # 2. Fit.
    logger.info("Fitting the rows of %s %s", config.source, log.period)
    run.ranking = fitted = _fit_log(log, config, as_of, previous, progress)
    try:
        run.ranking = ranking = add_previous_ranks(fitted, previous)

        # 3. Check the gates.
        anomalies = log.find_anomalies(ranking.summary.reading["days"], baseline)
        last_days = {measure: str(day) for measure, day in find_last_days(anomalies).items()}
        reading = ranking.summary.reading | {"anomalies": last_days}
        run.ranking = ranking = _replace_summary(ranking, reading=reading)
        violations = config.enabled_gates.find_violations(
            ranking,
            undated_share=log.freshness.undated_share,
            anomalies=anomalies,
            previous_anomalies=baseline.anomalies,
            previous_daily_counts=baseline.daily_counts,
            previous_rows_used=baseline.rows_used,
            previous_role_counts=baseline.role_counts,
            previous_scores=previous.scores if previous else None,
        )
        if violations and config.gates.enforce:
            raise Rejected(violations, _write_rejected_scores(spark, config, run, ranking, types))
        warnings = [f"Published although {violation}." for violation in violations]
        ranking = _replace_summary(ranking, cautions=[*ranking.summary.cautions, *warnings])
        run.ranking = ranking

        # 4. Write the snapshot.
        logger.info("Writing %s scores to %s", f"{ranking.summary.item_count:,}", output)
        with timer.track_step("writing"):
            ranking = _write_snapshot(spark, config, run, ranking, types)
        run.ranking = _replace_summary(ranking, timings=ranking.summary.timings | timer.timings)
    finally:
        with _warn_on_error("The fit's storage could not be freed"):
            fitted.unpersist()
    return violations


def read_log(spark: SparkSession, config: Config, as_of: DateLike | None = None) -> SourceLog:
    """Open and pin the source, and filter it to the window. Only its times are scanned."""
    source = open_source(spark, config.source)
    table, layout = find_layout(SparkFrame(source.frame), config.layout)
    frame = table.data
    catalogue = open_catalogue(spark, config.catalogue, config.settings.max_items)
    if layout.resolve(frame.columns).time is None and config.window is None:
        return SourceLog(frame, layout, source, catalogue, FreshnessStatistics(), period="")
    # Even without a window, a log with times ends on the as-of day, as a backfill requires.
    window, day = config.window or Window(), config.resolve_as_of(as_of)
    windowed = WindowedSource(frame, layout, window, day)
    freshness = windowed.compute_freshness(trim_empty_days=config.window is None)
    period = window.describe_range(day)
    return SourceLog(windowed.select_rows(), layout, source, catalogue, freshness, period)


def _fit_log(
    log: SourceLog,
    config: Config,
    as_of: datetime.date,
    previous: PreviousSnapshot | None,
    progress: bool | None,
) -> Ranking:
    """Call `coarsenrank.fit`, and add the undated rows that the window dropped to the summary."""
    day_start, _ = dataclasses.replace(config.window or Window(), days=1).compute_bounds(as_of)
    try:
        ranking = fit(
            log.frame,
            log.layout,
            config.model,
            catalogue=log.catalogue,
            as_of=day_start,
            engine=config.engine,
            start=previous.scores if previous and config.warm_start else None,
            settings=config.fit_settings,
            progress=progress,
            day_starts=log.freshness.day_starts,
        )
    except DataError:
        # An empty window has a more specific error. Checking only here saves other runs a scan.
        log.require_rows()
        raise
    if undated_count := log.freshness.undated_count:
        rows_read = ranking.summary.rows_read + undated_count
        dropped = {**ranking.summary.dropped, UNREADABLE_TIME: undated_count}
        ranking = _replace_summary(ranking, rows_read=rows_read, dropped=dropped)
    return ranking


def _write_snapshot(
    spark: SparkSession, config: Config, run: runs.RunRecord, ranking: Ranking, types: IdTypes
) -> Ranking:
    """Write the output tables, and return a ranking that no longer reads the fit's storage."""
    output, wide = config.output, snapshots.build_wide_frame(spark, ranking, types)
    metadata = ScoreMetadata(wide.columns, config.settings.max_items)
    fits.write_fit(spark, output, run, ranking, metadata)
    if ranking.accounts is not None:
        accounts.write_accounts(spark, output, run, ranking.accounts)
    else:
        accounts.delete_accounts(spark, output, run)
    # Last, so that a run that fails earlier has published nothing.
    snapshots.write_scores(spark, output, run, wide, ranking.summary.item_count, types)
    with _warn_on_error("The published scores could not be opened"):
        return snapshots.attach_stored_scores(ranking, output, run)
    return ranking


def _write_rejected_scores(
    spark: SparkSession, config: Config, run: runs.RunRecord, ranking: Ranking, types: IdTypes
) -> Ranking:
    """Move distributed scores to REJECTED_TABLE, since the fit's storage is about to be freed."""
    if table := ranking.distributed_scores:
        with _warn_on_error("The rejected scores could not be stored"):
            output, wide = config.output, snapshots.build_wide_frame(spark, ranking, types)
            snapshots.write_scores(spark, output, run, wide, table.row_count, types, REJECTED_TABLE)
            ranking = snapshots.attach_stored_scores(ranking, output, run, REJECTED_TABLE)
    return ranking


def _record_publication(
    spark: SparkSession, config: Config, run: runs.RunRecord, violations: list[str]
) -> None:
    reason = f"gates overridden: {'; '.join(violations)}" if violations else None
    try:
        runs.record_run(spark, config.output, run, "published", reason)
    except Exception as error:
        cause = summarize_error(error)
        raise CoarsenRankError(
            f"the snapshot is published, but the run could not be recorded: {cause}"
        ) from error


def _record_failure(
    spark: SparkSession, config: Config, run: runs.RunRecord, error: BaseException
) -> None:
    status: runs.RunStatus = "rejected" if isinstance(error, Rejected) else "failed"
    with _warn_on_error("The run could not be recorded"):
        runs.record_run(spark, config.output, run, status, summarize_error(error))


def _replace_summary(ranking: Ranking, **changes: Any) -> Ranking:
    return dataclasses.replace(ranking, summary=dataclasses.replace(ranking.summary, **changes))


@contextlib.contextmanager
def _warn_on_error(message: str) -> Iterator[None]:
    """Log an error as a warning, in a step that must not change the outcome of the run."""
    try:
        yield
    except Exception as error:
        logger.warning("%s: %s", message, summarize_error(error))
