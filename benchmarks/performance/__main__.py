"""Print the timing tables of docs/performance.md. Inputs are cached in results/inputs."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.performance import features, jobs, mllib, serving, single_machine, sql

TABLES = {
    "sql": sql.print_table,
    "mllib": mllib.print_table,
    "pandas": single_machine.print_table,
    "jobs": jobs.print_table,
    "features": features.print_table,
    "serving": serving.print_table,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.performance", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="TABLE",
        help=f"{', '.join(TABLES)} (default: all), or a single job: {', '.join(jobs.CASES)}",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the inputs' sizes")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in TABLES | jobs.CASES]:
        parser.error(f"unknown table or job {unknown[0]!r}; --help lists the names")
    if not options.scale > 0:
        parser.error(f"--scale must be positive, not {options.scale}")

    for name in options.names or TABLES:
        if name in TABLES:
            # One process per table, because a JVM outlives its Spark session.
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                executor.submit(TABLES[name], options.scale).result()
    if case_names := [name for name in options.names if name in jobs.CASES]:
        jobs.print_table(options.scale, case_names)


if __name__ == "__main__":
    main()
