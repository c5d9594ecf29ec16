"""Two testpmd processes that exchange packets over memif."""

import re

from harness import ROOT, WORK, Turns, number, report, row, run

MEMIF = ROOT / "benches/dpdk/memif"
INSTRUMENTED = "dpdk/testpmd-instrumented"


def build() -> None:
    run(f"{ROOT}/benches/dpdk/build dpdk")


def write_ceiling() -> None:
    """The instrumented build with every hook call overwritten by a no-op, and every tail call by `ret`."""
    image = bytearray((WORK / INSTRUMENTED).read_bytes())
    listing = run(f"objdump -d -F {INSTRUMENTED} | grep -E '>.*:$|__cyg_profile_func_.*@plt'")
    shift = 0
    for line in listing.splitlines():
        if heading := re.match(r"([0-9a-f]+) <.*File Offset: 0x([0-9a-f]+)\):", line):
            shift = int(heading[2], 16) - int(heading[1], 16)
        elif site := re.match(r" *([0-9a-f]+):\t(e8|e9) ", line):
            at = int(site[1], 16) + shift
            image[at : at + 5] = b"\x0f\x1f\x44\x00\x00" if site[2] == "e8" else b"\xc3\xcc\xcc\xcc\xcc"
    (WORK / "testpmd-ceiling").write_bytes(image)
    (WORK / "testpmd-ceiling").chmod(0o755)


def under_uftrace(binary: str, flags: str = "") -> float:
    """The rate with each side under its own uftrace."""
    line = f'exec uftrace record --no-libcall --no-event {flags} -d "$PWD/uftrace.$$" {binary} "$@"'
    (WORK / "testpmd-uftrace").write_text(f"#!/bin/sh\n{line}\n")
    (WORK / "testpmd-uftrace").chmod(0o755)
    return number(f"{MEMIF} ./testpmd-uftrace 1 && rm -r uftrace.[0-9]*")


def throughput() -> None:
    build()
    write_ceiling()
    run(f"taillight record -- {MEMIF} {INSTRUMENTED} 1")
    muted = {entry["name"] for entry in report("--view calls")["rows"] if entry["muted"]}
    # `-H` hides a function and keeps its callees, as muting does.
    hidden = " ".join(f"-H {name}" for name in sorted(muted) if name.isidentifier())
    turns = Turns(
        7,
        plain=lambda: number(f"{MEMIF} dpdk/testpmd-plain 2"),
        ceiling=lambda: number(f"{MEMIF} ./testpmd-ceiling 2"),
        taillight=lambda: number(f"taillight record -- {MEMIF} {INSTRUMENTED} 2"),
        empty=lambda: number(f"{MEMIF} {INSTRUMENTED} 1"),
        hiding=lambda: under_uftrace(INSTRUMENTED, hidden),
        uftrace=lambda: under_uftrace(INSTRUMENTED),
        every=lambda: number(f"taillight record --calls all --lossless -- {MEMIF} {INSTRUMENTED} 1"),
    )
    row("DPDK built with hooks, default mode", f"{turns.median('taillight'):.2f} Mpps")
    for peer, name, least in (
        ("plain", "the plain build", None),
        ("ceiling", "the ceiling", 0.8),
        ("empty", "the same binary with glibc's empty hooks", 3.0),
        ("hiding", f"uftrace hiding the same {len(muted)} functions", None),
        ("uftrace", "uftrace recording every call, which is more work", 100.0),
    ):
        ratio = turns.ratio("taillight", peer)
        target, met = (f"at least {least:g}×", ratio >= least) if least else ("", None)
        row(f"… against {name}, {turns.median(peer):.3g} Mpps", f"{ratio:.2f}×", target, met)
    figure = f"{turns.median('every'):.2f} Mpps, {turns.ratio('every', 'uftrace'):.1f}×"
    row("With `--calls all --lossless`, against uftrace recording every call", figure)


def size() -> None:
    build()
    run(f"taillight record --calls all --lossless -- {MEMIF} {INSTRUMENTED}")
    each = (WORK / "taillight.tl").stat().st_size / report()["run"]["calls"]
    row("On disk, DPDK with `--calls all`", f"{each:.2f} bytes a call", "at most 4", each <= 4)
