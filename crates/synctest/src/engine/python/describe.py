"""Says where each thread and task stands. synctest runs this inside a program that has failed.

DESCRIPTION has four fields for each, with a NUL between them: see `Entry` in mod.rs. The
program may be any Python from 3.8 on, with no package installed.
"""

from __future__ import annotations

import sys

# This comes first, since an import lets other threads run.
CALLS = {}
for ident, innermost in sys._current_frames().items():
    CALLS[ident] = [(innermost, innermost.f_lineno)]
    while outer := CALLS[ident][-1][0].f_back:
        CALLS[ident].append((outer, outer.f_lineno))

import gc
import linecache
import os
from collections.abc import Iterator
from types import FrameType

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
THREADING = STANDARD_LIBRARY + "threading.py"
PLUMBING = ("threading", "selectors", "synctest")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if "/site-packages/" in file or "/dist-packages/" in file or module_of(frame) == "synctest":
        return False
    return not file.startswith((STANDARD_LIBRARY, "<frozen "))


def place(frame: FrameType, line: int) -> tuple[str, str]:
    """The function, and the file and line."""
    file = frame.f_code.co_filename.rpartition("/site-packages/")[2]
    for folder in (STANDARD_LIBRARY, FOLDER):
        file = file.removeprefix(folder)
    return frame.f_code.co_name.replace("\n", " "), f"{file}:{line}".replace("\n", " ")


def stack(calls: list[tuple[FrameType, int]]) -> str:
    """The calls from the most telling one outwards: the user's, or else a library's."""
    # What is outside pytest's innermost hook is the same in every test.
    modules = [module_of(frame) for frame, _ in calls]
    calls = calls[: modules.index("pluggy")] if "pluggy" in modules else calls
    starts = [index for index, (frame, _) in enumerate(calls) if is_users(frame)]
    starts += [index for index in range(len(calls)) if modules[index] not in PLUMBING]
    places = (place(*call) for call in calls[starts[0] if starts else 0 :])
    return "".join(f"{index}: {name}\nat {line}\n" for index, (name, line) in enumerate(places))


def wait_of(calls: list[tuple[FrameType, int]]) -> str:
    frame, line = calls[0]
    if frame.f_code.co_filename == THREADING:
        if frame.f_code.co_name in ("join", "_wait_for_tstate_lock"):
            return str(frame.f_locals["self"].ident)
        if frame.f_code.co_name == "wait":
            return "condition"
    text = linecache.getline(frame.f_code.co_filename, line).strip()
    return "lock" if text.startswith("with ") or ".acquire(" in text else ""


def threads() -> Iterator[tuple[str, str, str, str]]:
    known = getattr(sys.modules.get("threading"), "_active", {})
    for ident, calls in CALLS.items():
        # The thread that runs this may be one of the program's, in the middle of a call.
        calls = [call for call in calls if call[0].f_globals is not globals()]
        if calls:
            name = known[ident].name if ident in known else ""
            yield str(ident), name, wait_of(calls), stack(calls)


def awaits(awaited: object) -> list[tuple[FrameType, int]]:
    """The calls of a coroutine and of what it awaits, innermost first."""
    calls = []
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        calls.append((frame, frame.f_lineno))
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)
    return calls[::-1]


def tasks() -> Iterator[tuple[str, str, str, str]]:
    asyncio, trio = sys.modules.get("asyncio"), sys.modules.get("trio")
    # The backport of asyncio's runner uses the task class that is written in Python.
    kinds = (asyncio.Task, asyncio.tasks._PyTask) if asyncio else ()
    # No library lists the tasks of every loop, or those of another thread.
    for task in gc.get_objects() if asyncio or trio else ():
        if issubclass(type(task), kinds) and task.get_loop().is_running():
            name, calls = task.get_name(), awaits(task.get_coro())
        elif trio and type(task) is trio.lowlevel.Task:
            name, calls = task.name, awaits(task.coro)
        else:
            continue
        # trio's own two tasks are always there.
        own = [] if calls and module_of(calls[-1][0]) == "trio" else calls[-1:]
        shown = [call for call in calls if is_users(call[0])] or own
        if shown:
            yield "", name, "", "".join("at {1}, in {0}\n".format(*place(*call)) for call in shown)


try:
    FOLDER = os.getcwd() + os.sep
except OSError:
    FOLDER = "\0"
FIELDS = [field.replace("\0", " ") for entry in (*threads(), *tasks()) for field in entry]
DESCRIPTION = "\0".join(FIELDS).encode(errors="backslashreplace")
# The frames must not keep the program's objects alive.
CALLS.clear()
innermost = outer = None  # type: ignore[assignment]
