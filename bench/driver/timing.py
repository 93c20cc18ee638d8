"""Works out the cost of one operation from the real time that whole processes take."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .process import NoFigure, Program
from .programs import Builder

Figure = float | str
"""A measurement, or the reason that there is none."""

# At a minute each, more operations than this would pass the time limit.
MOST_OPS = 100_000_000


@dataclass(frozen=True)
class Workload:
    label: str
    name: str
    size: int = 1

    def settings(self, ops: int) -> dict[str, object]:
        return {"WORKLOAD": self.name, "SIZE": self.size, "OPS": ops}


_explained: set[str] = set()


def attempt(measure: Callable[[], Figure]) -> Figure:
    """The figure, or why there is none."""
    try:
        return measure()
    except NoFigure as reason:
        if str(reason) not in _explained:
            _explained.add(str(reason))
            print(reason, file=sys.stderr)
        return str(reason).splitlines()[0]


@dataclass
class Timer:
    quick: bool
    _known: dict[tuple[Program, str, int], float] = field(default_factory=dict)

    def best(self, run: Callable[[], float]) -> float:
        """The shortest of several runs, which is the one least disturbed."""
        return min(run() for _ in range(2 if self.quick else 5))

    def per_operation(self, run: Callable[[int], float], least: int = 1) -> float:
        """Nanoseconds that each operation past the first `least` adds to a run."""
        run(least)
        fixed = self.best(partial(run, least))
        enough = max(0.03, fixed / 2) if self.quick else max(0.25, 2 * fixed)
        ops = 4 * least
        while True:
            extra = run(ops) - fixed
            if extra >= enough or ops == MOST_OPS:
                # A disturbed run looks long enough too, so only the best of several counts.
                extra = min(extra, self.best(partial(run, ops)) - fixed)
                if extra >= 0.7 * enough:
                    return extra * 1e9 / (ops - least)
                if ops == MOST_OPS:
                    raise NoFigure("lost in noise")
            growth = 1.3 * enough / extra if extra > enough / 20 else 20
            ops = min(int(ops * growth) + 1, MOST_OPS)

    def cost(self, builder: Builder, workload: Workload) -> Figure:
        """Nanoseconds for one operation of a workload. Tables that share a cell measure it once."""

        def measure() -> float:
            program = builder()
            key = (program, workload.name, workload.size)
            if key not in self._known:
                self._known[key] = self.per_operation(
                    lambda ops: program.run(workload.settings(ops), limit=60)[0], workload.size
                )
            return self._known[key]

        return attempt(measure)
