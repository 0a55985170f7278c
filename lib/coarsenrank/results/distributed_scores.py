"""Scores that stay on Spark, and the wide table that holds them.

The wide table has the columns of `Ranking.scores`, a `part:<name>` column for each additive
contribution to the score, and an `unseen:<name>` column for each value of
`ColdStartTables.segments`, repeated on every row of the segment.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts.columns import quote_identifier

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

CONTRIBUTION_PREFIX, COLD_START_PREFIX = "part:", "unseen:"
KEY_COLUMNS = ["segment", "item"]

# The scores, their contributions and `ColdStartTables.segments`.
ScoreTables = tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame | None]


class DistributedScores:
    """The wide table of a segmented ranking, as an unordered Spark DataFrame.

    Args:
        frame: the wide table.
        row_count: its number of rows, so that no operation has to count them.
        max_rows: the row limit of `collect`.
        release: frees the storage that `frame` reads. It is called at most once.
    """

    def __init__(
        self,
        frame: DataFrame,
        row_count: int,
        max_rows: int,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self.row_count, self.max_rows, self.spark = row_count, max_rows, frame.sparkSession
        self._frame = frame
        # Shared with derived tables, which read the same storage. Empty once that is released.
        self._pending_releases = [release]
        self._collected: ScoreTables | None = None

    @property
    def is_collected(self) -> bool:
        return self._collected is not None

    @property
    def is_released(self) -> bool:
        return not self._pending_releases

    @property
    def frame(self) -> DataFrame:
        if self.is_released:
            raise ConfigError(
                "the scores of this ranking were freed by unpersist(); fit it again, or read "
                "ranking.scores or write ranking.to_spark() before calling unpersist()"
            )
        return self._frame

    def select_scores(self) -> DataFrame:
        """Select the columns of `Ranking.scores`."""
        return self.frame.select(*map(quote_identifier, list_score_columns(self.frame.columns)))

    def replace_frame(self, frame: DataFrame) -> DistributedScores:
        """Return a copy with `frame`, which must be a row-for-row transformation of this one's."""
        derived = copy.copy(self)
        derived._frame, derived._collected = frame, None
        return derived

    def collect(self) -> ScoreTables:
        """Return `split_score_table` of all rows. The result is cached."""
        if self._collected is None:
            frame = self.frame
            if self.row_count > self.max_rows:
                raise DataError(
                    f"the ranking has {self.row_count:,} scores, more than settings.max_items = "
                    f"{self.max_rows:,}, so they stay on Spark; use ranking.to_spark(), or raise "
                    "settings.max_items and the driver's memory"
                )
            self._collected = _collect_score_table(frame)
        return self._collected

    def unpersist(self) -> None:
        if self._pending_releases:
            self._pending_releases.pop()()


def list_score_columns(columns: Iterable[str]) -> list[str]:
    """Return those `columns` of the wide table that are in `Ranking.scores`."""
    return [
        name for name in columns if not name.startswith((CONTRIBUTION_PREFIX, COLD_START_PREFIX))
    ]


def _collect_score_table(frame: DataFrame) -> ScoreTables:
    """Workers compress the rows, so that millions fit within `spark.driver.maxResultSize`."""
    from coarsenrank.execution.transfer import to_arrow  # imports pyspark

    # On Spark 3.5, mapInArrow cannot resolve a column whose name has a dot or a backtick.
    names = frame.columns
    table = to_arrow(frame.toDF(*(f"column_{index}" for index in range(len(names)))))
    return split_score_table(table.rename_columns(names))


def split_score_table(table: pa.Table) -> ScoreTables:
    """Split the wide table into the scores, their contributions and the cold-start segments.

    Rows are sorted by segment, rank and item. A table without value columns is None.
    """
    order = [(name, "ascending") for name in ("segment", "rank", "item")]
    return split_sorted_table(table.sort_by(order))


def split_sorted_table(table: pa.Table) -> ScoreTables:
    """Same as `split_score_table`, for a table that is already sorted."""
    scores = table.select(list_score_columns(table.column_names)).to_pandas()
    if "previous_rank" in scores:
        scores["previous_rank"] = scores["previous_rank"].astype("Int64")

    def select_prefixed(prefix: str, keys: list[str]) -> pd.DataFrame | None:
        values = {
            name.removeprefix(prefix): table[name].to_numpy()
            for name in table.column_names
            if name.startswith(prefix)
        }
        key_values = {name: scores[name] for name in keys}
        return pd.DataFrame(key_values | values, copy=False) if values else None

    if (segments := select_prefixed(COLD_START_PREFIX, ["segment"])) is not None:
        segments = segments.drop_duplicates("segment", ignore_index=True)
    return scores, select_prefixed(CONTRIBUTION_PREFIX, KEY_COLUMNS), segments


def join_score_tables(
    scores: pd.DataFrame, contributions: pd.DataFrame | None, segments: pd.DataFrame | None
) -> pd.DataFrame:
    """Invert `split_score_table`. `contributions` must have the row order of `scores`."""
    columns = dict(scores.items())
    if contributions is not None:
        columns |= {
            CONTRIBUTION_PREFIX + name: contributions[name]
            for name in contributions.columns.drop(KEY_COLUMNS)
        }
    if segments is not None:
        rows = pd.Index(segments["segment"]).get_indexer(scores["segment"])
        for name in segments.columns.drop("segment"):
            columns[COLD_START_PREFIX + name] = segments[name].to_numpy(float)[rows]
    return pd.DataFrame(columns, copy=False)
