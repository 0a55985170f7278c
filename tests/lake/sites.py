"""Simulated click logs of healthy sites, with the irregularities that the gates must tolerate."""

import datetime

import numpy as np
import pandas as pd

import coarsenrank as cr
from coarsenrank.execution.progress import Progress
from coarsenrank.gates import Gates
from coarsenrank.lake.anomalies import find_anomalies
from coarsenrank.preprocessing.loading import load_training_data, resolve_layout
from coarsenrank.preprocessing.training_data import DataRequirements
from coarsenrank.results.input_summary import describe_reading

LAYOUT = cr.Impressions(time="shown_at", controls=("price",))
LAST_DAY = datetime.date(2026, 3, 1)
LIST_LENGTH = 4


def simulate_site(seed, daily_lists, day_count=28):
    """Return a log whose column `age` counts the days before LAST_DAY.

    The site has a trend, daily noise, quiet weekends, and sales that triple the traffic and raise
    the rates. The lists of a session share their day, their user and their click rate.
    """
    rng, ages = np.random.default_rng(seed), np.arange(day_count)
    is_sale = (ages + rng.integers(35)) % 35 < rng.integers(1, 11)
    is_weekend = (ages + rng.integers(7)) % 7 < 2

    def draw_daily_factors(deviation):
        return rng.lognormal(0, deviation, day_count)

    traffic = daily_lists * draw_daily_factors(rng.uniform(0.05, 0.25)) * (1 + 2 * is_sale)
    traffic *= np.where(is_weekend, rng.uniform(0.1, 0.7), 1) * np.exp(ages * rng.normal(0, 0.005))
    session_ages = np.repeat(ages, rng.poisson(traffic / 1.5))
    sessions = np.repeat(np.arange(session_ages.size), rng.geometric(1 / 1.5, session_ages.size))
    age, list_count = session_ages[sessions], sessions.size

    click_odds = (rng.uniform(0.15, 3) * draw_daily_factors(0.1) * (1 + 0.3 * is_sale))[age]
    click_odds *= rng.lognormal(0, 0.5, session_ages.size)[sessions]
    has_click = rng.random(list_count) < click_odds / (1 + click_odds)
    purchase_rates = rng.uniform(0.02, 0.2) * draw_daily_factors(0.15) * (1 + is_sale)
    has_purchase = rng.random(list_count) < purchase_rates[age]
    positions = np.arange(1, LIST_LENGTH + 1)
    attention = positions ** -rng.uniform(0.5, 1.5)
    clicked_positions = has_click * rng.choice(positions, list_count, p=attention / attention.sum())
    is_anonymous = (rng.random(session_ages.size) < rng.uniform(0, 0.7))[sessions]

    lists = np.repeat(np.arange(list_count), LIST_LENGTH)
    position = np.tile(positions, list_count)
    seconds = rng.integers(86_400, size=list_count) - 86_400 * age
    return pd.DataFrame(
        {
            "impression_id": lists,
            "item": (rng.integers(12, size=list_count)[lists] + 5 * position) % 12,
            "position": position,
            "clicked": clicked_positions[lists] == position,
            "purchased": (has_purchase * clicked_positions)[lists] == position,
            "user_id": np.where(is_anonymous, np.nan, sessions)[lists],
            "price": np.where(rng.random(lists.size) < 0.05, np.nan, rng.random(lists.size)),
            "shown_at": (pd.Timestamp(LAST_DAY) + pd.to_timedelta(seconds, "s"))[lists],
            "age": age[lists],
        }
    )


def count_days(log, day_count=28, layout=LAYOUT):
    """Return `Summary.reading["days"]` for the `day_count` days up to LAST_DAY, without a fit."""
    with load_training_data(
        resolve_layout(log, layout),
        engine="local",
        settings=cr.Settings(),
        requirements=DataRequirements(users=True, controls=True, funnel=True),
        progress=Progress(),
        day_starts=tuple(map(pd.Timestamp.timestamp, pd.date_range(None, LAST_DAY, day_count))),
    ) as data:
        return describe_reading(data)["days"]


def check_healthy_nights(seed, window_days, night_count):
    """Yield the rejection message, or None, of successive first runs on one simulated site."""
    daily_lists = np.exp(np.random.default_rng([seed, 1]).uniform(np.log(2), np.log(2000)))
    day_count = window_days + night_count - 1
    counts = count_days(simulate_site(seed, daily_lists, day_count), day_count)
    for night in range(night_count):
        window = {name: sums[night : night + window_days + 1] for name, sums in counts.items()}
        if "outcome purchased" in window:  # the last day's purchases have not arrived
            window["outcome purchased"] = window["outcome purchased"][:window_days]
        yield Gates().check_anomalies(find_anomalies(window, window_days, LAST_DAY), None)


def remove_clicks(log, ages):
    is_healthy = ~log["age"].isin(ages)
    return log.assign(clicked=log["clicked"] & is_healthy, purchased=log["purchased"] & is_healthy)


def move_clicks(log, ages, position):
    """Every list with a click on those days has it at `position`."""
    is_moved = log.groupby("impression_id")["clicked"].transform("any") & log["age"].isin(ages)
    log = remove_clicks(log, ages)
    return log.assign(clicked=log["clicked"] | (is_moved & (log["position"] == position)))


def remove_days(log, ages, stray_row_count=0):
    return pd.concat([log[~log["age"].isin(ages)], log[log["age"] == 0][:stray_row_count]])


def replace_values(log, ages, column, value=np.nan):
    return log.assign(**{column: log[column].mask(log["age"].isin(ages), value)})
