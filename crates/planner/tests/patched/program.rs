//! Compiles and runs the tests' programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

use crate::rewrite::Rewritten;

/// A child that one thread forks holds the files that another is writing, and a file that is open
/// for writing cannot be run. So tests take turns.
pub static TURN: Mutex<()> = Mutex::new(());

/// Runs a command that must succeed, and returns its output.
pub fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Compiles sources in `tests/programs` to `program` in a new directory.
pub fn compile(compiler: &str, arguments: &[&str]) -> Compiled {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("program");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    output(
        Command::new(compiler)
            .current_dir(sources)
            .args(arguments)
            .arg("-o")
            .arg(&path),
    );
    Compiled { directory, path }
}

pub struct Compiled {
    pub directory: TempDir,
    pub path: PathBuf,
}

/// A program that has run with every function patched, and has printed what it prints unpatched.
pub struct PatchedRun {
    pub program: Rewritten,
    _directory: TempDir,
}

impl PatchedRun {
    /// `launcher` is `env`, or an emulator. The variable `CHECKER` names a program to use in its place.
    pub fn of(compiler: &str, arguments: &[&str], launcher: &str) -> Self {
        // Valgrind finds errors in a static glibc, patched or not.
        let checker = std::env::var("CHECKER")
            .ok()
            .filter(|_| !arguments.contains(&"-static"));
        let launcher = checker.as_deref().unwrap_or(launcher);
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let Compiled { directory, path } = compile(
            compiler,
            &[arguments, &["-x", "c", "dump_counters.c"]].concat(),
        );
        let program = Rewritten::new(&path, directory.path().join("patched"));
        let expected = output(Command::new(launcher).arg(&path));
        assert!(!expected.is_empty());
        assert_eq!(
            output(Command::new(launcher).arg(&program.path)),
            expected,
            "{compiler} {arguments:?}"
        );
        Self {
            program,
            _directory: directory,
        }
    }
}
