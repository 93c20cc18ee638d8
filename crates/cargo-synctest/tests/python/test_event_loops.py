"""trio and uvloop under `synctest run`."""

import asyncio
import time

import pytest
import trio
import uvloop


async def on_trio():
    async def answer(stream):
        await trio.sleep(20)
        await stream.send_all(b"pong")

    with trio.move_on_after(60):
        await trio.sleep_forever()
    with trio.fail_after(41):
        await trio.to_thread.run_sync(time.sleep, 40)
    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, answer, listeners)
        async with await trio.open_tcp_stream(*listeners[0].socket.getsockname()) as stream:
            with trio.fail_after(21):
                reply = await stream.receive_some()
        nursery.cancel_scope.cancel()
    return reply


async def on_asyncio():
    async def answer(_reader, writer):
        await asyncio.sleep(20)
        writer.write(b"pong")
        writer.close()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.Event().wait(), 60)
    await asyncio.wait_for(asyncio.to_thread(time.sleep, 40), 41)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        reply = await asyncio.wait_for(reader.read(), 21)
        writer.close()
    return reply


@pytest.mark.parametrize(
    "run",
    [
        lambda: trio.run(on_trio),
        lambda: uvloop.run(on_asyncio()),
        lambda: asyncio.run(on_asyncio()),
    ],
    ids=["trio", "uvloop", "asyncio"],
)
def test_a_timeout_a_thread_and_a_socket_follow_the_clock(run):
    began = time.monotonic()
    assert run() == b"pong"
    assert time.monotonic() - began == pytest.approx(120, abs=0.01)


def test_uvloop_waits_for_a_child():
    async def wait_for_child():
        child = await asyncio.create_subprocess_exec("sleep", "0.05")
        return await asyncio.wait_for(child.wait(), 600)

    assert uvloop.run(wait_for_child()) == 0
