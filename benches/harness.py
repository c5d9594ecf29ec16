"""What the benchmarks share: running commands, taking turns, and printing rows."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benches/programs"
FIXTURES = ROOT / "crates/taillight/tests/programs"
WORK = Path(os.environ.get("BENCH_DIR", ROOT / "target/bench")).resolve()
PATH = f"{ROOT / 'target/release'}:{WORK / 'peers/release'}:{os.environ['PATH']}"
UNPRIVILEGED = "setpriv --reuid 65534 --regid 65534 --clear-groups" if os.geteuid() == 0 else ""


def run(line: str) -> str:
    """Runs a line of shell in the work folder, and returns its standard output."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=WORK,
        env={**os.environ, "PATH": PATH},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(f"{line} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_peers() -> None:
    run(f"cargo build --release --locked --quiet --manifest-path {ROOT}/benches/peers/Cargo.toml --target-dir peers")


def number(line: str) -> float:
    """The first thing that a command prints."""
    return float(run(line).split()[0])


def seconds(line: str) -> float:
    began = time.perf_counter()
    run(line)
    return time.perf_counter() - began


def peak_mb(line: str) -> float:
    """The most memory that one process of the command had resident."""
    run(f"/usr/bin/time -f %M -o peak {line}")
    return number("cat peak") * 1024 / 1e6


def report(arguments: str = "") -> Any:
    return json.loads(run(f"taillight report --json {arguments}"))


class Turns:
    """Measures each contender once a round, so that the machine's drift falls on all alike."""

    def __init__(self, rounds: int, **contenders: Callable[[], float]) -> None:
        self.results: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(rounds):
            names = list(contenders)
            for name in reversed(names) if turn % 2 else names:
                self.results[name].append(contenders[name]())

    def median(self, name: str) -> float:
        return statistics.median(self.results[name])

    def ratio(self, name: str, to: str, less: str | None = None) -> float:
        """The median of each round's ratio, after taking the `less` contender from both."""
        base = self.median(less) if less else 0.0
        pairs = zip(self.results[name], self.results[to], strict=True)
        return statistics.median((ours - base) / (theirs - base) for ours, theirs in pairs)


def row(measure: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = {True: "met", False: "**missed**", None: ""}[met]
    print(f"| {measure} | {figure} | {target} | {verdict} |", flush=True)
