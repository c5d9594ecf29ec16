"""How often `compare` is right, beside hyperfine on the same work."""

import json
from collections import Counter
from typing import Any

from harness import FIXTURES, ROOT, row, run


def compare(arguments: str) -> Any:
    return json.loads(run(f"taillight compare --json {arguments}"))["rows"]


def hyperfine(runs: int, first: str, second: str) -> tuple[float, float]:
    """The ratio that it prints, and the figure after its plus-or-minus sign."""
    run(f"hyperfine -N -w 1 -r {runs} --export-json hyperfine.json '{first}' '{second}'")
    sides = json.loads(run("cat hyperfine.json"))["results"]
    ratio = sides[1]["mean"] / sides[0]["mean"]
    return ratio, ratio * sum((side["stddev"] / side["mean"]) ** 2 for side in sides) ** 0.5


def verdicts() -> None:
    run(f"gcc -O2 {FIXTURES}/work.c -o work")
    ours = theirs = 0
    for _ in range(100):
        ours += compare("--runs 10 './work -20' './work -20'")[0]["verdict"] in ("faster", "slower")
        ratio, spread = hyperfine(10, "./work -20", "./work -20")
        theirs += abs(ratio - 1) > spread
    row("`faster` or `slower` in 100 comparisons of a command with itself", f"{ours}", "at most 10", ours <= 10)
    row("… hyperfine's ratio lies outside its ±", f"{theirs}")


def slowdown() -> None:
    run(f"gcc -O2 {FIXTURES}/work.c -o work")
    ours = theirs = 0
    for _ in range(10):
        rows = compare("--runs 30 './work 0' './work 10'")
        ours += rows[0]["verdict"] == "slower" and rows[2]["name"] == "parse"
        ratio, spread = hyperfine(30, "./work 0", "./work 10")
        theirs += ratio - 1 > spread
    row("A 10% slowdown found at 30 runs, with its function first", f"{ours} of 10", "at least 9", ours >= 9)
    row("… hyperfine's ratio lies outside its ±, with no function", f"{theirs} of 10")


def gate_results(tries: int, percent: int, flags: str) -> Counter[str]:
    """What a gate of 10% on p99 says of a planted rise."""
    command = f"taillight compare --json {flags} --fail-if 'get:p99>+10%' './tail 0' './tail {percent}'"
    results: Counter[str] = Counter()
    for _ in range(tries):
        status = run(f"{command} >gate.json; echo $?").strip()
        if status not in ("0", "3"):
            raise SystemExit(f"{command} exited with status {status}")
        results["failed" if status == "3" else json.loads(run("cat gate.json"))["gates"][0]["result"]] += 1
    return results


def gate() -> None:
    run(f"gcc -O2 -I{ROOT}/include {FIXTURES}/tail.c -o tail -lm")
    caught = gate_results(10, 50, "")["failed"]
    row("A 50% rise in p99 fails a gate of 10%", f"{caught} of 10", "at least 9", caught >= 9)
    # The limit saves time, and makes the target no easier: with few rounds, noise alone more often exceeds 10%.
    same = gate_results(100, 0, "--max-time 3s")
    row("A command against itself fails that gate", f"{same['failed']} of 100", "at most 5", same["failed"] <= 5)
    row("… or leaves it inconclusive after 3 s", f"{same['inconclusive']} of 100")


def emulator() -> None:
    for name, flag in ("plain", ""), ("batched", "-DBATCH=32"), ("limited", "-DPOLL_US=200"):
        run(f"gcc -O2 {flag} -I{ROOT}/include {ROOT}/examples/emulator.c -o {name}")
    rows = compare("--runs 20 ./plain ./batched ./limited")
    met = rows[0]["verdict"] == "faster" and rows[2]["name"] == "ioctl"
    row(
        "The emulator with batching",
        f"{rows[0]['ratio']:.2f}× wall time, led by {rows[2]['name']}",
        "faster, by ioctl",
        met,
    )
    cost = next(entry for entry in rows if entry["side"] == 2 and entry["metric"] == "p50_ns")
    row("… and with fewer polls", f"{cost['ratio']:.0f}× p50 latency", "slower", cost["verdict"] == "slower")
