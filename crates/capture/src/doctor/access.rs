//! What this user can measure, found by trying.

use crate::doctor::finding::Finding;
use taillight_perf::{Contents, Event, Machine, Rate, Request};

use super::{good, limited, unknown};
use crate::sampling::{probe, remedy_for_denial};
use crate::sys;
use taillight_builder::clock::HookClock;

/// What the perf buffers of one CPU take at the default rate.
const WANTED_BYTES_PER_CPU: u64 = 5 << 20;
/// With less, samples are likely to be dropped.
const NEEDED_BYTES_PER_CPU: u64 = 1 << 20;

pub fn findings(machine: &Machine) -> Vec<Finding> {
    let cpus = sys::cpu_numbers();
    let opens = |name, kernel| {
        let request = |event| Request {
            event: Event { kernel, ..event },
            rate: Rate::Frequency(999),
            contents: Contents::Address,
        };
        probe(
            &request(Event::parse(name, machine).expect("it is a common event")),
            &cpus,
        )
    };
    let allowed = opens("cpu-clock", false);
    let pmu = match machine.core_pmu_names() {
        names if names.is_empty() => limited(
            "PMU",
            "there is none, so samples use cpu-clock, and hardware counters are missing",
            "qemu-system-x86_64 -cpu host,pmu=on  # or a bare-metal instance",
        ),
        _ if allowed.is_err() => unknown("PMU", "there is one, but perf events are denied"),
        names => match opens("cycles", false) {
            Ok(()) => good("PMU", format!("{} counts and samples", names.join(" and "))),
            Err(why) => limited(
                "PMU",
                format!("cycles cannot be sampled: {why}"),
                "sudo sysctl kernel.nmi_watchdog=0  # if that holds the counter",
            ),
        },
    };
    let permissions = match (allowed, opens("cpu-clock", true)) {
        (Err(why), _) => limited(
            "permissions",
            format!("perf events are denied, so there is only a timer in launched programs: {why}"),
            remedy_for_denial(machine),
        ),
        (_, Err(_)) => limited(
            "permissions",
            "user stacks and scheduling work, but the kernel's time is one row",
            "sudo sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
        ),
        _ => good(
            "permissions",
            "user and kernel stacks and scheduling all work",
        ),
    };
    let clock = if HookClock::start().uses_kernel_clock {
        limited(
            "clock",
            "the kernel does not trust the cycle counter, so hooks read its slower clock",
            "sudo dmesg | grep -i clocksource  # says why. If it is wrong, boot with tsc=reliable",
        )
    } else {
        good("clock", "the cycle counter is steady, and hooks read it")
    };
    vec![pmu, permissions, clock, locked_memory(machine)]
}

fn locked_memory(machine: &Machine) -> Finding {
    let cpus = machine.online_cpus().len().max(1) as u64;
    let free = machine
        .number("proc/sys/kernel/perf_event_mlock_kb")
        .unwrap_or(0) as u64
        * 1024;
    let each = free.saturating_add(sys::limit(libc::RLIMIT_MEMLOCK).rlim_cur / cpus);
    if sys::user() == 0 || each >= NEEDED_BYTES_PER_CPU {
        return good("memlock", "there is enough locked memory for perf buffers");
    }
    let remedy = format!(
        "sudo sysctl kernel.perf_event_mlock_kb={}",
        WANTED_BYTES_PER_CPU / 1024 + 64
    );
    limited(
        "memlock",
        format!(
            "perf buffers get only {} kB for each CPU, and may drop samples",
            each / 1000
        ),
        remedy,
    )
}
