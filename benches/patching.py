"""What patching a plain binary costs, how much of it can be patched, and what that explains."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import calls
import dpdk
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
    report,
    row,
    run,
    seconds,
)
from why import why

FORWARDING = ["pkt_burst_io_forward", "eth_memif_rx", "eth_memif_tx"]
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
QUERY = (
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000) "
    "select count(distinct printf('%d', i * 7919 % 10007)), sum(length(hex(i))) from n;"
)
ROUNDS = int(os.environ.get("ROUNDS", "9"))
ATTACHES = int(os.environ.get("ATTACHES", "1000"))


def functions_timed() -> str:
    """What became of the called functions in the last recording."""
    rows = report("--view calls")["rows"]
    always = sum(not entry["muted"] and not entry["removed"] for entry in rows)
    return f"{always} of {len(rows)} called functions timed throughout"


def testpmd() -> None:
    dpdk.build()
    plain = "dpdk/testpmd-plain"
    patched = " ".join(f"-P '^{name}$'" for name in FORWARDING)
    keep = " ".join(f"--keep {name}" for name in FORWARDING)

    # The plain rate flips between two levels from run to run, so the recorder comes and goes within one run.
    def share_with(flags: str) -> float:
        return number(f"{dpdk.MEMIF} {plain} {ROUNDS} 8 taillight record {flags}")

    share = share_with("--calls auto")
    figure = f"{share:.0%}, with {functions_timed()}"
    row("Plain testpmd in the default mode, against its own rate", figure, "at least 95%", share >= 0.95)
    row("… with samples alone", f"{share_with('--calls off'):.0%}")
    share = share_with(f"--calls auto {keep}")
    rows = {entry["name"]: entry for entry in report("--view calls")["rows"]}
    are_timed = all(rows[name]["coverage"] == 1 and rows[name]["count"] > 1e5 for name in FORWARDING)
    measure = "… with every call of its three forwarding functions timed"
    row(measure, f"{share:.0%}", "at least 90%", share >= 0.9 and are_timed)
    turns = Turns(
        5,
        plain=lambda: number(f"{dpdk.MEMIF} {plain} 1"),
        default=lambda: number(f"taillight record -- {dpdk.MEMIF} {plain} 2"),
        taillight=lambda: number(f"taillight record {keep} -- {dpdk.MEMIF} {plain} 1"),
        uftrace=lambda: dpdk.under_uftrace(plain, patched),
    )
    best = {name: max(rates) for name, rates in turns.results.items()}
    for name, how in (
        ("default", "started by `record` in the default mode"),
        ("taillight", "started by `record`, with those three timed"),
        ("uftrace", "under `uftrace -P` on those three"),
    ):
        row(f"… {how}, as the best of five runs against {best['plain']:.1f} Mpps", f"{best[name] / best['plain']:.0%}")


@contextmanager
def redis(recorder: str = "") -> Iterator[subprocess.Popen[bytes]]:
    """A server on CPU 0, whose socket is `redis.socket`."""
    line = f"exec {recorder} taskset -c 0 redis-server --port 0 --unixsocket redis.socket --save '' >/dev/null 2>&1"
    with subprocess.Popen(line, shell=True, cwd=WORK, env={**os.environ, "PATH": PATH}) as server:
        run("until redis-cli -s redis.socket ping; do sleep 0.05; done 2>/dev/null")
        try:
            yield server
        finally:
            run("redis-cli -s redis.socket shutdown nosave")


def sqlite_ms(recorder: str) -> float:
    """The median time of a query, over the later half of the queries."""
    (WORK / "queries.sql").write_text(".timer on\n" + f"{QUERY}\n" * 80)
    lines = run(f"{recorder} taskset -c 0 sqlite3 <queries.sql | grep '^Run Time'").splitlines()
    return statistics.fmean(sorted(float(line.split()[3]) for line in lines[40:])[10:30]) * 1e3


def redis_ms(pipeline: int, recorder: str) -> float:
    """The time for 100,000 requests, once the server has taken the same load for a while."""
    requests = 500_000 if pipeline > 1 else 100_000
    load = f"taskset -c 1 redis-benchmark -s redis.socket -P {pipeline} -r 10000 -n {requests} -t set,get --csv"
    with redis(recorder):
        run(load)
        rates = [float(line.split(",")[1].strip('"')) for line in run(load).splitlines()[1:]]
    return statistics.fmean(1e8 / rate for rate in rates)


def rust_ms(recorder: str) -> float:
    return number(f"{recorder} taskset -c 0 rounds 1")


def steady() -> None:
    build_peers()
    programs: dict[str, Callable[[str], float]] = {
        "sqlite": sqlite_ms,
        "redis": partial(redis_ms, 1),
        "redis with 32 requests at a time": partial(redis_ms, 32),
        "A Rust program": rust_ms,
    }
    for name, measure in programs.items():
        turns = Turns(
            ROUNDS,
            alone=partial(measure, ""),
            patched=partial(measure, "taillight record --"),
            samples=partial(measure, "taillight record -o samples.tl --calls off --"),
        )
        # The machine's speed flips between levels from run to run, so each side is judged by its fastest third.
        fastest = {side: statistics.fmean(sorted(times)[: ROUNDS // 3]) for side, times in turns.results.items()}
        share = fastest["alone"] / fastest["patched"]
        row(f"{name}, once steady, against its own speed", f"{share:.0%}, with {functions_timed()}")
        slowdown = fastest["patched"] / fastest["samples"] - 1
        row("… its time against samples alone", f"{slowdown:+.1%}", "at most +7%", slowdown <= 0.07)


def call() -> None:
    # uftrace patches only a function that has five bytes to displace.
    run(f"gcc -O2 -DSTORES {PROGRAMS}/calls.c -o calls-plain && {calls.TRACED} -DSTORES {PROGRAMS}/calls.c -o calls")
    run(f"gcc -O2 -shared -fPIC {PROGRAMS}/floor.c -o floor.so")
    lost = []

    def taillight() -> float:
        ns = number(f"{calls.RECORD_ALL} ./calls-plain 5000000")
        summary = report()
        lost.append(summary["trust"]["lost_events"] + max(0, 5_000_000 - summary["run"]["calls"]))
        return ns

    turns = Turns(
        21,
        plain=lambda: number("taskset -c 0 ./calls-plain 5000000"),
        floor=lambda: number("LD_PRELOAD=./floor.so taskset -c 0 ./calls 5000000"),
        taillight=taillight,
        uftrace=lambda: number("uftrace record --no-libcall --no-event -P leaf ./calls-plain 1000000"),
    )
    added = {name: turns.median(name) - turns.median("plain") for name in turns.results}
    floor, uftrace = (turns.ratio("taillight", peer, less="plain") for peer in ("floor", "uftrace"))
    row("Added to a patched call", f"{added['taillight']:.1f} ns, {sum(lost)} events lost", "none lost", not any(lost))
    row(f"… against the floor's {added['floor']:.1f} ns", f"{floor:.2f}×", "at most 1.25×", floor <= 1.25)
    row(f"… against `uftrace -P`'s {added['uftrace']:.0f} ns", f"{uftrace:.2f}×", "at most 0.2×", uftrace <= 0.2)


def coverage() -> None:
    dpdk.build()
    build_peers()
    run(f"cargo build --release --quiet --manifest-path {ROOT}/Cargo.toml -p taillight-planner --example coverage")
    for name, path in (
        ("redis-server", "/usr/bin/redis-server"),
        ("testpmd", "dpdk/testpmd-plain"),
        ("libsqlite3", f"{LIBRARIES}/libsqlite3.so.0"),
        ("libstdc++", f"{LIBRARIES}/libstdc++.so.6"),
        ("libc", f"{LIBRARIES}/libc.so.6"),
        ("python3", "/usr/bin/python3"),
        ("libLLVM", f"$(ls {LIBRARIES}/libLLVM-*.so.1 | head -1)"),
        ("a Rust program", "$(which taillight)"),
    ):
        share = number(f"{ROOT}/target/release/examples/coverage {path} | grep -oP '[0-9.]+(?=%)' | sed -n 1p")
        row(f"Functions of {name} that can be patched", f"{share:.1f}%", "at least 95%", share >= 95)


def before_main() -> None:
    """`--version` ends at the top of `main`. The time is added to that with `--calls compiled`."""

    def milliseconds(flags: str, cache: str) -> float:
        """Until the program's first output."""
        command = f"exec taillight record {flags} redis-server --version 2>/dev/null"
        environment = {**os.environ, "PATH": PATH, "XDG_CACHE_HOME": cache}
        began = time.perf_counter()
        with subprocess.Popen(command, shell=True, cwd=WORK, env=environment, stdout=subprocess.PIPE) as recorder:
            assert recorder.stdout and recorder.stdout.readline().startswith(b"Redis")
            return (time.perf_counter() - began) * 1e3

    with tempfile.TemporaryDirectory() as folder:
        milliseconds("", folder)
        turns = Turns(
            15,
            alone=lambda: milliseconds("--calls compiled", folder),
            first=lambda: milliseconds("", tempfile.mkdtemp(dir=folder)),
            cached=lambda: milliseconds("", folder),
        )
    for name, when, limit in ("first", "the first time", 150), ("cached", "with a cached plan", 30):
        added = turns.median(name) - turns.median("alone")
        row(f"Time added before redis's `main`, {when}", f"{added:.0f} ms", f"under {limit} ms", added < limit)


def make() -> None:
    rules = "all: $(shell seq 1500)\n%:\n\t@echo $@ | cat >/dev/null\nMakefile: ;\n"
    (WORK / "Makefile").write_text(rules)
    turns = Turns(
        5,
        patched=lambda: seconds("taillight record make -j2"),
        compiled=lambda: seconds("taillight record --calls compiled make -j2"),
    )
    ratio = turns.ratio("patched", "compiled")
    measure = f"`make -j2` over 4,500 processes, against {turns.median('compiled'):.1f} s with `--calls compiled`"
    row(measure, f"{ratio:.2f}×", "at most 1.2×", ratio <= 1.2)


def planted() -> None:
    right = total = 0
    with tempfile.TemporaryDirectory() as folder:
        run(f"gcc -O2 -g -I{ROOT}/include {FIXTURES}/planted.c -o {folder}/planted -lm")
        run(f"cp $(which taillight) {folder} && chmod 777 {folder}")
        for seed in range(8):
            faults = run(f"cd {folder} && {UNPRIVILEGED} ./taillight record ./planted {seed} 50 0.05 0.2")
            rows = {entry["id"]: entry for entry in why(f"{folder}/taillight.tl --name get --top 5000")["rows"]}
            for request, kind, place in map(str.split, faults.splitlines()):
                cause = rows[int(request)]["causes"][0]
                right, total = right + (cause["kind"] == kind and place in cause["where"]), total + 1
    measure = "Right first cause and place in a plain binary, 50 to 200 µs"
    row(measure, f"{right} of {total}", "at least 95%", right >= 0.95 * total)


def attach() -> None:
    run(f"gcc -O2 {PROGRAMS}/pinger.c -o pinger")
    pauses, calls_seen = [], 0
    with redis() as server:
        pinger = subprocess.Popen(["./pinger", "redis.socket"], cwd=WORK, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        time.sleep(0.2)
        for _ in range(ATTACHES):
            run(f"taillight record --calls auto -p {server.pid} -- sleep 0.02")
            summary = report()
            pauses.append((summary["cost"]["longest_stop_ns"] or 0) / 1e6)
            calls_seen += summary["run"]["calls"] > 0
        requests, wrong, longest = map(float, pinger.communicate()[0].split())
    figure = f"{max(pauses):.1f} ms (median {statistics.median(pauses):.1f} ms, {sum(pause >= 5 for pause in pauses)} over 5 ms)"
    row(f"Longest stop of redis under load, over {ATTACHES:,} attaches", figure, "under 5 ms", max(pauses) < 5)
    row("… and the longest wait for a reply, whatever its cause", f"{longest:.1f} ms")
    row(f"… and wrong replies, of {requests:,.0f}", f"{wrong:.0f}", "none", wrong == 0)
    row("… and attaches that timed calls", f"{calls_seen:,}", "all", calls_seen == ATTACHES)
