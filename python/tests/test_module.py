"""The module's functions and the marker's options, in tests of this very run."""

import logging
import os
import random
import signal
import socket
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone

import pytest

import synctest

YEAR_2000 = 946_684_800


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    return thread


@pytest.mark.synctest
@pytest.mark.parametrize("days", [1, 400, 2])
def test_each_test_starts_afresh(days):
    assert (synctest.is_active(), synctest.elapsed(), time.time()) == (True, 0, YEAR_2000)
    assert time.monotonic() % 1 == 0
    synctest.sleep(timedelta(days=days))
    assert synctest.elapsed() == time.time() - YEAR_2000 == days * 86400


def test_an_unmarked_test_is_real(tmp_path):
    assert not synctest.is_active()
    with pytest.raises(RuntimeError, match=r"synctest.elapsed\(\) was called outside a bubble"):
        synctest.elapsed()
    began = time.time()
    os.system(f"touch {tmp_path}/file")
    written = (tmp_path / "file").stat().st_mtime
    time.sleep(0.05)
    assert began - 1 < written == (tmp_path / "file").stat().st_mtime < time.time()


@pytest.mark.synctest
def test_step_visits_each_deadline():
    woken = []

    def back_off():
        for delay in (0.1, 2, 4):
            time.sleep(delay)
            woken.append(synctest.elapsed())

    in_thread(back_off)
    assert (synctest.step(), woken) == (0.1, [0.1])
    assert list(iter(synctest.step, None)) == [2.1, 6.1]
    assert (synctest.elapsed(), woken) == (6.1, [0.1, 2.1, 6.1])


@pytest.mark.synctest
def test_wait_lets_threads_run_and_takes_no_time():
    go = threading.Event()
    worker = in_thread(go.wait, 60)
    synctest.wait()
    assert worker.is_alive()
    go.set()
    synctest.wait()
    assert (worker.is_alive(), synctest.elapsed()) == (False, 0)


@pytest.mark.synctest
@pytest.mark.parametrize("when", [1e9 + 0.25, -1.5, datetime(2038, 1, 19, 3, 14, 8, 500_000)])
def test_set_system_time(when):
    began = time.monotonic()
    synctest.set_system_time(when)
    assert when == (datetime.now() if isinstance(when, datetime) else time.time())
    assert (time.monotonic(), synctest.elapsed()) == (began, 0)


def starting_at(start):
    return pytest.param(start, marks=pytest.mark.synctest(start=start))


@pytest.mark.parametrize(
    "start",
    [
        starting_at("2030-01-01"),
        starting_at(date(2030, 1, 1)),
        starting_at(datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))),
        starting_at(1_893_456_000),
    ],
)
def test_forms_of_start(start):
    assert time.time() == 1_893_456_000


@pytest.mark.synctest(start="2030-01-01", clock="ticking")
class TestMarkersAddUp:
    @pytest.mark.synctest(clock="exact", time_limit=timedelta(hours=1))
    def test_the_closest_wins(self):
        assert time.time() == time.time() == 1_893_456_000

    def test_the_class_has_its_own(self):
        assert time.monotonic() < time.monotonic()


@pytest.mark.synctest
class TestUnittest(unittest.TestCase):
    def setUp(self):
        time.sleep(10)

    def test_set_up_is_in_the_bubble(self):
        self.assertEqual(synctest.elapsed(), 10)


@pytest.fixture(scope="module")
def shared():
    assert not synctest.is_active()
    # On some systems, Python gives the kernel this timeout as a time on the calendar.
    never = threading.Event()
    waiter = in_thread(never.wait, 20 * 365 * 86400)
    with ThreadPoolExecutor(1) as pool:
        yield pool, [pool.submit(str, "made").result()], waiter
    never.set()
    assert not synctest.is_active()


@pytest.fixture
def slow(shared):
    time.sleep(60)
    yield
    time.sleep(60)
    assert synctest.elapsed() == 120


@pytest.mark.synctest(start="2100-01-01")
def test_own_fixtures_are_virtual_and_wider_ones_answer(slow, shared):
    pool, log, _ = shared
    assert pool.submit(synctest.elapsed).result(timeout=1) == 60
    log.append("changed")


def test_a_wider_fixture_keeps_its_changes_and_its_timeouts(shared):
    _, log, waiter = shared
    assert log == ["made", "changed"]
    assert waiter.is_alive()


@pytest.mark.synctest
def test_capture_and_signals(capfd, caplog):
    earlier = signal.signal(signal.SIGALRM, lambda *_: print("rang at", synctest.elapsed()))
    signal.alarm(30)
    time.sleep(60)
    signal.signal(signal.SIGALRM, earlier)
    assert capfd.readouterr().out == "rang at 30.0\n"
    logging.getLogger(__name__).warning("late")
    assert caplog.records[0].created == YEAR_2000 + 60


@pytest.mark.synctest
def test_a_socket_times_out():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), timeout=60) as client,
        pytest.raises(TimeoutError),
    ):
        client.recv(1)
    assert synctest.elapsed() == 60


DRAWS = []


@pytest.mark.synctest
@pytest.mark.parametrize("turn", range(3))
def test_entropy_is_fresh(turn):
    draw = (random.random(), os.urandom(8))
    assert all(draw[0] != number and draw[1] != text for number, text in DRAWS)
    DRAWS.append(draw)
