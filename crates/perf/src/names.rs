//! The tables of event names that need no lookup in sysfs: perf's generic events, and a few that
//! Taillight adds with each vendor's raw numbers.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use crate::machine::{Machine, Pmu};

/// The name of the pseudo-event that samples with a timer signal in the target, and needs no perf
/// events.
pub const TIMER: &str = "cpu-timer";

/// Indexed by the kernel's event number. Each entry has the usual name first, and then any alias.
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

/// An event that the kernel has no generic number for, with each vendor's raw number.
struct VendorEvent {
    name: &'static str,
    intel: u64,
    amd: u64,
    arm: u64,
}

const BY_VENDOR: [VendorEvent; 3] = [
    VendorEvent {
        name: "L2-accesses",
        intel: 0xff24,
        amd: 0xff64,
        arm: 0x16,
    },
    VendorEvent {
        name: "L2-misses",
        intel: 0x3f24,
        amd: 0x0964,
        arm: 0x17,
    },
    VendorEvent {
        name: "memory-accesses",
        intel: 0x83d0,
        amd: 0x0729,
        arm: 0x13,
    },
];
/// The CPU family of AMD's first Zen processor. Earlier families number their events differently.
const AMD_ZEN: u32 = 0x17;

/// One name of one of perf's generic events.
pub struct Generic {
    pub name: String,
    /// The event's usual name, which differs from `name` for an alias.
    pub usual_name: String,
    /// The `type` and `config` of `perf_event_attr`.
    pub kind: u32,
    pub config: u64,
}

/// Every name of every generic event.
pub fn generic() -> impl Iterator<Item = Generic> {
    let mut all = Vec::new();
    for (kind, table) in [
        (PERF_TYPE_HARDWARE, &HARDWARE[..]),
        (PERF_TYPE_SOFTWARE, &SOFTWARE[..]),
    ] {
        for (config, names) in (0..).zip(table) {
            for &name in *names {
                all.push(Generic {
                    name: name.into(),
                    usual_name: names[0].into(),
                    kind,
                    config,
                });
            }
        }
    }
    for (cache, cache_name) in (0..).zip(CACHES) {
        for (operation, results) in (0..).zip(CACHE_OPERATIONS) {
            for (result, suffix) in (0..).zip(results) {
                let name = format!("{cache_name}-{suffix}");
                all.push(Generic {
                    usual_name: name.clone(),
                    name,
                    kind: PERF_TYPE_HW_CACHE,
                    config: cache | operation << 8 | result << 16,
                });
            }
        }
    }
    all.into_iter()
}

/// The names of the events whose number depends on the vendor.
pub fn by_vendor() -> impl Iterator<Item = &'static str> {
    BY_VENDOR.iter().map(|event| event.name)
}

/// The raw number of one of [`by_vendor`] on this core PMU, if it is known.
pub fn vendor_number(event: &str, pmu: &Pmu, machine: &Machine) -> Option<u64> {
    let family = machine
        .cpuinfo_field("cpu family")
        .and_then(|number| number.parse::<u32>().ok());
    let numbers = BY_VENDOR.iter().find(|known| known.name == event)?;
    if pmu.name.starts_with("armv") {
        return Some(numbers.arm);
    }
    match machine.cpuinfo_field("vendor_id")?.as_str() {
        "GenuineIntel" if !pmu.is_of_e_cores() => Some(numbers.intel),
        "AuthenticAMD" if family >= Some(AMD_ZEN) => Some(numbers.amd),
        _ => None,
    }
}

/// The usual name of the event with this type and number.
pub fn name_of(kind: u32, config: u64) -> Option<String> {
    generic()
        .find(|known| known.kind == kind && known.config == config)
        .map(|known| known.usual_name)
}
