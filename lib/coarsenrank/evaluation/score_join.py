"""A shuffle join of distributed scores with the segment groups of a test log."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.values import encode_ids, hash_labels
from coarsenrank.numerics.arrays import group_indices
from coarsenrank.preprocessing.partitioning import BUCKET_ENTRIES, SHARED, SegmentPartitioner
from coarsenrank.preprocessing.runs import combine_batches
from coarsenrank.preprocessing.segment_groups import GroupCollection, SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.results.distributed_scores import CONTRIBUTION_PREFIX, split_score_table
from coarsenrank.results.fit_result import FitResult

R = TypeVar("R")
GroupMeasure = Callable[[list[FitResult], SegmentGroup], R]


def map_with_rankings(
    data: TrainingData, rankings: Sequence[FitResult], measure: GroupMeasure[R]
) -> GroupCollection[R]:
    """Map `measure` over the groups. Each call gets in-memory rankings that cover its segments."""
    tables = {
        index: table
        for index, ranking in enumerate(rankings)
        if (table := ranking.distributed_scores)
    }
    if not tables:
        return data.groups.map(partial(measure, list(rankings)))
    from coarsenrank.execution.transfer import build_arrow_schema, to_arrow  # imports pyspark

    # A template is a ranking without its distributed scores, so that it can be sent to executors.
    frames, templates, empty_tables = {}, list(rankings), {}
    for index, table in tables.items():
        frames[index] = table.frame.drop(
            *(name for name in table.frame.columns if name.startswith(CONTRIBUTION_PREFIX))
        )
        templates[index] = replace(rankings[index], table=pd.DataFrame(), accounts=None)
        empty_tables[index] = build_arrow_schema(frames[index].schema).empty_table()
    measure_bucket = partial(_measure_bucket, templates, empty_tables, measure)
    local: Any = data.groups.local
    shared_result = None
    if (shared := data.groups.shared) is not None:
        labels = pa.table({"segment": shared.pairs.segment_labels})
        shared_scores = [
            (index, to_arrow(_select_segments(frame, labels))) for index, frame in frames.items()
        ]
        [shared_result] = measure_bucket([shared, *shared_scores])
    if local is not None:
        keyed_scores = [
            local.read_frame(frame, partial(_partition_scores, data.partitioner, index))
            for index, frame in frames.items()
        ]
        keyed_groups = local.map(partial(_assign_bucket, data.partitioner))
        local = keyed_groups.shuffle(measure_bucket, data.partitioner.bucket_count, *keyed_scores)
    return GroupCollection(local, shared_result)


def _select_segments(frame: Any, labels: pa.Table) -> Any:
    from coarsenrank.execution.transfer import upload_table  # imports pyspark

    return frame.join(upload_table(frame.sparkSession, labels).hint("broadcast"), "segment", "semi")


def _assign_bucket(
    partitioner: SegmentPartitioner, group: SegmentGroup
) -> tuple[int, SegmentGroup]:
    """All segments of a local group share a bucket, so the first one determines it."""
    assert group.pairs.segment_labels is not None
    return int(partitioner.get_buckets(hash_labels(group.pairs.segment_labels[:1]))[0]), group


def _partition_scores(
    partitioner: SegmentPartitioner, ranking_index: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
    """Yield (bucket, (ranking_index, scores)), skipping the shared group's segments."""
    for table in combine_batches(batches, BUCKET_ENTRIES // 4):
        codes, labels = encode_ids([table["segment"]], "the segment")
        buckets = partitioner.get_buckets(hash_labels(labels))[codes].astype(np.intp)
        for offset, indices in group_indices(buckets - SHARED):
            if offset:
                yield offset + SHARED, (ranking_index, table.take(indices))


def _measure_bucket(
    templates: list[FitResult],
    empty_tables: dict[int, pa.Table],
    measure: GroupMeasure[R],
    records: list[Any],
) -> Iterator[R]:
    """`records` mixes the bucket's groups with tuples (ranking index, scores)."""
    groups = [record for record in records if isinstance(record, SegmentGroup)]
    rankings = list(templates)
    for index, empty_table in empty_tables.items():
        tables = [
            record[1] for record in records if isinstance(record, tuple) and record[0] == index
        ]
        table = pa.concat_tables(tables) if tables else empty_table
        rankings[index] = templates[index].replace_tables(split_score_table(table), is_subset=True)
    return map(partial(measure, rankings), groups)
