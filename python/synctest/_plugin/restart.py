"""Starts pytest again, with the engine loaded, once it is known that a test needs it."""

from __future__ import annotations

import atexit
import io
import os
import sys
import traceback
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import pytest

from .. import _engine
from . import options

# Tells the second run that the first has printed the header.
_HAS_PRINTED = "SYNCTEST_PYTEST_HAS_PRINTED"
_IS_SEQUEL = os.environ.pop(_HAS_PRINTED, None) is not None
# No conftest.py has changed it yet.
_ENVIRONMENT = dict(os.environ)

# With one of these options, pytest runs no test.
_QUERIES = (
    "collectonly",
    "help",
    "version",
    "markers",
    "cacheshow",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
)


@cache
def _command() -> str:
    """The `synctest` that was installed with this package, whatever is on PATH."""
    from importlib.metadata import files
    from pathlib import Path

    names = ("synctest", "synctest.exe")
    recorded = [Path(file.locate()) for file in files("synctest") or () if file.name in names]
    # `pip install --target` moves the command, and does not record that.
    for path in (*recorded, Path(__file__).parents[2] / "bin" / "synctest"):
        if path.is_file():
            return os.path.normpath(path)
    raise pytest.UsageError("synctest: the package has lost its command: install it again")


@cache
def _obstacle() -> str | None:
    """Why this interpreter cannot have a bubble."""
    import subprocess

    check = [_command(), "host", "--check", "--", sys.executable]
    result = subprocess.run(check, input="", capture_output=True, text=True, check=False)
    return result.stderr.strip() if result.returncode else None


def _mute(config: pytest.Config, stack: ExitStack) -> None:
    """Drops what pytest writes to the terminal, until the stack is closed."""
    if config.pluginmanager.has_plugin("terminalreporter"):
        writer = config.get_terminal_writer()
        stack.callback(setattr, writer, "_file", writer._file)
        writer._file = io.StringIO()


class Starter:
    """Watches a run that has no bubble. It ends the session before any test if one is needed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.is_due = False

    def _runs_tests(self) -> bool:
        return not any(self._config.getoption(query, None) for query in _QUERIES)

    def is_needed_at_once(self) -> bool:
        config = self._config
        is_worker = hasattr(config, "workerinput")
        return (
            not is_worker and self._runs_tests() and options.covers_all(config) and not _obstacle()
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config = self._config
        marked = list(filter(options.is_marked, session.items))
        is_stopped = session.testsfailed and not config.getoption("continue_on_collection_errors")
        if (marked or options.covers_all(config)) and self._runs_tests():
            workerinput = getattr(config, "workerinput", None)
            if obstacle := _obstacle():
                self._do_without(marked, obstacle)
            elif workerinput is None:
                if not is_stopped:
                    self._end_session()
            elif workerinput.get("synctest"):
                self._do_without(marked, "synctest: only xdist's local workers can have a bubble")
            else:
                config.workeroutput["synctest"] = True  # type: ignore[attr-defined]
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        """A worker stops only now, when every other one has finished collecting too."""
        if getattr(self._config, "workeroutput", {}).get("synctest"):
            pytest.exit("synctest starts the workers again")

    def _do_without(self, marked: Sequence[pytest.Item], reason: str) -> None:
        for item in marked:
            item.add_marker(pytest.mark.skip(reason=reason))
        if options.covers_all(self._config):
            reporter = self._config.pluginmanager.get_plugin("terminalreporter")
            if reporter:
                reporter.write_line(f"{reason}, so tests with no marker run on real time")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist only the workers collect, so one of them has to ask."""
        if getattr(node, "workeroutput", {}).get("synctest") and not self.is_due:
            self._end_session()

    def _end_session(self) -> NoReturn:
        """Every plugin gets to clean up what it has started."""
        manager = self._config.pluginmanager
        # They would record that the tests have been seen.
        for name in filter(manager.has_plugin, ("lfplugin", "nfplugin")):
            manager.unregister(name=name)
        if manager.has_plugin("terminalreporter"):
            self._config.get_terminal_writer().flush()
        _mute(self._config, ExitStack())
        self.is_due = True
        pytest.exit("synctest starts pytest again")

    def start_again(self) -> int:
        """Replaces this process if pytest is all that it runs. Otherwise it waits for a child."""
        environment = _ENVIRONMENT | ({_HAS_PRINTED: "1"} if self.is_due else {})
        # With a number, the command that repeats a test can give its sets the same order.
        if environment.get("PYTHONHASHSEED", "") in ("", "random"):
            environment["PYTHONHASHSEED"] = str(int.from_bytes(os.urandom(4), "big"))
        host = [_command(), "host", "--", sys.executable]
        folder = self._config.invocation_params.dir
        callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())]
        is_whole_program = "console_main" in callers or "_console_main" in callers
        if is_whole_program:
            atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        if is_whole_program:
            os.chdir(folder)
            os.execve(host[0], [*host, *sys.orig_argv[1:]], environment)

        import subprocess

        script = f"import sys; sys.path[:] = {sys.path!r}; import pytest; sys.exit(pytest.main())"
        words = [*host, "-c", script, *self._plugin_flags(), *self._config.invocation_params.args]
        environment = {**os.environ, **{n: environment[n] for n in environment.keys() - os.environ}}
        return subprocess.call(words, cwd=folder, env=environment)

    def _plugin_flags(self) -> list[str]:
        """The plugins that were given to `pytest.main`, for another process."""
        flags = []
        for plugin in self._config.invocation_params.plugins or ():
            if not isinstance(plugin, str | ModuleType):
                raise pytest.UsageError(
                    f"synctest: the plugin {plugin!r} cannot follow pytest into a bubble: start "
                    "the program that calls pytest.main() with `synctest host -- python ...`"
                )
            flags += ["-p", plugin if isinstance(plugin, str) else plugin.__name__]
        return flags


class Sequel:
    """Makes the second run look like the rest of the first, and gives xdist's workers a bubble."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._silence = ExitStack()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None]:
        global _IS_SEQUEL
        if _IS_SEQUEL:
            _IS_SEQUEL = False
            _mute(self._config, self._silence)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._silence.close()

    pytest_runtest_protocol = pytest_sessionfinish = pytest_runtest_logstart
    pytest_internalerror = pytest_enter_pdb = pytest_runtest_logstart

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        import shlex

        # Under `synctest run`, the workers are in its bubble already.
        for spec in () if _engine.is_active() else specs:
            if spec.popen:
                python = spec.python or shlex.quote(sys.executable)
                spec.python = f"{shlex.quote(_command())} host -- {python}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["synctest"] = True
