//! The planner, on bytes that may not be a sound ELF file.

use std::collections::HashSet;

use taillight_planner::{ElfFile, StubError, assemble, plan_with_system_calls};

/// Plans `bytes` as an ELF file, and checks that its patches share no byte.
/// Returns `None` if the planner refuses the file, or else how many bytes the patches write.
pub fn plan_and_assemble(bytes: &[u8]) -> Option<usize> {
    let file = ElfFile::parse(bytes).ok()?;
    let mut written = HashSet::new();
    let plan = plan_with_system_calls(&file, &|_| true).ok()?;
    for function in plan.functions.iter().chain(&plan.system_calls) {
        match assemble(&file, function, 1 << 20, |_, _| Vec::new()) {
            Ok(patch) => {
                for write in patch.writes {
                    let mut addresses = (write.address..).take(write.bytes.len());
                    assert!(addresses.all(|address| written.insert(address)));
                }
            }
            Err(error) => assert_eq!(error, StubError::OutOfReach),
        }
    }
    Some(written.len())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../planner/tests/programs");

    /// The bytes of a small stripped program.
    fn compile(compiler: &str, arguments: &[&str]) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("program");
        let status = Command::new(compiler)
            .current_dir(SOURCES)
            .args(["-O2", "-s", "-Wl,-z,max-page-size=4096"])
            .args(arguments)
            .arg("-o")
            .arg(&path)
            .status()
            .unwrap();
        assert!(status.success());
        fs::read(path).unwrap()
    }

    #[test]
    fn a_damaged_file_is_refused_or_gets_patches_that_do_not_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for original in [
            compile("g++", &["compiled.cpp"]),
            compile(
                "aarch64-linux-gnu-gcc",
                &["call_each.c", "hazards_aarch64.S"],
            ),
        ] {
            let used: Vec<usize> = (0..original.len())
                .filter(|&index| original[index] != 0)
                .collect();
            let mut patched = 0;
            for _ in 0..3000 {
                let mut bytes = original.clone();
                for _ in 0..random.usize(1..12) {
                    let index =
                        (used[random.usize(..used.len())] + random.usize(..4)) % bytes.len();
                    bytes[index] = random.u8(..);
                }
                if plan_and_assemble(&bytes).is_some_and(|written| written > 0) {
                    patched += 1;
                }
            }
            assert!((1000..3000).contains(&patched), "{patched} were patched");
        }
    }
}
