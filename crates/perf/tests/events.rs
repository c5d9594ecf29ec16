//! Event names against sysfs trees of machines that have a PMU.

use std::fs;

use taillight_perf::{Event, EventError, Machine, split_list};
use tempfile::TempDir;

fn machine(cpuinfo: &str, files: &[(&str, &str)]) -> (TempDir, Machine) {
    let root = tempfile::tempdir().unwrap();
    let devices = files
        .iter()
        .map(|(path, text)| (format!("sys/bus/event_source/devices/{path}"), *text));
    for (path, text) in devices.chain([("proc/cpuinfo".into(), cpuinfo)]) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let machine = Machine::at(root.path());
    (root, machine)
}

fn amd() -> (TempDir, Machine) {
    machine(
        "vendor_id\t: AuthenticAMD\ncpu family\t: 25",
        &[
            ("cpu/type", "4"),
            ("cpu/format/event", "config:0-7,32-35"),
            ("cpu/format/umask", "config:8-15"),
            ("cpu/format/edge", "config:18"),
            ("cpu/format/ldlat", "config1:0-15"),
            ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("power/type", "11"),
            ("power/cpumask", "0"),
            ("power/events/energy-pkg", "event=0x02"),
        ],
    )
}

fn codes(name: &str, machine: &Machine) -> Vec<(u32, [u64; 3])> {
    Event::parse(name, machine)
        .unwrap()
        .codes
        .iter()
        .map(|code| (code.kind, code.config))
        .collect()
}

#[test]
fn each_way_to_name_an_event_gives_the_kernels_numbers() {
    let (_root, amd) = amd();
    for (name, kind, config) in [
        ("cycles", 0, 0),
        ("branch-instructions", 0, 4),
        ("bus-cycles", 0, 6),
        ("faults", 1, 2),
        ("L1-dcache-load-misses", 3, 0x10000),
        ("llc-store-misses", 3, 0x10102),
        ("L2-misses", 4, 0x964),
        ("r1a8", 4, 0x1a8),
        ("cpu/event=0x1c2,umask=3,edge/", 4, 0x1_0004_03c2),
    ] {
        assert_eq!(codes(name, &amd), [(kind, [config, 0, 0])], "{name}");
    }
    assert_eq!(codes("mem-loads", &amd), [(4, [0x1cd, 3, 0])]);
    assert_eq!(
        codes("cpu/mem-loads,ldlat=30/", &amd),
        [(4, [0x1cd, 30, 0])]
    );
}

#[test]
fn modifiers_and_lists_read_as_in_perf() {
    let (_root, amd) = amd();
    let events = split_list("cpu-cycles:upp, cpu/event=1,umask=2/k,cs")
        .map(|name| Event::parse(name, &amd).unwrap());
    let facts: Vec<_> = events
        .map(|event| (event.name, event.user, event.kernel, event.precision))
        .collect();
    assert_eq!(
        facts,
        [
            ("cycles:upp".into(), true, false, 2),
            ("cpu/event=1,umask=2/k".into(), false, true, 0),
            ("context-switches".into(), true, true, 0)
        ]
    );
}

#[test]
fn a_hybrid_processor_gets_the_event_on_each_kind_of_core() {
    let files = [
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "2,3"),
    ];
    let (_root, hybrid) = machine("vendor_id : GenuineIntel", &files);
    assert_eq!(
        codes("instructions", &hybrid),
        [(0, [10 << 32 | 1, 0, 0]), (0, [4 << 32 | 1, 0, 0])]
    );
    assert_eq!(
        Event::parse("r3c", &hybrid).unwrap().codes[0].cpus,
        Some(vec![2, 3])
    );
    assert_eq!(codes("L2-misses", &hybrid), [(4, [0x3f24, 0, 0])]);
}

#[test]
fn a_processor_with_only_e_cores_does_not_get_the_p_cores_numbers() {
    for (design, known) in [
        ("gracemont", 0),
        ("crestmont", 0),
        ("goldmont_plus", 0),
        ("sapphire_rapids", 1),
    ] {
        let files = [("cpu/type", "4"), ("cpu/caps/pmu_name", design)];
        let (_root, intel) = machine("vendor_id : GenuineIntel", &files);
        assert_eq!(codes("L2-misses", &intel).len(), known, "{design}");
    }
}

#[test]
fn arm_has_its_own_numbers() {
    let (_root, arm) = machine(
        "CPU implementer : 0x41",
        &[("armv8_pmuv3_0/type", "8"), ("armv8_pmuv3_0/cpus", "0-63")],
    );
    let numbers = ["L2-accesses", "L2-misses", "memory-accesses"].map(|name| codes(name, &arm));
    assert_eq!(
        numbers,
        [0x16, 0x17, 0x13].map(|number| vec![(8, [number, 0, 0])])
    );
}

#[test]
fn what_cannot_be_used_says_why() {
    let (_root, amd) = amd();
    for (name, why) in [
        ("cpu/umask=0x100/", "does not fit"),
        ("cpu/evnt=1/", "edge, event, ldlat, umask"),
        ("gpu/busy/", "cpu, power"),
        ("energy-pkg", "whole socket"),
        ("cycles:x", "modifiers"),
        ("syscalls:sys_enter_ioctl", "--view syscalls"),
    ] {
        let error = Event::parse(name, &amd).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    let unknown = Event::parse("mem-load", &amd);
    assert!(
        matches!(unknown, Err(EventError::Unknown { known, .. }) if known.contains(&"mem-loads".into()))
    );
}
