"""Impression-level covariates: controls, position effects by device, and the order effect."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from tests.support import scenarios
from tests.support.logs import assert_same_ranking

import coarsenrank as cr
from coarsenrank.evaluation.agreement import compute_kendall_agreement
from coarsenrank.inputs.files.loading import load_file
from coarsenrank.preprocessing import encoding

PLAIN = cr.PlackettLuce()
LENGTH = {"length": ("length_a", "length_b")}


@pytest.fixture(scope="module")
def log():
    log = scenarios.simulate_covariates(0, page_count=1500, item_count=8, length=4)[0]
    return log.assign(color=np.random.default_rng(0).choice(["red", "green", "blue"], len(log)))


def get_term_effects(ranking, term):
    return ranking.effects[ranking.effects["term"] == term].set_index("level")


def fit_with_controls(log, *controls, model=PLAIN, **layout):
    return cr.fit(log, cr.Impressions(controls=controls, **layout), model)


def test_effects_and_errors_match_a_reference_conditional_logit(log):
    ranking = fit_with_controls(log, "x0", "x1", "color")
    reference_level = log["color"].mode()[0]
    columns = [log[["x0", "x1"]], pd.get_dummies(log["color"]).drop(columns=reference_level)]
    design = np.hstack([*columns, pd.get_dummies(log["item"]).iloc[:, 1:]]).astype(float)
    design, chosen = design.reshape(1500, 4, -1), log["clicked"].to_numpy().reshape(1500, 4)
    optimum = minimize(
        lambda x: logsumexp(design @ x, axis=1).sum() - (design @ x)[chosen].sum(),
        np.zeros(design.shape[2]),
    ).x
    probabilities = np.exp(design @ optimum - logsumexp(design @ optimum, axis=1, keepdims=True))
    centered = design - np.einsum("li,lik->lk", probabilities, design)[:, None]
    errors = np.sqrt(
        np.diag(np.linalg.inv(np.einsum("li,lij,lik->jk", probabilities, centered, centered)))
    )
    actual = ranking.effects[ranking.effects["level"] != reference_level]
    assert actual["effect"].tolist() == pytest.approx(optimum[:4], abs=1e-4)
    assert (actual["effect_high"] - actual["effect"]).tolist() == pytest.approx(
        1.96 * errors[:4], rel=2e-3
    )
    assert ranking.predict(log)["probability"].tolist() == pytest.approx(
        probabilities.ravel(), abs=1e-4
    )


def test_catsup_gives_the_published_coefficients(datasets):
    panel = pd.read_parquet(datasets / "scanner_panels" / "catsup" / "impressions.parquet")
    actual = fit_with_controls(panel, "price", "disp", "feat").effects["effect"]
    assert actual.tolist() == pytest.approx([-1.40241, 0.87559, 0.90856], abs=1e-4)


@pytest.mark.parametrize("model", [PLAIN, cr.CoarsenRank()], ids=["plain", "default"])
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (-3, 1e9)])
def test_fit_is_invariant_to_affine_transforms_of_a_control(log, model, unit, offset):
    first, second = (
        fit_with_controls(table, "x0", model=model)
        for table in (log, log.assign(x0=log["x0"] * unit + offset))
    )
    pd.testing.assert_frame_equal(first.scores, second.scores, atol=1e-5)
    assert second.effects["effect"][0] * unit == pytest.approx(first.effects["effect"][0], rel=1e-5)


def test_list_layouts_give_the_same_control_effects(log):
    expected = fit_with_controls(log, "x0", "color")
    ranked = log.assign(ranking_id=log["impression_id"], rank=2 - log["clicked"]).drop(
        columns="impression_id"
    )
    pages = (
        ranked.sort_values("rank", kind="stable")
        .groupby("ranking_id")[["item", "x0", "color"]]
        .agg(list)
    )
    wide = pd.DataFrame(
        {f"{name}_{index}": pages[name].str[index] for name in pages for index in range(4)}
    )
    by_column = {name: [f"{name}_{index}" for index in range(4)] for name in ("x0", "color")}
    tiers = pages.apply(lambda column: column.map(lambda cell: [cell[:1], cell[1:]]))
    both = ("x0", "color")
    for table, layout in [
        (ranked, cr.Rankings(controls=both)),
        (pages.assign(chosen=pages["item"].str[0]), cr.Choices(shown="item", controls=both)),
        (wide, cr.Choices([f"item_{index}" for index in range(4)], "item_0", controls=by_column)),
        (tiers, cr.Lists("item", controls=both)),
    ]:
        actual = cr.fit(table, layout, PLAIN)
        pd.testing.assert_frame_equal(actual.effects, expected.effects, atol=1e-6)


def test_wide_layouts_take_one_control_column_per_item():
    votes = scenarios.simulate_length_bias(0, model_count=2, vote_count=500)[0]
    expected = cr.fit(votes, cr.Votes(controls=LENGTH), PLAIN).effects
    first_wins = (votes["winner"] == "model_a").to_numpy()[:, None]
    items, lengths = (votes[[f"{name}_a", f"{name}_b"]].to_numpy() for name in ("model", "length"))
    items, lengths = (
        np.where(first_wins, items, items[:, ::-1]),
        np.where(first_wins, lengths, lengths[:, ::-1]),
    )
    pair_log = pd.DataFrame(
        {
            "winner": items[:, 0],
            "loser": items[:, 1],
            "length_a": lengths[:, 0],
            "length_b": lengths[:, 1],
        }
    )
    grid = pd.DataFrame(
        np.hstack([items + 1, np.take_along_axis(lengths, items, 1)]),
        columns=["p", "q", *LENGTH["length"]],
    )
    for table, layout in [
        (pair_log, cr.Pairs(controls=LENGTH)),
        (pair_log, cr.Ballots(("winner", "loser"), controls=LENGTH)),
        (grid, cr.Grid(("p", "q"), controls=LENGTH)),
    ]:
        pd.testing.assert_frame_equal(cr.fit(table, layout, PLAIN).effects, expected, atol=1e-6)


def test_events_take_controls_from_their_views(log):
    views = log.assign(
        event="view", timestamp=1.7e9 + 3600 * log["impression_id"], session_id=log["impression_id"]
    )
    clicks = views[views["clicked"]].assign(event="click", x0=np.nan, color=None)
    events = pd.concat([views, clicks.assign(timestamp=clicks["timestamp"] + 5)]).drop(
        columns="clicked"
    )
    actual = cr.fit(events, cr.Events(controls=("x0", "color")), PLAIN)
    pd.testing.assert_frame_equal(
        actual.effects, fit_with_controls(log, "x0", "color").effects, atol=1e-6
    )


def test_numeric_and_boolean_controls_are_parsed_from_csv(log, tmp_path):
    table = log.assign(x0=log["x0"].round(2), x1=log["x1"] > 0)
    table.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    actual = cr.fit(*load_file(tmp_path / "log.csv", {"controls": ["X0", "x1", "color"]}), PLAIN)
    pd.testing.assert_frame_equal(
        actual.effects, fit_with_controls(table, "x0", "x1", "color").effects
    )
    table.astype({"x0": object}).assign(x0=["free", *table["x0"][1:]]).to_csv(tmp_path / "log.csv")
    with pytest.raises(cr.DataError, match="'x0' holds numbers and 'free'"):
        load_file(tmp_path / "log.csv", {"controls": ["x0"]})


def test_fit_does_not_depend_on_batch_size_or_row_order(log, monkeypatch):
    log = log.assign(user_id=log["impression_id"] % 400, same=log["item"].astype(str))
    expected = fit_with_controls(log, "x0", "color", "same", model=None)
    monkeypatch.setattr(encoding, "BATCH_ENTRIES", 700)
    batched = fit_with_controls(
        log.sample(frac=1, random_state=0), "x0", "color", "same", model=None
    )
    assert_same_ranking(expected, batched, 1e-4)
    assert batched.summary.cautions == expected.summary.cautions != []


@pytest.mark.parametrize("engine", ["spark", "local"])
def test_spark_frame_matches_pandas_with_every_term(spark, engine):
    shop = cr.Shop(lists=2000, queries=3)
    log, catalogue = shop.table().to_pandas(), shop.catalogue()
    on_spark = cr.Catalogue(
        spark.createDataFrame(shop.products()),
        **{name: getattr(catalogue, name) for name in ("attributes", "title", "date")},
    )
    actual = cr.fit(spark.createDataFrame(log), shop.layout(), catalogue=on_spark, engine=engine)
    assert_same_ranking(actual, cr.fit(log, shop.layout(), catalogue=catalogue), 2e-3)


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda log: 0.1 * log["impression_id"], "never varies within a list"),
        (lambda log: (log["impression_id"] % 3).astype(str), "never varies within a list"),
        (lambda log: None, "never varies within a list"),
        (lambda log: 0.1 * log["item"], "varies only with the item"),
        (lambda log: (log["item"] % 3).astype(str), "varies only with the item"),
    ],
)
def test_unidentifiable_control_is_reported_and_ignored(log, column, reason):
    ranking = fit_with_controls(log.assign(bad=column), "bad", "x0", "color")
    assert_same_ranking(ranking, fit_with_controls(log, "x0", "color"))
    assert f"The control 'bad' {reason}" in ranking.summary.cautions[0]


def test_null_control_is_imputed_by_the_list_mean_and_counted(log):
    with_nulls = log["x1"].mask(log.index % 9 == 0)
    imputed = with_nulls.fillna(with_nulls.groupby(log["impression_id"]).transform("mean"))
    actual = fit_with_controls(log.assign(x1=with_nulls.mask(log.index == 0, -np.inf)), "x1")
    assert actual.effects["effect"][0] == pytest.approx(
        fit_with_controls(log.assign(x1=imputed), "x1").effects["effect"][0]
    )
    assert "in 667 entries" in actual.summary.cautions[0]
    assert actual.summary.rows_used == len(log)
    nulled = fit_with_controls(log.assign(color=log["color"].replace({"red": None})), "color")
    assert nulled.effects["level"].tolist() == [None, "blue", "green"]


def test_an_array_of_the_wrong_length_drops_its_row():
    pages = pd.DataFrame(
        {"shown": [["a", "b"]] * 3, "chosen": list("aba"), "price": [[1, 2], [2, 1], [1]]}
    )
    assert cr.fit(pages, cr.Choices(controls=["price"])).summary.dropped == {"bad_array_length": 1}


def test_invalid_control_is_explained_in_the_error(log):
    large_log = pd.concat(
        [log, log.assign(impression_id=log["impression_id"] + 1500)], ignore_index=True
    )
    with pytest.raises(cr.DataError, match="'serial' has more than 10,000 different values"):
        fit_with_controls(large_log.assign(serial=large_log.index), "serial", categories="serial")
    with pytest.raises(cr.ConfigError, match="borda cannot take layout\\.controls"):
        fit_with_controls(log, "x0", model=cr.Borda())
    with pytest.raises(cr.DataError, match="no column 'x9'"):
        fit_with_controls(log, "x9")
    with pytest.raises(cr.DataError, match="no positions"):
        fit_with_controls(log, position_by="color")
    with pytest.raises(cr.ConfigError, match="a column for each of a row's 2 items"):
        cr.fit(scenarios.simulate_length_bias(0, vote_count=50)[0], cr.Votes(controls=["length_a"]))


def test_length_bias_is_removed_as_in_a_logistic_regression():
    votes, truth = scenarios.simulate_length_bias(1)
    design = np.eye(20)[votes["model_a"]] - np.eye(20)[votes["model_b"]]
    design = np.column_stack([design, votes["length_a"] - votes["length_b"]])
    coefficients = (
        LogisticRegression(C=1e6, fit_intercept=False, tol=1e-10)
        .fit(design, votes["winner"] == "model_a")
        .coef_[0]
    )
    ranking = cr.fit(votes, cr.Votes(controls=LENGTH))
    scores, biased = (
        fit.scores.set_index("item")["score"].sort_index() for fit in (ranking, cr.fit(votes))
    )
    assert scores.tolist() == pytest.approx(coefficients[:20] - coefficients[:20].mean(), abs=0.03)
    assert (
        compute_kendall_agreement(truth, scores)
        > 0.95
        > 0.75
        > compute_kendall_agreement(truth, biased)
    )


def test_order_effect_warning_adjusts_for_the_scores():
    def collect_warnings(votes, **layout):
        return " ".join(cr.fit(votes, cr.Votes(**layout)).summary.cautions)

    biased_votes = scenarios.simulate_length_bias(0, bias=0, order_effect=0.4)[0]
    warnings = collect_warnings(biased_votes)
    assert "'model_a' won 59% of the votes, where the scores explain 50%" in warnings
    assert collect_warnings(biased_votes, position="order") == ""
    assert cr.fit(biased_votes, cr.Votes(position="order")).positions["effect"][1] == pytest.approx(
        -0.4, abs=0.05
    )
    unbiased_votes, truth = scenarios.simulate_length_bias(0, bias=0)
    better_first = unbiased_votes[
        truth[unbiased_votes["model_a"]].to_numpy() > truth[unbiased_votes["model_b"]].to_numpy()
    ]
    assert (better_first["winner"] == "model_a").mean() > 0.6
    assert collect_warnings(better_first) == ""


@pytest.mark.parametrize("model", [PLAIN, cr.CoarsenRank()], ids=["plain", "default"])
def test_position_curves_are_fitted_by_device_and_shrunk_for_a_rare_one(model):
    rng = np.random.default_rng(0)
    device = rng.choice(["desk", "phone", "watch"], 20_000, p=[0.5, 0.4995, 0.0005])
    pages, true_scores = rng.random((20_000, 20)).argsort()[:, :6], rng.normal(size=20)
    device_effects = 0.3 * np.outer(np.where(device == "desk", 1, -1), np.log(np.arange(1, 7)))
    log = scenarios.draw_clicks(
        rng, pages, true_scores[pages] + device_effects, np.arange(1, 7), device=device
    )
    ranking = cr.fit(log, cr.Impressions(position_by="device"), model)
    last = {
        name: get_term_effects(ranking, f"position (device={name})")["effect"][6]
        for name in set(device)
    }
    assert [last["desk"], last["phone"]] == pytest.approx(
        np.log(6) * np.array([-0.3, -0.9]), abs=0.12
    )
    assert last["phone"] < ranking.positions["effect"].iloc[-1] < last["desk"]
    assert last["watch"] == pytest.approx(ranking.positions["effect"].iloc[-1], abs=0.6)
    top_means = (
        ranking.predict(log)
        .query("position == 1")
        .groupby("device")[["probability", "clicked"]]
        .mean()
    )
    assert top_means["probability"][:2].tolist() == pytest.approx(
        top_means["clicked"][:2].tolist(), abs=0.005
    )


def test_held_out_likelihood_matches_predict():
    shop = cr.Shop(lists=6000, queries=4)
    log = shop.table().to_pandas()
    is_test = log["shown_at"] > "2026-02-22"
    # The price is fitted although it varies only with the item in the held-out part.
    log["log_price"] = log["log_price"].mask(
        is_test, log.groupby("item")["log_price"].transform("max")
    )
    log["split"] = np.where(is_test, "test", "train")
    actual = cr.evaluate(log, shop.layout(), [cr.CoarsenRank(), cr.ClickRate()], split="split")
    rows = actual.rankings["coarsen_rank"].predict(log[is_test])
    assert actual.table["log_likelihood"][0] == pytest.approx(
        np.log(rows["probability"][rows["clicked"]]).mean()
    )
    assert actual.table["outcome_reciprocal_rank"].diff()[1] < 0
    assert "click_rate does not use layout.controls, layout.position_by." in actual.notes
