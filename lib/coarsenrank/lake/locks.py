"""Locks an output on storage where one driver's commit could overwrite another's."""

from __future__ import annotations

import contextlib
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from coarsenrank.errors import CoarsenRankError, ConfigError
from coarsenrank.lake import storage
from coarsenrank.lake.sections import Output

# Concurrent jobs of every release must use the same name.
LEASE_DIRECTORY = "_turns"
# A marker that has not been renewed for this long belongs to a dead or paused driver.
LEASE_SECONDS = 120
LOCK_TIMEOUT_SECONDS = 3600
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "[::1]")


def acquire_output_lock(spark: SparkSession, output: Output) -> AbstractContextManager[None]:
    """Return the lock that the output's storage needs, if any. Raises if none can be taken."""
    lock = _select_lock(spark, output)
    return lock.acquire() if isinstance(lock, Lease) else lock


def require_safe_commits(spark: SparkSession, output: Output) -> None:
    """Raise now what `acquire_output_lock` would raise after the fit. It writes nothing."""
    if isinstance(lock := _select_lock(spark, output), Lease):
        lock.require_no_expired_marker()


def _select_lock(spark: SparkSession, output: Output) -> Lease | AbstractContextManager[None]:
    if output.single_writer or storage.is_databricks(spark):
        return contextlib.nullcontext()
    location, host = storage.resolve_location(spark, output), storage.get_connect_host(spark)
    if location is None:
        raise _build_unsafe_error(output, None, "its catalog reports no location")
    scheme = str(storage.get_scheme(location))
    if scheme in storage.ATOMIC_SCHEMES:
        return contextlib.nullcontext()
    if scheme == "file" and os.name == "posix":
        path = storage.get_local_path(location)
        if host is None or (host in _LOOPBACK_HOSTS and not storage.find_unwritable_ancestor(path)):
            return _lock_local_directory(path)
    is_fenced = storage.has_multi_driver_log_store(spark, location)
    if directory := storage.get_hadoop_directory(spark, output):
        return Lease(spark, *directory, is_fenced)
    if is_fenced:
        return contextlib.nullcontext()
    raise _build_unsafe_error(output, scheme, "a Spark Connect client cannot lock it")


def _build_unsafe_error(output: Output, scheme: str | None, cause: str) -> ConfigError:
    advice = f"{_format_log_store_advice(str(scheme))}. " if scheme in storage.S3_SCHEMES else ""
    return ConfigError(
        f"two drivers could overwrite each other's commits to {output}, because {cause}. {advice}"
        "If only one driver writes there at a time, set output.single_writer=true"
    )


def _format_log_store_advice(scheme: str) -> str:
    return (
        f"Start Spark with {storage.format_log_store_key(scheme)}={storage.S3_LOG_STORE}, or "
        f"before Delta 4.5 with {storage.DYNAMODB_LOG_STORE}"
    )


@dataclass(frozen=True)
class Lease:
    """A lock on `directory`, held by the only live marker file in its LEASE_DIRECTORY.

    Listings must be consistent, as on S3: then of two concurrent jobs at least one sees the other.

    Attributes:
        is_fenced: whether the log store would refuse a conflicting commit of a paused driver. If
            not, an expired marker is never removed, since its driver may still commit.
    """

    spark: SparkSession
    file_system: Any
    directory: Any
    is_fenced: bool

    @contextlib.contextmanager
    def acquire(self) -> Iterator[None]:
        marker = storage.join_path(self.spark, self._marker_directory, uuid.uuid4().hex)
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        try:
            while not self._try_acquire(marker):
                self.file_system.delete(marker, False)
                if time.monotonic() > deadline:
                    raise CoarsenRankError(
                        f"timed out after {LOCK_TIMEOUT_SECONDS} s waiting for the lock at "
                        f"{marker.getParent()}; run again when the other jobs have finished"
                    )
                time.sleep(random.uniform(0.5, 3))
            with self._renew_marker(marker):
                yield
        finally:
            self.file_system.delete(marker, False)

    def require_no_expired_marker(self) -> None:
        """Without a write there is no time from the store, so this uses the driver's clock."""
        if not self.is_fenced and self.file_system.exists(self._marker_directory):
            self._find_live_markers(now_millis=1000 * time.time())

    @property
    def _marker_directory(self) -> Any:
        return storage.join_path(self.spark, self.directory, LEASE_DIRECTORY)

    def _try_acquire(self, marker: Any) -> bool:
        self.file_system.create(marker, True).close()
        # Use the store's clock, which all drivers share.
        now_millis = self.file_system.getFileStatus(marker).getModificationTime()
        return self._find_live_markers(now_millis) == [marker.getName()]

    def _find_live_markers(self, now_millis: float) -> list[str]:
        """Return their names. An expired marker is removed if that is safe, or else an error."""
        names = []
        for status in self.file_system.listStatus(self._marker_directory):
            path = storage.join_path(self.spark, self._marker_directory, status.getPath().getName())
            if now_millis - status.getModificationTime() <= 1000 * LEASE_SECONDS:
                names.append(path.getName())
            elif self.is_fenced:
                self.file_system.delete(path, False)
            else:
                scheme = path.toUri().getScheme()
                advice = f". To avoid this step: {_format_log_store_advice(scheme)}"
                raise CoarsenRankError(
                    f"the lock {path} has not been renewed for {LEASE_SECONDS} s, but its driver "
                    "could still commit. Delete that file once the driver has ended, and run again"
                    + (advice if scheme in storage.S3_SCHEMES else "")
                )
        return names

    @contextlib.contextmanager
    def _renew_marker(self, marker: Any) -> Iterator[None]:
        """Raise afterwards if the marker expired meanwhile, since someone may have deleted it."""
        renewal_times, is_released = [time.time()], threading.Event()

        def renew_periodically() -> None:
            while not is_released.wait(LEASE_SECONDS / 8):
                with contextlib.suppress(Exception):  # leaves a gap in renewal_times
                    self.file_system.create(marker, True).close()
                    renewal_times.append(time.time())

        renewal_thread = threading.Thread(target=renew_periodically, daemon=True)
        renewal_thread.start()
        try:
            yield
        finally:
            is_released.set()
            renewal_thread.join()
        gap = max(end - start for start, end in pairwise([*renewal_times, time.time()]))
        if gap > LEASE_SECONDS and not self.is_fenced:
            raise CoarsenRankError(
                f"the lock {marker} was not renewed for {gap:.0f} s during a commit, so a "
                "concurrent commit may be lost; run again each job that wrote at that time"
            )


@contextlib.contextmanager
def _lock_local_directory(directory: Path) -> Iterator[None]:
    import fcntl  # not available on Windows

    os.makedirs(directory, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
