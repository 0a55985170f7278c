"""The plain fit against published scores and choix, and the virtual item against real pairs."""

import choix
import numpy as np
import pandas as pd
import pytest
from tests.models.test_algorithm_one import draw_lists
from tests.support.logs import build_pair_log, fit_converged_scores

import coarsenrank as cr
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.optimization.priors import VirtualItemPrior

ALWAYS_LAST = "Hillenburg|Bradberry|Hedlesky|Renfrow"


def test_nascar_scores_match_hunters_published_scores(datasets):
    races = pd.read_parquet(datasets / "nascar2002" / "rankings.parquet")
    published = pd.read_csv(datasets / "nascar2002" / "published.csv", index_col="item")
    with pytest.raises(cr.DataError, match="Hillenburg"):
        fit_converged_scores(races)
    scores = fit_converged_scores(races[~races["item"].str.contains(ALWAYS_LAST)])
    relative = (scores - scores["Austin Cameron"])[published.index]
    assert relative.to_numpy() == pytest.approx(published["log_worth"].to_numpy(), abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_rankings_pairs_and_choices_agree_with_choix(seed):
    lists = draw_lists(seed, item_count=12, list_count=400)
    wins, choices = [order[:2] for order in lists], [(order[0], order[1:]) for order in lists]
    cases = [
        (pd.DataFrame({"items": lists}), choix.ilsr_rankings(12, lists)),
        (pd.DataFrame(wins, columns=["winner", "loser"]), choix.ilsr_pairwise(12, wins)),
        (
            pd.DataFrame({"shown": lists, "chosen": [order[0] for order in lists]}),
            choix.ilsr_top1(12, choices),
        ),
    ]
    for table, expected in cases:
        assert fit_converged_scores(table).sort_index().to_numpy() == pytest.approx(
            expected, abs=1e-4
        )


def test_virtual_item_adds_one_win_and_one_loss_per_item():
    wins = ["AB", "AB", "AC", "BC", "DE"]  # A is unbeaten, and D and E are a separate component
    explicit = build_pair_log(
        *wins, *(pair for item in "ABCDE" for pair in (item + "V", "V" + item))
    )
    expected = fit_converged_scores(explicit).drop("V")
    scores = fit_converged_scores(build_pair_log(*wins), model=cr.PlackettLuce(virtual_item=True))
    assert scores.to_dict() == pytest.approx((expected - expected.mean()).to_dict(), abs=1e-4)


def test_the_virtual_items_derivatives_match_finite_differences():
    scores, step = np.array([-30, -2, 0.1, 1, 800]), 1e-5
    density = VirtualItemPrior(Grouping(np.zeros(5, int))).evaluate
    exact = density(scores)
    for item, offset in enumerate(np.eye(5) * step):
        above, below = density(scores + offset), density(scores - offset)
        slope = (above.value - below.value) / (2 * step)
        curvature = (below.gradient - above.gradient)[item] / (2 * step)
        assert (exact.gradient[item], exact.curvature[item]) == pytest.approx(
            (slope, curvature), abs=1e-6
        )


def test_optimal_intercepts_are_found_from_extreme_scores():
    prior = VirtualItemPrior(Grouping(np.array([0, 0, 0, 1, 1, 2, 2])))
    scores = np.array([300, 310, 480, -1, 4, -90, 70.0])
    scores += prior.compute_intercepts(scores)
    assert prior.components.sum_groups(prior.evaluate(scores).gradient) == pytest.approx(
        0, abs=1e-9
    )
    assert np.diff(scores)[[0, 1, 3]] == pytest.approx([10, 170, 5])
