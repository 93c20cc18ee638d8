"""Hosts, links and the option `latency`."""

import asyncio
import math
import socket
import subprocess
import sys
import time
from datetime import timedelta

import pytest

import synctest
from synctest import net

marked = pytest.mark.synctest


def echo(listener):
    with listener:
        while True:
            with listener.accept()[0] as client:
                while data := client.recv(65536):
                    client.sendall(data)


def start_echo(host):
    return host.spawn(echo, host.enter(socket.create_server, ("0.0.0.0", 7)))


def round_trip(client):
    began = synctest.elapsed()
    client.sendall(b"?")
    assert client.recv(1) == b"?"
    return round(synctest.elapsed() - began, 9)


def own_host():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("a", 9))
        return probe.getsockname()[0]


@marked
@pytest.mark.parametrize("turn", range(2))
def test_latency_partition_and_heal(turn):
    app, db = net.Host("app"), net.Host("db")
    net.link(app, db).latency(timedelta(milliseconds=25))
    start_echo(db)
    with app.enter(socket.create_connection, ("db", 7), timeout=30) as client:
        assert (synctest.elapsed(), client.getpeername()) == (0.05, (db.address(), 7))
        assert (db.name(), socket.gethostbyname("db")) == ("db", db.address())
        net.link(app, db).one_way().latency(1)
        assert round_trip(client) == 1.025
        net.partition([app], [db])
        with pytest.raises(TimeoutError):
            round_trip(client)
        net.heal()
        assert client.recv(1) == b"?"
        assert synctest.elapsed() == 32.1


@marked
def test_bandwidth_loss_jitter_and_reset():
    a, b = net.Host("a"), net.Host("b")
    with (
        b.enter(socket.create_server, ("0.0.0.0", 1)) as listener,
        a.enter(socket.create_connection, ("b", 1)) as client,
        listener.accept()[0] as server,
    ):
        for rate in (1000, math.inf):
            net.link(a, b).bandwidth(rate)
            client.sendall(bytes(5000))
            assert len(server.recv(5000, socket.MSG_WAITALL)) == 5000
            assert synctest.elapsed() == 5
        net.link(a, b).jitter(1)
        client.sendall(b"?")
        assert server.recv(1) and 5 < synctest.elapsed() <= 6
        net.link(a, b).loss(1)
        client.sendall(b"?")
        server.settimeout(10)
        with pytest.raises(TimeoutError):
            server.recv(1)
        net.link(a, b).loss(0).reset()
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize(
    ("least", "most"),
    [
        pytest.param(0.1, 0.1, marks=marked(latency="50ms")),
        pytest.param(0.1, 0.1, marks=marked(latency=0.05)),
        pytest.param(0.02, 0.16, marks=marked(latency="10ms..80ms")),
        pytest.param(0.02, 0.16, marks=marked(latency=(0.01, timedelta(milliseconds=80)))),
        pytest.param(0, 0, marks=marked),
    ],
)
def test_the_option(least, most):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname()).close()
    assert least <= synctest.elapsed() <= most


@marked
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_spawn_gives_results_and_errors():
    a = net.Host("a")

    async def later(delay):
        await asyncio.sleep(delay)
        return own_host()

    thread = a.spawn(later, delay=5)
    assert (thread.name, thread.join(1), thread.join()) == ("a", None, a.address())
    with pytest.raises(ZeroDivisionError):
        a.spawn(lambda: 1 / 0).join()
    a.enter(synctest.set_system_time, 0)
    child = [sys.executable, "-S", "-c", "import time; print(time.time())"]
    assert float(a.enter(subprocess.check_output, child)) == 0 != time.time()


@pytest.mark.parametrize("seed", [pytest.param(n, marks=marked(seed=n)) for n in range(8)])
def test_a_crash_stops_threads_that_wanted_the_interpreter(seed):
    app, db = net.Host("app"), net.Host("db")
    log = []

    def tick():
        try:
            while True:
                synctest.sleep(1)
                log.append(synctest.elapsed())
        finally:
            log.append("finally")

    for _ in range(3):
        db.spawn(tick)
    start_echo(db)
    with app.enter(socket.create_connection, ("db", 7), timeout=30) as client:
        time.sleep(2)
        db.crash()
        before = list(log)
        with pytest.raises(TimeoutError):
            round_trip(client)
        assert log == before and log[:3] == [1, 1, 1]
        db.enter(int)
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize(
    "clock", [pytest.param(c, marks=marked(clock=c)) for c in ("ticking", "real")]
)
def test_a_crash_stops_threads_that_never_block(clock):
    db, laps = net.Host("db"), []

    def poll():
        while True:
            laps[:] = [time.monotonic()]

    for _ in range(2):
        db.spawn(poll)
    db.crash()
    before = list(laps)
    time.sleep(0.02)
    assert laps == before != []


@marked
@pytest.mark.asyncio
async def test_tasks_share_their_threads_host():
    a, b = net.Host("a"), net.Host("b")

    async def visit(host, delay):
        with host:
            await asyncio.sleep(delay)
            return own_host()

    assert await asyncio.gather(visit(a, 1), visit(a, 2)) == [a.address()] * 2
    assert own_host() == "127.0.0.1"
    with a:
        assert await asyncio.create_task(visit(b, 1)) == b.address()
        assert own_host() == a.address()
    first, second = await asyncio.gather(visit(a, 1), visit(b, 2), return_exceptions=True)
    assert first == a.address() and "another task has this thread on 'a'" in str(second)
    with pytest.raises(TypeError, match="use spawn"):
        a.enter(visit, a, 1)


@pytest.fixture(scope="class")
def cluster():
    app, db = net.Host("app"), net.Host("db")
    net.link(app, db).one_way().latency(1)
    start_echo(db)
    return app, db


@marked
class TestAWiderFixturesHosts:
    @pytest.mark.parametrize(
        ("back", "year"),
        [(0, 2000), pytest.param(2, 2030, marks=marked(latency=2, start="2030-01-01"))],
    )
    def test_each_test_finds_them_as_they_were_made(self, cluster, back, year):
        app, db = cluster
        assert db.enter(time.gmtime).tm_year == year
        with app.enter(socket.create_connection, ("db", 7), timeout=30) as client:
            assert round_trip(client) == 1 + back
        synctest.sleep(10)
        net.link(app, db).latency(5)
        net.partition(app, db)
        db.enter(synctest.set_system_time, 0)


class TestTheirNamesAreFreeAfterwards(TestAWiderFixturesHosts):
    pass


@marked
def test_bad_input_is_named():
    a, b = net.Host("a"), net.Host("b")
    link = net.link(a, b)
    for error, text, call in [
        (ValueError, "'a b'", lambda: net.Host("a b")),
        (TypeError, "7", lambda: net.Host(7)),
        (RuntimeError, 'named "A"', lambda: net.Host("A")),
        (TypeError, "'b'", lambda: net.link(a, "b")),
        (TypeError, "'db'", lambda: net.partition(a, "db")),
        (ValueError, "'a' is on both sides", lambda: net.partition(a, [a, b])),
        (ValueError, r"latency\(-1\)", lambda: link.latency(-1)),
        (TypeError, r"latency\('50ms'\)", lambda: link.latency("50ms")),
        (ValueError, r"jitter\(nan\)", lambda: link.jitter(math.nan)),
        (ValueError, r"loss\(5\)", lambda: link.loss(5)),
        (ValueError, r"bandwidth\(0\)", lambda: link.bandwidth(0)),
        (RuntimeError, "its own host", lambda: a.enter(a.crash)),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_an_unmarked_test_has_no_hosts():
    with pytest.raises(RuntimeError, match=r"synctest.net.Host\(\) was called outside a bubble"):
        net.Host("a")


def test_reports_searches_and_the_exit(run):
    source = """
        import socket
        from concurrent.futures import ThreadPoolExecutor
        from synctest import net
        HOSTS = []

        @pytest.mark.synctest(schedules=50, latency="0ms..80ms")
        def test_order():
            a, b = net.Host("a"), net.Host("b")
            with a.enter(socket.socket, type=2) as one, b.enter(socket.socket, type=2) as other:
                other.bind(("0.0.0.0", 9))
                one.sendto(b"1", ("b", 9)), one.sendto(b"2", ("b", 9))
                assert other.recv(1) == b"1"

        @pytest.fixture(scope="class")
        def wide():
            return net.Host("wide")

        @pytest.mark.synctest(schedules=3)
        class TestWide:
            def test_it(self, wide):
                assert net.Host("own").enter(socket.gethostbyname, "wide") == wide.address()

        @pytest.mark.synctest
        def test_join():
            HOSTS.append(net.Host("db"))
            thread = HOSTS[0].spawn(lambda: ThreadPoolExecutor().submit(time.sleep, 9).result())
            HOSTS[0].crash()
            thread.join()

        @pytest.mark.synctest
        def test_ended():
            with pytest.raises(RuntimeError, match='"db" has ended'):
                HOSTS[0].enter(int)
            net.Host("other")
            threading.Event().wait()
    """
    result = run(source)
    result.assert_outcomes(passed=1, failed=3)
    assert [line.split()[0] for line in result.outlines if "(127.64." in line] == [
        '"db"',
        '"other"',
    ]
    assert (result.ret, result.errlines) == (1, [])
    result.stdout.fnmatch_lines(["*failed again when replayed.", "synctest: deadlock*"])
