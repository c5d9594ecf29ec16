//! Prints the share of each file's functions that can be patched, and why the others cannot.
//! With `--list`, it prints the address of each of those too.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Instant;

use taillight_planner::{ElfFile, plan_with_system_calls};

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, paths): (Vec<String>, Vec<String>) = std::env::args()
        .skip(1)
        .partition(|argument| argument == "--list");
    for path in paths {
        let bytes = std::fs::read(&path)?;
        let began = Instant::now();
        let plan = match ElfFile::parse(&bytes)
            .and_then(|file| plan_with_system_calls(&file, &|_| true))
        {
            Ok(plan) => plan,
            Err(reason) => {
                println!("{path}: not patched, because {reason}");
                continue;
            }
        };
        let milliseconds = began.elapsed().as_millis();
        let total = plan.functions.len() + plan.refused.len();
        let percent = 100.0 * plan.functions.len() as f64 / total as f64;
        println!("{path}: {percent:.1}% of {total} functions, planned in {milliseconds} ms");

        let mut by_reason: BTreeMap<_, Vec<u64>> = BTreeMap::new();
        for function in plan.refused {
            by_reason
                .entry(function.reason)
                .or_default()
                .push(function.start);
        }
        for (reason, starts) in by_reason {
            println!("{:8}  {reason}", starts.len());
            if !flags.is_empty() {
                println!("          {starts:x?}");
            }
        }
    }
    Ok(())
}
