"""The pytest plugin.

The engine must be loaded before the interpreter starts. So a run that turns out to have a test for
a bubble starts again under `synctest host` (`restart`). All its tests then share one bubble, whose
clock is real except in those tests (`runner`).
"""

from __future__ import annotations

from collections.abc import Generator

import pytest

from .. import _engine
from . import options, restart

if _engine.find() is not None:
    from .runner import Runner


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if _engine.is_in_bubble():
        return (yield)
    starter = restart.Starter(config)
    config.pluginmanager.register(starter, "synctest-starter")
    status = yield
    return starter.start_again() if starter.is_due else status


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_start_at_once(config: pytest.Config) -> int | None:
    """With `--synctest` there is no need to collect first."""
    starter: restart.Starter | None = config.pluginmanager.get_plugin("synctest-starter")
    return starter.start_again() if starter and starter.is_needed_at_once() else None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"synctest({', '.join(options.KINDS)}): run the test on virtual time",
    )
    options.check_table(config)
    library = _engine.find()
    if library is not None and library.synctest_may_begin():
        config.pluginmanager.register(Runner(config, library), "synctest-runner")
        config.pluginmanager.register(restart.Sequel(config), "synctest-sequel")
