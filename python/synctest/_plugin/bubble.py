"""One test's time in the bubble."""

from __future__ import annotations

import ctypes
import os
import random
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import FrameType

import pytest

from .. import _engine
from . import lines, loops, options
from .leftovers import Leftovers


@dataclass(frozen=True)
class Run:
    """All that decides how a test runs."""

    name: str
    options: dict[str, str]
    seed: int
    schedules: int
    jobs: int
    is_exact: bool
    entropy: int | None
    """Zero if the seed fixes the entropy, or else the number that does. `None` leaves it real."""
    is_of_search: bool = False

    @staticmethod
    def plan(library: ctypes.CDLL, item: pytest.Item, chosen: dict[str, str]) -> Run:
        for value in (value for mark in item.iter_markers("synctest") for value in mark.args):
            reason = f"the marker takes options by name, such as seed=7, and not as {value!r}"
            pytest.fail(f"synctest: {reason}", pytrace=False)
        plan = _plan(library, chosen)
        if "seed" in chosen or plan.schedules > 1:
            entropy = 0
        elif not options.is_marked(item):
            entropy = None
        elif given := os.environ.get("SYNCTEST_ENTROPY"):
            entropy = _plan(library, {"seed": given}, "SYNCTEST_ENTROPY: ").seed
        else:
            entropy = int.from_bytes(os.urandom(8), "big") | 1
        # xdist may add a group to the id, and the name must be the same without it.
        name = item.nodeid.rpartition("@")[0] if item.get_closest_marker("xdist_group") else ""
        name = name if name.endswith(item.name) else item.nodeid
        return Run(name, chosen, plan.seed, plan.schedules, plan.jobs, plan.is_exact, entropy)

    def with_seed(self, seed: int) -> Run:
        chosen = {**self.options, "seed": str(seed)}
        return replace(self, options=chosen, seed=seed, is_of_search=True)


def _plan(library: ctypes.CDLL, chosen: dict[str, str], source: str = "") -> _engine.Plan:
    plan = _engine.Plan()
    if error := library.synctest_plan(_engine.option_list(chosen), plan):
        pytest.fail(f"synctest: {source}{error.decode()}", pytrace=False)
    return plan


class Bubble:
    """It begins when it is made."""

    def __init__(self, library: ctypes.CDLL, run: Run, leftovers: Leftovers) -> None:
        self._library = library
        self.run = run
        self.has_failed = False
        self.has_chosen = False
        """Whether its seed had a choice to make. It is known at the end."""
        self._has_ended = False
        self._report: str | None = None
        self._warning: str | None = None
        self._undo = ExitStack()

        fresh = None if run.entropy is None else ctypes.c_uint64(run.entropy)
        name, chosen = _engine.to_c(run.name), _engine.option_list(run.options)
        if error := library.synctest_begin(name, chosen, fresh):
            pytest.fail(f"synctest: {error.decode()}", pytrace=False)
        self._undo.callback(leftovers.note_all_but, threading.enumerate())
        self._name_threads()
        if run.entropy is not None:
            self._undo.callback(random.setstate, random.getstate())
            random.seed(os.urandom(32))
            loops.seed_trio(self._undo)
        loops.adjust_trio()
        loops.adjust_asyncio(self._undo, run.is_exact, run.seed)
        if run.is_exact:
            loops.adjust_multiprocessing(self._undo)
        if run.seed:
            lines.offer_switches(self._undo, library.synctest_offer_switch)
            self._undo.callback(self._note_choices, loops.watch_choices())

    def _note_choices(self, have_loops_chosen: Callable[[], bool]) -> None:
        self.has_chosen = self._library.synctest_has_chosen() or have_loops_chosen()

    def _name_threads(self) -> None:
        """Tells the engine the name of each thread as it starts, for reports and timelines."""
        earlier = threading.getprofile()

        def on_start(frame: FrameType, event: str, argument: object) -> None:
            sys.setprofile(earlier)
            name_own_thread()

        def name_own_thread() -> None:
            self._library.synctest_name_thread(_engine.to_c(threading.current_thread().name))

        name_own_thread()
        threading.setprofile(on_start)
        self._undo.callback(threading.setprofile, earlier)

    def is_failing(self) -> bool:
        """Whether the bubble has had a deadlock or a limit, and has not ended."""
        return not self._has_ended and self._library.synctest_failure() is not None

    def take_failure(self) -> str | None:
        """The report of its failure, once."""
        if not self._has_ended and not self.has_failed:
            self._report = _engine.from_c(self._library.synctest_failure())
        report, self._report = self._report, None
        self.has_failed |= report is not None
        return report

    def replay_warning(self) -> str | None:
        """Why the run may not replay, unless a report has said so."""
        if self.has_failed or self.run.entropy is None:
            return None
        if not self._has_ended:
            self._warning = _engine.from_c(self._library.synctest_replay_warning())
        return self._warning

    def end(self) -> None:
        self.replay_warning()
        unreported = self.take_failure()
        self._has_ended = True
        self._undo.close()
        late = _engine.from_c(self._library.synctest_end())
        self._report = "\n\n".join(filter(None, [unreported, late])) or None
