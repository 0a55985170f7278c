"""Task retries need a separate Spark session, so the test runs this file as a script."""

import subprocess
import sys

import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank.models.paper import gibbs


@pytest.mark.platform
def test_retried_tasks_repeat_the_draws_of_the_failed_ones(tmp_path):
    subprocess.run([sys.executable, __file__, tmp_path / "failures"], check=True, cwd=tmp_path)
    assert len((tmp_path / "failures").read_text()) >= 3


def run_with_task_failures(failure_log_path):
    from coarsenrank.lake.session import local_spark

    log = pd.DataFrame([*map(list, ["AB", "BC", "CA", "AC", "AB"])], columns=["winner", "loser"])
    options = {
        "model": cr.CoarsenPL("dic", candidates=(2, 20), draws=2),
        "settings": cr.Settings(max_passes=2, intervals=False),
    }
    expected = cr.dic_curve(log, **options)

    def fail_first_attempt(*arguments, **keywords):
        from pyspark import TaskContext

        from coarsenrank.models.paper.gibbs import sweep_block

        result = sweep_block(*arguments, **keywords)
        if TaskContext.get().attemptNumber() == 0:
            with open(failure_log_path, "a") as file:
                file.write("x")
            raise RuntimeError("injected task failure")
        return result

    gibbs.sweep_block = fail_first_attempt
    spark = local_spark({"spark.master": "local[2,2]"})
    actual = cr.dic_curve(spark.createDataFrame(log), engine="spark", **options)
    spark.stop()
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-9)


if __name__ == "__main__":
    run_with_task_failures(sys.argv[1])
