import sys
import textwrap

import pytest

pytest_plugins = ["pytester"]

IMPORTS = "import asyncio, os, subprocess, sys, threading, time, unittest, pytest, synctest\n"


@pytest.fixture
def write(pytester, monkeypatch):
    """Writes test_it.py. Its first line has the imports, so the source starts at line 2."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "synctest._plugin")
    # With CI or BUILD_NUMBER set, pytest prints each failure a second time, in its summary.
    for variable in (
        "CI",
        "BUILD_NUMBER",
        "RUST_BACKTRACE",
        "PYTHONHASHSEED",
        "PYTEST_XDIST_WORKER",
    ):
        monkeypatch.delenv(variable, raising=False)

    def write(source):
        text = IMPORTS + textwrap.dedent(source).lstrip("\n")
        (pytester.path / "test_it.py").write_text(text)

    return write


@pytest.fixture
def run(pytester, write):
    """Runs pytest on a source, with no other plugin than those that the flags name."""

    def run(source, *flags):
        if source:
            write(source)
        return pytester.runpytest_subprocess(*flags, timeout=300)

    return run


@pytest.fixture
def repeat(pytester):
    """Runs the command that the last report of a result gives."""

    def repeat(result):
        command = result.stdout.str().split("To repeat this run:\n")[-1].splitlines()[0]
        command = command.replace("python -m", f"{sys.executable} -m")
        return pytester.run("sh", "-c", command, timeout=300)

    return repeat
