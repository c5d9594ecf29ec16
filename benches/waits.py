"""Following waits to their root causes, as an ordinary user and on plain builds, and what that costs."""

import json
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

from harness import FIXTURES, PROGRAMS, ROOT, UNPRIVILEGED, Turns, number, peak_mb, report, row, run, seconds
from patching import ROUNDS, redis

RUNS = int(os.environ.get("RUNS", "10"))
BUDGET = 0.05
POSTGRES = "$(ls -d /usr/lib/postgresql/*/bin | tail -1)"


@dataclass
class Folder:
    """A place where the ordinary user can run Taillight."""

    path: Path

    def run(self, line: str) -> str:
        script = f"export HOME=$PWD PGHOST=$PWD PGDATABASE=postgres PATH=$PWD:{POSTGRES}:$PATH; {line}"
        return run(f"cd {self.path} && {UNPRIVILEGED} bash -c {quote(script)}")

    def json(self, arguments: str) -> Any:
        return json.loads(self.run(f"taillight {arguments} --json"))


@contextmanager
def folder() -> Iterator[Folder]:
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o777)
        shutil.copy(ROOT / "target/release/taillight", path)
        yield Folder(Path(path))


@dataclass
class Server:
    name: str
    command: str
    culprit: str
    ready: str = "sleep 0.2"
    load: str = "true"
    stop: str = "true"


REDIS_CLIENT = "redis-cli -s redis.socket"
SERVERS = [
    Server(
        "redis, with `KEYS` over a million keys",
        "redis-server --port 0 --unixsocket redis.socket --save ''",
        "keysCommand",
        ready=f"until {REDIS_CLIENT} ping | grep -q PONG; do sleep 0.05; done",
        load=f"(sleep 0.7; {REDIS_CLIENT} keys 'none*'; {REDIS_CLIENT} bgsave) & client=$!; "
        "redis-benchmark -s redis.socket -t get -c 8 -n 200000 -q; wait $client",
        stop=f"{REDIS_CLIENT} shutdown nosave",
    ),
    Server(
        "PostgreSQL, with a table locked for 300 ms",
        "postgres -D data -k $PWD -c listen_addresses=",
        "pg_sleep",
        ready="until pg_isready; do sleep 0.05; done",
        load="(sleep 1; psql -c 'begin; lock pgbench_accounts; select pg_sleep(0.3); commit') & client=$!; "
        "pgbench -n -S -c 3 -R 1000 -T 2; wait $client",
        stop="pg_ctl -D data stop",
    ),
    Server("A pool whose mutex another thread holds", "./convoy lock 4000", "rehash_table"),
    Server("A pool whose log's reader stops", "./convoy pipe 4000", "rotate_log"),
]


def servers() -> None:
    with folder() as place:
        run(f"g++ -O2 -pthread {FIXTURES}/convoy.cpp -o {place.path}/convoy")
        redis_server, postgres = SERVERS[:2]
        fill = f"{REDIS_CLIENT} debug populate 1000000; {REDIS_CLIENT} shutdown save"
        place.run(f"{redis_server.command} --enable-debug-command yes & {redis_server.ready}; {fill}; wait")
        place.run(f"initdb data; {postgres.command} & {postgres.ready}; pgbench -i; {postgres.stop}")
        for server in SERVERS:
            launched = f"taillight record -- {server.command} & {server.ready}"
            attached = f"{server.command} & {server.ready}; taillight record --calls auto -p $! & sleep 0.5"
            right = []
            for start in launched, attached:
                roots = []
                for _ in range(RUNS):
                    place.run(f"{start}; {server.load}; {server.stop}; wait")
                    roots.append(place.json("why")["rows"][0]["root"]["where"])
                right.append(sum(server.culprit in root for root in roots))
            figure = f"{right[0]} and {right[1]} of {RUNS}"
            measure = f"{server.name}: the first row names `{server.culprit}`, launched and attached"
            row(measure, figure, "9 of 10", min(right) >= 0.9 * RUNS)


def planted() -> None:
    chains = ["mutex", "rwlock", "condition", "pipe", "unix", "tcp", "mutex pipe", "condition mutex tcp"]
    rounds, requests = 50, 11
    right = wrong = 0
    with folder() as place:
        run(f"gcc -O2 -pthread {FIXTURES}/holdups.c -o {place.path}/holdups")
        for kinds in chains:
            truth = place.run(f"taillight record ./holdups {rounds} 50 {kinds}").splitlines()
            rows = place.json(f"why --name handle --top {rounds * requests}")["rows"]
            rows.sort(key=lambda entry: entry["time_ns"])
            for line, entry in zip(truth, rows[requests - 1 :: requests], strict=True):
                thread, function, _ = line.split()
                root = entry["root"]
                is_right = root["thread"] == thread and function in root["where"]
                right += is_right
                wrong += not is_right and not root["inferred"]
    count = len(chains) * rounds
    measure = "Planted waits of 1 to 50 ms whose root is the right thread and code"
    row(measure, f"{right} of {count}", "at least 95%", right >= 0.95 * count)
    row(
        "… and is any other, with no mark of being inferred", f"{wrong} of {count}", "at most 1%", wrong <= 0.01 * count
    )


def redis_ms(recorder: str) -> float:
    """The time for 100,000 requests that are not pipelined, so that each takes a read and a write."""
    load = "taskset -c 1 redis-benchmark -s redis.socket -r 10000 -n 100000 -t set,get --csv"
    with redis(recorder):
        run(f"{load} -n 50000")
        rates = [float(line.split(",")[1].strip('"')) for line in run(load).splitlines()[1:]]
    return statistics.fmean(1e8 / rate for rate in rates)


def cost() -> None:
    run(f"gcc -O2 -pthread {PROGRAMS}/contended.c -o contended")

    def contended_ms(recorder: str) -> float:
        return number(f"{recorder} ./contended")

    for name, measure in ("A contended mutex", contended_ms), ("redis with no pipelining", redis_ms):
        turns = Turns(
            ROUNDS,
            traced=partial(measure, "taillight record --"),
            samples=partial(measure, "taillight record -o samples.tl --calls off --"),
        )
        slowdown = turns.ratio("traced", "samples") - 1
        calls = sum(entry["count"] or 0 for entry in report("--view syscalls")["rows"])
        figure = f"{slowdown:+.1%}, with {calls:,} system calls traced"
        row(f"{name}, default mode, against samples alone", figure, "within the budget of 5%", slowdown <= BUDGET)


def scale() -> None:
    """Each exchange is four system calls and two sleeps, which is 12 events."""
    run(f"gcc -O2 -pthread {FIXTURES}/stuck.c -o stuck")
    run("taillight record --calls all --lossless -F 0 -- taskset -c 0 ./stuck exchange 8400000")
    turns = Turns(3, why=lambda: seconds("taillight why"), report=lambda: seconds("taillight report"))
    ratio, peak = turns.ratio("why", "report"), peak_mb("taillight why")
    figure = f"{turns.median('why'):.1f} s, {ratio:.2f}× `report`, {peak:.0f} MB"
    row("`why` on 100 million events of waits", figure, "at most 3×, under 512 MB", ratio <= 3 and peak < 512)


def late_rank() -> None:
    right = 0
    with folder() as place:
        run(f"mpicc -O2 {FIXTURES}/ranks.c -o {place.path}/ranks")
        for _ in range(RUNS):
            place.run("rm -rf run; mpirun --oversubscribe --mca btl self,vader -n 8 taillight record -o run -- ./ranks")
            late = place.json("report run --view ranks")["late"][0]
            right += (late["call"], late["rank"], late["where"]) == ("MPI_Barrier", 7, "relax")
    row("The late rank of 8 under Open MPI, and its function", f"{right} of {RUNS}", "right", right == RUNS)
