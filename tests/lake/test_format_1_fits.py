"""Output of release 0.2.0, whose `fits` rows hold the parts and the segments' values."""

import deltalake
import pandas as pd
import pyarrow as pa
from tests.lake.helpers import MARCH_1, MARCH_2, build_job_config, read_output_table
from tests.lake.releases import run_in_release

import coarsenrank as cr
from coarsenrank.job import run_job
from coarsenrank.lake import fits, snapshots

LOG = cr.Simulation(lists=2000, items=12, queries=2, days=2, last_day=str(MARCH_2)).table()
# These programs use the release's names. Calling its serializer directly avoids a second JVM.
WRITE_PROGRAM = """
import io, pandas as pd, pyarrow as pa, coarsenrank as cr
from pyspark.sql.pandas.types import to_arrow_type
from coarsenrank.lake import snapshots
from coarsenrank.results.saving import write_ranking

ranking = cr.fit(argument, cr.Impressions(segment="query"))
scores = snapshots.with_previous_rank(ranking.scores, None).assign(title=None)
figures = snapshots.FIGURES | snapshots.LATER_FIGURES
schema = [("segment", pa.string()), ("item", pa.string())]
schema += [(name, to_arrow_type(kind)) for name, kind in figures.items()]
write_ranking(ranking, fit := io.BytesIO(), with_scores=False)
write_ranking(ranking, saved := io.BytesIO())
query, item = scores.loc[1, ["segment", "item"]]
candidates = pd.DataFrame({"query": [query, query, "unknown"], "item": [item, "unknown", item]})
candidates["position"] = 3
result = {
    "scores": pa.Table.from_pandas(scores, pa.schema(schema), preserve_index=False),
    "fit": fit.getvalue(),
    "saved": saved.getvalue(),
    "predictions": ranking.predict(candidates, intervals=True),
    "explanation": repr(ranking.explain(item, query)),
}
"""
READ_PROGRAM = """
import io, coarsenrank as cr
from coarsenrank.results.saving import read_ranking

result = []
for data in argument:
    try:
        result.append(len(read_ranking(io.BytesIO(data), "it")["parts"]))
    except cr.DataError as error:
        result.append(str(error))
"""


def write_table(path, table, **options):
    key = {"name": "daily", "as_of": MARCH_1, "run_id": "released"}
    columns = {name: [value] * len(table) for name, value in key.items()}
    columns |= dict(zip(table.column_names, table.columns, strict=True))
    deltalake.write_deltalake(path, pa.table(columns), **options)


def test_format_1_output_is_readable_and_accepts_new_snapshots(spark, tmp_path, monkeypatch):
    released = run_in_release("0.2.0", WRITE_PROGRAM, LOG)
    write_table(tmp_path / "out/scores", released["scores"], partition_by=["name", "as_of"])
    write_table(tmp_path / "out/fits", pa.table({"piece": [0], "data": [released["fit"]]}))
    (tmp_path / "saved").write_bytes(released["saved"])
    deltalake.write_deltalake(tmp_path / "log", LOG)
    config = build_job_config(tmp_path, layout={"segment": "query", "time": "shown_at"}, model=None)

    run = run_job(spark, config, MARCH_2)
    assert (
        read_output_table(tmp_path, "scores")["previous_rank"].notna().tolist()
        == [False] * 24 + [True] * 24
    )

    monkeypatch.setattr(snapshots, "MAX_COLLECTED_ROWS", 1)
    expected = released["predictions"]
    query, item = expected.loc[0, ["query", "item"]]
    for ranking in (
        cr.snapshot(spark, config.output, "daily", MARCH_1),
        cr.load(tmp_path / "saved"),
    ):
        actual = ranking.predict(expected[["query", "item", "position"]], intervals=True)
        pd.testing.assert_frame_equal(actual, expected)
        assert repr(ranking.explain(item, query)) == released["explanation"]
        assert f"<bdi>{item}</bdi>" in ranking.report(previous=run.ranking)

    run.ranking.save(tmp_path / "new")
    archives = [(tmp_path / "new").read_bytes(), fits.read_fit(spark, config.output, run.run_id)]
    errors = run_in_release("0.2.0", READ_PROGRAM, archives)
    assert [error.rpartition("; ")[2] for error in errors] == ["upgrade coarsenrank"] * 2
