import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tests.support.logs import build_pair_log, fit_converged_scores

import coarsenrank as cr
from coarsenrank.evaluation.agreement import compute_kendall_agreement
from coarsenrank.models.paper.crowd_bt import Beliefs


def test_update_matches_numerical_derivatives_and_moments():
    beliefs = Beliefs(item_count=2, user_count=2, prior=(5, 2))
    beliefs.means, beliefs.variances = [0.3, 1.1], [0.6, 0.2]
    beliefs.update_moments([(0, 1, 1, 1.0)])

    def compute_win_probability(gap):
        return 1 / (1 + math.exp(-gap))

    def differentiate_twice(function, point=-0.8, step=1e-4):
        low, middle, high = function(point - step), function(point), function(point + step)
        return (high - low) / (2 * step), (high - 2 * middle + low) / step**2

    slope, curvature = differentiate_twice(
        lambda gap: math.log(5 * compute_win_probability(gap) + 2 * compute_win_probability(-gap))
    )
    assert beliefs.means == pytest.approx([0.3 + 0.6 * slope, 1.1 - 0.2 * slope])
    assert beliefs.variances == pytest.approx([0.6 + 0.36 * curvature, 0.2 + 0.04 * curvature])

    probability = (
        compute_win_probability(-0.8)
        + (0.6 + 0.2) * differentiate_twice(compute_win_probability)[1] / 2
    )
    quality = np.linspace(0, 1, 20_001)
    density = stats.beta.pdf(quality, 5, 2) * (
        quality * probability + (1 - quality) * (1 - probability)
    )
    matched = stats.beta(beliefs.right[1], beliefs.wrong[1])
    for power in (1, 2):
        assert matched.moment(power) == pytest.approx(np.average(quality**power, weights=density))


def test_adversarial_users_do_not_degrade_the_ranking():
    rng = np.random.default_rng(0)
    truth = 2 * rng.normal(size=30)
    (first, second), users = rng.integers(30, size=(2, 1500)), rng.integers(30, size=1500)
    first_wins = (truth[first] - truth[second] + rng.logistic(size=1500) > 0) ^ (users < 11)
    log = pd.DataFrame(
        {
            "winner": np.where(first_wins, first, second),
            "loser": np.where(first_wins, second, first),
            "user_id": users,
        }
    )
    crowd, plain = (
        compute_kendall_agreement(truth, fit_converged_scores(log, model=model).sort_index())
        for model in (cr.CrowdBT(), cr.PlackettLuce())
    )
    assert crowd > 0.9 > 0.85 > plain


def test_fit_depends_on_the_seed_and_treats_weights_as_row_counts():
    rows = build_pair_log("AB", "AB", "AB", "BC", "CA", user_id=list("uuuvv"))
    weighted = build_pair_log("AB", "BC", "CA", user_id=list("uvv"), weight=[3, 1, 1])
    scores = fit_converged_scores(rows, model=cr.CrowdBT())
    assert fit_converged_scores(weighted, model=cr.CrowdBT()).equals(scores)
    assert not fit_converged_scores(rows, model=cr.CrowdBT(seed=1)).equals(scores)


def test_too_many_pairs_are_refused_before_the_blocks_are_collected(monkeypatch):
    monkeypatch.setattr("coarsenrank.models.paper.crowd_bt._sort_wins", None)
    with pytest.raises(cr.DataError, match="one process and takes at most 5,000,000 pairs"):
        cr.fit(build_pair_log("AB", "BA", user_id="u", weight=3e6), model=cr.CrowdBT())


@pytest.mark.parametrize("prior", [(1, 1), (5, 0), (5,), 5])
def test_invalid_quality_prior_is_rejected(prior):
    with pytest.raises(cr.ConfigError, match="quality_prior"):
        cr.CrowdBT(prior)
