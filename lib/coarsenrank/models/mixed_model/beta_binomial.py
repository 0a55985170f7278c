"""Beta-binomial rates. `counts` has a row of successes and a row of trials."""

import numpy as np
from scipy.special import betaln, softmax

from coarsenrank.numerics.arrays import Floats

# The standard deviations of log odds that are averaged over, all equally likely a priori.
DEVIATIONS = np.geomspace(0.02, 4, 40)
# This many rates are enough to estimate one from.
SAMPLE_SIZE = 10_000


def to_beta(rates: Floats | float, deviation: float) -> tuple[Floats, Floats]:
    """Return a beta distribution with these means and about that standard deviation of log odds."""
    return 1 / (deviation**2 * (1 - np.asarray(rates))), 1 / (deviation**2 * np.asarray(rates))


def shrink_rates(counts: Floats, priors: Floats, deviation: float) -> tuple[Floats, Floats]:
    """Return the posterior mean rates, and the variances of their logs."""
    a, b = to_beta(priors, deviation)
    a, b = a + counts[0], b + (counts[1] - counts[0]).clip(min=0)
    return (a / (a + b)).clip(1e-12, 1 - 1e-12), np.log1p(b / (a * (a + b + 1)))


def estimate_deviation(counts: Floats, priors: Floats | float) -> float:
    """Average DEVIATIONS by their beta-binomial likelihood."""
    successes, failures = counts[0], (counts[1] - counts[0]).clip(min=0)
    shapes = (to_beta(priors, deviation) for deviation in DEVIATIONS)
    evidence = [(betaln(a + successes, b + failures) - betaln(a, b)).sum() for a, b in shapes]
    return float(np.exp(softmax(evidence) @ np.log(DEVIATIONS)))
