"""`layout.normalize_segments`, and the warnings about segments that it would merge."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.inputs.reading.tables import fit_plackett_luce

import coarsenrank as cr
from coarsenrank.inputs.segment_variants import SegmentVariants
from coarsenrank.inputs.segments import normalize_labels, normalize_text
from coarsenrank.preprocessing import partitioning

SPELLINGS = {
    "green tea": ["green tea", " Green  TEA\t", "\uff47reen\u00a0tea"],
    "süsse": ["su\u0308sse", "SÜSSE", "Süße"],
}


def build_log():
    """Each spelling has one list that A wins. B wins one list of a segment's first spelling."""
    lists = [(name, text, "A") for name, texts in SPELLINGS.items() for text in texts]
    lists += [(name, texts[0], "B") for name, texts in SPELLINGS.items()]
    rows = [
        (index, name, text, "DE", item, item == winner)
        for index, (name, text, winner) in enumerate(lists)
        for item in "AB"
    ]
    columns = ["impression_id", "normalized", "query", "market", "item", "clicked"]
    return pd.DataFrame(rows, columns=columns)


LOG = build_log()


@given(st.lists(st.text() | st.text("aB |\t\n\x1f")))
def test_vectorized_normalization_matches_the_scalar_one_and_is_idempotent(texts):
    normalized = normalize_labels(pa.array(texts, pa.string())).to_pylist()
    assert normalized == list(map(normalize_text, texts)) == list(map(normalize_text, normalized))


@pytest.mark.parametrize("segment", ["query", ("market", "query")])
def test_variants_are_one_segment_in_fit_and_predict(segment, to_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_UNPARTITIONED_ENTRIES", 0)
    layout = cr.Impressions(segment=segment, normalize_segments=True)
    fit_plackett_luce(to_engine(LOG), layout).save(tmp_path / "saved.ranking")
    ranking, prefix = cr.load(tmp_path / "saved.ranking"), "" if segment == "query" else "de | "
    assert ranking.scores["segment"].tolist() == [prefix + name for name in SPELLINGS for _ in "AB"]
    predicted = ranking.predict(to_engine(LOG))
    predicted = predicted if isinstance(predicted, pd.DataFrame) else predicted.toPandas()
    expected = np.where(predicted["item"] == "A", 0.75, 0.25)
    np.testing.assert_allclose(predicted["probability"], expected, atol=1e-3)
    assert set(predicted["query"]) == set(LOG["query"])


def test_segment_arguments_are_normalized():
    ranking = cr.fit(LOG, cr.Impressions(segment="query", normalize_segments=True))
    assert ranking.explain("A", "SÜSSE").equals(ranking.explain("A", "süsse"))
    assert ranking.win_probability("A", "B", "Green Tea ") > 0.5
    assert "green tea" in ranking.report(segment="GREEN TEA")


def test_pairs_and_events_are_normalized():
    wins = LOG.query("clicked").rename(columns={"item": "winner"})
    wins["loser"] = wins["winner"].map({"A": "B", "B": "A"})
    events = pd.concat(
        [LOG.assign(event="view", ts=1e9), LOG.query("clicked").assign(event="click", ts=1e9 + 1)]
    ).rename(columns={"impression_id": "session_id"})
    for table, kind in ((wins, cr.Pairs), (events, cr.Events)):
        ranking = fit_plackett_luce(table, kind(segment="query", normalize_segments=True))
        assert ranking.scores["segment"].unique().tolist() == list(SPELLINGS)
        np.testing.assert_allclose(ranking.scores["score"].abs(), np.log(3) / 2, atol=1e-3)


def test_variants_give_a_warning_with_their_count(to_engine):
    cautions = cr.fit(to_engine(LOG), cr.Impressions(segment="query")).summary.cautions
    assert any("separately: 4. Set layout.normalize_segments" in caution for caution in cautions)


def test_predict_warns_only_about_variants_of_fitted_segments(caplog):
    ranking = cr.fit(
        LOG.assign(query=LOG["normalized"].str.upper()), cr.Impressions(segment="query")
    )
    assert not any("normalize_segments" in caution for caution in ranking.summary.cautions)
    ranking.predict(pd.DataFrame({"query": ["GREEN TEA", "Coffee"], "item": "A"}))
    assert not caplog.records
    ranking.predict(pd.DataFrame({"query": ["green tea", " GREEN TEA", "Coffee"], "item": "A"}))
    assert "unseen: 2. Fit with layout.normalize_segments" in caplog.text


def test_count_is_estimated_when_variants_are_in_different_batches():
    labels = [f"query {index}" for index in range(60_000)]
    batches = [labels[:30_000], labels[20_000:], [label.upper() for label in labels[::10]]]
    samples = (SegmentVariants.from_labels(pa.array(batch)) for batch in batches)
    [warning] = sum(samples, SegmentVariants()).list_warnings()
    count = int(re.search(r"about ([\d,]+)", warning)[1].replace(",", ""))
    assert count == pytest.approx(6000, rel=0.1)


def test_times_in_segments_and_categories_have_one_label_in_any_zone_or_unit(to_engine):
    times = pd.Series(pd.to_datetime(LOG.index // 3 % 2, unit="D", utc=True))
    log = LOG.assign(day=times[0], slot=times)
    layout = cr.Impressions(segment=("market", "day"), controls="slot", categories="slot")
    expected = fit_plackett_luce(log, layout)
    zoned = {name: log[name].dt.tz_convert("Asia/Tokyo") for name in ("day", "slot")}
    actual = fit_plackett_luce(to_engine(log.assign(**zoned)), layout)
    assert actual.scores["segment"].tolist() == expected.scores["segment"].tolist()
    assert actual.effects["level"].tolist() == expected.effects["level"].tolist()


def test_scorer_normalizes_the_segment():
    ranking = fit_plackett_luce(LOG, cr.Impressions(segment="query", normalize_segments=True))
    scores = ranking.build_scorer().score_items(["A", "B"], segment=" GREEN  Tea")
    assert scores[0] - scores[1] == pytest.approx(np.log(3), abs=1e-3)
