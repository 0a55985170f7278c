"""The numerical and storage settings of a fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

from coarsenrank.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Accuracy, limits and storage of a fit. The defaults suit almost every log.

    Attributes:
        tolerance: the maximum absolute error of a score, on the log scale.
        max_passes: the solver stops after this many passes and reports no convergence.
        intervals: False leaves the interval columns null and skips their passes.
        accounts: True lists the down-weighted users, with their ids, in `Ranking.accounts`.
        max_items: the maximum number of scores on the driver: distinct items, the pairs of
            oversized segments, and the rows of `Ranking.scores`.
        max_list_length: a longer list is an error; it usually indicates a wrong id column.
        position_effects: known log effects by position, used instead of fitted ones.
        persist: False keeps a large log's blocks in staging tables instead of Spark's cache.
            Staging tables are also used where caching is unsupported, as on serverless compute.
        staging: the `catalog.schema` of those tables; the session's current one by default.
    """

    tolerance: float = 1e-3
    max_passes: int = 1000
    intervals: bool = True
    accounts: bool = False
    max_items: int = 10_000_000
    max_list_length: int = 20_000
    position_effects: dict[int, float] | None = None
    persist: bool = True
    staging: str | None = None

    def __post_init__(self) -> None:
        for name in ("tolerance", "max_passes", "max_items", "max_list_length"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"settings.{name} must be positive, not {getattr(self, name)}")
        if not all(map(math.isfinite, (self.position_effects or {}).values())):
            raise ConfigError(
                f"settings.position_effects must all be finite, not {self.position_effects}"
            )
