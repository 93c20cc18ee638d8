"""The workloads that more than one table uses."""

from .timing import Workload

EMPTY = Workload("empty", "empty")
WAIT = Workload("wait", "wait")
SPAWN = Workload("spawn", "spawn")
HANDOFF = Workload("hand-off", "handoff", 2)
THREADS = (
    EMPTY,
    Workload("sleep", "sleepers"),
    Workload("sleepers100", "sleepers", 100),
    Workload("pingpong", "pingpong"),
    Workload("timeout", "timeout"),
    WAIT,
    SPAWN,
)
TASKS = (Workload("1 task", "tasks"), Workload("10,000 tasks", "tasks", 10_000))
