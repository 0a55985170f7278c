import pytest
from pyspark.sql import functions as F

from coarsenrank.lake.failures import SparkFailure, translate_spark_errors


def test_jvm_error_is_reduced_to_its_redacted_cause(spark):
    with (
        pytest.raises(SparkFailure, match=r"token=\*\*\*") as failure,
        translate_spark_errors(),
    ):
        spark.range(1).select(F.col("`token=hunter2`")).collect()
    assert "\n" not in str(failure.value)
    assert failure.value.__suppress_context__, "a traceback would show the unmasked error"


def test_missing_package_on_workers_suggests_py_files(spark):
    def raise_import_error(batches):
        raise ModuleNotFoundError("No module named 'coarsenrank'")

    with pytest.raises(SparkFailure, match="ship it with --py-files"), translate_spark_errors():
        spark.range(1, numPartitions=1).mapInArrow(raise_import_error, "id long").collect()


def test_non_spark_errors_propagate_unchanged():
    with pytest.raises(ZeroDivisionError), translate_spark_errors():
        _ = 1 / 0
