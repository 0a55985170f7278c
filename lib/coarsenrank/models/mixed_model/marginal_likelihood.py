"""The marginal likelihood of the variance components, by Laplace's method.

It is the objective's maximum less Ω/2, with Ω = log det(1 + HK) for the likelihood's curvature H
and the prior's covariance K. Ω is taken in closed form as if opponents were random, then corrected
by the spectrum of the comparison graph. Groups contribute only sums, by item where items have
effects. All variances here are relative to σ², that of the pairs' random effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from coarsenrank.models.mixed_model.comparison_graph import GraphSpectrum
from coarsenrank.models.mixed_model.incidence import differentiate_exponent
from coarsenrank.models.mixed_model.item_effects import LevelMemberships
from coarsenrank.models.mixed_model.random_effect import AutoregressivePrior
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats, dot
from coarsenrank.optimization.score_problem import ScoreEvaluation

SWEEPS = 3


class VarianceStatistics(NamedTuple):
    """Sums over pairs. With h a pair's information on its prior mean and f its degrees of freedom:

    Attributes:
        squares: of the innovations, weighted by σ² / the pair's variance.
        lag_products: of the innovations with their opponents' means.
        freedom, leverage: Σf, and Σf times the share of a deviation that the data determine.
        moments: Σfh and Σfh².
        by_item: h, fh, fh², and the decrease of `squares` / 2 as the item's effect rises.
        by_exponent: see `differentiate_exponent`.
    """

    squares: float
    lag_products: float
    freedom: float
    leverage: float
    moments: Floats
    by_item: Any
    by_exponent: Floats | None


class LogDeterminantDerivatives(NamedTuple):
    """Of Ω: in the log variances of the pairs and of each random effect, then in −log(1 − ρ).

    Attributes:
        gradient: that in a log variance is the number of its effects that the data determine.
        fisher: twice the Fisher information.
        null_fisher: its last element if ρ were 0.
    """

    gradient: Floats
    fisher: Floats
    null_fisher: float


def sum_variance_statistics(
    variance: float, at: ScoreEvaluation, deviations: Floats | None = None
) -> VarianceStatistics:
    """`variance` is σ². `deviations` replace those of `at`, to look one step ahead."""
    prior, components, information = at.problem.prior, at.group.components, at.information
    assert isinstance(prior, AutoregressivePrior)
    innovations, lagged = prior.compute_innovations(
        at.deviations if deviations is None else deviations
    )
    # Each component loses one degree of freedom to its intercept.
    shares = components.compute_shares(information)
    freedom, ratios = (1 - shares).clip(min=0.5), variance * prior.precisions
    leverages = information / (information + freedom * prior.precisions)
    weights = leverages * ratios
    first, by_item = freedom * weights, None
    if at.effects.items is not None:
        decreases = weights * innovations * np.sqrt(prior.precisions)
        decreases -= shares * components.compute_totals(decreases)
        by_item = ScatterAddAccumulator(at.effects.items.size, 4)
        by_item.add_values(at.group.pairs.items, weights, first, first * weights, decreases)
    return VarianceStatistics(
        squares=float(dot(innovations * ratios, innovations)),
        lag_products=0.0 if lagged is None else float(dot(innovations, lagged)),
        freedom=float(dot(freedom, information > 0)),
        leverage=float(dot(freedom, leverages)),
        moments=np.array([first.sum(), dot(first, weights)]),
        by_item=by_item,
        by_exponent=differentiate_exponent(at),
    )


def differentiate_log_determinant(
    statistics: VarianceStatistics,
    levels: Sequence[LevelMemberships | None],
    variances: Floats,
    spectrum: GraphSpectrum,
    autocorrelation: float,
) -> LogDeterminantDerivatives:
    """`levels` give each random effect's level by item. The items' own is last, and None."""
    determined, fisher = statistics.moments[:1], statistics.moments[1:, None]
    if statistics.by_item is not None:
        determined, fisher = _add_item_effects(statistics.by_item.to_array(), levels, variances)

    # On average, a pattern of scores with the eigenvalue λ multiplies the determinant by `factors`.
    count = max(statistics.freedom, TINY)
    by_items = determined[1:].sum() / count
    by_pairs = statistics.leverage / count * (1 - by_items)
    values, denoised, shares = spectrum.eigenvalues, spectrum.denoised, spectrum.shares
    gains = (1 - denoised) / (1 - autocorrelation * values) ** 2
    factors = (1 + by_pairs * (gains - 1) - by_items * denoised).clip(min=1e-12)
    by_share = [
        dot(shares, (gains - 1) / factors),
        *[-dot(shares, denoised / factors)] * len(levels),
    ]
    gradient = determined + (np.diag(determined) - fisher) @ by_share
    by_autocorrelation = 2 * by_pairs * gains / factors * values
    by_autocorrelation *= (1 - autocorrelation) / (1 - autocorrelation * values)

    fisher = np.pad(fisher, (0, 1))
    by_variance = determined[0] / count * gains / factors
    fisher[0, 0] += count * dot(shares, (by_variance - dot(shares, by_variance)) ** 2)
    fisher[0, -1] = fisher[-1, 0] = count * dot(shares, by_variance * by_autocorrelation)
    fisher[-1, -1] = count * dot(shares, by_autocorrelation**2)
    gradient = np.append(gradient, count * dot(shares, by_autocorrelation))
    null_fisher = float(count * dot(shares, (2 * by_pairs * values) ** 2))
    return LogDeterminantDerivatives(gradient, fisher, null_fisher)


def _add_item_effects(
    sums: Floats, levels: Sequence[LevelMemberships | None], variances: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient and the Fisher matrix of the variances, if opponents were random."""
    totals, first, second = sums[:3]
    categories = [one for one in levels if one is not None]
    item_variance = variances[-1] if len(levels) > len(categories) else 0.0
    freedom = first / totals.clip(min=TINY)
    weights = totals / (1 + totals * item_variance)  # of an item, as evidence on its attributes
    # By item, what the other members of its levels leave unknown of it. To its other levels that is
    # more noise, so the categories are swept in turn.
    cavities = [np.zeros(1) for _ in categories]
    by_level = [np.zeros(1) for _ in categories]

    def add_noise(index: int | None = None) -> Floats:
        """By item; or by membership in one category, without that level's own noise."""
        noise = np.broadcast_to(sum(cavities), weights.shape)
        if index is None:
            return weights / (1 + weights * noise)
        items = categories[index].items
        return weights[items] / (1 + weights[items] * (noise[items] - by_level[index]))

    for _ in range(SWEEPS if sum(one.items.size for one in categories) > weights.size else 1):
        for index, category in enumerate(categories):
            reduced = add_noise(index)
            others = (category.compute_totals(reduced) - reduced).clip(min=0)
            by_level[index] = 1 / (others + 1 / variances[index])
            cavities[index] = np.bincount(category.items, by_level[index])
    marginal, prior = add_noise(), item_variance + sum(cavities)
    posterior = prior / (1 + totals * prior)
    mean_weights = second / first.clip(min=TINY)
    determined, fisher = np.zeros(len(levels) + 1), np.zeros((len(levels) + 1,) * 2)
    determined[0] = (first - posterior * second).sum()
    fisher[0, 0] = dot(
        second, 1 - 2 * posterior * mean_weights + posterior**2 * mean_weights * totals
    )
    # The variance that the pairs' and the items' random effects add to an item's estimate.
    noises = {0: mean_weights / totals.clip(min=TINY)}
    if item_variance:
        noises[-1] = np.asarray(item_variance)
        determined[-1] = item_variance * dot(freedom, marginal)
        fisher[-1, -1] = item_variance**2 * dot(freedom, marginal**2)
        fisher[0, -1] = fisher[-1, 0] = item_variance * dot(second, (1 - totals * posterior) ** 2)
    for index, category in enumerate(categories):
        reduced, row = add_noise(index), index + 1
        total = category.sum_groups(reduced)
        level_freedom = category.sum_groups(freedom[category.items] * reduced) / total.clip(
            min=TINY
        )
        level_variances = 1 / (total + 1 / variances[index])
        leverages = level_variances * total
        products = (cavities[index] * other for other in cavities)
        fisher[row, 1 : len(categories) + 1] = [dot(freedom * marginal**2, one) for one in products]
        determined[row], fisher[row, row] = (
            dot(level_freedom, leverages),
            dot(level_freedom, leverages**2),
        )
        overlaps = cavities[index] ** 2 - np.bincount(category.items, by_level[index] ** 2)
        fisher[row, row] += dot(freedom * marginal**2, overlaps)
        for column, noise in noises.items():
            by_membership = np.broadcast_to(noise, weights.shape)[category.items]
            squares = category.sum_groups(reduced**2 * by_membership)
            cross = dot(level_freedom, level_variances * squares * (1 - leverages))
            fisher[column, row] = fisher[row, column] = cross
    return determined, fisher
