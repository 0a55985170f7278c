"""`Ranking`, the public result of a fit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coarsenrank.errors import DataError
from coarsenrank.results import judgments
from coarsenrank.results.anchoring import shift_to_anchor
from coarsenrank.results.comparison import find_changes
from coarsenrank.results.explanation import explain
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.prediction import compute_choice_probabilities, predict
from coarsenrank.results.propensities import add_propensities
from coarsenrank.results.report.page import render_notebook_html, write_report
from coarsenrank.results.report.plot import plot_ranking
from coarsenrank.results.report.terminal import format_leaderboard, format_summary
from coarsenrank.results.reranking import rank_candidates
from coarsenrank.results.saving import read_ranking, write_ranking
from coarsenrank.results.scorer import Scorer
from coarsenrank.results.writing import open_atomic_writer


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(FitResult):
    """A fit's scores, with methods to predict, explain, compare, save and display them."""

    def predict(self, candidates: Any, *, intervals: bool = False) -> Any:
        """Score one row per candidate, identified by the layout's item and segment columns.

        Rows keep their order and gain `score` and `basis`, the data that the score is based on. An
        unseen item or segment gets its cold-start score. If the layout's list id is present, rows
        also gain `probability`, that of being chosen in the list, including position effects; and,
        from the default model of a click log, the absolute `click_probability`.

        The result has the type of `candidates`: a pandas, Polars, Arrow or (lazy) Spark table. The
        effects of controls, features and age are added if their columns are present.
        `intervals=True` adds `score_low` and `score_high`. To re-rank, use `rank_candidates`.
        """
        return predict(self, candidates, intervals)

    def rank_candidates(
        self, candidates: Any, *, list_id: str | None = None, intervals: bool = False
    ) -> Any:
        """Re-rank candidates that are in the site's own order, which informs unseen pairs' scores.

        Rows keep their order and gain `score` and `basis`, as in `predict`, and `rank`, from 1 in
        each list. Ties keep the site's order. A list is the rows that share a segment and, if its
        column is present, the layout's list id or `list_id`. It may hold an item only once.

        The site's order is the position column if there is one, and otherwise the order of the
        rows. A Spark table needs the column.
        """
        return rank_candidates(self, candidates, list_id, intervals)

    def build_scorer(self, *, max_segments: int | None = None) -> Scorer:
        """Index the scores in memory, to score one request at a time as `rank_candidates` does.

        With `max_segments`, only that many of the busiest segments are loaded, and the others are
        scored as unknown segments.
        """
        return Scorer(self, max_segments)

    def explain(self, item: Any, segment: Any = None) -> pd.DataFrame:
        """Decompose an item's score into additive contributions, as columns `part` and `value`.

        Printing the result also shows the item's rank and counts.
        """
        return explain(self, item, segment)

    def compare(self, earlier: Any) -> Any:
        """Return one row per item with its change since an `earlier` ranking or table of scores.

        `move` is riser, faller, arrived, left, or none if the change is not significant. The result
        is a pandas DataFrame, or a Spark DataFrame if either ranking is on Spark and there are more
        than `settings.max_items` rows.
        """
        changes = find_changes(self, earlier)
        if isinstance(changes, pd.DataFrame):
            return changes
        return changes.collect() if changes.row_count <= changes.max_rows else changes.to_spark()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a zip of JSON and Parquet files for `coarsenrank.load`, without user ids."""
        with open_atomic_writer(Path(path)) as file:
            write_ranking(self, file)

    def export_judgments(
        self,
        path: str | os.PathLike[str],
        format: str = "qrels",
        *,
        min_appearances: float = judgments.DEFAULT_MIN_APPEARANCES,
        index: str = judgments.DEFAULT_INDEX,
    ) -> judgments.JudgmentCounts:
        """Write relevance grades from 0 to 3 by query, and return the counts of pairs.

        A query's best item has grade 3, and another one grade less for each halving of its
        strength. Pairs with fewer than `min_appearances` appearances are left out.

        Args:
            format: "qrels" for TREC, "quepid" for Quepid's CSV, or "opensearch" for the body of a
                `_rank_eval` request.
            index: for "opensearch", the index whose documents have the item ids as `_id`.
        """
        return judgments.export_judgments(self, Path(path), format, min_appearances, index)

    def win_probability(self, a: Any, b: Any, segment: Any = None) -> float:
        """Return the probability that `a` is preferred to `b` at equal positions."""
        return float(self.choice_probabilities([a, b], segment).iloc[0])

    def choice_probabilities(
        self, items: Sequence[Any], segment: Any = None, positions: Sequence[int] | None = None
    ) -> pd.Series:
        """Return each item's probability of being chosen from `items`, shown at `positions`."""
        return compute_choice_probabilities(self, items, segment, positions)

    def add_propensities(self, log: Any) -> Any:
        """Add `propensity` and `inverse_propensity_weight` to a log with one row per impression.

        A propensity is exp(position effect): the chance of a click relative to the top position.
        The result has the type of `log`, and is lazy on Spark.
        """
        return add_propensities(self, log)

    def anchored(self, item: Any, elo: float = 1000.0) -> Ranking:
        """Return a copy with the scores shifted so that `item` has the Elo rating `elo`.

        A rating of 1000 is a score of 0. Differences, ranks and probabilities do not change.
        """
        return shift_to_anchor(self, item, elo)

    def plot(self, **options: Any) -> Any:
        """Plot the top items with their intervals, and return the Matplotlib axes."""
        return plot_ranking(self, **options)

    def report(self, path: str | os.PathLike[str] | None = None, **options: Any) -> str:
        """Return a self-contained HTML page, and write it to `path` if that is given."""
        return write_report(self, path, **options)

    def __repr__(self) -> str:
        if self._is_freed:
            return f"The scores were freed by unpersist().\n\n{format_summary(self)}"
        return f"{format_leaderboard(self)}\n\n{format_summary(self)}"

    def _repr_html_(self) -> str | None:
        """None makes a notebook fall back to `repr`."""
        return None if self._is_freed else render_notebook_html(self)

    @property
    def _is_freed(self) -> bool:
        return self.distributed_scores is not None and self.distributed_scores.is_released


def load(path: str | os.PathLike[str]) -> Ranking:
    """Read a file written by `Ranking.save`. No code in the file is executed."""
    try:
        with Path(path).open("rb") as file:
            return Ranking(**read_ranking(file, str(path)))
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
