//! `taillight doctor`'s checks of what this user can measure: the PMU, perf permissions, the clock
//! and locked memory. Perf events are opened on trial, since a sandbox can deny what sysctls allow.

use std::fmt::Display;

use taillight_builder::clock::HookClock;
use taillight_perf::{Contents, Event, Machine, Rate, Request};

use super::finding::Finding;
use crate::sampling::{remedy_for_denial, try_open};
use crate::sys;

/// The default rate of `taillight record`.
const SAMPLES_PER_SECOND: u64 = 999;
/// What the perf buffers of one CPU take at the default rate.
const WANTED_BYTES_PER_CPU: u64 = 5 << 20;
/// With less, samples are likely to be dropped.
const NEEDED_BYTES_PER_CPU: u64 = 1 << 20;
/// Each perf buffer also locks a header page.
const HEADER_ALLOWANCE_KB: u64 = 64;

/// Which code an event samples.
#[derive(PartialEq)]
enum Scope {
    User,
    UserAndKernel,
}

pub fn findings(machine: &Machine) -> Vec<Finding> {
    vec![
        pmu(machine),
        permissions(machine),
        clock(),
        locked_memory(machine),
    ]
}

/// Opens the sampling event `name`, and closes it again.
fn try_sampling(machine: &Machine, name: &str, scope: Scope) -> Result<(), impl Display + use<>> {
    let mut event = Event::parse(name, machine).expect("the name is one of perf's generic events");
    event.kernel = scope == Scope::UserAndKernel;
    let request = Request {
        event,
        rate: Rate::Frequency(SAMPLES_PER_SECOND),
        contents: Contents::Address,
    };
    try_open(&request, &sys::cpu_numbers())
}

fn pmu(machine: &Machine) -> Finding {
    let names = machine.core_pmu_names();
    if names.is_empty() {
        return Finding::limited(
            "PMU",
            "there is none, so samples use cpu-clock, and hardware counters are missing",
            "qemu-system-x86_64 -cpu host,pmu=on  # or a bare-metal instance",
        );
    }
    if try_sampling(machine, "cpu-clock", Scope::User).is_err() {
        return Finding::unknown("PMU", "there is one, but perf events are denied");
    }
    match try_sampling(machine, "cycles", Scope::User) {
        Ok(()) => Finding::good("PMU", format!("{} counts and samples", names.join(" and "))),
        Err(reason) => Finding::limited(
            "PMU",
            format!("cycles cannot be sampled: {reason}"),
            "sudo sysctl kernel.nmi_watchdog=0  # if that holds the counter",
        ),
    }
}

fn permissions(machine: &Machine) -> Finding {
    if let Err(reason) = try_sampling(machine, "cpu-clock", Scope::User) {
        return Finding::limited(
            "permissions",
            format!(
                "perf events are denied, so there is only a timer in launched programs: {reason}"
            ),
            remedy_for_denial(machine),
        );
    }
    if try_sampling(machine, "cpu-clock", Scope::UserAndKernel).is_err() {
        return Finding::limited(
            "permissions",
            "user stacks and scheduling work, but the kernel's time is one row",
            "sudo sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
        );
    }
    Finding::good(
        "permissions",
        "user and kernel stacks and scheduling all work",
    )
}

fn clock() -> Finding {
    if HookClock::start().uses_kernel_clock {
        return Finding::limited(
            "clock",
            "the kernel does not trust the cycle counter, so hooks read its slower clock",
            "sudo dmesg | grep -i clocksource  # says why. If it is wrong, boot with tsc=reliable",
        );
    }
    Finding::good("clock", "the cycle counter is steady, and hooks read it")
}

/// Perf buffers may lock `perf_event_mlock_kb` for each CPU. Any more counts against `RLIMIT_MEMLOCK`.
fn locked_memory(machine: &Machine) -> Finding {
    let cpus = machine.online_cpus().len().max(1) as u64;
    let allowance_kb = machine.number("proc/sys/kernel/perf_event_mlock_kb");
    let allowance_bytes = allowance_kb.unwrap_or(0) as u64 * 1024;
    let bytes_per_cpu = allowance_bytes.saturating_add(sys::locked_memory_limit() / cpus);
    if sys::effective_uid() == 0 || bytes_per_cpu >= NEEDED_BYTES_PER_CPU {
        return Finding::good("memlock", "there is enough locked memory for perf buffers");
    }
    Finding::limited(
        "memlock",
        format!(
            "perf buffers get only {} kB for each CPU, and may drop samples",
            bytes_per_cpu / 1000
        ),
        format!(
            "sudo sysctl kernel.perf_event_mlock_kb={}",
            WANTED_BYTES_PER_CPU / 1024 + HEADER_ALLOWANCE_KB
        ),
    )
}
