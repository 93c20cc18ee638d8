"""The tables of how cost and memory grow."""

from collections.abc import Sequence
from functools import partial

from . import programs
from .programs import PROFILES
from .table import Table, ratio
from .timing import Timer, Workload, attempt

GROWING = (
    ("sleeping threads", "sleepers", 100, 10_000),
    ("threads in a ring", "handoff", 100, 10_000),
    ("timers", "timers", 100, 10_000),
    ("sockets", "sockets", 100, 5_000),
    ("idle connections read by threads", "idle-threads", 1, 1_000),
    ("idle connections read by tasks", "idle-tasks", 1, 1_000),
)
REPEATED = (
    (Workload("jumps", "sleepers"), 100_000_000),
    (Workload("cancelled timeouts", "cancelled", 2), 1_000_000),
    (Workload("threads", "spawn"), 1_000_000),
    (Workload("bubbles", "empty"), 100_000),
)


def growth(timer: Timer, words: Sequence[str]) -> None:
    table = Table("growth", "Growth (ns)", ["few", "many", "many / few"], words)
    for profile in PROFILES:
        for what, name, *sizes in GROWING:
            if table.wants(label := f"{sizes[0]:,} to {sizes[1]:,} {what}, {profile}"):
                ours = programs.in_process(profile)
                few, many = (timer.cost(ours, Workload(what, name, size)) for size in sizes)
                table.row(label, few, many, ratio(many, few))


def _footprints(profile: str, workload: Workload, ops: int) -> str:
    """The row's cells, with a tab between them."""
    _, output = programs.in_process(profile)().run(workload.settings(ops) | {"FOOTPRINT": 1})
    early, late = (map(int, line.split()[1:]) for line in output.splitlines())
    return "\t".join(f"{before:,} to {after:,}" for before, after in zip(early, late, strict=True))


def memory(timer: Timer, words: Sequence[str]) -> None:
    columns = ["resident KiB", "descriptors", "mappings"]
    table = Table("memory", "Memory, from a tenth of the way to the end", columns, words)
    for profile in PROFILES:
        for workload, full in REPEATED:
            ops = full // 100 if timer.quick else full
            if table.wants(label := f"{ops:,} {workload.label}, {profile}"):
                cells = str(attempt(partial(_footprints, profile, workload, ops))).split("\t")
                table.row(label, *cells, *[""] * (len(columns) - len(cells)))
