"""Rank breaking, and the models that use it."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit
from tests.support.logs import build_ranking_log, fit_converged_scores, load_log

import coarsenrank as cr
from coarsenrank.models.paper import pairs as breaking

LISTS = ["A B C D", "AB C DE", "C ABE", "BDE", "E DC A", "D A", "CE", "B CDE A"]


def generate_reference_pairs(lists):
    for tiers in map(str.split, lists):
        for index, tier in enumerate(tiers):
            yield from ((a, b, 1.0) for a in tier for b in "".join(tiers[index + 1 :]))
            if index == 0 or index < len(tiers) - 1:
                yield from ((a, b, 0.5) for a, b in itertools.permutations(tier, 2))


@pytest.mark.parametrize("block_entries", [16, 2_000_000])
def test_ties_become_half_wins_and_the_unranked_tail_gives_no_pairs(block_entries, monkeypatch):
    monkeypatch.setattr(breaking, "BATCH_ENTRIES", block_entries)
    reference = pd.DataFrame(generate_reference_pairs(LISTS), columns=["winner", "loser", "weight"])
    expected = fit_converged_scores(reference, model=cr.CoarsenPL(math.inf))
    scores = fit_converged_scores(build_ranking_log(*LISTS), model=cr.CoarsenBT(math.inf))
    assert scores.to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)


def test_thurstone_maximizes_the_reference_objective():
    index, tau = "ABCDE".index, 3 / (3 + len(LISTS))
    wins = [(index(a), index(b), weight) for a, b, weight in generate_reference_pairs(LISTS)]

    def compute_loss(scores):
        scaled = 2 / math.sqrt(math.pi) * scores
        fit = sum(weight * log_expit(scaled[a] - scaled[b]) for a, b, weight in wins)
        return -tau * fit - (log_expit(scaled) + log_expit(-scaled)).sum()

    optimum = minimize(compute_loss, np.zeros(5)).x  # by finite differences
    scores = fit_converged_scores(build_ranking_log(*LISTS), model=cr.CoarsenTH(3)).sort_index()
    assert scores.to_numpy() == pytest.approx(optimum - optimum.mean(), abs=1e-4)


def test_pair_blocks_respect_the_batch_size(monkeypatch):
    monkeypatch.setattr(breaking, "BATCH_ENTRIES", 1000)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"items": [rng.choice(500, 10, replace=False) for _ in range(100)]})
    with load_log(table) as data:
        blocks = data.shared_group.blocks.flat_map(breaking.break_block).collect()
    sizes = [block.entry_count for block in blocks]
    assert max(sizes) <= 1000
    assert sum(sizes) == 2 * 45 * 100


def test_pairs_keep_their_positions():
    clicks = pd.DataFrame(
        {"shown": [["A", "B", "C"], ["B", "C", "A"], ["C", "A", "B"]] * 3, "weight": 1.0}
    )
    clicks["chosen"] = [shown[row // 3] for row, shown in enumerate(clicks["shown"])]
    clicks["weight"] = np.repeat([40.0, 20, 10], 3)
    ranking = cr.fit(clicks, cr.Choices(positions="order"), cr.CoarsenBT(math.inf))
    assert ranking.positions["effect"].to_numpy() == pytest.approx(np.log([1, 0.5, 0.25]), abs=0.01)
    assert any("too narrow" in warning for warning in ranking.summary.cautions)


@pytest.mark.parametrize("model", [cr.CoarsenBT(10), cr.CoarsenTH(10), cr.CrowdBT()], ids=repr)
def test_a_list_with_too_many_pairs_is_refused(model):
    table = pd.DataFrame({"items": [list(range(1001))], "user_id": "u"})
    with pytest.raises(cr.DataError, match="1,001 items would break into 500,500 pairs"):
        cr.fit(table, model=model)


def test_a_log_with_too_many_pairs_is_refused():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"items": [rng.permutation(1000) for _ in range(201)]})
    with pytest.raises(cr.DataError, match="100,399,500 pairs, and the limit is 100,000,000"):
        cr.fit(table, model=cr.CoarsenBT(10))
