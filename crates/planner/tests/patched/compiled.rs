//! What GCC and Clang make of one program, at each of their settings.

use crate::program::PatchedRun;
use crate::rewrite::Counts;

fn check(compiler: &str) {
    for flags in [
        &["-O0"][..],
        &["-O2"],
        &["-Os"],
        &["-O2", "-fno-pie", "-no-pie"],
        &["-O2", "-static"],
        &["-O3", "-fcf-protection"],
    ] {
        let run = PatchedRun::of(compiler, &[flags, &["compiled.cpp"]].concat(), "env");
        let expect = |name, entries, exits| {
            assert_eq!(
                run.program.counts(name),
                Counts { entries, exits },
                "{name} {flags:?}"
            );
        };
        for name in [
            "dense_switch",
            "through_pointer",
            "variadic",
            "extended",
            "catches",
        ] {
            expect(name, 100, 100);
        }
        expect("leaf", 113, 113);
        expect("rare", 13, 13);
        // An exception leaves by no exit.
        expect("throws_one_in_four", 100, 75);
        expect("rethrows", 100, 75);
    }
}

#[test]
fn gcc_code_is_counted_exactly() {
    check("g++");
}

#[test]
fn clang_code_is_counted_exactly() {
    check("clang++");
}
