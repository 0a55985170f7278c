"""The main features through Python and the command line, at two sizes. Each cell is one run.

There is an item per 500 rows and, in logs with users, a user per 50. The shop is `cr.Shop`.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import coarsenrank as cr
from benchmarks.performance import inputs
from benchmarks.performance.timing import format_seconds, time_call
from benchmarks.tables import print_header, print_row

ROW_COUNTS = (10_000, 5_000_000)
MIN_ITEM_COUNT = 20


def read_log(row_count, form, with_users=False, reshape=None):
    path = inputs.write_simulation(
        scale=1,
        form=form,
        lists=row_count if form == "pairs" else row_count // 10,
        items=max(row_count // 500, MIN_ITEM_COUNT),
        users=row_count // 50 if with_users else 0,
        reshape=reshape,
    )
    return pd.read_parquet(path)


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "coarsenrank", *arguments]
    subprocess.run(command, check=True, capture_output=True, cwd=directory)


def generate_calls(row_count, directory):
    """Yield (label, function). Only the functions are timed, and not their inputs' preparation."""
    pairs = read_log(row_count, "pairs")
    yield "`fit`, pairs", partial(cr.fit, pairs)
    yield "`fit`, pairs with users", partial(cr.fit, read_log(row_count, "pairs", with_users=True))
    yield "`fit`, rankings", partial(cr.fit, read_log(row_count, "rankings"))
    impressions = read_log(row_count, "impressions", with_users=True)
    yield "`fit`, impressions with users", partial(cr.fit, impressions)
    events = read_log(row_count, "impressions", with_users=True, reshape=inputs.as_events)
    yield "`fit`, raw events", partial(cr.fit, events, cr.Events())
    yield "`fit`, pairs, α by DIC", partial(cr.fit, pairs, model=cr.CoarsenPL("dic"))
    yield "`evaluate`, pairs", partial(cr.evaluate, pairs)

    shop, shop_path = cr.Shop(), inputs.write_shop(row_count // 10)
    shop_log = pd.read_parquet(shop_path)
    fit_shop = partial(cr.fit, shop_log, shop.layout(), catalogue=shop.catalogue())
    yield "`fit`, the shop with every term", fit_shop
    ranking = fit_shop()
    yield "`predict`, the shop's log", partial(ranking.predict, shop_log)
    yield "`report`, the shop", ranking.report

    pairs.to_csv(directory / "pairs.csv", index=False)
    ranking.save(directory / "shop.ranking")
    for command in ("fit", "report", "evaluate"):
        label = f"`coarsenrank {command}`, pairs in CSV"
        yield label, partial(run_command, directory, command, "pairs.csv")
    arguments = "predict", "shop.ranking", shop_path, "--output=scored.parquet"
    yield "`coarsenrank predict`, the shop's log", partial(run_command, directory, *arguments)


def print_table(scale):
    # The smaller size is not scaled, because it measures the fixed costs.
    row_counts = ROW_COUNTS[0], max(ROW_COUNTS[0], inputs.scale_count(ROW_COUNTS[1], scale))
    print_header("Feature", *(f"{row_count:,} rows" for row_count in row_counts))
    cr.fit(read_log(row_counts[0], "pairs"))  # warms up the lazy imports
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        columns = map(generate_calls, row_counts, (Path(small), Path(large)))
        for calls in zip(*columns, strict=True):
            durations = [time_call(function, repeats=1)[0] for _, function in calls]
            print_row(calls[0][0], *map(format_seconds, durations))
