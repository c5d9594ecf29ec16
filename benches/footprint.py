"""What recording takes from a program besides the cost of each event."""

import statistics

import calls
import dpdk
from harness import PROGRAMS, UNPRIVILEGED, WORK, Turns, number, peak_mb, report, row, run

SHORT_PROCESSES = 500
RUNS_WITHOUT_LOSS = 20


def first_event() -> None:
    run(f"{calls.TRACED} -pthread {PROGRAMS}/first_event.c -o first_event")
    for kind in "probe", "call":
        times = [float(ns) / 1e3 for ns in run(f"taillight record ./first_event {kind}").split()]
        p90 = statistics.quantiles(times, n=10)[-1]
        figure = f"{p90:.0f} µs at p90, {max(times):.0f} µs at most"
        row(f"A thread's first {kind}", figure, "under 100 µs at p90", p90 < 100)


def share_with_anyone(program: str) -> str:
    """Copies the program and Taillight to where any user can run them, and returns a command to go there."""
    run(f"mkdir -p -m 777 anyone && cp $(command -v taillight) {program} anyone")
    return "cd anyone;"


def pool() -> None:
    run(f"g++ -O2 -pthread {PROGRAMS}/pool.cpp -o pool")
    there = share_with_anyone("pool")

    def p99(user: str, flags: str | None) -> float:
        line = f"{there} rm -f *.tl*; {user} taskset -c 0 ./taillight run ./pool"
        if flags is not None:
            line += f" & sleep 0.2; {user} taskset -c 1 ./taillight record {flags} -p $! && wait"
        return number(line)

    turns = Turns(
        15,
        dormant=lambda: p99("", None),
        user=lambda: p99(UNPRIVILEGED, ""),
        root=lambda: p99("", ""),
        unsampled=lambda: p99("", "-F 0"),
    )
    for name, measure in (
        ("user", f"A pool's own p99, attached, against {turns.median('dormant'):.0f} µs dormant"),
        ("root", "… attached by root, with wakers and a stack at each sleep"),
        ("unsampled", "… attached by root with `-F 0`"),
    ):
        ratio = turns.ratio(name, "dormant")
        row(measure, f"{turns.median(name):.0f} µs, {ratio:.2f}×", "within 1.5×", ratio <= 1.5)


def threads() -> None:
    run(f"{calls.TRACED} -pthread {PROGRAMS}/sleepers.c -o sleepers")
    as_user = f"{share_with_anyone('sleepers')} rm -f *.tl*; {UNPRIVILEGED}"
    same_events = "--switch-events -e cpu-clock/freq=999/ -e faults/period=1/ -e context-switches/period=1/"
    turns = Turns(
        9,
        alone=lambda: number("./sleepers"),
        user=lambda: number(f"{as_user} ./taillight record ./sleepers"),
        root=lambda: number("taillight record ./sleepers"),
        perf=lambda: number(f"perf record -q --call-graph dwarf,2048 {same_events} -o perf.data ./sleepers"),
    )
    ratio = turns.ratio("user", "alone")
    measure = f"CPU of 2,000 threads of 12 calls each, against {turns.median('alone'):.2f} s alone"
    row(measure, f"{ratio:.2f}×", "at most 1.5×", ratio <= 1.5)
    ratio = turns.ratio("root", "alone")
    row("… recorded by root, with wakers and a stack at each sleep", f"{ratio:.2f}×", "at most 1.5×", ratio <= 1.5)
    row("… under perf, with scheduling and stacks but no calls or wakers", f"{turns.ratio('perf', 'alone'):.2f}×")
    alone, recorded = (int(run(f"{how} ./sleepers").split()[1]) / 1e3 for how in ("", "taillight record"))
    recorder = peak_mb("taillight record ./sleepers")
    figure = f"{recorded - alone:.0f} MB more in the program, and {recorder:.0f} MB in the recorder"
    row("… their memory", figure, "at most 128 MB more", recorded - alone + recorder <= 128)


def short_process() -> None:
    (WORK / "short.c").write_text("void f(void) {}\nint main(void) { f(); }\n")
    (WORK / "short.sh").write_text(f"for i in $(seq {SHORT_PROCESSES}); do ./short; done\ntimes\n")
    run("gcc -finstrument-functions short.c -o short")

    def milliseconds(recorder: str) -> float:
        """The last line that `times` prints is the children's user and system time, as in `0m0.25s`."""
        times = run(f"{recorder} bash short.sh").split()[-2:]
        return sum(float(time.removeprefix("0m").removesuffix("s")) for time in times) * 1e3 / SHORT_PROCESSES

    turns = Turns(5, alone=lambda: milliseconds(""), recorded=lambda: milliseconds("taillight record"))
    added = turns.median("recorded") - turns.median("alone")
    measure = f"CPU added to a short instrumented process of {turns.median('alone'):.1f} ms"
    row(measure, f"{added:.1f} ms", "at most 3 ms", added <= 3)


def unpinned() -> None:
    calls.build()
    run(f"gcc -O2 -shared -fPIC {PROGRAMS}/floor.c -o floor.so")
    half_a_second = 20_000_000
    lost = []

    def taillight() -> float:
        ns = number(f"taillight record --calls all ./calls {half_a_second}")
        lost.append(report()["trust"]["lost_events"])
        return ns

    turns = Turns(
        15,
        plain=lambda: number(f"./calls-plain {half_a_second}"),
        floor=lambda: number(f"LD_PRELOAD=./floor.so ./calls {half_a_second}"),
        taillight=taillight,
    )
    ratio = turns.ratio("taillight", "floor", less="plain")
    figure = f"{ratio:.2f}× the floor, {sum(lost)} events lost"
    row("A call in a run of half a second, nothing pinned", figure, "at most 1.25×", ratio <= 1.25 and not any(lost))


def stated_cost() -> None:
    dpdk.build()
    run(f"g++ -O2 -g -finstrument-functions {PROGRAMS}/documents.cpp -o documents")
    for name, command in ("DPDK", f"{dpdk.MEMIF} {dpdk.INSTRUMENTED}"), ("STL-heavy C++", "./documents 2000"):
        lost, stated, sampled = 0, [], []
        for _ in range(RUNS_WITHOUT_LOSS):
            run(f"taillight record -- {command}")
            summary = report()
            lost += summary["trust"]["lost_events"]
            stated.append(summary["cost"]["worst_share"])
            rows = report(f"--view samples --top 100000 --thread {summary['cost']['worst_thread']['tid']}")["rows"]
            sampled.append(sum(entry["self_share"] for entry in rows if entry["name"] == "[taillight]"))
        row(f"Events lost in {RUNS_WITHOUT_LOSS} runs of {name}, default mode", str(lost), "none", not lost)
        ratios = [ours / theirs for ours, theirs in zip(stated, sampled, strict=True)]
        ratio = statistics.median(ratios)
        measure = f"… the stated cost, against the {statistics.median(sampled):.1%} of samples in the runtime"
        figure = f"{statistics.median(stated):.1%}, {ratio:.2f}× (from {min(ratios):.2f} to {max(ratios):.2f})"
        row(measure, figure, "within a quarter", abs(ratio - 1) <= 0.25)
