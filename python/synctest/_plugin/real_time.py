"""What must count real time while a test is on virtual time: durations and timeouts."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
from _pytest import timing
from _pytest.faulthandler import fault_handler_stderr_fd_key

from .. import _values


class RealTime:
    def __init__(
        self, config: pytest.Config, library: ctypes.CDLL, is_chosen: Callable[[pytest.Item], bool]
    ) -> None:
        self._config = config
        self._library = library
        self._is_chosen = is_chosen
        self._alarms: dict[str, tuple[float, Callable[[], object]]] = {}
        self._now = partial(self._read, time.CLOCK_MONOTONIC)

        patch = pytest.MonkeyPatch()
        patch.setattr(timing, "time", partial(self._read, time.CLOCK_REALTIME))
        patch.setattr(timing, "perf_counter", self._now)
        if subtests := sys.modules.get("_pytest.subtests"):
            patch.setattr(subtests, "time", timing, raising=False)
        config.add_cleanup(patch.undo)

    def _read(self, clock: int) -> float:
        nanoseconds: int = self._library.synctest_real_time(clock)
        return nanoseconds / _values.SECOND

    def _set(self, name: str, seconds: float, action: Callable[[], object]) -> None:
        self._alarms[name] = (self._now() + seconds, action)
        self._arm()

    def _cancel(self, name: str) -> bool:
        was_set = self._alarms.pop(name, None) is not None
        if was_set:
            self._arm()
        return was_set

    def _arm(self) -> None:
        left = [max(due - self._now(), 0) for due, _ in self._alarms.values()]
        after = _values.nanoseconds(min(*left, 1e9)) + 1000 if left else -1
        if error := self._library.synctest_set_alarm(after):
            raise RuntimeError(f"synctest: {error.decode()}")

    def ring(self) -> None:
        """Acts on the alarms that are due. It is called when the plugin's signal comes."""
        __tracebackhide__ = True
        for name, (due, action) in sorted(self._alarms.items()):
            if due <= self._now():
                self._cancel(name)
                action()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        if not self._is_chosen(item):
            return None
        plugin = sys.modules["pytest_timeout"]
        action = plugin.timeout_timer if settings.method == "thread" else plugin.timeout_sigalrm
        self._set("timeout", settings.timeout, partial(action, item, settings))
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> bool | None:
        return self._cancel("timeout") or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self) -> None:
        self._cancel("faulthandler")

    pytest_enter_pdb = pytest_exception_interact = pytest_runtest_logfinish

    def take_over_faulthandler(self) -> None:
        """Replaces the thread behind `faulthandler_timeout`, which would follow the clock."""
        config = self._config
        if not config.pluginmanager.has_plugin("faulthandler"):
            return
        seconds = float(config.getini("faulthandler_timeout") or 0)

        def dump() -> None:
            output = config.stash[fault_handler_stderr_fd_key]
            os.write(output, f"Timeout ({seconds} s)!\n".encode())
            faulthandler.dump_traceback(output)
            if pytest.version_tuple >= (9,) and config.getini("faulthandler_exit_on_timeout"):
                os._exit(1)

        if seconds > 0:
            faulthandler.cancel_dump_traceback_later()
            self._set("faulthandler", seconds, dump)
