"""Runs one program under a time limit."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
TARGET = BENCH / "target"


class NoFigure(Exception):
    """Why a cell has no figure. The first line goes into the table, the rest to stderr."""


@dataclass(frozen=True)
class Program:
    """A command line, with settings for its environment."""

    arguments: tuple[str | Path, ...]
    settings: tuple[tuple[str, str], ...] = field(default=())
    folder: Path = BENCH

    def run(self, settings: Mapping[str, object] = {}, limit: float = 900) -> tuple[float, str]:
        """Returns the real seconds that it took, and its output."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SYNCTEST_")}
        given = {name: str(value) for name, value in [*self.settings, *settings.items()]}
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                self.arguments,
                cwd=self.folder,
                env=inherited | given,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise NoFigure(f"missing: no `{Path(self.arguments[0]).name}`") from None
        with child:
            try:
                output, errors = child.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                raise NoFigure(f"over {limit:g} s\n{self} {given}") from None
            finally:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
        seconds = time.perf_counter() - start
        if child.returncode != 0:
            raise NoFigure(f"failed\n{self} {given}\n{output[-1500:]}{errors[-1500:]}")
        return seconds, output

    def __str__(self) -> str:
        return " ".join(map(str, self.arguments))
