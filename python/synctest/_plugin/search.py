"""Finds the lowest seed that fails a test.

The wider fixtures are set up once. Each schedule then runs in a fork, so that it starts from the
same state. A fork would lose other threads and would share sockets, so where there are any, the
schedules run one after another in this process instead.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import stat
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, NoReturn

import pytest
from _pytest.runner import runtestprotocol

from .. import _engine, _values
from .bubble import Run


class Outcome(NamedTuple):
    """How one schedule has ended."""

    failure: str | None
    has_chosen: bool = True


Choose = Callable[[int | None], None]
"""Gives the test's next run a seed, or with `None`, no bubble."""
Trial = Callable[[int], Outcome]
"""Runs the schedule of a seed."""

_SEEDS = 2**64
# A long search says how far it has come after this many real seconds, and then this often.
_QUIET, _PERIOD = 2, 5
_NO_CHOICE = (
    "had no choice to make, because only one thread could run at a time and no timers were due "
    'together. To vary the timing of its sockets, give it latency="0ms..80ms".'
)


@dataclass
class Finding:
    """The seed that the test is to run with, and how it failed in the search, if it did."""

    seed: int
    failure: str | None = None
    place: str = ""
    shared_because: str | None = None
    has_repeated: bool = False
    notice: str | None = None
    """What to say about a search that has passed."""

    def conclude(self, report: pytest.TestReport) -> str | None:
        """What to say in a report of the replay. The last one fails, if none before it has."""
        if self.failure is None:
            return None
        found = f"synctest: seed {self.seed} failed, as {self.place}"
        shared = self.shared_because and (
            f"\nThe schedules shared one process, because {self.shared_because}. So each saw the "
            "changes that earlier ones made."
        )
        self.has_repeated |= _fails(report)
        if self.has_repeated:
            return f"{found}, and failed again when replayed.{shared or ''}"
        if report.when == "teardown":
            report.outcome, report.longrepr = "failed", self.failure
        return (
            f"{found}, but the failure did not repeat when replayed.\nThe test depends on "
            "something that no seed fixes, such as real time, or a file or port that schedules "
            f"share. SYNCTEST_JOBS=1 runs them one at a time.{shared or ''}"
        )


def _fails(report: pytest.TestReport) -> bool:
    """A search goes on until an expected failure has come about."""
    if report.skipped:
        return hasattr(report, "wasxfail")
    return report.failed and not str(report.longrepr).startswith("[XPASS(strict)]")


class _QuietHooks:
    """A test's hooks, without those that would show a run to anyone."""

    def __init__(self, hooks: object, reports: list[pytest.TestReport]) -> None:
        self._hooks = hooks
        self.pytest_runtest_logreport = lambda report: reports.append(report)
        self.pytest_exception_interact = lambda **_: None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)


def _run_quietly(item: pytest.Item) -> list[pytest.TestReport]:
    """Runs the test, and tears down only its own fixtures."""
    reports: list[pytest.TestReport] = []
    hooks = _QuietHooks(item.ihook, reports)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True):
        patch.setattr(item.session, "gethookproxy", lambda path: hooks)
        for record in ("_report_sections", "user_properties", "own_markers"):
            patch.setattr(item, record, list(getattr(item, record)))
        runtestprotocol(item, nextitem=item.parent)  # type: ignore[arg-type]
    return reports


def _set_up_wider_fixtures(item: pytest.Item) -> bool:
    """Returns false if the test is skipped, or they fail."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    names = getattr(item, "fixturenames", [])
    scopes = getattr(getattr(item, "callspec", None), "_arg2scope", {})

    def is_wide(name: str) -> bool:
        if name in scopes:
            return bool(scopes[name].value != "function")
        return name in definitions and definitions[name][-1].scope != "function"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item.config.option, "setuponly", True, raising=False)
        patch.setattr(item, "fixturenames", list(filter(is_wide, names)), raising=False)
        return all(report.passed for report in _run_quietly(item))


def _descriptors() -> Iterator[tuple[int, os.stat_result]]:
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            yield int(name), os.fstat(int(name))


def _connections() -> set[tuple[int, int]]:
    """The open sockets and pipes. An event loop has one too."""
    kinds = (stat.S_IFSOCK, stat.S_IFIFO)
    found = (status for _, status in _descriptors() if stat.S_IFMT(status.st_mode) in kinds)
    return {(status.st_dev, status.st_ino) for status in found}


# The plugin imports this module before any conftest.py, so the tests know nothing of these.
_INHERITED = _connections()


class Forks:
    """Runs schedules in copies of this process."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    def obstacle(self, is_worker: bool) -> str | None:
        if self.library.synctest_is_active():
            return "pytest ran under `synctest run`"
        if obstacle := _engine.from_c(self.library.synctest_fork_obstacle()):
            return obstacle
        if len(sys._current_frames()) > 1 + is_worker:
            others = (one for one in threading.enumerate() if one is not threading.main_thread())
            example = next((f", such as {thread.name!r}" for thread in others), "")
            return f"other threads were running{example}"
        if _connections() - _INHERITED:
            return "a socket or pipe was open"
        return None

    def run(self, trial: Trial, seeds: Iterator[int], jobs: int) -> Generator[Outcome]:
        """The result of each seed, in order, from up to `jobs` forks at a time."""
        running: list[tuple[int, IO[bytes]]] = []
        try:
            while True:
                while len(running) < jobs and (seed := next(seeds, None)) is not None:
                    running.append(self._start(trial, seed))
                if not running:
                    return
                status = os.waitpid(running[0][0], 0)[1]
                with running.pop(0)[1] as result:
                    result.seek(0)
                    text = result.read().decode()
                # A fork that leaves no word has not passed, whatever its exit status.
                ended = f"The process ended with status {os.waitstatus_to_exitcode(status)}."
                yield Outcome(*json.loads(text)) if text.endswith("\n") else Outcome(ended)
        finally:
            for process, result in running:
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
                result.close()

    def _start(self, trial: Trial, seed: int) -> tuple[int, IO[bytes]]:
        result = tempfile.TemporaryFile()  # noqa: SIM115 (`run` closes it)
        self.library.synctest_prepare_fork()
        with warnings.catch_warnings():
            # The fork does not need an xdist worker's other thread.
            warnings.simplefilter("ignore", DeprecationWarning)
            process = os.fork()
        if process == 0:
            self._serve(trial, seed, result)
        return process, result

    def _serve(self, trial: Trial, seed: int, result: IO[bytes]) -> NoReturn:
        try:
            _detach_output(result.fileno())
            self.library.synctest_resume_in_fork()
            outcome = trial(seed)
        except BaseException:  # noqa: BLE001 (a fork must not go on with the session)
            outcome = Outcome(traceback.format_exc())
        finally:
            with suppress(BaseException):
                result.write(json.dumps(outcome).encode() + b"\n")
                result.flush()
            os._exit(0)


def _detach_output(result: int) -> None:
    """Drops a fork's output, and gives it empty temporary files of its own, as for capture."""
    outputs = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}
    for number, status in list(_descriptors()):
        is_temporary = stat.S_ISREG(status.st_mode) and not status.st_nlink and not status.st_size
        if number != result and (is_temporary or (status.st_dev, status.st_ino) in outputs):
            with tempfile.TemporaryFile() as own:
                os.dup2(own.fileno(), number, os.get_inheritable(number))


def search(
    item: pytest.Item,
    run: Run,
    choose: Choose,
    has_chosen: Callable[[], bool],
    forks: Forks,
    is_worker: bool,
) -> Finding:
    choose(None)
    if not _set_up_wider_fixtures(item):
        return Finding(run.seed)

    def trial(seed: int) -> Outcome:
        choose(seed)
        failed = next(filter(_fails, _run_quietly(item)), None)
        failure = None if failed is None else failed.longreprtext or "The test failed."
        return Outcome(failure, has_chosen())

    def real_now() -> float:
        return float(forks.library.synctest_real_time(time.CLOCK_MONOTONIC) / _values.SECOND)

    seeds = ((run.seed + index) % _SEEDS for index in range(run.schedules))
    obstacle = forks.obstacle(is_worker)
    if factory := getattr(item.config, "_tmp_path_factory", None):
        factory.getbasetemp()
    results = (trial(seed) for seed in seeds) if obstacle else forks.run(trial, seeds, run.jobs)
    reporter = item.config.pluginmanager.get_plugin("terminalreporter")
    next_line = real_now() + _QUIET
    had_choice = False
    with closing(results):
        for index, (failure, chose) in enumerate(results):
            had_choice |= chose
            seed, place = (run.seed + index) % _SEEDS, f"{index + 1} of {run.schedules}"
            if failure:
                return Finding(seed, failure, f"schedule {place}", obstacle)
            if reporter and real_now() >= next_line:
                _say(reporter, f"synctest: {item.nodeid}: {place} schedules passed")
                next_line = real_now() + _PERIOD
    shared = obstacle and f"ran its schedules in one process, because {obstacle}."
    return Finding(run.seed, notice=shared if had_choice else _NO_CHOICE)


def _say(reporter: Any, line: str) -> None:
    """With `--quiet`, pytest does not know that its dots have begun a line."""
    reporter.ensure_newline()
    reporter.write_line("\n" + line if reporter._tw.width_of_current_line else line)
