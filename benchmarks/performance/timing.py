"""Timing, and the accuracy at which solvers are compared."""

import math
import statistics
import time

import coarsenrank as cr

PLAIN_MODEL = cr.CoarsenPL(math.inf, 2, 2)
MAX_SCORE_ERROR = 1e-3


def time_call(function, repeats=3):
    """Return the median seconds of `repeats` calls, and the last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def compute_score_error(scores, optimum):
    """Return the largest absolute difference of two Series of log scores, after centering."""
    difference = scores - optimum
    return (difference - difference.mean()).abs().max(skipna=False)


def fit_item_scores(log, model=PLAIN_MODEL, **options):
    ranking = cr.fit(log, model=model, progress=False, **options)
    return ranking.scores.set_index("item")["score"]


def fit_optimum(log, model=PLAIN_MODEL):
    settings = cr.Settings(tolerance=1e-5, intervals=False)
    return fit_item_scores(log, model, engine="local", settings=settings)


def format_seconds(seconds):
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_ratio(ratio):
    return f"{ratio:.1f}×"
