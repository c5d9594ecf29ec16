"""What tracing a call costs, and how well that cost is subtracted."""

import statistics

from harness import FIXTURES, PROGRAMS, Turns, number, peak_mb, report, row, run, seconds

TRACED = "gcc -O2 -finstrument-functions"
# The program has one core, and the recorder has the other.
RECORD_ALL = "taskset -c 1 taillight record --calls all -- taskset -c 0"


def build() -> None:
    run(f"gcc -O2 {PROGRAMS}/calls.c -o calls-plain && {TRACED} {PROGRAMS}/calls.c -o calls")


def hooks() -> None:
    build()
    run(f"gcc -O2 -shared -fPIC {PROGRAMS}/floor.c -o floor.so")
    lost = []

    def taillight() -> float:
        ns = number(f"{RECORD_ALL} ./calls 5000000")
        lost.append(report()["trust"]["lost_events"])
        return ns

    turns = Turns(
        31,
        plain=lambda: number("taskset -c 0 ./calls-plain 5000000"),
        floor=lambda: number("LD_PRELOAD=./floor.so taskset -c 0 ./calls 5000000"),
        taillight=taillight,
        uftrace=lambda: number("uftrace record --no-libcall --no-event ./calls 1000000"),
    )
    added = {name: turns.median(name) - turns.median("plain") for name in turns.results}
    floor, uftrace = (turns.ratio("taillight", peer, less="plain") for peer in ("floor", "uftrace"))
    row(
        "Added a call, `--calls all`",
        f"{added['taillight']:.1f} ns, {sum(lost)} events lost",
        "none lost",
        not any(lost),
    )
    row(f"… against the floor's {added['floor']:.1f} ns", f"{floor:.2f}×", "at most 1.25×", floor <= 1.25)
    row(f"… against uftrace's {added['uftrace']:.0f} ns", f"{uftrace:.2f}×", "at most 0.25×", uftrace <= 0.25)


def sustained() -> None:
    build()
    rate = 1e3 / number(f"{RECORD_ALL} ./calls 200000000 20e6")
    lost = report()["trust"]["lost_events"]
    figure = f"{rate:.1f} million calls a second, {lost} events lost"
    row("Sustained for 10 s", figure, "20 million, none lost", round(rate, 1) >= 20 and not lost)


def reading() -> None:
    run(f"gcc -O1 -finstrument-functions -DSIDE=400 {FIXTURES}/images.c -o images -lm")
    run("taillight record --calls all --lossless ./images && uftrace record --no-libcall --no-event ./images")
    millions = 2 * report()["run"]["calls"] / 1e6
    turns = Turns(
        5,
        taillight=lambda: millions / seconds("taillight report --view calls"),
        uftrace=lambda: millions / seconds("uftrace report --no-pager"),
    )
    ratio = turns.ratio("taillight", "uftrace")
    figure = f"{turns.median('taillight'):.1f} million events a second, {ratio:.1f}×"
    row(f"`report`, against uftrace's {turns.median('uftrace'):.1f} million", figure, "at least 20×", ratio >= 20)


def memory() -> None:
    build()
    for command, peaks in zip(("record", "report"), zip(*map(peaks_at, (10**8, 10**9)), strict=True), strict=True):
        measure = f"Memory of `{command}` at 100 million and a billion events"
        met = max(peaks) < 256 and peaks[1] < 1.1 * peaks[0] + 2
        row(measure, f"{peaks[0]:.0f} MB and {peaks[1]:.0f} MB", "under 256 MB, and the same", met)
    run("rm taillight.tl*")


def peaks_at(events: int) -> tuple[float, float]:
    return peak_mb(f"taillight record --calls all --lossless ./calls {events // 2}"), peak_mb("taillight report")


def subtraction() -> None:
    run(f"{TRACED} -DTRACED -c {PROGRAMS}/parent.c && gcc -O2 {PROGRAMS}/parent.c parent.o -o parent")
    errors, ranges = [], []
    for _ in range(9):
        then, between = map(float, run(f"{RECORD_ALL} ./parent").split())
        rows = {entry["name"]: entry for entry in report("--view calls")["rows"]}
        errors.append(rows["work_then_calls"]["mean_ns"] / then - 1)
        ranges.append((rows["work_between_calls"]["mean_ns"], between, rows["work_between_calls"]["raw_mean_ns"]))
    error = statistics.median(errors)
    figure = f"{error:+.1%} (from {min(errors):+.1%} to {max(errors):+.1%})"
    row("Corrected mean of 2 µs of work and then 100 calls", figure, "within 15%", abs(error) <= 0.15)
    held = sum(low <= true <= high for low, true, high in ranges)
    low, true, high = (statistics.median(column) / 1e3 for column in zip(*ranges, strict=True))
    figure = f"{low:.2f}–{high:.2f} µs for {true:.2f} µs, held in {held} of {len(ranges)} runs"
    row("Range shown with the work between the calls", figure, "holds the true time", held == len(ranges))
