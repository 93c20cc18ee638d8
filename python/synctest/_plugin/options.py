"""A test's options, from flags, variables, its markers and the configuration file."""

from __future__ import annotations

import os
import re
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest

from .. import _values

# The build writes that file from the engine's own list, and the engine checks every value.
KINDS: dict[str, str] = dict(
    line.split() for line in (Path(__file__).parents[1] / "options.txt").read_text().splitlines()
)

UNEDITED = {"clock": "ticking", "start": "now"}
"""The defaults of a test with no marker, which was written for the real world."""

_EXAMPLES = {"number": "N", "duration": "DURATION", "time": "TIME"}
# A number with no unit counts seconds, as it does in the marker.
_SECONDS = re.compile(r"\d*\.?\d+(\.\.\d*\.?\d+)?")


def flag(name: str) -> str:
    return "--synctest-" + name.replace("_", "-")


def variable(name: str) -> str:
    return "SYNCTEST_" + name.upper()


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("synctest", "virtual time")
    every = "Run every test on virtual time, and not only those with the synctest marker"
    group.addoption("--synctest", action="store_true", help=every)
    parser.addini("synctest", every, type="bool", default=False)
    for name, kind in KINDS.items():
        text = f"Set the option {name} of each test on virtual time"
        if kind == "switch":
            group.addoption(flag(name), action="store_const", const="true", help=text)
        else:
            group.addoption(flag(name), metavar=_EXAMPLES.get(kind, "VALUE"), help=text)
        parser.addini(f"synctest_{name}", f"The default of the option {name}", default=None)


def covers_all(config: pytest.Config) -> bool:
    try:
        return bool(config.getoption("synctest") or config.getini("synctest"))
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"synctest: invalid setting `synctest`: {error}") from None


def check_table(config: pytest.Config) -> None:
    """Refuses a table that looks right, and that pytest would ignore."""
    file = config.rootpath / "pyproject.toml"
    if os.path.isfile(file) and re.search(
        rb"^\s*\[tool\.synctest\]", file.read_bytes(), re.MULTILINE
    ):
        raise pytest.UsageError(
            f"synctest: [tool.synctest] in {file} is not read: put options among pytest's own, as "
            'in synctest_time_limit = "1h" under [tool.pytest.ini_options]'
        )


def is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker("synctest") is not None


def _setting(config: pytest.Config, name: str) -> object:
    """From version 9 on, pytest keeps TOML's types, and `getini` would allow only one of them."""
    written: Any = getattr(config, "_inicfg", {}).get(name)
    return written.value if hasattr(written, "value") else config.getini(name)


def _duration(nanoseconds: int) -> str:
    units = ((_values.SECOND, "s"), (1_000_000, "ms"), (1, "ns"))
    return next(f"{nanoseconds // size}{unit}" for size, unit in units if nanoseconds % size == 0)


def _text(name: str, value: object) -> str:
    """A value as the engine reads it. One that makes no sense is left for the engine to refuse."""
    kind = KINDS.get(name)
    if isinstance(value, bool):
        return str(value).lower()
    if kind == "duration" and isinstance(value, str) and _SECONDS.fullmatch(value):
        value = tuple(map(float, value.split("..")))
    try:
        if kind == "duration" and isinstance(value, int | float | timedelta):
            nanoseconds = _values.nanoseconds(value)
            return _duration(nanoseconds) if nanoseconds >= 0 else str(value)
        if kind == "time" and isinstance(value, int | float | datetime):
            return _values.moment(value).isoformat()
    except (OverflowError, ValueError, OSError):
        return str(value)
    if kind == "duration" and isinstance(value, tuple | list):
        return "..".join(_text(name, end) for end in value)
    return value.isoformat() if isinstance(value, date) else str(value)


class Sources:
    """The options that the whole run gives. Each is text, by its name."""

    def __init__(self, config: pytest.Config) -> None:
        settings = {name: _setting(config, f"synctest_{name}") for name in KINDS}
        flags = {name: config.getoption(f"synctest_{name}") for name in KINDS}
        variables = {name: os.environ.get(variable(name)) for name in KINDS}
        self.settings = {
            name: _text(name, value) for name, value in settings.items() if value not in (None, "")
        }
        self.variables = {name: _text(name, text) for name, text in variables.items() if text}
        self.flags = {name: _text(name, text) for name, text in flags.items() if text is not None}
        self.covers_all = covers_all(config)
        self._folder = config.invocation_params.dir

    def of(self, item: pytest.Item) -> dict[str, str] | None:
        """The options of a test, or `None` if it stays real."""
        marks = list(item.iter_markers("synctest"))
        if not marks and not self.covers_all:
            return None
        options = {**({} if marks else UNEDITED), **self.settings}
        for mark in reversed(marks):
            given = {name: value for name, value in mark.kwargs.items() if value is not None}
            options |= {name: _text(name, value) for name, value in given.items()}
        options |= self.variables | self.flags
        if "trace" in options:
            options["trace"] = str(self._folder / options["trace"])
        return options
