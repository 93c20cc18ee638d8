"""The tables of what synctest costs on each path that users take."""

import json
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import programs
from .catalog import EMPTY, HANDOFF, TASKS, THREADS, WAIT
from .process import BENCH, Program
from .programs import PROFILES
from .table import Table, difference, ratio
from .timing import Figure, Timer, Workload, attempt

# How many tests each of the modules `empty_plain` and `empty_bubble` has.
EMPTY_TESTS = 100


def paths(timer: Timer, words: Sequence[str]) -> None:
    columns = ["`run`", "attribute", "`cargo synctest`", "`synctest run`"]
    table = Table("paths", "Each way in (ns)", columns, words)
    for profile in PROFILES:
        builders = [
            programs.in_process(profile),
            programs.attribute(profile),
            programs.cargo_synctest(profile),
            programs.synctest_run(programs.unlinked(profile)),
        ]
        for workload in (*THREADS, HANDOFF, *TASKS):
            if table.wants(label := f"{workload.label}, {profile}"):
                # Only `run` makes many bubbles in a process, and only the library has `wait()`.
                count = {EMPTY: 1, WAIT: 2}.get(workload, len(builders))
                costs = [timer.cost(builder, workload) for builder in builders[:count]]
                table.row(label, *costs, *["n/a"] * (len(builders) - count))


def outside(timer: Timer, words: Sequence[str]) -> None:
    table = Table("outside", "Outside a bubble (ns)", ["not linked", "linked", "added"], words)
    for profile in PROFILES:
        for workload in (Workload("clock reading", "clock"), Workload("system call", "syscall")):
            if table.wants(label := f"{workload.label}, {profile}"):
                without = timer.cost(programs.unlinked(profile), workload)
                linked = timer.cost(programs.linked_outside(profile), workload)
                table.row(label, without, linked, difference(linked, without))


def tracking(timer: Timer, words: Sequence[str]) -> None:
    """synctest follows tasks only in a program with debug info, so a copy with none is the control."""
    table = Table("tracking", "Following tasks (ns)", ["not followed", "followed", "ratio"], words)
    followed = programs.attribute("debug")
    messages = Workload("a message and its reply", "task-pingpong")
    for workload in (*TASKS, messages, Workload("a task's start", "task-spawn")):
        if table.wants(workload.label):
            without = timer.cost(programs.without_debug_info(followed), workload)
            ours = timer.cost(followed, workload)
            table.row(workload.label, without, ours, ratio(ours, without))


def _attribute_milliseconds(timer: Timer, profile: str) -> float:
    def seconds(module: str) -> float:
        program = programs.tests(profile, "--test-threads=1", module)()
        return timer.best(lambda: program.run()[0])

    return (seconds("empty_bubble") - seconds("empty_plain")) * 1000 / EMPTY_TESTS


def _schedules_a_second(timer: Timer, profile: str) -> float:
    program = programs.tests(profile, "--exact", "two_threads")()
    return 1e9 / timer.per_operation(lambda n: program.run({"SYNCTEST_SCHEDULES": n})[0], least=2)


def harness(timer: Timer, words: Sequence[str]) -> None:
    table = Table("harness", "The attribute and the search", PROFILES, words)
    rows = {
        "ms that the attribute adds to a test": _attribute_milliseconds,
        "schedules a second": _schedules_a_second,
    }
    for label in filter(table.wants, rows):
        table.row(label, *(attempt(partial(rows[label], timer, profile)) for profile in PROFILES))


def _clean_build_seconds(dependency: str, attribute: str) -> Figure:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        package = '[package]\nname = "user"\nedition = "2024"\n[lib]\npath = "lib.rs"\n'
        (folder / "Cargo.toml").write_text(f"{package}[dev-dependencies]\n{dependency}\n")
        (folder / "lib.rs").write_text(f"#[cfg(test)]\n#[{attribute}]\nfn empty() {{}}\n")
        Program(("cargo", "fetch"), folder=folder).run()
        build = ("cargo", "test", "--no-run", "--offline", "--jobs=2", "--target-dir=target")
        return Program(build, folder=folder).run()[0]


def build(_timer: Timer, words: Sequence[str]) -> None:
    columns = ["without synctest", "with synctest", "added"]
    table = Table("build", "A clean debug build on two cores (s)", columns, words)
    if table.wants(label := "a crate with one test"):
        path = json.dumps(str(BENCH.parent / "crates" / "synctest"), ensure_ascii=False)
        dependency = f"synctest = {{ path = {path} }}"
        without = attempt(partial(_clean_build_seconds, "", "test"))
        linked = attempt(partial(_clean_build_seconds, dependency, "synctest::test"))
        table.row(label, without, linked, difference(linked, without))
