"""Properties of both baselines that estimate a reliability per user."""

import numpy as np
import pyarrow.compute as pc
import pytest
from tests.support.logs import LAYOUTS, assert_same_ranking, build_pair_log, simulate_dirty_log

import coarsenrank as cr
from coarsenrank.preprocessing import partitioning

pytestmark = pytest.mark.parametrize("model", [cr.CrowdBT(), cr.PeerGrader()], ids=repr)


@pytest.mark.parametrize("columns", [{}, {"user_id": None}])
def test_missing_user_column_is_named_in_the_error(model, columns):
    with pytest.raises(cr.DataError, match=r"rates each user.*layout\.user"):
        cr.fit(build_pair_log("AB", "BA", **columns), model=model)


@pytest.mark.parametrize("layout_type", LAYOUTS)
def test_fit_does_not_depend_on_row_order_block_size_or_user_ids(model, layout_type, monkeypatch):
    table, layout = simulate_dirty_log(layout_type, seed=3, list_count=150)
    expected = cr.fit(table, layout, model)
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 100)
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    table = table.set_column(0, "user_id", pc.utf8_reverse(table["user_id"]))
    assert_same_ranking(cr.fit(table, layout, model), expected, tolerance=1e-5)
