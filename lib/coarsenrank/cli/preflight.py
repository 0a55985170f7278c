"""The checks of `coarsenrank check`: a job's source, a sample of its rows, and its output."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coarsenrank.api import refuse_unused_inputs
from coarsenrank.config import Config, DateLike
from coarsenrank.errors import DataError
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.events.fields import select_event_value
from coarsenrank.inputs.layouts.columns import format_names, quote_identifier
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.job import read_log
from coarsenrank.lake import runs, snapshots
from coarsenrank.lake.ids import infer_id_types
from coarsenrank.lake.locks import require_safe_commits
from coarsenrank.lake.storage import find_unwritable_ancestor, get_hadoop_directory
from coarsenrank.mappings import describe_dataclass
from coarsenrank.preprocessing.loading import load_training_data, resolve_layout, wrap_table
from coarsenrank.preprocessing.training_data import DataRequirements
from coarsenrank.results.input_summary import describe_reading, list_warnings
from coarsenrank.results.ranked_groups import GroupSummary
from coarsenrank.results.report.formatting import format_layout

SAMPLE_ROWS = 50_000
# A role that is set on a smaller share of the rows may be absent from the sample by chance.
MIN_ROLE_SHARE = 0.005


def run_preflight_checks(
    spark: SparkSession, config: Config, as_of: DateLike | None = None
) -> Iterator[str]:
    """Yield a line of output per check. The first check that fails raises."""
    day, gates = config.resolve_as_of(as_of), config.enabled_gates
    log = read_log(spark, config, day)
    versions = [
        f"{table} at version {version}" for table, version in (log.source.versions or {}).items()
    ]
    if log.source.version is not None:
        versions = [f"Delta version {log.source.version}"]
    yield f"Source: {', '.join([str(config.source), *versions])}"
    resolved = resolve_layout(log.frame, log.layout)
    yield f"Layout: {format_layout(describe_dataclass(resolved.layout), resolved.columns())}"
    if resolved.ignored:
        yield f"Ignored: {format_names(resolved.ignored)}"
    refuse_unused_inputs(config.model, resolved.layout, log.catalogue)
    types = infer_id_types(log.frame, log.layout)
    log.require_rows()
    yield f"Window: {log.period or 'every row'}"
    if log.freshness.undated_count:
        yield f"Rows with a missing or invalid time: {log.freshness.undated_count:,}"

    previous_run = runs.read_baseline(spark, config.output, config.name, day)
    frame, is_complete = _sample_rows(resolved)
    # With persist=False the sample is collected directly, so no staging table is written.
    settings = replace(config.fit_settings, persist=False)
    with load_training_data(
        replace(resolved, table=wrap_table(frame)),
        engine="local",
        settings=settings,
        requirements=DataRequirements(users=True, controls=True, funnel=True),
        progress=Progress(),
        catalogue=log.catalogue,
        day_starts=log.freshness.day_starts,
    ) as data:
        counts, description = data.row_counts, describe_reading(data)
        dropped = "".join(f", {count:,} {reason}" for reason, count in counts.dropped.most_common())
        yield f"Sample: {counts.rows_read:,} rows, {counts.rows_used:,} usable{dropped}"
        warnings = list_warnings(data, data.groups.aggregate(GroupSummary.from_group))
        yield from (f"Caution: {warning}" for warning in warnings)
    min_role_rows = 0 if is_complete else MIN_ROLE_SHARE * (previous_run.rows_used or 0)
    expected_roles = {
        role: count
        for role, count in (previous_run.role_counts or {}).items()
        if (count or 0) >= min_role_rows
    }
    violations = [
        gates.check_bad_rows(counts.rows_read, counts.dropped, log.freshness.undated_share),
        gates.check_unmatched_clicks(description["unmatched_share"], resolved.layout.get_kind())
        or gates.check_lost_rows(counts.rows_read, counts.dropped),
        gates.check_anomalies(
            log.find_anomalies(description["days"], previous_run), previous_run.anomalies
        ),
        gates.check_lost_controls(previous_run.daily_counts, description["days"])
        if is_complete
        else None,
        gates.check_lost_roles(expected_roles, description["evidence"]),
    ]
    if any(violations) and gates.enforce:
        raise DataError(f"a run would probably be rejected: {'; '.join(filter(None, violations))}")

    snapshots.read_scores(spark, config.output, types)
    _check_output_permission(spark, config)
    require_safe_commits(spark, config.output)
    row_count = previous_run.rows_used
    history = (
        "no previous snapshot" if row_count is None else f"the last run used {row_count:,} rows"
    )
    yield f"Output: {config.output}; {history}"


def _sample_rows(resolved: ResolvedLayout) -> tuple[DataFrame, bool]:
    """Return about SAMPLE_ROWS rows, and whether they are the whole source.

    Whole lists or visitors are sampled, because the first rows may hold only views.
    """
    frame, layout = resolved.table.data, resolved.layout
    if (bucket_count := math.ceil(frame.count() / SAMPLE_ROWS)) <= 1:
        return frame, True
    if isinstance(layout, Events):
        names = [
            name for role in ("device", "session", "user") for name in layout.get_column_names(role)
        ]
        keys = [
            F.coalesce(
                *(select_event_value(frame, name).cast("string") for name in names),
                F.rand(0).cast("string"),
            )
        ]
    elif isinstance(layout, LongLayout):
        keys = [F.col(quote_identifier(name)) for name in layout.get_key_columns()]
    else:
        return frame.sample(1 / bucket_count, seed=0), False
    is_sampled = F.pmod(F.xxhash64(*keys), F.lit(bucket_count)) == 0
    return frame.where(is_sampled).limit(4 * SAMPLE_ROWS), False


def _check_output_permission(spark: SparkSession, config: Config) -> None:
    """Check a local output directory. Other file systems cannot be checked without a write."""
    directory = get_hadoop_directory(spark, config.output)
    if directory is None or directory[1].toUri().getScheme() != "file":
        return
    if ancestor := find_unwritable_ancestor(Path(directory[1].toUri().getPath())):
        raise DataError(
            f"cannot write to the output {config.output}: {ancestor} is not a writable "
            "directory; change output.path or the permissions"
        )
