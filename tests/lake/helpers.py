"""Small logs and jobs for the tests, and a reader of their output that does not use Spark."""

import contextlib
import datetime
import math

import deltalake
import pandas as pd
import pyarrow as pa

from coarsenrank.config import parse_config

MARCH_1, MARCH_2, MARCH_3 = (datetime.date(2026, 3, day) for day in (1, 2, 3))
LN_2 = math.log(2)


def build_daily_pairs(day, first, second, win_counts=(2, 1), **columns):
    """Build pairs on `day`: `first` wins `win_counts[0]` and `second` wins `win_counts[1]`."""
    rows = [(first, second)] * win_counts[0] + [(second, first)] * win_counts[1]
    return pd.DataFrame(rows, columns=["winner", "loser"]).assign(day=day, **columns)


def append_rows(path, *frames):
    table = pa.Table.from_pandas(pd.concat(frames), preserve_index=False)
    deltalake.write_deltalake(path, table, mode="append")


def build_job_mapping(directory, **changes):
    """A job that fits one day of directory/log without a prior and writes to directory/out."""
    return {
        "name": "daily",
        "source": {"path": str(directory / "log")},
        "layout": {"kind": "pairs", "time": "day"},
        "model": {"kind": "plackett_luce"},
        "window": {"days": 1},
        "output": {"path": str(directory / "out")},
    } | changes


def build_job_config(directory, *assignments, **changes):
    return parse_config(build_job_mapping(directory, **changes), assignments)


def read_output_table(directory, table):
    rows = (
        deltalake.DeltaTable(directory / "out" / table).to_pyarrow_dataset().to_table().to_pandas()
    )
    sort_columns = {"runs": ["started_at"], "accounts": ["name", "as_of", "user"]}
    return rows.sort_values(
        sort_columns.get(table, ["name", "as_of", "segment", "rank"]), ignore_index=True
    )


def compute_score_gap(scores, first, second):
    """Return the score of `first` minus the score of `second`."""
    score = scores.set_index("item")["score"]
    return score[first] - score[second]


@contextlib.contextmanager
def override_session_settings(spark, settings):
    original = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, value in original.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)
