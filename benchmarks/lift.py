"""Estimated against exact lifts: `python -m benchmarks.lift`. Errors are in percentage points."""

import argparse

import numpy as np
import pandas as pd
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from benchmarks.accuracy import FIRST_SEED
from benchmarks.tables import print_header, print_row
from coarsenrank.uncertainty.ranks import Z_95

RANKER_SKILLS = (0.3, 0.5, 0.8)
SHOP_OPTIONS = {"query_count": 2000, "daily_page_count": 3000, "exit_probability": 0.4}
DAYS, TEST_DAYS = range(14), range(11, 14)
LAYOUT = cr.Impressions(segment="query", controls=("log_price",))
TRUTH = "true scores"
MODELS = {
    "default": cr.CoarsenRank(),
    "click rate": cr.ClickRate(),
    "clicks over expected": cr.ClicksOverExpected(),
    TRUTH: cr.ScoreColumn("true_click_probability"),
}


def measure_shop(shop):
    """Yield a record for each model and lift."""
    log = shop.simulate_log(DAYS)
    is_test = log["impression_id"] >= TEST_DAYS.start * shop.daily_page_count
    log["fold"] = np.where(is_test, "test", "train")
    comparison = cr.evaluate(log, LAYOUT, MODELS, split="fold")
    table = comparison.table.set_index("model")
    for name, ranking in comparison.rankings.items():

        def score_candidates(rows, name=name, ranking=ranking):
            return rows[MODELS[name].column] if name == TRUTH else ranking.predict(rows)["score"]

        exact = shop.compute_lift(TEST_DAYS, score_candidates)
        for metric, outcome in {"click_lift": "clicks", "outcome_lift": "purchases"}.items():
            error = table.loc[name, metric] - exact[outcome]
            standard_error = table.loc[name, f"{metric}_se"]
            yield {
                "metric": metric,
                "model": name,
                "exact lift": exact[outcome],
                "bias": error,
                "mean absolute error": abs(error),
                "standard error": standard_error,
                "95% coverage": abs(error) < Z_95 * standard_error,
                "ranked first": table[metric].idxmax() == name,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds per ranker skill")
    options = parser.parse_args()
    skills = RANKER_SKILLS * options.seeds
    records = pd.DataFrame(
        record
        for seed, skill in enumerate(skills, options.first_seed)
        for record in measure_shop(SearchShop(seed, ranker_skill=skill, **SHOP_OPTIONS))
    )
    for metric, rows in records.groupby("metric"):
        means = 100 * rows.drop(columns="metric").groupby("model", sort=False).mean()
        print_header(metric, *means)
        for name, values in means.iterrows():
            print_row(name, *values.round(1))


if __name__ == "__main__":
    main()
