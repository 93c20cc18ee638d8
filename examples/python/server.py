"""An HTTP server whose reply has the delay and the size that the request asks for."""

import asyncio

from aiohttp import web


async def answer(request: web.Request) -> web.Response:
    await asyncio.sleep(float(request.query.get("delay", 0)))
    return web.Response(body=b"x" * int(request.query.get("size", 1)))


async def start(address: str, port: int) -> web.AppRunner:
    app = web.Application()
    app.router.add_get("/", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, address, port).start()
    return runner
