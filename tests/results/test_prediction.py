import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.logs import build_pair_log

import coarsenrank as cr


@pytest.fixture(scope="module")
def segmented_ranking():
    log = build_pair_log(
        "AB", "BA", "AB", "BA", weight=[3, 1, 1, 4], shop=["north"] * 2 + ["south"] * 2
    )
    return cr.fit(log, cr.Pairs(segment="shop"), cr.PlackettLuce())


def test_win_probability_is_the_share_of_wins(segmented_ranking):
    assert segmented_ranking.win_probability("A", "B", segment="north") == pytest.approx(0.75)
    assert segmented_ranking.win_probability("A", "B", segment="south") == pytest.approx(0.2)
    assert segmented_ranking.win_probability("A", "A", segment="south") == 0.5


def test_choice_probabilities_with_and_without_positions():
    clicks = {"shown": [["A", "B"]] * 2 + [["B", "A"]] * 2, "chosen": list("ABAB")}
    log = pd.DataFrame(clicks).assign(weight=[20, 10, 1, 8])
    ranking = cr.fit(log, cr.Choices(positions="order"), cr.PlackettLuce())
    with_positions = ranking.choice_probabilities(["A", "B"], positions=[1, 2])
    assert with_positions.to_dict() == pytest.approx({"A": 2 / 3, "B": 1 / 3}, abs=1e-5)
    assert ranking.choice_probabilities(["A", "B"])["A"] == pytest.approx(1 / 3, abs=1e-5)


def test_strength_zero_never_wins():
    ranking = cr.fit(build_pair_log("AB", "BA", "AC"), model=cr.CoarsenPL(10))
    assert ranking.win_probability("C", "A") == 0


def test_thurstone_scores_are_rescaled_and_borda_scores_refused():
    log = build_pair_log("AB", "BA", weight=[3e5, 1e5])
    thurstone = cr.fit(log, model=cr.CoarsenTH(1e9))
    assert thurstone.win_probability("A", "B") == pytest.approx(0.75, abs=1e-3)
    with pytest.raises(cr.ConfigError, match="no probabilities"):
        cr.fit(log, model=cr.Borda()).win_probability("A", "B")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["A", "B"],), "name a segment"),
        ((["A", "B"], "east"), "no segment 'east'"),
        ((["A", "Z"], "north"), "no item 'Z'"),
        (("AB", "north"), "must be a list"),
        ((["A", "B"], "north", [1]), "need 2 positions"),
        ((["A", "B"], "north", [1, 2]), "no position 1"),
    ],
)
def test_choice_probabilities_reject_invalid_arguments(segmented_ranking, arguments, message):
    with pytest.raises(cr.ConfigError, match=message):
        segmented_ranking.choice_probabilities(*arguments)


class TestPredict:
    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        log, _ = scenarios.simulate_search(0, shared_variance=0.6, query_count=30, page_count=1500)
        return log.assign(
            fold=np.where((log["query"] > 25) | (log["impression_id"] < 100), "test", "")
        )

    @pytest.fixture(scope="class")
    @classmethod
    def ranking(cls, log):
        return cr.fit(log[log["fold"] == ""], cr.Impressions(segment="query"))

    def test_basis_identifies_the_source_of_each_score(self, ranking):
        best = ranking.scores.iloc[0]
        others = ranking.scores.groupby("item")["score"].agg(["mean", "size"]).query("size > 1")
        others = others.drop(ranking.scores.query("segment == 0")["item"], errors="ignore")["mean"]
        items = [best["item"], others.idxmax(), others.idxmin(), -1, others.idxmax(), None]
        candidates = pd.DataFrame({"query": [0, 0, 0, 0, -1, 0], "item": items}, list("ffdcba"))
        actual = ranking.predict(candidates)
        pd.testing.assert_frame_equal(actual.drop(columns=["score", "basis"]), candidates)
        assert actual["basis"].tolist() == ["segment", "item", "item", "prior", "item", "prior"]
        known, high, low, unknown, unknown_segment, _ = actual["score"]
        assert known == best["score"]
        assert low < unknown < min(high, unknown_segment)

    def test_position_changes_only_cold_start_scores(self, ranking):
        known = ranking.scores["item"][0]
        candidates = pd.DataFrame(
            {"query": 0, "item": [known, known, -1, -1, -1], "position": [1, 9, 1, 9, None]}
        )
        first, ninth, high, low, without_position = ranking.predict(candidates)["score"]
        assert first == ninth
        assert without_position < low < high

    def test_probabilities_match_held_out_log_likelihood(self, log, ranking):
        test = ranking.predict(log[log["fold"] == "test"].sample(frac=1, random_state=0))
        assert set(test["basis"]) == {"segment", "item", "prior"}
        assert test.groupby("impression_id")["probability"].sum().to_numpy() == pytest.approx(1)
        table = cr.evaluate(
            log, cr.Impressions(segment="query"), [cr.CoarsenRank()], split="fold"
        ).table
        assert table["log_likelihood"][0] == pytest.approx(
            np.log(test.query("clicked")["probability"]).mean()
        )

    def test_probabilities_match_choice_probabilities(self, log, ranking):
        page = log[log["query"] == 0].head(10)
        actual = ranking.choice_probabilities(page["item"].tolist(), 0, page["position"].tolist())
        assert actual.to_numpy() == pytest.approx(ranking.predict(page)["probability"])

    @pytest.mark.parametrize("kind", [float, "category", "Int64"])
    def test_ids_match_across_dtypes(self, ranking, kind):
        candidates = ranking.scores[["segment", "item"]].astype(kind)
        assert ranking.predict(candidates)["score"].tolist() == ranking.scores["score"].tolist()

    def test_empty_candidates_get_all_columns(self, log, ranking):
        added = ["score", "basis", "probability", "click_probability"]
        assert list(ranking.predict(log.head(0)).columns[-4:]) == added

    @pytest.mark.parametrize(
        ("candidates", "message"),
        [
            (pd.DataFrame({"item": [1]}), "need a column 'query'"),
            (
                pd.DataFrame({"query": [1], "sku": 1}),
                "need a column 'item'; they have 'query', 'sku'",
            ),
            (
                pd.DataFrame({"query": [1], "item": 1, "position": "top"}),
                "'top' in column 'position' is not a valid position",
            ),
            ([1], "expected a pandas, Arrow, Polars or Spark table"),
            (
                pd.DataFrame({"query": [1], "item": "1"}),
                "items are numbers, but column 'item' holds text",
            ),
        ],
    )
    def test_invalid_candidates_raise_data_error(self, ranking, candidates, message):
        with pytest.raises(cr.DataError, match=message):
            ranking.predict(candidates)


def test_unseen_item_scores_zero_without_a_cold_start_prior():
    ranking = cr.fit(build_pair_log("AB", "AB", "BA"), model=cr.PlackettLuce())
    actual = ranking.predict(pd.DataFrame({"item": ["Z", "A"]}))
    assert actual["score"].tolist() == pytest.approx([0, np.log(2) / 2])
    assert actual["basis"].tolist() == ["prior", "segment"]


def test_anchor_shifts_scores_and_preserves_probabilities():
    log = pd.DataFrame({"winner": list("AABCD"), "loser": list("BBADC"), "shop": list("xxxyy")})
    ranking = cr.fit(log, cr.Pairs(segment="shop"))
    anchored = ranking.anchored("B")
    candidates = pd.DataFrame({"item": ["A", "new", "B", "C"], "shop": list("xxxy")})
    before, after = (variant.predict(candidates)["score"] for variant in (ranking, anchored))
    assert after.tolist() == pytest.approx([*(before[:3] - before[2]), before[3]])
    assert anchored.win_probability("A", "B", "x") == pytest.approx(
        ranking.win_probability("A", "B", "x")
    )
    assert "missing from 1 segment" in anchored.summary.cautions[-1]
