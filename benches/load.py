"""`load` with one core a side, beside sockperf, iperf3 and quinn with tokio."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness import PATH, PROGRAMS, WORK, Turns, build_peers, number, peak_mb, row, run

CLIENT = "taskset -c 0"


@contextmanager
def server(line: str) -> Iterator[int]:
    """Starts a server on the other core, with a free port in place of PORT. Its output goes to `served`."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["timeout", "120", "taskset", "-c", "1", *line.replace("PORT", str(port)).split()]
    with (WORK / "served").open("w") as out:
        process = subprocess.Popen(
            command, cwd=WORK, env={**os.environ, "PATH": PATH}, stdout=out, stderr=subprocess.DEVNULL
        )
    time.sleep(0.5)
    try:
        yield port
    finally:
        process.terminate()
        process.wait()


def load(arguments: str) -> Any:
    return json.loads(run(f"{CLIENT} taillight load --json {arguments}"))["rows"][0]


def found(pattern: str, line: str) -> float:
    return float(re.findall(pattern, run(line))[0])


@dataclass
class Route:
    """The way from a client to a server."""

    name: str
    address: str = "127.0.0.1"
    # What goes before a command, to run it at each end.
    near: str = ""
    far: str = ""


@contextmanager
def veth_pair() -> Iterator[Route]:
    near, far = (f"taillight-{os.getpid()}-{end}" for end in ("near", "far"))
    try:
        run(f"ip netns add {near} && ip netns add {far} && ip -n {near} link add v type veth peer name v netns {far}")
        for host, space in enumerate((near, far), 1):
            run(f"ip -n {space} address add 10.9.0.{host}/24 dev v && ip -n {space} link set v up")
        yield Route("across a veth pair", "10.9.0.2", f"ip netns exec {near}", f"ip netns exec {far}")
    finally:
        run(f"ip netns delete {near}; ip netns delete {far}")


def udp_rates(route: Route, size: int) -> None:
    """Taillight's figure counts only what the receiver got. The peers' count all that they sent."""
    client, host = f"{route.near} {CLIENT}", route.address

    def taillight(environment: str) -> float:
        with server(f"{route.far} taillight sink udp://{host}:PORT --json") as port:
            run(f"{environment} {client} taillight load udp://{host}:{port} --rate max --size {size} --duration 1s")
        return float(json.loads((WORK / "served").read_text())["rows"][0]["rate_per_s"])

    def sockperf() -> float:
        with server(f"{route.far} sockperf server -i {host} -p PORT") as port:
            return found(r"Message Rate is (\d+)", f"{client} sockperf throughput -i {host} -p {port} -m {size} -t 1")

    def iperf3() -> float:
        with server(f"{route.far} iperf3 -s -B {host} -p PORT") as port:
            total = json.loads(run(f"{client} iperf3 -c {host} -p {port} -u -b 0 -l {size} -t 1 -J"))["end"]["sum"]
        return float(total["packets"] / total["seconds"])

    turns = Turns(
        3,
        segmented=partial(taillight, ""),
        single=partial(taillight, "LD_PRELOAD=./no_gso.so"),
        sockperf=sockperf,
        iperf3=iperf3,
    )
    peer = max("sockperf", "iperf3", key=turns.median)
    single, segmented = (turns.ratio(ours, peer) for ours in ("single", "segmented"))
    measure = f"UDP messages of {size} B {route.name}, against {peer}'s {turns.median(peer) / 1e3:.0f} k/s"
    row(measure, f"{turns.median('single') / 1e3:.0f} k/s, {single:.2f}×")
    figure = f"{turns.median('segmented') / 1e3:,.0f} k/s, {segmented:.1f}×"
    row("… with segmentation offload, which the peers lack", figure, "at least 4×", segmented >= 4)


def udp() -> None:
    run(f"gcc -O2 -shared -fPIC {PROGRAMS}/no_gso.c -o no_gso.so")
    with veth_pair() as veth:
        for route in Route("on loopback"), veth:
            for size in 64, 1232:
                udp_rates(route, size)


def quic() -> None:
    def taillight(port: int, size: int) -> float:
        books = load(f"quic://127.0.0.1:{port} --insecure --rate max --size {size} --duration 2s")
        return float(books["completed"] / books["duration_ns"] * 1e9)

    build_peers()
    with server("taillight sink quic://127.0.0.1:PORT --write-cert sink.pem") as port:
        for size, least in (200, 2.5), (1232, 1.75):
            turns = Turns(
                5, ours=partial(taillight, port, size), theirs=partial(number, f"{CLIENT} streams {port} {size}")
            )
            ratio = turns.ratio("ours", "theirs")
            measure = f"QUIC streams of {size} B, each timed, against {turns.median('theirs') / 1e3:.0f} k/s with tokio"
            row(measure, f"{turns.median('ours') / 1e3:.0f} k/s, {ratio:.2f}×", f"at least {least}×", ratio >= least)


def echo() -> None:
    with server("sockperf server -i 127.0.0.1 -p PORT --nonblocked") as port:
        ours = f"udp://127.0.0.1:{port} --header sockperf --mode echo --busy-poll --rate 10k --duration 2s"
        theirs = f"{CLIENT} sockperf ping-pong -i 127.0.0.1 -p {port} -m 64 -t 2 --mps 10000 --nonblocked --full-rtt"
        turns = Turns(
            5, ours=lambda: load(ours)["p50_ns"] / 1e3, theirs=lambda: found(r"percentile 50.000 = +([\d.]+)", theirs)
        )
    ratio = turns.ratio("ours", "theirs")
    measure = f"Echo p50 at 10,000 a second, against sockperf's {turns.median('theirs'):.2f} µs"
    row(measure, f"{turns.median('ours'):.2f} µs, {ratio:.2f}×", "within 10%", abs(ratio - 1) <= 0.1)


def pacing() -> None:
    run(f"gcc -O2 {PROGRAMS}/spin.c -o spin")
    with server("taillight sink udp://127.0.0.1:PORT --json --busy-poll") as port:
        late = load(f"udp://127.0.0.1:{port} --rate 100k --duration 5s")["lateness_p50_ns"]
    rate, bare = json.loads((WORK / "served").read_text())["rows"][0]["rate_per_s"], number(f"{CLIENT} ./spin")
    row("The rate that the sink saw of 100,000 a second", f"{rate:,.0f}", "within 0.1%", abs(rate - 1e5) <= 100)
    row(
        f"… median lateness, against a bare spin loop's {bare:.0f} ns", f"{late} ns", "within 5 µs", late - bare <= 5000
    )


def memory() -> None:
    for name, line, target in (
        ("UDP echo", "taillight sink udp://127.0.0.1:PORT --mode echo", "udp://127.0.0.1:PORT --mode echo"),
        ("UDP that never answers", "taillight sink udp://127.0.0.1:PORT", "udp://127.0.0.1:PORT --mode echo"),
        ("QUIC", "taillight sink quic://127.0.0.1:PORT", "quic://127.0.0.1:PORT --insecure"),
    ):
        with server(line) as port:
            client = f"{CLIENT} taillight load {target.replace('PORT', str(port))} --rate 50k --duration"
            short, long = (peak_mb(f"{client} {length}s") for length in (2, 20))
        row(
            f"Memory of `load` for 2 s and 20 s, {name}",
            f"{short:.0f} MB and {long:.0f} MB",
            "flat",
            long < 1.1 * short + 2,
        )
