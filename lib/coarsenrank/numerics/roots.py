"""Vectorized one-dimensional root finding."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from coarsenrank.numerics.arrays import TINY, Floats

MAX_STEP, TOLERANCE, MAX_ITERATIONS = 4.0, 1e-7, 500


def find_roots(function: Callable[[Floats], tuple[Floats, Floats]], start: Floats) -> Floats:
    """Find the roots of independent decreasing functions by Newton's method with bisection.

    `function(x)` returns `(f(x), -f'(x))`, each of shape (root_count,).
    """
    x, low, high = start, np.full(start.size, -np.inf), np.full(start.size, np.inf)
    for _ in range(MAX_ITERATIONS):
        value, curvature = function(x)
        step = value / np.maximum(curvature, np.abs(value) / MAX_STEP).clip(min=TINY)
        low, high = np.where(value > 0, x, low), np.where(value < 0, x, high)
        is_solved = (np.abs(step) < TOLERANCE) | (high - low < TOLERANCE)
        x = x + step
        is_outside = ((x <= low) | (x >= high)) & (np.abs(step) >= TOLERANCE)
        x[is_outside] = (low[is_outside] + high[is_outside]) / 2
        if is_solved.all():
            break
    return x
