"""Probes, `why` and the flight recorder."""

import json
import os
import struct
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import (
    FIXTURES,
    PATH,
    PROGRAMS,
    ROOT,
    UNPRIVILEGED,
    WORK,
    Turns,
    build_peers,
    number,
    peak_mb,
    report,
    row,
    run,
    seconds,
)

KINDS = ["code", "blocked", "preempted", "page_faults", "queued", "recorder", "unexplained"]
SPANS = 1_500_000


def why(arguments: str) -> Any:
    return json.loads(run(f"taillight why --json {arguments}"))


def probes() -> None:
    build_peers()
    for name, flag in ("spans", ""), ("spans-floor", "-DFLOOR"), ("spans-plain", "-DPLAIN"):
        run(f"gcc -O2 {flag} {PROGRAMS}/spans.c -o {name}")
    # In a network namespace of its own, Tracy's port is free.
    peer = "unshare --net sh -c 'ip link set lo up && TRACY_PORT=8086 exec taskset -c 1 spans $0 $1'"
    lost = []

    def recorded(what: str) -> float:
        ns = number(f"taskset -c 1 taillight record --calls all -- taskset -c 0 ./spans {what} {SPANS}")
        lost.append(report()["trust"]["lost_events"])
        return ns

    turns = Turns(
        21,
        plain=lambda: number("taskset -c 0 ./spans-plain span 100000000"),
        alone=lambda: number("taskset -c 0 ./spans request 100000000"),
        floor=lambda: number(f"taskset -c 0 ./spans-floor request {SPANS}"),
        span=lambda: recorded("span"),
        request=lambda: recorded("request"),
        Tracy=lambda: number(f"{peer} tracy {SPANS}"),
        fastrace=lambda: number(f"{peer} fastrace {SPANS}"),
    )
    added = {name: turns.median(name) - turns.median("plain") for name in turns.results}
    peers = f"Tracy's {added['Tracy']:.0f} ns and fastrace's {added['fastrace']:.0f} ns"
    for name in "span", "request":
        ratio = turns.ratio(name, "floor", less="plain")
        met = ratio <= 1.25 and added[name] < min(added["Tracy"], added["fastrace"]) and not any(lost)
        measure = f"A {name}, against the floor's {added['floor']:.1f} ns, {peers}"
        row(measure, f"{added[name]:.1f} ns, {ratio:.2f}×, {sum(lost)} lost", "at most 1.25×, and under both", met)
    row("A probe with no recorder", f"{added['alone'] / 2:.2f} ns", "at most 1 ns", added["alone"] <= 2)


def planted() -> None:
    matrix: Counter[tuple[str, str]] = Counter()
    for source, flags, shortest in ("calls", "-finstrument-functions", 1), ("spans", "-DSPANS", 1), ("samples", "", 10):
        right = total = 0
        with tempfile.TemporaryDirectory() as folder:
            run(f"gcc -O2 -g {flags} -I{ROOT}/include {FIXTURES}/planted.c -o {folder}/planted -lm")
            run(f"cp $(which taillight) {folder} && chmod 777 {folder}")
            for seed in range(4):
                faults = run(
                    f"cd {folder} && {UNPRIVILEGED} ./taillight record --calls compiled ./planted {seed} 50 {shortest} 200"
                )
                rows = {entry["id"]: entry for entry in why(f"{folder}/taillight.tl --name get --top 2000")["rows"]}
                for request, kind, place in map(str.split, faults.splitlines()):
                    cause = rows[int(request)]["causes"][0]
                    # With no calls or spans, and no root, a sleep is known only by its stage.
                    where = "serve" if (source, kind) == ("samples", "blocked") else place
                    is_right = cause["kind"] == kind and where in cause["where"]
                    matrix[kind, cause["kind"] if is_right or cause["kind"] != kind else "wrong place"] += 1
                    right, total = right + is_right, total + 1
        measure = f"Right first cause and place, from {source}, {shortest} to 200 ms"
        row(measure, f"{right} of {total}", "at least 95%", right >= 0.95 * total)
    for kind in KINDS[:5]:
        found = [f"{matrix[kind, said]} {said}" for said in [*KINDS, "wrong place"] if matrix[kind, said]]
        row(f"… planted as `{kind}`, and given as", ", ".join(found))


def scale() -> None:
    run(f"gcc -O2 {PROGRAMS}/spans.c -o spans && gcc -O2 -finstrument-functions {PROGRAMS}/calls.c -o calls")
    for what, command in ("requests", "./spans request"), ("calls", "./calls"):
        run(f"taillight record --calls all --lossless {command} 50000000")
        turns = Turns(3, why=lambda: seconds("taillight why"), report=lambda: seconds("taillight report"))
        ratio, peak = turns.ratio("why", "report"), peak_mb("taillight why")
        figure = f"{turns.median('why'):.1f} s, {ratio:.2f}× `report`, {peak:.0f} MB"
        row(f"`why` on 100 million events of {what}", figure, "at most 3×, under 512 MB", ratio <= 3 and peak < 512)


def flight() -> None:
    length = int(os.environ.get("FLIGHT_SECONDS", "600"))
    run(f"gcc -O2 {PROGRAMS}/steady.c -o steady")
    line = f"exec taskset -c 1 taillight record --flight 64M --trigger 'get>4ms' -- taskset -c 0 ./steady {length}"
    recorder = subprocess.Popen(line, shell=True, cwd=WORK, env={**os.environ, "PATH": PATH}, stdout=subprocess.PIPE)
    resident, sizes, until = [], [], time.monotonic() + length - 2
    while time.monotonic() < until:
        time.sleep(1)
        resident.append(
            int(Path(f"/proc/{recorder.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        )
        sizes.append((WORK / "taillight.tl").stat().st_size)
    stalls = set(map(int, recorder.communicate()[0].split()))
    saved = stalls & {entry["id"] for entry in why("--top 10000")["rows"]}
    timed = report("--view requests")["rows"][0]["count"]
    figure = f"{len(saved)} of {len(stalls)} stalls saved, {timed:,} requests timed"
    row(f"Flight recorder at a million requests a second for {length} s", figure, "every stall", saved == stalls)
    early, late = resident[length // 5], resident[-1]
    row(
        "… its memory, a fifth of the way and at the end",
        f"{early:.0f} MB and {late:.0f} MB",
        "flat",
        0 < late < 1.05 * early,
    )
    if sizes != sorted(sizes):
        row("… written with no trigger", "unknown: other stalls filled the file", "histograms alone", False)
        return
    # A window's events may be written in the second before the line that says why.
    data = (WORK / "taillight.tl").read_bytes()
    spans = list(zip(sizes, sizes[1:], strict=False))
    kinds = [written(data, *span) for span in spans]
    quiet = [at for at in range(1, len(spans) - 1) if "saved" not in kinds[at] | kinds[at + 1]]
    found = set().union(*(kinds[at] for at in quiet))
    most = max(spans[at][1] - spans[at][0] for at in quiet)
    figure = f"{', '.join(sorted(found))}, at most {most / 1000:.1f} kB a second"
    row(f"… written in the {len(quiet)} seconds with no trigger", figure, "histograms alone", found == {"histogram"})


def written(data: bytes, start: int, end: int) -> set[str]:
    """What the chunks of a recording that begin in this range hold. An index is left out."""
    kinds, at = set(), 16
    while at < end:
        kind, stored = struct.unpack_from("<4xI16xI", data, at)
        if at >= start and kind == 1:
            lines = subprocess.check_output(["zstd", "-d"], input=data[at + 52 : at + 52 + stored]).splitlines()
            kinds |= {json.loads(line)["kind"] for line in lines}
        elif at >= start and kind != 2:
            kinds.add("events")
        at += 52 + stored
    return kinds
