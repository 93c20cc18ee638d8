"""A real aiohttp client and server, on real sockets."""

import asyncio

import pytest
import server
import synctest
from client import fetch

pytestmark = pytest.mark.synctest


@pytest.fixture
async def url():
    runner = await server.start("127.0.0.1", 0)
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    await runner.cleanup()


async def test_a_reply_beats_the_timeout(url):
    assert await fetch(url + "?delay=59.999") == b"x"
    assert synctest.elapsed() == 59.999


async def test_a_silent_server_times_out_at_sixty_seconds(url):
    with pytest.raises(asyncio.TimeoutError):
        await fetch(url + "?delay=3600")
    assert synctest.elapsed() == 60


@pytest.mark.synctest(latency=0.1)
async def test_a_request_takes_two_round_trips(url):
    await fetch(url)
    assert synctest.elapsed() == 0.4
