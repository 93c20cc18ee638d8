"""The tables of the network between hosts."""

from collections.abc import Sequence
from dataclasses import replace

from . import programs
from .programs import PROFILES, Builder
from .table import Table, ratio
from .timing import Timer, Workload

REQUESTS = (
    Workload("25 ms links", "far-requests"),
    Workload("a request every 100 ms", "rare-requests"),
    Workload("back to back on 1 ms links", "near-requests"),
)
OTHERS = (
    Workload("a datagram and its reply", "datagrams"),
    Workload("a new connection", "connections"),
    Workload("64 KiB of a long stream", "bulk"),
)
RINGS = (("a tokio runtime on each host", "ring"), ("one thread for all", "ring-of-sockets"))
FEW, MANY = 3, 300


def _seeded(builder: Builder) -> Builder:
    return lambda: replace(builder(), settings=(("SYNCTEST_SEED", "1"),))


def network(timer: Timer, words: Sequence[str]) -> None:
    columns = ["synctest", "turmoil", "turmoil / synctest", "madsim", "madsim / synctest"]
    table = Table("network", "A request and its reply between two hosts (ns)", columns, words)
    for workload in REQUESTS:
        if table.wants(workload.label):
            ours = timer.cost(programs.in_process("release"), workload)
            turmoil = timer.cost(programs.rust_peer("turmoil"), workload)
            madsim = timer.cost(programs.rust_peer("madsim", cfg="madsim"), workload)
            table.row(
                workload.label, ours, turmoil, ratio(turmoil, ours), madsim, ratio(madsim, ours)
            )


def network_seeded(timer: Timer, words: Sequence[str]) -> None:
    columns = ["no seed", "seed 1", "seed 1 / no seed"]
    table = Table("network_seeded", "The network with a seed (ns)", columns, words)
    for profile in PROFILES:
        ours = programs.in_process(profile)
        for workload in (*REQUESTS, *OTHERS):
            if table.wants(label := f"{workload.label}, {profile}"):
                plain, seeded = (timer.cost(kind, workload) for kind in (ours, _seeded(ours)))
                table.row(label, plain, seeded, ratio(seeded, plain))


def network_hosts(timer: Timer, words: Sequence[str]) -> None:
    columns = [f"{FEW} hosts", f"{MANY} hosts", f"{MANY} / {FEW}"]
    table = Table("network_hosts", "A message round a ring of hosts (ns)", columns, words)
    for profile in PROFILES:
        ours = programs.in_process(profile)
        for what, name in RINGS:
            if table.wants(label := f"{what}, {profile}"):
                few, many = (timer.cost(ours, Workload(what, name, size)) for size in (FEW, MANY))
                table.row(label, few, many, ratio(many, few))
