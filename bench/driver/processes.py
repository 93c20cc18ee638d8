"""The tables of child processes, and of real servers."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from . import programs
from .process import BENCH, NoFigure, Program
from .programs import PROFILES, Builder
from .table import Table, ratio
from .timing import Figure, Timer, Workload, attempt

COSTS = (Workload("a round trip", "process-trips"), Workload("a start", "process-starts"))
JUMPS = (("a jump", "idle-processes"), ("a jump and a round trip", "woken-processes"))
COMPUTATION = "awk 'BEGIN { for (i = 0; i < 30000000; i++) sum += i }'"
NOBODY = 65_534


def _ways() -> list[tuple[str, Builder]]:
    command = ("synctest run", programs.synctest_run(programs.unlinked("release")))
    return [*((f"attribute, {name}", programs.attribute(name)) for name in PROFILES), command]


def processes(timer: Timer, words: Sequence[str]) -> None:
    table = Table("processes", "Child processes (ns)", ["no bubble", "bubble", "ratio"], words)
    for way, builder in _ways():
        for workload in COSTS:
            if table.wants(label := f"{workload.label}, {way}"):
                plain = timer.cost(programs.unlinked("release"), workload)
                ours = timer.cost(builder, workload)
                table.row(label, plain, ours, ratio(ours, plain))


def idle_processes(timer: Timer, words: Sequence[str]) -> None:
    table = Table("idle_processes", "Idle processes (ns)", ["2", "100", "ratio"], words)
    for way, builder in _ways():
        for what, name in JUMPS:
            if table.wants(label := f"{what}, {way}"):
                few, many = (timer.cost(builder, Workload(what, name, size)) for size in (2, 100))
                table.row(label, few, many, ratio(many, few))


def _milliseconds(timer: Timer, builder: Builder, **settings: object) -> Figure:
    return attempt(lambda: 1000 * timer.best(lambda: builder().run(settings)[0]))


@cache
def _template(folder: Path) -> Path:
    """A fresh PostgreSQL cluster that any user may copy."""
    tools = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not tools:
        raise NoFigure("missing: needs PostgreSQL")
    as_user: tuple[str, ...] = ()
    if folder.stat().st_uid == 0:
        shutil.chown(folder, NOBODY, NOBODY)
        as_user = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    initdb = Program((*as_user, tools[-1], "-NAtrust", "-Utest", "data"), folder=folder)
    programs.prepare(initdb, "initdb failed")
    return folder / "data"


def systems(timer: Timer, words: Sequence[str]) -> None:
    table = Table("systems", "Whole systems (ms)", ["real clock", "bubble", "real / bubble"], words)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def server_test(timer: Timer, test: str, clock: str) -> Figure:
            builder = programs.example_test(
                BENCH.parent / "examples" / "databases", "databases", test
            )
            template = _template(folder)
            return _milliseconds(timer, builder, POSTGRES_TEMPLATE=template, SYNCTEST_CLOCK=clock)

        if table.wants(label := "the job queue on PostgreSQL"):
            real = attempt(partial(server_test, Timer(quick=True), "a_job_goes", "real"))
            ours = attempt(partial(server_test, timer, "a_job_goes", "exact"))
            table.row(label, real, ours, ratio(real, ours))
        if table.wants(label := "three idle hours of PostgreSQL"):
            ours = attempt(partial(server_test, timer, "postgres_has", "exact"))
            table.row(label, "3 h", ours, "")
        if table.wants(label := "make -j2 of two computations"):
            (folder / "Makefile").write_text(f"all: a b\na b:\n\t@{COMPUTATION}\n")
            make = partial(Program, ("make", "-j2", "-C", folder))
            real, ours = (_milliseconds(timer, way) for way in (make, programs.synctest_run(make)))
            table.row(label, real, ours, ratio(real, ours))
