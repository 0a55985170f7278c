"""Item covariates, titles and cold-start scores from a catalogue."""

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.logs import assert_same_ranking

import coarsenrank as cr
from coarsenrank.evaluation.agreement import compute_kendall_agreement

LOG, PRODUCTS = scenarios.simulate_cold_start(0, item_count=200, page_count=5000)
PRODUCTS["name"] = "Product " + PRODUCTS["item"].astype(str)


def fit_with_catalogue(products=PRODUCTS, log=LOG, layout=None, **fields):
    fields = {"attributes": ("brand", "stars"), "title": "name"} | fields
    return cr.fit(log, layout, catalogue=cr.Catalogue(products, **fields))


@pytest.fixture(scope="module")
def ranking():
    return fit_with_catalogue()


def test_unseen_items_get_scores_and_intervals(ranking):
    unseen = ranking.scores.query("status == 'not_shown'").merge(PRODUCTS)
    assert len(unseen) == 200
    assert compute_kendall_agreement(
        unseen["truth"], unseen["score"]
    ) > 0.95 * compute_kendall_agreement(unseen["truth"], unseen["explained"])
    assert 0.9 < unseen["truth"].between(unseen["score_low"], unseen["score_high"]).mean() < 0.99
    assert unseen["title"].equals(unseen["name"])
    stars = ranking.effects.set_index("term").loc["stars"]
    assert stars["effect_low"] < 0.4 < stars["effect_high"]
    predicted = ranking.predict(unseen[["item"]], intervals=True)
    pd.testing.assert_frame_equal(predicted[["score", "score_low"]], unseen[["score", "score_low"]])
    assert set(predicted["basis"]) == {"attributes"}


def test_unseen_items_of_a_segmented_log_are_scored_only_by_predict():
    ranking = fit_with_catalogue(
        log=LOG.assign(query=LOG["impression_id"] % 2), layout=cr.Impressions(segment="query")
    )
    assert len(ranking.scores) == 400
    unseen = ranking.predict(PRODUCTS[200:].assign(query=1), intervals=True)
    assert set(unseen["basis"]) == {"attributes"}
    assert unseen["truth"].between(unseen["score_low"], unseen["score_high"]).mean() > 0.9


def test_fit_does_not_depend_on_row_order_duplicates_units_or_file_format(ranking, tmp_path):
    duplicated = pd.concat([PRODUCTS, PRODUCTS]).sample(frac=1, random_state=0)
    assert_same_ranking(fit_with_catalogue(duplicated), ranking)
    assert_same_ranking(fit_with_catalogue(PRODUCTS.astype({"item": str})), ranking)
    pd.testing.assert_frame_equal(
        fit_with_catalogue(PRODUCTS.eval("stars = 1e6 * stars + 7")).scores, ranking.scores
    )
    PRODUCTS.rename(columns=str.upper).to_csv(tmp_path / "products.csv", sep=";", decimal=",")
    pd.testing.assert_frame_equal(
        fit_with_catalogue(tmp_path / "products.csv").scores, ranking.scores
    )


def test_scores_are_robust_to_nulls_missing_items_and_outliers(ranking):
    products = PRODUCTS.assign(
        stars=PRODUCTS["stars"].mask(PRODUCTS.index % 5 == 0),
        brand=PRODUCTS["brand"].mask(PRODUCTS.index % 7 == 0),
    )
    products.loc[399, "stars"] = 4500
    scores = fit_with_catalogue(products[20:]).scores.set_index("item")
    assert scores["score"].notna().sum() == 400
    assert scores["score"].max() < ranking.scores["score"].max() + 0.2
    assert scores["title"][range(20)].isna().all()


def test_high_cardinality_and_constant_attributes_do_not_degrade_the_fit(ranking):
    actual = fit_with_catalogue(
        PRODUCTS.assign(code=PRODUCTS["item"] // 2, one=1),
        attributes=("brand", "stars", "name", "one"),
        categories="code",
    )
    assert actual.summary.converged
    assert actual.summary.passes < 60
    assert actual.summary.cautions == ["The attribute 'one' never varies, so it was not fitted."]
    both = actual.scores.merge(ranking.scores, on="item")
    assert compute_kendall_agreement(both["score_x"], both["score_y"]) > 0.95


@pytest.mark.parametrize(
    ("products", "fields", "message"),
    [
        (
            pd.concat([PRODUCTS, PRODUCTS[7:8].assign(stars=1)]),
            {},
            "repeats 7 with different values of 'stars'",
        ),
        (
            PRODUCTS.assign(item=PRODUCTS["name"]),
            {},
            "none of the log's items: the log has 0, 1, 2",
        ),
        (PRODUCTS[:0], {}, "none of the log's items"),
        (PRODUCTS, {"attributes": "star"}, "did you mean 'stars' for catalogue.attributes"),
        (PRODUCTS, {"date": "stars"}, "need layout.time"),
    ],
)
def test_invalid_catalogue_is_explained_in_the_error(products, fields, message):
    with pytest.raises(cr.CoarsenRankError, match=message):
        fit_with_catalogue(products, **fields)


def test_any_model_shows_titles_but_only_the_default_takes_attributes():
    ranking = cr.fit(LOG, model=cr.Borda(), catalogue=cr.Catalogue(PRODUCTS, title="name"))
    assert ranking.scores["title"].equals("Product " + ranking.scores["item"].astype(str))
    with pytest.raises(cr.ConfigError, match="cannot take catalogue"):
        cr.fit(LOG, model=cr.PlackettLuce(), catalogue=cr.Catalogue(PRODUCTS, attributes="stars"))


def get_effect(ranking, term):
    return ranking.effects.set_index("term").loc[term, "effect"]


@pytest.mark.parametrize(("row", "value"), [(0, 9999), (150, -999), (77, 45)])
def test_one_outlier_leaves_the_coefficient_and_is_counted(ranking, row, value):
    actual = fit_with_catalogue(
        PRODUCTS.assign(stars=PRODUCTS["stars"].mask(PRODUCTS.index == row, value))
    )
    assert get_effect(actual, "stars") == pytest.approx(get_effect(ranking, "stars"), rel=0.1)
    assert "'stars' that were moved toward its median: 1." in actual.summary.cautions[0]


def test_prices_as_text_get_a_slope(ranking):
    actual = fit_with_catalogue(PRODUCTS.assign(stars=PRODUCTS["stars"].map("£{:.6f}".format)))
    assert get_effect(actual, "stars") == pytest.approx(get_effect(ranking, "stars"), rel=1e-3)


def test_totals_and_fences_are_dropped_and_named(ranking, tmp_path):
    text = PRODUCTS[["item", "brand", "stars", "name"]].to_csv(index=False)
    (path := tmp_path / "products.csv").write_text(f"```csv\n{text}Total,,1600,\n```\n")
    actual = fit_with_catalogue(path, LOG.astype({"item": str}))
    assert len(actual.scores) == len(ranking.scores)
    assert actual.summary.cautions == [
        "Catalogue rows dropped as totals or markup: 2 ('Total', '```')."
    ]


def simulate_films(seed=0, count=300):
    """Films with 0 to 4 of 12 genres, whose effects add. Only the first half is in the log."""
    random = np.random.default_rng(seed)
    effects = pd.Series(random.normal(0, 0.6, 12), [f"genre {letter}" for letter in "abcdefghijkl"])
    effects -= effects.mean()
    genres = [
        random.choice(effects.index, random.integers(5), False).tolist() for _ in range(count)
    ]
    explained = np.array([effects[names].sum() for names in genres])
    truth = explained + random.normal(0, 0.3, count)
    pairs = random.integers(count // 2, size=(6000, 2))
    order = np.argsort(-truth[pairs] - random.gumbel(size=pairs.shape), axis=1)
    wins = pd.DataFrame(np.take_along_axis(pairs, order, 1), columns=["winner", "loser"])
    return wins, pd.DataFrame({"item": range(count), "genres": genres, "truth": truth}), effects


WINS, FILMS, GENRE_EFFECTS = simulate_films()


def fit_films(films=FILMS, wins=WINS):
    return cr.fit(wins, catalogue=cr.Catalogue(films, attributes="genres"))


@pytest.fixture(scope="module")
def film_ranking():
    return fit_films()


def test_each_of_several_values_gets_an_effect(film_ranking, tmp_path):
    film_ranking.save(tmp_path / "films.ranking")
    ranking = cr.load(tmp_path / "films.ranking")
    effects = ranking.effects.query("term == 'genres'").set_index("level")["effect"]
    np.testing.assert_allclose(effects[GENRE_EFFECTS.index], GENRE_EFFECTS, atol=0.25)
    new = FILMS[150:][FILMS["genres"][150:].map(len) > 0]
    predicted, sums = (
        ranking.predict(new, intervals=True),
        new["genres"].map(lambda g: effects[g].sum()),
    )
    assert np.ptp(predicted["score"] - sums) < 1e-6
    truth = new["truth"] - FILMS["truth"][:150].mean()
    assert truth.between(predicted["score_low"], predicted["score_high"]).mean() > 0.85
    parts = [ranking.explain(item).set_index("part")["value"] for item in new["item"][:5]]
    assert np.ptp([part["its genres in the catalogue"] for part in parts] - sums[:5]) < 1e-5


@pytest.mark.parametrize("join", ["|".join, ", ".join, " ; ".join, "/".join, str])
def test_delimited_text_equals_arrays_in_any_order_and_with_repeats(film_ranking, join):
    texts = FILMS["genres"].map(lambda names: join(names[::-1] + names[:1]))
    films = pd.concat([FILMS.assign(genres=texts), FILMS.assign(genres=FILMS["genres"].map(join))])
    pd.testing.assert_frame_equal(fit_films(films).scores, film_ranking.scores)


def test_arrays_are_read_from_spark(film_ranking, spark):
    films = spark.createDataFrame(FILMS[["item", "genres"]], "item long, genres array<string>")
    assert_same_ranking(fit_films(films, spark.createDataFrame(WINS)), film_ranking)


def test_names_with_commas_are_not_split():
    names = ["Acme, Inc.", "Bolt, Inc.", "Crate"]
    ranking = fit_films(FILMS.assign(genres=names * 100))
    assert ranking.effects.query("term == 'genres'")["level"].tolist() == names


def test_many_rare_values_converge_and_keep_the_scores(film_ranking):
    tags = np.random.default_rng(1).integers(2000, size=(len(FILMS), 8)).astype(str).tolist()
    ranking = fit_films(FILMS.assign(genres=FILMS["genres"] + pd.Series(tags)))
    assert ranking.summary.converged
    assert ranking.summary.passes < 40
    both = ranking.scores.query("status != 'not_shown'").merge(film_ranking.scores, on="item")
    assert compute_kendall_agreement(both["score_x"], both["score_y"]) > 0.95
