import pytest


@pytest.fixture(params=["local", pytest.param("spark", marks=pytest.mark.spark)])
def to_engine(request):
    """A function that converts a pandas table for each engine in turn."""
    if request.param == "local":
        return lambda table: table
    return request.getfixturevalue("spark").createDataFrame
