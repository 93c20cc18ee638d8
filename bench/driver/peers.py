"""The tables that set synctest beside other tools. All are release builds."""

import os
from collections.abc import Sequence
from statistics import geometric_mean

from . import programs
from .catalog import HANDOFF, SPAWN, TASKS, THREADS, WAIT
from .table import Table, lowest, ratio
from .timing import Figure, Timer, Workload

OURS = programs.in_process("release")


def _snare(timer: Timer, workload: Workload) -> Figure:
    if workload == WAIT:
        return "no such call"
    kinds = [
        programs.rust_peer("snare", kind, cfg="snare") for kind in ("default", "deterministic")
    ]
    return lowest(*(timer.cost(kind, workload) for kind in kinds))


def threads(timer: Timer, words: Sequence[str]) -> None:
    cores = len(os.sched_getaffinity(0))
    columns = ["synctest", "Go, 1 core", f"Go, {cores} cores", "Go / synctest"]
    table = Table("threads", "Threads (ns)", [*columns, "snare", "snare / synctest"], words)
    leads = []
    for workload in THREADS:
        if table.wants(workload.label):
            ours = timer.cost(OURS, workload)
            go = [timer.cost(programs.go(count), workload) for count in (1, cores)]
            best, snare = lowest(*go), _snare(timer, workload)
            table.row(workload.label, ours, *go, ratio(best, ours), snare, ratio(snare, ours))
            if workload != SPAWN and isinstance(ours, float) and isinstance(best, float):
                leads.append(best / ours)
    if len(leads) == len(THREADS) - 1:
        table.row(
            "geometric mean, but for spawn", *[""] * 3, ratio(geometric_mean(leads), 1), "", ""
        )


def native(timer: Timer, words: Sequence[str]) -> None:
    columns = ["synctest", "no bubble", "no bubble / synctest"]
    table = Table("native", "Against the kernel's own scheduling (ns)", columns, words)
    for workload in (HANDOFF, SPAWN):
        if table.wants(workload.label):
            ours = timer.cost(OURS, workload)
            real = timer.cost(programs.unlinked("release"), workload)
            table.row(workload.label, ours, real, ratio(real, ours))


def tokio(timer: Timer, words: Sequence[str]) -> None:
    columns = [title for tasks in TASKS for title in (tasks.label, "/ synctest")]
    table = Table("tokio", "A sleep in async Rust (ns)", columns, words)
    builders = {
        "synctest, stock tokio": OURS,
        "tokio, paused": programs.rust_peer("tokio"),
        "madsim, its own executor": programs.rust_peer("madsim", cfg="madsim"),
        "turmoil": programs.rust_peer("turmoil"),
    }
    for label in filter(table.wants, [*builders, "snare"]):
        cells: list[Figure] = []
        for tasks in TASKS:
            cost = _snare(timer, tasks) if label == "snare" else timer.cost(builders[label], tasks)
            cells += [cost, ratio(cost, timer.cost(OURS, tasks))]
        table.row(label, *cells)
