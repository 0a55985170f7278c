"""Accuracy of the user weights: `python -m benchmarks.accounts [--data DATA]`.

A simulated cell has the results for pairs and for pages of six. Each is a mean over seeds, in the
worst scenario. Rows whose dataset is not in DATA are omitted.
"""

from itertools import pairwise, product

import numpy as np
import pandas as pd
from tests.support import experiments, public_datasets, scenarios
from tests.support.metrics import get_interval_widths, measure_ranking_agreement

import coarsenrank as cr
from benchmarks.accuracy import run_accuracy_benchmark

LIST_LENGTHS = (2, 6)
BOT_COUNTS = (20, 200)
# Bots have the last pages of a log, so they are the most recent traffic unless it is rotated.
WEIGHTINGS = {
    "no decay": lambda log: log,
    "mid-window, with decay": lambda log: scenarios.add_decay_weights(log, rotation=0.65),
    "most recent, with decay": scenarios.add_decay_weights,
}


def format_worst_mean(results, column, spec, worst="max"):
    """`results` has a row for each list length, scenario and seed."""
    means = results.groupby(["length", "scenario"])[column].mean()
    return "; ".join(format(value, spec) for value in means.groupby("length").agg(worst))


def generate_honest_rows(seeds):
    results = pd.DataFrame(
        {"length": length, "scenario": population}
        | experiments.measure_honest_log(*scenarios.simulate_honest_users(seed, population, length))
        for length, population, seed in product(LIST_LENGTHS, scenarios.USER_POPULATIONS, seeds)
    )
    yield "Honest users: agreement lost", format_worst_mean(results, "agreement_loss", ".4f")
    yield "Honest users: discounted", format_worst_mean(results, "discounted_share", ".2%")


def measure_attack(length, tactic, bot_count, weighting, seed):
    log, truth = scenarios.simulate_attack(seed, tactic, bot_count, length)
    return {
        "length": length,
        "tactic": tactic,
        "weighting": weighting,
        "scenario": f"{tactic}, {bot_count}, {weighting}",
        **experiments.measure_attacked_log(WEIGHTINGS[weighting](log), truth),
    }


def generate_attack_rows(seeds):
    cases = product(LIST_LENGTHS, scenarios.ATTACK_TACTICS, BOT_COUNTS, WEIGHTINGS, seeds)
    results = pd.DataFrame(measure_attack(*case) for case in cases)
    is_seller = results["tactic"] == "selling"
    for weighting in WEIGHTINGS:
        for name, is_selected in {"bots": ~is_seller, "sellers": is_seller}.items():
            selected = results[is_selected & (results["weighting"] == weighting)]
            cell = format_worst_mean(selected, "agreement_loss", ".4f")
            yield f"20 or 200 {name}, {weighting}: agreement lost", cell
    yield "Bots and sellers flagged", format_worst_mean(results, "bot_recall", ".0%", worst="min")
    yield "Honest users flagged", format_worst_mean(results, "false_positive_rate", ".2%")


def measure_largest_step(log, added_users):
    """Add the users one by one, and return the largest change of a score, in interval widths."""
    tables = [
        cr.fit(log[~log["user_id"].isin(added_users[count:])]).scores.set_index("item")
        for count in range(len(added_users) + 1)
    ]
    return max(
        ((after["score"] - before["score"]).abs() / get_interval_widths(after)).max()
        for before, after in pairwise(tables)
    )


def measure_growing_minority(seed, length):
    """Users with reversed preferences and typical activity are added until they are 30%."""
    log, truth = scenarios.simulate_honest_users(seed, "homogeneous", length, 100, 700)
    minority, minority_truth = scenarios.simulate_honest_users(
        seed + 1, "homogeneous", length, 100, 300
    )
    reversal = pd.Series(
        truth.sort_values().index, minority_truth.sort_values(ascending=False).index
    )
    minority = minority.assign(
        item=minority["item"].map(reversal),
        user_id=-1 - minority["user_id"],
        impression_id=minority["impression_id"] + len(log),
    )
    return measure_largest_step(pd.concat([log, minority]), minority["user_id"].unique())


def measure_growing_attack(seed, length):
    log, _ = scenarios.simulate_attack(seed, "promoting", 200, length)
    return measure_largest_step(log, -1 - np.arange(200))


def generate_continuity_rows(seeds):
    measures = {"minority": measure_growing_minority, "attack": measure_growing_attack}
    for name, measure_step in measures.items():
        steps = [max(measure_step(seed, length) for seed in seeds[:2]) for length in LIST_LENGTHS]
        cell = "; ".join(f"{step:.2f}" for step in steps)
        yield f"A growing {name}: the largest step, in interval widths", cell


def generate_panel_rows(directory, seeds):
    disagreement, share = public_datasets.measure_scanner_panels(directory)
    yield "Scanner panels, worst: agreement lost; discounted", f"{disagreement:.4f}; {share:.1%}"


def generate_election_rows(directory, seeds):
    yield "PrefLib elections: discounted", f"{public_datasets.measure_elections(directory):g}"


def generate_paper_rows(sushi_directory, seeds):
    """The paper's other datasets must be in sibling directories."""
    for consensus in (False, True):
        model, agreements = cr.CoarsenRank(consensus=consensus), {}
        for name in public_datasets.PAPER_DATASETS:
            log, truth = public_datasets.read_paper_dataset(sushi_directory.parent, name)
            agreements[name] = measure_ranking_agreement(cr.fit(log, model=model), truth)
        details = ", ".join(f"{name} {value:.3f}" for name, value in agreements.items())
        yield (
            f"The paper's datasets, `consensus={consensus}`: agreement",
            f"{np.mean(list(agreements.values())):.3f} ({details})",
        )


if __name__ == "__main__":
    run_accuracy_benchmark(
        __doc__,
        [generate_honest_rows, generate_attack_rows, generate_continuity_rows],
        {
            "scanner_panels": generate_panel_rows,
            "preflib_samples": generate_election_rows,
            "sushi": generate_paper_rows,
        },
    )
