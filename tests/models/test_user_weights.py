"""Per-user weights: their statistics, and their effect on simulated and real logs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support import experiments, public_datasets, scenarios
from tests.support.experiments import WITH_ACCOUNTS
from tests.support.logs import assert_same_ranking, build_pair_log, load_log
from tests.support.metrics import get_discounted_share

import coarsenrank as cr
from coarsenrank.likelihood.design import NO_EFFECTS
from coarsenrank.models.mixed_model.users import annotator_mixture
from coarsenrank.models.mixed_model.users.activity import ActivityThreshold, compute_excess_activity
from coarsenrank.models.mixed_model.users.dispersion import estimate_dispersion
from coarsenrank.models.mixed_model.users.grouping import UserGroupedBlock
from coarsenrank.models.mixed_model.users.pilot import PilotScores
from coarsenrank.models.mixed_model.users.residuals import VoterResiduals
from coarsenrank.models.mixed_model.users.weights import (
    UserVarianceComponents,
    compute_distances,
    gather_evidence,
    sum_evidence,
)
from coarsenrank.optimization import stopping
from coarsenrank.optimization.priors import NormalPrior
from coarsenrank.optimization.score_problem import ScoreProblem
from coarsenrank.preprocessing import encoding, partitioning, users

SEED = 50
TRUE_SCORES = np.random.default_rng(SEED).normal(size=12)
CONSENSUS = cr.CoarsenRank(consensus=True)


@cache
def simulate_attacked_log(tactic="promoting"):
    return scenarios.simulate_attack(
        SEED, tactic, bot_count=30, length=4, item_count=40, user_count=1200
    )[0]


def simulate_votes(vote_counts, utilities, seed=SEED):
    """`utilities` has shape (user_count, item_count)."""
    rng, (user_count, item_count) = np.random.default_rng(seed), utilities.shape
    user = np.repeat(np.arange(user_count), vote_counts)
    opponents = rng.random((item_count, user.size)).argsort(axis=0)[:2] + item_count * user
    games = scenarios.draw_games(rng, opponents, utilities.ravel())
    return (games % item_count).assign(user_id=user)


def load_group(log, scores):
    """Return the only group, with these pilot scores, and its only block."""
    with load_log(log, with_users=True) as data:
        group = data.shared_group.with_state(PilotScores(scores, np.zeros(1), NO_EFFECTS))
    [block] = group.blocks.collect()
    return group, block


def find_threshold(group):
    return ActivityThreshold.from_group(group, group.design_counts.user_moments)


def estimate_components(group):
    group = gather_evidence(find_threshold, group)
    return UserVarianceComponents.from_group(sum_evidence(group), group)


def get_item_column(ranking, column="score"):
    return ranking.scores.set_index(["segment", "item"])[column].sort_index()


class TestUserStatistics:
    def test_activity_threshold_is_one_and_a_half_deviations_above_the_mean_log_size(self):
        vote_counts = np.array([1, 1, 2, 3, 5, 8, 200])
        group, block = load_group(simulate_votes(vote_counts, np.zeros((7, 12))), TRUE_SCORES)
        thresholds = find_threshold(group).sizes
        size = np.exp(np.log(vote_counts).mean() + 1.5 * np.log(vote_counts).std())
        assert thresholds == pytest.approx([size])
        excess = compute_excess_activity(block.user_sizes, thresholds)
        assert sorted(excess) == pytest.approx([0] * 6 + [np.log(200 / size)])

    def test_equally_active_users_have_no_excess_activity(self):
        group, block = load_group(simulate_votes(7, np.zeros((49, 12))), TRUE_SCORES)
        assert not compute_excess_activity(block.user_sizes, find_threshold(group).sizes).any()

    def test_slope_residuals_match_a_logistic_regression(self):
        log = simulate_votes(30, np.tile(TRUE_SCORES, (5, 1)))
        gap = TRUE_SCORES[log["winner"]] - TRUE_SCORES[log["loser"]]
        probability = 1 / (1 + np.exp(-gap))
        _, block = load_group(log, TRUE_SCORES)
        actual = VoterResiduals(UserGroupedBlock(block), TRUE_SCORES, NO_EFFECTS).sum_slopes()
        residual, information = (
            np.bincount(log["user_id"], values)[block.user_keys]
            for values in (gap * (1 - probability), gap**2 * probability * (1 - probability))
        )
        assert actual.residual == pytest.approx(residual)
        assert actual.information == pytest.approx(information, rel=1e-3)

    @pytest.mark.parametrize(("slope_std", "interaction_std"), [(0, 0), (0.4, 0), (0, 0.5)])
    def test_user_variance_components_are_recovered(self, slope_std, interaction_std):
        rng, scores = np.random.default_rng(SEED), TRUE_SCORES / 2
        utilities = rng.normal(rng.normal(1, slope_std, (4000, 1)) * scores, interaction_std)
        actual = estimate_components(load_group(simulate_votes(20, utilities), scores)[0])
        if interaction_std:
            assert actual.interactions.mean() == pytest.approx(interaction_std**2, abs=0.06)
        else:
            assert actual.slopes == pytest.approx([slope_std**2], abs=0.05)

    def test_outlier_distance_separates_negative_slope_from_item_bias(self):
        utilities = np.tile(TRUE_SCORES, (2004, 1))
        utilities[1] *= 3
        utilities[2] *= -1
        utilities[3, np.argsort(TRUE_SCORES)[7]] += 10
        group, block = load_group(simulate_votes([600] * 4 + [5] * 2000, utilities), TRUE_SCORES)
        rows = estimate_components(group).measure_voters(block)
        distances = compute_distances(rows)[:, np.argsort(rows.keys)]
        typical, steep_slope, negative_slope, item_bias = distances.T[:4]
        assert max(*typical, *steep_slope, item_bias[0]) < 2
        assert min(negative_slope[0], item_bias[1]) > 5

    @pytest.mark.parametrize("copies", [1, 4])
    def test_dispersion_is_the_number_of_copies_of_each_vote(self, copies):
        log = simulate_votes(1, np.tile(TRUE_SCORES, (500, 1)))
        group, _ = load_group(pd.concat([log] * copies), TRUE_SCORES)
        problem = ScoreProblem(group, NormalPrior(group.components, 1.0))
        derivatives = problem.compute_likelihood(TRUE_SCORES, NO_EFFECTS).by_pair
        actual = estimate_dispersion(group, group.state, derivatives)
        assert [*actual.by_segment, *actual.by_pair] == pytest.approx([copies] * 13)


@pytest.mark.parametrize("length", [2, 6])
class TestSimulatedLogs:
    @pytest.mark.parametrize("population", scenarios.USER_POPULATIONS)
    def test_honest_users_keep_their_weight(self, population, length):
        actual = experiments.measure_honest_log(
            *scenarios.simulate_honest_users(SEED, population, length)
        )
        assert actual["agreement_loss"] < 0.002
        assert actual["discounted_share"] < 0.01

    @pytest.mark.parametrize("tactic", scenarios.ATTACK_TACTICS)
    @pytest.mark.parametrize("bot_count", [20, 200])
    def test_high_activity_bots_are_downweighted(self, tactic, bot_count, length):
        actual = experiments.measure_attacked_log(
            *scenarios.simulate_attack(SEED, tactic, bot_count, length)
        )
        assert actual["agreement_loss"] < 0.01
        assert actual["bot_recall"] >= 0.85
        assert actual["false_positive_rate"] < 0.003


def test_many_low_activity_bots_are_not_flagged():
    log, _ = scenarios.simulate_attack(SEED, "promoting", bot_count=4000)
    assert (cr.fit(log, settings=WITH_ACCOUNTS).accounts["user"] >= 0).all()


@given(
    st.lists(
        st.tuples(st.permutations("ABCD"), st.integers(0, 30), st.sampled_from([1, 1, 1, 9, 300])),
        min_size=1,
        max_size=30,
    )
)
def test_only_users_above_the_median_activity_are_downweighted(rows):
    lists = [(order[:2], user or None) for order, user, copies in rows for _ in range(copies)]
    log = pd.DataFrame(lists, columns=["items", "user_id"])
    ranking, vote_counts = cr.fit(log, settings=WITH_ACCOUNTS), log["user_id"].value_counts()
    flagged = ranking.accounts.set_index("user")
    assert (flagged["lists"] == vote_counts[flagged.index]).all()
    assert (flagged["lists"] > vote_counts.median()).all()
    expected_share = (flagged["lists"] * (1 - flagged["trust"])).sum() / len(log)
    assert get_discounted_share(ranking) == pytest.approx(expected_share, abs=0.01)


def test_real_elections_and_panels_keep_their_weight(datasets):
    assert public_datasets.measure_elections(datasets / "preflib_samples") == 0
    disagreement, share = public_datasets.measure_scanner_panels(datasets / "scanner_panels")
    assert disagreement == pytest.approx(0, abs=5e-5)
    assert share < 0.05


def test_random_rankings_without_users_are_downweighted_only_by_consensus():
    rng = np.random.default_rng(SEED)
    ballots = [list("ABCDEFGH")] * 600 + [
        list(rng.permutation(list("ABCDEFGH"))) for _ in range(400)
    ]
    log = pd.DataFrame({"items": ballots})
    assert not cr.fit(log).scores["discounted"].any()
    assert get_discounted_share(cr.fit(log, model=CONSENSUS)) == pytest.approx(0.4, abs=0.02)


def test_user_weight_decreases_smoothly_with_disagreement():
    honest_log = simulate_votes(5, np.tile(TRUE_SCORES, (400, 1)))
    order = np.argsort(TRUE_SCORES)

    def fit_user_weight(reversal_count):
        user_log = build_pair_log(
            *[order[[8, 3]]] * (200 - reversal_count), *[order[[3, 8]]] * reversal_count, user_id=-1
        )
        ranking = cr.fit(pd.concat([honest_log, user_log]), settings=WITH_ACCOUNTS)
        return np.prod(ranking.accounts["trust"])

    actual = np.array([fit_user_weight(reversal_count) for reversal_count in range(60, 140)])
    assert actual[0] == 1
    assert actual[-1] < 0.01
    assert np.diff(actual).max() <= 0
    assert np.diff(actual).min() > -0.2


@pytest.mark.parametrize("weighting", ["four", "decay", "lognormal"])
def test_row_weights_do_not_change_the_flagged_users(weighting):
    log = simulate_attacked_log()
    lognormal = np.random.default_rng(SEED).lognormal(0, 2, len(log))[log["impression_id"]]
    weight = {
        "four": 4,
        "decay": scenarios.add_decay_weights(log, 0.3)["weight"],
        "lognormal": lognormal,
    }[weighting]
    plain, weighted = (
        cr.fit(table, settings=WITH_ACCOUNTS) for table in (log, log.assign(weight=weight))
    )
    assert (plain.accounts["user"] < 0).sum() == 30
    both = plain.accounts.merge(weighted.accounts, on=["user", "lists", "reason"], how="outer")
    assert (both["trust_y"] <= both["trust_x"] + 1e-6).all()


def test_uniform_row_weights_of_single_vote_users_change_neither_scores_nor_intervals():
    log = simulate_votes(1, np.tile(TRUE_SCORES, (2000, 1)))
    once, fourfold = cr.fit(log), cr.fit(log.assign(weight=4))
    for column in ("score", "score_low"):
        change = get_item_column(fourfold, column) - get_item_column(once, column)
        assert change.abs().max() < 1e-4


def test_one_extreme_row_weight_does_not_temper_the_other_items():
    log = simulate_votes(10, np.tile(TRUE_SCORES, (300, 1))).assign(weight=1.0)
    log.loc[0, "weight"] = 1e9
    assert cr.fit(log).summary.details["tau"] > 0.7


@pytest.mark.parametrize("corruption", ["attack", "duplicates"])
def test_corruption_in_one_segment_does_not_affect_another(corruption):
    stable = simulate_attacked_log("random").assign(
        query="stable", user_id=lambda log: log["user_id"] + 10**5
    )
    corrupted = simulate_attacked_log("reversing").assign(query="corrupted")
    before = corrupted[corrupted["user_id"] >= 0]
    if corruption == "duplicates":
        corrupted = pd.concat(
            before.assign(impression_id=before["impression_id"] * 4 + copy) for copy in range(4)
        )
    fits = [
        cr.fit(pd.concat([stable, log]), cr.Impressions(segment="query"))
        for log in (before, corrupted)
    ]
    for column, tolerance in {"discounted": 0.001, "score": 0.01, "score_high": 0.01}.items():
        change = get_item_column(fits[1], column) - get_item_column(fits[0], column)
        assert change["stable"].abs().max() < tolerance


class TestReporting:
    def test_warning_gives_the_discounted_share_and_items_but_no_user_ids(self):
        honest_log = simulate_votes(5, np.tile(TRUE_SCORES, (400, 1)))
        worst, best = np.argsort(TRUE_SCORES)[[0, -1]]
        repeated_votes = build_pair_log(*[(worst, best)] * 60, user_id=987654)
        ranking = cr.fit(pd.concat([honest_log, repeated_votes]))
        [warning] = ranking.summary.cautions
        assert warning.startswith("3% of the traffic, from 1 of the users,")
        assert warning.endswith((f"of {worst}, {best} most.", f"of {best}, {worst} most."))
        scores = ranking.scores.set_index("item")
        expected = (60 / scores["appearances"]).where(scores.index.isin([worst, best]), 0)
        assert scores["discounted"].tolist() == pytest.approx(expected.tolist(), abs=1e-3)
        assert ranking.accounts is None
        assert "987654" not in f"{dict(ranking.summary)}{ranking.report()}{ranking}"

    def test_warning_says_when_downweighted_users_hold_most_of_the_signal(self):
        utilities = np.vstack([np.tile(-TRUE_SCORES, (3, 1)), np.tile(TRUE_SCORES, (600, 1))])
        warnings = cr.fit(simulate_votes([2000] * 3 + [3] * 600, utilities)).summary.cautions
        assert "most of the log's signal" in warnings[-1]
        assert "signal" not in str(cr.fit(simulate_attacked_log("random")).summary.cautions)

    @pytest.mark.parametrize("model", [cr.CoarsenRank(), cr.Borda()])
    def test_accounts_table_is_empty_without_users(self, model):
        table = cr.fit(build_pair_log("AB", "BA"), model=model, settings=WITH_ACCOUNTS).accounts
        assert table.empty
        assert list(table) == ["user", "lists", "trust", "reason"]


class TestConsensus:
    def test_spammers_of_typical_activity_are_downweighted_only_by_consensus(self):
        scores = np.random.default_rng(SEED).normal(size=150)
        log = simulate_votes(30, np.outer(np.arange(300) >= 120, scores))
        default, consensus = (
            cr.fit(log, model=model, settings=WITH_ACCOUNTS) for model in (None, CONSENSUS)
        )
        assert default.accounts.empty
        spammers = consensus.accounts.query("trust < 0.5")
        assert set(spammers["reason"]) == {"careless"}
        assert (spammers["user"] < 120).sum() > 105
        assert (spammers["user"] >= 120).sum() < 15
        errors = [
            np.std(get_item_column(ranking).to_numpy() - scores) for ranking in (default, consensus)
        ]
        assert errors[1] < 0.8 * errors[0]

    def test_reliable_voters_keep_their_weight(self):
        log = simulate_votes(10, np.tile(TRUE_SCORES, (300, 1)))
        assert get_discounted_share(cr.fit(log, model=CONSENSUS)) < 0.01


@pytest.mark.parametrize("model", [cr.CoarsenRank(), CONSENSUS])
class TestInvariance:
    @pytest.fixture
    def log(self):
        log = simulate_attacked_log()
        return log.assign(user_id=("u" + log["user_id"].astype(str)).mask(log["user_id"] % 5 == 1))

    def test_fit_does_not_depend_on_row_order_block_size_or_warm_start(
        self, log, model, monkeypatch
    ):
        first = cr.fit(log, model=model)
        assert_same_ranking(first, cr.fit(log, model=model, start=first.scores), tolerance=1e-5)
        monkeypatch.setattr(encoding, "BATCH_ENTRIES", 4000)
        monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 4000)
        assert_same_ranking(first, cr.fit(log.sample(frac=1, random_state=0), model=model), 1e-6)

    def test_spark_matches_the_local_engine_with_salted_heavy_hitters(
        self, log, model, spark, monkeypatch
    ):
        monkeypatch.setattr(users, "MAX_USER_ENTRIES", 200)
        monkeypatch.setattr(stopping, "MAX_REFINEMENT_PASSES", 0)
        monkeypatch.setattr(annotator_mixture, "ROUNDS", 2)
        local = cr.fit(log, model=model, settings=WITH_ACCOUNTS)
        frame = spark.createDataFrame(log.astype({"user_id": object}).replace({np.nan: None}))
        on_spark = cr.fit(frame.repartition(3), model=model, engine="spark", settings=WITH_ACCOUNTS)
        assert_same_ranking(local, on_spark)
        assert on_spark.summary.details == pytest.approx(local.summary.details)
        tables = [
            ranking.accounts.sort_values("user", ignore_index=True) for ranking in (local, on_spark)
        ]
        pd.testing.assert_frame_equal(*tables, check_dtype=False)
        assert tables[0]["user"].str.startswith("u-").sum() == 24


def test_bots_gain_little_by_being_the_latest_traffic():
    log, truth = scenarios.simulate_attack(SEED, "selling", 200, 2)
    result = experiments.measure_attacked_log(scenarios.add_decay_weights(log), truth)
    assert result["agreement_loss"] < 0.005
