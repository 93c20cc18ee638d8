"""An HTTP client with a timeout."""

import aiohttp

TIMEOUT = aiohttp.ClientTimeout(total=60)


async def fetch(url: str) -> bytes:
    async with aiohttp.ClientSession(timeout=TIMEOUT) as session, session.get(url) as response:
        response.raise_for_status()
        return await response.read()
