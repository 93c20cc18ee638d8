"""A circuit breaker that any thread may use."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

FAILURES_TO_OPEN = 3
COOLDOWN = 30.0


class OpenError(Exception):
    """The breaker did not let the call through."""


class Breaker:
    """Opens after three failures in a row. Once in 30 s, it then lets one call through."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._next_trial = 0.0

    def call(self, request: Callable[[], T]) -> T:
        with self._lock:
            if self._failures >= FAILURES_TO_OPEN:
                if time.monotonic() < self._next_trial:
                    raise OpenError
                self._next_trial = time.monotonic() + COOLDOWN
        try:
            result = request()
        except ConnectionError:
            with self._lock:
                self._failures += 1
                self._next_trial = time.monotonic() + COOLDOWN
            raise
        with self._lock:
            self._failures = 0
        return result
