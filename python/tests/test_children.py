"""Child processes under the marker."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import synctest

SERVER = "import sys, time\nfor line in sys.stdin: time.sleep(float(line)); print(time.time())"


@pytest.fixture(scope="module")
def ask():
    command = [sys.executable, "-u", "-c", SERVER]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as server:

        def ask(delay):
            print(delay, file=server.stdin)
            return float(server.stdout.readline())

        yield ask


@pytest.mark.parametrize(
    "turn", ["before", pytest.param("marked", marks=pytest.mark.synctest), "after"]
)
def test_a_wider_fixtures_child_has_the_clock_of_each_test(ask, turn):
    delay = 3600 if turn == "marked" else 0.05
    before = time.time()
    assert before + delay - 0.001 <= ask(delay) <= time.time()
    assert (time.gmtime().tm_year == 2000) == (turn == "marked")


@pytest.mark.synctest
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_process_pool(method):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        list(pool.map(time.sleep, [60, 60], timeout=121))
        assert pool.submit(time.time).result(timeout=1) == time.time()
    assert synctest.elapsed() in (60, 120)


@pytest.mark.synctest(children="outside", start="2000-01-01")
def test_children_may_stay_outside():
    assert subprocess.check_output(["date", "+%Y"]).strip() != b"2000"


def test_an_unmarked_tests_children_are_left_alone():
    assert b"synctest" not in subprocess.check_output(["cat", "/proc/self/maps"])
    assert "LD_PRELOAD" not in os.environ
