"""Experiments on simulated logs. The tests bound their results, and the benchmarks print them."""

import math
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
from tests.support.metrics import (
    get_discounted_share,
    get_interval_widths,
    join_truth,
    measure_rank_coverage,
    measure_ranking_agreement,
    measure_score_coverage,
    measure_table_agreement,
)
from tests.support.scenarios import POSITION_BIAS

import coarsenrank as cr
from coarsenrank.models.estimation import build_estimate, maximize_posterior
from coarsenrank.optimization.priors import NormalPrior
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing import sampling
from coarsenrank.uncertainty import score_variances

BY_QUERY = cr.Impressions(segment="query")
WITH_ACCOUNTS = cr.Settings(accounts=True)
# Maximum likelihood, kept finite by one win and one loss against an average item.
BASELINE_MODEL = cr.PlackettLuce(virtual_item=True)
CLEAN_SIMULATIONS = {
    "pairs": cr.Simulation(form="pairs", lists=40_000, users=4000, popularity=0.7),
    "clicks": cr.Simulation(lists=25_000, users=2500, popularity=0.7),
}
HEAD_QUERY_COUNT, TAIL_QUERY_COUNT = 20, 200
SMOOTHINGS = (1, 2, 5, 10, 20, 50, 100)
MIN_WINS_FOR_SCALE = 100


@dataclass(frozen=True)
class Ridge(cr.Model):
    """Plackett-Luce under a fixed N(0, 1) prior."""

    def fit(self, data):
        def build_problem(group):
            return ScoreProblem(group, NormalPrior(group.components, 1.0))

        return build_estimate(data, maximize_posterior(data, build_problem))


def measure_search_accuracy(log, truth):
    """A gain is in agreement, over the better of the click rate and the logged order."""
    first_tail_query = truth.index[-1][0] + 1 - TAIL_QUERY_COUNT

    def split_head_and_tail(ranking):
        table = join_truth(ranking.scores, truth)
        queries = table["segment"]
        return table[queries < HEAD_QUERY_COUNT], table[queries >= first_tail_query]

    rankings = [cr.fit(log, BY_QUERY, model) for model in (None, cr.ClickRate(), cr.LoggedOrder())]
    tables = [split_head_and_tail(ranking) for ranking in rankings]
    default, *baselines = ([measure_table_agreement(table) for table in pair] for pair in tables)
    head_gain, tail_gain = default - np.max(baselines, axis=0)
    tenth_position_effect = rankings[0].positions["effect"].iloc[9]
    return {
        "head_gain": head_gain,
        "tail_gain": tail_gain,
        "position_error": abs(tenth_position_effect + POSITION_BIAS * np.log(10)),
        "head_coverage": measure_score_coverage(tables[0][0]),
    }


def measure_top_items(log, truth):
    """Return the mean true score of the top 20 items, and their intervals' coverage.

    The integer keys give that mean under clicks over expected clicks, by its smoothing.
    """

    def select_top(model):
        return join_truth(cr.fit(log, model=model).scores, truth).head(20)

    top = select_top(None)
    baselines = {
        smoothing: select_top(cr.ClicksOverExpected(smoothing))["truth"].mean()
        for smoothing in SMOOTHINGS
    }
    return {"mean_truth": top["truth"].mean(), "coverage": measure_score_coverage(top), **baselines}


def measure_interval_widening(log):
    """Return the median relative widening of the intervals when a winless player is added."""
    losses = pd.DataFrame({"winner": log["winner"].drop_duplicates().head(3), "loser": -1})
    before, after = (
        get_interval_widths(cr.fit(games).scores.set_index("item"))
        for games in (log, pd.concat([log, losses]))
    )
    return (after / before).median() - 1


def _measure_agreement_loss(ranking, honest_log, truth):
    """Return the baseline model's agreement on the honest traffic, minus that of `ranking`."""
    baseline = cr.fit(honest_log, model=BASELINE_MODEL)
    return measure_ranking_agreement(baseline, truth) - measure_ranking_agreement(ranking, truth)


def measure_honest_log(log, truth):
    ranking = cr.fit(log)
    return {
        "agreement_loss": _measure_agreement_loss(ranking, log, truth),
        "discounted_share": get_discounted_share(ranking),
    }


def measure_attacked_log(log, truth):
    ranking, is_honest = cr.fit(log, settings=WITH_ACCOUNTS), log["user_id"] >= 0
    flagged = ranking.accounts["user"]
    return {
        "agreement_loss": _measure_agreement_loss(ranking, log[is_honest], truth),
        "bot_recall": (flagged < 0).sum() / log["user_id"][~is_honest].nunique(),
        "false_positive_rate": (flagged >= 0).sum() / log["user_id"][is_honest].nunique(),
    }


def measure_clean_log(simulation, baseline_model=BASELINE_MODEL):
    """`scale` is the slope of the fitted on the true scores, among the items with many wins."""
    log, truth = simulation.table(), simulation.truth()
    ranking = cr.fit(log)
    table = join_truth(ranking.scores, truth)
    frequent = table.nlargest(max(20, (table["wins"] >= MIN_WINS_FOR_SCALE).sum()), "wins")
    baseline_agreement = measure_ranking_agreement(cr.fit(log, model=baseline_model), truth)
    return {
        "baseline_agreement": baseline_agreement,
        "agreement_gain": measure_table_agreement(table) - baseline_agreement,
        "scale": np.polyfit(frequent["truth"], frequent["score"], 1)[0],
        "score_coverage": measure_score_coverage(table),
        "rank_coverage": measure_rank_coverage(table),
        "passes": ranking.summary.passes,
    }


def measure_interval_approximation(simulation):
    """Return quantiles of the interval widths under the large-log approximation over the exact."""
    log = simulation.table()
    layout_type = cr.Pairs if simulation.form == "pairs" else cr.Impressions
    layout = layout_type(segment="query") if simulation.queries > 1 else None
    with (
        mock.patch.object(score_variances, "ALWAYS_INVERTED", math.inf),
        mock.patch.object(sampling, "MAX_WHOLE_ENTRIES", math.inf),
    ):
        exact = cr.fit(log, layout).scores
    with (
        mock.patch.multiple(score_variances, ALWAYS_INVERTED=0, MAX_INVERTED=0),
        mock.patch.object(sampling, "MAX_WHOLE_ENTRIES", 1),
    ):
        approximate = cr.fit(log, layout).scores
    both = exact.merge(approximate, on=["segment", "item"])
    ratios = (both["score_high_y"] - both["score_y"]) / (both["score_high_x"] - both["score_x"])
    low, median, high = ratios.quantile([0.05, 0.5, 0.95])
    return {"5%": low, "median": median, "95%": high}
