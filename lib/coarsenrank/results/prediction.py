"""Predictions for tables of candidates, and choice probabilities within one list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.values import MISSING, get_value_type, is_text
from coarsenrank.numerics.arithmetic import Column
from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.candidates import LocalCandidates
from coarsenrank.results.fetching import fetch_pairs
from coarsenrank.results.fit_result import CLICK_LOG_ODDS, FitResult
from coarsenrank.results.lookup import CandidateKeys, find_row
from coarsenrank.results.scoring import (
    BASES,
    BASIS_ITEM,
    BASIS_PRIOR,
    ImpressionScorer,
    compute_base_scores,
)
from coarsenrank.results.segment_labels import (
    check_segment_variants,
    format_ranking_segment,
    has_normalized_segments,
)


def predict(
    ranking: FitResult,
    candidates: Any,
    intervals: bool = False,
    names: dict[str, str] | None = None,
) -> Any:
    """Return `candidates` with `score`, `basis` and, with list ids, their probabilities.

    `names` renames those columns. An empty name omits the column.
    """
    table = open_candidates(candidates)
    columns = CandidateColumns.from_ranking(ranking, table.columns)
    check_id_type(ranking, columns.item, table.get_id_type(columns.item))
    predicted = compute_predictions(ranking, table, columns, intervals)
    return table.with_columns(
        {
            alias: values
            for name, values in predicted.items()
            if (alias := (names or {}).get(name, name))
        }
    )


def open_candidates(candidates: Any) -> Any:
    """Return `SparkCandidates` or `LocalCandidates`, which have the same methods."""
    if is_spark(candidates):
        from coarsenrank.results.spark_candidates import SparkCandidates  # imports pyspark

        return SparkCandidates(candidates)
    return LocalCandidates(candidates)


def compute_predictions(
    ranking: FitResult,
    table: Any,
    columns: CandidateColumns,
    intervals: bool = False,
    position: Column = None,
) -> dict[str, Any]:
    """Return the predicted columns by name, for a `table` from `open_candidates`.

    `position`, if given, replaces the column `columns.position`.
    """
    scorer, coefficients = ImpressionScorer.from_ranking(ranking), ranking.coefficients
    has_incidence = ranking.cold_start and CLICK_LOG_ODDS in ranking.cold_start.segments
    incidence = coefficients.incidence if columns.lists and has_incidence else None
    base = table.apply_to_keys(
        columns.item,
        columns.segment,
        lambda keys: compute_base_scores(
            ranking, check_segment_variants(ranking, keys), table, intervals, incidence
        ),
        has_normalized_segments(ranking),
    )
    if position is None and columns.position is not None:
        position = table.read_positions(columns.position)
    score = scorer.score_candidates(base, table, columns, position)
    predicted = {"score": score, "basis": table.decode_names(BASES, base.basis)}
    if intervals:
        predicted |= {"score_low": score - base.margin, "score_high": score + base.margin}
    if columns.lists and scorer.scale is not None:
        curve_column = columns.position_by
        curve_codes = (
            None
            if curve_column is None
            else table.encode_category(curve_column, list(coefficients.curves))
        )
        predictors = scorer.compute_linear_predictors(
            score - base.funnel, table, position, curve_codes
        )
        predicted["probability"] = table.compute_probabilities(predictors, columns.lists)
        if incidence is not None:
            predicted["click_probability"] = scorer.compute_click_probabilities(
                base, predictors, predicted["probability"], table
            )
    return predicted


def get_item_type(ranking: FitResult) -> pa.DataType:
    if table := ranking.distributed_scores:
        from coarsenrank.results.spark_scores import to_arrow_type  # imports pyspark

        return to_arrow_type(table.frame.schema["item"].dataType)
    return get_value_type(LocalFrame(ranking.scores[["item"]].iloc[:1]).column("item").type)


def check_id_type(ranking: FitResult, name: str, candidate_type: pa.DataType) -> None:
    """Reject ids of another type, which would all silently be scored as unseen items."""

    def describe_type(data_type: pa.DataType) -> str:
        is_number = (
            pa.types.is_integer(data_type)
            or pa.types.is_floating(data_type)
            or pa.types.is_decimal(data_type)
        )
        return "text" if is_text(data_type) else "numbers" if is_number else str(data_type)

    actual, expected = describe_type(candidate_type), describe_type(get_item_type(ranking))
    if actual != expected and not pa.types.is_null(candidate_type):
        raise DataError(
            f"the ranking's items are {expected}, but column {name!r} holds {actual}; "
            "cast it to the same type"
        )


def compute_choice_probabilities(
    ranking: FitResult,
    items: Sequence[Any],
    segment: Any = None,
    positions: Sequence[int] | None = None,
) -> pd.Series:
    """Return each item's probability of being chosen from `items`, given that one is chosen.

    Without `positions` there are no position effects.
    """
    if isinstance(items, str) or not len(items):
        raise ConfigError(f"items must be a list of at least one item, not {items!r}")
    if positions is not None and len(positions) != len(items):
        raise ConfigError(
            f"{len(items)} items need {len(items)} positions, not {len(positions)}; "
            "pass one position per item"
        )
    if ImpressionScorer.from_ranking(ranking).scale is None:
        raise ConfigError(
            f"model.kind={ranking.summary.model['kind']} gives no probabilities, because its "
            "scores are not log odds; fit another model, such as the default"
        )
    table = pd.DataFrame({"item": list(items), "list": 0})
    if (segment := resolve_segment(ranking, segment)) is not None:
        pairs = CandidateKeys.from_table(table[["item"]].drop_duplicates().assign(segment=segment))
        ranking = fetch_pairs(ranking, pairs)
        table["segment"] = find_segment_label(ranking, segment)
    if positions is not None:
        table["positions"] = list(positions)
    columns = CandidateColumns(
        "item",
        ["segment"] * ("segment" in table),
        ["list"],
        None if positions is None else "positions",
    )
    table = table.assign(**compute_predictions(ranking, LocalCandidates(table), columns))
    unknown = table["item"][table["basis"].isin([BASES[BASIS_ITEM], BASES[BASIS_PRIOR]])]
    if unknown.size:
        raise ConfigError(
            f"the ranking has no item {unknown.tolist()[0]!r}; use predict() to score unseen items"
        )
    for position in set(table.get("positions", ())) - set(ranking.positions["position"]):
        raise ConfigError(
            f"the ranking has no position {position!r}; ranking.positions lists the fitted ones"
        )
    return table.set_index("item")["probability"]


def resolve_segment(ranking: FitResult, segment: Any) -> Any:
    """Return the label of `segment`, which may be None if the ranking has at most one segment."""
    if segment is not None or not ranking.is_segmented:
        return format_ranking_segment(ranking, segment)
    if table := ranking.distributed_scores:
        [(first,)] = table.frame.select("segment").head(1)
        segment_count = ranking.summary.segment_count
    else:
        labels = ranking.scores["segment"]
        [first], segment_count = labels.iloc[:1].tolist(), labels.nunique()
    if segment_count > 1:
        raise ConfigError(
            f"the ranking has {segment_count:,} segments; name a segment, such as segment={first!r}"
        )
    return first


def find_segment_label(ranking: FitResult, segment: Any) -> Any:
    """Return a label from `resolve_segment` in the type that the in-memory scores use."""
    if segment is None:
        return None
    if not ranking.is_segmented or (row := find_row(ranking.scores, segment=segment)) == MISSING:
        raise ConfigError(
            f"the ranking has no segment {segment!r}; check the column 'segment' of its scores"
        )
    return ranking.scores["segment"].iloc[row]
