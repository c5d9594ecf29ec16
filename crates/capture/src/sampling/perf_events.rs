//! The open perf events of a recording.
//!
//! Each planned event is opened once for each CPU on a thread, and the thread's descendants inherit
//! it. One more event, the side-band event, takes no samples. It reports forks, exits, names, mappings
//! and context switches.

use std::io;

use rustc_hash::FxHashMap;
use taillight_perf::{Contents, Descriptor, Request, Start};
use taillight_recording::SamplerId;

use super::plan::{Plan, Purpose, UprobeKeepAlive};
use super::rings::{CpuRing, RingKind};

/// Says which open event wrote a record.
#[derive(Clone, Copy)]
pub struct EventInfo {
    /// The event's source in the plan. `None` for the side-band event.
    pub source: Option<SamplerId>,
    /// The tid that the event was opened on. The record may come from a thread that inherited the event.
    pub opened_on: u32,
}

/// When newly opened events start to count.
#[derive(Clone, Copy)]
pub struct Starts {
    pub side_band: Start,
    pub sources: Start,
}

struct OpenEvent {
    descriptor: Descriptor,
    /// As in [`EventInfo`].
    source: Option<SamplerId>,
}

/// Owns the descriptors of the open events. Dropping it closes the events.
#[derive(Default)]
pub struct PerfEvents {
    /// By the id that the kernel puts in each of an event's records.
    by_id: FxHashMap<u64, EventInfo>,
    events: Vec<OpenEvent>,
    /// The events of [`UprobeKeepAlive::NoContextSwap`].
    swap_blockers: Vec<Descriptor>,
    /// The events of [`UprobeKeepAlive::PerProcessCopy`], by pid.
    uprobe_copies: FxHashMap<u32, Vec<Descriptor>>,
}

impl PerfEvents {
    /// The event whose records carry this id.
    pub fn find(&self, id: u64) -> Option<EventInfo> {
        self.by_id.get(&id).copied()
    }

    /// Opens the side-band event and every event of the plan on thread `tid`.
    pub fn open(
        &mut self,
        plan: &Plan,
        rings: &[CpuRing],
        tid: u32,
        starts: Starts,
    ) -> io::Result<()> {
        if plan.uprobe_keep_alive == Some(UprobeKeepAlive::NoContextSwap) {
            let blocker =
                Request::dummy(Contents::NoContextSwap).open(tid, plan.cpus[0], Start::Later)?;
            self.swap_blockers.push(blocker);
        }
        let info = |source| EventInfo {
            source,
            opened_on: tid,
        };
        let side_band = Request::dummy(Contents::SideBand);
        self.open_on_each_cpu(&side_band, info(None), rings, starts.side_band)?;
        for source in &plan.sources {
            if let Some(request) = &source.request {
                let info = info(Some(source.definition.id));
                self.open_on_each_cpu(request, info, rings, starts.sources)?;
            }
        }
        Ok(())
    }

    fn open_on_each_cpu(
        &mut self,
        request: &Request,
        info: EventInfo,
        rings: &[CpuRing],
        start: Start,
    ) -> io::Result<()> {
        for CpuRing { ring, kind } in rings {
            if *kind == RingKind::of(request) && request.exists_on_cpu(ring.cpu) {
                let descriptor = request.open(info.opened_on, ring.cpu, start)?;
                ring.redirect(&descriptor)?;
                self.by_id.insert(descriptor.id()?, info);
                self.events.push(OpenEvent {
                    descriptor,
                    source: info.source,
                });
            }
        }
        Ok(())
    }

    /// Under [`UprobeKeepAlive::PerProcessCopy`], keeps copies of the uprobes open on exactly these
    /// processes. Opening a copy also puts back a uprobe that the kernel has removed.
    pub fn keep_uprobes_in(&mut self, plan: &Plan, pids: impl Iterator<Item = u32>) {
        if plan.uprobe_keep_alive != Some(UprobeKeepAlive::PerProcessCopy) {
            return;
        }
        let mut previous = std::mem::take(&mut self.uprobe_copies);
        for pid in pids {
            let copies = previous
                .remove(&pid)
                .unwrap_or_else(|| open_uprobe_copies(plan, pid));
            self.uprobe_copies.insert(pid, copies);
        }
    }

    pub fn enable_side_band(&self) {
        for event in &self.events {
            if event.source.is_none() {
                event.descriptor.enable(true);
            }
        }
    }

    /// Starts or stops every event but the side-band event.
    pub fn set_sources_enabled(&self, enabled: bool) {
        for event in &self.events {
            if event.source.is_some() {
                event.descriptor.enable(enabled);
            }
        }
    }

    /// For how many nanoseconds a source has been counting, summed over threads and CPUs.
    pub fn time_running(&self, source: SamplerId) -> u64 {
        self.events
            .iter()
            .filter(|event| event.source == Some(source))
            .filter_map(|event| event.descriptor.time_running().ok())
            .sum()
    }
}

/// Opens a disabled copy of each uprobe on a process.
fn open_uprobe_copies(plan: &Plan, pid: u32) -> Vec<Descriptor> {
    let mut copies = Vec::new();
    for source in &plan.sources {
        if let Purpose::Uprobe { .. } = source.purpose
            && let Some(request) = &source.request
        {
            let copy = Request {
                contents: Contents::Nothing,
                ..request.clone()
            };
            // Opening fails if the process has ended.
            if let Ok(descriptor) = copy.open(pid, plan.cpus[0], Start::Later) {
                copies.push(descriptor);
            }
        }
    }
    copies
}
