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


def test_forks_never_share_a_socket(run, pytester):
    pytester.makeconftest("import socket\nPAIR = socket.socketpair()")
    result = run("@pytest.mark.synctest(schedules=2)\ndef test_it(): pass")
    result.stdout.fnmatch_lines(["*shared one process: a socket or pipe was open", "*1 passed*"])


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
