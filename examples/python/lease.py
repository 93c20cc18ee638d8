"""Holds a lease by renewing it in the background. It knows nothing of synctest."""

import asyncio
import time
from collections.abc import Awaitable, Callable

TERM = 30.0
"""How long the server honours a renewal, in seconds."""
RENEW_AFTER = 10.0
REQUEST_TIMEOUT = 5.0
FIRST_RETRY = 1.0

Renew = Callable[[], Awaitable[None]]


class LeaseLostError(Exception):
    """The lease ran out before a renewal got through."""


class Lease:
    """A lease that was granted just now."""

    def __init__(self, renew: Renew) -> None:
        self._renew = renew
        self._expires = time.monotonic() + TERM

    def is_held(self) -> bool:
        """Whether the holder may still act on it. Any thread may ask."""
        return time.monotonic() < self._expires

    async def keep(self) -> None:
        """Renews the lease until cancelled, or raises LeaseLostError when it runs out."""
        while True:
            await asyncio.sleep(RENEW_AFTER)
            try:
                async with asyncio.timeout(self._expires - time.monotonic()):
                    await self._renew_with_backoff()
            except TimeoutError:
                raise LeaseLostError from None

    async def _renew_with_backoff(self) -> None:
        delay = FIRST_RETRY
        while True:
            # The server may start the new term at any time after the request is sent.
            sent = time.monotonic()
            try:
                await asyncio.wait_for(self._renew(), REQUEST_TIMEOUT)
            except OSError:
                await asyncio.sleep(delay)
                delay *= 2
            else:
                self._expires = sent + TERM
                return
