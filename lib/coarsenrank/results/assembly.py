"""Builds a `Ranking` from a model's estimate, in the fit's last pass over the local groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.execution.collection import LocalCollection, map_in_threads
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.mappings import describe_dataclass
from coarsenrank.models.base import Estimate, Model
from coarsenrank.models.mixed_model.users.reporting import build_user_table
from coarsenrank.numerics.accumulators import First
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.segment_groups import GroupCollection
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.results.cold_start import build_cold_start_tables, score_new_items
from coarsenrank.results.distributed_scores import DistributedScores, split_sorted_table
from coarsenrank.results.fit_result import ColdStartTables, Summary
from coarsenrank.results.input_summary import describe_reading, list_warnings
from coarsenrank.results.ranked_groups import GroupSummary, RankedGroup, TableExpander, rank_group
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.tables import build_effects_table

# A smaller ranking is collected at once, so it holds nothing on Spark and outlives the session.
MAX_COLLECTED_ROWS = 200_000


class RankedLog(NamedTuple):
    """All segment groups, ranked and persisted.

    Attributes:
        cold_start_sums: each column of `ColdStartTables.segments`, summed over segments.
        template: a group without rows, from which the wide table's schema is derived.
    """

    groups: GroupCollection[RankedGroup]
    expander: TableExpander
    cold_start: ColdStartTables | None
    summary: GroupSummary
    cold_start_sums: Floats
    template: RankedGroup


def rank_groups(data: TrainingData, estimate: Estimate) -> RankedLog:
    cold_start, scored = build_cold_start_tables(data, estimate), estimate.groups
    catalogue_rows, new_items = score_new_items(data, estimate, cold_start, scored.shared) or (
        np.arange(0),
        None,
    )
    groups = scored.map(lambda group: rank_group(group, new_items)).persist()
    summary, sums, template = groups.aggregate(_sum_group)
    return RankedLog(
        groups, _build_expander(data, catalogue_rows), cold_start, summary, sums, template.value
    )


def build_ranking(
    data: TrainingData, model: Model, estimate: Estimate, ranked: RankedLog, progress: Progress
) -> Ranking:
    counts, cold_start = ranked.summary, ranked.cold_start
    table: Any
    max_rows = data.settings.max_items
    if data.engine == "spark" and ranked.groups.local is not None:
        max_rows = min(max_rows, MAX_COLLECTED_ROWS)
    if counts.pair_count <= max_rows or isinstance(data.reading.table, LocalFrame):
        table, contributions, segments = split_sorted_table(_collect_wide_table(ranked))
    else:
        table, contributions = _build_distributed_scores(data, ranked), None
        means = ranked.cold_start_sums[:, None] / counts.segment_count
        segments = pd.DataFrame(
            {"segment": None, **dict(zip(ranked.template.segments, means, strict=True))}, [0]
        )
    summary = Summary(
        converged=bool(estimate.converged),
        passes=progress.passes,
        observations=data.observations,
        rows_read=data.row_counts.rows_read,
        rows_used=data.row_counts.rows_used,
        dropped=dict(sorted(data.row_counts.dropped.items())),
        item_count=counts.pair_count,
        segment_count=counts.segment_count,
        component_count=counts.component_count,
        engine=data.engine,
        layout=describe_dataclass(data.reading.layout),
        reading=describe_reading(data),
        model=describe_dataclass(model),
        alpha=estimate.alpha,
        details=estimate.details,
        trace=list(estimate.trace),
        timings=dict(progress.timings),
        cautions=list(_list_warnings(data, estimate, counts)),
    )
    return Ranking(
        table=table,
        effects=build_effects_table(estimate.effects),
        summary=summary,
        cold_start=cold_start and replace(cold_start, segments=segments),
        accounts=_build_accounts_table(data, estimate),
        coefficients=estimate.coefficients,
        contributions=contributions,
    )


def _sum_group(ranked: RankedGroup) -> tuple[GroupSummary, Floats, First]:
    sums = np.array([values.sum() for values in ranked.segments.values()])
    return ranked.summary, sums, First(ranked.drop_rows())


def _build_expander(data: TrainingData, new_rows: Ints) -> TableExpander:
    """`new_rows` are the catalogue rows of the items that were added to the ranking."""
    if (catalogue := data.catalogue) is None:
        return TableExpander(data.item_labels, None)
    labels = pa.concat_arrays([data.item_labels, catalogue.items.ids.take(new_rows)])
    rows, titles = np.append(catalogue.rows, new_rows), catalogue.items.titles
    return TableExpander(
        labels, None if titles is None else titles.take(pa.array(rows, mask=rows < 0))
    )


def _collect_wide_table(ranked: RankedLog) -> pa.Table:
    """Return the wide table, sorted by segment, rank and item, and release the groups."""
    local, shared = ranked.groups.local, ranked.groups.shared
    groups = [*(local.collect() if local else []), *([shared] if shared else [])]
    ranked.groups.release()
    table = pa.concat_tables(map_in_threads(ranked.expander.expand_group, groups))
    if local is None:
        return table
    # Each segment's rows are adjacent and sorted, so only the segments need sorting.
    sizes = np.concatenate([np.bincount(group.rows["segment"]) for group in groups])
    labels = pa.concat_arrays([group.segment_labels for group in groups])
    order, ends = pc.sort_indices(labels).to_numpy(), np.cumsum(sizes)
    rows = np.repeat(ends[order] - np.cumsum(sizes[order]), sizes[order]) + np.arange(ends[-1])
    return table.take(rows)


def _build_distributed_scores(data: TrainingData, ranked: RankedLog) -> DistributedScores:
    from coarsenrank.execution.transfer import upload_table  # imports pyspark

    spark, shared = data.reading.table.data.sparkSession, ranked.groups.shared
    local: Any = ranked.groups.local
    row_count, max_rows = ranked.summary.pair_count, data.settings.max_items
    if local is None or isinstance(local, LocalCollection):
        return DistributedScores(
            upload_table(spark, _collect_wide_table(ranked)), row_count, max_rows
        )
    expand_group = ranked.expander.expand_group
    frame = local.map(expand_group).to_dataframe(expand_group(ranked.template).schema)
    if shared is not None:
        frame = frame.union(upload_table(spark, expand_group(shared)))
    return DistributedScores(
        frame, row_count, max_rows, local.resources.detach_storage(local.storage)
    )


def _list_warnings(data: TrainingData, estimate: Estimate, counts: GroupSummary) -> Iterator[str]:
    if not estimate.converged:
        yield (
            "The fit did not converge, so these scores are not final. Raise settings.max_passes "
            f"(now {data.settings.max_passes:,}) or settings.tolerance."
        )
    if counts.disconnected_count:
        location = (
            f" in {counts.disconnected_count:,} of the segments" if counts.segment_count > 1 else ""
        )
        yield (
            f"Some items{location} never met the others: the comparison graph is disconnected. "
            "Compare scores only within one component."
        )
    yield from list_warnings(data, counts)
    yield from estimate.warnings


def _build_accounts_table(data: TrainingData, estimate: Estimate) -> pd.DataFrame | None:
    if not data.settings.accounts:
        return None
    table = build_user_table([]) if estimate.accounts is None else estimate.accounts
    return table.assign(user=data.find_user_ids(table["user"].to_numpy())).reset_index(drop=True)
