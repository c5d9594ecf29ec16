"""This checkout beside the released commit: what building costs, and whether the promises are kept."""

import json
import re
from typing import Any

from harness import FIXTURES, ROOT, WORK, row, run, seconds

RELEASED = "54b226e"
OLD = "released/target/release/taillight"
SAMPLER_USER = f"""
workspace = {{}}
package = {{ name = "old-sampler", edition = "2024" }}

[dependencies]
libc = "*"
proptest = {{ version = "*", default-features = false, features = ["std"] }}
taillight-sampler.path = "{ROOT}/crates/sampler"
tempfile = "*"
"""


def check_out(commit: str, folder: str) -> None:
    run(f"rm -rf {folder} && mkdir {folder} && git -C {ROOT} archive {commit} | tar -x -C {folder}")
    run(f"cd {folder} && cargo fetch --locked --quiet")


def install() -> None:
    """The crates are downloaded before the clock starts."""
    times = {}
    for commit, folder in (RELEASED, "released"), ("HEAD", "current"):
        check_out(commit, folder)
        command = run(f"grep -m 1 -o '^cargo run[^#]*' {folder}/README.md")
        times[folder] = seconds(f"cd {folder} && {command}")
    ratio = times["current"] / times["released"]
    measure = f"The README's first command from a clean checkout, against the first release's {times['released']:.0f} s"
    row(measure, f"{times['current']:.0f} s, {ratio:.2f}×", "at most 0.67×", ratio <= 2 / 3)
    run("cd current && cargo install --quiet --locked --path crates/taillight --root installed")
    megabytes = (WORK / "current/installed/bin/taillight").stat().st_size / 1e6
    row("The binary that `cargo install` leaves", f"{megabytes:.1f} MB", "under 25 MB", megabytes < 25)
    run("rm -r current")


def differences(old: Any, new: Any, path: str) -> list[str]:
    """Where `new` lacks or changes a part of `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old for found in differences(old[key], new.get(key, "nothing"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [found for pair in zip(old, new, strict=True) for found in differences(pair[0], pair[1], f"{path}[]")]
    if isinstance(old, float) and isinstance(new, float) and abs(old - new) <= 1e-9 * abs(old):
        return []
    return [] if old == new else [f"{path}: {old} became {new}"[:200]]


def promises() -> None:
    if not (WORK / OLD).exists():
        check_out(RELEASED, "released")
        run("cd released && cargo build --release --quiet")
    programs = f"released/{FIXTURES.relative_to(ROOT)}"
    run(f"gcc -O2 -finstrument-functions -DSIDE=96 {programs}/images.c -o old-calls -lm")
    run(f"gcc -O2 -Ireleased/include {programs}/marks.c -o old-probes")
    redis = f"{ROOT}/benches/redis -n 50000 -t get,set"
    changed, reports = [], 0
    for command, views in (
        ("--calls all ./old-calls", "calls tree"),
        ("./old-probes", "requests calls counters"),
        (redis, "samples tree threads syscalls"),
    ):
        run(f"{OLD} record -o old.tl {command}")
        for view in views.split():
            old, new = (
                json.loads(run(f"{binary} report old.tl --view {view} --json"))["rows"] for binary in (OLD, "taillight")
            )
            # Rows that tie may come in either order.
            old, new = (
                sorted(rows, key=lambda entry: (str(entry.get("name")), str(entry.get("module"))))
                for rows in (old, new)
            )
            changed += differences(old, new, view)
            reports += 1
    print(*changed[:20], sep="\n", end="\n" if changed else "")
    row(
        f"Figures that changed, in {reports} reports on the first release's recordings",
        str(len(changed)),
        "none",
        not changed,
    )

    def requests(binary: str, program: str) -> list[tuple[str, int]]:
        run(f"{binary} record -o old.tl {program}")
        rows = json.loads(run(f"{binary} report old.tl --view requests --json"))["rows"]
        return sorted((entry["name"], entry["count"]) for entry in rows)

    run("rustc --edition 2024 --crate-type rlib --crate-name taillight_probe released/crates/probe/src/lib.rs")
    run(f"rustc --edition 2024 -O --extern taillight_probe=libtaillight_probe.rlib {programs}/marks.rs -o old-rust")
    for program, what in ("./old-probes", "header"), ("./old-rust", "probe crate"):
        expected = requests(OLD, program)
        is_same = bool(expected) and requests("taillight", program) == expected
        row(f"Requests of a program built with its {what}", "the same" if is_same else "others", "the same", is_same)
    sampler_programs(programs)


def sampler_programs(programs: str) -> None:
    """Builds programs that were written for the released sampler, with this one."""
    library = f"-L{ROOT}/target/release -ltaillight_sampler -Wl,-rpath,{ROOT}/target/release"
    run(f"gcc -O2 -Ireleased/include {programs}/embedded.c {library} -o old-embedded")
    counted = int(run("rm -rf gzip && ./old-embedded gzip").split()[1])
    read = json.loads(run("taillight report gzip --view samples --json"))["trust"]["samples"]
    measure = "Samples of a program built with its sampler's header"
    row(measure, f"{read} read, of {counted} counted", "the same", read == counted > 0)

    run(f"rm -rf old-sampler && mkdir -p old-sampler/tests && cp {ROOT}/Cargo.lock old-sampler")
    run("cp released/crates/sampler/tests/{handler,properties}.rs old-sampler/tests")
    (WORK / "old-sampler/Cargo.toml").write_text(SAMPLER_USER)
    said = run("cd old-sampler && cargo test --quiet --offline --target-dir ../old-sampler-target || true")
    results = re.findall(r"(\d+) passed; (\d+) failed", said)
    passed, failed = (sum(int(result[column]) for result in results) for column in (0, 1))
    row(
        "Its tests of the sampler's crate that pass", f"{passed} of {passed + failed}", "all", passed > 0 and not failed
    )
