"""Simulated logs with known true scores, for the tests and the accuracy benchmarks.

Each `simulate_*` function takes a seed and returns the log and the true scores, indexed by item or
by (query, item). The documented accuracy depends on the order of the random draws.
"""

import numpy as np
import pandas as pd

# Position p has the effect −POSITION_BIAS · ln p.
POSITION_BIAS = 0.6
USER_POPULATIONS = ("homogeneous", "heterogeneous", "polarized", "fans", "trend", "experts")
ATTACK_TACTICS = ("random", "top", "reversing", "promoting", "selling")
# A utility at which a bot always chooses its target.
DOMINANT_UTILITY = 30.0


def draw_clicks(rng, items, utilities, positions=None, **page_columns):
    """Draw one click per page, and return one row per impression.

    `items` and `utilities` have shape (page_count, length); `page_columns` have (page_count,).
    """
    bias = 0 if positions is None else POSITION_BIAS * np.log(positions)
    cumulative = np.exp(utilities - bias).cumsum(axis=1)
    chosen = (cumulative < rng.random((len(items), 1)) * cumulative[:, -1:]).sum(axis=1)
    page, index = np.indices(items.shape).reshape(2, -1)
    log = pd.DataFrame(
        {"impression_id": page, "item": items.ravel(), "clicked": index == chosen[page]}
    )
    if positions is not None:
        log["position"] = np.broadcast_to(positions, items.shape).ravel()
    return log.assign(**{name: values[page] for name, values in page_columns.items()})


def draw_games(rng, opponents, scores):
    """Draw a Bradley-Terry outcome for each column of `opponents`, of shape (2, game_count)."""
    first_win_probability = 1 / (1 + np.exp(np.diff(scores[opponents], axis=0)[0]))
    second_wins = rng.random(opponents.shape[1]) > first_win_probability
    winner, loser = np.where(second_wins, opponents[::-1], opponents)
    return pd.DataFrame({"winner": winner, "loser": loser})


def _draw_zipf(rng, count, shape, first_rank=1):
    weights = 1 / np.arange(first_rank, first_rank + count)
    return rng.choice(count, shape, p=weights / weights.sum())


def _draw_pages(rng, page_count, item_count, length):
    return rng.permuted(np.tile(np.arange(item_count), (page_count, 1)), axis=1)[:, :length]


def _drop_pages_with_duplicates(pages):
    return pages[[len(set(page)) == len(page) for page in pages.tolist()]]


def simulate_search(
    seed, ranker_skill=1.0, shared_variance=0.0, query_count=300, page_count=30_000
):
    """The logging ranker orders each query's ten results by `ranker_skill` × score plus noise.

    `shared_variance` is the item effect's share of the scores' variance. Queries are numbered in
    descending order of expected traffic.
    """
    rng = np.random.default_rng(seed)
    results = np.array([rng.choice(400, 10, replace=False) for _ in range(query_count)])
    item_effects = rng.normal(0, shared_variance**0.5, 400)[results]
    scores = rng.normal(item_effects, (1 - shared_variance) ** 0.5)
    query = _draw_zipf(rng, query_count, page_count)
    ranker_scores = rng.normal(rng.normal(ranker_skill * scores)[query], 0.2)
    cells = query[:, None], ranker_scores.argsort(axis=1)[:, ::-1]
    log = draw_clicks(rng, results[cells], scores[cells], np.arange(1, 11), query=query)
    return log, pd.Series(scores.ravel(), [np.arange(scores.size) // 10, results.ravel()])


def simulate_long_tail(seed, score_std=0.2, item_count=5000, page_count=60_000):
    """Exposure follows a Zipf distribution, independently of the scores."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, score_std, item_count)
    pages = _draw_zipf(rng, item_count, (page_count, 10), first_rank=10)
    pages = _drop_pages_with_duplicates(pages)
    return draw_clicks(rng, pages, scores[pages], np.arange(1, 11)), pd.Series(scores)


def simulate_sparse_log(seed, item_count=100_000, page_count=4000):
    """Most items have a single impression."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 0.5, item_count)
    pages = _drop_pages_with_duplicates(rng.integers(item_count, size=(page_count, 33)))
    return draw_clicks(rng, pages, scores[pages]), pd.Series(scores)


def simulate_pagination(seed, depth=20, page_count=10_000):
    """A nearly correct ranking is split into `depth` pages of ten, with geometric traffic."""
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.normal(size=10 * depth))[::-1]
    rankings = rng.normal(np.arange(scores.size), 3, (page_count, scores.size)).argsort(axis=1)
    offsets = 10 * (rng.geometric(0.4, (page_count, 1)).clip(max=depth) - 1)
    pages = rankings[np.arange(page_count)[:, None], offsets + np.arange(10)]
    return draw_clicks(rng, pages, scores[pages], offsets + np.arange(1, 11)), pd.Series(scores)


def simulate_fixed_order(seed, swap_rate=0.01, page_count=10_000):
    """Ten items in a fixed order. Two adjacent items are swapped on `swap_rate` of the pages."""
    rng = np.random.default_rng(seed)
    scores, pages = rng.normal(size=10), np.tile(np.arange(10), (page_count, 1))
    for page in np.flatnonzero(rng.random(page_count) < swap_rate):
        upper = rng.integers(9)
        pages[page, upper : upper + 2] = upper + 1, upper
    return draw_clicks(rng, pages, scores[pages], np.arange(1, 11)), pd.Series(scores)


def simulate_matchmaking(seed, player_count=1000, max_rank_gap=100, game_count=20_000):
    """The true ranks of two opponents differ by at most `max_rank_gap`."""
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.normal(0, 1.5, player_count))
    gaps = rng.integers(1, max_rank_gap + 1, game_count)
    lower = rng.integers(player_count - gaps)
    return draw_games(rng, np.stack([lower, lower + gaps]), scores), pd.Series(scores)


def simulate_knockout_tour(seed, player_count=80, tournament_count=40):
    """Brackets of 16, with two wild cards. The best eight players skip every other tournament."""
    rng = np.random.default_rng(seed)
    scores, rounds = np.sort(rng.normal(size=player_count))[::-1], []
    for tournament in range(tournament_count):
        seeding = rng.normal(np.log(np.arange(player_count) + 4), 0.3)
        seeding[: 8 * (tournament % 2)] = np.inf
        qualified = seeding.argsort()[:14]
        others = [player for player in range(16, player_count) if player not in qualified]
        bracket = rng.permutation([*qualified, *rng.choice(others, 2, replace=False)])
        for _ in range(4):
            rounds.append(draw_games(rng, bracket.reshape(2, -1), scores))
            bracket = rounds[-1]["winner"].to_numpy()
    return pd.concat(rounds, ignore_index=True), pd.Series(scores)


def simulate_honest_users(seed, population, length=6, item_count=200, user_count=5000):
    """Most users have two or three lists, and a few up to 200. The truth is their mean utility.

    Populations:
        homogeneous: all users have the same utilities.
        heterogeneous: each (user, item) has a standard normal random effect.
        polarized: 30% of the users have the opposite sign of a latent factor.
        fans: 30% of the users strongly prefer two items.
        trend: the last 30% of the users do.
        experts: five users have 2,000 lists each, and all others choose almost at random.
    """
    rng = np.random.default_rng(seed)
    utilities = np.tile(rng.normal(size=item_count), (user_count, 1))
    users = np.repeat(np.arange(user_count), 1 + rng.zipf(2, user_count).clip(max=200))
    is_minority = rng.random(user_count) < 0.3
    if population == "heterogeneous":
        utilities = rng.normal(utilities)
    elif population == "polarized":
        factor = np.outer(1 - 2 * is_minority, rng.choice([-1, 1], item_count))
        utilities = 0.7 * utilities + factor
    elif population == "fans":
        utilities[is_minority, :2] += 3
    elif population == "trend":
        utilities[user_count * 7 // 10 :, :2] += 3
    elif population == "experts":
        utilities[5:] /= 5
        users = np.repeat(np.arange(user_count), [2000] * 5 + [2] * (user_count - 5))
    pages, positions = _draw_pages(rng, users.size, item_count, length), 1 + np.arange(length)
    log = draw_clicks(rng, pages, utilities[users[:, None], pages], positions, user_id=users)
    return log, pd.Series(utilities.mean(axis=0))


def simulate_attack(seed, tactic, bot_count=200, length=6, item_count=200, user_count=5000):
    """The last 30% of the pages are from bots, which have negative user ids.

    By `tactic`, a bot clicks at random, at the top position, by the negated scores ("reversing"),
    on one of the ten worst items ("promoting"), or on one item per bot ("selling").
    """
    log, truth = simulate_honest_users(seed, "homogeneous", length, item_count, user_count)
    rng, scores = np.random.default_rng(seed + 10**6), truth.to_numpy()
    honest_page_count = log["impression_id"].nunique()
    pages = _draw_pages(rng, honest_page_count * 3 // 7, item_count, length)
    bots = rng.integers(bot_count, size=len(pages))
    if tactic in ("promoting", "selling"):
        targets = rng.choice(item_count, bot_count)[bots]
        if tactic == "promoting":
            targets = scores.argsort()[rng.integers(10, size=bots.size)]
        pages[:, 0] = np.where((pages == targets[:, None]).any(axis=1), pages[:, 0], targets)
        pages = rng.permuted(pages, axis=1)
        utilities = DOMINANT_UTILITY * (pages == targets[:, None])
    else:
        top = DOMINANT_UTILITY * (np.indices(pages.shape)[1] == 0)
        utilities = {"random": 0 * top, "top": top, "reversing": -scores[pages]}[tactic]
    bot_log = draw_clicks(rng, pages, utilities, user_id=-1 - bots)
    bot_log["impression_id"] += honest_page_count
    bot_log["position"] = bot_log.index % length + 1
    return pd.concat([log, bot_log], ignore_index=True), truth


def add_decay_weights(log, rotation=0.0):
    """Spread the pages over 28 days, in order of id, and weight them by a half-life of 7 days.

    `rotation` shifts the pages cyclically by that fraction of the window.
    """
    page = log["impression_id"]
    age_days = 27 - (page / (page.max() + 1) + rotation) % 1 * 28 // 1
    return log.assign(weight=0.5 ** (age_days / 7))


def simulate_funnel(seed, page_count=30_000, conversion_std=0.8, item_count=200):
    """About one click in 16 converts. The truth is the log of purchases per impression."""
    rng = np.random.default_rng(seed)
    click_scores = rng.normal(0, 0.7, item_count)
    odds = np.exp(rng.normal(-2.8, conversion_std, item_count))
    pages, rates = _draw_pages(rng, page_count, item_count, 8), odds / (1 + odds)
    log = draw_clicks(rng, pages, click_scores[pages])
    log["purchased"] = log["clicked"] & (rng.random(len(log)) < rates[log["item"]])
    return log, pd.Series(click_scores + np.log(rates))


def simulate_cold_start(seed, item_count=300, page_count=10_000):
    """Return a log of `item_count` items, and a catalogue of twice as many.

    The catalogue has the true score, `truth`, and the part that the attributes give, `explained`.
    """
    rng, catalogue_size = np.random.default_rng(seed), 2 * item_count
    brands, stars = rng.integers(20, size=catalogue_size), rng.uniform(1, 5, catalogue_size)
    explained = rng.normal(0, 0.6, 20)[brands] + 0.4 * stars
    scores = explained + rng.normal(0, 0.5, catalogue_size)
    pages = _draw_pages(rng, page_count, item_count, 8)
    catalogue = {
        "item": range(catalogue_size),
        "brand": [f"brand {brand}" for brand in brands],
        "stars": stars,
        "truth": scores - scores[:item_count].mean(),
        "explained": explained,
    }
    return draw_clicks(rng, pages, scores[pages]), pd.DataFrame(catalogue)


def simulate_length_bias(seed, model_count=20, vote_count=20_000, bias=1.0, order_effect=0.0):
    """Voters prefer long answers, and the worse models write the longer ones."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 0.6, model_count)
    models = _draw_pages(rng, vote_count, model_count, 2)
    lengths = (rng.normal(0, 0.5, model_count) - scores)[models] + rng.normal(0, 0.6, models.shape)
    utilities = scores[models] + bias * lengths + [order_effect, 0] + rng.gumbel(size=models.shape)
    log = pd.DataFrame(
        np.hstack([models, lengths]), columns=["model_a", "model_b", "length_a", "length_b"]
    )
    log["winner"] = np.where(utilities[:, 0] > utilities[:, 1], "model_a", "model_b")
    return log.astype({"model_a": int, "model_b": int}), pd.Series(scores)


def simulate_covariates(seed, page_count=5000, item_count=30, length=6, slopes=(-1.0, 0.5)):
    """Columns x0, x1, ... have the coefficients `slopes`. x0 is correlated with the scores."""
    rng = np.random.default_rng(seed)
    scores, pages = rng.normal(size=item_count), _draw_pages(rng, page_count, item_count, length)
    covariates = rng.normal(size=(len(slopes), page_count, length))
    covariates[0] += scores[pages]
    log = draw_clicks(rng, pages, scores[pages] + np.einsum("k,kij->ij", slopes, covariates))
    columns = {f"x{index}": values.ravel() for index, values in enumerate(covariates)}
    return log.assign(**columns), pd.Series(scores)


def simulate_aging(seed, decay=0.5, item_count=400, page_count=20_000, day_count=28):
    """Items arrive continuously, and lose `decay` in score with each doubling of their age.

    Pages show the 60 newest items. The truth is as of the end of the log.
    """
    rng, end_hour = np.random.default_rng(seed), day_count * 24
    scores = rng.normal(0, 0.7, item_count)
    release_hours = np.sort(rng.uniform(0, end_hour, item_count))
    hours = rng.uniform(release_hours[60], end_hour, page_count)
    newest = np.searchsorted(release_hours, hours)[:, None] - 1
    pages = newest - _draw_pages(rng, page_count, 60, 8)
    utilities = scores[pages] - decay * np.log2(1 + hours[:, None] - release_hours[pages])
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(hours, unit="h")
    log = draw_clicks(rng, pages, utilities, shown_at=times)
    return log, pd.Series(scores - decay * np.log2(1 + end_hour - release_hours))
