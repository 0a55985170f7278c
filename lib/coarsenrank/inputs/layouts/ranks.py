"""Parse ranks from text such as `2`, `2nd`, `T2`, `Second choice` and `DNF`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.labels import as_labels, normalize_label
from coarsenrank.inputs.layouts.unranked import LAST_RANK, RankedLayout
from coarsenrank.inputs.values import get_value_type, is_text, map_values, parse_numbers
from coarsenrank.numerics.arrays import Floats

# The rank of an item that did not participate.
ABSENT_RANK = -LAST_RANK
NOT_FINISHED = frozenset({"dnf", "dsq", "dq", "ret", "retired", "disqualified", "nc", "last"})
NOT_STARTED = frozenset({"dns", "scratched", "unranked"})
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_RANK_PATTERN = re.compile(
    rf"(?:rank|choice|place|t-?|[=#])?_?(\d+|{'|'.join(ORDINALS)})(?:st|nd|rd|th|[=.t])?"
    r"(?:_?(?:choice|place|preference))?(?:_?\(.*\))?"
)


@dataclass(frozen=True, kw_only=True)
class NumericRankLayout(RankedLayout):
    """A layout that gives each item's rank as a number.

    Attributes:
        best: whether low or high numbers are better. Use "high" for points and ratings.
        last: custom labels for an item that did not finish, in addition to DNF and similar.
        skipped: custom labels for an item that did not participate, in addition to DNS.
    """

    best: Literal["low", "high"] = "low"
    last: tuple[Any, ...] | None = None
    skipped: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("last", "skipped"):
            object.__setattr__(self, name, as_labels(getattr(self, name)))

    def parse_ranks(self, column: pa.ChunkedArray, description: str) -> Floats:
        """Return ranks in which lower is better, with NaN for an empty or unknown cell."""
        sign = 1 if self.best == "low" else -1
        custom_labels = {normalize_label(label): LAST_RANK for label in self.last or ()}
        custom_labels |= {normalize_label(label): ABSENT_RANK for label in self.skipped or ()}
        if not custom_labels and not is_text(get_value_type(column.type)):
            return sign * parse_numbers(column, description)

        def parse_cells(cells: pd.Series) -> Floats:
            ranks = sign * pd.to_numeric(cells, errors="coerce").to_numpy(float)
            for index in np.flatnonzero(np.isnan(ranks) | bool(custom_labels)):
                label = normalize_label(cells[index])
                ranks[index] = custom_labels.get(
                    label, np.fmin(ranks[index], parse_rank(label, sign))
                )
            return ranks

        return map_values(column, parse_cells, np.nan, description)


def parse_rank(label: str, sign: int = 1) -> float:
    if "e+" in label and (number := pd.to_numeric(label, "coerce")) % 1 == 0:
        return sign * number
    if match := _RANK_PATTERN.fullmatch(label):
        return sign * (float(match[1]) if match[1].isdigit() else ORDINALS.index(match[1]) + 1)
    return LAST_RANK if label in NOT_FINISHED else ABSENT_RANK if label in NOT_STARTED else np.nan
