"""The command line."""

import argparse
import os
import platform
import resource
import shlex
import sys
from pathlib import Path

from . import network, overhead, peers, processes, python, scale, search
from .process import Program
from .timing import Timer, attempt

TABLES = (
    peers.threads,
    peers.native,
    peers.tokio,
    network.network,
    network.network_seeded,
    network.network_hosts,
    python.asyncio,
    python.marker,
    overhead.paths,
    overhead.outside,
    overhead.tracking,
    overhead.harness,
    overhead.build,
    processes.processes,
    processes.idle_processes,
    processes.systems,
    search.rates,
    search.gallery,
    search.policies,
    search.twins,
    scale.growth,
    scale.memory,
)


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    rust, go = Program(("rustc", "--version")), Program(("go", "env", "GOVERSION"))
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}",
        f"Linux {platform.release()}",
        attempt(lambda: rust.run()[1].split(" (")[0]),
        attempt(lambda: go.run()[1].strip()),
        f"Python {platform.python_version()}",
    ]
    return ", ".join(map(str, parts))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Times synctest and its peers, and prints Markdown tables.",
        epilog=f"The tables: {', '.join(table.__name__ for table in TABLES)}. "
        "For example: bench/run --quick paths/sleep debug",
    )
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="only the rows whose TABLE/ROW has every word"
    )
    parser.add_argument(
        "--quick", action="store_true", help="shorter and fewer runs: rough figures"
    )
    options = parser.parse_args()

    # The usual limit of 1,024 descriptors is too few for the growth rows.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    print(f"`{shlex.join([parser.prog, *sys.argv[1:]])}` on {_machine()}.")
    timer = Timer(options.quick)
    for table in TABLES:
        table(timer, options.words)


if __name__ == "__main__":
    main()
