"""coarsenrank and the fastest of scikit-learn and choix, from pandas to labeled scores.

Each peer gets the loosest tolerance that brings every score within 0.001 of its optimum; the search
for it is not timed. No peer computes intervals, so coarsenrank is timed without and with them.
"""

import warnings
from bisect import bisect_left
from functools import partial

import choix
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import coarsenrank as cr
from benchmarks.performance import inputs
from benchmarks.performance.timing import (
    MAX_SCORE_ERROR,
    compute_score_error,
    fit_item_scores,
    format_ratio,
    format_seconds,
    time_call,
)
from benchmarks.tables import print_header, print_row

ITEM_COUNTS = (100, 1_000, 10_000, 100_000)
# choix and newton-cholesky allocate an items × items matrix.
MAX_DENSE_ITEMS = 1_000
# Descending. The last tolerance gives the peer's optimum.
PAIR_TOLERANCES = [10 ** (-exponent / 2) for exponent in range(2, 21)]
RANKING_TOLERANCES = [1, 0.1, 0.01, 1e-3, 1e-5]


def encode_pairs(pairs):
    codes, items = pd.factorize(pd.concat([pairs["winner"], pairs["loser"]], ignore_index=True))
    return codes.reshape(2, -1), items


def fit_scikit_learn(pairs, tolerance, solver):
    """Logistic regression on sparse rows of +1 and −1, with duplicate pairs merged into weights."""
    (winner, loser), items = encode_pairs(pairs)
    pair_codes, distinct = pd.factorize(winner * len(items) + loser)
    signs = np.resize([1.0, -1.0], distinct.size)
    columns = np.stack(np.divmod(distinct, len(items)), axis=1).ravel()
    rows = (np.outer(signs, [1, -1]).ravel(), columns, np.arange(0, columns.size + 1, 2))
    model = LogisticRegression(solver=solver, fit_intercept=False, tol=tolerance, max_iter=5000)
    model.fit(scipy.sparse.csr_matrix(rows), signs, sample_weight=np.bincount(pair_codes))
    return pd.Series(model.coef_[0], items)


def fit_choix_pairs(pairs, tolerance):
    (winner, loser), items = encode_pairs(pairs)
    size = len(items)
    wins = np.bincount(winner * size + loser, minlength=size**2).reshape(size, size)
    return pd.Series(choix.ilsr_pairwise_dense(wins, alpha=1e-3, tol=tolerance), items)


def fit_choix_rankings(rankings, tolerance):
    codes, items = pd.factorize(np.concatenate(rankings["items"].to_numpy()))
    lists = codes.reshape(len(rankings), -1).tolist()
    return pd.Series(choix.ilsr_rankings(len(items), lists, alpha=1e-3, tol=tolerance), items)


def select_pair_peers(item_count):
    peers = {"scikit-learn newton-cg": partial(fit_scikit_learn, solver="newton-cg")}
    if item_count <= MAX_DENSE_ITEMS:
        peers["scikit-learn newton-cholesky"] = partial(fit_scikit_learn, solver="newton-cholesky")
        peers["choix"] = fit_choix_pairs
    return peers


def time_peer(fit_peer, log, tolerances):
    optimum = fit_peer(log, tolerances[-1])

    def is_accurate(tolerance):
        return compute_score_error(fit_peer(log, tolerance), optimum) <= MAX_SCORE_ERROR

    index = bisect_left(tolerances[:-1], True, key=is_accurate)
    return time_call(partial(fit_peer, log, tolerances[index]))[0]


def print_comparison(label, log, peers, tolerances):
    peer_seconds, peer_name = min(
        (time_peer(fit_peer, log, tolerances), name) for name, fit_peer in peers.items()
    )
    cells = []
    for intervals in (False, True):
        fit = partial(fit_item_scores, log, settings=cr.Settings(intervals=intervals))
        seconds, scores = time_call(fit, repeats=9)
        cells += [format_seconds(seconds), format_ratio(peer_seconds / seconds)]
    print_row(label, f"{len(scores):,}", peer_name, format_seconds(peer_seconds), *cells)


def print_table(scale):
    warnings.simplefilter("ignore", ConvergenceWarning)
    columns = "coarsenrank", "Speed-up", "With intervals", "Speed-up"
    print_header("Log", "Items", "Fastest peer", "Its time", *columns)
    for item_count in ITEM_COUNTS:
        path = inputs.write_simulation(scale, form="pairs", lists=1_000_000, items=item_count)
        pairs = pd.read_parquet(path, columns=["winner", "loser"])
        peers = select_pair_peers(inputs.scale_count(item_count, scale))
        print_comparison(f"{len(pairs):,} pairs", pairs, peers, PAIR_TOLERANCES)
    path = inputs.write_simulation(
        scale, form="rankings", lists=100_000, items=1_000, reshape=inputs.as_lists
    )
    rankings, peers = pd.read_parquet(path), {"choix": fit_choix_rankings}
    print_comparison(f"{len(rankings):,} rankings of 10", rankings, peers, RANKING_TOLERANCES)
