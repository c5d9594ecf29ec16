"""Sampling, beside perf."""

import re

from harness import FIXTURES, PROGRAMS, ROOT, WORK, Turns, number, peak_mb, report, row, run, seconds

RATE = 19999
PERF = f"perf record -q --no-buildid-cache --no-bpf-event -e cpu-clock -F {RATE}"
TAILLIGHT = f"taillight record --calls off -e cpu-clock -F {RATE}"


def size_of(name: str) -> int:
    return (WORK / name).stat().st_size


def cost() -> None:
    run(f"gcc -O2 -fno-omit-frame-pointer {PROGRAMS}/deep.c -o deep")
    lost = []

    def per_sample(recorder: str) -> float:
        return number(f"taskset -c 1 {recorder} taskset -c 0 ./deep 2") / RATE / 1e3

    def taillight() -> float:
        microseconds = per_sample(f"{TAILLIGHT} --")
        lost.append(report("--view samples")["trust"]["lost_events"])
        return microseconds

    turns = Turns(
        7,
        bare=lambda: per_sample(""),
        taillight=taillight,
        dwarf=lambda: per_sample(f"{PERF} --call-graph dwarf -o dwarf.data --"),
        fp=lambda: per_sample(f"{PERF} --call-graph fp -o fp.data --"),
    )
    taken = {name: turns.median(name) - turns.median("bare") for name in turns.results}
    figure = f"{taken['taillight']:.1f} µs, {sum(lost)} lost"
    row("Taken from the target a sample, 30 deep at 19,999 Hz", figure, "none lost", not any(lost))
    ratio = turns.ratio("taillight", "dwarf", less="bare")
    row(f"… against perf's {taken['dwarf']:.1f} µs with DWARF", f"{ratio:.2f}×", "at most 1.1×", ratio <= 1.1)
    run("rm dwarf.data* fp.data*")


def file_size() -> None:
    """Debian's redis has no frame pointers, so perf's stacks with them are cut short."""
    redis = f"{ROOT}/benches/redis -n 300000 -P 8 -t get,set,lpush,lrange_100,zadd"
    perf = "perf record -q --no-buildid-cache --no-bpf-event -e cpu-clock -F 999 -z"

    def perf_bytes(stacks: str) -> float:
        run(f"{perf} --call-graph {stacks} -o perf.data -- {redis}")
        return size_of("perf.data") / float(report("perf.data --view samples")["trust"]["samples"])

    run(f"taillight record --calls off -e cpu-clock -F 999 -- {redis}")
    ours = size_of("taillight.tl") / report("--view samples")["trust"]["samples"]
    row("File for redis, with its names and scheduling", f"{ours:.0f} bytes a sample")
    for stacks, name, least in ("dwarf", "DWARF", 100), ("fp", "frame pointers", 5):
        theirs = perf_bytes(stacks)
        measure = f"… against {theirs:.0f} bytes with `perf record -z` and {name}, which has neither"
        row(measure, f"{ours / theirs:.2f}×", f"at most {1 / least}×", theirs >= least * ours)


def start() -> None:
    turns = Turns(
        21,
        taillight=lambda: seconds("taillight record -- true"),
        perf=lambda: seconds("perf record -q --no-buildid-cache --no-buildid --no-bpf-event -g -o perf.data -- true"),
    )
    ratio = turns.ratio("taillight", "perf")
    figure = f"{turns.median('taillight') * 1e3:.0f} ms, {ratio:.2f}×"
    row(f"`record -- true`, against perf's {turns.median('perf') * 1e3:.0f} ms", figure, "at most 0.25×", ratio <= 0.25)


def stacks() -> None:
    redis = f"{ROOT}/benches/redis -n 400000 -P 8 -t get,set,lpush,lrange_100,zadd"
    for name, thread, command in (
        ("redis-server", "redis-server", redis),
        ("dpdk-testpmd", "*-worker*", f"{ROOT}/benches/dpdk/memif dpdk-testpmd"),
    ):
        run(f"taillight record -- {command}")
        trust = report(f"--view samples --thread '{thread}'")["trust"]
        figure = f"{trust['complete_stacks']:.2%} of {trust['samples']}"
        row(f"Complete stacks in Debian's `{name}`", figure, "at least 99%", trust["complete_stacks"] >= 0.99)


def split() -> None:
    run(f"gcc -O2 {FIXTURES}/split.c -o split && taillight record ./split 4")
    ours = [(entry["name"], entry["self_share"]) for entry in report("--view samples --top 2")["rows"]]
    listing = run(
        "perf record -q --no-buildid-cache -F 999 -o perf.data ./split 4 && perf report -i perf.data --stdio --sort symbol"
    )
    theirs = [(name, float(share) / 100) for share, name in re.findall(r"([\d.]+)% +\[.\] (\w+)", listing)[:2]]
    described = [", ".join(f"{name} {share:.1%}" for name, share in top) for top in (ours, theirs)]
    met = abs(ours[0][1] - 0.75) <= 0.03 and [top[0] for top in ours] == [top[0] for top in theirs]
    row(f"A 75/25 split, which perf gives as {described[1]}", described[0], "within 3 points", met)


def memory() -> None:
    run(f"gcc -O2 {FIXTURES}/split.c -o split")
    short, long = (peak_mb(f"{TAILLIGHT} ./split {length} 30") for length in (3, 30))
    met = long < min(256, 1.1 * short + 2)
    row("Memory of `record`, sampling for 3 s and 30 s", f"{short:.0f} MB and {long:.0f} MB", "under 256 MB, flat", met)
