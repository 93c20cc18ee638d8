"""unittest, threading and asyncio under `synctest run`."""

import asyncio
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor


class Timed(unittest.TestCase):
    def setUp(self):
        self.began = time.monotonic()

    def assert_elapsed(self, seconds):
        self.assertAlmostEqual(time.monotonic() - self.began, seconds, places=3)


class Threads(Timed):
    def test_the_calendar_follows_a_sleep(self):
        before = time.time()
        time.sleep(3600)
        self.assertAlmostEqual(time.time() - before, 3600, places=3)
        self.assert_elapsed(3600)

    def test_each_kind_of_wait_times_out(self):
        self.assertFalse(threading.Event().wait(60))
        self.assertFalse(threading.Semaphore(0).acquire(timeout=60))
        self.assertRaises(queue.Empty, queue.Queue().get, timeout=60)
        self.assertRaises(threading.BrokenBarrierError, threading.Barrier(2).wait, 60)
        self.assert_elapsed(240)

    def test_a_timer_beats_a_later_timeout(self):
        fired = threading.Event()
        threading.Timer(59, fired.set).start()
        self.assertTrue(fired.wait(60))
        self.assert_elapsed(59)

    def test_a_pool_sleeps_side_by_side(self):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(time.sleep, [600] * 8))
        self.assert_elapsed(1200)

    def test_a_computation_beats_a_timeout(self):
        with ThreadPoolExecutor(1) as pool:
            total = pool.submit(lambda: sum(n for n in range(2_000_000))).result(timeout=0.001)
        self.assertEqual(total, 1_999_999_000_000)

    def test_a_socket_times_out(self):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(60)
            self.assertRaises(TimeoutError, ours.recv, 1)
        self.assert_elapsed(60)

    def test_an_alarm_interrupts_a_sleep(self):
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGALRM, previous)
        signal.alarm(60)
        self.assertRaises(KeyboardInterrupt, time.sleep, 3600)
        self.assert_elapsed(60)

    def test_a_child_shares_the_clock_and_beats_its_timeout(self):
        child = [sys.executable, "-c", "import time; time.sleep(599); print(time.time())"]
        before = time.time()
        childs_time = float(subprocess.check_output(child, timeout=600))
        self.assertAlmostEqual(childs_time - before, 599, places=3)
        # The output may end just before the exit. subprocess then sleeps for 1 ms and looks again.
        self.assertAlmostEqual(time.time(), childs_time, delta=0.002)


class Asyncio(Timed, unittest.IsolatedAsyncioTestCase):
    async def test_a_timeout_fires(self):
        with self.assertRaises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 60)
        self.assert_elapsed(60)

    async def test_a_thread_beats_a_later_timeout(self):
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 59), 60)
        self.assert_elapsed(59)
