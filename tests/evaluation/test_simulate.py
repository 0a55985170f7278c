"""The simulators and `coarsenrank simulate`."""

import zlib

import numpy as np
import pandas as pd
import pytest

from coarsenrank.cli import main
from coarsenrank.errors import ConfigError
from coarsenrank.evaluation import simulate
from coarsenrank.evaluation.shop import Shop
from coarsenrank.evaluation.simulate import Attack, Simulation


def compute_score_gaps(simulation):
    """Return the log with `gap`, the winner's true score minus the loser's."""
    log, score = simulation.table().to_pandas(), simulation.truth().set_index("item").score
    return log.assign(gap=log.winner.map(score) - log.loser.map(score))


def test_seed_determines_log():
    assert Simulation(lists=50).table() == Simulation(lists=50).table()
    assert Simulation(lists=50).table() != Simulation(lists=50, seed=1).table()


@pytest.mark.parametrize(
    ("simulator", "expected_checksum"),
    [
        (
            Simulation(lists=200, queries=3, clusters=2, attack=Attack("promoting", disguise=0.2)),
            743328841,
        ),
        (
            Simulation(form="pairs", lists=200, neighbours=20, attack=Attack("reversing")),
            3303918347,
        ),
        (Simulation(form="rankings", lists=200, repeats=2, anonymous=0.1), 3386681664),
        (Shop(lists=200), 1571429769),
    ],
)
def test_seeded_logs_match_released_checksums(simulator, expected_checksum):
    text = simulator.table().to_pandas().to_csv(float_format="%.6f", lineterminator="\n")
    assert zlib.crc32(text.encode()) == expected_checksum


@pytest.mark.parametrize(
    "options", [{}, {"items": 10}, {"clusters": 7}, {"neighbours": 12}, {"popularity": 2.0}]
)
def test_lists_contain_distinct_items_from_ground_truth(options):
    simulation = Simulation(lists=500, queries=3, attack=Attack("promoting"), **options)
    log = simulation.table().to_pandas()
    assert (log.groupby("impression_id").item.nunique() == 10).all()
    assert len(log.merge(simulation.truth(), on=["query", "item"])) == len(log)


def test_list_ids_are_consecutive_across_chunks(monkeypatch):
    monkeypatch.setattr(simulate, "ROWS_PER_CHUNK", 700)
    log = Simulation(form="rankings", lists=100, repeats=2).table().to_pandas()
    assert log.ranking_id.tolist() == np.repeat(np.arange(200), 10).tolist()
    orders = log.sort_values(["ranking_id", "rank"]).groupby("ranking_id").item.agg(tuple)
    assert (orders.value_counts() == 2).all()


def test_pairs_follow_bradley_terry_model():
    gap = compute_score_gaps(Simulation(form="pairs", lists=50_000)).gap
    expected = (1 / (1 + np.exp(-gap.abs()))).mean()
    assert (gap > 0).mean() == pytest.approx(expected, abs=0.006)


def test_click_rates_of_equal_items_match_position_effects():
    simulation = Simulation(lists=30_000, spread=0.0, length=4, purchase_rate=0.0)
    rate = simulation.table().to_pandas().groupby("position").clicked.mean().to_numpy()
    assert rate.sum() == pytest.approx(0.8, abs=0.01)
    assert np.log(rate / rate[0]) == pytest.approx(simulation.position_effects(), abs=0.05)


@pytest.mark.parametrize(("tactic", "sign"), [("random", 0), ("reversing", -1), ("promoting", -1)])
def test_attackers_follow_their_tactic(tactic, sign):
    log = compute_score_gaps(
        Simulation(form="pairs", lists=20_000, users=100, attack=Attack(tactic))
    )
    is_attacker = log.user_id.str.removeprefix("user-").astype(int) > 100
    assert is_attacker.mean() == pytest.approx(0.3, abs=0.02)
    assert log.user_id[is_attacker].nunique() == 20
    assert np.sign(log.gap[is_attacker].mean().round(1)) == sign


@pytest.mark.parametrize("options", [{"items": 5}, {"anonymous": 2.0}, {"last_day": "May"}])
def test_invalid_parameters_raise_config_error(options):
    with pytest.raises(ConfigError):
        Simulation(**options)


def test_command_writes_log_and_truth_without_overwriting(tmp_path, capsys):
    log, truth = tmp_path / "new" / "log.parquet", tmp_path / "truth.csv"
    command = ["simulate", str(log), "--truth", str(truth), "--set", "lists=30"]
    main([*command, "--set", "last_day=2026-05-02", "--set", "days=1"])
    assert pd.read_parquet(log).shown_at.dt.day.tolist() == [2] * 300
    assert len(pd.read_csv(truth)) == 200
    with pytest.raises(SystemExit):
        main(command)
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["log.csv"], "change its suffix to .parquet"),
        (["log", "--truth", "truth.parquet"], "change its suffix to .csv"),
        (["log", "--truth", "log", "--overwrite"], "two outputs"),
    ],
)
def test_command_rejects_invalid_output_paths(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(["simulate", *arguments])
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
