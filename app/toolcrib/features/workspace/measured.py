"""A value that is read from the disk as often as its cost allows."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

REST = 20
MAX_AGE_SECONDS = 60


class Measured(Generic[T]):
    """Cached for `REST` times the CPU time that it took: always fresh where that is little."""

    def __init__(self, measure: Callable[[], T]) -> None:
        self._measure = measure
        self._lock = threading.Lock()
        self._fresh_until = 0.0

    def get(self, *, now: bool = False) -> T:
        with self._lock:
            if now or time.monotonic() >= self._fresh_until:
                started = time.thread_time()
                self.value = self._measure()
                cost = time.thread_time() - started
                rest = min(REST * cost, MAX_AGE_SECONDS) if cost > 0.001 else 0
                self._fresh_until = time.monotonic() + rest
            return self.value
