"""The engine's C interface, which `synctest run` and `synctest host` load into the interpreter.

`crates/synctest/src/entry/python` is its other half, and says what each function does.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
from collections.abc import Mapping
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
)
from functools import cache, partial
from typing import Any, cast


class Plan(ctypes.Structure):
    """What the plugin needs to know of a test's options."""

    _fields_ = (
        ("seed", c_uint64),
        ("schedules", c_uint64),
        ("jobs", c_uint64),
        ("is_exact", c_bool),
    )


class Host(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("bubble", c_uint64),
        ("number", c_uint16),
        ("address", c_uint8 * 4),
        ("address_v6", c_uint8 * 16),
    )


FIXTURES_HOSTS: list[list[Host]] = []
"""For each wider fixture that is being set up, the hosts that it has made."""

_LIST = POINTER(c_char_p)
_HOST = POINTER(Host)
_LINK = (_HOST, _HOST, c_bool)
# The result of each function, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "is_active": (c_bool,),
    "is_in_bubble": (c_bool,),
    "elapsed": (c_uint64,),
    "wait": (None,),
    "step": (c_bool, POINTER(c_uint64)),
    "set_system_time": (None, c_int64, c_uint32),
    "offer_switch": (None, c_uint16),
    "name_thread": (None, c_char_p),
    "real_time": (c_uint64, c_int),
    "set_alarm": (c_char_p, c_int64),
    "may_begin": (c_bool,),
    "begin_session": (None, c_int, c_int),
    "end_session": (None,),
    "fork_obstacle": (c_char_p,),
    "prepare_fork": (None,),
    "resume_in_fork": (None,),
    "has_chosen": (c_bool,),
    "plan": (c_char_p, _LIST, POINTER(Plan)),
    "start_children_for": (None, _LIST),
    "begin": (c_char_p, c_char_p, _LIST, POINTER(c_uint64)),
    "failure": (c_char_p,),
    "replay_warning": (c_char_p,),
    "end": (c_char_p,),
    "check_host_name": (c_char_p, _HOST),
    "add_host": (c_char_p, _HOST),
    "end_host": (None, _HOST),
    "check_host": (c_char_p, _HOST),
    "enter_host": (c_char_p, _HOST, POINTER(c_uint16)),
    "leave_host": (None, _HOST, c_uint16),
    "set_latency": (c_char_p, *_LINK, c_uint64),
    "set_jitter": (c_char_p, *_LINK, c_uint64),
    "set_loss": (c_char_p, *_LINK, c_double),
    "set_bandwidth": (c_char_p, *_LINK, c_uint64),
    "reset_link": (c_char_p, *_LINK),
    "partition": (c_char_p, POINTER(c_uint16), c_size_t, c_size_t),
    "heal": (c_char_p,),
}


@cache
def find() -> ctypes.CDLL | None:
    """The interface, if this process has it. Each call gives up the GIL, so that it may block."""
    process = ctypes.CDLL(None) if sys.platform == "linux" else None
    if process is None or not hasattr(process, "synctest_version"):
        return None
    process.synctest_version.restype = c_char_p
    _check_version(process.synctest_version().decode())
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(process, f"synctest_{name}")
        function.restype, function.argtypes = result, arguments
    return process


def crash(library: ctypes.CDLL, host: Host) -> bytes | None:
    """Keeps the GIL meanwhile, since a thread that stopped with it would stop all the others.

    A thread may stop just after it has asked for the GIL, and the caller then waits until another
    has taken it. So a new one stands in line. No bytecode may run between its start and the crash.
    """
    crash_host = ctypes.PYFUNCTYPE(c_char_p, _HOST)(("synctest_crash_host", library))
    steps = [partial(_thread.start_new_thread, int, ()), partial(crash_host, host)]
    results: list[Any] = list(map(partial.__call__, steps))
    return cast("bytes | None", results[1])


def _check_version(loaded: str) -> None:
    from importlib.metadata import version

    if loaded != version("synctest"):
        raise RuntimeError(
            f"the synctest command is version {loaded} and the Python package is "
            f"{version('synctest')}: use the command that came with the package"
        )


def is_in_bubble() -> bool:
    """Whether the calling thread is in a bubble, even one that stands by between tests."""
    library = find()
    return library is not None and bool(library.synctest_is_in_bubble())


def is_active() -> bool:
    library = find()
    return library is not None and bool(library.synctest_is_active())


def active(function: str) -> ctypes.CDLL:
    """The interface, for a function that only has a meaning on virtual time."""
    library = find()
    if library is None or not library.synctest_is_active():
        raise outside(function)
    return library


def outside(function: str) -> RuntimeError:
    return RuntimeError(
        f"synctest.{function} was called outside a bubble: put @pytest.mark.synctest on the test, "
        "or start the program with `synctest run`"
    )


def is_in_trio_task() -> bool:
    try:
        sys.modules["trio"].lowlevel.current_task()
    except (KeyError, RuntimeError):
        return False
    return True


def to_c(text: str) -> bytes:
    return os.fsencode(text.replace("\0", "\\0"))


def from_c(text: bytes | None) -> str | None:
    return None if text is None else text.decode()


def option_list(options: Mapping[str, str]) -> ctypes.Array[c_char_p]:
    words = [to_c(word) for pair in options.items() for word in pair]
    return (c_char_p * (len(words) + 1))(*words, None)
