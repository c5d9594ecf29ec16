//! The checks of `taillight doctor`: what this machine and user can measure, and what disturbs a
//! low-latency program here. No check changes a setting.

mod access;
mod finding;
mod stalls;
mod tuning;

pub use finding::{Finding, Status};
use taillight_perf::Machine;

/// Runs every check, which takes about a second.
pub fn findings() -> Vec<Finding> {
    let machine = Machine::this();
    let mut findings = access::findings(&machine);
    findings.extend(tuning::findings(&machine));
    findings.push(stalls::measure());
    findings
}
