"""The embedded sampler beside libunwind and framehop, and merging the ranks of a large job."""

import shutil
import struct
from functools import partial

from harness import FIXTURES, PROGRAMS, ROOT, WORK, Turns, build_peers, number, peak_mb, report, row, run, seconds

LIBRARY = ROOT / "target/release/libtaillight_sampler"


def handler() -> None:
    build_peers()
    peers = f"{WORK}/peers/release/libtaillight_peers.so"
    run(f"gcc -O2 -fomit-frame-pointer {PROGRAMS}/handler.c {LIBRARY}.a {peers} -lunwind -lm -o handler")
    sides = "taillight", "empty", "framehop", "unw_backtrace", "unw_step"
    depths = {side: run(f"./handler {side}").split()[1] for side in sides}
    turns = Turns(9, **{side: partial(number, f"./handler {side}") for side in sides})
    ours = turns.median("taillight")
    measure = f"The sampler's handler, {depths['taillight']} frames with no frame pointers"
    row(measure, f"{ours:.0f} ns", "under 2 µs", ours < 2000)
    row("… of which an empty handler, timed the same way, takes", f"{turns.median('empty'):.0f} ns")
    for peer in sides[2:]:
        measure = f"… against {turns.median(peer):.0f} ns for {depths[peer]} frames with `{peer}`"
        row(measure, f"{turns.ratio('taillight', peer):.2f}×")


def first_samples(profile: bytes, wanted: int) -> bytes:
    """A PFLW file, cut to that many samples."""
    entries, at = [], 64
    while wanted:
        depth, count = struct.unpack_from("<QQ", profile, at)
        entries.append(struct.pack("<QQ", depth, min(count, wanted)) + profile[at + 16 : at + 16 + 8 * depth])
        at, wanted = at + 16 + 8 * depth, wanted - min(count, wanted)
    return profile[:8] + struct.pack("<Q", len(entries)) + profile[16:64] + b"".join(entries)


def merge() -> None:
    """Each rank is a copy of one real profile of a program that has thousands of distinct stacks."""
    run(f"g++ -O2 {FIXTURES}/hammer.cpp -o hammer && rm -rf rank job")
    settings = "TAILLIGHT_SAMPLER_FREQUENCY=5000 TAILLIGHT_SAMPLER_FOLDER=rank TAILLIGHT_SAMPLER_NAME=one"
    samples, length = 0, 0
    while samples < 10_000:
        length += 1
        run(f"{settings} LD_PRELOAD={LIBRARY}.so ./hammer {length}")
        samples = report("rank --view samples")["trust"]["samples"]
    profile, libraries = (
        first_samples((WORK / "rank/one.pflw").read_bytes(), 10_000),
        (WORK / "rank/one.libmap").read_bytes(),
    )
    (WORK / "job").mkdir()
    results = []
    for first, ranks in (0, 400), (400, 4096):
        for rank in range(first, ranks):
            (WORK / f"job/rank_{rank}.pflw").write_bytes(profile)
            (WORK / f"job/rank_{rank}.libmap").write_bytes(libraries[:8] + rank.to_bytes(4, "little") + libraries[12:])
        line = "taillight report job --view ranks"
        results.append((seconds(line), peak_mb(line)))
    shutil.rmtree(WORK / "job")
    (few, _), (many, megabytes) = results
    measure = f"Merging 4,096 ranks, each of 10,000 samples in {int.from_bytes(profile[8:16], 'little')} stacks"
    row(measure, f"{many:.1f} s, {megabytes:.0f} MB", "under 10 s and 1 GB", many < 10 and megabytes < 1000)
    row(f"… against {few:.2f} s for 400 ranks", f"{many / few:.1f}×", "linear, which is 10.2×", many / few < 11.3)
