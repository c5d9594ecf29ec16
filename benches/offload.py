"""`offload`, beside DPDK's own benchmark."""

import json
import re
from typing import Any

from harness import Turns, peak_mb, row, run

EAL = "--no-pci --no-huge -m 1024 --no-shconf --no-telemetry --vdev=compress_isal"


def offload(arguments: str) -> Any:
    return json.loads(run(f"taillight offload --json {arguments}"))["rows"][0]


def dpdk() -> None:
    run("head -c 3M /usr/bin/perf > corpus")
    ratios = {}

    def ours() -> float:
        result = offload(f"corpus --engine dpdk --eal '{EAL}' --size 16k --batch 32 --loops 30")
        ratios["ours"] = result["ratio"]
        return float(result["gbit_per_s"])

    def theirs() -> float:
        flags = "--input-file corpus --seg-sz 16384 --max-num-sgl-segs 1 --compress-level 1 --num-iter 30 --burst-sz 32"
        said = run(f"dpdk-test-compress-perf {EAL} --lcores 0@0,1@1 -- --driver-name compress_isal {flags} 2>&1")
        percent, gbit = re.findall(r"^ +1 +1 +\d+ +([\d.]+) +([\d.]+)", said, re.MULTILINE)[0]
        ratios["theirs"] = float(percent) / 100
        return float(gbit)

    turns = Turns(7, ours=ours, theirs=theirs)
    ratio, sizes = turns.ratio("ours", "theirs"), ratios["ours"] / ratios["theirs"]
    measure = f"`compress_isal`, against `dpdk-test-compress-perf`'s {turns.median('theirs'):.2f} Gb/s"
    row(measure, f"{turns.median('ours'):.2f} Gb/s, {ratio:.2f}×", "within 10%", abs(ratio - 1) <= 0.1)
    row(f"… and its ratio of {ratios['theirs']:.2%}", f"{ratios['ours']:.2%}", "within 1%", abs(sizes - 1) <= 0.01)


def harness() -> None:
    line = "--engine none --size 4k"
    each = Turns(5, ours=lambda: 1e9 / offload(line)["rate_per_s"]).median("ours")
    row("A request of an engine that does nothing", f"{each:.0f} ns", "under 100 ns", each < 100)
    short, long = (peak_mb(f"taillight offload {line} --loops {loops}") for loops in (10_000, 100_000))
    row(
        "Memory of `offload` for 5 and 50 million requests",
        f"{short:.0f} MB and {long:.0f} MB",
        "flat",
        long < 1.1 * short + 2,
    )
