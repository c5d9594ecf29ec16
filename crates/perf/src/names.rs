//! The events that have a name on every machine.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use crate::Machine;

/// The name of a timer signal in the program, which needs no perf events.
pub const TIMER: &str = "cpu-timer";

/// In the order of the kernel's numbers. Each has its usual name first.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
const CACHE_OPERATIONS: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// Events that the kernel has no common number for, with Intel's, AMD's and Arm's own.
const BY_VENDOR: [(&str, [u64; 3]); 3] = [
    ("L2-accesses", [0xff24, 0xff64, 0x16]),
    ("L2-misses", [0x3f24, 0x0964, 0x17]),
    ("memory-accesses", [0x83d0, 0x0729, 0x13]),
];

/// Each name, with the usual one, and the kernel's type and number.
pub fn generic() -> impl Iterator<Item = (String, String, u32, u64)> {
    let listed = |table: &'static [&'static [&'static str]], kind| {
        (0..).zip(table).flat_map(move |(config, names)| {
            names
                .iter()
                .map(move |&name| (name.into(), names[0].into(), kind, config))
        })
    };
    let caches = (0..).zip(CACHES).flat_map(|(cache, cache_name)| {
        (0..)
            .zip(CACHE_OPERATIONS)
            .flat_map(move |(operation, results)| {
                (0..).zip(results).map(move |(result, words)| {
                    let name = format!("{cache_name}-{words}");
                    (
                        name.clone(),
                        name,
                        PERF_TYPE_HW_CACHE,
                        cache | operation << 8 | result << 16,
                    )
                })
            })
    });
    listed(&HARDWARE, PERF_TYPE_HARDWARE)
        .chain(listed(&SOFTWARE, PERF_TYPE_SOFTWARE))
        .chain(caches)
}

pub fn by_vendor() -> impl Iterator<Item = &'static str> {
    BY_VENDOR.iter().map(|event| event.0)
}

/// The raw number of one of [`by_vendor`] on the core PMU of this name, if it is known.
pub fn vendor_number(event: &str, pmu: &str, machine: &Machine) -> Option<u64> {
    let family = machine
        .cpu_fact("cpu family")
        .and_then(|number| number.parse::<u32>().ok());
    let vendor = match machine.cpu_fact("vendor_id").as_deref() {
        _ if pmu.starts_with("armv") => 2,
        Some("GenuineIntel") if pmu != "cpu_atom" => 0,
        Some("AuthenticAMD") if family >= Some(0x17) => 1,
        _ => return None,
    };
    BY_VENDOR
        .iter()
        .find(|known| known.0 == event)
        .map(|known| known.1[vendor])
}

/// The usual name of the event with this type and number.
pub fn name_of(kind: u32, config: u64) -> Option<String> {
    generic()
        .find(|known| (known.2, known.3) == (kind, config))
        .map(|known| known.1)
}
