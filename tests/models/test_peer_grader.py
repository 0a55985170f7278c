import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit
from tests.support.logs import (
    build_position_effects,
    build_ranking_log,
    compute_reference_log_likelihood,
    fit_converged_scores,
    load_log,
    simulate_dirty_log,
)

import coarsenrank as cr
from coarsenrank.models.paper.peer_grader import sum_graded_likelihood


def test_scores_maximize_the_reference_joint_objective():
    lists = {"u": ["A B C D", "A CD", "B D"], "v": ["D C B A", "AB C"], None: ["A D", "BC"]}
    table = build_ranking_log(*(tiers for user_lists in lists.values() for tiers in user_lists))
    table["user_id"] = table["ranking_id"].map(dict(enumerate("uuuvv")))

    def compute_loss(x):
        scores, reliabilities = x[:4], np.exp(x[4:])
        value = (log_expit(scores) + log_expit(-scores)).sum()
        value += (9 * np.log(reliabilities) - 10 * reliabilities).sum()
        for user_lists, reliability in zip(lists.values(), [*reliabilities, 1], strict=True):
            strength = dict(zip("ABCD", np.exp(reliability * scores), strict=True))
            value += sum(
                compute_reference_log_likelihood(tiers.split(), strength) for tiers in user_lists
            )
        return -value

    optimum = minimize(compute_loss, np.zeros(6)).x[:4]
    scores = fit_converged_scores(table, model=cr.PeerGrader()).sort_index()
    assert scores.to_numpy() == pytest.approx(optimum - optimum.mean(), abs=1e-4)


def test_the_gradient_matches_finite_differences():
    with load_log(
        *simulate_dirty_log(cr.Impressions, seed=0, list_count=80), with_users=True
    ) as data:
        [block], code_count = data.shared_group.blocks.collect(), data.positions.size

    def evaluate_likelihood(x):
        scores, effects = np.split(x, [block.pair_count])
        return sum_graded_likelihood(block, scores, build_position_effects(effects))

    x, *directions = np.random.default_rng(0).normal(size=(6, block.pair_count + code_count))
    gradient = np.append(
        evaluate_likelihood(x).by_pair.to_array()[0], evaluate_likelihood(x).by_effect[0]
    )
    for direction in directions:
        up, down = (
            evaluate_likelihood(x + step * direction).log_likelihood for step in (1e-5, -1e-5)
        )
        assert math.isclose(gradient @ direction, (up - down) / 2e-5, rel_tol=1e-6)
