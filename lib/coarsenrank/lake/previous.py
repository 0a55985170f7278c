"""The last snapshot before a run's date: the source of the warm start and previous ranks."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.execution.transfer import to_pandas
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.lake import snapshots
from coarsenrank.lake.ids import IdTypes
from coarsenrank.lake.sections import Output
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.spark_scores import join_on_pairs, upload_scores


@dataclass(frozen=True)
class PreviousSnapshot:
    """`scores` has segment, item, rank and score, which is the click score if there is one."""

    as_of: datetime.date
    scores: DataFrame


def read_previous_snapshot(
    spark: SparkSession, output: Output, name: str, as_of: datetime.date, types: IdTypes
) -> PreviousSnapshot | None:
    """Read the last snapshot strictly before `as_of`, so that a rerun gives the same result."""
    if snapshots.read_scores(spark, output, types) is None:
        return None
    if (day := snapshots.find_previous_date(spark, output, name, as_of)) is None:
        return None
    # Pinned, so that the warm start, the gate and the ranks agree even if that date is rerun.
    table = snapshots.read_pinned_table(spark, output)
    segment_type = types.segment or T.StringType()
    segment = F.expr(f"try_cast(segment AS {segment_type.simpleString()})").alias("segment")
    initial_score = F.coalesce(
        *(name for name in ("click_score", "score") if name in table.columns)
    )
    scores = (
        table.where((F.col("name") == name) & (F.col("as_of") == day))
        .select(segment, "item", "rank", initial_score.alias("score"))
        # A segmented ranking and an unsegmented one are not comparable.
        .where((F.col("segment").isNull() == (types.segment is None)) | types.is_segment_optional)
    )
    if scores.isEmpty():
        return None
    if types.segment not in (None, table.schema["segment"].dataType):
        scores = scores.dropDuplicates(KEY_COLUMNS)  # the cast can merge "7" and "07"
    return PreviousSnapshot(day, scores)


def add_previous_ranks(ranking: Ranking, previous: PreviousSnapshot | None) -> Ranking:
    """Add the column `previous_rank`, which is null for a new (segment, item) pair.

    Distributed scores are joined lazily. In-memory scores upload their ids and fetch the ranks.
    """
    if table := ranking.distributed_scores:
        frame, names = table.frame, table.frame.columns
        index = names.index("rank") + 1
        names = [*names[:index], "previous_rank", *names[index:]]
        if previous is None:
            frame = frame.withColumn("previous_rank", F.lit(None).cast("bigint"))
        else:
            frame = _join_previous_ranks(frame, previous)
        return replace(
            ranking, table=table.replace_frame(frame.select(*map(quote_identifier, names)))
        )
    ranking = ranking.collect()
    scores = ranking.scores.copy(deep=False)
    ranks = pd.Series(pd.NA, index=scores.index, dtype="Int64").array
    if previous is not None:
        types = {name: previous.scores.schema[name].dataType for name in KEY_COLUMNS}
        ids = upload_scores(
            previous.scores.sparkSession,
            scores[KEY_COLUMNS].assign(row_index=np.arange(len(scores))),
            types | {"row_index": T.LongType()},
        )
        joined = _join_previous_ranks(ids, previous).select("row_index", "previous_rank")
        matched = to_pandas(joined.dropna())
        ranks[matched["row_index"].to_numpy(int)] = matched["previous_rank"].to_numpy(int)
    scores.insert(scores.columns.get_loc("rank") + 1, "previous_rank", ranks)
    return replace(ranking, table=scores)


def _join_previous_ranks(scores: DataFrame, previous: PreviousSnapshot) -> DataFrame:
    previous_ranks = previous.scores.select(*KEY_COLUMNS, F.col("rank").alias("previous_rank"))
    return join_on_pairs(scores, previous_ranks)
