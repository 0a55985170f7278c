import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tests.support.logs import assert_same_ranking, build_pair_log, fit_converged_scores, is_finite

import coarsenrank as cr


def build_votes(*outcomes, left="A", right="B"):
    return pd.DataFrame({"left": left, "right": right, "outcome": outcomes})


def test_self_comparisons_and_missing_ids_are_dropped_and_counted():
    log = build_pair_log(
        "AB", "AB", "BA", "BB", "CC", ("D", None), (None, "B"), ("", "A"), (" ", " ")
    )
    ranking = cr.fit(log, model=cr.PlackettLuce())
    assert ranking.summary.dropped == {"missing_item": 4, "self_comparison": 2}
    assert (ranking.summary.rows_read, ranking.summary.rows_used) == (9, 3)
    assert ranking.summary.observations == 3
    assert list(ranking.scores["item"]) == ["A", "B"]
    assert -ranking.scores["score"].diff().iloc[1] == pytest.approx(math.log(2))


def test_similar_ids_stay_distinct():
    names = ["007", "7", "7.0", "NA", "na", "null", "None", "é", "e\u0301", "A ", "A"]
    log = build_pair_log(*zip(names, np.roll(names, 1), strict=True))
    assert sorted(cr.fit(log).scores["item"]) == sorted(names)


@pytest.mark.parametrize("dtype", ["Int64", object])
def test_64_bit_ids_in_a_nullable_column_stay_exact(dtype):
    large_id = 2**62 + 1
    log = pd.DataFrame(
        {
            "winner": pd.array([large_id, large_id + 1, large_id, None], dtype),
            "loser": pd.array([large_id + 1, large_id, large_id + 1, large_id], dtype),
        }
    )
    ranking = cr.fit(log)
    assert ranking.scores["item"].tolist() == [large_id, large_id + 1]
    assert ranking.summary.dropped == {"missing_item": 1}


def test_ids_already_rounded_into_floats_are_refused():
    with pytest.raises(cr.DataError, match="too large to be exact"):
        cr.fit(build_pair_log((2.0**62, 1.0), (np.nan, 2.0)))


def test_small_ids_that_a_null_turned_into_floats_still_match():
    ranking = cr.fit(pd.DataFrame({"winner": [1, 2, 1], "loser": [2, 1, np.nan]}))
    assert ranking.scores["item"].dtype == np.int64
    assert ranking.summary.dropped == {"missing_item": 1}


@pytest.mark.parametrize("data_type", [pa.int16(), pa.uint64(), pa.date32(), pa.binary()])
def test_ids_keep_their_type(data_type):
    ids = pa.array([b"\xff", b"\xfe"] if data_type == pa.binary() else [1, 2], data_type)
    ranking = cr.fit(pa.table({"winner": ids.take([0, 0, 1]), "loser": ids.take([1, 1, 0])}))
    assert pa.array(ranking.scores["item"]).equals(ids)


def test_invalid_and_zero_weights_are_counted_separately():
    log = build_pair_log(
        "AB", "BA", "CA", "DA", "DA", "DA", weight=[0.3, 0.1, 0, -1, np.nan, np.inf]
    )
    ranking = cr.fit(log, model=cr.PlackettLuce())
    assert ranking.summary.dropped == {"bad_weight": 3, "zero_weight": 1}
    assert ranking.scores["score"].tolist() == pytest.approx([math.log(3) / 2, -math.log(3) / 2])


@pytest.mark.parametrize("model", [cr.CoarsenRank(), cr.CoarsenPL(5)])
def test_weight_three_equals_three_rows(model):
    weighted = cr.fit(build_pair_log("AB", "BC", "CA", weight=[3, 2, 1]), model=model)
    repeated = cr.fit(build_pair_log("AB", "AB", "AB", "BC", "BC", "CA"), model=model)
    pd.testing.assert_frame_equal(weighted.scores, repeated.scores, atol=1e-7)


def test_a_default_weight_column_that_is_all_null_is_not_used():
    log = build_pair_log("AB", "BA", "AB")
    assert_same_ranking(cr.fit(log.assign(weight=np.nan, user_id=None)), cr.fit(log))
    with pytest.raises(cr.DataError, match="bad_weight 3"):
        cr.fit(log.assign(weight=np.nan), cr.Pairs(weight="weight"))


def test_enormous_weights_give_finite_scores():
    log = build_pair_log("AB", "BA", "BC", "CB", "CD", "DC", weight=[1e120, 1] * 3)
    assert (-fit_converged_scores(log).diff().dropna()).tolist() == pytest.approx(
        [276.3102] * 3, abs=1e-3
    )
    assert is_finite(cr.fit(log))
    with pytest.raises(cr.DataError, match="weights above"):
        cr.fit(log.assign(weight=1e300))


@pytest.mark.parametrize(("weight", "pattern"), [(2.0**63, "9.22337e.18"), (1e140, "1e.140")])
def test_a_dominant_weight_is_rejected_and_the_error_gives_its_value(weight, pattern):
    log = build_pair_log("AB", "BA", "BC", "CB", "CA", weight=[1, weight, 1, 1, 1])
    with pytest.raises(cr.DataError, match=f"one row has the weight {pattern}"):
        cr.fit(log)
    assert cr.fit(log[:1]).summary.converged


def test_a_draw_is_half_a_win_each():
    scores = fit_converged_scores(build_votes("left", "left", "right", "tie"))
    assert scores["A"] - scores["B"] == pytest.approx(math.log(2.5 / 1.5))


def test_an_unknown_outcome_is_dropped_instead_of_read_as_a_draw():
    ranking = cr.fit(
        build_votes("left", " LEFT", "Right", "skipped", None, ""), model=cr.PlackettLuce()
    )
    assert ranking.summary.dropped == {"bad_outcome": 3}
    assert ranking.scores["wins"].tolist() == [2, 1]


def test_arena_columns_and_labels_need_no_options():
    log = build_votes("model_a", "model_b", "Model A", "tie (bothbad)")
    log.columns = ["model_a", "model_b", "winner"]
    assert cr.fit(log).scores["wins"].tolist() == [2.5, 1.5]


def test_outcome_labels_are_settable():
    layout = cr.Votes(left_wins=1, right_wins=0, draws=[0.5])
    assert cr.fit(build_votes(1, 1, 0, 0.5), layout).scores["wins"].tolist() == [2.5, 1.5]
    with pytest.raises(cr.ConfigError, match="two meanings"):
        cr.Votes(left_wins="x", draws="X")


def test_the_outcome_may_be_the_winners_id_unless_that_is_ambiguous():
    log = build_votes("tea", "tea", "coffee", "cocoa", left="coffee", right="tea")
    ranking = cr.fit(log)
    assert ranking.scores["item"].tolist() == ["tea", "coffee"]
    assert ranking.summary.dropped == {"bad_outcome": 1}
    with pytest.raises(cr.DataError, match="both an item and an outcome label"):
        cr.fit(build_votes("A", left="B", right="A"))
