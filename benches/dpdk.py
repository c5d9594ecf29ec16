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


def throughput() -> None:
    build()
    write_ceiling()
    uftrace = f'exec uftrace record --no-libcall --no-event -d "$PWD/uftrace.$$" {INSTRUMENTED} "$@"'
    (WORK / "testpmd-uftrace").write_text(f"#!/bin/sh\n{uftrace}\n")
    (WORK / "testpmd-uftrace").chmod(0o755)
    turns = Turns(
        5,
        plain=lambda: number(f"{MEMIF} dpdk/testpmd-plain"),
        ceiling=lambda: number(f"{MEMIF} ./testpmd-ceiling"),
        taillight=lambda: number(f"taillight record -- {MEMIF} {INSTRUMENTED}"),
        empty=lambda: number(f"{MEMIF} {INSTRUMENTED}"),
        uftrace=lambda: number(f"{MEMIF} ./testpmd-uftrace && rm -r uftrace.[0-9]*"),
    )
    row("DPDK over memif, default mode", f"{turns.median('taillight'):.2f} Mpps")
    for peer, name, least in (
        ("empty", "the same binary with no tracer", 3.0),
        ("uftrace", "uftrace", 100.0),
        ("ceiling", "the ceiling", 0.8),
        ("plain", "the plain build", None),
    ):
        ratio = turns.ratio("taillight", peer)
        target, met = (f"at least {least:g}×", ratio >= least) if least else ("", None)
        row(f"… against {name}, {turns.median(peer):.3g} Mpps", f"{ratio:.2f}×", target, met)
    row("… and the ceiling against no tracer", f"{turns.ratio('ceiling', 'empty'):.2f}×")
    row("… and the ceiling against uftrace", f"{turns.ratio('ceiling', 'uftrace'):.0f}×")


def size() -> None:
    build()
    run(f"taillight record --calls all --lossless -- {MEMIF} {INSTRUMENTED}")
    each = (WORK / "taillight.tl").stat().st_size / report()["run"]["calls"]
    row("On disk, DPDK with `--calls all`", f"{each:.2f} bytes a call", "at most 4", each <= 4)
