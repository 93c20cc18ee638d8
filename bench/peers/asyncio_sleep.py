"""One task that sleeps OPS times.

As a program, it uses the event loop that its argument makes: `MODULE:FUNCTION`. Under pytest, it is
a test with the marker.
"""

import asyncio
import os
import pkgutil
import sys
from typing import Any


class Floor(asyncio.BaseEventLoop):
    """asyncio's own tasks and timers, with a variable for a clock and no I/O at all."""

    now = 0.0

    def __init__(self) -> None:
        super().__init__()
        self._selector = self

    def time(self) -> float:
        return self.now

    def select(self, timeout: float) -> None:
        self.now += timeout

    def _process_events(self, events: None) -> None:
        pass


async def sleep(ops: int) -> None:
    for _ in range(ops):
        await asyncio.sleep(1)


def run(loop: Any) -> None:
    loop.run_until_complete(sleep(int(os.environ["OPS"])))
    loop.close()


if __name__ == "__main__":
    run(pkgutil.resolve_name(sys.argv[1])())
else:
    import pytest

    @pytest.mark.synctest(time_limit="200y")
    def test_sleep() -> None:
        run(asyncio.new_event_loop())
