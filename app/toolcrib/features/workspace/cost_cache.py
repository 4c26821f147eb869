"""A cache for scans of the disk, whose lifetime grows with the scan's cost."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

COST_FACTOR = 20
MAX_AGE_SECONDS = 60


class CostCache(Generic[T]):
    """Caches a value for `COST_FACTOR` times the CPU time that it took. Under 1 ms, not at all."""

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
                rest = min(COST_FACTOR * cost, MAX_AGE_SECONDS) if cost > 0.001 else 0
                self._fresh_until = time.monotonic() + rest
            return self.value
