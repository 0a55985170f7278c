import pytest

from coarsenrank.errors import CoarsenRankError
from coarsenrank.lake.session import local_spark, open_spark_session


def test_existing_session_is_reused_and_not_stopped(spark):
    with open_spark_session() as session:
        assert session.sparkContext is spark.sparkContext
    assert spark.range(3).count() == 3


def test_missing_java_error_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(
        CoarsenRankError, match=r"^Spark needs Java 25.*apt install default-jre-headless.*$"
    ):
        local_spark()
