//! Debian's own stripped binaries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::PoisonError;

use taillight_planner::{ElfFile, FileRefusal};

use crate::program::{TURN, compile, output};
use crate::rewrite::Rewritten;

const SCRIPT: &str = r#"
import decimal, hashlib, json, re, zlib
rows = [{"n": n, "text": "%x-%g" % (n * n, n / 7)} for n in range(2000)]
text = json.dumps(sorted(rows, key=lambda row: row["text"]))
print(len(re.findall(r"[a-f]\d+", text)), hashlib.sha256(zlib.compress(text.encode())).hexdigest())
try:
    decimal.Decimal(1) / 0
except ArithmeticError as error:
    print(type(error))
"#;

fn library(name: &str) -> PathBuf {
    output(Command::new("gcc").arg(format!("-print-file-name={name}")))
        .trim()
        .into()
}

#[test]
fn python_and_its_libraries_give_the_same_output_with_every_function_patched() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let dumper = compile("gcc", &["-shared", "-fPIC", "dump_counters.c"]);
    let directory = dumper.directory.path();
    let python = Path::new("/usr/bin/python3");
    let mut files = vec![Rewritten::new(python, directory.join("python3"))];
    for name in ["libc.so.6", "libz.so.1"] {
        files.push(Rewritten::new(&library(name), directory.join(name)));
    }

    let mut patched = Command::new(&files[0].path);
    patched
        .env("PYTHONHOME", "/usr")
        .env("LD_LIBRARY_PATH", directory)
        .env("LD_PRELOAD", &dumper.path);
    assert_eq!(
        output(patched.args(["-c", SCRIPT])),
        output(Command::new(python).args(["-c", SCRIPT]))
    );

    for file in files {
        let name = file.path.display();
        let refused = file.plan.refused.len();
        assert!(
            refused * 20 <= refused + file.plan.functions.len(),
            "{name}: over 5% are refused"
        );
        let counts = file.all_counts();
        let called: Vec<_> = counts
            .values()
            .filter(|counts| counts.entries > 0)
            .collect();
        assert!(called.len() > 10, "{name}");
        // The calls that lead to `exit` are still open.
        let open: u64 = called
            .iter()
            .map(|counts| counts.entries.abs_diff(counts.exits))
            .sum();
        assert!(open < 20, "{name}: {open} entries or exits have no partner");
    }
}

#[test]
fn programs_that_inspect_their_code_are_refused_whole() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let refusal = |path: &Path| ElfFile::parse(&fs::read(path).unwrap()).err();
    let sanitized = compile("g++", &["-fsanitize=address", "compiled.cpp"]);
    assert_eq!(
        refusal(&sanitized.path),
        Some(FileRefusal::ReadsCode("a sanitizer"))
    );
    assert_eq!(refusal(Path::new("/usr/bin/go")), Some(FileRefusal::Go));
    let object = compile("gcc", &["-c", "call_each.c"]);
    assert_eq!(refusal(&object.path), Some(FileRefusal::Unsupported));
}
