"""The train/test split of in-memory tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tests.support.logs import LAYOUTS, build_pair_log, build_ranking_log, simulate_dirty_log

import coarsenrank as cr
from coarsenrank.evaluation.local_split import split_rows
from coarsenrank.evaluation.splits import SplitRule
from coarsenrank.inputs.frames import LocalFrame


def split_table(table, layout, by, test_share=0.25, seed=0):
    frame = LocalFrame(table)
    return split_rows(frame, layout.resolve(frame.columns), SplitRule(by, test_share, seed))


def sort_rows(table):
    return sorted(map(str, table.to_pylist()))


@pytest.mark.parametrize("by", ["user", "list"])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_split_depends_on_seed_and_not_on_row_order(kind, by):
    table, layout = simulate_dirty_log(kind, seed=0)
    train, test, _ = split_table(table, layout, by)
    assert len(train) + len(test) == len(table)
    assert len(test) / len(table) == pytest.approx(0.25, abs=0.03)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert sort_rows(split_table(shuffled, layout, by).test) == sort_rows(test)
    assert sort_rows(split_table(table, layout, by, seed=1).test) != sort_rows(test)
    undivided_columns = {"ranking_id", "impression_id", *(["user_id"] if by == "user" else [])}
    for name in undivided_columns & set(table.column_names):
        assert not set(train[name].drop_null().to_pylist()) & set(test[name].to_pylist())


def test_duplicate_rows_are_split_independently():
    test = split_table(
        build_pair_log(*["AB"] * 1500, *["BA"] * 500), cr.Pairs(), "list"
    ).test.to_pandas()
    assert (test["winner"] == "A").mean() == pytest.approx(0.75, abs=0.05)


def test_user_on_one_row_applies_to_whole_list():
    table = build_ranking_log(*["A B C"] * 40)
    table["user_id"] = (table["ranking_id"] % 4).where(table["item"] == "B")
    test = split_table(table, cr.Rankings(), "user").test.to_pandas()
    assert (len(test), test["user_id"].nunique(), test["ranking_id"].nunique()) == (30, 1, 10)


@pytest.mark.parametrize(
    "convert_days",
    [
        lambda days: days,
        lambda days: pd.to_datetime(days, unit="D", utc=True),
        lambda days: pa.array(days, pa.int32(), from_pandas=True).cast(pa.date32()).to_pandas(),
        lambda days: pd.to_datetime(days, unit="D").dt.strftime("%d %b %Y"),
    ],
)
def test_time_split_uses_earliest_time_of_each_list(convert_days):
    days = pd.Series([50, 50, 20, 20, 30, 90, 40, 40, None, None])
    table = build_ranking_log(*["A B"] * 5).assign(day=convert_days(days))
    _, test, missing_time_count = split_table(table, cr.Rankings(time="day"), "time")
    assert (test["ranking_id"].to_pylist(), missing_time_count) == ([0, 0], 2)


def test_dominant_user_leaves_neither_side_empty():
    table = build_pair_log(*["AB"] * 100, user_id=["dominant"] * 97 + ["a", "b", "c"])
    for seed in range(8):
        assert 0 < len(split_table(table, cr.Pairs(), "user", seed=seed).test) < 100
