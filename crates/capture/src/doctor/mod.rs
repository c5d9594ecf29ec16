//! What this machine and user can measure, and what disturbs a low-latency program here. It changes nothing.

mod access;
pub mod finding;
mod stalls;
mod tuning;

use crate::doctor::finding::{Finding, Status};
use taillight_perf::Machine;

pub fn findings() -> Vec<Finding> {
    let machine = Machine::this();
    [
        access::findings(&machine),
        tuning::findings(&machine),
        vec![stalls::measure()],
    ]
    .concat()
}

fn good(name: &'static str, finding: impl Into<String>) -> Finding {
    Finding {
        name,
        status: Status::Good,
        finding: finding.into(),
        remedy: None,
    }
}

fn unknown(name: &'static str, finding: &str) -> Finding {
    Finding {
        status: Status::Unknown,
        ..good(name, finding)
    }
}

fn limited(name: &'static str, finding: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding {
        status: Status::Limited,
        remedy: Some(remedy.into()),
        ..good(name, finding)
    }
}
