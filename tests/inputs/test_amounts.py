"""Controls and attributes whose numbers are written as text."""

import numpy as np
import pandas as pd
import pytest
from tests.inputs.reading.tables import fit_plackett_luce

import coarsenrank as cr
from coarsenrank.inputs.files.loading import ParseOptions, load_file

LAYOUT = cr.Impressions(controls="price")
FORMATS = {
    "plain": "{:.2f}".format,
    "dollars": "${:,.2f}".format,
    "whole dollars": "US$ {:,.0f}".format,
    "euros": lambda price: f"{price:,.2f}\u00a0€".translate(str.maketrans(",.", ".,")),
    "code": "{:.0f} CHF".format,
    "percent": "{:.0f}%".format,
}


def simulate_log(count=150):
    random = np.random.default_rng(0)
    prices = random.integers(500, 3000, (count, 3)) * 1.0
    choices = (random.gumbel(size=prices.shape) - prices / 1000).argmax(axis=1)
    log = {"impression_id": np.arange(count).repeat(3), "item": list("ABC") * count}
    clicks = (choices[:, None] == np.arange(3)).ravel() * 1
    return pd.DataFrame(log | {"price": prices.ravel(), "clicked": clicks})


LOG = simulate_log()
CANDIDATES = pd.DataFrame({"item": list("ABC"), "price": [1234.0, 7, 2_000_000]})


def format_prices(table, name):
    return table.assign(price=table["price"].map(FORMATS[name]))


@pytest.fixture(scope="module")
def expected():
    return fit_plackett_luce(LOG, LAYOUT)


@pytest.mark.parametrize("name", FORMATS)
def test_text_gets_a_slope_from_a_table_and_from_a_file(name, expected, tmp_path):
    (log := format_prices(LOG, name)).to_csv(path := tmp_path / "log.csv", index=False)
    for arguments in ((log, LAYOUT), load_file(path, {"controls": "price"})):
        pd.testing.assert_frame_equal(fit_plackett_luce(*arguments).effects, expected.effects)


def test_both_engines_fit_and_predict_amounts(expected, to_engine):
    ranking = fit_plackett_luce(to_engine(format_prices(LOG, "euros")), LAYOUT)
    candidates = pd.concat(format_prices(CANDIDATES, name) for name in FORMATS)
    predicted = ranking.predict(to_engine(candidates))
    predicted = predicted if isinstance(predicted, pd.DataFrame) else predicted.toPandas()
    scores = np.repeat(expected.predict(CANDIDATES)["score"].to_numpy(), len(FORMATS))
    np.testing.assert_allclose(predicted.sort_values("item")["score"], scores, rtol=1e-3)


def test_arrays_of_amounts_get_a_slope(expected, to_engine):
    log = format_prices(LOG, "dollars")
    table = log.groupby("impression_id").agg(shown=("item", list), price=("price", list))
    table["chosen"] = log.query("clicked == 1")["item"].to_numpy()
    ranking = fit_plackett_luce(to_engine(table), cr.Choices(controls="price"))
    np.testing.assert_allclose(ranking.effects["effect"], expected.effects["effect"], rtol=1e-3)


@pytest.mark.parametrize(
    ("labels", "categories"),
    [(["1", "2", "3"], None), (["$", "$$", "$$$"], None), (["$1", "$2", "$3"], "price")],
)
def test_codes_and_declared_categories_stay_categorical(labels, categories):
    log = LOG.assign(price=np.take(labels, LOG["price"].astype(int) % 3))
    ranking = fit_plackett_luce(log, cr.Impressions(controls="price", categories=categories))
    assert set(labels) <= set(ranking.coefficients.categories["price"])


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (["$1.50", "$2", "Free"], "holds numbers and 'Free'"),
        (["$1.50", "£2", "$3"], r"mixes the currencies \$ and £"),
        (["1.299 €", "899 €", "12 €"], "could be a decimal"),
        (["1.299", "8,5", "12"], "could be a decimal"),
    ],
)
def test_ambiguous_amounts_are_refused(prices, message):
    with pytest.raises(cr.DataError, match=message):
        cr.fit(LOG.assign(price=prices * 150), LAYOUT)


def test_decimal_option_resolves_an_ambiguous_file(tmp_path):
    LOG.assign(price=["1.299 €", "899 €", "12 €"] * 150).to_csv(path := tmp_path / "log.csv")
    table, _ = load_file(path, {"controls": "price"}, ParseOptions(decimal=","))
    assert table["price"][:3].to_pylist() == [1299, 899, 12]
