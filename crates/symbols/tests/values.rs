//! Where values are found, in programs that real compilers built. A missing compiler is skipped,
//! except in CI.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use taillight_symbols::{Binary, Search};

const CROSS_GCC: &str = "aarch64-linux-gnu-gcc";

struct Program {
    binary: Binary,
    is_arm: bool,
    command: String,
    folder: PathBuf,
}

fn open(path: &Path) -> Binary {
    let root = Path::new("/");
    Binary::open(path, Search { root, path }, &[]).unwrap()
}

/// `command` is a compiler, its flags and files of `tests/programs`.
fn compile(command: &str) -> Option<Program> {
    // Each thread is named after its test.
    let test = std::thread::current().name().unwrap_or("main").to_owned();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("values")
        .join(&test);
    std::fs::create_dir_all(&folder).unwrap();
    let path = folder.join("program");
    let words: Vec<_> = command.split(' ').collect();
    let status = Command::new(words[0])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"))
        .args(&words[1..])
        .arg("-o")
        .arg(&path)
        .status();
    if std::env::var_os("CI").is_none()
        && matches!(&status, Err(error) if error.kind() == ErrorKind::NotFound)
    {
        let line = format!("SKIPPED {test}: there is no {}\n", words[0]);
        // The harness would capture `eprintln!`, and hide it when the test passes.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return None;
    }
    assert!(status.unwrap().success(), "{command}");
    Some(Program {
        binary: open(&path),
        is_arm: words[0] == CROSS_GCC || cfg!(target_arch = "aarch64"),
        command: command.into(),
        folder,
    })
}

impl Program {
    /// The location as `REGISTER OFFSETS BYTES KIND`, or the error. `a0` is the first argument register.
    fn locate(&self, function: &str, what: &str) -> String {
        let is_wanted = |name: &str| {
            let name = name.split(['(', '.', ' ']).next().unwrap_or_default();
            name.rsplit("::").next() == Some(function)
        };
        let mut functions = self.binary.functions();
        let (start, _) = functions.find(|(_, name)| is_wanted(name)).expect(function);
        let found = match self.binary.locate_value(start, &what.parse().unwrap()) {
            Ok(found) => found,
            Err(error) => return error.to_string(),
        };
        let (arguments, stack_pointer): (&[u16], _) = match self.is_arm {
            true => (&[0, 1, 2, 3, 4, 5, 6, 7], 31),
            false => (&[5, 4, 1, 2, 8, 9], 7),
        };
        let register = match arguments
            .iter()
            .position(|&register| register == found.register)
        {
            _ if found.at_return && found.register == 0 => "ret".into(),
            _ if found.register == stack_pointer => "sp".into(),
            index => format!("a{}", index.unwrap()),
        };
        format!(
            "{register} {:?} {} {:?}",
            found.offsets, found.bytes, found.kind
        )
    }

    /// Each case is `FUNCTION:WHAT`, and a part of what [`Self::locate`] must give.
    #[track_caller]
    fn check(&self, cases: &[(&str, &str)]) {
        for (value, expected) in cases {
            let (function, what) = value.split_once(':').unwrap();
            let found = self.locate(function, what);
            assert!(
                found.contains(expected),
                "{}: {value} gave {found}",
                self.command
            );
        }
    }

    fn by_machine<T>(&self, x86_64: T, aarch64: T) -> T {
        if self.is_arm { aarch64 } else { x86_64 }
    }
}

fn check_c(program: &Program) {
    program.check(&[
        ("scalars:small", "a0 [] 1 Signed"),
        ("scalars:count", "a1 [] 4 Unsigned"),
        ("scalars:arg3", "a1 [] 4 Unsigned"),
        ("scalars:flag", "a2 [] 1 Unsigned"),
        ("scalars:colour", "a3 [] 4 Signed"),
        ("scalars:ret", "ret [] 2 Signed"),
        ("serve:req", "a0 [] 8 Address"),
        ("serve:text/s", "a1 [] 8 Text"),
        ("serve:req->head.delta", "a0 [6] 1 Signed"),
        ("serve:arg1->path/s", "a0 [8] 8 Text"),
        ("serve:ret->next->number", "ret [32, 40] 8 Signed"),
        (
            "serve:req->name/s",
            "a0 [] 8 CharArray { offset: 16, capacity: 12 }",
        ),
        (
            "serve:req->next->tail/s",
            "a0 [32] 8 CharArray { offset: 56, capacity: 4294967295 }",
        ),
        ("serve:req->hidden->secret", "a0 [48, 8] 4 Signed"),
        (
            "many:g",
            program.by_machine("sp [8] 4 Signed", "a6 [] 4 Signed"),
        ),
        (
            "many:j",
            program.by_machine("sp [32] 2 Signed", "sp [8] 2 Signed"),
        ),
        (
            "after_structs:n",
            program.by_machine("a3 [] 4 Signed", "a5 [] 4 Signed"),
        ),
        (
            "after_structs:large.last",
            program.by_machine("sp [40] 4 Signed", "a4 [32] 4 Signed"),
        ),
        (
            "returns_large:n",
            program.by_machine("a1 [] 4 Signed", "a0 [] 4 Signed"),
        ),
        ("variadic:arg3", "a2 [] 8 Untyped"),
        ("also_inlined:y", "a1 [] 8 Signed"),
    ]);
}

#[test]
fn c_parameters_are_found_however_the_program_was_built() {
    for compiler in ["gcc", "clang", CROSS_GCC] {
        for flags in ["-O0 -g", "-O2 -g", "-O2 -gdwarf-4"] {
            if let Some(program) = compile(&format!("{compiler} {flags} values.c hidden.c")) {
                check_c(&program);
            }
        }
    }
}

#[test]
fn what_cannot_be_read_gets_its_cause() {
    let Some(program) = compile("gcc -O0 -g values.c") else {
        return;
    };
    program.check(&[
        ("scalars:real", "`real` is a floating-point number"),
        (
            "scalars:size",
            "no parameter `size`. It has small, real, count, flag, colour",
        ),
        ("scalars:arg6", "no parameter `arg6`"),
        ("scalars:count/s", "`count` is not a pointer"),
        ("scalars:count->x", "`count` is not a struct"),
        ("serve:req->flag", "`flag` is a bit field"),
        ("serve:req->name", "`name` is an array"),
        (
            "serve:req->head",
            "name one of its members. It has kind, delta",
        ),
        (
            "serve:req->head.size",
            "`head` has no member `size`. It has kind, delta",
        ),
        (
            "serve:req->hidden->secret",
            "does not define the struct of `hidden`",
        ),
        (
            "serve:req->next->next->next->next->len",
            "more than 4 reads",
        ),
        ("many:ret", "returns nothing"),
        ("after_structs:pair", "passed by value"),
        ("after_structs:pair.first", "passed by value"),
        ("returns_large:ret.last", "passed by value"),
    ]);
}

#[test]
fn a_dropped_parameter_does_not_shift_the_next() {
    for compiler in ["gcc", "clang"] {
        if let Some(program) = compile(&format!("{compiler} -O2 -g values.c")) {
            program.check(&[
                ("drops_one:kept", "a0 [] 4 Signed"),
                ("drops_one:arg2", "a0 [] 4 Signed"),
            ]);
            let unused = program.locate("drops_one", "unused");
            assert_eq!(unused, "`unused` is optimized out", "{compiler}");
        }
    }
}

#[test]
fn without_types_only_registers_can_be_named() {
    for command in [
        "gcc -O2 values.c",
        "gcc -O2 -g1 values.c",
        "clang -O2 -gline-tables-only values.c",
    ] {
        if let Some(program) = compile(command) {
            program.check(&[
                ("scalars:arg4", "a3 [] 8 Untyped"),
                ("scalars:ret", "ret [] 8 Untyped"),
                ("serve:arg2/s", "a1 [] 8 Text"),
                ("serve:req", "no debug information"),
                ("serve:arg1->len", "no debug information"),
            ]);
        }
    }
}

#[test]
fn types_are_found_in_a_separate_debug_file_after_link_time_optimization() {
    let Some(mut program) = compile("gcc -O2 -g -flto values.c") else {
        return;
    };
    let script = "objcopy --only-keep-debug --compress-debug-sections program program.debug \
        && objcopy --strip-all --add-gnu-debuglink=program.debug program stripped";
    let folder = &program.folder;
    let status = Command::new("sh")
        .args(["-c", script])
        .current_dir(folder)
        .status();
    assert!(status.unwrap().success());
    program.binary = open(&folder.join("stripped"));
    program.check(&[("serve:req->head.delta", "a0 [6] 1 Signed")]);
}

#[test]
fn cpp_has_this_references_and_classes_passed_by_address() {
    for compiler in ["g++", "clang++", "g++ -fdebug-types-section"] {
        for level in ["-O0", "-O2"] {
            if let Some(program) = compile(&format!("{compiler} {level} -g values.cpp")) {
                program.check(&[
                    ("push:this->depth", "a0 [8] 4 Signed"),
                    ("push:arg1->id", "a0 [0] 8 Signed"),
                    ("push:size", "a1 [0] 4 Signed"),
                    ("push:mode", "a2 [] 1 Unsigned"),
                    ("push:this->instances", "It has depth, id"),
                    (
                        "pass_on:n",
                        program.by_machine("a2 [] 4 Signed", "a1 [] 4 Signed"),
                    ),
                    (
                        "pass_on:owner.second",
                        program.by_machine("a1 [8] 8 Signed", "a0 [8] 8 Signed"),
                    ),
                ]);
            }
        }
    }
}

#[test]
fn rust_parameters_follow_a_fat_pointer_and_are_never_guessed() {
    for (level, after_option) in [
        (0, "neither the debug information"),
        (2, "a2 [] 8 Unsigned"),
    ] {
        if let Some(program) = compile(&format!("rustc -g -Copt-level={level} values.rs")) {
            program.check(&[
                ("serve:request.sizes.1", "a2 [12] 4 Signed"),
                ("serve:retries", "a3 [] 1 Unsigned"),
                ("serve:ret", "ret [] 8 Signed"),
                ("serve:name", "passed by value"),
                ("after_option:count", after_option),
            ]);
        }
    }
}
