"""Hosts, latency, partitions and crashes, for code that uses ordinary sockets.

A `Host` is a machine with its own name, address, ports and calendar. Threads, processes and sockets
belong to the host on which they were made. The `link` between two hosts can delay and lose packets,
and a `partition` cuts it. All of that counts virtual time, and replays from the seed.

    app, db = Host("app"), Host("db")
    link(app, db).latency(0.025)
    with db:
        listener = socket.create_server(("0.0.0.0", 5432))
    with app:
        client = socket.create_connection(("db", 5432))
    assert synctest.elapsed() == 0.05

A host ends with the test or fixture that made it. A test's changes to links end with it too.
"""

from __future__ import annotations

import ctypes
import inspect
import ipaddress
import math
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, overload

from . import _engine, _values

__all__ = ["Host", "HostThread", "Link", "heal", "link", "partition"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LARGEST = 2**64 - 1
# Seconds. They pass only if some thread never blocks.
_LONGEST_SETTLING = 1


def _library(function: str) -> ctypes.CDLL:
    """A wider fixture may use the network too, although its clock is real."""
    library = _engine.find()
    if library is None or not library.synctest_is_in_bubble():
        raise _engine.outside(f"net.{function}")
    return library


def _check(function: str, error: bytes | None) -> None:
    if error:
        raise RuntimeError(f"synctest.net.{function}: {error.decode()}")


@dataclass(eq=False)
class _Visit:
    """A `with` block that has not ended."""

    host: Host
    came_from: int


class _Visits(threading.local):
    def __init__(self) -> None:
        self.open: list[_Visit] = []


_OF_THREAD = _Visits()
_OF_TASK: ContextVar[tuple[_Visit, ...]] = ContextVar("synctest.net", default=())


class Host:
    """A machine with its own name, address, ports and calendar.

    Its name resolves anywhere in the bubble, and its ports never collide with another test's.

    `with host:` puts the calling thread on it. The threads, processes and sockets that are made in
    the block stay there. A thread is on one host at a time, so while a task awaits in such a block,
    the loop's other tasks are on that host too. `spawn` gives a coroutine a loop of its own.
    """

    def __init__(self, name: str) -> None:
        """Adds a host, whose calendar starts as the caller's. The name must be new."""
        if not isinstance(name, str):
            raise TypeError(f"synctest.net.Host(): expected a name, and not {name!r}")
        made = _engine.FIXTURES_HOSTS
        self._library = _library("Host()") if made else _engine.active("net.Host()")
        self._name, self._host = name, _engine.Host(_engine.to_c(name))
        if reason := self._library.synctest_check_host_name(self._host):
            raise ValueError(f"synctest.net.Host(): invalid name {name!r}: {reason.decode()}")
        _check("Host()", self._library.synctest_add_host(self._host))
        if made:
            made[-1].append(self._host)

    def __repr__(self) -> str:
        return f"<Host {self._name!r} at {self.address()}>"

    def name(self) -> str:
        """The name that it was given."""
        return self._name

    def address(self) -> str:
        """Its address, such as `"127.64.0.1"`. The hosts of a run count up from that."""
        return str(ipaddress.IPv4Address(bytes(self._host.address)))

    def address_v6(self) -> str:
        """Its address for IPv6. Its name resolves to this for a look-up that asks only for IPv6."""
        return str(ipaddress.IPv6Address(bytes(self._host.address_v6)))

    def __enter__(self) -> Host:  # noqa: PYI034 (Python 3.10 has no `Self`)
        own = tuple(visit for visit in _OF_TASK.get() if visit in _OF_THREAD.open)
        for visit in _OF_THREAD.open:
            if visit not in own and visit.host is not self:
                raise RuntimeError(
                    f"synctest.net: cannot enter host {self._name!r}, since another task has this "
                    f"thread on {visit.host._name!r}: use spawn() to give each a loop of its own"
                )
        visit = _Visit(self, self._move_here("Host.enter()"))
        _OF_THREAD.open.append(visit)
        _OF_TASK.set((*own, visit))
        return self

    def __exit__(self, *_: object) -> None:
        # Tasks may leave in another order than they came.
        visits, own = _OF_THREAD.open, _OF_TASK.get()
        places = [place for place, visit in enumerate(visits) if visit.host is self]
        if not places:
            return  # The collector is closing another thread's coroutine.
        place = max(places, key=lambda place: (visits[place] in own, place))
        came_from = visits.pop(place).came_from
        if place < len(visits):
            visits[place].came_from = came_from
        else:
            self._library.synctest_leave_host(self._host, came_from)

    def _move_here(self, function: str) -> int:
        came_from = ctypes.c_uint16()
        _check(function, self._library.synctest_enter_host(self._host, came_from))
        return came_from.value

    def enter(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Calls a function on this host, on the calling thread, and gives its result."""
        with self:
            result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(
                "synctest.net.Host.enter(): a coroutine would run after the call has left the "
                "host: await it in a `with host:` block, or use spawn()"
            )
        return result

    @overload
    def spawn(
        self, function: Callable[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kw: _P.kwargs
    ) -> HostThread[_T]: ...

    @overload
    def spawn(
        self, function: Callable[_P, _T], /, *args: _P.args, **kw: _P.kwargs
    ) -> HostThread[_T]: ...

    def spawn(self, function: Callable[..., Any], /, *args: Any, **kw: Any) -> HostThread[Any]:
        """Calls a function on this host, on a new daemon thread that has the host's name.

        An async function gets an asyncio loop of its own there.
        """
        if not callable(function):
            raise TypeError(f"synctest.net.Host.spawn(): expected a function, and not {function!r}")
        thread: HostThread[Any] = HostThread(self._name, lambda: function(*args, **kw))
        came_from = self._move_here("Host.spawn()")
        try:
            thread.start()
        finally:
            self._library.synctest_leave_host(self._host, came_from)
        return thread

    def crash(self) -> None:
        """Cuts the host's power, once every thread has blocked or a second has passed.

        Its threads stop for good and run no `finally` block, its processes are killed, its file
        locks are released, and its sockets fall silent. A join of one of its threads never returns,
        and a lock in memory that one holds stays held.

        The next use of the host is a restart, which resets the connections that it had.
        """
        _check_hosts("Host.crash()", [self])
        # A thread that is at work may hold a lock of the whole interpreter, such as logging's.
        settled = threading.Thread(target=self._library.synctest_wait, daemon=True)
        settled.start()
        settled.join(_LONGEST_SETTLING)
        _check("Host.crash()", _engine.crash(self._library, self._host))


class HostThread(threading.Thread, Generic[_T]):
    """What `Host.spawn` gives. As in any thread, an exception goes to `threading.excepthook`."""

    def __init__(self, name: str, body: Callable[[], Any]) -> None:
        super().__init__(name=name, daemon=True)
        self._body = body
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            result = self._body()
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
            self._result: _T = result
        except BaseException as error:
            self._error = error
            raise

    @overload  # type: ignore[override]
    def join(self, timeout: None = None) -> _T: ...

    @overload
    def join(self, timeout: float) -> _T | None: ...

    def join(self, timeout: float | None = None) -> _T | None:
        """Gives the function's result, or raises its exception. After a timeout it gives `None`."""
        super().join(timeout)
        if self._error:
            raise self._error
        return getattr(self, "_result", None)


@dataclass(frozen=True)
class Link:
    """What `link` gives. Each method takes effect at once, for packets that have yet to leave."""

    _from: Host
    _to: Host
    _is_one_way: bool = False

    def one_way(self) -> Link:
        """Has the methods that follow affect only the way from the first host to the second."""
        return replace(self, _is_one_way=True)

    def _change(self, method: str, function: str, *value: float) -> Link:
        change = getattr(self._from._library, f"synctest_{function}")
        _check_hosts(f"Link.{method}()", (self._from, self._to))
        error = change(self._from._host, self._to._host, self._is_one_way, *value)
        _check(f"Link.{method}()", error)
        return self

    def latency(self, time: float | timedelta) -> Link:
        """Sets the time that a packet takes, one way. A connect takes twice that."""
        return self._change("latency", "set_latency", _span("latency", time))

    def jitter(self, time: float | timedelta) -> Link:
        """Adds up to `time` to each packet's latency, as the seed draws.

        Datagrams may then pass each other, and a stream stays in order.
        """
        return self._change("jitter", "set_jitter", _span("jitter", time))

    def loss(self, share: float) -> Link:
        """Sets the share of packets that are lost, from 0 to 1.

        A datagram is gone for good, and a stream is delayed until its packet has been sent again.
        """
        _expect("loss", share, 0, 1, "a share from 0 to 1, such as 0.05 for 5%")
        return self._change("loss", "set_loss", share)

    def bandwidth(self, bytes_per_second: float) -> Link:
        """Limits the data that the link carries each way. `math.inf` lifts the limit."""
        expected = "at least 1 byte a second, or use partition()"
        _expect("bandwidth", bytes_per_second, 1, math.inf, expected)
        rate = round(bytes_per_second) if bytes_per_second < _LARGEST else 0
        return self._change("bandwidth", "set_bandwidth", rate)

    def reset(self) -> Link:
        """Resets the link's open connections at both ends.

        After `one_way`, those are the ones that the first host has made to the second.
        """
        return self._change("reset", "reset_link")


def _expect(method: str, value: object, least: float, most: float, expected: str) -> None:
    is_number = isinstance(value, int | float)
    if not isinstance(value, int | float) or not least <= value <= most:
        error = ValueError if is_number else TypeError
        raise error(f"synctest.net: invalid {method}({value!r}): expected {expected}")


def _span(method: str, time: float | timedelta) -> int:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    expected = "seconds from 0 to 1e9, such as 0.05, or a timedelta"
    _expect(method, seconds, 0, 1e9, expected)
    return _values.nanoseconds(time)


def _check_hosts(function: str, hosts: Iterable[Host]) -> None:
    for host in hosts:
        if not isinstance(host, Host):
            raise TypeError(f"synctest.net.{function}: expected a Host, and not {host!r}")
        _check(function, host._library.synctest_check_host(host._host))


def link(a: Host, b: Host) -> Link:
    """The link between two hosts, in both directions.

    At first it has the test's `latency`, and nothing else is wrong with it.
    """
    _check_hosts("link()", (a, b))
    return Link(a, b)


def partition(one: Host | Iterable[Host], other: Host | Iterable[Host]) -> None:
    """Cuts the links between each host of one side and each of the other, until `heal`.

    Datagrams are dropped. Streams and handshakes are held, and arrive one latency after the heal
    unless their connection has timed out. Partitions add up.
    """
    left, right = ([side] if isinstance(side, Host | str) else list(side) for side in (one, other))
    _check_hosts("partition()", left + right)
    for host in filter(set(right).__contains__, left):
        raise ValueError(f"synctest.net.partition(): host {host._name!r} is on both sides")
    numbers = [host._host.number for host in left + right]
    array = (ctypes.c_uint16 * len(numbers))(*numbers)
    library = _library("partition()")
    _check("partition()", library.synctest_partition(array, len(numbers), len(left)))


def heal() -> None:
    """Ends every `partition`. Links keep their other settings."""
    _check("heal()", _library("heal()").synctest_heal())
