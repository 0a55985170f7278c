"""Anderson acceleration of a fixed-point iteration z ← z + f(z).

It serves where the parameters and the variance components move together, so that no one objective
is available for a line search.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from coarsenrank.numerics.arrays import Floats, dot

HISTORY_VALUES, MIN_HISTORY, MAX_HISTORY = 15_000_000, 4, 12
# Beyond a step of this size f is too nonlinear to extrapolate, and no extrapolation goes further.
LINEAR_RANGE = 1.0
REGULARIZATION = 1e-10


class AndersonAccelerator:
    """`weights` define the norm in which the residual f is minimized."""

    def __init__(self, weights: Floats) -> None:
        self._weights, self._damping = weights, 1.0
        self._previous: tuple[Floats, Floats] | None = None
        length = min(max(HISTORY_VALUES // weights.size, MIN_HISTORY), MAX_HISTORY)
        self._changes: deque[tuple[Floats, Floats]] = deque(maxlen=length)

    def clear_history(self) -> None:
        """Call it when f itself has changed. A long step is still checked for an overshoot."""
        self._changes.clear()
        if self._previous is not None and np.abs(self._previous[1]).max() <= LINEAR_RANGE:
            self._previous = None

    def compute_step(self, z: Floats, residual: Floats) -> Floats:
        """Return the step from `z`, given f(z)."""
        weighted, previous = self._weights * residual, self._previous
        self._previous = z, residual
        if previous is None:
            return self._damping * residual
        previous_square = dot(self._weights * previous[1], previous[1])
        if max(np.abs(residual).max(), np.abs(previous[1]).max()) > LINEAR_RANGE:
            # A step that turns back, and is hardly shorter, has overshot.
            square, product = dot(weighted, residual), dot(weighted, previous[1])
            if product < -np.sqrt(square * previous_square) / 2 and 4 * square > previous_square:
                self._damping /= 2
            elif product > 0:
                self._damping = min(1, 1.5 * self._damping)
            self._changes.clear()
            return self._damping * residual
        self._damping = min(1, 1.5 * self._damping)
        if dot(weighted, residual) > 4 * previous_square:
            self._changes.clear()
        self._changes.append((z - previous[0], residual - previous[1]))
        step = self._extrapolate_step(residual, weighted)
        if dot(step, weighted) <= 0:
            # It leads to an unstable fixed point, such as a saddle of the marginal likelihood.
            # The residual alone would creep away from it, so the extrapolation is reflected.
            self._changes.clear()
            step = 2 * residual - step
        return step / max(1, np.abs(step).max() / LINEAR_RANGE)

    def _extrapolate_step(self, residual: Floats, weighted: Floats) -> Floats:
        changes = [change for _, change in self._changes]
        gram = np.empty((len(changes), len(changes)))
        for row, change in enumerate(changes):
            scaled = self._weights * change
            gram[row, row:] = gram[row:, row] = [dot(scaled, other) for other in changes[row:]]
        gram += np.diag(REGULARIZATION * np.diag(gram) + 1e-300)
        mixture = np.linalg.solve(gram, [dot(weighted, change) for change in changes])
        step = residual.copy()
        for weight, (move, change) in zip(mixture, self._changes, strict=True):
            step -= weight * (move + change)
        return step
