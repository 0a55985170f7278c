import math

import numpy as np
import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank.results.report.effect_wording import choose_step, format_odds_change
from coarsenrank.results.report.effects import list_covariate_effects


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("log_price", math.log),
        ("results.lnPrice", math.log),
        ("log10_price_usd", math.log10),
        ("Sale Price Log2", math.log2),
        ("price", float),
        ("unit_price_cents", float),
    ],
)
def test_price_step_is_ten_percent_of_the_price(name, transform):
    step = choose_step(name, 1.0, mean=transform(40), is_flag=False)
    assert step.text == "10% dearer"
    assert step.size == pytest.approx(transform(44) - transform(40))


@pytest.mark.parametrize(
    ("name", "mean", "magnitude", "expected"),
    [
        ("price_rank", 3, 0.2, "1"),
        ("log_price_z", 0.1, 0.2, "1"),
        ("log1p_price", 3, 0.2, "1"),
        ("price", -0.1, 0.2, "1"),
        ("price", None, 0.004, "10"),
        ("grams", 900, 2e-5, "1,000"),
        ("click_rate", 0.02, 35, "0.01"),
        ("constant", 0, 0, "1"),
    ],
)
def test_unknown_unit_gets_a_stated_step(name, mean, magnitude, expected):
    step = choose_step(name, magnitude, mean, is_flag=False)
    assert step.text == f"{name} higher by {expected}"
    assert step.size == pytest.approx(float(expected.replace(",", "")))


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (0.88, "12% lower"),
        (1.004, "0.4% higher"),
        (1.0001, "the same"),
        (1e-9, "99.9% lower"),
        (21, "2,000% higher"),
    ],
)
def test_odds_ratio_is_worded_as_a_percentage(ratio, expected):
    assert format_odds_change(math.log(ratio)) == expected


def test_terms_with_the_same_name_have_separate_effects():
    rng = np.random.default_rng(0)
    items = rng.random((1500, 30)).argsort(axis=1)[:, :2]
    sizes = rng.normal(size=items.shape)
    utilities = -0.7 * sizes + 0.05 * items + rng.gumbel(size=items.shape)
    log = pd.DataFrame(
        {
            "impression_id": np.arange(1500).repeat(2),
            "item": items.ravel(),
            "size": sizes.ravel(),
            "chosen": (utilities == utilities.max(axis=1, keepdims=True)).ravel(),
        }
    )
    # The model has a term of its own named exposure.
    products = pd.DataFrame({"item": range(30), "size": range(30), "exposure": [1, 2, 3] * 10})
    ranking = cr.fit(
        log,
        cr.Impressions(outcomes=["chosen"], controls=["size"]),
        catalogue=cr.Catalogue(products, attributes=("size", "exposure")),
    )
    [control], _, [size, exposure] = list_covariate_effects(ranking)
    assert control.rows[0].change.endswith("lower")
    assert size.rows[0].change.endswith("higher")
    assert [row.subject for row in exposure.rows] == ["exposure higher by 1"]
    assert "odds of being chosen" in repr(ranking)
