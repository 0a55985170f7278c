"""The command line that the accuracy benchmarks share."""

import argparse
from pathlib import Path

from benchmarks.tables import print_header, print_row

# The tests use lower seeds.
FIRST_SEED = 100


def run_accuracy_benchmark(description, simulations, datasets):
    """Print the (label, cell) rows that each function yields.

    Args:
        simulations: functions of the seeds.
        datasets: functions of a directory and the seeds, by that directory's name under `--data`.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, nargs="*", default=[], help="dataset directories")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=10, help="the number of seeds")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    sections = [generate_rows(seeds) for generate_rows in simulations]
    for name, generate_rows in datasets.items():
        directories = [parent / name for parent in options.data if (parent / name).exists()]
        sections += [generate_rows(directory, seeds) for directory in directories]
    print_header("Log", "Measured")
    for rows in sections:
        for row in rows:
            print_row(*row)
