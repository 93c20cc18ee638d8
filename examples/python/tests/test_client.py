"""A real aiohttp client and server, on real sockets."""

import asyncio

import pytest
import synctest
from aiohttp import web
from client import fetch

pytestmark = pytest.mark.synctest


async def answer_after(request):
    await asyncio.sleep(float(request.query.get("delay", 0)))
    return web.Response(body=b"x" * int(request.query.get("size", 1)))


async def serve(address):
    app = web.Application()
    app.router.add_get("/", answer_after)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, address, 0).start()
    return runner, f"http://{address}:{runner.addresses[0][1]}/"


@pytest.fixture
async def url():
    runner, url = await serve("127.0.0.1")
    yield url
    await runner.cleanup()


async def test_a_reply_beats_the_timeout(url):
    assert await fetch(url + "?delay=59.999") == b"x"
    assert synctest.elapsed() == 59.999


async def test_a_silent_server_times_out_at_sixty_seconds(url):
    with pytest.raises(asyncio.TimeoutError):
        await fetch(url + "?delay=3600")
    assert synctest.elapsed() == 60
