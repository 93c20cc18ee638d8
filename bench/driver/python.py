"""The tables for Python. They use the package, installed as a user would install it."""

import sys
from collections.abc import Sequence
from functools import partial

from .process import BENCH, TARGET, Program
from .programs import NO_JUMP_LIMIT, Builder, prepare
from .table import Table, difference, ratio
from .timing import Figure, Timer, Workload, attempt

VENV = TARGET / "python-venv"
PYTHON = VENV / "bin" / "python"
SLEEPER = BENCH / "peers" / "asyncio_sleep.py"

TESTS = """\
import os, pytest

pytestmark = [pytest.mark.synctest] if os.environ["MARKED"] == "yes" else []

@pytest.mark.parametrize("number", range(int(os.environ["OPS"])))
class TestEmpty:
    def test_sync(self, number): pass

    @pytest.mark.asyncio
    async def test_async(self, number): pass
"""


def _install(*packages: str) -> None:
    prepare(Program((sys.executable, "-m", "venv", VENV)), "missing: Python has no venv")
    for package in (str(BENCH.parent), *packages):
        step = Program((PYTHON, "-m", "pip", "install", "--quiet", package))
        prepare(step, f"missing: pip did not install {package}")


def _loop(factory: str, *packages: str, clock: str = "") -> Builder:
    def build() -> Program:
        _install(*packages)
        command = (VENV / "bin" / "synctest", "run", "--clock", clock, *NO_JUMP_LIMIT, "--")
        loop = (PYTHON, SLEEPER, factory)
        return Program((*command, *loop) if clock else loop)

    return build


def _pytest(*arguments: str, marked: bool = True) -> Builder:
    def build() -> Program:
        _install("pytest-asyncio")
        (VENV / "test_empty.py").write_text(TESTS)
        plugins = "synctest._plugin,pytest_asyncio.plugin"
        settings = (("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"), ("PYTEST_PLUGINS", plugins))
        command = (str(PYTHON), "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *arguments)
        return Program(command, (*settings, ("MARKED", "yes" if marked else "no")), VENV)

    return build


def asyncio(timer: Timer, words: Sequence[str]) -> None:
    table = Table("asyncio", "A sleep in asyncio (ns)", ["1 task", "/ marker"], words)
    sleep, stock = Workload("sleep", "asyncio"), "asyncio:new_event_loop"
    ours = _pytest(str(SLEEPER))
    builders = {
        "the marker, stock loop": ours,
        "`synctest run`, stock loop": _loop(stock, clock="ticking"),
        "`synctest run --clock exact`, stock loop": _loop(stock, clock="exact"),
        "asyncio's own code, with no clock and no I/O": _loop("__main__:Floor"),
        "async-solipsism": _loop("async_solipsism:EventLoop", "async-solipsism"),
        "looptime": _loop("looptime:new_event_loop", "looptime"),
    }
    for label in filter(table.wants, builders):
        cost = timer.cost(builders[label], sleep)
        table.row(label, cost, ratio(cost, timer.cost(ours, sleep)))


def marker(timer: Timer, words: Sequence[str]) -> None:
    table = Table("marker", "The pytest marker (µs)", ["marked", "plain", "added"], words)

    def each_test(builder: Builder) -> Figure:
        cost = timer.cost(builder, Workload("test", "test"))
        return cost if isinstance(cost, str) else cost / 1e3

    def whole_run(builder: Builder) -> Figure:
        return timer.best(lambda: builder().run({"OPS": 1})[0]) * 1e6

    rows = {
        "each empty test": (each_test, "test_sync"),
        "each empty async test": (each_test, "test_async"),
        "a whole run of one test": (whole_run, "test_sync"),
    }
    for label in filter(table.wants, rows):
        measure, test = rows[label]
        builders = (_pytest(f"test_empty.py::TestEmpty::{test}", marked=on) for on in (True, False))
        marked, plain = (attempt(partial(measure, builder)) for builder in builders)
        table.row(label, marked, plain, difference(marked, plain))
