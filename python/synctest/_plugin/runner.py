"""Puts each chosen test on virtual time, from its first function-scoped fixture to its last."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from importlib import import_module
from types import FrameType
from typing import Any

import pytest

from .. import _engine
from . import loops, options, search
from .bubble import Bubble, Run
from .leftovers import Leftovers
from .real_time import RealTime

# Programs count real-time signals up from the lowest, and valgrind takes the highest.
_SIGNAL = signal.SIGRTMAX - 1


class Interrupted(SystemExit):
    """Unwinds a test after a deadlock or a limit. Event loops let only a few exceptions through."""


def _channel(config: pytest.Config) -> int:
    """The descriptor on which an xdist worker gets its orders."""
    for plugin in config.pluginmanager.get_plugins() if hasattr(config, "workerinput") else ():
        if type(plugin).__name__ == "WorkerInteractor":
            source = getattr(plugin.channel.gateway._io, "infile", None)
            return -1 if source is None else int(source.fileno())
    return -1


def _users(request: pytest.FixtureRequest) -> Iterator[pytest.Item]:
    """The tests that ask for a fixture."""
    for item in request.session.items:
        if (
            request.fixturename in getattr(item, "fixturenames", ())
            and request.node in item.listchain()
        ):
            yield item


def _before_fork() -> None:
    """Python warns of a fork beside other threads, and would count the engine's own."""
    if len(sys._current_frames()) == 1:
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


os.register_at_fork(before=_before_fork)


class Runner:
    def __init__(self, config: pytest.Config, library: ctypes.CDLL) -> None:
        self._library = library
        self._config = config
        self._sources = options.Sources(config)
        self._check_sources()
        self._channel = _channel(config)
        library.synctest_begin_session(_SIGNAL, self._channel)
        self._real_time = RealTime(config, library, self._can_run)
        config.pluginmanager.register(self._real_time, "synctest-real-time")
        self._leftovers = Leftovers(library)
        self._forks = search.Forks(library)

        self._run: Run | None = None
        """How the current test is to run, until its bubble has begun."""
        self._found: search.Finding | None = None
        self._timeout: BaseException | None = None
        """What pytest-timeout has raised where it could not fail the test."""
        self._bubble: Bubble | None = None
        """The current test's bubble. It stays until the test's last report has been made."""
        self._item: pytest.Item | None = None
        self._is_in_phase = False
        self._is_searching = False
        self._interruptions = 0
        self._notices: dict[str, str] = {}

    def _check_sources(self) -> None:
        sources = self._sources
        for spell, given in (
            (options.flag, sources.flags),
            (options.variable, sources.variables),
            ("synctest_{} in the configuration".format, sources.settings),
        ):
            for name, text in given.items():
                if error := self._library.synctest_plan(
                    _engine.option_list({name: text}), _engine.Plan()
                ):
                    raise pytest.UsageError(f"synctest: {spell(name)}: {error.decode()}")

    def _is_chosen(self, item: pytest.Item) -> bool:
        return self._sources.covers_all or options.is_marked(item)

    def _can_run(self, item: pytest.Item) -> bool:
        return self._is_chosen(item) and threading.current_thread() is threading.main_thread()

    def _plan(self, item: pytest.Item) -> Run | None:
        chosen = self._sources.of(item)
        if chosen is not None and not self._can_run(item):
            reason = "only the main thread can be interrupted, so pytest must run there"
            pytest.fail(f"synctest: {reason}", pytrace=False)
        return None if chosen is None else Run.plan(self._library, item, chosen)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """A search only chooses a seed. The test then runs with that seed, as any other does."""
        self._found = self._bubble = None
        if not self._can_run(item):
            return
        signal.signal(_SIGNAL, self._on_signal)
        self._real_time.take_over_faulthandler()
        # anyio would import it in the middle of the test, which is too late to adjust it.
        if "anyio_backend" in getattr(item, "fixturenames", ()):
            with suppress(ImportError):
                import_module("trio")
        try:
            run = self._plan(item)
        except pytest.fail.Exception:
            return  # The test's setup reports it.
        if run is None or run.schedules == 1:
            return

        def choose(seed: int | None) -> None:
            self._run = None if seed is None else run.with_seed(seed)

        def has_chosen() -> bool:
            return self._bubble is not None and self._bubble.has_chosen

        self._is_searching, is_worker = True, self._channel >= 0
        try:
            self._found = search.search(item, run, choose, has_chosen, self._forks, is_worker)
        except pytest.fail.Exception as timeout:
            self._timeout = timeout
        finally:
            self._is_searching = False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._item, self._bubble = item, None
        self._raise_timeout()
        if not self._is_searching:
            self._run = self._plan(item)
            if self._run and self._found:
                self._run = self._run.with_seed(self._found.seed)
        yield from self._phase(item)
        self._begin()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        # pytest sets up the wider fixtures first.
        if request.scope == "function":
            self._begin()
            return (yield)
        # A server that is to answer tests on virtual time has to be in the bubble.
        user = next(filter(self._is_chosen, _users(request)), None)
        if user is None:
            return (yield)
        self._library.synctest_start_children_for(_engine.option_list(self._sources.of(user) or {}))
        hosts: list[_engine.Host] = []
        request.addfinalizer(lambda: list(map(self._library.synctest_end_host, hosts)))
        _engine.FIXTURES_HOSTS.append(hosts)
        try:
            return (yield)
        finally:
            _engine.FIXTURES_HOSTS.pop()
            self._library.synctest_start_children_for(None)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield from self._phase(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        yield from self._phase(item)

    def _begin(self) -> None:
        run, self._run = self._run, None
        if run and self._item:
            self._bubble = Bubble(self._library, run, self._leftovers)
            # Finalizers run in reverse, so this comes after those of the test's own fixtures.
            self._item.addfinalizer(self._bubble.end)

    def _phase(self, item: pytest.Item) -> Generator[None]:
        """Fails the phase in which the bubble has failed, whatever the test made of that."""
        __tracebackhide__ = True
        self._is_in_phase, self._interruptions = True, 0
        try:
            yield
        except BaseException as error:
            self._is_in_phase = False
            self._report_failure(item, error)
            raise
        self._is_in_phase = False
        self._report_failure(item, None)

    def _report_failure(self, item: pytest.Item, error: BaseException | None) -> None:
        # `--pdb` is to open where the test stood, and pytest wants one frame that is not hidden.
        __tracebackhide__ = error is not None
        self._raise_timeout()
        report = self._bubble.take_failure() if self._bubble else None
        if report or self._interruptions:
            # What unittest has recorded would take the place of this.
            getattr(item, "_excinfo", []).clear()
            text = report or "synctest: the test's fixtures got stuck too"
            failure = pytest.fail.Exception(text, pytrace=False)
            raise failure.with_traceback(error.__traceback__ if error else None) from None

    def _raise_timeout(self) -> None:
        timeout, self._timeout = self._timeout, None
        if timeout:
            raise timeout from None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        try:
            self._real_time.ring()
        except pytest.fail.Exception as timeout:
            # A loop that never waits for real is likely to be in some task that would swallow it.
            if self._is_in_phase and loops.interrupt(frame):
                self._timeout = timeout
            raise
        if not self._is_in_phase or not self._bubble or not self._bubble.is_failing():
            return
        self._interruptions += 1
        if self._interruptions > 1 or not loops.interrupt(frame):
            raise Interrupted

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._is_searching or not self._bubble:
            return report
        notes = [self._found.conclude(report)] if self._found else []
        if self._found and self._found.notice and report.when == "call":
            # xdist passes on any attribute.
            vars(report)["synctest_notice"] = self._found.notice
        if report.failed:
            notes += [self._bubble.replay_warning(), self._repeat(item, self._bubble.run)]
            report.sections.append(("synctest", "\n\n".join(filter(None, notes))))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if notice := getattr(report, "synctest_notice", None):
            self._notices[report.nodeid] = notice

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for name, notice in self._notices.items():
            terminalreporter.write_line(f"synctest: the search of {name} {notice}")

    def _repeat(self, item: pytest.Item, run: Run) -> str:
        import shlex

        given = self._sources.variables | self._sources.flags
        if run.is_of_search:
            given |= {"seed": str(run.seed), "schedules": "1"}
        given.pop("trace", None)
        words = ["--synctest"] if self._config.getoption("synctest") else []
        for name, text in given.items():
            if options.KINDS[name] != "switch":
                words.append(f"{options.flag(name)}={text}")
        variables = {
            options.variable(name): text
            for name, text in given.items()
            if options.KINDS[name] == "switch"
        }
        if run.entropy:
            variables["SYNCTEST_ENTROPY"] = f"{run.entropy:#x}"
        if run.entropy is not None and "PYTHONHASHSEED" in os.environ:
            variables["PYTHONHASHSEED"] = os.environ["PYTHONHASHSEED"]
        prefix = "".join(f"{name}={shlex.quote(text)} " for name, text in variables.items())
        # `python -m` also puts the working directory on the path.
        as_module = getattr(sys.modules["__main__"], "__package__", None) == "pytest"
        file = os.path.relpath(item.path, self._config.invocation_params.dir)
        words.append(file + "".join(run.name.partition("::")[1:]))
        command = "python -m pytest" if as_module else "pytest"
        return f"To repeat this run:\n  {prefix}{command} {shlex.join(words)}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._library.synctest_end_session()
        self._leftovers.end_with_process(session, _SIGNAL)
