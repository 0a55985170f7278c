"""Wide choice data, against the same choices as impressions."""

import shlex

import numpy as np
import pandas as pd
import pytest
from tests.inputs.reading.tables import fit_plackett_luce

import coarsenrank as cr
from coarsenrank.cli import main

MODES = ["rail", "light rail", "taxi"]


def simulate_trips(count=400):
    random = np.random.default_rng(0)
    fares, is_available = random.uniform(1, 4, (count, 3)).round(2), np.ones((count, 3), int)
    is_available[:, 2] = random.random(count) < 0.6
    is_available[:, 1] = (random.random(count) < 0.8) | (is_available[:, 2] == 0)
    utilities = [0, 0.5, 1] - fares + random.gumbel(size=(count, 3)) - 99 * (1 - is_available)
    return fares, is_available, utilities.argmax(axis=1)


FARES, IS_AVAILABLE, CHOICES = simulate_trips()


def build_wide(fare="fare_{}", flag="avail_{}", chosen="choice", codes=MODES):
    columns = {chosen: np.take(codes, CHOICES)}
    columns |= {fare.format(mode): FARES[:, index] for index, mode in enumerate(MODES)}
    columns |= {flag.format(MODES[index]): IS_AVAILABLE[:, index] for index in (1, 2)}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def expected():
    rows, modes = np.nonzero(IS_AVAILABLE)
    log = {"impression_id": rows, "item": np.take(MODES, modes), "fare": FARES[rows, modes]}
    log["purchased"] = CHOICES[rows] == modes
    return fit_plackett_luce(pd.DataFrame(log), cr.Impressions(controls="fare"))


def assert_same_fit(actual, expected):
    for table, column in (("scores", "score"), ("effects", "effect")):
        values = (getattr(ranking, table)[column] for ranking in (actual, expected))
        np.testing.assert_allclose(*values, atol=1e-3)
    assert actual.scores["item"].tolist() == expected.scores["item"].tolist()


def test_layout_is_detected(expected, to_engine):
    ranking = fit_plackett_luce(to_engine(build_wide()))
    assert_same_fit(ranking, expected)
    candidates = pd.DataFrame({"item": MODES, "fare": [1.0, 2, 3]})
    pd.testing.assert_frame_equal(
        ranking.predict(candidates), expected.predict(candidates), atol=1e-3
    )


@pytest.mark.parametrize(
    ("names", "layout"),
    [
        ({"fare": "{} Fare", "flag": "{}.AV", "chosen": "Selected"}, None),
        ({"codes": [f"option {mode}" for mode in MODES]}, None),
        ({"chosen": "mode"}, cr.Alternatives(chosen="mode", controls="fare")),
        ({"codes": [1, 2, 3]}, cr.Alternatives(alternatives=dict(enumerate(MODES, 1)))),
        ({"flag": "has {}"}, cr.Alternatives(available=("has taxi", "has light rail"))),
    ],
)
def test_other_spellings_give_the_same_fit(names, layout, expected):
    assert_same_fit(fit_plackett_luce(build_wide(**names), layout), expected)


def test_controls_can_be_disabled_and_copies_of_the_choice_are_not_controls(expected):
    assert cr.fit(build_wide(), cr.Alternatives(controls=()), cr.Borda()).effects.empty
    copies = {f"chosen_{mode}": index == CHOICES for index, mode in enumerate(MODES)}
    assert_same_fit(fit_plackett_luce(build_wide().assign(**copies)), expected)


def test_alternative_that_is_never_chosen_is_ranked():
    assert cr.fit(build_wide().query("choice != 'taxi'")).scores["item"].iloc[-1] == "taxi"


def test_unavailable_and_empty_choices_are_counted():
    table = build_wide()
    table.loc[0, ["choice", "avail_taxi"]], table.loc[1, "choice"] = ("taxi", 0), None
    assert fit_plackett_luce(table).summary.dropped == {"choice_unavailable": 1, "no_choice": 1}


@pytest.mark.parametrize("names", [{"chosen": "depvar"}, {"codes": [1, 2, 3]}])
def test_error_gives_the_options_that_read_the_file(names, tmp_path, capsys):
    table = build_wide(**names).assign(avail_rail=1)
    table.to_csv(path := tmp_path / "trips.csv", index=False)
    with pytest.raises(SystemExit):
        main(["fit", str(path)])
    options = [
        word for word in shlex.split(capsys.readouterr().err.split(" set ")[1]) if "=" in word
    ]
    main(["fit", str(path), *(f"--set={option}" for option in options)])
    assert "from 400 of 400 rows" in capsys.readouterr().err


def test_choices_from_0_do_not_match_columns_from_1():
    table = pd.DataFrame({"choice": [0] + [1, 2] * 10, "cost1": 1, "cost2": 2, "cost3": 3})
    with pytest.raises(cr.DataError, match=r"layout\.alternatives"):
        cr.fit(table, cr.Alternatives())


def test_sides_of_a_vote_are_not_taken_for_alternatives():
    table = pd.DataFrame({"image_a": [4, 9, 4], "image_b": [9, 4, 7], "choice": list("aab")})
    with pytest.raises(cr.DataError, match=r"no layout fits.*'a', 'b' themselves"):
        cr.fit(table)


@pytest.mark.parametrize("column", ["choice", "fare_rail"])
def test_dirty_cell_is_named(column):
    table = build_wide()[:20].astype({column: str})
    table.loc[:2, column] = "#REF!"
    with pytest.raises(cr.DataError, match="'#REF!'"):
        cr.fit(table)
