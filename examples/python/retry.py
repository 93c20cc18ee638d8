"""Retries with a backoff. Like the other modules here, it knows nothing of synctest."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

FIRST_DELAY = 0.1
ATTEMPTS = 6


async def with_backoff(request: Callable[[], Awaitable[T]]) -> T:
    """Makes the request until it connects, and doubles the delay after each failure."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return await request()
        except ConnectionError:
            await asyncio.sleep(FIRST_DELAY * 2**attempt)
    return await request()
