"""Real programs' own test suites, run alone and with every function patched."""

import re
from collections.abc import Callable

from harness import ROOT, WORK, report, row, run

# The flight recorder reads every call, and keeps the file small.
RECORD = "taillight record --calls all --flight 16M --"
PYTHON_TESTS = (
    "test_array test_builtin test_ctypes test_dict test_epoll test_exceptions test_faulthandler test_fork1 test_gc "
    "test_generators test_json test_math test_mmap test_poll test_re test_select test_struct test_thread "
    "test_threading test_time test_unicode test_zlib"
)
REDIS_TESTS = "type/string type/incr type/hash type/set type/zset keyspace multi pubsub scripting dump"


def python(recorder: str) -> list[str]:
    said = run(f"{recorder} /usr/bin/python3 -m test -v {PYTHON_TESTS} 2>&1 || true")
    return re.findall(r"^(\w+ \(.*\)) \.\.\. ok$", said, re.MULTILINE)


def redis(recorder: str) -> list[str]:
    units = " ".join(f"--single unit/{name}" for name in REDIS_TESTS.split())
    said = run(f"cd suites/redis-*/ && TERM=dumb {recorder} ./runtest --clients 2 --durable {units} 2>&1 || true")
    return re.findall(r"^\[ok\]: (.*) \(\d+ ms\)", said, re.MULTILINE)


def googletest(recorder: str) -> list[str]:
    return re.findall(r"^\[ +OK \] (\S+)", run(f"{recorder} suites/gtest 2>&1 || true"), re.MULTILINE)


def rust(recorder: str) -> list[str]:
    return re.findall(r"^test (.*) \.\.\. ok$", run(f"{recorder} suites/regex-syntax 2>&1 || true"), re.MULTILINE)


def build() -> None:
    if (WORK / "suites/regex-syntax").exists():
        return
    run(f"rm -rf suites && mkdir suites && cd suites && {ROOT}/benches/debian-source redis")
    run("cd suites/redis-*/src && cp /usr/bin/redis-{server,cli,benchmark,check-aof} .")
    tests = "/usr/src/googletest/googletest"
    sources = f"{tests}/src/gtest-all.cc {tests}/src/gtest_main.cc {tests}/test/googletest-death-test-test.cc"
    run(f"g++ -O2 -I{tests} -I{tests}/include {sources} {tests}/test/googletest-printers-test.cc -o suites/gtest")
    manifest = '[package]\nname = "user"\nedition = "2021"\n[dependencies]\nregex-syntax = "0.8"\n[workspace]\n'
    run("mkdir -p suites/user/src && touch suites/user/src/lib.rs")
    (WORK / "suites/user/Cargo.toml").write_text(manifest)
    run(
        "cd suites/user && cargo vendor --quiet && cd vendor/regex-syntax && "
        "echo '[workspace]' >>Cargo.toml && CARGO_PROFILE_TEST_OPT_LEVEL=1 cargo test --quiet --lib --no-run && "
        "cp $(find target/debug/deps -name 'regex_syntax-*' -executable) ../../../regex-syntax"
    )


def suites() -> None:
    build()
    runners: dict[str, Callable[[str], list[str]]] = {
        "Python": python,
        "redis": redis,
        "GoogleTest": googletest,
        "regex-syntax": rust,
    }
    for name, passed in runners.items():
        alone = set(passed(""))
        patched = set(passed(RECORD.replace(" --calls", f" -o {WORK}/taillight.tl --calls")))
        functions = report()["patching"]["patched"]
        figure = f"{len(alone & patched):,} of {len(alone):,}, with {functions:,} functions patched"
        row(f"Tests of {name} that still pass with `--calls all`", figure, "all", bool(alone) and alone <= patched)
        for test in sorted(alone - patched):
            row("… but not", test)
