//! Settles what will be sampled, before the recording's file exists: makes the plan, and allocates
//! the plan's perf ring buffers.
//!
//! Those buffers are locked memory, which the user's other recorders draw on too. If none is left,
//! the recording goes on without perf events, so that the user's job still runs.

use super::plan::Plan;
use super::planner::PerfAccess;
use super::rings::{self, CpuRing};
use crate::family::Family;
use crate::named_functions::UprobedFunction;
use crate::{Error, Options};

/// A plan, with the ring buffers that it needs.
pub struct Prepared {
    pub plan: Plan,
    pub(super) rings: Vec<CpuRing>,
}

/// `can_trace` says that a process to attach to has Taillight's runtime or is to be given it, and so can be
/// traced even without perf events.
pub fn prepare(
    options: &Options,
    family: &Family,
    uprobed: &[UprobedFunction],
    can_trace: bool,
) -> Result<Prepared, Error> {
    let mut plan = Plan::new(options, family, uprobed, can_trace, PerfAccess::Untried)?;
    if !plan.has_perf {
        return Ok(Prepared {
            plan,
            rings: Vec::new(),
        });
    }
    let ranks = options.rank.as_ref().and_then(|rank| rank.of).unwrap_or(1);
    match rings::allocate(&mut plan, ranks) {
        Ok(rings) => Ok(Prepared { plan, rings }),
        Err(cause) => {
            drop(plan);
            let plan = Plan::new(
                options,
                family,
                uprobed,
                can_trace,
                PerfAccess::NoLockedMemory(cause),
            )?;
            Ok(Prepared {
                plan,
                rings: Vec::new(),
            })
        }
    }
}
