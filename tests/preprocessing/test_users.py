import numpy as np
import pandas as pd
import pytest
from tests.support.logs import load_log

import coarsenrank as cr
from coarsenrank.preprocessing import partitioning, users


@pytest.fixture
def log(monkeypatch):
    """A heavy hitter with 3,000 rows, 1,000 rows without a user, and users of 1 to 40 rows."""
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 1000)
    monkeypatch.setattr(users, "MAX_USER_ENTRIES", 400)
    monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)
    rng = np.random.default_rng(0)
    names = (
        ["heavy"] * 3000
        + [None] * 1000
        + [f"u{size}" for size in range(1, 41) for _ in range(size)]
    )
    opponents = rng.random((60, len(names))).argsort(axis=0)[:2]
    table = pd.DataFrame({"winner": opponents[0], "loser": opponents[1], "user_id": names})
    return table.sample(frac=1, random_state=0)


def collect_lists(table):
    rows = []
    with load_log(table, with_users=True) as data:
        for index, block in enumerate(data.shared_group.blocks.collect()):
            for batch in block.batches:
                total = np.append(block.user_sizes, 0)[batch.users]
                low, high = np.sort(block.to_group_indices(batch.items), axis=0)
                columns = {"user": batch.users, "total": total, "low": low, "high": high}
                rows.append(pd.DataFrame({"block": index, "lists": batch.weights, **columns}))
    return pd.concat(rows)


def test_each_typical_user_is_in_one_block(log):
    lists = collect_lists(log)
    per_user = lists.query("0 < total < 3000").groupby(["block", "user", "total"])["lists"].sum()
    assert sorted(per_user) == sorted(per_user.index.get_level_values("total")) == [*range(1, 41)]
    assert lists.query("user == -1")["lists"].sum() == 1000
    assert lists.query("user == -1")["block"].nunique() > 5


def test_heavy_hitter_is_split_over_blocks_by_item_set(log):
    lists = collect_lists(log).query("total == 3000")
    assert lists["lists"].sum() == 3000
    assert lists.groupby("block")["lists"].sum().max() < 900
    assert lists.groupby(["low", "high"])["block"].nunique().max() == 1


def test_user_size_counts_lists_in_all_local_groups(log):
    log = log.assign(shop=np.arange(len(log)) % 50)
    with load_log(log, cr.Pairs(segment="shop"), with_users=True, shared_segments=False) as data:
        blocks = [
            block for group in data.groups.local.collect() for block in group.blocks.collect()
        ]
        user_ids = [data.find_user_ids(block.user_keys) for block in blocks]
    assert len(blocks) > 5
    for block, ids in zip(blocks, user_ids, strict=True):
        assert block.user_sizes.tolist() == log["user_id"].value_counts()[ids].tolist()
