"""The tables that set a search beside shuttle's. All are debug builds, as tests are."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from .process import BENCH, TARGET, NoFigure, Program
from .programs import _cargo
from .table import Table, ratio
from .timing import Figure, Timer, attempt

PEER = BENCH / "peers" / "shuttle"
GALLERY = BENCH.parent / "examples" / "gallery"

WORKLOADS = {
    "mutex": "four threads that each take a mutex 50 times",
    "channel": "three senders of 30 messages on a bounded channel",
    "atomic": "two threads with one atomic each",
}
SCHEDULES = 1000
TWIN_SCHEDULES = 20_000

# Each policy, and the remainder by 8 of the seeds that have it.
POLICIES = {
    "new places": 1,
    "new places, some crates": 5,
    "redrawing": 2,
    "redrawing, some crates": 6,
    "POS": 3,
    "PCT": 0,
}
HARDEST = (
    "aba_free_list",
    "check_then_await",
    "late_rollover",
    "philosophers",
    "ready_too_early",
    "task_misses_notify",
)


def _built(target: str) -> Path:
    return _cargo(PEER, target, "--bins", "--test=rates", f"--target-dir={TARGET}")


def _gallery() -> Path:
    return _cargo(GALLERY, "synctest_gallery", "--tests")


def _bugs() -> list[str]:
    sources = sorted((GALLERY / "src").glob("*.rs"))
    return [source.stem for source in sources if "fn buggy()" in source.read_text()]


def _on_one_core(*arguments: str | Path) -> Program:
    return Program(("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *arguments))


def _our_seconds(name: str, count: int) -> float:
    return _on_one_core(_built("rates"), "--exact", name).run({"SYNCTEST_SCHEDULES": count})[0]


def _peer_seconds(name: str, count: int) -> float:
    return _on_one_core(_built("peer"), name, "random", "1", str(count)).run()[0]


def rates(timer: Timer, words: Sequence[str]) -> None:
    columns = ["synctest", "shuttle", "synctest / shuttle"]
    table = Table("rates", "Schedules a second on one core", columns, words)

    def rate(seconds: Callable[[int], float]) -> Figure:
        return 1e9 / timer.per_operation(seconds, 100)

    for name, label in WORKLOADS.items():
        if table.wants(label):
            ours, peer = (
                attempt(partial(rate, partial(seconds, name)))
                for seconds in (_our_seconds, _peer_seconds)
            )
            table.row(label, ours, peer, ratio(ours, peer))


def _our_search(bug: str, first: int) -> int:
    """The number of the schedule that fails, or 0."""
    search = Program(("sh", "-c", '"$@" || true', "sh", _gallery(), "--exact", f"{bug}::buggy"))
    settings = {"SYNCTEST_SEED": first, "SYNCTEST_SCHEDULES": SCHEDULES, "SYNCTEST_JOBS": 1}
    output = search.run(settings | {"RUST_BACKTRACE": 0})[1]
    found = re.search(r"as schedule (\d+) of \d+, and failed again", output)
    if not found and "1 passed" not in output:
        raise NoFigure(f"did not replay\n{output}")
    return int(found[1]) if found else 0


def _peer_search(scheduler: str, bug: str, first: int) -> int:
    output = Program((_built("peer"), bug, scheduler, str(first), str(SCHEDULES))).run()[1].strip()
    if output == "unknown":
        raise NoFigure("")
    return int(output)


def _summary(search: Callable[[str, int], int], bug: str, starts: int) -> list[Figure]:
    """The median and the most schedules to a failure. A miss counts as more than any other."""
    try:
        counts = [search(bug, 1 + 100_003 * start) or SCHEDULES + 1 for start in range(starts)]
    except NoFigure as reason:
        return [str(reason).partition("\n")[0]] * 2
    figures = (median(counts), max(counts))
    return [f"over {SCHEDULES:,}" if n > SCHEDULES else f"{n:.0f}" for n in figures]


def gallery(timer: Timer, words: Sequence[str]) -> None:
    columns = ["synctest", "synctest, most", "shuttle, random", "shuttle, PCT"]
    table = Table("gallery", "The median number of schedules to a failure", columns, words)
    starts = 3 if timer.quick else 20
    for bug in filter(table.wants, _bugs()):
        peers = (_summary(partial(_peer_search, kind), bug, starts) for kind in ("random", "pct"))
        table.row(bug, *_summary(_our_search, bug, starts), *(peer[0] for peer in peers))


def _fails(bug: str, seed: int) -> bool:
    run = Program(("sh", "-c", '"$@" || echo FAILED', "sh", _gallery(), "--exact", bug))
    # With a journal, as in a search, a deadlock's report has no stacks to look up.
    settings = {"SYNCTEST_SEED": seed, "SYNCTEST_JOURNAL": os.devnull, "RUST_BACKTRACE": 0}
    return "FAILED" in run.run(settings)[1]


def policies(timer: Timer, words: Sequence[str]) -> None:
    count = 20 if timer.quick else 200
    title = f"Seeds that fail, of {count} for each policy"
    table = Table("policies", title, list(POLICIES), words)
    for bug in filter(table.wants, HARDEST):
        seeds = (range(8 + rest, 8 * (count + 1), 8) for rest in POLICIES.values())
        table.row(bug, *(str(sum(_fails(f"{bug}::buggy", seed) for seed in own)) for own in seeds))


def twins(timer: Timer, words: Sequence[str]) -> None:
    count = SCHEDULES if timer.quick else TWIN_SCHEDULES
    table = Table("twins", f"Seconds for {count:,} schedules that pass", ["all cores"], words)

    def seconds(bug: str) -> Figure:
        twin = Program((_gallery(), "--exact", f"{bug}::fixed"))
        return twin.run({"SYNCTEST_SCHEDULES": count})[0]

    for bug in filter(table.wants, _bugs()):
        table.row(bug, attempt(partial(seconds, bug)))
