//! Relates the kernel that a perf.data file recorded to the running one.
//!
//! Kernel functions are named from `/proc/kallsyms`. That is right only if both kernels are the same
//! build, and the file's addresses must then be shifted, because KASLR moves the kernel at each boot.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

/// How perf names the kernel's mapping. The name of a reference symbol, such as `_text`, follows.
pub const MAPPING_PREFIX: &[u8] = b"[kernel.kallsyms]";

/// Whether this machine runs the recorded kernel, going by its build id or else by its release.
pub fn is_running(build_id: Option<&[u8]>, release: &str) -> bool {
    match build_id {
        Some(build_id) if !build_id.is_empty() => {
            let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
            notes.windows(build_id.len()).any(|bytes| bytes == build_id)
        }
        _ => {
            let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
            running.trim() == release
        }
    }
}

/// What to add to a recorded kernel address to get the running kernel's, given where the recorded
/// kernel had `symbol`. `None` if `kptr_restrict` hid either address, which then reads as 0.
pub fn address_shift(symbol: &[u8], recorded_address: u64) -> Option<u64> {
    let running_address = symbol_address(symbol)?;
    if running_address == 0 || recorded_address == 0 {
        return None;
    }
    Some(running_address.wrapping_sub(recorded_address))
}

fn symbol_address(symbol: &[u8]) -> Option<u64> {
    // Each line is "ADDRESS TYPE NAME".
    let line = BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(Result::ok)
        .find(|line| line.rsplit(' ').next().map(str::as_bytes) == Some(symbol))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}
