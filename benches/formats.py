"""Other tools' files, and the HTML page."""

import calls
import dpdk
from harness import FIXTURES, PROGRAMS, ROOT, WORK, Turns, number, peak_mb, report, row, run, seconds

LTTNG = f"{FIXTURES}/lttng"
PERF = "perf record -q --no-buildid-cache -e cpu-clock -F 9999 -o perf.data"


def ctf() -> None:
    run(f"gcc -O1 -finstrument-functions -DSIDE=400 {FIXTURES}/images.c -o images -lm")
    run(f"rm -rf trace && {LTTNG} trace cyg-profile --blocking-timeout=inf ./images")
    millions = 2 * report("trace")["run"]["calls"] / 1e6
    turns = Turns(
        5,
        taillight=lambda: millions / seconds("taillight report trace --view calls"),
        text=lambda: millions / seconds("babeltrace2 trace >/dev/null"),
        dummy=lambda: millions / seconds("babeltrace2 trace -o dummy"),
    )
    row("`report` on an LTTng trace", f"{turns.median('taillight'):.1f} million events a second")
    for peer, what in ("text", "printing"), ("dummy", "only decoding"):
        ratio = turns.ratio("taillight", peer)
        row(
            f"… against `babeltrace2` {what}, {turns.median(peer):.2f} million",
            f"{ratio:.1f}×",
            "at least 5×",
            ratio >= 5,
        )
    dpdk.build()
    wrapper = f'LD_PRELOAD=liblttng-ust-cyg-profile.so exec {dpdk.INSTRUMENTED} "$@"'
    run(f"rm -r trace && echo '{wrapper}' | sed '1i#!/bin/sh' >testpmd-lttng && chmod +x testpmd-lttng")
    run(f"{LTTNG} trace cyg-profile --subbuf-size=8M env -u LD_PRELOAD {dpdk.MEMIF} ./testpmd-lttng 1")
    names = [entry["name"] for entry in report("trace --view calls")["rows"]]
    named = sum("0x" not in name and name != "[unknown]" for name in names)
    row("Functions named in LTTng's trace of DPDK", f"{named} of {len(names)}", "all", named == len(names))
    run("rm -r trace")


def perf_data() -> None:
    for graph in "fp", "dwarf":
        run(f"{PERF} --call-graph {graph} {ROOT}/benches/redis -n 100000 -t get,set,lrange_100")
        turns = Turns(
            3,
            taillight=lambda: seconds("taillight report perf.data --view samples"),
            perf=lambda: seconds("perf report -i perf.data --stdio --no-inline >/dev/null"),
        )
        ratio = turns.ratio("taillight", "perf")
        measure = f"`report` on perf.data of redis with `{graph}`, against perf's {turns.median('perf'):.2f} s"
        row(measure, f"{turns.median('taillight'):.2f} s, {ratio:.2f}×", "at most 1×", ratio <= 1)


def page() -> None:
    calls.build()
    run(f"gcc -O2 {PROGRAMS}/spans.c -o spans")
    for what, command in ("calls", "./calls"), ("requests", "./spans request"):
        run(f"taillight record --calls all --lossless {command} 50000000")
        turns = Turns(3, view=lambda: seconds("taillight view"), report=lambda: seconds("taillight report"))
        size, ratio = (WORK / "taillight.html").stat().st_size / 1e6, turns.ratio("view", "report")
        ready = number(f"node {FIXTURES}/../consumers/page.js taillight.html time")
        figure = f"{size:.1f} MB, usable in {ready:.2f} s, written in {ratio:.1f}× `report`'s time"
        row(
            f"The page for 100 million events of {what}",
            figure,
            "20 MB, 2 s, 3×",
            size < 20 and ready < 2 and ratio <= 3,
        )


def memory() -> None:
    calls.build()
    run(f"gcc -O2 {FIXTURES}/split.c -o split")
    peaks: dict[str, list[float]] = {}
    for scale in 1, 10:
        run(f"rm -rf trace && {LTTNG} trace cyg-profile --blocking-timeout=inf ./calls {scale * 1_000_000}")
        run(f"{PERF} --call-graph dwarf ./split {scale / 2} 30")
        run(f"taillight record --calls all --lossless ./calls {scale * 500_000}")
        lines = {f"reading {name}": f"report {name}" for name in ("trace", "perf.data")}
        lines |= {f"writing {name}": f"export --format {name} -o out.{name}" for name in ("perfetto", "parquet", "tl")}
        for name, line in lines.items():
            peaks.setdefault(name.replace("trace", "CTF"), []).append(peak_mb(f"taillight {line}"))
    for name, (small, large) in peaks.items():
        row(
            f"Memory {name}, and at ten times the size",
            f"{small:.0f} MB and {large:.0f} MB",
            "flat",
            large < 1.1 * small + 2,
        )
    run("rm -r trace perf.data* out.*")
