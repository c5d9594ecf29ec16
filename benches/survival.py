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

from harness import PROGRAMS, ROOT, WORK, row, run

KILLS = 200


def lost_seconds(victim: str, delay: float) -> float:
    """How much of the time before the kill is missing. It is infinite if the file is unreadable or false."""
    taillight = ROOT / "target/release/taillight"
    with tempfile.TemporaryDirectory() as folder:
        command = [str(taillight), "record", str(WORK / "ticks")]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
            assert recorder.stdout
            target = int(recorder.stdout.readline())
            time.sleep(delay)
            os.kill(recorder.pid if victim == "recorder" else target, signal.SIGKILL)
            killed = time.monotonic()
            has_run_on = recorder.stdout.read() == b"done\n"
        ticks = [float(line) for line in Path(folder, "ticks").read_text().split()]
        said = subprocess.run([taillight, "report", "--json"], cwd=folder, capture_output=True, check=False)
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


def kills() -> None:
    run(f"gcc -O2 -finstrument-functions {PROGRAMS}/ticks.c -o ticks")
    moments = random.Random(1)
    for victim in "recorder", "target":
        with ThreadPoolExecutor(10) as pool:
            losses = list(pool.map(partial(lost_seconds, victim), [moments.uniform(0, 1.8) for _ in range(KILLS)]))
        figure = f"{sum(loss < float('inf') for loss in losses)} true files, at most {max(losses):.2f} s missing"
        row(f"SIGKILL to the {victim} at {KILLS} random moments", figure, "all, and under 1 s", max(losses) < 1)
