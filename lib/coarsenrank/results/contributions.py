"""Splits scores into labeled additive contributions, for `explain` and the report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from coarsenrank.inputs.values import MISSING
from coarsenrank.models.base import ATTRIBUTE, CONTROL_MEAN, FEATURE, OUTCOME
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.fit_result import NOT_SHOWN
from coarsenrank.results.lookup import CandidateKeys

CONTRIBUTION_LABELS = {
    "across_segments": "how it does across segments",
    "placement": "where the site places it",
    "exposure": "how widely it is shown",
    "age": "its age",
}
# For a name that is a prefix followed by a column's name.
PREFIXED_LABELS = {
    ATTRIBUTE: "its {} in the catalogue",
    FEATURE: "its {}",
    CONTROL_MEAN: "what its usual {} says about it",
    OUTCOME: "how often it goes on to {!r}",
}
RESIDUAL_LABEL, COLD_START_LABEL = "its own record against its rivals", "being new"
MIN_CONTRIBUTION = 1e-6


def decompose_scores(
    rows: pd.DataFrame, contributions: pd.DataFrame | None
) -> Iterator[list[tuple[str, float]]]:
    """Yield the (label, value) pairs that sum to each row's score, by descending magnitude.

    `rows` are rows of `Ranking.scores`, and `contributions` has at least their pairs.
    """
    labels, values = [], np.empty((len(rows), 0))
    if contributions is not None:
        keys = [name for name in KEY_COLUMNS if rows[name].notna().any()]
        indices = CandidateKeys.from_table(rows[keys]).find_rows(contributions)
        stored = contributions.iloc[indices].drop(columns=KEY_COLUMNS)
        labels = list(map(_format_contribution_name, stored.columns))
        values = np.where(indices[:, None] == MISSING, 0.0, stored.to_numpy(float))
    for score, status, row_values in zip(
        rows["score"], rows["status"], values.tolist(), strict=True
    ):
        parts = [
            (label, value)
            for label, value in zip(labels, row_values, strict=True)
            if abs(value) > MIN_CONTRIBUTION
        ]
        residual_label = COLD_START_LABEL if status == NOT_SHOWN else RESIDUAL_LABEL
        residual = (residual_label, score - sum(value for _, value in parts))
        yield sorted([residual, *parts], key=lambda part: -abs(part[1]))


def _format_contribution_name(name: str) -> str:
    """A name without a label, `column` or `kind: column`, gets a generic one."""
    for prefix, template in PREFIXED_LABELS.items():
        if name.startswith(prefix):
            return template.format(name.removeprefix(prefix))
    kind, separator, column = name.partition(": ")
    return CONTRIBUTION_LABELS.get(name, f"its {column} ({kind})" if separator else f"its {name}")
