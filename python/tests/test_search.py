"""Searches for an order that fails."""

RACE = """
        def make_once(guard):
            cache, made = {}, []
            def get():
                with guard():
                    if "key" not in cache:
                        made.append(1)
                        cache["key"] = 1
            threads = [threading.Thread(target=get) for _ in range(2)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
            assert made == [1]
"""


def finding(result):
    return [line for line in result.outlines if line.startswith("synctest: seed")]


def test_a_race_is_found_and_replays(run, repeat):
    source = """
        @pytest.mark.synctest(schedules=30)
        def test_locked(tmp_path, capfd):
            lock = threading.Lock()
            make_once(lambda: lock)
            (tmp_path / "new").mkdir()
            print("once")
            assert capfd.readouterr().out == "once\\n"

        @pytest.mark.synctest(schedules=500)
        @pytest.mark.xfail(strict=True)
        def test_known():
            make_once(threading.Lock)

        @pytest.mark.synctest(schedules=500)
        def test_racy():
            print("a run")
            make_once(threading.Lock)
    """
    result = run(RACE + source)
    result.assert_outcomes(passed=1, failed=1, xfailed=1)
    result.stdout.fnmatch_lines(["E*assert [[]1, 1] == [[]1]", "*failed again when replayed."])
    assert result.outlines.count("a run") == 1
    repeat(result).assert_outcomes(failed=1)
    assert finding(run(None, "-p", "xdist.plugin", "-n1", "-k", "racy")) == finding(result)


def test_each_schedule_starts_from_the_same_state(run):
    source = """
        RUNS = []

        @pytest.fixture(scope="session")
        def wide():
            open("made", "x").close()
            yield []
            open("ended", "x").close()

        @pytest.mark.synctest(schedules=10)
        def test_it(wide):
            RUNS.append(1), wide.append(1)
            assert RUNS == wide == [1]
    """
    run(source).assert_outcomes(passed=1)


def test_a_wider_fixtures_threads_answer_in_a_search(run):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        @pytest.fixture(scope="session")
        def pool():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(int).result()
                yield pool

        @pytest.mark.synctest(schedules=10)
        def test_answers(pool):
            assert pool.submit(int).result(timeout=1) == 0

        @pytest.mark.synctest(schedules=500)
        def test_racy(pool):
            make_once(threading.Lock)
    """
    result = run(RACE + source)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*failed again when replayed.", "*shared one process*"])


def test_forks_never_share_a_socket_or_a_child(run):
    source = """
        import socket
        pytestmark = pytest.mark.synctest(schedules=3, latency="0ms..1ms")

        @pytest.fixture(scope="class")
        def child():
            with subprocess.Popen(["sleep", "1d"]) as child:
                yield child
                child.kill()
                # The child can die meanwhile, and the wait for it then does not block.
                sum(range(300_000))

        class TestChild:
            def test_it(self, child):
                assert child.poll() is None

        def test_own_child_after_that():
            subprocess.run(["sleep", "1h"])
            assert synctest.elapsed() == 3600

        @pytest.fixture(scope="module")
        def pair():
            return socket.socketpair()

        def test_socket(pair): pass
    """
    result = run(source)
    result.assert_outcomes(passed=3)
    assert [line.partition("test_it.py::")[2] for line in result.outlines if "because" in line] == [
        "TestChild::test_it ran its schedules in one process, because a child process was running.",
        "test_socket ran its schedules in one process, because a socket or pipe was open.",
    ]


def test_a_search_with_no_choice_says_so(run):
    source = """
        import trio
        pytestmark = pytest.mark.synctest(schedules=3)

        @pytest.mark.parametrize("delay", [1, 2])
        def test_timers(delay):
            async def main():
                await asyncio.gather(asyncio.sleep(1), asyncio.sleep(delay))
            asyncio.run(main())

        def test_thread():
            threading.Thread(target=int).start()

        def test_trio():
            async def main():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(trio.sleep, 1), nursery.start_soon(trio.sleep, 2)
            trio.run(main)
    """
    result = run(source)
    result.assert_outcomes(passed=4)
    (notice,) = (line for line in result.outlines if "had no choice" in line)
    assert "test_timers[2]" in notice


def test_ties_deadlocks_and_failures_that_do_not_repeat(run):
    source = """
        @pytest.mark.synctest(schedules=50)
        def test_tie():
            async def main():
                reply = asyncio.ensure_future(asyncio.sleep(1))
                await asyncio.sleep(0)
                await asyncio.sleep(1)
                assert reply.done()
            asyncio.run(main())

        @pytest.mark.synctest(schedules=500)
        def test_lock_order():
            a, b = threading.Lock(), threading.Lock()
            def take(first, second):
                with first:
                    with second:
                        pass
            other = threading.Thread(target=take, args=(b, a))
            other.start()
            take(a, b)
            other.join()
    """
    flaky = """
        PARENT = os.getpid()

        @pytest.mark.synctest(schedules=5)
        def test_flaky():
            if os.getpid() != PARENT:
                os._exit(0)
    """
    result = run(flaky + source)
    result.assert_outcomes(passed=1, errors=1, failed=2)
    result.stdout.fnmatch_lines(["The process ended with status 0.", "*did not repeat*"])
    result.stdout.fnmatch_lines(["E*assert False", "synctest: deadlock*", "*test_it.py:*in take"])
