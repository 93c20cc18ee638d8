"""A deadlock, a limit or a leak fails one test, and says where Python stood."""

import shutil
import sys
from pathlib import Path

ASYNC = ("-p", "pytest_asyncio.plugin", "-p", "anyio.pytest_plugin", "-W", "error")
ASYNC += ("-o", "asyncio_default_fixture_loop_scope=function")


def test_threads(run, pytester):
    source = """
        def _lock_twice(lock):
            with lock, lock:
                pass

        @pytest.mark.synctest
        def test_deadlock():
            worker = threading.Thread(target=_lock_twice, args=[threading.Lock()], name="lock\\ner")
            worker.start()
            time.sleep(90)
            worker.join()

        @pytest.mark.synctest(time_limit=60)
        def test_limit():
            while True:
                time.sleep(7)

        @pytest.mark.synctest(time_limit="1ms", clock="ticking")
        def test_computation():
            for _ in range(10**12): pass

        @pytest.mark.synctest
        def test_caught():
            with pytest.raises(BaseException):
                threading.Event().wait()

        @pytest.mark.synctest
        class TestCase(unittest.TestCase):
            def test_stuck(self):
                threading.Event().wait()

        @pytest.fixture
        def stuck_at_end():
            yield
            threading.Event().wait()

        @pytest.mark.synctest
        def test_teardown(stuck_at_end): pass

        @pytest.mark.synctest(deny_leaks=True)
        def test_leak():
            threading.Timer(3600, print).start()

        @pytest.mark.synctest
        def test_huge_timeout():
            threading.Event().wait(200 * 365 * 86400)

        @pytest.mark.synctest
        @pytest.mark.xfail(strict=True)
        def test_expected():
            threading.Event().wait()

        @pytest.mark.synctest(deny_leaks=True)
        def test_next():
            time.sleep(60)
    """
    result = run(source, "--junitxml=out.xml")
    result.assert_outcomes(passed=3, failed=6, errors=2, xfailed=1)
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "* teardown of test_teardown *",
            "      at test_it.py:35, in stuck_at_end",
            "synctest: leftover at 0s of virtual time: 1 thread leaked under `deny_leaks`",
            "synctest: deadlock at 1m 30s of virtual time:*",
            '  "MainThread" #0 waits for "lock\\ner" #* to end (since 1m 30s)',
            "      at test_it.py:11, in test_deadlock",
            '  "lock\\ner" #* waits to lock a mutex (since 0s)',
            "      at test_it.py:3, in _lock_twice",
            "synctest: time limit at 56s of virtual time: * `time_limit` of 1m",
            "      at test_it.py:16, in test_limit",
            "      at test_it.py:*, in test_computation",
            "      at test_it.py:25, in test_caught",
            "      at test_it.py:30, in test_stuck",
            "synctest: time limit at * `time_limit` of 10years",
        ]
    )
    assert result.stdout.str().count("in _lock_twice") == 1
    assert (pytester.path / "out.xml").read_text().count("<failure") == 6
    run(None, "--lf", "-k", "caught or next").assert_outcomes(failed=1)


def test_tasks(run):
    source = """
        import anyio, gc, trio

        async def wait_for_reply():
            await anyio.sleep_forever()

        async def consume():
            await wait_for_reply()

        @pytest.mark.synctest
        @pytest.mark.asyncio
        async def test_asyncio():
            await asyncio.gather(*(asyncio.create_task(consume(), name=f"t{n}") for n in range(9)))

        @pytest.mark.synctest
        @pytest.mark.anyio
        @pytest.mark.parametrize("anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True}), "trio"])
        async def test_anyio():
            async with anyio.create_task_group() as group:
                group.start_soon(consume, name="consumer")

        @pytest.mark.synctest
        def test_trio():
            trio.run(consume)

        @pytest.mark.synctest
        @pytest.mark.anyio
        async def test_next():
            gc.collect()
            await anyio.sleep(3600)
    """
    result = run(source, *ASYNC)
    result.assert_outcomes(passed=2, failed=5)
    chain = ["      at test_it.py:5, in wait_for_reply", "      at test_it.py:8, in consume"]
    result.stdout.fnmatch_lines(['  "t?", * and 3 more wait', *chain], consecutive=True)
    assert result.stdout.str().count("\n".join(['  "consumer" waits', *chain])) == 3
    assert result.stdout.str().count(chain[0]) == 5


def test_a_loop_that_outlives_the_test_does_not_keep_its_task(run):
    source = """
        pytestmark = [pytest.mark.synctest(time_limit=60), pytest.mark.asyncio(loop_scope="module")]

        async def test_polls():
            while True:
                await asyncio.sleep(1)

        async def test_next():
            assert len(asyncio.all_tasks()) == 1
    """
    result = run(source, *ASYNC)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["Tasks:", "      at test_it.py:6, in test_polls"])


def test_child_processes(run):
    source = """
        import multiprocessing

        def wait_for_ever():
            threading.Event().wait()

        @pytest.mark.synctest
        @pytest.mark.parametrize("method", ["fork", "spawn"])
        def test_deadlock(method):
            child = multiprocessing.get_context(method).Process(target=wait_for_ever)
            child.start()
            child.join()

        @pytest.mark.synctest(time_limit="1h")
        def test_limit():
            subprocess.run(["sleep", "1d"])

        @pytest.mark.synctest(deny_leaks=True)
        def test_leak():
            subprocess.Popen(["sleep", "1d"])

        @pytest.mark.synctest(deny_leaks=True)
        def test_next():
            subprocess.run(["sleep", "1h"])
            assert synctest.elapsed() == 3600
    """
    result = run(source)
    result.assert_outcomes(passed=2, failed=3, errors=1)
    assert result.stdout.str().count("at test_it.py:5, in wait_for_ever") == 2
    result.stdout.fnmatch_lines(["synctest: leftover*", '  "sleep 1d" #*', "synctest: time limit*"])


def test_a_wait_that_no_exception_ends_stops_the_run(run):
    source = """
        import ctypes

        @pytest.mark.synctest
        def test_stuck_in_c():
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """
    result = run(source)
    assert result.ret == 101
    result.stderr.fnmatch_lines(
        ["*test_it.py:8, in test_stuck_in_c", "*could not stop test_it.py*"]
    )


def test_the_printed_command_replays_the_entropy(run, repeat):
    source = """
        import random, uuid

        @pytest.mark.synctest
        def test_earlier():
            random.random()

        @pytest.mark.synctest
        @pytest.mark.parametrize("name", ["a 'b' $c"])
        def test_draws(name):
            pytest.fail(f"drew {random.random()} {uuid.uuid4()} {hash(name)} {time.time()}")
    """

    def draws(result):
        return [line for line in result.outlines if line.startswith("E  ")]

    first = run(source, "--synctest-start=2030-01-01")
    assert draws(first) == draws(repeat(first)) != draws(run(None, "--synctest-start=2030-01-01"))


def test_the_command_shows_python_lines(pytester, write):
    write(
        """
        async def consume():
            await asyncio.Event().wait()

        async def main():
            assert synctest.is_active() and time.time() < time.time()
            await asyncio.create_task(consume(), name="consumer")

        threading.Thread(target=lambda: threading.Event().wait(), name="idler").start()
        asyncio.run(main())
        """
    )
    command = shutil.which("synctest", path=Path(sys.executable).parent)
    result = pytester.run(command, "run", "--", sys.executable, "test_it.py", timeout=300)
    assert result.ret == 101
    result.stderr.fnmatch_lines(
        [
            "synctest: deadlock*",
            "      at test_it.py:10, in <module>",
            '  "idler" #1 waits on a condition variable*',
            "      at test_it.py:9, in <lambda>",
            '  "consumer" waits',
            "      at test_it.py:3, in consume",
        ]
    )
