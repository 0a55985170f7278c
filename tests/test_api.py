import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from tests.support.logs import build_pair_log, simulate_dirty_log

import coarsenrank as cr

COLUMNS = [
    *("segment", "item", "rank", "score", "strength", "score_low", "score_high"),
    *("rank_low", "rank_high", "wins", "appearances", "component", "status"),
    *("shown", "mean_position", "discounted"),
]


def test_the_scores_table_has_the_documented_columns():
    ranking = cr.fit(build_pair_log("BC", "CB", "BC", "AB", "AB", "BD", "BC", "CB"))
    table = ranking.scores
    assert list(table.columns) == COLUMNS
    assert table["segment"].isna().all()
    assert table["item"].tolist() == list("ABCD")
    assert table["wins"].tolist() == [2, 4, 2, 0]
    assert table["appearances"].tolist() == [2, 8, 5, 1]
    assert table["status"].tolist() == ["unbeaten", "ok", "ok", "no_wins"]
    assert table["score"].sum() == pytest.approx(0, abs=1e-9)
    assert table["strength"].to_numpy() == pytest.approx(np.exp(table["score"]))
    assert list(ranking.positions.columns) == ["position", "effect"]
    assert ranking.positions.empty


def test_disconnected_items_are_separate_components():
    log = build_pair_log("XY", "XY", "YX", "AB", "AB", "AB", "BA", "BC", "CB")
    ranking = cr.fit(log, model=cr.PlackettLuce())
    table = ranking.scores.set_index("item")
    assert table["component"].to_dict() == {"A": 0, "B": 0, "C": 0, "X": 1, "Y": 1}
    assert table["score"]["A"] - table["score"]["B"] == pytest.approx(math.log(3))
    assert table["score"]["X"] - table["score"]["Y"] == pytest.approx(math.log(2))
    assert "never met" in ranking.summary.cautions[0]


@pytest.mark.parametrize("model", [cr.CoarsenPL(20), cr.CoarsenPL(20, 3, 1, total=50)])
def test_segment_scores_equal_a_separate_fit(model):
    table, layout = simulate_dirty_log(cr.Rankings, seed=5)
    table = table.to_pandas()
    together = cr.fit(table, layout, model).scores
    for shop, rows in table.groupby("shop"):
        segment_scores = together[together["segment"] == shop].reset_index(drop=True)
        pd.testing.assert_frame_equal(segment_scores, cr.fit(rows, layout, model).scores, atol=1e-6)


def test_scores_are_invariant_to_item_names():
    table = simulate_dirty_log(cr.Pairs, seed=6)[0].to_pandas()
    renamed = {f"item {code}": f"thing {99 - code}" for code in range(12)}
    expected = cr.fit(table).scores.replace({"item": renamed})
    pd.testing.assert_frame_equal(cr.fit(table.replace(renamed)).scores, expected, atol=1e-7)


def test_reversing_all_pairs_negates_default_scores():
    log = build_pair_log("AB", "AC", "AD", "BC", "BC", "CD", "DB")
    forward = cr.fit(log).scores.set_index("item")["score"]
    backward = cr.fit(log, cr.Pairs("loser", "winner")).scores.set_index("item")["score"]
    assert (forward + backward).abs().max() < 0.01  # the exposure coefficient is nonnegative


def test_summary_is_json_serializable_and_has_no_user_ids():
    summary = cr.fit(*simulate_dirty_log(cr.Impressions, seed=7)).summary
    text = json.dumps(dict(summary))
    assert summary["converged"] is summary.converged is True
    assert "user 1" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "sparc"}, "did you mean 'spark'"),
        ({"engine": "spark"}, "needs a Spark DataFrame"),
        ({"layout": cr.PlackettLuce()}, "layout must be"),
        ({"model": cr.CoarsenRank}, "model must be"),
        ({"start": pd.DataFrame({"item": ["A"]})}, "no column score"),
    ],
)
def test_invalid_argument_error_names_the_cause(options, message):
    with pytest.raises(cr.ConfigError, match=message):
        cr.fit(build_pair_log("AB"), **options)


@pytest.mark.parametrize("model", [cr.CoarsenRank(), cr.PlackettLuce(), cr.CoarsenPL(200)])
@pytest.mark.parametrize("factor", [-12, 1e6, 1e300])
def test_warm_start_does_not_affect_convergence(model, factor):
    log = cr.Simulation(form="pairs", lists=3000, items=30, users=0, popularity=0).table()
    settings = cr.Settings(max_passes=12)
    cold = cr.fit(log, model=model, settings=settings)
    start = cold.scores.assign(score=cold.scores["score"] * factor)
    warm = cr.fit(log, model=model, settings=settings, start=start)
    assert cold.summary.converged
    assert warm.summary.converged
    assert warm.scores["score"].tolist() == pytest.approx(cold.scores["score"], abs=2e-3)


def test_importing_and_fitting_load_neither_spark_nor_plotting():
    program = (
        "import sys, pandas, coarsenrank;"
        "coarsenrank.fit(pandas.DataFrame({'winner': ['A'], 'loser': ['B']}));"
        "print(*{'pyspark', 'matplotlib', 'jinja2'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_unsupported_python_fails_at_import():
    program = "import sys; sys.version_info = (3, 10, 0); import coarsenrank"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "needs Python 3.11 or later" in result.stderr


def test_pyspark_does_not_warn_about_pandas_in_every_pass():
    pytest.importorskip("pyspark")
    program = (
        "from coarsenrank.execution.transfer import suppress_pandas_warning;"
        "suppress_pandas_warning();"
        "from pyspark.sql.pandas.utils import require_minimum_pandas_version as check; check()"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
