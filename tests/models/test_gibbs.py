"""The sampler and DIC against posteriors computed by quadrature."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import (
    LAYOUTS,
    build_ranking_log,
    compute_reference_log_likelihood,
    load_log,
    simulate_dirty_log,
)

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.likelihood.design import NO_EFFECTS
from coarsenrank.models.paper import canonical
from coarsenrank.models.paper.dic import find_plateau
from coarsenrank.models.paper.gibbs import GibbsSampler
from coarsenrank.preprocessing import encoding

LOGS = {
    "two items": ["A B"] * 7 + ["B A"] * 2 + ["AB"],
    "three items": ["A B C"] * 5 + ["B AC", "AC B", "AC B", "ABC", "C A", "A C"],
}
ALPHAS, SHAPE, RATE = (2.0, 50.0), 2.0, 3.0


def integrate_posterior(lists, alpha):
    """Return the posterior means of the strengths' shares, their squares and the log likelihood.

    Under the Gamma prior the shares are Dirichlet, and the likelihood depends only on them.
    """
    items = sorted(set("".join(lists)) - {" "})
    steps = itertools.product((np.arange(60) + 0.5) / 60, repeat=len(items) - 1)
    shares = np.array([[*step, 1 - sum(step)] for step in steps if sum(step) < 0.999])
    log_likelihoods = np.array(
        [sum_log_likelihood(lists, dict(zip(items, point, strict=True))) for point in shares]
    )
    density = np.exp(alpha / (alpha + len(lists)) * log_likelihoods) * shares.prod(axis=1) ** (
        SHAPE - 1
    )
    return [
        np.average(value, axis=0, weights=density) for value in (shares, shares**2, log_likelihoods)
    ]


def sum_log_likelihood(lists, strength):
    return sum(compute_reference_log_likelihood(tiers.split(), strength) for tiers in lists)


@pytest.mark.parametrize("lists", LOGS.values(), ids=LOGS)
def test_draws_match_the_posterior_moments(lists):
    with load_log(build_ranking_log(*lists)) as data:
        items, sampler = data.shared_group.pair_count, GibbsSampler(ALPHAS, SHAPE, RATE, seed=1)
        chains = sampler.iterate_draws(data.shared_group, np.ones((2, items)), NO_EFFECTS)
        draws = list(itertools.islice(chains, 10, 3010))
    for chain, alpha in enumerate(ALPHAS):
        strengths = np.array([draw.strengths[chain] for draw in draws])
        shares = strengths / strengths.sum(axis=1, keepdims=True)
        mean, square, mean_log_likelihood = integrate_posterior(lists, alpha)
        assert shares.mean(axis=0) == pytest.approx(mean, abs=0.012)
        assert shares.std(axis=0) == pytest.approx(np.sqrt(square - mean**2), rel=0.06)
        assert strengths.mean(axis=0) == pytest.approx(mean * items * SHAPE / RATE, rel=0.06)
        assert np.mean([draw.log_likelihood[chain] for draw in draws]) == pytest.approx(
            mean_log_likelihood, 0.03
        )


def test_dic_matches_quadrature():
    lists = LOGS["three items"]
    model = cr.CoarsenPL("dic", SHAPE, RATE, candidates=ALPHAS, draws=2000)
    for row in cr.dic_curve(build_ranking_log(*lists), model=model).table.itertuples():
        mean, _, mean_log_likelihood = integrate_posterior(lists, row.alpha)
        penalty = (
            sum_log_likelihood(lists, dict(zip("ABC", mean, strict=True))) - mean_log_likelihood
        )
        assert row.dic == pytest.approx(-2 * mean_log_likelihood + 2 * penalty, rel=0.03)


def test_plateau_is_the_first_value_within_a_tenth_of_the_range():
    assert find_plateau(np.array([190, 200, 150, 111, 109, 100, 102.0])) == 4
    assert find_plateau(np.array([5.0, 5.0])) == 0


def compute_dic_values(table, layout=None, **fields):
    return cr.dic_curve(table, layout, cr.CoarsenPL("dic", 2, draws=3, **fields)).table["dic"]


@pytest.mark.parametrize("layout_type", LAYOUTS)
def test_dic_curve_does_not_depend_on_row_order_or_block_size(layout_type, monkeypatch):
    monkeypatch.setattr(canonical, "CANONICAL_ENTRIES", 150)
    table, layout = simulate_dirty_log(layout_type, seed=0, list_count=120)
    expected = compute_dic_values(table, layout, candidates=(3, 300))
    monkeypatch.setattr(encoding, "BATCH_ENTRIES", 100)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert compute_dic_values(shuffled, layout, candidates=(3, 300)).tolist() == pytest.approx(
        expected, 1e-7
    )


def test_dic_curve_depends_on_the_seed_and_treats_weights_as_row_counts():
    rows = build_ranking_log(*LOGS["two items"])
    weighted = build_ranking_log("A B", "B A", "AB").assign(weight=np.repeat([7, 2, 1], 2))
    assert compute_dic_values(weighted).tolist() == pytest.approx(compute_dic_values(rows), 1e-7)
    assert compute_dic_values(rows, seed=1).tolist() != pytest.approx(
        compute_dic_values(rows), 1e-3
    )


def test_candidates_share_passes_and_the_fit_uses_the_selected_alpha():
    table, layout = simulate_dirty_log(cr.Lists, seed=1)
    model = cr.CoarsenPL("dic", draws=20)
    curve = cr.dic_curve(table, layout, model)
    assert len(curve.table) == 12
    assert curve.ranking.summary.passes < 12 * 20
    fixed = cr.fit(table, layout, replace(model, alpha=curve.alpha))
    pd.testing.assert_frame_equal(curve.ranking.scores, fixed.scores)


def test_large_log_uses_fewer_draws_and_selects_a_similar_alpha(monkeypatch):
    table = Simulation(form="pairs", lists=5000, items=200, users=0).table()
    default = cr.dic_curve(table)
    monkeypatch.setattr("coarsenrank.models.paper.dic.DRAWN_ENTRIES", 1000)
    reduced = cr.dic_curve(table)
    assert reduced.ranking.summary.passes < default.ranking.summary.passes - 40
    assert reduced.alpha / default.alpha in (0.5, 1, 2)
