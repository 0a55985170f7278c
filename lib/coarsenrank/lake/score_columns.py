"""The columns of the `scores` table, and their mapping to and from a ranking's wide table."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.results.distributed_scores import COLD_START_PREFIX, CONTRIBUTION_PREFIX
from coarsenrank.results.fit_result import COVARIATE_PREFIX

SCORE_COLUMNS = {
    "rank": T.LongType(),
    "previous_rank": T.LongType(),
    "score": T.DoubleType(),
    "strength": T.DoubleType(),
    "score_low": T.DoubleType(),
    "score_high": T.DoubleType(),
    "rank_low": T.LongType(),
    "rank_high": T.LongType(),
    "wins": T.DoubleType(),
    "appearances": T.DoubleType(),
    "component": T.LongType(),
    "status": T.StringType(),
}
# A table written by release 0.1.0 lacks these columns until its next snapshot.
ADDED_SCORE_COLUMNS: dict[str, T.DataType] = {
    **dict.fromkeys(("shown", "mean_position", "discounted", "click_score"), T.DoubleType()),
    "title": T.StringType(),
    "conversions": T.DoubleType(),
}
# Null unless the ranking has a funnel, or a catalogue with titles.
OPTIONAL_SCORE_COLUMNS = ("click_score", "conversions", "title")
# One array, so that rankings with different parts share a schema. The run's fit has their names.
PARTS_COLUMN = "score_parts"
PART_PREFIXES = CONTRIBUTION_PREFIX, COLD_START_PREFIX + COVARIATE_PREFIX
# Maps a column of the wide table to its stored name.
COLD_START_COLUMNS = {
    COLD_START_PREFIX + name: f"unseen_{name}"
    for name in ("score", "funnel", "usual_place", "click_log_odds")
}
INTERNAL_COLUMNS = (PARTS_COLUMN, *COLD_START_COLUMNS.values())


def encode_score_columns(wide: DataFrame) -> DataFrame:
    """Convert the wide table to the stored columns from `segment` on. Missing ones are null."""
    names = wide.columns
    types = SCORE_COLUMNS | ADDED_SCORE_COLUMNS | dict.fromkeys(COLD_START_COLUMNS, T.DoubleType())
    values = [
        (F.col(quote_identifier(name)) if name in names else F.lit(None))
        .cast(data_type.simpleString())
        .alias(COLD_START_COLUMNS.get(name, name))
        for name, data_type in types.items()
    ]
    parts = [quote_identifier(name) for name in names if name.startswith(PART_PREFIXES)]
    array = (F.array(*parts) if parts else F.lit(None)).cast("array<float>")
    return wide.select("segment", "item", *values, array.alias(PARTS_COLUMN))


def decode_score_columns(stored: DataFrame, columns: Sequence[str]) -> DataFrame:
    """Convert stored rows to the wide table. `columns` must list the parts in stored order."""
    parts = [name for name in columns if name.startswith(PART_PREFIXES)]
    sources = {name: F.col(PARTS_COLUMN)[index] for index, name in enumerate(parts)}
    sources |= {name: F.col(COLD_START_COLUMNS.get(name, name)) for name in {*columns} - {*parts}}
    return stored.select(*(sources[name].alias(name) for name in columns))


def add_missing_columns(rows: DataFrame) -> DataFrame:
    """Add the ADDED_SCORE_COLUMNS that an old table lacks, as nulls."""
    missing = {
        name: data_type
        for name, data_type in ADDED_SCORE_COLUMNS.items()
        if name not in rows.columns
    }
    nulls = (
        F.lit(None).cast(data_type.simpleString()).alias(name)
        for name, data_type in missing.items()
    )
    return rows.select("*", *nulls)
