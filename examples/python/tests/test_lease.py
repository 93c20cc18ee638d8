"""Run with: synctest run -- python3 -m pytest examples/python"""

import asyncio
import time

import pytest
from lease import Lease, LeaseLostError


@pytest.fixture
def elapsed():
    began = time.monotonic()
    return lambda: round(time.monotonic() - began, 3)


async def test_a_lease_ends_at_thirty_seconds():
    lease = Lease(asyncio.Event().wait)
    await asyncio.sleep(29.5)
    assert lease.is_held()
    await asyncio.sleep(0.5)
    assert not lease.is_held()


async def test_retries_double_until_the_lease_is_lost(elapsed):
    attempts = []

    async def refuse():
        attempts.append(elapsed())
        raise ConnectionRefusedError

    with pytest.raises(LeaseLostError):
        await Lease(refuse).keep()
    assert attempts == [10, 11, 13, 17, 25]
    assert elapsed() == 30


async def test_a_silent_server_times_out(elapsed):
    attempts = []

    async def stay_silent():
        attempts.append(elapsed())
        await asyncio.Event().wait()

    with pytest.raises(LeaseLostError):
        await Lease(stay_silent).keep()
    assert attempts == [10, 16, 23]


async def test_a_slow_server_on_a_real_socket_keeps_a_worker_thread_going(elapsed):
    async def grant(_reader, writer):
        await asyncio.sleep(4.5)
        writer.write(b"granted\n")
        writer.close()

    async def renew():
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        assert await reader.readline() == b"granted\n"
        writer.close()

    def work_for_an_hour():
        for _ in range(3600):
            time.sleep(1)
            assert lease.is_held()

    async with await asyncio.start_server(grant, "127.0.0.1", 0) as server:
        lease = Lease(renew)
        keeper = asyncio.create_task(lease.keep())
        await asyncio.to_thread(work_for_an_hour)
        keeper.cancel()
    assert elapsed() == 3600
