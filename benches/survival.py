"""Kills the recorder, and separately the target, at random moments, and checks what the file then says."""

import json
import os
import random
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import FIXTURES, PROGRAMS, ROOT, WORK, row, run

KILLS = 200
TAILLIGHT = str(ROOT / "target/release/taillight")


def lost_seconds(program: str, victim: str, delay: float) -> float:
    """How much of the time before the kill is missing. It is infinite if the file is unreadable or false."""
    with tempfile.TemporaryDirectory() as folder:
        command = [TAILLIGHT, "record", str(WORK / program)]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
            assert recorder.stdout
            target = int(recorder.stdout.readline())
            time.sleep(delay)
            os.kill(recorder.pid if victim == "recorder" else target, signal.SIGKILL)
            killed = time.monotonic()
            has_run_on = recorder.stdout.read() == b"done\n"
        ticks = [float(line) for line in Path(folder, "ticks").read_text().split()]
        said = subprocess.run([TAILLIGHT, "report", "--json"], cwd=folder, capture_output=True, check=False)
    if said.returncode:
        return float("inf")
    report = json.loads(said.stdout)
    counts = {entry["name"]: entry for entry in report["rows"]}
    count = counts.get("tick", {}).get("count", 0)
    ends_truly = (
        report["run"]["signal"] == "SIGKILL" if victim == "target" else has_run_on and not report["trust"]["complete"]
    )
    is_true = count <= sum(tick < killed + 0.1 for tick in ticks) + 1 and counts.get("main", {}).get("max_ns") is None
    return max(0.0, killed - min(ticks[count:], default=killed)) if ends_truly and is_true else float("inf")


def stays_correct(attaches: bool, delay: float) -> bool:
    """Kills the recorder of a program that checks all its results, while it may be patching that."""
    program = str(WORK / "live")
    with tempfile.TemporaryDirectory() as folder:
        start = partial(
            subprocess.Popen,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        first = start([program] if attaches else [TAILLIGHT, "record", program])
        assert first.stdin and first.stdout
        first.stdout.readline()
        recorder = start([TAILLIGHT, "record", "--calls", "auto", "-p", str(first.pid)]) if attaches else first
        time.sleep(delay)
        recorder.kill()
        recorder.wait()
        time.sleep(0.1)
        first.stdin.close()
        is_correct = first.stdout.read() == "correct\n"
        first.wait()
    return is_correct


def kills() -> None:
    run(f"gcc -O2 -finstrument-functions {PROGRAMS}/ticks.c -o ticks && gcc -O2 {PROGRAMS}/ticks.c -o ticks-plain")
    run(f"gcc -O2 -pthread {FIXTURES}/live.c -o live")
    moments = random.Random(1)
    for program, build in ("ticks-plain", "a patched program"), ("ticks", "a program with hooks"):
        for victim in "recorder", "target":
            with ThreadPoolExecutor(10) as pool:
                delays = [moments.uniform(0, 1.8) for _ in range(KILLS)]
                losses = list(pool.map(partial(lost_seconds, program, victim), delays))
            figure = f"{sum(loss < float('inf') for loss in losses)} true files, at most {max(losses):.2f} s missing"
            measure = f"SIGKILL to the {victim} at {KILLS} random moments, with {build}"
            row(measure, figure, "all, and under 1 s", max(losses) < 1)
    for attaches, how in (False, "launched"), (True, "attached to"):
        with ThreadPoolExecutor(2) as pool:
            delays = [moments.uniform(0, 0.25) for _ in range(KILLS)]
            correct = sum(pool.map(partial(stays_correct, attaches), delays))
        measure = f"Right results after SIGKILL to the recorder, in its first 250 ms with a program that it {how}"
        row(measure, f"{correct} of {KILLS}", "all", correct == KILLS)
