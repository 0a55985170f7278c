from dataclasses import replace

import pandas as pd
import pytest
from tests.support.logs import assert_same_ranking, load_log

import coarsenrank as cr
from coarsenrank.preprocessing import encoding, sampling

PAGES = cr.Simulation(lists=6000, items=300, length=5, users=0, seed=3)


@pytest.fixture(autouse=True)
def _sample_small_logs(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_WHOLE_ENTRIES", 100)
    monkeypatch.setattr(sampling, "EXTRA_ENTRIES", 2000)


def draw_lists(table, layout=None):
    """Return the weight of each distinct list of the sample."""
    rows = []
    with load_log(table, layout) as data:
        names = data.item_labels.to_numpy(zero_copy_only=False)
        for batch in (
            batch for block in data.shared_group.sample.blocks for batch in block.batches
        ):
            codes = 0 * batch.items if batch.position_codes is None else batch.position_codes
            for items, positions, weight in zip(batch.items.T, codes.T, batch.weights, strict=True):
                entries = list(map("{}@{}".format, names[items], positions))
                rows.append((str(entries[: batch.depth] + sorted(entries[batch.depth :])), weight))
    return pd.DataFrame(rows).groupby(0)[1].sum()


def test_hessian_subsample_is_small_and_its_weights_sum_to_the_list_count():
    lists = draw_lists(PAGES.table())
    assert len(lists) < PAGES.lists / 5
    assert lists.sum() == pytest.approx(PAGES.lists * PAGES.click_rate, rel=0.15)


def test_sample_does_not_depend_on_row_order_block_size_or_aggregation(monkeypatch):
    log = replace(PAGES, form="pairs", lists=20_000).table().to_pandas()[["winner", "loser"]]
    first = draw_lists(log.value_counts().rename("weight").reset_index())
    monkeypatch.setattr(encoding, "BATCH_ENTRIES", 3000)
    pd.testing.assert_series_equal(draw_lists(log.sample(frac=1, random_state=0)), first)


def test_one_more_page_with_a_new_item_changes_few_lists():
    log = PAGES.table().to_pandas()
    page = log[log["impression_id"] == log["impression_id"][log["clicked"].idxmax()]]
    page = page.assign(impression_id=-1, item=["new item", *page["item"][1:]])
    before, after = draw_lists(log), draw_lists(pd.concat([log, page]))
    assert len(before.index.symmetric_difference(after.index)) < len(before) / 50


def test_dominant_list_is_kept_with_its_count():
    log = replace(PAGES, form="pairs").table().to_pandas()
    lists = draw_lists(pd.concat([log, *[log.assign(winner="A", loser="B")] * 5]))
    assert lists[str(["A@0", "B@0"])] == 5 * len(log)


def test_spark_draws_the_same_sample(spark):
    log = replace(PAGES, neighbours=40).table().to_pandas()
    layout = cr.Impressions(time="shown_at")
    on_spark = cr.fit(spark.createDataFrame(log).repartition(3), layout, engine="spark")
    assert_same_ranking(on_spark, cr.fit(log, layout), tolerance=1e-5)
