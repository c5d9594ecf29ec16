"""A tokio service with the `tracing` layer: whether its late requests are explained, and what a span costs."""

import shutil
import statistics
from typing import Any

from harness import ROOT, row, run
from waits import RUNS, Folder, folder

EXAMPLES = ROOT / "target/release/examples"
# The planted delay is 20 ms, on a request that usually takes 2.
LATE_NS = 12_000_000


def build() -> None:
    run(f"cargo build --release --locked --quiet --manifest-path {ROOT}/Cargo.toml -p taillight-tracing --examples")


def explained(place: Folder, arguments: str) -> tuple[Any, list[Any]]:
    """The first row of a plain `why`, and every late request."""
    place.run(f"taillight record -- ./service {arguments}")
    rows = place.json("why --name get --top 200")["rows"]
    return place.json("why")["rows"][0], [entry for entry in rows if entry["duration_ns"] >= LATE_NS]


def causes() -> None:
    build()
    with folder() as place:
        shutil.copy(EXAMPLES / "service", place.path)
        for fault, culprit in ("cpu", "rebuild_index"), ("sleep", "reload_config_blocking"), ("backend", "backend"):
            for workers in 1, 4:
                first_right = held_up_runs = right = late = 0
                for _ in range(RUNS):
                    first, rows = explained(place, f"{fault} {workers}")
                    held_up_runs += bool(rows)
                    first_right += bool(rows) and culprit in first["root"]["where"]
                    right += sum(culprit in entry["root"]["where"] for entry in rows)
                    late += len(rows)
                measure = f"`service {fault} {workers}`: the root is `{culprit}`, in the first row and in late requests"
                figure = f"{first_right} of {held_up_runs} runs that had any, and {right} of {late}"
                is_met = late > 0 and first_right == held_up_runs and right >= 0.95 * late
                row(measure, figure, "every run, and 95%", is_met)


def span_cost() -> None:
    build()
    for name, recorder, limit in ("recorded", "taillight record --calls compiled --", 40), ("with no recorder", "", 3):
        turns = [[float(word) for word in run(f"{recorder} {EXAMPLES}/span_cost").split()] for _ in range(5)]
        idle = statistics.median(turn[0] for turn in turns)
        extra = statistics.median(ours - theirs for theirs, ours in turns)
        figure = f"{extra:+.1f} ns, on {idle:.0f} ns"
        row(
            f"A span through the layer, {name}, against a layer that does nothing",
            figure,
            f"{limit} ns",
            extra <= limit,
        )
