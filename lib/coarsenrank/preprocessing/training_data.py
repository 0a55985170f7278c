"""What every model is given, and how it is built from the encoded batches."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.execution.collection import PartitionedCollection
from coarsenrank.inputs.catalogue import MatchedCatalogue
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.covariates import CovariateEncoder
from coarsenrank.preprocessing.encoding import EncodedBatch, RowCounts
from coarsenrank.preprocessing.index import LabelIndex
from coarsenrank.preprocessing.local_groups import LocalGroupBuilder
from coarsenrank.preprocessing.log_summary import LogSummary, PositionCounts
from coarsenrank.preprocessing.partitioning import SegmentPartitioner
from coarsenrank.preprocessing.segment_groups import GroupCollection, PairIndex, SegmentGroup
from coarsenrank.preprocessing.shared_group import SharedGroupBuilder
from coarsenrank.preprocessing.statistics import DesignCounts
from coarsenrank.preprocessing.times import AgeBinner, TrafficHistogram
from coarsenrank.settings import Settings

NOMINAL_LIST_LENGTH = 10


class DataRequirements(NamedTuple):
    """What a model needs beyond the preferences.

    Attributes:
        as_logged: the lists keep their times and every control, to score a ranking on them.
        controls: also `position_by`.
        shared_segments: the driver must hold every score.
        values: each names the columns of one logged number.
    """

    users: bool = False
    times: bool = False
    as_logged: bool = False
    controls: bool = False
    attributes: bool = False
    funnel: bool = False
    shared_segments: bool = False
    values: tuple[tuple[str, ...], ...] = ()

    def __or__(self, other: DataRequirements) -> DataRequirements:
        values = tuple(dict.fromkeys(self.values + other.values))
        return DataRequirements._make([*map(operator.or_, self[:-1], other[:-1]), values])


@dataclass(frozen=True)
class TrainingData:
    """A log as groups of segments, with what the driver knows about it.

    Attributes:
        item_labels: all distinct items, sorted.
        observations: the weight of the lists with a preference: the paper's N.
        has_segments: whether there is more than one.
        max_pair_count: an upper bound that is known without a pass.
        engine: where the passes run.
        find_user_ids: turns some users' keys back into ids, by reading the user column again.
        is_click_log: whether items were chosen or ignored, rather than ranked.
        value_names: the columns behind each of `ListBatch.values`.
        outcomes: the names of a funnel's outcomes, weakest first; empty without a funnel.
        sides: the names of the columns of votes, if the batches have a `side`.
        warm_start: earlier scores of the shared group's pairs, NaN for new ones.
    """

    groups: GroupCollection[SegmentGroup]
    partitioner: SegmentPartitioner
    item_labels: pa.Array
    row_counts: RowCounts
    observations: float
    has_segments: bool
    max_pair_count: float
    positions: PositionCounts
    traffic: TrafficHistogram | None
    covariates: CovariateEncoder | None
    ages: AgeBinner | None
    catalogue: MatchedCatalogue | None
    settings: Settings
    reading: ResolvedLayout
    engine: str
    find_user_ids: Callable[[Ints], Any]
    is_click_log: bool
    value_names: tuple[tuple[str, ...], ...]
    outcomes: tuple[str, ...]
    sides: tuple[str, ...]
    warm_start: Floats | None = None

    @property
    def has_users(self) -> bool:
        return self.row_counts.user_list_count > 0

    @property
    def nominal_entry_count(self) -> int:
        """A measure of a pass's cost that, unlike the merged entries, no partitioning changes."""
        counts = self.row_counts
        return counts.preference_count * min(counts.max_length, NOMINAL_LIST_LENGTH)

    @property
    def shared_group(self) -> SegmentGroup:
        """The only group, for a model whose requirements have `shared_segments`."""
        assert self.groups.local is None
        assert self.groups.shared is not None
        return self.groups.shared

    @cached_property
    def design_counts(self) -> DesignCounts:
        """Summed over all segments. It takes a pass over the local groups."""
        counts = self.groups.aggregate(_sum_design_counts)
        assert counts is not None
        return counts

    def persist(self) -> TrainingData:
        """Store the local groups, for a model that reads them more than once."""
        return self.with_groups(self.groups.persist())

    def with_groups(self, groups: GroupCollection[SegmentGroup]) -> TrainingData:
        """Unlike `replace`, it keeps `design_counts`."""
        data = replace(self, groups=groups)
        vars(data).update(vars(self) | {"groups": groups})
        return data


def build_groups(
    encoded: PartitionedCollection[EncodedBatch],
    is_partitioned: bool,
    partitioner: SegmentPartitioner,
    summary: LogSummary,
    items: LabelIndex,
    covariates: CovariateEncoder | None,
    ages: AgeBinner | None,
) -> GroupCollection[SegmentGroup]:
    """`is_partitioned` says that each encoded batch of local segments is one whole bucket."""
    local = shared = None
    if partitioner.bucket_count:
        user_list_count = summary.row_counts.user_list_count
        builder = LocalGroupBuilder(
            partitioner, items.build_lookup(), items.keys, covariates, ages, user_list_count
        )
        local = builder.build_groups(encoded, is_partitioned)
    index = items if summary.shared_pairs is None else summary.shared_pairs.build_index()
    if partitioner.shared_entry_count and index.keys.size:
        pairs = _index_shared_pairs(index, items)
        ages = ages and replace(ages, origins=ages.origins[pairs.items])
        shared_builder = SharedGroupBuilder(partitioner, index.build_lookup(), covariates, ages)
        shared = shared_builder.build_group(encoded, pairs, summary)
    return GroupCollection(local, shared)


def _index_shared_pairs(index: LabelIndex, items: LabelIndex) -> PairIndex:
    segments, labels = np.zeros(index.keys.size, np.uint8), None
    indices = np.arange(index.keys.size, dtype=np.int32)
    if "segment" in index.labels.column_names:
        encoded = index.labels["segment"].combine_chunks().dictionary_encode()
        segments, labels = encoded.indices.to_numpy(), encoded.dictionary
        indices = pc.index_in(index.labels["item"], items.labels["item"]).to_numpy()
    return PairIndex(
        segments, indices, index.keys.astype(np.uint32), labels, index.first_seen_times
    )


def _sum_design_counts(group: SegmentGroup) -> DesignCounts | None:
    counts = group.design_counts
    if counts is None or counts.user_moments is None:
        return counts
    return counts._replace(user_moments=counts.user_moments.sum(axis=1, keepdims=True))
