"""Accuracy of the default model's prior: `python -m benchmarks.prior [--data DATA]`.

Simulated results are means over seeds, unless a row says "worst". Rows whose dataset is not in DATA
are omitted.
"""

from functools import partial

import numpy as np
import pandas as pd
from tests.support import experiments, public_datasets, scenarios
from tests.support.metrics import measure_ranking_agreement

import coarsenrank as cr
from benchmarks.accuracy import run_accuracy_benchmark

LABEL_AGREEMENT_FORMAT = "{:.3f} (click rate {:.3f}, logged order {:.3f})"
GAME_SCENARIOS = {
    "Matchmaking": scenarios.simulate_matchmaking,
    "Matchmaking, 20 games each within 30 ranks": lambda seed: scenarios.simulate_matchmaking(
        seed, max_rank_gap=30, game_count=10_000
    ),
    "Knockout tour": scenarios.simulate_knockout_tour,
}


def format_mean_agreement(cases):
    agreements = [measure_ranking_agreement(cr.fit(log), truth) for log, truth in cases]
    return f"{np.mean(agreements):.3f}"


def format_max_passes(logs):
    summaries = [cr.fit(log).summary for log in logs]
    return max(summary.passes if summary.converged else np.inf for summary in summaries)


def generate_search_rows(seeds):
    for share in (0.0, 0.6):
        cases = (scenarios.simulate_search(seed, shared_variance=share) for seed in seeds)
        means = pd.DataFrame(experiments.measure_search_accuracy(*case) for case in cases).mean()
        name = f"Search, item effect {share:.0%} of the variance"
        yield (
            f"{name}: gain in head; tail queries",
            f"{means['head_gain']:+.3f}; {means['tail_gain']:+.3f}",
        )
        yield (
            f"{name}: error at position 10; coverage",
            f"{means['position_error']:.2f}; {means['head_coverage']:.0%}",
        )


def generate_long_tail_rows(seeds):
    for score_std in (0.2, 0.5, 1.0):
        cases = (scenarios.simulate_long_tail(seed, score_std) for seed in seeds)
        means = pd.DataFrame(experiments.measure_top_items(*case) for case in cases).mean()
        ratio = means["mean_truth"] / means[list(experiments.SMOOTHINGS)].max()
        yield (
            f"Long tail, score SD {score_std}: top 20 over the tuned baseline's; coverage",
            f"{ratio:.2f}; {means['coverage']:.0%}",
        )
    rankings = (cr.fit(scenarios.simulate_sparse_log(seed)[0]) for seed in seeds)
    top_score = max(ranking.scores["score"].max() for ranking in rankings)
    yield "Sparse: top score, worst", f"{top_score:.2f}"


def generate_convergence_rows(seeds):
    paginated = [scenarios.simulate_pagination(seed) for seed in seeds]
    yield "Twenty pages: passes, worst", format_max_passes(log for log, _ in paginated)
    yield "Twenty pages: agreement", format_mean_agreement(paginated)
    fixed_order = (scenarios.simulate_fixed_order(seed)[0] for seed in seeds)
    yield "Ten items in a nearly fixed order: passes, worst", format_max_passes(fixed_order)
    tied = pd.DataFrame({"ranking_id": 1, "item": range(2000), "rank": 1})
    yield "One tied list of 2,000: passes, worst", format_max_passes([tied])


def generate_game_rows(seeds):
    for name, simulate_games in GAME_SCENARIOS.items():
        cases = [simulate_games(seed) for seed in seeds]
        yield f"{name}: agreement", format_mean_agreement(cases)
        widening = max(experiments.measure_interval_widening(log) for log, _ in cases)
        yield f"{name}: interval widening by a winless player, worst", f"{widening:.0%}"


def generate_tennis_rows(directory, seeds):
    gains, game_counts, models = [], [], [cr.CoarsenRank(), experiments.Ridge()]
    for _, games in pd.read_parquet(directory / "pairs.parquet").groupby("season"):
        table = cr.evaluate(games, models=models, seed=seeds[0]).table
        gains.append(-table["log_likelihood"].diff().iloc[1])
        game_counts.append(cr.fit(games).scores["shown"].head(3).min())
    yield "Tennis: held-out loss below an N(0, 1) prior's", f"{np.mean(gains):.3f}"
    yield "Tennis: fewest games in a top 3", f"{min(game_counts):.0f}"


def format_label_agreement(logs, truth):
    return LABEL_AGREEMENT_FORMAT.format(*public_datasets.measure_label_agreement(logs, truth))


def generate_labeled_rows(name, directory, seeds):
    log = pd.read_parquet(directory / "impressions.parquet")
    truth = pd.read_parquet(directory / "truth.parquet")
    yield f"{name}: agreement with labels", format_label_agreement([log], truth)


def generate_yandex_rows(directory, seeds):
    log, truth = public_datasets.read_yandex(directory)
    samples = (public_datasets.sample_ten_pages_per_query(log, seed) for seed in seeds)
    yield "Yandex, ten pages a query: agreement with labels", format_label_agreement(samples, truth)
    yield "Yandex, all pages: agreement with labels", format_label_agreement([log], truth)
    yield "Yandex: held-out loss", f"{public_datasets.measure_held_out_loss(log):.4f}"


if __name__ == "__main__":
    run_accuracy_benchmark(
        __doc__,
        [
            generate_search_rows,
            generate_long_tail_rows,
            generate_convergence_rows,
            generate_game_rows,
        ],
        {
            "tennis": generate_tennis_rows,
            "trec": partial(generate_labeled_rows, "TREC"),
            "clara": partial(generate_labeled_rows, "CLARA 2"),
            "yandex_wscd": generate_yandex_rows,
        },
    )
