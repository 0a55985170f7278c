from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tests.support.logs import (
    LAYOUTS,
    assert_same_ranking,
    build_pair_log,
    load_log,
    simulate_dirty_log,
)

import coarsenrank as cr
from coarsenrank.inputs import frames
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.preprocessing import encoding
from coarsenrank.preprocessing.batches import merge_duplicates


@pytest.mark.parametrize("layout_type", LAYOUTS)
def test_row_order_and_block_size_do_not_matter(layout_type, monkeypatch):
    table, layout = simulate_dirty_log(layout_type, seed=1)
    expected = cr.fit(table, layout)
    monkeypatch.setattr(encoding, "BATCH_ENTRIES", 100)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    with load_log(shuffled, layout) as data:
        assert len(data.shared_group.blocks.collect()) > 3
    assert_same_ranking(cr.fit(shuffled, layout), expected)


@pytest.mark.parametrize("layout_type", LAYOUTS)
def test_every_row_is_used_or_counted(layout_type):
    table, layout = simulate_dirty_log(layout_type, seed=2)
    summary = cr.fit(table, layout).summary
    rows = [count for reason, count in summary.dropped.items() if not reason.endswith("_in_array")]
    assert len(rows) >= 4
    assert summary.rows_used + sum(rows) == summary.rows_read == len(table)


@pytest.mark.parametrize("layout_type", LAYOUTS)
def test_pandas_categoricals_and_polars_match_arrow(layout_type):
    polars = pytest.importorskip("polars")
    table, layout = simulate_dirty_log(layout_type, seed=3)
    expected = cr.fit(table, layout)
    for other in (
        table.to_pandas(),
        table.to_pandas(strings_to_categorical=True),
        polars.from_arrow(table),
    ):
        assert_same_ranking(cr.fit(other, layout), expected)


def test_equal_strings_in_different_objects_are_one_item(monkeypatch):
    monkeypatch.setattr(frames, "SAMPLE_VALUES", 10)
    names = np.array(["".join(name) for name in ["AA", "BB", "AA", "CC"]] + [None, np.nan], object)
    log = pd.DataFrame(np.random.default_rng(0).choice(names, (500, 2)), dtype=object)
    log.columns = ["winner", "loser"]
    assert_same_ranking(cr.fit(log), cr.fit(log.astype("string")))


@pytest.mark.parametrize("container", [list, partial(np.array, dtype=object)])
def test_lists_of_shared_string_objects_match_arrow(container, monkeypatch):
    rng = np.random.default_rng(0)
    names = np.array(["AA", "BB", "CC", "DD", " ", None], object)
    lists = [["AA", "BB"], *(list(rng.choice(names, rng.integers(5))) for _ in range(200))]
    log = pd.DataFrame({"items": list(map(container, lists))})
    monkeypatch.setattr(frames, "SAMPLE_VALUES", 20)
    assert pa.types.is_dictionary(frames.LocalFrame(log).column("items").type.value_type)
    assert_same_ranking(cr.fit(log), cr.fit(pa.table({"items": lists})))
    log.at[100, "items"] = container(["AA", 7])
    with pytest.raises(cr.DataError, match="mixes types"):
        cr.fit(log)


def test_a_stream_is_read_once():
    table = pa.table(build_pair_log("AB", "AB", "BA"))
    assert_same_ranking(cr.fit(table.to_reader()), cr.fit(table))


def test_merging_keeps_every_distinct_list_and_its_weight():
    rng = np.random.default_rng(0)
    batch = ListBatch(
        rng.integers(3, size=(2, 2000)),
        depth=1,
        position_codes=rng.integers(2, size=(2, 2000)),
        counts=rng.random(2000),
        weight_factors=rng.random(2000),
        users=rng.integers(-1, 2, 2000),
    )

    def sum_by_list(lists):
        keys = [*lists.items, *lists.position_codes, lists.users]
        return pd.DataFrame({"count": lists.counts, "weight": lists.weights}).groupby(keys).sum()

    merged = merge_duplicates(batch)
    assert merged.list_count == len(sum_by_list(batch))
    pd.testing.assert_frame_equal(sum_by_list(merged), sum_by_list(batch))


def test_too_many_items_are_refused_with_the_setting_to_change():
    with pytest.raises(cr.DataError, match=r"settings\.max_items"):
        cr.fit(build_pair_log("AB", "CD"), settings=cr.Settings(max_items=3))
