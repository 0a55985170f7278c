"""The driver is killed at 20 points of a run while a reader watches the output."""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pytest
from tests.lake.helpers import read_output_table
from tests.platforms.harness import ROOT, ProcessGroup, run_command, write_job

from coarsenrank.evaluation.simulate import Simulation

pytestmark = pytest.mark.platform

ITEMS = 200
# By stage: a trigger (a log message or a file glob), and the seconds from it to the kill.
KILL_POINTS = {
    "opening": [("Finished", delay) for delay in (0, 0.4, 0.8, 1.2)],
    "fitting": [("Fitting", delay) for delay in (0, 0.3, 0.6, 0.9)],
    "writing": [("Writing", delay) for delay in (0, 0.2, 0.4, 0.6)],
    "committing": [("scores/*/part-*.parquet", delay) for delay in (0, 0.05, 0.15, 0.3)],
    "recording": [
        ("scores/_delta_log/*.json", 0),
        ("scores/_delta_log/*.json", 0.3),
        ("runs/part-*.parquet", 0),
        ("runs/part-*.parquet", 0.1),
    ],
}


@pytest.mark.parametrize("stage", KILL_POINTS)
def test_reader_sees_complete_snapshots_and_next_run_succeeds(tmp_path, stage):
    log = Simulation(form="pairs", lists=20_000, items=ITEMS, last_day="2026-03-09").table()
    deltalake.write_deltalake(tmp_path / "log", log)
    config_path = write_job(tmp_path, layout={"time": "shown_at"}, model=None, window={"days": 14})
    command = [sys.executable, ROOT / "tests/platforms/run_days.py", config_path]

    # Each driver first completes the run that the previous driver was killed in. It is then killed
    # in a rerun of that day or, every other time, in the first run of the next.
    day = 1
    with watch_output(tmp_path):
        for index, (trigger, delay) in enumerate(KILL_POINTS[stage]):
            days = [f"2026-03-0{number}" for number in [day, *[day + index % 2] * 9]]
            with ProcessGroup([*command, *days], tmp_path / "driver.log") as driver:
                wait_in_second_run(driver, tmp_path, trigger)
                time.sleep(delay)
            day += index % 2
            assert_snapshots_complete(tmp_path)
            print(trigger, delay, "left", len(read_output_table(tmp_path, "runs")), "runs recorded")
        last_run = run_command([*command, f"2026-03-0{day}"], tmp_path).split()[-1]

    scores = read_output_table(tmp_path, "scores")
    assert len(scores) == day * ITEMS
    assert scores["run_id"].iloc[-1] == last_run
    assert set(read_output_table(tmp_path, "runs")["status"]) == {"published"}


def wait_in_second_run(driver, directory, trigger):
    def count_triggers():
        if "*" in trigger:
            return len(list((directory / "out").glob(trigger)))
        return driver.output.count(trigger)

    driver.wait_until(lambda: "Finished" in driver.output)
    if trigger != "Finished":
        initial_count = count_triggers()
        driver.wait_until(lambda: count_triggers() > initial_count)


def assert_snapshots_complete(directory):
    for _, snapshot in read_output_table(directory, "scores").groupby("as_of"):
        assert (len(snapshot), snapshot["item"].nunique()) == (ITEMS, ITEMS)
        assert snapshot["run_id"].nunique() == 1


@contextlib.contextmanager
def watch_output(directory):
    """Check the scores five times a second, from their first commit on."""
    done = threading.Event()

    def poll_scores():
        day_count = 0
        while not done.wait(0.2):
            if any((directory / "out/scores/_delta_log").glob("*.json")):
                assert_snapshots_complete(directory)
                previous_count, day_count = (
                    day_count,
                    read_output_table(directory, "scores")["as_of"].nunique(),
                )
                assert day_count >= max(previous_count, 1), "a snapshot disappeared"
        return day_count

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(poll_scores)
        try:
            yield
        finally:
            done.set()
        assert watcher.result() > 0
