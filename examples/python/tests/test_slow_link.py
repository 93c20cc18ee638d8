"""The same client and server on two hosts, with 150 ms and one megabit a second between them."""

import asyncio

import pytest
import server
import synctest
from client import fetch
from synctest import net

pytestmark = pytest.mark.synctest


@pytest.fixture
async def hosts():
    phone, cloud = net.Host("phone"), net.Host("cloud")
    net.link(phone, cloud).latency(0.15).bandwidth(125_000)
    with cloud:
        runner = await server.start("0.0.0.0", 80)
    yield phone, cloud
    await runner.cleanup()


async def test_a_megabyte_takes_eight_seconds_and_two_round_trips(hosts):
    phone, _ = hosts
    with phone:
        assert len(await fetch("http://cloud/?size=1000000")) == 1_000_000
    assert synctest.elapsed() == pytest.approx(8.6, abs=0.01)


async def test_a_large_download_hits_the_timeout(hosts):
    phone, cloud = hosts
    net.link(phone, cloud).bandwidth(10_000)
    with phone, pytest.raises(asyncio.TimeoutError):
        await fetch("http://cloud/?size=1000000")
    assert synctest.elapsed() == pytest.approx(60, abs=0.001)


async def test_a_request_survives_a_short_partition(hosts):
    phone, cloud = hosts
    loop = asyncio.get_running_loop()
    loop.call_later(1, net.partition, phone, cloud)
    loop.call_later(30, net.heal)
    with phone:
        assert await fetch("http://cloud/?delay=5") == b"x"
    assert synctest.elapsed() == pytest.approx(30.15, abs=0.01)
