"""The stopping rule that all optimizers share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

# A small fit continues past the tolerance toward this error, while its passes are nearly free.
REFINED_DISTANCE = 1e-9
MAX_REFINEMENT_PASSES, REFINEMENT_ENTRIES = 40, 500_000
# Where all items mix, the diagonal preconditioner ends a fit within this many passes.
PRECONDITIONER_SWITCH_PASS = 12
# Within this many tolerances of the optimum, a more expensive preconditioner no longer pays.
NEAR_OPTIMUM = 10
# The rate of convergence is measured over this many iterations, and is trusted down to this ratio.
RATE_ITERATIONS, MIN_RATE = 3, 0.25


@dataclass
class StoppingRule:
    """Tracks the estimated distance to the optimum: the largest error in any parameter.

    Attributes:
        refinement_passes: how many passes may follow once `tolerance` is met.
        is_ill_conditioned: whether to use the sampled Hessian as the preconditioner.
        trace: one record per iteration.
    """

    tolerance: float
    max_passes: int
    refinement_passes: int = 0
    is_ill_conditioned: bool = False
    is_slow: bool = False
    pass_count: int = 0
    distance: float = np.inf
    trace: list[dict[str, float]] = field(default_factory=list)

    @property
    def has_passes_left(self) -> bool:
        return self.pass_count < self.max_passes

    @property
    def has_converged(self) -> bool:
        return self.distance <= self.tolerance

    def update_conditioning(self, is_expected: bool = False) -> bool:
        """Return whether `is_ill_conditioned` has changed. It holds for good once a fit is slow."""
        is_far = self.distance > NEAR_OPTIMUM * self.tolerance
        self.is_slow |= is_far and self.pass_count > PRECONDITIONER_SWITCH_PASS
        before, self.is_ill_conditioned = self.is_ill_conditioned, self.is_slow or is_expected
        return before != self.is_ill_conditioned

    def accept_next_point(self) -> bool:
        """Return whether the next step ends within the tolerance, at the recent rate of decrease.

        It serves where the point after that step can be used without evaluating it.
        """
        if self.refinement_passes > 0 or len(self.trace) <= RATE_ITERATIONS:
            return False
        earlier = self.trace[-1 - RATE_ITERATIONS]["distance"]
        predicted = self.distance * max(
            (self.distance / earlier) ** (1 / RATE_ITERATIONS), MIN_RATE
        )
        if predicted <= self.tolerance:
            self.distance = predicted
            self.trace[-1]["distance"] = predicted
        return self.has_converged

    def should_stop(self, value: float, step: float, compute_bound: Callable[[], float]) -> bool:
        """Record an iteration. `compute_bound` bounds the error that the step does not reveal."""
        # A fit that takes long has slow directions, so its steps understate the distance left.
        safety_factor = max(2, min(self.pass_count / 3, 6), self.pass_count / 25)
        self.distance = float(safety_factor * step)
        if self.distance <= NEAR_OPTIMUM * self.tolerance:
            self.distance = max(self.distance, compute_bound())
        self.trace.append({"pass": self.pass_count, "objective": value, "distance": self.distance})
        if not self.has_passes_left or not np.isfinite(self.distance):
            return True
        self.refinement_passes -= self.has_converged
        return self.has_converged and (
            self.distance <= REFINED_DISTANCE or self.refinement_passes < 0
        )


def count_refinement_passes(entry_count: int) -> int:
    return min(MAX_REFINEMENT_PASSES, REFINEMENT_ENTRIES // max(entry_count, 1))
