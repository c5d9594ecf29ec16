//! The state, beyond a thread's own, that reading the thread's records needs.
//!
//! A site is one place in the target that calls a hook or a probe.

use taillight_builder::tasks::ProcessEntry;
use taillight_recording::{HookCost, Ticks};

use crate::tracing::connect::image::ProcessImage;
use crate::tracing::plan::TracePlan;
use crate::tracing::sites::registry::SiteRegistry;
use crate::tracing::sites::table::{Site, site_index};
use crate::tracing::writer::TraceWriter;
use crate::waits::ProcessObjects;

/// What all the threads of one process share, borrowed for one poll of its rings.
pub struct DrainContext<'a> {
    pub image: &'a ProcessImage,
    /// The process in the recording's task registry.
    pub task: &'a ProcessEntry,
    pub plan: &'a TracePlan,
    pub sites: &'a mut SiteRegistry,
    pub objects: &'a mut ProcessObjects,
    /// The latest measurement by any of the threads.
    pub hook_cost: &'a mut HookCost,
    pub writer: &'a mut TraceWriter,
    /// A record with a later time is corrupt.
    pub latest_valid_time: Ticks,
    /// Whether the recording's `--duration` has passed.
    pub duration_is_over: bool,
}

impl DrainContext<'_> {
    /// The site that a record's `what` names, which is resolved now if it is new.
    /// Returns `None` if `what` names no valid site.
    #[inline]
    pub fn resolved_site(&mut self, what: u32) -> Option<Site> {
        let site = Site::of_record(what, &self.sites.table)?;
        if site.is_resolved() {
            return Some(site);
        }
        self.sites
            .resolve(site_index(what), self.image, self.plan, self.writer)
    }
}

/// What the budget is charged for one call, in nanoseconds. Calibration runs one stub in a loop, and a
/// real program's thousands of stubs also miss in the caches and the branch predictor.
pub fn charged_call_ns(cost: HookCost, sites: &SiteRegistry) -> f64 {
    const STUB_FACTOR: f64 = 1.5;
    let has_only_stubs = sites.patch_sites.is_empty();
    if has_only_stubs {
        call_ns(cost) * STUB_FACTOR
    } else {
        call_ns(cost)
    }
}

/// What the two hooks of one call cost, in nanoseconds.
pub fn call_ns(cost: HookCost) -> f64 {
    f64::from(cost.call_ps) / 1000.0
}
