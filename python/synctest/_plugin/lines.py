"""Lets a seed switch threads before each line of Python, as the interpreter itself might."""

from __future__ import annotations

import os
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Their lines differ with pytest's flags, and a schedule must not.
_TOOLS = ("_pytest", "pluggy", "pytest_", "synctest", "coverage", "execnet", "xdist")


def _is_searched(frame: FrameType) -> bool:
    """The standard library is trusted. Its caches would also change a schedule from run to run."""
    file = frame.f_code.co_filename
    if "/site-packages/" in file or "/dist-packages/" in file:
        return not str(frame.f_globals.get("__name__")).startswith(_TOOLS)
    is_own = str(frame.f_globals.get("__name__")).partition(".")[0] == "synctest"
    return not is_own and not file.startswith((_STANDARD_LIBRARY, "<frozen "))


def _place(code: CodeType, line: int) -> int:
    """A seed favours places that it has seldom visited. The file's path may differ by machine."""
    return zlib.crc32(code.co_name.encode(errors="replace"), line) & 0xFFFF


if sys.version_info >= (3, 12):

    def offer_switches(undo: ExitStack, offer: Callable[[int], None]) -> None:
        monitoring, line = sys.monitoring, sys.monitoring.events.LINE

        def on_line(code: CodeType, number: int) -> object:
            if not _is_searched(sys._getframe(1)):
                return monitoring.DISABLE
            offer(_place(code, number))
            return None

        # The other ids are meant for debuggers, coverage, profilers and optimisers.
        tool = 3 if monitoring.get_tool(3) is None else 4
        monitoring.use_tool_id(tool, "synctest")
        undo.callback(monitoring.free_tool_id, tool)
        monitoring.register_callback(tool, line, on_line)
        undo.callback(monitoring.register_callback, tool, line, None)
        monitoring.set_events(tool, line)
        undo.callback(monitoring.set_events, tool, 0)

else:

    def offer_switches(undo: ExitStack, offer: Callable[[int], None]) -> None:
        is_on = True

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            return on_line if is_on and _is_searched(frame) else None

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            if is_on and event == "line":
                offer(_place(frame.f_code, frame.f_lineno))
            return on_line

        def stop() -> None:
            # A leftover thread keeps its trace function.
            nonlocal is_on
            is_on = False

        undo.callback(stop)
        undo.callback(threading.settrace, threading.gettrace())
        undo.callback(sys.settrace, sys.gettrace())
        threading.settrace(on_call)
        sys.settrace(on_call)
