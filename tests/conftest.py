from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

DATASET_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One local Spark session with Delta for the whole test run."""
    from coarsenrank.lake.session import local_spark

    session = local_spark({"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))})
    yield session
    session.stop()


@pytest.fixture(scope="session")
def datasets():
    """The directory of public datasets, which are not part of the repository."""
    if not DATASET_DIRECTORY.is_dir():
        pytest.skip("the public datasets are not in ../shared/data")
    return DATASET_DIRECTORY
