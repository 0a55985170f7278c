"""`coarsenrank propensities` on files."""

import numpy as np
import pandas as pd
import pytest
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from coarsenrank import cli


def test_log_is_written_with_propensities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = SearchShop(query_count=5, daily_page_count=300).simulate_log([0], shuffled_share=0.5)
    log.to_csv("clicks.csv", index=False)
    ranking = cr.fit(log, cr.Impressions(segment="query"))
    ranking.save("shop.ranking")
    cli.main(["propensities", "shop.ranking", "clicks.csv", "-o", "training.csv"])
    actual, effects = pd.read_csv("training.csv"), ranking.positions.set_index("position")["effect"]
    assert actual.columns.tolist() == [*log, "propensity", "inverse_propensity_weight"]
    assert np.log(actual["propensity"]).tolist() == pytest.approx(effects[log["position"]].tolist())
