"""The notebooks run, and their results support their text."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parents[1] / "notebooks"


def run_notebook(name, spark):
    """Run the notebook with `spark` predefined, as on Databricks, and return its globals."""
    path = NOTEBOOK_DIRECTORY / f"{name}.py"
    assert path.read_text(encoding="utf-8").startswith("# Databricks notebook source\n")
    return runpy.run_path(str(path), init_globals={"spark": spark})


def get_agreement_by_model(namespace):
    return namespace["comparison"].table.set_index("model")["agreement"]


def test_quick_start_intervals_cover_true_scores(spark):
    scores = run_notebook("01_quick_start", spark)["scores"]
    assert scores.true_score.between(scores.score_low, scores.score_high).mean() > 0.8


def test_click_notebook_recovers_position_effects_and_beats_baselines(spark):
    namespace = run_notebook("02_clicks_positions_and_bots", spark)
    positions, agreement = namespace["positions"], get_agreement_by_model(namespace)
    assert (positions.effect - positions.true_effect).abs().max() < 0.25
    assert agreement["default"] > agreement.drop("default").max() + 0.03


def test_alpha_notebook_ranks_models_as_described(spark):
    agreement = get_agreement_by_model(run_notebook("03_choosing_alpha", spark))
    ranked_models = agreement.sort_values(ascending=False).index.tolist()
    assert ranked_models[:1] + ranked_models[3:] == ["consensus", "chosen α", "α / 30"]


def test_shop_notebook_recovers_price_effect_and_beats_baselines(spark):
    namespace = run_notebook("04_a_shop", spark)
    price, agreement = (
        namespace["effects"].query("term == 'log_price'"),
        get_agreement_by_model(namespace),
    )
    assert price["effect"].item() == pytest.approx(-1.5, abs=0.15)
    assert {row.basis for row in namespace["scored"].collect()} == {"segment", "item", "attributes"}
    assert agreement.iloc[0] > agreement.iloc[1:].max() + 0.05


def test_ranker_notebook_gains_from_propensity_weights():
    agreement = get_agreement_by_model(run_notebook("05_learning_to_rank", spark=None))
    assert agreement["weighted"] > agreement["unweighted"] + 0.02


@pytest.mark.platform
@pytest.mark.parametrize(
    "path", sorted(NOTEBOOK_DIRECTORY.glob("*.py")), ids=lambda path: path.stem
)
def test_notebook_runs_as_script_with_local_spark(path, tmp_path):
    environment = os.environ | {"MPLBACKEND": "agg"}
    result = subprocess.run(
        [sys.executable, path], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Agreement" in result.stdout or "95% interval" in result.stdout
