"""The profile objective of the mixed model, against finite differences and dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support import scenarios
from tests.support.experiments import BY_QUERY

import coarsenrank as cr
from coarsenrank.models.mixed_model.empirical_bayes import EmpiricalBayesEstimator
from coarsenrank.models.mixed_model.marginal_likelihood import (
    differentiate_log_determinant,
    sum_variance_statistics,
)
from coarsenrank.optimization.score_hessian import ScoreHessian, SolverBudget
from coarsenrank.preprocessing import partitioning

SEED = 60
CHAINS = cr.Simulation(lists=600, items=30, length=3, queries=2, neighbours=6, users=0)


@pytest.fixture
def fit_objective(monkeypatch):
    """Return a fit's estimator and its maximum, with the autocorrelation then set."""

    def fit_and_capture(table, layout, autocorrelation, is_shared=True):
        captured, original = [], EmpiricalBayesEstimator.fit

        def record_fit(self, start):
            captured.extend([self, maximum := original(self, start)])
            return maximum

        monkeypatch.setattr(EmpiricalBayesEstimator, "fit", record_fit)
        if not is_shared:
            monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)
        cr.fit(table, layout)
        estimator, (objective, point, _) = captured
        builder = replace(objective.build_problem, autocorrelation=autocorrelation)
        objective.set_model(objective.model, builder)
        objective.invalidate_schur()
        return estimator, objective, point.x

    return fit_and_capture


@pytest.mark.parametrize("is_shared", [True, False])
def test_gradient_matches_finite_differences(fit_objective, is_shared):
    _, objective, x = fit_objective(CHAINS.table(), BY_QUERY, 0.7, is_shared)
    rng = np.random.default_rng(0)
    x = x + rng.uniform(0.1, 0.3, x.size)

    def evaluate_profile(x):
        return objective.evaluate(objective.optimize_intercepts(x))

    assert (evaluate_profile(x).shared is not None) == is_shared
    for step in 1e-4 * rng.normal(size=(5, x.size)):
        change = evaluate_profile(x + step).value - evaluate_profile(x - step).value
        assert change == pytest.approx(2 * evaluate_profile(x).gradient @ step, rel=1e-4)


# The incidence factor's share is its expected Hessian, not the observed one.
@pytest.mark.parametrize(("click_rate", "tolerance"), [(1.0, 1e-3), (0.8, 2.0)])
def test_the_schur_complement_is_the_hessian_of_the_profile(fit_objective, click_rate, tolerance):
    log = replace(CHAINS, click_rate=click_rate).table()
    _, objective, x = fit_objective(log, BY_QUERY, 0.7, is_shared=False)
    effects, dense = objective.model.compute_effects(x), objective.dense_effects
    groups = objective.solve_all_groups(point := objective.evaluate(x), 1e-10)
    schur = groups.aggregate(
        lambda solution: ScoreHessian(
            solution, solution.get_sampled_hessians()
        ).compute_schur_complement(dense, SolverBudget(1e-10))[0]
    )

    def sum_gradient(solution):
        by_slope = -solution.problem.covariates @ solution.prior.gradient
        return np.append(solution.likelihood.by_effect[0, dense], by_slope)

    def compute_gradient(step):
        values = effects.impression.values.copy()
        values[dense] += step[: dense.size]
        moved = effects._replace(
            impression=effects.impression._replace(values=values),
            slopes=effects.slopes + step[dense.size :],
        )
        return objective.solve_all_groups(replace(point, effects=moved), 1e-10).aggregate(
            sum_gradient
        )

    steps = 1e-4 * np.eye(len(schur))
    expected = [(compute_gradient(-step) - compute_gradient(step)) / 2e-4 for step in steps]
    assert schur == pytest.approx(np.array(expected), abs=tolerance)


@pytest.mark.parametrize(
    ("log", "layout", "autocorrelation"),
    [
        (
            scenarios.simulate_search(SEED, shared_variance=0.5, query_count=40, page_count=3000)[
                0
            ].drop(columns="position"),
            BY_QUERY,
            0,
        ),
        (scenarios.simulate_matchmaking(SEED, 200, 20, 4000)[0], None, 0.99),
        (scenarios.simulate_knockout_tour(SEED)[0], None, 0.5),
    ],
    ids=["segments", "chain", "tour"],
)
def test_log_determinant_gradient_is_close_to_the_dense_one(
    fit_objective, log, layout, autocorrelation
):
    estimator, objective, x = fit_objective(log, layout, autocorrelation)
    point = objective.evaluate(objective.optimize_intercepts(x)).shared
    variance, level_variances, *_ = estimator.components
    identity, items, state = np.eye(point.x.size), point.group.pairs.items, point.group.state
    curvature = ScoreHessian(point, point.get_sampled_hessians()).multiply_likelihood(identity)
    operator = 0 * identity if state.graph is None else state.graph.matmat(identity)

    def compute_log_determinant(log_parameters):
        root = np.linalg.inv(identity + np.expm1(-log_parameters[-1]) * operator)
        covariance = np.exp(log_parameters[0]) * root @ root.T
        covariance += np.exp(log_parameters[1:-1]).sum() * (items[:, None] == items)
        return np.linalg.slogdet(identity + curvature @ covariance)[1]

    log_parameters = np.log([variance, *level_variances, 1 / (1 - autocorrelation)])
    expected = [
        (
            compute_log_determinant(log_parameters + step)
            - compute_log_determinant(log_parameters - step)
        )
        / 2e-4
        for step in 1e-4 * np.eye(log_parameters.size)
    ]
    actual = differentiate_log_determinant(
        sum_variance_statistics(variance, point),
        [None] * level_variances.size,
        level_variances / variance,
        state.sums.spectrum,
        autocorrelation,
    )
    assert actual.gradient == pytest.approx(expected, rel=0.1, abs=1.5)
