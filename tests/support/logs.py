"""Small random logs in every layout, and a reference implementation of the likelihood."""

import math
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa

import coarsenrank as cr
from coarsenrank.execution.progress import Progress
from coarsenrank.likelihood.design import ImpressionEffects
from coarsenrank.models.terms.position import PositionDesign
from coarsenrank.preprocessing.loading import load_training_data, resolve_layout
from coarsenrank.preprocessing.training_data import DataRequirements


@contextmanager
def load_log(table, layout=None, *, with_users=False, engine="auto", shared_segments=True):
    """Yield the `TrainingData`; by default with a single, shared group."""
    with load_training_data(
        resolve_layout(table, layout),
        engine=engine,
        settings=cr.Settings(),
        requirements=DataRequirements(users=with_users, shared_segments=shared_segments),
        progress=Progress(),
    ) as data:
        yield data


def build_position_effects(values):
    """`values` is indexed by position code."""
    return ImpressionEffects((PositionDesign(len(values), 1),), np.asarray(values))


def build_pair_log(*wins, **columns):
    """`build_pair_log("AB", "BC")`: A beats B, then B beats C."""
    return pd.DataFrame([tuple(win) for win in wins], columns=["winner", "loser"]).assign(**columns)


def build_ranking_log(*lists):
    """`build_ranking_log("AB C")`: A and B tie above C."""
    rows = [
        (index, item, rank)
        for index, tiers in enumerate(lists)
        for rank, tier in enumerate(tiers.split())
        for item in tier
    ]
    return pd.DataFrame(rows, columns=["ranking_id", "item", "rank"])


def fit_converged_scores(table, layout=None, model=None, **options):
    ranking = cr.fit(table, layout, model or cr.PlackettLuce(), **options)
    assert ranking.summary.converged
    return ranking.scores.set_index("item")["score"]


def assert_same_ranking(first, second, tolerance=1e-6):
    pd.testing.assert_frame_equal(first.scores, second.scores, atol=tolerance, rtol=tolerance)
    pd.testing.assert_frame_equal(first.effects, second.effects, atol=tolerance, rtol=tolerance)
    for key in ("rows_read", "rows_used", "dropped", "converged"):
        assert first.summary[key] == second.summary[key]


def assert_equivalent(actual, expected):
    """Assert convergence, scores and effects within 0.001, and interval widths within 5%."""
    assert actual.summary.converged
    both = actual.scores.merge(expected.scores, on=["segment", "item"], validate="1:1")
    assert len(both) == len(expected.scores) == len(actual.scores)
    for column in ("score", "wins", "shown", "discounted"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"], atol=1e-3)
    widths = [both[f"score_high_{side}"] - both[f"score_{side}"] for side in "xy"]
    np.testing.assert_allclose(*widths, rtol=0.05)
    np.testing.assert_allclose(actual.effects["effect"], expected.effects["effect"], atol=1e-3)


def is_finite(ranking):
    numbers = ranking.scores.drop(columns="mean_position").select_dtypes("number")
    return np.isfinite(numbers).all(axis=None)


def compute_reference_log_likelihood(tiers, strength):
    """Return one list's log likelihood. `tiers` are lists of keys of `strength`, best first."""
    if len(tiers) == 1:
        total = sum(strength[key] for key in tiers[0])
        return sum(math.log(strength[key] / total) for key in tiers[0]) / len(tiers[0])
    value = 0.0
    for index, tier in enumerate(tiers[:-1]):
        total = sum(strength[key] for remaining in tiers[index:] for key in remaining)
        value += sum(math.log(strength[key] / total) for key in tier)
    return value


LAYOUT_OPTIONS = {
    cr.Votes: {"skipped": "skipped"},
    cr.Rankings: {"repeats": "merge"},
    cr.Impressions: {"repeats": "merge"},
}


def simulate_dirty_log(layout_type, seed, list_count=300):
    """Return a table with ties, weights, users, segments and invalid rows, and its layout."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(list_count):
        shown = [f"item {code}" for code in rng.choice(12, rng.integers(2, 7))]
        if rng.random() < 0.03:
            shown[0] = None
        context = {
            "user_id": f"user {rng.integers(25)}" if rng.random() < 0.8 else None,
            "weight": float(
                rng.choice([1, 1, 1, 2, 0.5, 0, -1], p=[0.3] * 2 + [0.1] * 3 + [0.05] * 2)
            ),
            "shop": rng.choice(["north", "south", "west", None], p=[0.5, 0.3, 0.18, 0.02]),
        }
        rows += [context | row for row in _draw_rows(layout_type, index, shown, rng)]
    layout = layout_type(segment="shop", **LAYOUT_OPTIONS.get(layout_type, {}))
    return pa.Table.from_pylist(rows), layout


def _draw_rows(layout_type, index, shown, rng):
    positions = (rng.permutation(len(shown)) + 1).tolist()
    if layout_type is cr.Pairs:
        return [{"winner": shown[0], "loser": shown[1]}]
    if layout_type is cr.Votes:
        outcome = str(rng.choice(["left", "left", "right", "tie", "skipped"]))
        return [{"left": shown[0], "right": shown[1], "outcome": outcome}]
    if layout_type is cr.Lists:
        return [{"items": shown}]
    if layout_type is cr.Choices:
        return [{"shown": shown, "chosen": shown[: rng.integers(3)], "positions": positions}]
    if layout_type is cr.Rankings:
        return [{"ranking_id": index, "item": item, "rank": int(rng.integers(4))} for item in shown]
    return [
        {
            "impression_id": f"page {index}",
            "item": item,
            "position": position,
            "clicked": bool(rng.random() < 0.6 / position),
            "purchased": bool(rng.random() < 0.1),
        }
        for item, position in zip(shown, positions, strict=True)
    ]


LAYOUTS = [cr.Pairs, cr.Votes, cr.Rankings, cr.Lists, cr.Choices, cr.Impressions]
