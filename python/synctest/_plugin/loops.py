"""What Python's loops need in order to be exact, and to follow a seed."""

from __future__ import annotations

import asyncio
import itertools
import math
import multiprocessing.connection
import os
import random
import selectors
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, ClassVar

# Times this close are the same time. asyncio's own margin of 1 ns is lost in a float after 194
# days, and a loop on the exact clock would then poll for ever before a timer.
_MARGIN = 1e-6
_TIE = _MARGIN / 2
# It counts on across tests, since a wider fixture's timers do.
_FIRST_COME = itertools.count().__next__
# asyncio and trio cut a longer wait into days.
_LONGEST_WAIT = 86400.0
# The functions that run a loop until a task ends, and their variables for that task.
_MAIN_TASKS: dict[tuple[object, str], str] = {
    ("asyncio.base_events", "run_until_complete"): "future",
    ("asyncio.runners", "run"): "task",
}


def _replace(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def adjust_asyncio(undo: ExitStack, is_exact: bool, seed: int) -> None:
    _adjust_waits(undo, is_exact)
    if is_exact:
        _widen_margin(undo)
    if seed:
        _order_ties(undo, random.Random(os.urandom(16)).random)
    elif is_exact:
        _order_ties(undo, _FIRST_COME)


def _waits_for_ever() -> bool:
    timers = getattr(asyncio._get_running_loop(), "_scheduled", None)
    return bool(timers and timers[0].when() == math.inf)


def _adjust_waits(undo: ExitStack, is_exact: bool) -> None:
    select = selectors.EpollSelector.select

    def adjusted_select(self: Any, timeout: float | None = None) -> Any:
        # Every other lap of a loop only polls. epoll keeps its events for the second call.
        if timeout == 0:
            return select(self, 0) if self._selector.poll(0, 1) else []
        # A loop that woke each day for nothing would hide a deadlock.
        if timeout is None or (timeout == _LONGEST_WAIT and _waits_for_ever()):
            return select(self, None)
        if not is_exact or timeout < 0.0:
            return select(self, timeout)
        # epoll rounds up to a millisecond, so a float's last bit would make 100 ms into 101.
        wait = timeout - _TIE if timeout > _MARGIN else timeout
        return select(self, 0) if self._selector.poll(wait, 1) else []

    _replace(undo, selectors.EpollSelector, "select", adjusted_select)


def _widen_margin(undo: ExitStack) -> None:
    run_forever = asyncio.BaseEventLoop.run_forever

    def run_with_margin(self: Any) -> None:
        resolution, self._clock_resolution = self._clock_resolution, _MARGIN
        try:
            run_forever(self)
        finally:
            self._clock_resolution = resolution

    _replace(undo, asyncio.BaseEventLoop, "run_forever", run_with_margin)


class _RankedTimer(asyncio.TimerHandle):
    """A timer with a place among those that are due with it."""

    __slots__ = ("rank",)
    rank: float
    next_rank: Callable[[], float] = _FIRST_COME
    ties: ClassVar[set[bool]] = set()
    """It is empty until two timers are due together. To set a class's attribute would be slow."""

    def __lt__(self, other: Any) -> bool:
        if not hasattr(self, "rank"):
            # A heap compares a new timer with an older one at once, so ranks are drawn in order.
            # That one has none yet only if it was alone.
            if isinstance(other, _RankedTimer) and not hasattr(other, "rank"):
                other.rank = _RankedTimer.next_rank()
            self.rank = _RankedTimer.next_rank()
        lead: float = other._when - self._when  # type: ignore[attr-defined]
        if -_TIE < lead < _TIE:
            self.ties.add(True)
            return self.rank < getattr(other, "rank", -1)
        return lead > 0


_RankedTimer.__name__ = "TimerHandle"


def _order_ties(undo: ExitStack, next_rank: Callable[[], float]) -> None:
    """asyncio keeps timers in a heap, which gives ties an order that means nothing."""
    _RankedTimer.ties.clear()
    _replace(undo, _RankedTimer, "next_rank", next_rank)
    _replace(undo, asyncio.events, "TimerHandle", _RankedTimer)


def watch_choices() -> Callable[[], bool]:
    """Gives a function that says whether a seed has since ordered timers, or trio's tasks."""
    order = getattr(sys.modules.get("trio._core._run"), "_r", None)
    state = order and order.getstate()
    return lambda: bool(_RankedTimer.ties) or state != (order and order.getstate())


def adjust_multiprocessing(undo: ExitStack) -> None:
    """Its `poll` loops until the clock is past the deadline, which an exact clock only reaches."""
    wait = multiprocessing.connection.wait

    def wait_once(object_list: Any, timeout: float | None = None) -> Any:
        if timeout is None:
            return wait(object_list)
        with selectors.PollSelector() as selector:
            for waited in object_list:
                selector.register(waited, selectors.EVENT_READ)
            return [key.fileobj for key, _ in selector.select(timeout)]

    _replace(undo, multiprocessing.connection, "wait", wait_once)


def adjust_trio() -> None:
    """Has trio sleep for good when it has no deadline, so that a deadlock shows.

    This change stays, since a wider fixture may be in such a wait when the test ends.
    """
    run: Any = sys.modules.get("trio._core._run")
    if getattr(run, "_MAX_TIMEOUT", None) != _LONGEST_WAIT:
        return
    get_events = run.TheIOManager.get_events

    def adjusted_get_events(self: object, timeout: float) -> object:
        return get_events(self, -1 if timeout == math.inf else min(timeout, _LONGEST_WAIT))

    run.TheIOManager.get_events, run._MAX_TIMEOUT = adjusted_get_events, math.inf


def seed_trio(undo: ExitStack) -> None:
    """trio shuffles its tasks itself, and keeps these two names for tools that replay it."""
    run = sys.modules.get("trio._core._run")
    if run is not None and hasattr(run, "_ALLOW_DETERMINISTIC_SCHEDULING"):
        _replace(undo, run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        undo.callback(run._r.setstate, run._r.getstate())
        run._r.seed(os.urandom(16))


def interrupt(frame: FrameType | None) -> bool:
    """Does what Ctrl-C would to an event loop on this thread, so that its main task unwinds.

    Returns whether there is one. A loop that outlives the test would otherwise keep the task.
    """
    context = getattr(sys.modules.get("trio._core._run"), "GLOBAL_RUN_CONTEXT", None)
    if interrupt_trio := getattr(getattr(context, "runner", None), "deliver_ki", None):
        interrupt_trio()
        return True
    while frame:
        name = _MAIN_TASKS.get((frame.f_globals.get("__name__"), frame.f_code.co_name))
        task = frame.f_locals.get(name) if name else None
        # The backport of the runner for Python 3.10 has a class of its own for tasks.
        if asyncio.isfuture(task):
            task.get_loop().call_soon_threadsafe(task.cancel)
            return True
        frame = frame.f_back
    return False
