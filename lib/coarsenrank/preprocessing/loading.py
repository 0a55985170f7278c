"""Choosing the engine, and loading any supported table on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.execution.collection import (
    LocalCollection,
    PartitionedCollection,
    retain_freed_memory,
)
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.catalogue import Catalogue, CatalogueItems
from coarsenrank.inputs.frames import LocalFrame, to_local_table
from coarsenrank.inputs.layouts.arrays import Choices
from coarsenrank.inputs.layouts.base import Layout, LayoutT, RowLayout
from coarsenrank.inputs.layouts.columns import ROW_COLUMN, quote_identifier
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.layouts.long import Impressions, LongLayout
from coarsenrank.inputs.layouts.pairs import Votes
from coarsenrank.inputs.reading.resolution import ResolvedLayout, resolve_table
from coarsenrank.inputs.reading.validation import validate_layout
from coarsenrank.mappings import format_suggestion
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing import local_source, partitioning, runs
from coarsenrank.preprocessing.cleaning import OutlierCleaner
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.encoding import (
    EncodedBatch,
    EncodingOptions,
    RowCounts,
    count_largest_segment,
    encode_rows,
)
from coarsenrank.preprocessing.events.local_source import LocalEventSource
from coarsenrank.preprocessing.events.sessionization import EventSource, encode_matches, join_events
from coarsenrank.preprocessing.index import LabelSet
from coarsenrank.preprocessing.leakage import check_outcome_leakage
from coarsenrank.preprocessing.log_summary import LogSummary, summarize_batch
from coarsenrank.preprocessing.partitioning import SegmentPartitioner, SourceSummary
from coarsenrank.preprocessing.times import AgeBinner
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData, build_groups
from coarsenrank.settings import Settings

Engine = Literal["auto", "local", "spark"]
MAX_COMPLETED_ENTRIES = 10**9


class _EncodedLog(NamedTuple):
    """A log after its first scan.

    Attributes:
        is_partitioned: whether each batch of local segments is one whole bucket.
        layout: the one that encoded the batches.
        release_source: frees what the batches are computed from, once a pass has stored them.
    """

    batches: PartitionedCollection[EncodedBatch]
    partitioner: SegmentPartitioner
    is_partitioned: bool
    layout: RowLayout
    release_source: Callable[[], None] = lambda: None


class _Loader(NamedTuple):
    """`resources` is a `SparkResources`, or None for a table in memory."""

    resources: Any
    engine: Engine
    settings: Settings
    requirements: DataRequirements
    progress: Progress
    day_starts: tuple[float, ...] | None

    def encode_rows(self, table: Any, options: EncodingOptions) -> _EncodedLog:
        values = options.layout.resolve_value_roles(self.requirements.values, table.columns)
        if self.resources is None:
            encoded, layout = local_source.encode_frame(table, options, values, self.progress)
            return self.partition_batches(encoded, layout)
        from coarsenrank.execution.spark_collection import scan_source
        from coarsenrank.preprocessing import spark_source

        layout = spark_source.validate_layout(table.data, options.layout)
        options = options._replace(layout=layout)
        scan = partial(
            scan_source, self.resources, spark_source.select_roles(table.data, layout, values)
        )
        # The structs of one array are still adjacent.
        if not isinstance(layout, LongLayout) or layout.get_key_columns() == (ROW_COLUMN,):
            encode = partial(encode_rows, options=options)
            stored, summary = scan(
                encode, self.bind_summary(SourceSummary.from_encoded), self.progress
            )
            return self.partition_batches(stored, layout, summary)
        encode_runs = partial(
            runs.encode_runs,
            max_list_length=options.max_list_length,
            normalize=layout.normalize_segments,
        )
        summarize = self.bind_summary(runs.RunLengthEncodedBatch.summarize_source)
        stored, summary = scan(encode_runs, summarize, self.progress)
        # Completed with the candidate items, lists may be far larger than their rows.
        is_final_size = options.candidate_items is None
        stored, partitioner = self.plan_partitions(stored, summary, layout, is_final_size)
        batches = runs.shuffle_runs(stored, partitioner, options).persist()
        if not is_final_size:
            return self.partition_batches(batches, layout)
        return _EncodedLog(batches, partitioner, True, layout, stored.release)

    def partition_batches(
        self, batches: PartitionedCollection, layout: RowLayout, summary: Any = None
    ) -> _EncodedLog:
        summary = summary or batches.aggregate(self.bind_summary(SourceSummary.from_encoded))
        return _EncodedLog(*self.plan_partitions(batches, summary, layout), False, layout)

    def plan_partitions(
        self, elements: Any, summary: SourceSummary | None, layout: Layout, can_move: bool = True
    ) -> tuple[PartitionedCollection, SegmentPartitioner]:
        """Refuse too many scores, collect a small log if the engine allows, and assign buckets."""
        if summary is None:
            raise DataError("the input has no rows")
        summary.check_score_count(self.settings.max_items)
        if can_move and self.resources is not None:
            size = summary.entry_count, layout.control_count
            if self.engine == "local" or self.resources.should_collect_to_driver(*size):
                elements = elements.move_to_driver(summary.entry_count)
        limit = min(partitioning.MAX_UNPARTITIONED_ENTRIES, self.settings.max_items)
        is_small = isinstance(elements, LocalCollection) and summary.entry_count <= limit
        share_all = self.requirements.shared_segments or is_small
        partitioner = SegmentPartitioner.from_summary(summary, elements.worker_count, share_all)
        return elements.limit_result_size(summary.items.estimate_count()), partitioner

    def bind_summary(
        self, summarize: Callable[..., SourceSummary]
    ) -> Callable[[Any], SourceSummary]:
        return partial(summarize, with_pairs=self.requirements.shared_segments)

    def summarize_log(self, log: _EncodedLog) -> LogSummary:
        summarize = partial(summarize_batch, log.partitioner, self.settings.max_items)
        summary = log.batches.aggregate(summarize)
        log.release_source()
        return summary

    def build_options(self, layout: RowLayout) -> EncodingOptions:
        requirements = self.requirements
        return EncodingOptions(
            layout, self.settings.max_list_length, requirements.users, requirements.funnel
        )._replace(with_times=requirements.times, day_starts=self.day_starts)


class _ScannedLog(NamedTuple):
    """`outcomes` are the layout's, weakest first."""

    log: _EncodedLog
    summary: LogSummary
    reading: ResolvedLayout
    find_user_ids: Callable[[Ints], Any]
    outcomes: tuple[str, ...]


@contextmanager
def load_training_data(
    reading: ResolvedLayout,
    *,
    engine: Engine,
    settings: Settings,
    requirements: DataRequirements,
    progress: Progress,
    check_size: Callable[[int], None] = lambda entry_count: None,
    catalogue: Catalogue | None = None,
    day_starts: tuple[float, ...] | None = None,
) -> Iterator[TrainingData]:
    """Prepare a table for fitting. Its storage on Spark is freed when the `with` block ends.

    `check_size` may refuse the number of encoded entries before any are grouped.
    """
    if engine not in get_args(Engine):
        raise ConfigError(
            f"unknown engine {engine!r}; {format_suggestion(engine, get_args(Engine))}"
        )
    is_on_spark = not isinstance(reading.table, LocalFrame)
    if engine == "spark" and not is_on_spark:
        raise ConfigError('engine="spark" needs a Spark DataFrame: use spark.createDataFrame(df)')
    retain_freed_memory()
    items = None if catalogue is None else _read_catalogue(catalogue, reading.layout, settings)
    with ExitStack() as stack:
        with progress.track_step("reading", slow=is_on_spark):
            resources = open_resources(reading.table, settings, engine != "spark", stack)
            loader = _Loader(resources, engine, settings, requirements, progress, day_starts)
            read = _read_events if isinstance(reading.layout, Events) else _read_rows
            source = read(loader, reading)
            source.summary.row_counts.validate_rows()
            check_size(source.summary.row_counts.entry_count)
        with progress.track_step("indexing"):
            data = _build_training_data(loader, source, items)
        yield data


def resolve_layout(data: Any, layout: Layout | None) -> ResolvedLayout:
    """Return the table as an engine takes it, and how it is read. By default its columns decide."""
    if not isinstance(layout, Layout | None):
        raise ConfigError(f"layout must be a layout such as Pairs(), not {layout!r}")
    return resolve_table(wrap_table(data), layout)


def is_spark(data: object) -> bool:
    return any(kind.__module__.startswith("pyspark.sql.") for kind in type(data).__mro__)


def wrap_table(data: Any) -> Any:
    if not is_spark(data):
        return LocalFrame(to_local_table(data))
    from coarsenrank.inputs.spark_frames import SparkFrame

    return SparkFrame(data)


def open_resources(table: Any, settings: Settings, can_collect: bool, stack: ExitStack) -> Any:
    """Return the `SparkResources` of a fit, or None for a table in memory."""
    if isinstance(table, LocalFrame):
        return None
    from coarsenrank.execution.spark_resources import SparkResources

    return stack.enter_context(SparkResources(table.data.sparkSession, settings, can_collect))


def open_event_source(
    table: Any, layout: Events, resources: Any, progress: Progress
) -> EventSource:
    if resources is None:
        return LocalEventSource(table, layout, progress)
    from coarsenrank.preprocessing.events.spark_source import SparkEventSource

    return SparkEventSource(resources, table.data, layout, progress)


def collect_catalogue(catalogue: Catalogue, max_items: int) -> Catalogue:
    """Return it with the columns that it uses in this process, if they were on Spark."""
    if not is_spark(catalogue.data):
        return catalogue
    from coarsenrank.execution.transfer import to_arrow

    table = wrap_table(catalogue.data)
    selected = table.data.select(
        *map(quote_identifier, catalogue.resolve(table.columns).get_column_names())
    )
    if len(rows := to_arrow(selected.limit(max_items + 1))) > max_items:
        raise DataError(
            f"the catalogue has more than {max_items:,} rows; filter it, or raise "
            "settings.max_items and the driver's memory"
        )
    return replace(catalogue, data=rows)


def _read_catalogue(catalogue: Catalogue, layout: Layout, settings: Settings) -> CatalogueItems:
    if not isinstance(catalogue, Catalogue):
        raise ConfigError(f"catalogue must be a Catalogue(table), not {type(catalogue).__name__}")
    if catalogue.date is not None and layout.time is None:
        raise ConfigError("catalogue.date gives the items' ages, which need layout.time")
    return collect_catalogue(catalogue, settings.max_items).read()


def _remove_controls(layout: LayoutT) -> LayoutT:
    return replace(layout, controls=None, features=None, categories=None, position_by=None)


def _read_rows(loader: _Loader, reading: ResolvedLayout) -> _ScannedLog:
    table, layout, requirements = reading.table, reading.layout, loader.requirements
    assert isinstance(layout, RowLayout)
    # A long layout reads the user in any case, to detect list ids that users share.
    if not requirements.users and not isinstance(layout, LongLayout):
        layout = replace(layout, user=None)
    layout = layout if requirements.times or loader.day_starts else replace(layout, time=None)
    options = loader.build_options(layout if requirements.controls else _remove_controls(layout))
    log = loader.encode_rows(table, options)
    summary = loader.summarize_log(log)
    validate_layout(reading, summary.row_counts)
    if getattr(log.layout, "unranked", None) == "last" and summary.row_counts.list_count:
        # Only a first reading can tell which items each segment has.
        candidates = _find_candidate_items(log, summary.row_counts, loader.settings)
        log = loader.encode_rows(table, options._replace(candidate_items=candidates))
        summary = loader.summarize_log(log)
    layout = log.layout
    if loader.resources is None:
        find_user_ids = partial(local_source.find_user_ids, table, layout)
    else:
        from coarsenrank.preprocessing import spark_source

        find_user_ids = partial(spark_source.find_user_ids, table.data, layout)
    unread = [] if layout.user else list(reading.layout.get_column_names("user"))
    outcomes = tuple(map(str, layout.outcomes[::-1])) if isinstance(layout, Impressions) else ()
    reading = replace(reading, layout=replace(layout, time=reading.layout.time), unread=unread)
    return _ScannedLog(log, summary, reading, find_user_ids, outcomes)


def _read_events(loader: _Loader, reading: ResolvedLayout) -> _ScannedLog:
    requirements = loader.requirements
    assert isinstance(reading.layout, Events)
    if requirements.values:
        raise ConfigError("the events layout reads no scores")
    layout = reading.layout if requirements.controls else _remove_controls(reading.layout)
    source = open_event_source(reading.table, layout, loader.resources, loader.progress)
    options = loader.build_options(Impressions(time="time"))
    joined = join_events(source, layout, partial(encode_matches, options=options))
    rows, counts = replace(joined.row_layout, time=options.layout.time), joined.row_counts
    counts.validate_rows()
    log = loader.partition_batches(joined.elements, rows)
    summary = loader.summarize_log(log)._replace(row_counts=counts)
    reading = joined.update_reading(reading)
    return _ScannedLog(log, summary, reading, source.find_user_ids, joined.outcomes)


def _find_candidate_items(log: _EncodedLog, row_counts: RowCounts, settings: Settings) -> pa.Table:
    pairs = log.batches.aggregate(partial(LabelSet.from_pairs, max_size=settings.max_items))
    candidates = pairs.build_index().labels
    log.batches.release()
    length, list_count = count_largest_segment(candidates), row_counts.list_count
    if length > settings.max_list_length or length * list_count > MAX_COMPLETED_ENTRIES:
        raise DataError(
            f"placing unranked items last would make {list_count:,} lists of up to {length:,} "
            "items, which is too many; set layout.unranked=ignored, or layout.segment"
        )
    return candidates


def _build_training_data(
    loader: _Loader, source: _ScannedLog, catalogue: CatalogueItems | None
) -> TrainingData:
    log, summary, reading = source.log, source.summary, source.reading
    requirements, encoded = loader.requirements, log.batches
    check_outcome_leakage(summary.controls)
    if cleaner := OutlierCleaner.from_summary(summary):
        log = log._replace(batches=encoded.map(cleaner.clean_batch))
        summary = loader.summarize_log(log)._replace(row_counts=summary.row_counts)
    items, counts, layout = summary.items.build_index(), summary.row_counts, log.layout
    matched = None if catalogue is None else catalogue.match_items(items.labels["item"])
    warnings, covariates = [*reading.warnings, *(matched.iter_warnings() if matched else ())], None
    warnings += cleaner.list_warnings(counts.list_count) if cleaner else []
    if columns := summary.controls:
        features = tuple(layout.get_covariate_columns("features"))
        columns = tuple(
            replace(column, pair_values=None)
            if requirements.as_logged or column.name in features
            else column
            for column in columns
        )
        covariates = CovariateEncoder(columns, layout.position_by is not None, features)
        warnings += covariates.list_warnings()
    dates = matched.get_dates() if matched else None
    ages = AgeBinner.from_traffic(summary.traffic, items.first_seen_times, dates)  # type: ignore[arg-type]
    binner = None if requirements.as_logged else ages
    groups = build_groups(
        log.batches, log.is_partitioned, log.partitioner, summary, items, covariates, binner
    )
    if groups.local is None:
        encoded.release()
    segment_count = 1.0 if summary.segments is None else summary.segments.estimate_count()
    return TrainingData(
        groups=groups,
        partitioner=log.partitioner,
        item_labels=items.labels["item"].combine_chunks(),
        row_counts=counts,
        observations=summary.observations,
        has_segments=segment_count > 1,
        max_pair_count=segment_count * items.keys.size,
        positions=summary.positions,
        traffic=summary.traffic,
        covariates=covariates,
        ages=ages,
        catalogue=matched,
        settings=loader.settings,
        reading=replace(reading, warnings=warnings),
        engine="local" if isinstance(log.batches, LocalCollection) else "spark",
        find_user_ids=source.find_user_ids,
        is_click_log=isinstance(layout, Impressions | Choices),
        value_names=requirements.values,
        outcomes=source.outcomes if requirements.funnel and len(source.outcomes) > 1 else (),
        sides=(layout.left, layout.right) if isinstance(layout, Votes) else (),
    )
