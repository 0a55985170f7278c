"""The daily rule of the gates, on simulated sites that are healthy or have a broken feed."""

import datetime
import re
from functools import partial

import pandas as pd
import pytest
from tests.lake import sites
from tests.lake.sites import LAST_DAY, count_days, move_clicks, remove_clicks, remove_days

import coarsenrank as cr
from coarsenrank.gates import Gates
from coarsenrank.lake.anomalies import find_anomalies, find_last_days

ONE_DAY = datetime.timedelta(days=1)


@pytest.fixture(scope="module")
def log():
    return sites.simulate_site(seed=1, daily_lists=300)


def check_log(log, gates=None, accepted=None, day_count=28, layout=sites.LAYOUT):
    anomalies = find_anomalies(count_days(log, day_count, layout), day_count, LAST_DAY)
    return (gates or Gates()).check_anomalies(anomalies, accepted)


def test_daily_counts_match_a_grouping_of_the_rows(log):
    log = log.assign(weight=1 + log["impression_id"] % 3)
    rows_by_name = {
        "choices": log["clicked"],
        "outcome purchased": log["purchased"],
        "in the first position": log["clicked"] & (log["position"] == 1),
        "in the rest of the upper half": log["clicked"] & (log["position"] == 2),
        "in the lower half": log["clicked"] & (log["position"] > 2),
        "null user": log["user_id"].isna() / sites.LIST_LENGTH,
        "null column price": log["price"].isna() / sites.LIST_LENGTH,
    }
    counts, day_indices = count_days(log, day_count=7), (7 - log["age"]).clip(lower=0)
    assert counts["lists"] == log["impression_id"].groupby(day_indices).nunique().tolist()
    for name, rows in rows_by_name.items():
        assert counts[name] == pytest.approx((rows * log["weight"]).groupby(day_indices).sum())


@pytest.mark.parametrize(
    ("break_feed", "gate", "message"),
    [
        (partial(remove_clicks, ages=[0]), "daily_outcomes", "on 2026-03-01, .* a choice was 0.0%"),
        (partial(remove_clicks, ages=range(3)), "daily_outcomes", "from 2026-02-27 to 2026-03-01"),
        (partial(remove_clicks, ages=range(5)), "daily_outcomes", "from 2026-02-25 to 2026-03-01"),
        (partial(remove_clicks, ages=range(20)), "daily_outcomes", "from 2026-02-10 to 2026-03-01"),
        (partial(remove_clicks, ages=[3]), "daily_outcomes", "on 2026-02-26"),
        (partial(move_clicks, ages=range(3), position=4), "daily_outcomes", "first position"),
        (partial(move_clicks, ages=range(3), position=1), "daily_outcomes", "lower half was 0.0%"),
        (partial(remove_days, ages=[0]), "late_data", "on 2026-03-01, the number of lists was 0"),
        (partial(remove_days, ages=range(8), stray_row_count=1), "late_data", "from 2026-02-22"),
        (partial(remove_days, ages=[*range(8), 15]), "late_data", "from 2026-02-22 to 2026-03-01"),
        (partial(sites.replace_values, ages=[0], column="price"), "lost_roles", "price was 0.0%"),
        (partial(sites.replace_values, ages=[0], column="position"), "lost_roles", "of position"),
        (partial(sites.replace_values, ages=[0], column="user_id"), "lost_roles", "of user"),
        (
            partial(sites.replace_values, ages=range(5), column="purchased", value=False),
            "daily_outcomes",
            "from 2026-02-25 to 2026-02-28, the share of choices with outcome purchased",
        ),
    ],
)
def test_broken_feed_fails_its_gate(log, break_feed, gate, message):
    broken = break_feed(log)
    pattern = rf"gates\.{gate} failed: [^;]*{message}[^;]*; the expected range is [\d.,%]+ (to|or)"
    assert re.search(pattern, check_log(broken))
    assert check_log(broken, Gates(**{gate: False})) is None


def test_healthy_nights_are_rarely_rejected():
    nights = [night for seed in range(20) for night in sites.check_healthy_nights(seed, 28, 10)]
    assert len(list(filter(None, nights))) <= len(nights) / 200


def test_closed_weekends_pass_and_a_missing_weekday_fails(log):
    is_closed = (log["age"] % 7).isin([0, 1])
    assert check_log(log[~is_closed]) is None
    assert "on 2026-02-27" in check_log(log[~is_closed & (log["age"] != 2)])


def test_votes_that_always_go_left_fail():
    votes = pd.DataFrame({"left": "A", "right": "B", "outcome": ["left", "right"] * 700})
    votes["at"] = pd.date_range(end=LAST_DAY, periods=14).repeat(100)
    check_votes = partial(check_log, day_count=14, layout=cr.Votes(time="at"))
    assert check_votes(votes) is None
    votes.loc[1300:, "outcome"] = "left"
    assert "on 2026-03-01, the share of choices in the lower half" in check_votes(votes)


def test_forced_change_stays_accepted_but_further_empty_days_do_not(log):
    def check_after_forced_run(broken, forced_age):
        forced_day, counts = LAST_DAY - forced_age * ONE_DAY, count_days(broken)
        accepted = find_last_days(find_anomalies(counts, 28 - forced_age, forced_day))
        return check_log(broken, accepted=accepted)

    assert check_after_forced_run(sites.replace_values(log, range(4), "price"), 3) is None
    assert check_after_forced_run(remove_days(log, [1]), 1) is None
    assert "late_data" in check_after_forced_run(remove_days(log, [0, 1]), 1)
    assert "on 2026-03-01" in check_after_forced_run(remove_clicks(log, [0, 4]), 4)


def test_control_that_is_null_on_every_day_is_compared_with_the_previous_run(log):
    filled, null = count_days(log), count_days(log.assign(price=float("nan")))
    assert "every value of 'price' is null" in Gates().check_lost_controls(filled, null)
    assert Gates().check_lost_controls(null, null) is None
    assert Gates().check_lost_controls(filled, filled) is None
