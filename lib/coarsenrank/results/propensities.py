"""Examination propensities from a ranking's position effects, for unbiased learning to rank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts.columns import find_column, format_names, make_default
from coarsenrank.numerics.arithmetic import Arithmetic, Column
from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.results.candidates import LocalCandidates
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.scoring import ImpressionScorer


def add_propensities(ranking: FitResult, log: Any) -> Any:
    """Return `log`, in its own type, with `propensity` and `inverse_propensity_weight`."""
    table: Any
    if is_spark(log):
        from coarsenrank.results.spark_candidates import SparkCandidates  # imports pyspark

        table = SparkCandidates(log)
    else:
        table = LocalCandidates(log)
    return table.with_columns(compute_propensity_columns(ranking, table))


def compute_propensity_columns(ranking: FitResult, table: Any) -> dict[str, Column]:
    """`table` is `LocalCandidates` or `SparkCandidates`. A null position gives nulls."""
    if not len(ranking.positions):
        raise ConfigError(
            "the ranking has no position effects, so it has no propensities; fit the default "
            "model to a log with layout.position"
        )
    position = table.read_positions(_find_role_column(ranking, "position", table.columns))
    curve_codes = None
    if curves := ranking.coefficients.curves:
        curve_column = _find_role_column(ranking, "position_by", table.columns)
        curve_codes = table.encode_category(curve_column, list(curves))
    scorer = ImpressionScorer.from_ranking(ranking)
    propensity = compute_propensities(scorer, table, position, curve_codes)
    propensity = table.where(table.is_present(position), propensity, math.nan)
    return {"propensity": propensity, "inverse_propensity_weight": 1 / propensity}


def compute_propensities(
    scorer: ImpressionScorer, arithmetic: Arithmetic, position: Column, curve_codes: Column
) -> Column:
    """Return exp(position effect), which is 1 at the top position and at a missing one."""
    return math.e ** scorer.compute_linear_predictors(0.0, arithmetic, position, curve_codes)


def _find_role_column(ranking: FitResult, role: str, columns: Sequence[str]) -> str:
    """A nested field such as items.index may be a top-level column of the log."""
    name = ranking.summary.layout.get(role) or role
    aliases = make_default(name, name.rpartition(".")[2], role, optional=True)
    if not (column := find_column(aliases, columns, role)):
        raise DataError(
            f"propensities need one row per displayed item, with its {role} in a column {name!r}; "
            f"the log has {format_names(columns)}"
        )
    return str(column)
