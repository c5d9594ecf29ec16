//! Files with random bytes changed.

use std::collections::BTreeSet;
use std::fs;
use std::sync::PoisonError;

use taillight_planner::{ElfFile, assemble, plan};

use crate::program::{TURN, compile};

#[test]
fn a_damaged_file_is_refused_or_gets_patches_that_do_not_overlap() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut random = fastrand::Rng::with_seed(1);
    for program in [
        compile("g++", &["-O2", "-s", "compiled.cpp"]),
        compile(
            "aarch64-linux-gnu-gcc",
            &[
                "-s",
                "-Wl,-z,max-page-size=4096",
                "call_each.c",
                "hazards_aarch64.S",
            ],
        ),
    ] {
        let original = fs::read(&program.path).unwrap();
        let used: Vec<usize> = (0..original.len())
            .filter(|&index| original[index] != 0)
            .collect();
        let mut planned = 0;
        for _ in 0..3000 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..12) {
                let index = (used[random.usize(..used.len())] + random.usize(..4)) % bytes.len();
                bytes[index] = random.u8(..);
            }
            let Ok(file) = ElfFile::parse(&bytes) else {
                continue;
            };
            let Ok(plan) = plan(&file) else { continue };
            planned += 1;
            let mut written = BTreeSet::new();
            for function in &plan.functions {
                let Ok(patch) = assemble(&file, function, 1 << 20, |_, _| Vec::new()) else {
                    continue;
                };
                for write in patch.writes {
                    assert!(
                        (write.address..)
                            .take(write.bytes.len())
                            .all(|address| written.insert(address))
                    );
                }
            }
        }
        assert!((1000..3000).contains(&planned), "{planned} were planned");
    }
}
