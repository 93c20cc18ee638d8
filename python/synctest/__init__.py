"""Virtual time for tests of unmodified code.

Put `@pytest.mark.synctest` on a test, and it runs in a *bubble*: the clock jumps to the next
deadline whenever every thread is blocked. The functions here work in such a test, and in any
program under `synctest run`. All but `is_active` raise `RuntimeError` elsewhere. `synctest.net`
has hosts, and the links between them.

Times are seconds, as floats. A `timedelta` or a `datetime` is accepted too.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time as _time
from datetime import datetime, timedelta

from . import _engine, _values, net

__all__ = ["elapsed", "idle", "is_active", "net", "set_system_time", "sleep", "step", "wait"]


def is_active() -> bool:
    """Whether the caller is on virtual time: in a marked test, or under `synctest run`."""
    return _engine.is_active()


def elapsed() -> float:
    """The virtual time since the test started, or the program under `synctest run`."""
    nanoseconds: int = _engine.active("elapsed()").synctest_elapsed()
    return nanoseconds / _values.SECOND


def wait() -> None:
    """Returns once every other thread is blocked. It never moves the clock.

    Use it before asserting that something has happened, or that it has not. In async code, use
    `idle`.
    """
    _engine.active("wait()").synctest_wait()


async def idle() -> None:
    """Returns once every thread is blocked, so that no other task can run.

    It is `wait` for asyncio, uvloop and trio. It never moves the clock, and is safe to cancel.
    """
    library = _engine.active("idle()")
    trio = sys.modules.get("trio")
    if trio and _engine.is_in_trio_task():
        event, schedule = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    else:
        import asyncio

        event, schedule = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def wait_and_wake() -> None:
        library.synctest_wait()
        try:
            schedule(event.set)
        except RuntimeError:
            pass  # The task was cancelled, and its loop has ended.

    # The loop's own pool may be full, or may keep its thread after the test.
    threading.Thread(target=wait_and_wake, name="synctest.idle", daemon=True).start()
    await event.wait()


def sleep(seconds: float | timedelta) -> None:
    """Sleeps and then calls `wait`, so that everything due by the end of the sleep has happened.

    It blocks the calling thread. In async code, use the loop's own sleep and then `idle`.
    """
    library = _engine.active("sleep()")
    _time.sleep(seconds.total_seconds() if isinstance(seconds, timedelta) else seconds)
    library.synctest_wait()


def step() -> float | None:
    """Moves the clock to the next deadline, and returns `elapsed()`.

    It calls `wait` before and after, so everything that is due at that time has happened. With no
    deadline left, the clock stays where it is and the result is `None`. It blocks the calling
    thread: in async code, use `await asyncio.to_thread(synctest.step)`.
    """
    nanoseconds = ctypes.c_uint64()
    has_stepped = _engine.active("step()").synctest_step(nanoseconds)
    return nanoseconds.value / _values.SECOND if has_stepped else None


def set_system_time(time: float | datetime) -> None:
    """Steps the calendar forwards or backwards, as NTP would.

    `time.monotonic`, `elapsed` and waits on the monotonic clock are unaffected. A number counts
    seconds since 1970, and a `datetime` with no time zone is local time.
    """
    library = _engine.active("set_system_time()")
    library.synctest_set_system_time(*divmod(_values.since_1970(time), _values.SECOND))
