import pandas as pd
import pytest
from tests.support import scenarios
from tests.support.logs import build_pair_log

import coarsenrank as cr


def test_contributions_sum_to_score_and_counts_match_log():
    shop = cr.Shop(lists=5000, queries=20, bot_share=0)
    log = shop.table().to_pandas()
    ranking = cr.fit(log, shop.layout(), catalogue=shop.catalogue())
    for row in ranking.scores[::40].itertuples():
        explanation = ranking.explain(row.item, row.segment)
        assert list(explanation.columns) == ["part", "value"]
        assert explanation["value"].sum() == pytest.approx(row.score)
        impressions = log[(log["item"] == row.item) & (log["query"] == row.segment)]
        for fact in (
            f"{row.title} ({row.item}) is number {row.rank}",
            f"shown {len(impressions):,} time",
            f"position was {impressions['position'].mean():.1f}",
            "set aside",
            f"went on to 'purchased' {impressions['purchased'].sum():,} time",
        ):
            assert fact in repr(explanation)
    pd.testing.assert_frame_equal(ranking.explain(row.title, row.segment), explanation)


@pytest.mark.parametrize("item", [3, 399])
def test_attribute_contribution_is_centered_on_the_mean(item):
    log, products = scenarios.simulate_cold_start(0, item_count=200, page_count=3000)
    ranking = cr.fit(log, catalogue=cr.Catalogue(products, attributes="stars"))
    centered_stars = products["stars"][item] - products["stars"][:200].mean()
    expected = centered_stars * ranking.effects.set_index("term")["effect"]["stars"]
    contributions = ranking.explain(item).set_index("part")["value"]
    assert contributions["its stars in the catalogue"] == pytest.approx(expected, abs=1e-5)


def test_labels_are_escaped_and_unknown_item_gets_suggestion():
    ranking = cr.fit(build_pair_log(("<b>\x1b", "plain"), ("plain", "other")), model=cr.Borda())
    explanation = ranking.explain("<b>\x1b")
    assert "\x1b" not in repr(explanation)
    assert "<b>" not in explanation._repr_html_()
    assert "odds" not in repr(explanation)
    with pytest.raises(cr.ConfigError, match="did you mean 'plain'"):
        ranking.explain("plane")
