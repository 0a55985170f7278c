"""Calibration of the intervals: `python -m benchmarks.robustness`. Results are means over seeds."""

import argparse
from dataclasses import replace

import pandas as pd
from tests.support.experiments import (
    CLEAN_SIMULATIONS,
    measure_clean_log,
    measure_interval_approximation,
)

import coarsenrank as cr
from benchmarks.accuracy import FIRST_SEED
from benchmarks.tables import print_header, print_row

LONG_TAIL = {"items": 2000, "popularity": 1.0}
CLEAN_VARIANTS = {
    "long tail, with users": LONG_TAIL,
    "long tail, no users": LONG_TAIL | {"users": 0},
    "long tail, 80% under one id": LONG_TAIL | {"anonymous": 0.8},
    "every vote four times": {"items": 500, "repeats": 4},
    "50 weakly connected clusters": {"items": 1000, "clusters": 50},
    "score SD 2.5": {"spread": 2.5},
}
MATCHMAKING_VARIANTS = {
    "300 items, each meets its 30 nearest": {"items": 300, "neighbours": 30},
    "1,000 items, each meets its 40 nearest": {"items": 1000, "neighbours": 40, "lists": 100_000},
}
LARGE_SIMULATION = cr.Simulation(form="pairs", items=2000, lists=200_000, users=0, popularity=0.5)
GRAPH_VARIANTS = {
    "well connected, long tail": {},
    "40 clusters, 1 list in 500 crosses": {"clusters": 40, "mixing": 0.002},
    "200 clusters, 1 list in 100 crosses": {"clusters": 200},
    "each item meets its 100 nearest": {"neighbours": 100},
    "200 segments of 10": {"items": 10, "queries": 200},
}


def measure_against_maximum_likelihood(simulation):
    """Seeds on which no maximum-likelihood estimate exists are omitted."""
    try:
        return measure_clean_log(simulation, cr.PlackettLuce())
    except cr.DataError:
        return {}


def print_variants(title, measure, simulation, variants, seeds):
    means = pd.DataFrame.from_dict(
        {
            name: pd.DataFrame(
                measure(replace(simulation, **changes, seed=seed)) for seed in seeds
            ).mean()
            for name, changes in variants.items()
        }
    ).T
    print_header(title, *(column.replace("_", " ") for column in means))
    for name, values in means.iterrows():
        print_row(name, *values.round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    for form, simulation in CLEAN_SIMULATIONS.items():
        print_variants(f"Clean {form}", measure_clean_log, simulation, CLEAN_VARIANTS, seeds)
    print_variants(
        "Matchmaking",
        measure_against_maximum_likelihood,
        CLEAN_SIMULATIONS["pairs"],
        MATCHMAKING_VARIANTS,
        seeds,
    )
    print_variants(
        "Approximate over exact interval widths",
        measure_interval_approximation,
        LARGE_SIMULATION,
        GRAPH_VARIANTS,
        seeds,
    )


if __name__ == "__main__":
    main()
