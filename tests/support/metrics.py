"""Accuracy metrics of fitted scores against the true ones."""

import pandas as pd

from coarsenrank.evaluation.agreement import compute_kendall_agreement


def join_truth(scores, truth):
    """Return the rows of `scores` that `truth` has, with a column `truth` centered per segment.

    `truth` is a Series indexed by item or by (segment, item), or a frame of `item` and `score`.
    """
    if isinstance(truth, pd.DataFrame):
        truth = truth.set_index("item")["score"]
    keys = ["segment", "item"][-truth.index.nlevels :]
    table = scores.join(truth.rename("truth"), on=keys).dropna(subset="truth")
    means = table.groupby("segment", dropna=False)["truth"].transform("mean")
    return table.assign(truth=table["truth"] - means.fillna(table["truth"].mean()))


def measure_table_agreement(table):
    """Return the share of item pairs in the true order, for a result of `join_truth`."""
    return compute_kendall_agreement(table["truth"], table["score"], table["segment"])


def measure_ranking_agreement(ranking, truth):
    return measure_table_agreement(join_truth(ranking.scores, truth))


def measure_score_coverage(table):
    return table["truth"].between(table["score_low"], table["score_high"]).mean()


def measure_rank_coverage(table):
    ranks = table["truth"].rank(ascending=False)
    return ranks.between(table["rank_low"], table["rank_high"]).mean()


def get_interval_widths(scores):
    return scores["score_high"] - scores["score_low"]


def get_discounted_share(ranking):
    return ranking.summary.details.get("discounted_share", 0)
