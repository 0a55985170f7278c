"""UUID ids are read, and returned as UUIDs."""

import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tests.inputs.reading.tables import fit_plackett_luce

import coarsenrank as cr
from coarsenrank.cli import main

A, B, SHOP, USER = (uuid.UUID(int=number * 2**100 + 7) for number in range(1, 5))
WINS = pd.DataFrame({"winner": [A, A, B], "loser": [B, B, A], "shop": SHOP, "user_id": USER})


@pytest.mark.parametrize(
    "table",
    [
        WINS,
        WINS.astype(pd.CategoricalDtype([A, B, SHOP, USER])),
        pd.DataFrame({"items": [[A, B], [A, B], [B, A]]}),
        pd.DataFrame({"shown": [[A, B]] * 4, "chosen": [None, A, A, B]}),
    ],
)
def test_scores_have_the_uuids(table):
    ranking = fit_plackett_luce(table)
    assert ranking.scores["item"].tolist() == [A, B]
    assert ranking.win_probability(A, B) == pytest.approx(2 / 3, abs=1e-3)


def test_ranking_is_served_and_saved_with_uuids(tmp_path):
    catalogue = cr.Catalogue(pd.DataFrame({"item": [B, A], "name": ["b", "a"]}), title="name")
    fitted = cr.fit(WINS, cr.Pairs(segment="shop"), catalogue=catalogue)
    fitted.save(tmp_path / "saved.ranking")
    assert fitted.scores[["segment", "item", "title"]].iloc[0].tolist() == [SHOP, A, "a"]
    for ranking in (fitted, cr.load(tmp_path / "saved.ranking")):
        predicted = ranking.predict(pd.DataFrame({"item": [B, USER], "shop": SHOP}))
        assert predicted[["item", "basis"]].to_numpy().tolist() == [[B, "segment"], [USER, "prior"]]
        assert ranking.explain(A, SHOP)["value"].sum() == pytest.approx(ranking.scores["score"][0])
        assert ranking.compare(fitted)["rank"].equals(ranking.compare(fitted)["previous_rank"])
        assert str(A) in ranking.report(previous=fitted)


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="needs Arrow's UUID type")
@pytest.mark.parametrize("extension", ["csv", "jsonl", "xlsx", "parquet"])
def test_parquet_uuid_type_is_read_and_written(extension, tmp_path):
    columns = {name: pa.array([id.bytes for id in WINS[name]], pa.uuid()) for name in WINS}
    pq.write_table(pa.table(columns), path := tmp_path / "wins.parquet")
    main(["fit", str(path), "--output", str(output := tmp_path / f"scores.{extension}")])
    readers = {
        "csv": pd.read_csv,
        "jsonl": lambda path: pd.read_json(path, lines=True),
        "xlsx": pd.read_excel,
        "parquet": lambda path: pq.read_table(path).to_pydict(),
    }
    expected = [A, B] if extension == "parquet" else [str(A), str(B)]
    assert list(readers[extension](output)["item"]) == expected


def test_uuid_ranking_scores_text_ids_on_spark(spark):
    ranking = cr.fit(WINS)
    assert (
        ranking.predict(spark.createDataFrame([(str(A),)], "item string")).first().basis
        == "segment"
    )
    assert {row.item for row in ranking.to_spark(spark).collect()} == {str(A), str(B)}
