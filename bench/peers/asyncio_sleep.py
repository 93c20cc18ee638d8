"""One task that sleeps, on the event loop that the argument makes: `MODULE:FUNCTION`."""

import asyncio
import os
import pkgutil
import sys


async def sleep(ops: int) -> None:
    for _ in range(ops):
        await asyncio.sleep(1)


if __name__ == "__main__":
    loop = pkgutil.resolve_name(sys.argv[1])()
    loop.run_until_complete(sleep(int(os.environ["OPS"])))
    loop.close()
