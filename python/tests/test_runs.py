"""How a run gets its bubble, its options, and the other plugins around it."""

import sys

import pytest

MIXED = """
        @pytest.mark.synctest
        def test_marked():
            time.sleep(3600)
            assert synctest.elapsed() == 3600

        def test_real():
            assert not synctest.is_active()
"""


def test_a_run_with_no_marked_test_is_left_alone(run):
    source = """
        open("imported", "x").close()

        def test_no_engine():
            import ctypes
            assert not hasattr(ctypes.CDLL(None), "synctest_version")
    """
    run(MIXED + source, "-k", "not marked").assert_outcomes(passed=2, deselected=1)


@pytest.mark.parametrize("flags", [(), ("-p", "xdist.plugin", "-n2")], ids=["alone", "xdist"])
def test_the_second_start_does_not_show(run, pytester, flags):
    pytester.makeconftest("import os\nos.environ['SEEN'] = os.environ.get('SEEN', '') + 'x'")
    source = """
        def test_environment():
            assert os.environ["SEEN"] == ("xx" if "PYTEST_XDIST_WORKER" in os.environ else "x")
            assert not [name for name in os.environ if "SYNCTEST" in name or name == "LD_PRELOAD"]
    """
    result = run(MIXED + source, "-p", "pytest_cov.plugin", "--cov=.", "--durations=1", *flags)
    result.assert_outcomes(passed=3)
    text = result.stdout.str()
    assert (text.count("test session starts"), text.count("3 items"), result.errlines) == (1, 1, [])
    result.stdout.re_match_lines([r"test_it.py .* 100%", r"=+ 3 passed in \d\d?\d?\.\d\ds"])


def test_an_unmarked_test_may_fork(run):
    source = """
        def test_fork():
            os.waitpid(os.fork() or os._exit(0), 0)
    """
    run(MIXED + source, "-W", "error").assert_outcomes(passed=3)


def test_coverage_run(pytester, write):
    write(MIXED)
    coverage = (sys.executable, "-m", "coverage")
    pytester.run(*coverage, "run", "-m", "pytest", timeout=300).assert_outcomes(passed=2)
    pytester.run(*coverage, "report").stdout.fnmatch_lines(["test_it.py * 100%"])


def test_a_program_that_calls_pytest_runs_once(pytester, write):
    write(MIXED)
    script = "import pytest; print('before'); print('after', int(pytest.main(['-q'])))"
    result = pytester.run(sys.executable, "-c", script, timeout=300)
    result.stdout.fnmatch_lines(["before", "2 passed*", "after 0"])
    assert result.outlines.count("before") == 1


def test_the_flag_covers_every_test_and_settings_have_an_order(run, pytester, monkeypatch):
    pytester.makepyprojecttoml(
        """
        [tool.pytest.ini_options]
        synctest = true
        synctest_start = "2010-01-01"
        synctest_seed = 3
        """
    )
    source = """
        open("imports", "a").write("x")

        def test_unedited():
            began = time.time()
            time.sleep(60.1)
            assert time.time() - began > 60.1
            print("\\nyear", time.gmtime().tm_year)

        @pytest.mark.synctest(start="2020-01-01")
        def test_marked():
            assert time.time() == time.time()
            print("\\nyear", time.gmtime().tm_year)
    """
    run(source, "-s").stdout.fnmatch_lines(["year 2010", "year 2020", "*2 passed*"])
    assert (pytester.path / "imports").read_text() == "x"
    monkeypatch.setenv("SYNCTEST_START", "2030-01-01")
    run(None, "-s").stdout.fnmatch_lines(["year 2030"] * 2)
    run(None, "-s", "--synctest-start", "2040-01-01").stdout.fnmatch_lines(["year 2040"] * 2)


def test_bad_options_are_named(run):
    source = """
        @pytest.mark.synctest(time_limit="soon")
        def test_value(): pass

        @pytest.mark.synctest(time_limt="1h")
        def test_name(): pass

        @pytest.mark.synctest(7)
        def test_position(): pass

        @pytest.mark.synctest(time_limit=-1)
        def test_negative(): pass

        @pytest.mark.synctest(time_limit=0.5)
        def test_good(): pass
    """
    result = run(source)
    result.assert_outcomes(passed=1, errors=4)
    result.stdout.fnmatch_lines(
        ['*time_limit "soon"*', "*time_limt*expected one of*", "*by name*7", '*time_limit "-1"*']
    )
    result = run(None, "--synctest-clock=sundial")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(['*--synctest-clock*"sundial"*'])


def test_timeouts_count_real_time(run):
    source = """
        @pytest.mark.synctest
        @pytest.mark.timeout(200, method="thread")
        def test_long():
            time.sleep(3600)

        @pytest.mark.synctest(clock="real")
        @pytest.mark.timeout(0.2)
        def test_slow():
            time.sleep(3600)

        @pytest.mark.synctest(time_limit="100y")
        @pytest.mark.timeout(0.2)
        def test_heartbeats():
            async def beat():
                while True:
                    await asyncio.sleep(1)
                    sum(range(100_000))
            async def main():
                await asyncio.wait([asyncio.create_task(beat()) for _ in range(2)])
            asyncio.run(main())
    """
    result = run(source, "-p", "pytest_timeout", "-o", "faulthandler_timeout=200")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["FAILED*test_slow*Timeout*", "FAILED*test_heartbeats*Timeout*"])
    assert "Timeout (200" not in result.stderr.str()


def test_the_debugger_opens_at_a_deadlock(pytester, write):
    write(
        """
        @pytest.mark.synctest
        def test_stuck():
            secret = 41
            time.sleep(60)
            threading.Event().wait()
        """
    )
    commands = b"up\nup\np secret + 1, synctest.elapsed()\ncontinue\n"
    result = pytester.run(sys.executable, "-m", "pytest", "--pdb", stdin=commands, timeout=300)
    result.stdout.fnmatch_lines(["synctest: deadlock*", "*(42, 60.0)", "*1 failed*"])


def test_a_timeline_has_the_names_of_threads(run, pytester):
    source = """
        @pytest.mark.synctest(trace="t.json")
        def test_it():
            threading.Thread(target=time.sleep, args=[5], name="sleeper").start()
            synctest.sleep(5)
    """
    run(source).assert_outcomes(passed=1)
    (timeline,) = pytester.path.glob("t-*test_it*.json")
    assert "sleeper" in timeline.read_text()


def test_marked_tests_are_skipped_where_there_is_no_bubble(run, pytester):
    pytester.makeconftest(
        """
        import shutil, sys
        # glibc's ldconfig is statically linked, as some interpreters are.
        sys.executable = shutil.which("ldconfig", path="/sbin:/usr/sbin")
        """
    )
    result = run(MIXED, "-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*statically linked*"])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tox.ini", "[pytest]\nsynctest_seed = 0x10\nsynctest_latency = 1.5\nsynctest_start = {}"),
        (
            "pyproject.toml",
            "[tool.pytest]\nsynctest_seed = 16\nsynctest_latency = [1.5, 1.5]\nsynctest_start = {}",
        ),
    ],
    ids=["ini", "toml"],
)
def test_settings_as_people_write_them(run, pytester, file, text):
    if file == "pyproject.toml" and pytest.version_tuple < (9,):
        pytest.skip("that table came with pytest 9")
    (pytester.path / file).write_text(text.format("2030-01-01"))
    source = """
        import socket

        @pytest.mark.synctest
        def test_it():
            socket.create_connection((server := socket.create_server(("127.0.0.1", 0))).getsockname())
            assert time.time() == 1_893_456_003
            time.sleep(60)
    """
    result = run(source, "--synctest-time-limit", "30")
    result.stdout.fnmatch_lines(
        ["*`time_limit` of 30s", "*--synctest-time-limit=30s*", "*1 failed*"]
    )


def test_a_table_that_pytest_would_ignore_is_refused(run, pytester):
    pytester.makepyprojecttoml("[tool.synctest]\ntime_limit = 60")
    run(MIXED).stderr.fnmatch_lines(["*[[]tool.synctest] in * is not read*synctest_time_limit*"])
