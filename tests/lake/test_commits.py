import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.lake.helpers import override_session_settings

from coarsenrank.errors import CoarsenRankError, ConfigError
from coarsenrank.lake import locks
from coarsenrank.lake.commits import commit_with_retry
from coarsenrank.lake.sections import Output
from coarsenrank.lake.storage import get_hadoop_directory

JDBC_PACKAGE = "org.apache.spark.sql.execution.datasources.v2.jdbc"
TRY_LOCK = (
    "import fcntl, os, sys; fcntl.flock(os.open(sys.argv[1], 0), fcntl.LOCK_EX | fcntl.LOCK_NB)"
)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_local_commit_excludes_other_processes(spark, tmp_path, scheme):
    acquired = []

    def try_lock_in_subprocess():
        process = subprocess.run(
            [sys.executable, "-c", TRY_LOCK, tmp_path / "out"], capture_output=True
        )
        acquired.append(process.returncode == 0)

    commit_with_retry(spark, Output(f"{scheme}{tmp_path}/out"), try_lock_in_subprocess)
    try_lock_in_subprocess()
    assert acquired == [False, True]


@pytest.fixture
def root_output(spark, tmp_path):
    """The root of a Hadoop file system that needs a lease, as a bucket's does. It is `tmp_path`."""
    authority = uuid.uuid4().hex
    mount = {f"fs.viewfs.mounttable.{authority}.linkMergeSlash": tmp_path.as_uri()}
    with override_session_settings(spark, mount):
        yield Output(f"viewfs://{authority}")


@pytest.fixture
def expired_marker(tmp_path):
    (marker := tmp_path / "_turns" / "paused").parent.mkdir()
    marker.touch()
    os.utime(marker, (0, 0))
    return marker


def test_lease_at_a_root_directory_is_exclusive(spark, root_output, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 30)
    holders, holder_counts = [], []

    def hold_lease(holder):
        with locks.acquire_output_lock(spark, root_output):
            holders.append(holder)
            time.sleep(0.2)
            holder_counts.append(len(holders))
            holders.remove(holder)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(hold_lease, range(2)))
    assert holder_counts == [1, 1]
    assert list((tmp_path / "_turns").iterdir()) == []


def test_expired_marker_is_removed_only_if_the_log_store_fences_its_driver(
    spark, root_output, expired_marker
):
    with pytest.raises(CoarsenRankError, match="_turns/paused has not been renewed"):
        locks.require_safe_commits(spark, root_output)
    with pytest.raises(CoarsenRankError, match="Delete that file"):
        commit_with_retry(spark, root_output, pytest.fail)
    assert list(expired_marker.parent.iterdir()) == [expired_marker]
    with locks.Lease(spark, *get_hadoop_directory(spark, root_output), is_fenced=True).acquire():
        assert not expired_marker.exists()


def test_failed_renewals_fail_the_commit(spark, root_output, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)

    def block_renewals():
        (tmp_path / "_turns").rename(tmp_path / "moved")
        (tmp_path / "_turns").touch()
        time.sleep(0.3)

    with pytest.raises(CoarsenRankError, match="was not renewed"):
        commit_with_retry(spark, root_output, block_renewals)


def test_schema_without_a_location_needs_single_writer(spark):
    catalog = {
        "spark.sql.catalog.second": f"{JDBC_PACKAGE}.JDBCTableCatalog",
        "spark.sql.catalog.second.url": "jdbc:derby:memory:second;create=true",
    }
    with override_session_settings(spark, catalog):
        with pytest.raises(ConfigError, match=r"no location.*output\.single_writer=true"):
            locks.require_safe_commits(spark, Output(schema="second.APP"))
        writes = []
        output = Output(schema="second.APP", single_writer=True)
        commit_with_retry(spark, output, lambda: writes.append(1))
    assert writes == [1]
