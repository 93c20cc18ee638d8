"""Builds each program when a row first needs it."""

import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .process import BENCH, TARGET, NoFigure, Program

PROFILES = ("release", "debug")
# A time limit takes the place of the limit on jumps.
NO_JUMP_LIMIT = ("--time-limit", "200y")

Builder = Callable[[], Program]
"""Makes a program ready, or raises `NoFigure`."""


@cache
def _attempt(step: Program) -> str | NoFigure:
    print(f"preparing: {step}", file=sys.stderr)
    try:
        return step.run()[1]
    except NoFigure as reason:
        return reason


def prepare(step: Program, otherwise: str) -> str:
    """Runs a build step once, however many rows need it, and returns its output."""
    result = _attempt(step)
    if isinstance(result, NoFigure):
        raise NoFigure(f"{otherwise}\n{result}")
    return result


def _profile(profile: str) -> tuple[str, str]:
    return ("--profile", "dev" if profile == "debug" else profile)


def _cargo(
    folder: Path, target: str, *arguments: str, cfg: str = "", otherwise: str = "did not build"
) -> Path:
    """Builds with cargo, and returns the path of the executable called `target`."""
    settings = (("RUSTFLAGS", f"--cfg {cfg}"),) if cfg else ()
    step = Program(("cargo", "build", "--message-format=json", *arguments), settings, folder)
    messages = map(json.loads, prepare(step, otherwise).splitlines())
    return next(
        Path(message["executable"])
        for message in messages
        if message.get("executable") and message["target"]["name"] == target
    )


def _ours(target: str, profile: str) -> Path:
    return _cargo(BENCH, target, "--bins", "--test=attribute", *_profile(profile))


def _command(name: str) -> Path:
    return _cargo(BENCH.parent, name, "--release", "--package=cargo-synctest")


def unlinked(profile: str) -> Builder:
    return lambda: Program((_ours("workloads", profile),))


def linked_outside(profile: str) -> Builder:
    return lambda: Program((_ours("linked", profile), "outside"))


def in_process(profile: str) -> Builder:
    return lambda: Program((_ours("linked", profile),))


def tests(profile: str, *arguments: str) -> Builder:
    return lambda: Program((_ours("attribute", profile), *arguments))


def attribute(profile: str) -> Builder:
    return tests(profile, "--exact", "workload")


def without_debug_info(inner: Builder) -> Builder:
    def build() -> Program:
        program, *arguments = inner().arguments
        copy = f"{program}-stripped"
        prepare(Program(("strip", "--strip-debug", "-o", copy, program)), "missing: needs strip")
        return Program((copy, *arguments))

    return build


def cargo_synctest(profile: str) -> Builder:
    selection = ("--package=workloads", "--test=plain", *_profile(profile))

    def build() -> Program:
        _cargo(BENCH, "plain", *selection)
        return Program((_command("cargo-synctest"), "synctest", *NO_JUMP_LIMIT, *selection))

    return build


def synctest_run(inner: Builder) -> Builder:
    return lambda: Program((_command("synctest"), "run", *NO_JUMP_LIMIT, "--", *inner().arguments))


def example_test(folder: Path, target: str, name: str) -> Builder:
    return lambda: Program((_cargo(folder, target, f"--test={target}"), name))


def rust_peer(name: str, *arguments: str, cfg: str = "") -> Builder:
    def build() -> Program:
        folder, otherwise = BENCH / "peers" / name, f"missing: {name} did not build"
        peer = _cargo(folder, "peer", "--release", cfg=cfg, otherwise=otherwise)
        return Program((peer, *arguments))

    return build


def go(processors: int) -> Builder:
    def build() -> Program:
        binary = TARGET / "go-peer"
        step = Program(("go", "test", "-c", "-o", binary), folder=BENCH / "peers" / "go")
        prepare(step, "missing: needs Go 1.25 on PATH")
        return Program((binary,), (("GOMAXPROCS", str(processors)),))

    return build
