"""The age term."""

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.metrics import (
    measure_ranking_agreement,
)

import coarsenrank as cr

WITH_TIME = cr.Impressions(time="shown_at")
LOG, TRUTH = scenarios.simulate_aging(0)


@pytest.fixture(scope="module")
def ranking():
    return cr.fit(LOG, WITH_TIME)


def test_scores_are_as_of_the_end_of_the_log(ranking):
    with_age, without_age = (
        measure_ranking_agreement(fit, TRUTH[-60:]) for fit in (ranking, cr.fit(LOG))
    )
    assert with_age > max(0.9, without_age + 0.03)
    curve = ranking.effects.query("term == 'age'").set_index("level")["effect"]
    assert curve[1 / 32] - curve[0.25] == pytest.approx(1.1, abs=0.25)


@pytest.mark.parametrize(
    "simulate_log",
    [lambda: scenarios.simulate_aging(1, decay=0), lambda: scenarios.simulate_long_tail(1, 0.5)],
)
def test_age_term_loses_no_accuracy_without_decay(simulate_log):
    log, truth = simulate_log()
    if "shown_at" not in log:
        log["shown_at"] = log["impression_id"]
    assert (
        measure_ranking_agreement(cr.fit(log, WITH_TIME), truth)
        > measure_ranking_agreement(cr.fit(log), truth) - 0.004
    )


@pytest.mark.parametrize("seed", [3, 4])
def test_flat_age_curve_converges_on_a_large_log(seed):
    log = cr.Simulation(lists=200_000, items=300, users=0, seed=seed).table()
    assert cr.fit(log, WITH_TIME, settings=cr.Settings(max_passes=40)).summary.converged


def test_future_lists_are_scored_at_their_timestamps():
    is_test = LOG["shown_at"] > "2026-01-27"
    ranking, test_log = cr.fit(LOG[~is_test], WITH_TIME), LOG[is_test]
    loss_with_time, loss_without_time = (
        -np.log(ranking.predict(rows).query("clicked")["probability"]).mean()
        for rows in (test_log, test_log.drop(columns="shown_at"))
    )
    assert loss_with_time < loss_without_time - 0.1


def test_cold_start_score_follows_the_newest_items():
    is_test = LOG["shown_at"] > "2026-01-28"
    unseen = cr.fit(LOG[~is_test], WITH_TIME).predict(LOG[is_test]).query("basis == 'prior'")
    assert unseen["probability"].mean() > 0.5 * unseen["clicked"].mean()


def test_later_as_of_day_ages_every_item(ranking):
    later = cr.fit(LOG, WITH_TIME, as_of=pd.Timestamp("2026-02-03"))
    predicted = ranking.predict(later.scores[["item"]].assign(shown_at=pd.Timestamp("2026-02-03")))
    assert (predicted["score"] - predicted["score"].mean()).tolist() == pytest.approx(
        later.scores["score"].tolist(), abs=1e-6
    )
    before, after = (fit.scores.set_index("item")["score"] for fit in (ranking, later))
    assert after[LOG["item"].max()] < before[LOG["item"].max()] - 0.5


def test_scores_are_robust_to_the_time_unit_and_an_outlying_date(ranking):
    milliseconds = LOG["shown_at"].astype("datetime64[ms]").astype("int64")
    pd.testing.assert_frame_equal(
        cr.fit(LOG.assign(shown_at=milliseconds), WITH_TIME).scores, ranking.scores, atol=1e-3
    )
    with_outlier = LOG["shown_at"].mask(LOG["impression_id"] == 0, pd.Timestamp("2099-01-01"))
    assert (
        cr.fit(LOG.assign(shown_at=with_outlier), WITH_TIME)
        .scores["item"][:3]
        .equals(ranking.scores["item"][:3])
    )
    days = LOG["shown_at"].dt.floor("D")
    by_day = [
        cr.fit(LOG.assign(shown_at=times), WITH_TIME).scores
        for times in (days, days.dt.strftime("%Y%m%d").astype(int))
    ]
    pd.testing.assert_frame_equal(*by_day)


def test_catalogue_date_overrides_the_first_seen_time(ranking):
    first_seen = LOG.groupby("item", as_index=False)["shown_at"].min()
    dates = first_seen.assign(launched=first_seen["shown_at"] - pd.Timedelta(days=1))
    dated = cr.fit(LOG, WITH_TIME, catalogue=cr.Catalogue(dates, date="launched"))
    min_ages = [fit.effects.query("term == 'age'")["level"].min() for fit in (ranking, dated)]
    assert min_ages == [0, 1]


def test_spreadsheet_serial_dates_are_rejected(ranking):
    rows = LOG.head(10).assign(shown_at=46077.75)
    with pytest.raises(cr.DataError, match="'shown_at' holds small numbers"):
        ranking.predict(rows)
    with pytest.raises(cr.DataError, match=r"catalogue\.date holds small numbers"):
        cr.fit(LOG, WITH_TIME, catalogue=cr.Catalogue(rows[["item", "shown_at"]], date="shown_at"))


def test_weakly_connected_cycle_does_not_rise_on_one_win():
    games, _ = scenarios.simulate_matchmaking(0)
    cycle = pd.DataFrame({"winner": [-1, -2, -3, -1], "loser": [-2, -3, -1, 500]})
    scores = cr.fit(pd.concat([games, cycle])).scores.set_index("item")
    assert scores["score"][-1] < scores["score"][500] + 1
