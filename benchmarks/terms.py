"""Accuracy of the covariate terms: `python -m benchmarks.terms [--data DATA]`.

Simulated results are means over seeds. Rows whose dataset is not in DATA are omitted.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMRanker
from sklearn.linear_model import LogisticRegression
from tests.support import scenarios
from tests.support.metrics import measure_ranking_agreement, measure_score_coverage
from xlogit import MultinomialLogit

import coarsenrank as cr
from benchmarks.accuracy import run_accuracy_benchmark
from coarsenrank.evaluation.agreement import compute_kendall_agreement
from coarsenrank.uncertainty.ranks import Z_95

SMOOTHINGS = (1, 3, 10, 30, 100, 300, 1000)
# The news model is refitted for each day, on the preceding window.
NEWS_WINDOW_DAYS = 7


def format_column_means(rows, spec=".3f"):
    return "; ".join(format(mean, spec) for mean in np.mean(rows, axis=0))


def fit_xlogit(log, controls):
    """Return the controls' coefficients and standard errors, with an intercept per item.

    xlogit requires every list to hold all the items, in the same order.
    """
    log, model = log.sort_values(["impression_id", "item"]), MultinomialLogit()
    columns = {"alts": log["item"], "ids": log["impression_id"], "varnames": controls}
    model.fit(log[controls].astype(float), log["clicked"], **columns, fit_intercept=True, verbose=0)
    indices = [list(model.coeff_names).index(name) for name in controls]
    return model.coeff_[indices], model.stderr[indices]


def generate_panel_rows(directory, seeds):
    for path in sorted(directory.glob("*/impressions.parquet")):
        log = pd.read_parquet(path)
        controls = [name for name in ("price", "disp", "feat") if name in log]
        effects = cr.fit(log, cr.Impressions(controls=controls), cr.PlackettLuce()).effects
        estimates = effects["effect"], (effects["effect_high"] - effects["effect"]) / Z_95
        errors = np.abs(np.divide(estimates, fit_xlogit(log, controls)) - 1).max(axis=1)
        name = path.parent.name.capitalize()
        yield (
            f"{name}: difference from xlogit in coefficients; standard errors",
            format_column_means([errors], ".2%"),
        )


def evaluate_click_predictions(log, scores):
    """Return the loss and the mean reciprocal rank of the clicks. Ties get their average rank."""
    rows = log.assign(score=np.asarray(scores, float))
    lists = rows["impression_id"]
    totals = np.exp(rows["score"]).groupby(lists).transform("sum")
    ranks = rows["score"].groupby(lists).rank(ascending=False)
    losses = (np.log(totals) - rows["score"])[rows["clicked"]].groupby(lists).mean()
    return losses.mean(), (1 / ranks[rows["clicked"]].groupby(lists).min()).mean()


def predict_with_lightgbm(train, test):
    """LambdaRank on each item's age, and on its counts up to the start of each row's day."""
    both = pd.concat([train, test], ignore_index=True)
    both["day"] = (both["timestamp"] - test["timestamp"].min()).dt.days
    first_seen_time = both.groupby("item")["timestamp"].transform("min")
    daily = both.groupby(["item", "day"])["clicked"].agg(["size", "sum"])
    both = both.join(daily.groupby("item").cumsum() - daily, on=["item", "day"])
    features = both[["size", "sum"]].assign(
        age=(both["timestamp"] - first_seen_time).dt.total_seconds(),
        rate=(both["sum"] + 1) / (both["size"] + 10),
    )
    ranker = LGBMRanker(verbose=-1, random_state=0)
    list_lengths = train.groupby("impression_id", sort=False).size()
    ranker.fit(features[: len(train)], train["clicked"], group=list_lengths)
    return ranker.predict(features[len(train) :])


def generate_news_rows(directory, seeds):
    log = pd.read_parquet(directory / "impressions.parquet")
    days, results = (log["timestamp"] - log["timestamp"].min()).dt.days, []
    for day in range(NEWS_WINDOW_DAYS, days.max() + 1):
        train, test = log[days.between(day - NEWS_WINDOW_DAYS, day - 1)], log[days == day]
        predictions = [
            cr.fit(train, cr.Impressions(time="timestamp")).predict(test)["score"],
            cr.fit(train).predict(test)["score"],
            predict_with_lightgbm(train, test),
            np.zeros(len(test)),
        ]
        results.append([evaluate_click_predictions(test, scores) for scores in predictions])
    with_age, without_age, lightgbm, uniform = np.swapaxes(results, 0, 1)
    yield "News, next day: loss; reciprocal rank", format_column_means(with_age)
    yield "The same without age", format_column_means(without_age)
    yield "The same by LightGBM's ranker", format_column_means(lightgbm)
    yield "The same with uniform probabilities: loss", format_column_means(uniform[:, :1])


def generate_hotel_rows(directory, seeds):
    log = pd.read_parquet(directory / "impressions.parquet")
    is_test = log["impression_id"] >= 0.75 * log["impression_id"].nunique()
    log, losses = log.assign(log_price=np.log(log["price"])), []
    for controls in (["log_price"], None):
        ranking = cr.fit(log[~is_test], cr.Impressions(segment="query", controls=controls))
        losses.append(-np.log(ranking.predict(log[is_test]).query("clicked")["probability"]).mean())
    yield "Hotels, last quarter: loss with log price; without", format_column_means([losses])


def generate_cold_start_rows(seeds):
    results = []
    for log, items in map(scenarios.simulate_cold_start, seeds):
        ranking = cr.fit(log, catalogue=cr.Catalogue(items, attributes=("brand", "stars")))
        unseen = ranking.predict(items[~items["item"].isin(log["item"])], intervals=True)
        fitted, oracle = (
            compute_kendall_agreement(unseen["truth"], unseen[key])
            for key in ("score", "explained")
        )
        results.append([fitted / oracle, measure_score_coverage(unseen)])
    label = "New items: share of the true effects' agreement; coverage"
    yield label, format_column_means(results, ".1%")


def measure_funnel(log, truth):
    """Return the agreement of the funnel, of clicks alone, and of each smoothed purchase rate."""
    counts = log.groupby("item")["purchased"].agg(["sum", "size"])
    counts, mean_rate = counts.reindex(truth.index, fill_value=0), log["purchased"].mean()
    rankings = cr.fit(log), cr.fit(log, cr.Impressions(outcomes=["clicked"]))
    return [measure_ranking_agreement(ranking, truth) for ranking in rankings] + [
        compute_kendall_agreement(
            truth, (counts["sum"] + smoothing * mean_rate) / (counts["size"] + smoothing)
        )
        for smoothing in SMOOTHINGS
    ]


def generate_funnel_rows(seeds):
    for description, conversion_std in {"differ": 0.8, "are equal": 0.0}.items():
        for page_count in (3_000, 30_000, 300_000):
            cases = (scenarios.simulate_funnel(seed, page_count, conversion_std) for seed in seeds)
            funnel, *baselines = np.mean([measure_funnel(*case) for case in cases], axis=0)
            yield (
                f"Funnel, {page_count:,} pages, rates {description}: agreement; gain",
                f"{funnel:.3f}; {funnel - max(baselines):+.4f}",
            )


def generate_length_bias_rows(seeds):
    results, layout = [], cr.Votes(controls={"length": ("length_a", "length_b")})
    for votes, truth in map(scenarios.simulate_length_bias, seeds):
        design = np.eye(len(truth))[votes["model_a"]] - np.eye(len(truth))[votes["model_b"]]
        design = np.column_stack([design, votes["length_a"] - votes["length_b"]])
        regression = LogisticRegression(alpha=1e-6, fit_intercept=False, tol=1e-10)
        regression.fit(design, votes["winner"] == "model_a")
        results.append(
            [
                measure_ranking_agreement(cr.fit(votes, layout), truth),
                compute_kendall_agreement(truth, regression.coef_[0, :-1]),
                measure_ranking_agreement(cr.fit(votes), truth),
            ]
        )
    label = "Length bias: agreement; a logistic regression's; without the control"
    yield label, format_column_means(results)


def generate_age_rows(seeds):
    layouts = cr.Impressions(time="shown_at"), None
    for name, decay in {"Decaying": 0.5, "Constant": 0.0}.items():
        results = [
            [measure_ranking_agreement(cr.fit(log, layout), truth[-60:]) for layout in layouts]
            for log, truth in (scenarios.simulate_aging(seed, decay) for seed in seeds)
        ]
        label = f"{name} scores, current items: agreement with age; without"
        yield label, format_column_means(results)


def generate_change_rows(seeds):
    false_positive_count, detection_count = 0, 0
    for seed in seeds:
        rng, shop = np.random.default_rng(seed), cr.Shop(lists=20_000, seed=seed)
        long_tail, _ = scenarios.simulate_long_tail(seed, 0.5)
        for log, layout in [(shop.table().to_pandas(), shop.layout()), (long_tail, None)]:
            is_first = (rng.random(log["impression_id"].max() + 1) < 0.5)[log["impression_id"]]
            changes = cr.fit(log[is_first], layout).compare(cr.fit(log[~is_first], layout))
            false_positive_count += changes["move"].isin(["riser", "faller"]).any()
        scores, opponents = rng.normal(size=60), rng.random((30_000, 60)).argsort()[:, :2].T
        before = cr.fit(scenarios.draw_games(rng, opponents, scores))
        after = cr.fit(scenarios.draw_games(rng, opponents, scores + np.eye(60)[0]))
        detection_count += after.compare(before).set_index("item")["move"][0] == "riser"
    yield (
        "Halves of one log: comparisons that report a move",
        f"{false_positive_count} of {2 * len(seeds)}",
    )
    yield "An item raised by 1 is reported as a riser", f"{detection_count} of {len(seeds)}"


if __name__ == "__main__":
    run_accuracy_benchmark(
        __doc__,
        [
            generate_cold_start_rows,
            generate_funnel_rows,
            generate_length_bias_rows,
            generate_age_rows,
            generate_change_rows,
        ],
        {
            "scanner_panels": generate_panel_rows,
            "news": generate_news_rows,
            "hotels": generate_hotel_rows,
        },
    )
