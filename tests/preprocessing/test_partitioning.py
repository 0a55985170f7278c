"""A segment has the same scores whether it is local or shared, in any partition."""

import numpy as np
import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.logs import assert_equivalent, load_log

import coarsenrank as cr
from coarsenrank.preprocessing import local_groups, partitioning

SHOP = cr.Shop(lists=4000, queries=12, items=400, users=800, seed=5)
BY_QUERY = cr.Impressions(segment="query")
# Values of BUCKET_ENTRIES at which all segments, the largest ones, and none are shared.
ALL_SHARED, SOME_SHARED, NONE_SHARED = 400, 5000, 20_000


@pytest.fixture(autouse=True)
def _partition_small_logs(monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)


@pytest.mark.parametrize(
    ("entry_count", "has_local", "has_shared"),
    [(ALL_SHARED, False, True), (SOME_SHARED, True, True), (NONE_SHARED, True, False)],
)
def test_only_oversized_segments_are_shared(entry_count, has_local, has_shared, monkeypatch):
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", entry_count)
    with load_log(SHOP.table(), BY_QUERY, shared_segments=False) as data:
        assert (bool(data.groups.local), bool(data.groups.shared)) == (has_local, has_shared)


@pytest.mark.parametrize("entry_count", [ALL_SHARED, SOME_SHARED, NONE_SHARED])
def test_the_full_model_does_not_depend_on_the_partitioning(entry_count, monkeypatch):
    table, options = SHOP.table(), {"layout": SHOP.layout(), "catalogue": SHOP.catalogue()}
    expected = cr.fit(table, **options)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", entry_count)
    monkeypatch.setattr(local_groups, "GROUP_ENTRIES", 3000)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert_equivalent(cr.fit(shuffled, **options), expected)


@pytest.mark.parametrize(
    "model",
    [
        cr.PlackettLuce(virtual_item=True),
        cr.CoarsenPL(100),
        cr.CoarsenPL(100, solver="em"),
        cr.ClicksOverExpected(),
        cr.Borda(),
        cr.LoggedOrder(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("entry_count", [ALL_SHARED, SOME_SHARED])
def test_other_models_do_not_depend_on_the_partitioning(model, entry_count, monkeypatch):
    expected = cr.fit(SHOP.table(), BY_QUERY, model)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", entry_count)
    assert_equivalent(cr.fit(SHOP.table(), BY_QUERY, model), expected)


def test_the_comparison_graph_prior_works_in_local_groups(monkeypatch):
    leagues = [scenarios.simulate_matchmaking(seed, 120, 10, 2500)[0] for seed in (1, 2, 3)]
    log = pd.concat(league.assign(league=index) for index, league in enumerate(leagues))
    local = cr.fit(log, cr.Pairs(segment="league"))
    assert local.effects.set_index("term")["effect"]["opponents"] > 0.9
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", ALL_SHARED)
    assert_equivalent(cr.fit(log, cr.Pairs(segment="league")), local)


def test_sampled_segments_give_the_same_effect_intervals(monkeypatch):
    log = scenarios.simulate_search(0, query_count=3000, page_count=20_000)[0]
    log["position"] = log["position"].mask(log.index % 40_000 == 9, 11)  # a rare position
    expected = cr.fit(log, BY_QUERY)
    monkeypatch.setattr(partitioning, "SAMPLE_ENTRIES", len(log) // 10)
    with load_log(log, BY_QUERY, shared_segments=False) as data:
        assert {group.sample_weight for group in data.groups.local.collect()} == {0, 1, 4}
    assert_equivalent(actual := cr.fit(log, BY_QUERY), expected)
    widths = [ranking.effects.eval("effect_high - effect_low") for ranking in (actual, expected)]
    np.testing.assert_allclose(*widths, rtol=0.05)


def test_max_items_limits_only_the_shared_scores():
    settings = cr.Settings(max_items=SHOP.items + 1)
    rows = scenarios.simulate_search(0, query_count=100, page_count=2000)[0].eval(
        "item = item % 400"
    )
    rows = rows.drop_duplicates(["impression_id", "item"])
    assert len(cr.fit(rows, BY_QUERY, settings=settings).scores) > settings.max_items
    with pytest.raises(
        cr.DataError, match=r"about 1,\d{3} \(segment, item\) scores.*settings\.max_items"
    ):
        cr.fit(rows, BY_QUERY, cr.CoarsenTH(10), settings=settings)


def test_too_many_items_are_refused_from_an_estimate():
    log = pd.DataFrame({"winner": range(30_000), "loser": range(1, 30_001)})
    with pytest.raises(cr.DataError, match=r"about [23]\d,\d{3} distinct items"):
        cr.fit(log, settings=cr.Settings(max_items=10_000))
