import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

import coarsenrank as cr


def enlarge_ranking(ranking, segment_count, item_count):
    """Return `segment_count` segments of `item_count` items. Segment 7 has most appearances."""
    rank = np.tile(np.arange(1, item_count + 1), segment_count)
    segment = np.repeat(np.arange(segment_count), item_count)
    scores = ranking.scores.iloc[np.zeros(rank.size, int)].assign(
        segment=segment, item=rank, rank=rank, score=-np.log(rank), appearances=1 + (segment == 7)
    )
    return dataclasses.replace(ranking, table=scores.reset_index(drop=True))


@pytest.mark.parametrize(
    ("segments", "items", "omission"),
    [
        (1, 1_000_000, "Showing 3,000 of 1,000,000 ranked items."),
        (20_000, 50, "Showing 3,000 of 1,000,000 ranked items, from 150 of 20,000 segments."),
    ],
)
def test_large_ranking_is_truncated_with_an_omission_note(click_ranking, segments, items, omission):
    html = enlarge_ranking(click_ranking, segments, items).report()
    assert len(html) < 1_500_000
    assert omission in html
    assert segments == 1 or '<option value="0" selected>7</option>' in html


def test_segment_with_most_appearances_comes_first(click_ranking):
    assert (
        enlarge_ranking(click_ranking, 9, 2)
        ._repr_html_()
        .split("<caption><bdi>")[1]
        .startswith("7<")
    )


def test_previous_ranks_alone_mark_no_significant_move(click_ranking):
    def render_report(previous_ranks):
        scores = click_ranking.scores.assign(previous_rank=pd.array(previous_ranks, "Int64"))
        return dataclasses.replace(click_ranking, table=scores).report()

    html = render_report([5, None, *click_ranking.scores["rank"][2:]])
    assert "▲" not in html
    assert html.count(">new<") == 1
    assert ">new<" not in render_report([None] * len(click_ranking.scores))


def test_report_shows_titles_and_all_fitted_effects():
    shop = cr.Shop(lists=20_000, queries=5)
    ranking = cr.fit(shop.table(), shop.layout(), catalogue=shop.catalogue())
    html, title = ranking.report(), ranking.scores["title"][0]
    for section in ("attributes", "held", "age", "funnel"):
        assert f'<section id="{section}">' in html
    assert "<bdi>phone</bdi>" in html
    assert all(title in text for text in (html, ranking._repr_html_(), repr(ranking)))
    assert re.search(
        r"Held equal: log_price \(10% dearer: \d+% lower odds of a click", repr(ranking)
    )
    pytest.importorskip("matplotlib").use("agg")
    labels = ranking.plot(segment=ranking.scores["segment"][0]).get_yticklabels()
    assert labels[0].get_text().startswith(title)


@pytest.mark.parametrize(
    "options",
    [{"settings": cr.Settings(intervals=False)}, {"model": cr.CoarsenPL(alpha=10)}, {}],
    ids=["no intervals", "missing scores", "default"],
)
@pytest.mark.parametrize("losers", ["BAC", "BAA"], ids=["an item without wins", "a tie"])
def test_missing_values_are_not_displayed_as_nan(options, losers):
    pytest.importorskip("matplotlib").use("agg")
    ranking = cr.fit(pd.DataFrame({"winner": list("ABA"), "loser": list(losers)}), **options)
    for text in (ranking.report(), ranking._repr_html_(), repr(ranking)):
        assert not re.search(r"\b(nan|inf|None)\b", text)
    assert ranking.plot().get_yticklabels()[0].get_text().startswith("A")


def test_notebook_display_escapes_names_and_has_no_script(unsafe_ranking):
    html = unsafe_ranking._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<img" not in html


def test_plot_shows_the_scores_of_one_segment(click_ranking):
    pytest.importorskip("matplotlib").use("agg")
    axes = click_ranking.plot(segment="boots", top=3)
    best = click_ranking.scores.query("segment == 'boots'").head(3)
    assert [label.get_text() for label in axes.get_yticklabels()] == list(best["item"])
    np.testing.assert_allclose(axes.lines[0].get_xdata(), best["score"])
    bars = np.array(axes.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, best[["score_low", "score_high"]])


def test_plot_does_not_typeset_names(unsafe_ranking):
    pytest.importorskip("matplotlib").use("agg")
    axes = unsafe_ranking.plot()
    axes.figure.canvas.draw()  # raises if the dollar signs are read as a formula
    assert any("$\\bad{$" in label.get_text() for label in axes.get_yticklabels())
