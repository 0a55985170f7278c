"""Counts and times the steps of a fit, and shows them on standard error."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

QUIET_SECONDS = 2.0


class _ProgressBar(tqdm):
    # tqdm's default is a multiprocessing lock, which is slow to create and not needed here.
    _lock = threading.RLock()


class Progress:
    """`show` is True, False, or None for "only on a terminal". Quick steps print nothing."""

    def __init__(self, show: bool | None = False) -> None:
        self.passes = 0
        self.timings: dict[str, float] = {}
        self._show = show
        self._bar: tqdm | None = None

    @contextmanager
    def track_step(self, name: str, slow: bool = False) -> Iterator[None]:
        """Time one step. A `slow` one is announced at once, since its first pass may be long."""
        started = time.perf_counter()
        self.passes = 0
        with _ProgressBar(
            desc=name,
            bar_format="{desc} [{elapsed}{postfix}]",
            delay=0 if slow else QUIET_SECONDS,
            mininterval=1,
            disable=None if self._show is None else not self._show,
        ) as self._bar:
            yield
        self.timings[name] = round(time.perf_counter() - started, 3)

    def count_pass(self) -> None:
        self.passes += 1
        if self._bar is not None:
            self._bar.set_postfix_str(f"pass {self.passes}", refresh=False)
            self._bar.update()
