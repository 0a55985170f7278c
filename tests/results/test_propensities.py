"""`Ranking.add_propensities`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tests.support.logs import build_pair_log
from tests.support.marketplace import SearchShop

import coarsenrank as cr

COLUMNS = ["propensity", "inverse_propensity_weight"]
SCROLL_DECAY_BY_DEVICE = {"desktop": 0.4, "phone": 1.2}
ROWS = pd.DataFrame(
    {"slot": [1, 4, 4, 4, 99, None], "device": ["phone", "phone", "desktop", "tv", "phone", "tv"]}
)


@pytest.fixture(scope="module")
def ranking():
    shop_options = {"query_count": 10, "candidate_count": 4, "page_size": 4}
    log = pd.concat(
        SearchShop(scroll_decay=decay, daily_page_count=15_000, **shop_options)
        .simulate_log([day], shuffled_share=1)
        .assign(device=device)
        for day, (device, decay) in enumerate(SCROLL_DECAY_BY_DEVICE.items())
    )
    layout = cr.Impressions(segment="query", position="slot", position_by="device")
    return cr.fit(log.rename(columns={"position": "slot"}), layout)


def test_propensities_follow_each_devices_scrolling(ranking):
    actual = ranking.add_propensities(ROWS)
    common_curve = np.exp(ranking.positions["effect"].iloc[-1])
    expected = [1, 4**-1.2, 4**-0.4, common_curve, 4**-1.2, np.nan]
    assert actual["propensity"].tolist() == pytest.approx(expected, rel=0.2, nan_ok=True)
    assert actual["propensity"][0] == 1
    pd.testing.assert_series_equal(1 / actual[COLUMNS[0]], actual[COLUMNS[1]], check_names=False)
    assert actual.columns.tolist() == [*ROWS, *COLUMNS]
    assert "propensity" not in ROWS


def test_arrow_and_empty_tables_keep_their_type(ranking):
    assert ranking.add_propensities(pa.table(ROWS))["propensity"].null_count == 1
    assert ranking.add_propensities(ROWS[:0]).shape == (0, 4)


def test_engines_give_equal_propensities(ranking, spark):
    rows = [
        (index, None if np.isnan(slot) else slot, device)
        for index, slot, device in ROWS.itertuples()
    ]
    frame = spark.createDataFrame(rows, "id long, slot double, device string")
    actual = ranking.add_propensities(frame).orderBy("id").toPandas()
    pd.testing.assert_frame_equal(actual[COLUMNS], ranking.add_propensities(ROWS)[COLUMNS])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (ROWS[["device"]], "position in a column 'slot'"),
        (ROWS[["slot"]], "position_by in a column 'device'"),
        (ROWS.assign(slot=-1), "not a valid position"),
    ],
)
def test_invalid_log_raises_descriptive_error(ranking, log, message):
    with pytest.raises(cr.DataError, match=message):
        ranking.add_propensities(log)


def test_ranking_without_positions_raises_descriptive_error():
    with pytest.raises(cr.ConfigError, match="no position effects"):
        cr.fit(build_pair_log("AB", "BA")).add_propensities(ROWS)
