"""The engine-independent part of the train/test split.

Each list gets a split key: its time, a seeded hash of its user or its id, or 1 if it is labeled
"test". Lists whose key reaches a threshold are held out. So no list or user is divided, and the
split does not depend on row order.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.models.paper.tempering import check_integer
from coarsenrank.numerics.arrays import Floats

SPLIT_METHODS = ("user", "time", "list")
TEST_LABEL = "test"
# A prime whose square fits in int64.
HASH_MODULUS = 2**31 - 1


class TrainTestSplit(NamedTuple):
    """`missing_time_count` counts the rows that a split by time keeps in `train` as undated."""

    train: Any
    test: Any
    missing_time_count: int


@dataclass(frozen=True)
class SplitRule:
    """`by` is one of SPLIT_METHODS, or a column that is "test" on the rows to hold out."""

    by: str
    test_share: float
    seed: int

    def __post_init__(self) -> None:
        if not 0 < self.test_share < 1:
            raise ConfigError(f"holdout must be between 0 and 1, not {self.test_share}")
        check_integer("seed", self.seed, minimum=0)

    @property
    def description(self) -> str:
        descriptions = {"user": "by user", "time": "the latest", "list": "at random"}
        return descriptions.get(self.by, f"by column {self.by!r}")

    def validate_columns(self, layout: RowLayout, columns: list[str]) -> None:
        if self.by in ("user", "time") and getattr(layout, self.by) is None:
            raise ConfigError(
                f"split={self.by!r} requires layout.{self.by}; set it to one of the columns "
                f"{format_names(columns)}"
            )
        if self.by not in (*SPLIT_METHODS, *columns):
            raise ConfigError(
                f"split must be {', '.join(SPLIT_METHODS)} or a column name, not {self.by!r}; "
                f"the columns are {format_names(columns)}"
            )

    def hash_with_seed(self, values: Any) -> Any:
        """Hash integers below 2³², in a NumPy array or a Spark column, with identical results."""
        for offset in np.random.default_rng(self.seed).integers(HASH_MODULUS, size=3).tolist():
            values = (values + offset) % HASH_MODULUS
            values = values * values % HASH_MODULUS
        return values

    def find_threshold(self, keys: Floats, row_counts: Floats) -> float:
        """Return the first test key among the ascending `keys`. Neither side is left empty."""
        if keys.size < 2:
            raise DataError(
                f"split={self.by!r} requires at least 2 distinct {self.by}s, found {keys.size}; "
                "choose another split"
                if self.by in SPLIT_METHODS
                else f"split column {self.by!r} must be {TEST_LABEL!r} on some lists but not all"
            )
        test_shares = row_counts[::-1].cumsum()[::-1] / row_counts.sum()
        return float(keys[1 + np.abs(test_shares[1:] - self.test_share).argmin()])
