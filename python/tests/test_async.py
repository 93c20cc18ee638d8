"""asyncio, uvloop and trio under the marker."""

import asyncio
import time
import unittest

import anyio
import pytest

import synctest

pytestmark = pytest.mark.synctest


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    pytest.importorskip(request.param)
    return ("asyncio", {"use_uvloop": True}) if request.param == "uvloop" else request.param


@pytest.mark.anyio
async def test_timeouts_and_threads():
    with anyio.move_on_after(60):
        await anyio.sleep_forever()
    assert synctest.elapsed() == pytest.approx(60, abs=0.001)
    with anyio.fail_after(31):
        await anyio.to_thread.run_sync(time.sleep, 30)
    assert synctest.elapsed() == pytest.approx(90, abs=0.001)


@pytest.mark.anyio
async def test_idle_waits_for_tasks_and_their_threads():
    seen = []

    async def work():
        seen.append(await anyio.to_thread.run_sync(str, 1))
        await anyio.sleep(1)
        seen.append("late")

    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await synctest.idle()
        assert (seen, synctest.elapsed()) == (["1"], 0)


@pytest.mark.asyncio
async def test_milliseconds_are_exact():
    total = 0
    for milliseconds in range(1, 300):
        await asyncio.sleep(milliseconds / 1000)
        total += milliseconds
        assert synctest.elapsed() == total / 1000


@pytest.mark.asyncio
async def test_timers_are_exact_after_years():
    await asyncio.sleep(3 * 365 * 86400)
    await asyncio.sleep(0.1)
    assert synctest.elapsed() == 3 * 365 * 86400 + 0.1


async def order_of_ties():
    order = []
    for number in range(20):
        asyncio.get_running_loop().call_later(1, order.append, number)
    await asyncio.sleep(2)
    return order


@pytest.mark.asyncio
async def test_ties_fire_in_the_order_they_were_set():
    assert await order_of_ties() == list(range(20))


@pytest.mark.asyncio
@pytest.mark.synctest(seed=1)
async def test_a_seed_shuffles_ties():
    order = await order_of_ties()
    assert order != sorted(order) == list(range(20))


@pytest.mark.asyncio
async def test_step_from_a_thread():
    sleeper = asyncio.create_task(asyncio.sleep(5))
    assert await asyncio.to_thread(synctest.step) == 5
    assert sleeper.done()


class TestUnittest(unittest.IsolatedAsyncioTestCase):
    async def test_sleep(self):
        await asyncio.sleep(3600)
        self.assertEqual(synctest.elapsed(), 3600)
