"""The latency of re-ranking one request of 100 candidates, from a ranking of a million scores."""

import statistics
import time

import numpy as np
import pandas as pd

import coarsenrank as cr
from benchmarks.performance.search_logs import build_search_log
from benchmarks.performance.timing import format_seconds, time_call
from benchmarks.tables import print_header, print_row

CANDIDATE_COUNT, REQUEST_COUNT, TABLE_REQUEST_COUNT = 100, 5000, 20


def fit_ranking(scale):
    log = pd.read_parquet(
        build_search_log(scale, 380_000, 700_000, has_features=True).write_parquet()
    )
    layout = cr.Impressions(segment="query", controls="log_price", user=None)
    return cr.fit(log, layout, progress=False)


def sample_requests(scores, request_count):
    """Return (query, items, log prices). The items are the query's own, then others."""
    rng, items = np.random.default_rng(0), scores["item"].unique().tolist()
    queries = rng.choice(scores["segment"].unique().tolist(), request_count)
    rows = scores[scores["segment"].isin(queries)]
    shown = rows.groupby("segment")["item"].apply(list).to_dict()
    requests = []
    for query in queries.tolist():
        others = (items[index] for index in rng.choice(len(items), CANDIDATE_COUNT, replace=False))
        candidates = list(dict.fromkeys([*shown[query], *others]))[:CANDIDATE_COUNT]
        # New string objects, as from a parsed response: their hashes are not cached.
        candidates = [item.encode().decode() for item in candidates]
        requests.append((query, candidates, rng.normal(3, 0.3, len(candidates)).tolist()))
    return requests


def print_latencies(label, function, requests):
    durations = []
    for request in requests:
        start_time = time.perf_counter()
        function(*request)
        durations.append(1e6 * (time.perf_counter() - start_time))
    latencies = statistics.median(durations), np.quantile(durations, 0.99)
    print_row(label, *(f"{latency:,.0f} µs" for latency in latencies))


def print_table(scale):
    ranking = fit_ranking(scale)
    build_seconds, scorer = time_call(ranking.build_scorer, repeats=1)
    print(f"{len(ranking.scores):,} scores; build_scorer takes {format_seconds(build_seconds)}.\n")
    requests = sample_requests(ranking.scores, 2 * REQUEST_COUNT)
    print_header("Call", "Median", "99th percentile")
    print_latencies(
        "`score_items`",
        lambda query, items, _: scorer.score_items(items, query),
        requests[:REQUEST_COUNT],
    )
    print_latencies(
        "`score_items`, with a price",
        lambda query, items, prices: scorer.score_items(items, query, log_price=prices),
        requests[REQUEST_COUNT:],
    )
    tables = [
        [pd.DataFrame({"query": query, "item": items})]
        for query, items, _ in requests[:TABLE_REQUEST_COUNT]
    ]
    print_latencies("`rank_candidates`", ranking.rank_candidates, tables)
