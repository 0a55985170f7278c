"""Preconditioned L-BFGS for the maximum of a concave function. A step usually takes one pass."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from coarsenrank.numerics.arrays import Floats, dot
from coarsenrank.optimization.stopping import StoppingRule

# The history holds as many steps as fit in about 250 MB, within these bounds.
HISTORY_VALUES, MIN_HISTORY, MAX_HISTORY = 15_000_000, 5, 30
INITIAL_STEP_LIMIT = 5.0
# Once the curvature has changed by this share, the history describes another function.
MAX_CURVATURE_CHANGE = 0.3
ROUNDING = 1e-13


class Evaluation(Protocol):
    """A function at `x`. `curvature` is the diagonal of its negative Hessian."""

    @property
    def x(self) -> Floats: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> Floats: ...
    @property
    def curvature(self) -> Floats: ...

    def compute_error_bound(self) -> float:
        """Bound the error along directions of low curvature, which steps do not reveal."""


class Objective(Protocol):
    def optimize_intercepts(self, x: Floats) -> Floats:
        """Maximize exactly along the directions that the likelihood ignores. It takes no pass."""

    def evaluate(self, x: Floats) -> Any:
        """Return an `Evaluation`. It takes one pass."""

    def build_preconditioner(self, at: Any, use_sample: bool) -> Callable[[Floats], Floats]:
        """Return a product with an approximate inverse of the negative Hessian."""


def maximize_objective(
    objective: Objective,
    start: Floats,
    rule: StoppingRule,
    compute_step: Callable[[Any], Floats] | None = None,
) -> tuple[Any, Floats]:
    """Return the last evaluation, and the point to which the next step would lead.

    `compute_step` replaces the L-BFGS step by one that is known to converge, such as EM's.
    """
    rule.pass_count += 1
    current = objective.evaluate(objective.optimize_intercepts(start))
    history, step_limit = _History(start.size), INITIAL_STEP_LIMIT
    while True:
        if rule.update_conditioning():
            history.pairs.clear()
        precondition = objective.build_preconditioner(current, rule.is_ill_conditioned)
        direction = history.compute_search_direction(current.gradient, precondition)
        target = objective.optimize_intercepts(current.x + direction)
        distance = np.abs(subtract_points(target, current.x)).max(initial=0)
        if rule.should_stop(float(current.value), distance, current.compute_error_bound):
            return current, target
        if compute_step is not None:
            rule.pass_count += 1
            step = compute_step(current)
            trial = objective.evaluate(objective.optimize_intercepts(current.x + step))
        else:
            trial, step = _search_line(objective, current, direction, target, step_limit, rule)
        step_limit = max(INITIAL_STEP_LIMIT, 2 * np.abs(step).max())
        history.add_step(current, trial)
        current = trial


def _search_line(
    objective: Objective,
    current: Evaluation,
    step: Floats,
    target: Floats,
    step_limit: float,
    rule: StoppingRule,
) -> tuple[Evaluation, Floats]:
    factor = min(1, step_limit / np.abs(step).max())
    while True:
        if factor < 1:
            step = step * factor
            target = objective.optimize_intercepts(current.x + step)
        rule.pass_count += 1
        trial = objective.evaluate(target)
        slope, trial_slope = dot(current.gradient, step), dot(trial.gradient, step)
        gain = trial.value - current.value
        if abs(gain) < ROUNDING * abs(current.value):
            # The values have run out of digits, but the slopes still show an overshoot.
            is_accepted = trial_slope > -0.9 * slope
        else:
            is_accepted = trial_slope >= 0 or gain > 1e-4 * slope
        if is_accepted or not rule.has_passes_left:
            return trial, step
        # Back to where the straight line through the two slopes crosses zero.
        factor = np.clip(slope / (slope - trial_slope), 0.1, 0.7)


class _History:
    """`pairs` holds (step, gradient change, their inner product), oldest first."""

    def __init__(self, size: int) -> None:
        length = min(max(HISTORY_VALUES // max(size, 1), MIN_HISTORY), MAX_HISTORY)
        self.pairs: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=length)

    def add_step(self, before: Evaluation, after: Evaluation) -> None:
        step, gradient_change = (
            subtract_points(after.x, before.x),
            before.gradient - after.gradient,
        )
        squares = step * step
        change = dot(squares, np.abs(after.curvature - before.curvature))
        if change > MAX_CURVATURE_CHANGE * dot(
            squares, np.minimum(after.curvature, before.curvature)
        ):
            self.pairs.clear()
        elif (product := dot(step, gradient_change)) > 0:
            self.pairs.append((step, gradient_change, product))

    def compute_search_direction(
        self, gradient: Floats, precondition: Callable[[Floats], Floats]
    ) -> Floats:
        """The two-loop recursion."""
        weights = []
        for step, gradient_change, product in reversed(self.pairs):
            weights.append(dot(step, gradient) / product)
            gradient = gradient - weights[-1] * gradient_change
        direction = precondition(gradient)
        for (step, gradient_change, product), weight in zip(self.pairs, weights[::-1], strict=True):
            direction += (weight - dot(gradient_change, direction) / product) * step
        return direction


def subtract_points(after: Floats, before: Floats) -> Floats:
    """The difference is 0 for scores that are fixed at −inf."""
    if before.min(initial=0) > -np.inf:
        return after - before
    return np.subtract(after, before, out=np.zeros_like(after), where=after != before)
