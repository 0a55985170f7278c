"""A pytest plugin whose `spark` fixture is a client of the server in SPARK_REMOTE."""

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark():
    return SparkSession.builder.getOrCreate()
