"""The settings that the paper's methods share, and the exponent τ that α gives the likelihood."""

from __future__ import annotations

from numbers import Integral, Real

from coarsenrank.errors import ConfigError
from coarsenrank.numerics.arrays import Floats
from coarsenrank.preprocessing.segment_groups import SegmentGroup


def compute_tempering(group: SegmentGroup, alpha: float) -> Floats:
    """Return τ = α / (α + N) for each segment."""
    return 1 / (1 + group.statistics.observations / alpha)


def check_alpha(alpha: object, expected: str = "alpha must be a positive number") -> None:
    if not (isinstance(alpha, Real) and float(alpha) > 0):
        raise ConfigError(f"{expected}, not {alpha!r}")


def check_integer(name: str, value: object, minimum: int) -> None:
    if not (isinstance(value, Integral) and int(value) >= minimum):
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
