"""The geometry of the report's charts, in percent of their width and height."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MAX_POINTS = 200


@dataclass(frozen=True)
class ChartAxis:
    """Evenly spaced round ticks that enclose a range."""

    ticks: list[float]

    @classmethod
    def from_range(cls, low: float, high: float, steps: int = 7) -> ChartAxis:
        power = 10 ** math.floor(math.log10((high - low) / steps))
        step = next(n * power for n in (1, 2, 5, 10) if n * power * steps >= high - low)
        return cls([n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)])

    def to_percent(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(max(share, 0), 1), 1)

    def format_ticks(self) -> list[str]:
        return [f"{tick:.8g}" for tick in self.ticks]


@dataclass(frozen=True)
class ChartBar:
    """A position or age bin, and its odds ratio to the reference level."""

    position: int | str
    ratio: float
    height: float


@dataclass(frozen=True)
class ConvergenceCurve:
    """The distance to the optimum by pass, on a log scale."""

    points: str
    powers: list[float]  # the vertical axis' exponents of ten, from the top
    first_pass: int
    last_pass: int


def build_bars(positions: pd.DataFrame, max_count: int) -> list[ChartBar]:
    shown = positions.dropna().head(max_count)
    ratios = np.exp(shown["effect"].to_numpy(float))
    return [
        ChartBar(position, ratio, round(100 * ratio / ratios.max(), 1))
        for position, ratio in zip(shown["position"], ratios, strict=True)
    ]


def build_convergence_curve(trace: Sequence[Mapping[str, Any]]) -> ConvergenceCurve | None:
    """Return None if fewer than two iterations have a finite, positive distance."""
    steps = [step for step in trace if 0 < (step.get("distance") or 0) < math.inf]
    if len(steps) < 2:
        return None
    indices = np.unique(np.linspace(0, len(steps) - 1, MAX_POINTS).round().astype(int))
    powers = [math.log10(steps[index]["distance"]) for index in indices]
    top = math.ceil(max(powers))
    decades = max(1, math.ceil((top - min(powers)) / 4))
    axis = ChartAxis([top - decades * line for line in range(4, -1, -1)])
    points = [
        f"{100 * index / indices[-1]:.1f},{100 - axis.to_percent(power):.1f}"
        for index, power in zip(indices, powers, strict=True)
    ]
    return ConvergenceCurve(" ".join(points), axis.ticks[::-1], steps[0]["pass"], steps[-1]["pass"])
