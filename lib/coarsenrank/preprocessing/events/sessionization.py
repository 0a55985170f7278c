"""Events on either engine: encoded where they lie, shuffled once by visitor, and matched."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from coarsenrank.errors import DataError
from coarsenrank.execution.collection import PartitionedCollection, count_partitions
from coarsenrank.inputs.events.blocks import EventBlock, concatenate_blocks
from coarsenrank.inputs.events.diagnostics import ItemCoverage, iter_event_warnings
from coarsenrank.inputs.events.funnel import Funnel, build_missing_event_error, find_funnel
from coarsenrank.inputs.events.matching import MatchedEvents, build_impression_layout, match_events
from coarsenrank.inputs.events.visitors import VisitorStatistics, partition_by_visitor
from coarsenrank.inputs.layouts import Impressions
from coarsenrank.inputs.layouts.columns import is_optional, make_default
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing import encoding
from coarsenrank.preprocessing.encoding import EncodedBatch, EncodingOptions, RowCounts

# If a greater share of the views hold a single item, they are views of products and not of lists.
MAX_SINGLE_ITEM_SHARE = 0.8


class EventSource(Protocol):
    """What differs between the engines: selecting columns, and hashing ids to keys."""

    def count_names(self) -> dict[str | None, int]: ...

    def encode_events(
        self, funnel: Funnel
    ) -> tuple[PartitionedCollection[EventBlock], VisitorStatistics]: ...

    def find_user_ids(self, keys: Ints) -> Any: ...


@dataclass(frozen=True)
class JoinedEvents:
    """Impressions, the layout that reads them, and the events' resolved layout."""

    elements: PartitionedCollection
    row_counts: RowCounts
    row_layout: Impressions
    layout: Events
    outcomes: tuple[str, ...]
    funnel: Funnel
    coverage: ItemCoverage

    def update_reading(self, reading: ResolvedLayout) -> ResolvedLayout:
        """Add the options and the warnings that follow from the scan of the events."""
        warnings = [
            *reading.warnings,
            *self.coverage.iter_warnings(self.funnel.levels),
            *iter_event_warnings(self.layout, self.funnel, self.row_counts, reading.ignored),
        ]
        layout = replace(self.layout, position=self.layout.position or None)
        return replace(reading, layout=layout, warnings=warnings)


def join_events(
    source: EventSource,
    layout: Events,
    convert: Callable[[MatchedEvents, Impressions], Iterable[Any]],
) -> JoinedEvents:
    """`convert` turns each bucket's impressions into the elements that are stored."""
    if not (counts := source.count_names()):
        raise DataError("the input has no rows")
    funnel = find_funnel(layout, counts, by_session=False)
    result = _match_events(source, layout, funnel, convert)
    has_product_views = _has_product_views(
        result.row_counts, funnel.by_session or funnel.with_shown
    )
    if layout.lists is None and not funnel.by_session and has_product_views:
        result.elements.release()
        funnel = find_funnel(layout, counts, by_session=True)
        result = _match_events(source, layout, funnel, convert)
    elif layout.lists is None and funnel.by_session and not has_product_views:
        raise build_missing_event_error(layout, layout.get_level_names()[0], counts)
    others = +Counter(other_event=sum(counts[name] for name in counts if name not in funnel.kinds))
    return replace(result, row_counts=result.row_counts + RowCounts(others.total(), dropped=others))


def encode_matches(
    matched: MatchedEvents, layout: Impressions, options: EncodingOptions
) -> Iterator[EncodedBatch]:
    """The first batch carries the counts of the events that are in none."""
    options = options._replace(layout=replace(layout, time=options.layout.time and "time"))
    batches = encoding.encode_rows(matched.table.to_batches(), options)
    first = next(batches, None) or encoding.encode_table(matched.table, options)
    yield replace(first, row_counts=first.row_counts + _get_row_counts(matched))
    yield from batches


def _match_events(
    source: EventSource, layout: Events, funnel: Funnel, convert: Callable
) -> JoinedEvents:
    blocks, statistics = source.encode_events(funnel)
    if is_optional(layout.weight) and not statistics.is_weighted:
        layout = replace(layout, weight=None)
    if layout.has_default_segment and not statistics.is_segmented:
        layout = replace(layout, segment=None)
    count = count_partitions(statistics.entry_count, blocks.worker_count, encoding.BATCH_ENTRIES)
    is_unique = statistics.users >= 0
    anonymous_ids, users = statistics.anonymous_ids[is_unique], statistics.users[is_unique]
    messages = blocks.flat_map(
        partial(partition_by_visitor, anonymous_ids=anonymous_ids, users=users, bucket_count=count)
    )
    gather = partial(_gather_events, layout, funnel, statistics.first_position, convert)
    elements = messages.shuffle(gather, count).persist()
    row_counts = elements.aggregate(_get_row_counts) or RowCounts()
    blocks.release()
    invalid_count = statistics.dropped.total()
    entry_counts = Counter(entries=statistics.entry_count + invalid_count)
    row_counts += RowCounts(
        invalid_count, dropped=statistics.dropped, diagnostic_counts=entry_counts
    )
    # The ranking is by the strongest level that some impression reached.
    outcomes = funnel.levels
    while outcomes and not row_counts.diagnostic_counts[f"level {outcomes[-1]}"]:
        outcomes = outcomes[:-1]
    lists: Any = layout.lists or make_default("sessions" if funnel.by_session else "views")
    row_layout = build_impression_layout(layout, funnel)
    layout = replace(layout, lists=lists)
    return JoinedEvents(
        elements, row_counts, row_layout, layout, outcomes, funnel, statistics.coverage
    )


def _gather_events(
    layout: Events, funnel: Funnel, first_position: int, convert: Callable, blocks: list[EventBlock]
) -> Iterable[Any]:
    matched = match_events(concatenate_blocks(blocks), layout, funnel, first_position)
    return convert(matched, build_impression_layout(layout, funnel))


def _get_row_counts(element: EncodedBatch | MatchedEvents) -> RowCounts:
    if isinstance(element, EncodedBatch):
        return element.row_counts
    return RowCounts(
        element.dropped.total(),
        dropped=element.dropped,
        diagnostic_counts=element.diagnostic_counts,
    )


def _has_product_views(row_counts: RowCounts, default: bool) -> bool:
    views = row_counts.diagnostic_counts["views"]
    return (
        row_counts.diagnostic_counts["single_item_views"] > MAX_SINGLE_ITEM_SHARE * views
        if views
        else default
    )
