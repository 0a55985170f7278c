"""Ground-truth scores, and the metrics of a ranking against them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.evaluation.agreement import compute_kendall_agreement, compute_top_overlap
from coarsenrank.evaluation.tiers import OVERALL, TIERS, TrafficLookup
from coarsenrank.inputs.frames import LocalFrame, to_local_table
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.columns import find_column, format_names, make_default
from coarsenrank.inputs.segments import encode_segments
from coarsenrank.inputs.values import MISSING, parse_numbers
from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.results.ranking import Ranking

JACKKNIFE_GROUP_COUNT = 10


class TruthMetrics(NamedTuple):
    """The metrics of one ranking against the ground truth.

    Attributes:
        metrics: `items`, `compute_kendall_agreement` and `top_overlap`, indexed by tier.
        replicates: by tier, the agreement with each jackknife group deleted in turn.
        unseen_count: the items of the ground truth that the ranking lacks.
    """

    metrics: pd.DataFrame
    replicates: pd.DataFrame
    unseen_count: int

    def add_standard_errors(self, reference: TruthMetrics) -> pd.DataFrame:
        """Return `metrics` with the jackknife errors of agreement and of its gap to `reference`."""
        table, gaps = self.metrics.copy(), self.replicates - reference.replicates
        for suffix, replicates in {"gap_se": gaps, "se": self.replicates}.items():
            factor = np.sqrt((replicates.count(axis=1) - 1).clip(lower=0))
            table.insert(2, f"agreement_{suffix}", replicates.std(axis=1, ddof=0) * factor)
        return table


class GroundTruth:
    """A table with `item` and either `score` (higher is better) or `rank`; or item → score.

    Ids are matched as text. A table without a segment column applies to every segment.
    """

    def __init__(
        self, truth: Any, segment_columns: tuple[str, ...], normalize: bool = False
    ) -> None:
        if isinstance(truth, Mapping | pd.Series):
            truth = pd.Series(truth).rename_axis("item").reset_index(name="score")
        if is_spark(truth):
            from coarsenrank.execution.transfer import to_pandas  # imports pyspark

            truth = to_pandas(truth)
        frame = LocalFrame(to_local_table(truth))
        item_column = _find_optional_column(frame, "item", "item_id")
        score_column = _find_optional_column(frame, "score")
        value_column = score_column or _find_optional_column(frame, "rank")
        if not (item_column and value_column):
            raise DataError(
                f"truth must have the columns item and score (or rank); its columns are "
                f"{format_names(frame.columns)}"
            )
        table = pd.DataFrame({"item": _cast_to_text(frame.column(item_column))})
        for expected_names in (segment_columns, ("segment",)) if segment_columns else ():
            names = [_find_optional_column(frame, name) for name in expected_names]
            if all(names):
                columns = [frame.column(str(name)) for name in names]
                codes, labels = encode_segments(columns, "truth", normalize)
                table["segment"] = _cast_to_text(
                    pa.chunked_array([labels]).take(pa.array(codes, mask=codes == MISSING))
                )
                break
        self._key_columns = list(table.columns)
        sign = 1 if score_column else -1
        table["truth"] = sign * _parse_scores(frame.column(value_column), value_column)
        self._table = table.dropna().drop_duplicates()
        if (duplicates := self._table["item"][self._table.duplicated(self._key_columns)]).size:
            raise DataError(
                f"truth has several values for item {format_names([duplicates.iloc[0]])}; "
                "if they are by segment, set layout.segment and add that column to truth"
            )

    def evaluate_ranking(self, ranking: Ranking, top: int, traffic: TrafficLookup) -> TruthMetrics:
        scores = traffic.assign_tiers(ranking, self._table[self._key_columns])
        ranked = pd.DataFrame({key: as_text(scores[key].tolist()) for key in ("segment", "item")})
        ranked = ranked.assign(score=scores["score"].to_numpy(), tier=scores["tier"].to_numpy())
        joined = ranked.merge(self._table, on=self._key_columns)
        if joined.empty:
            raise DataError(
                f"truth and the data have no item id in common: truth has "
                f"{format_names(self._table['item'][:3].tolist())}, the data "
                f"{format_names(ranked['item'][:3].tolist())}"
            )
        metrics, replicates = {}, {}
        for tier in (OVERALL, *TIERS):
            rows = joined if tier == OVERALL else joined[joined["tier"] == tier]
            if len(rows):
                metrics[tier], replicates[tier] = _compute_metrics(rows, top)
        return TruthMetrics(
            pd.DataFrame.from_dict(metrics, orient="index"),
            pd.DataFrame.from_dict(replicates, orient="index"),
            unseen_count=len(self._table) - len(joined.drop_duplicates(self._key_columns)),
        )


def _compute_metrics(rows: pd.DataFrame, top: int) -> tuple[dict[str, float], list[float]]:
    """Return the metrics of `rows`, and the jackknife replicates of the agreement."""
    true, estimated = rows["truth"].to_numpy(), rows["score"].to_numpy()
    segments = pd.factorize(rows["segment"])[0]
    metrics = {
        "items": len(rows),
        "agreement": compute_kendall_agreement(true, estimated, segments),
        "top_overlap": compute_top_overlap(true, estimated, top, segments),
    }
    # The jackknife deletes whole segments if there are enough of them, and items otherwise.
    units = rows["segment" if segments.max() >= JACKKNIFE_GROUP_COUNT else "item"].to_numpy()
    groups = pd.util.hash_array(units) % JACKKNIFE_GROUP_COUNT
    masks = (groups != group for group in range(JACKKNIFE_GROUP_COUNT))
    return metrics, [
        compute_kendall_agreement(true[mask], estimated[mask], segments[mask])
        if mask.any()
        else np.nan
        for mask in masks
    ]


def _find_optional_column(frame: LocalFrame, *aliases: str) -> str | None:
    return find_column(make_default(*aliases, optional=True), frame.columns, "")


def _cast_to_text(column: pa.ChunkedArray) -> pd.Series:
    return pd.Series(as_text(column.to_pylist()), dtype=object).mask(column.is_null().to_numpy())


def _parse_scores(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """Parse `column` as floats. A blank becomes NaN; any other non-numeric text is an error."""
    values = parse_numbers(column, f"truth column {name!r}")
    for row in np.flatnonzero(np.isnan(values)):
        if isinstance(text := column[int(row)].as_py(), str) and text.strip():
            raise DataError(f"truth column {name!r} must hold numbers, not {text[:40]!r}")
    return values
