"""The threads that outlive their test. As in Rust, they end with the process."""

from __future__ import annotations

import atexit
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Collection

import pytest

from .. import _engine
from ..net import HostThread


class Leftovers:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._threads: list[threading.Thread] = []

    def note_all_but(self, older: Collection[threading.Thread]) -> None:
        new = set(threading.enumerate()).difference(older)
        # Of the daemons, a pool's are joined too, and a crashed host's may keep a lock for good.
        workers = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
        self._threads += [
            thread
            for thread in new
            if not thread.daemon or thread in workers or isinstance(thread, HostThread)
        ]

    def end_with_process(self, session: pytest.Session, number: int) -> None:
        """Python joins them at exit, which could take an hour or for ever.

        So that wait is one more test, with no time to spend. A pool's idle workers end in it as
        usual. If anything else is left, the signal `number` comes.
        """

        def leave(*_: object) -> None:
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(session.exitstatus)

        def before_joins() -> None:
            if any(thread.is_alive() for thread in self._threads):
                signal.signal(number, leave)
                atexit.register(self._library.synctest_end)
                chosen = _engine.option_list({"time_limit": "0s", "start": "now"})
                self._library.synctest_begin(b"the exit", chosen, None)

        if self._threads:
            threading._register_atexit(before_joins)  # type: ignore[attr-defined]
