"""`taillight top` in a terminal, on redis under load: its CPU time, its memory, and how soon it shows a stall.

TOP_SECONDS shortens the run.
"""

import os
import random
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import row, run
from waits import Folder, folder

SECONDS = float(os.environ.get("TOP_SECONDS", "600"))
# `top` holds 30 s of events, so its memory grows for that long.
FILLING_SECONDS = min(40.0, SECONDS / 2)
STALLS = 10
TMUX = "tmux -u -S tmux.socket -f /dev/null"
CLIENT = "redis-cli -s redis.socket"
SERVER = "redis-server --port 0 --unixsocket redis.socket --save '' --enable-debug-command yes"
# The slowest, the latest and the age of the outliers whose root cause is the planted sleep.
STALL_ROW = re.compile(r"[\d.]+ m?s +(\d+) ms +\d+ s +blocked in debugCommand")


@contextmanager
def watched_redis(place: Folder) -> Iterator[int]:
    """Starts redis, its load, and `top` with its default flags. Gives the pid of `top`."""
    server = int(place.run(f"{SERVER} >/dev/null 2>&1 & echo $!"))
    try:
        place.run(f"until {CLIENT} ping; do sleep 0.05; done 2>/dev/null")
        # The load ends when the server does.
        load = f"timeout {SECONDS + 60} redis-benchmark -s redis.socket -r 10000 -n 1000000 -t set,get -l -q"
        place.run(f"{load} >/dev/null 2>&1 &")
        place.run(f"SHELL=/bin/sh LC_ALL=C.UTF-8 {TMUX} new -d -x 120 -y 40 'exec taillight top -p {server}'")
        yield int(place.run(f"{TMUX} display-message -p '#{{pane_pid}}'"))
        place.run(f"{TMUX} send-keys q")
    finally:
        run(f"kill {server}")


def screen(place: Folder) -> str:
    capture = ["tmux", "-u", "-S", str(place.path / "tmux.socket"), "capture-pane", "-p"]
    return subprocess.run(capture, capture_output=True, text=True, check=True).stdout


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def commands(place: Folder) -> int:
    return int(place.run(f"{CLIENT} info stats | grep total_commands_processed").split(":")[1])


def seconds_to_show(place: Folder, stall_ms: int) -> float:
    """Stalls the server, and times from the stall's start until the screen has all of it, with its cause."""
    began = time.monotonic()
    place.run(f"{CLIENT} debug sleep {stall_ms / 1000}")
    while time.monotonic() - began < 10:
        shown = STALL_ROW.search(screen(place))
        if shown and int(shown[1]) >= stall_ms:
            return time.monotonic() - began
        time.sleep(0.05)
    return float("inf")


def redis_under_load() -> None:
    with folder() as place, watched_redis(place) as top:
        began, first_commands = time.monotonic(), commands(place)
        time.sleep(FILLING_SECONDS)
        memory, delays = [resident_mb(top)], []
        for stall in range(STALLS):
            # Each is longer than the last, which tells them apart, and starts at a random part of a second.
            time.sleep(random.random())
            delays.append(seconds_to_show(place, 100 + 25 * stall))
            due = began + FILLING_SECONDS + (SECONDS - FILLING_SECONDS) * (stall + 1) / STALLS
            time.sleep(max(0.0, due - time.monotonic()))
            memory.append(resident_mb(top))
        seconds = time.monotonic() - began
        share, rate = cpu_seconds(top) / seconds, (commands(place) - first_commands) / seconds

    measure = f"`top` on redis at {rate:,.0f} requests a second, for {seconds:.0f} s"
    row(measure, f"{share:.1%} of a core", "under 10%", share < 0.1)
    figure = f"{memory[0]:.0f} MB after {FILLING_SECONDS:.0f} s, at most {max(memory):.0f} MB, and {memory[-1]:.0f} MB at the end"
    row("… its memory", figure, "flat: within 10%", max(memory) <= 1.1 * memory[0])
    measure = f"… from the start of a planted stall until it is on screen with its cause, the worst of {STALLS}"
    row(measure, f"{max(delays):.2f} s", "within 2 s", max(delays) <= 2)
