//! The open perf events of a recording.
//!
//! Each planned event is opened once for each CPU on a thread, and the thread's descendants inherit
//! it. One event also carries the side band: forks, exits, names, mappings and context switches. The
//! page-fault counter is that event, unless `--delay` or `--duration` will pause it. The side band then
//! gets a dummy event of its own.

use std::io;

use rustc_hash::FxHashMap;
use taillight_perf::{Contents, Descriptor, Request, Ring, Start};
use taillight_recording::{Role, SamplerId};

use super::multiplexing::EventTimes;
use super::plan::{Plan, Purpose, Source, UprobeKeepAlive};
use super::rings::{CpuRing, RingKind};

/// Says which open event wrote a record.
#[derive(Clone, Copy)]
pub struct EventInfo {
    /// The event's source in the plan. `None` for an event that takes no samples.
    pub source: Option<SamplerId>,
    /// The tid that the event was opened on. The record may come from a thread that inherited the event.
    pub opened_on: u32,
}

/// When newly opened events start to count.
#[derive(Clone, Copy)]
pub struct Starts {
    pub side_band: Start,
    pub sources: Start,
    /// Whether the sources run for the whole recording.
    pub sources_never_pause: bool,
}

struct OpenEvent {
    descriptor: Descriptor,
    cpu: u32,
    /// These two are as in [`EventInfo`].
    source: Option<SamplerId>,
    opened_on: u32,
    has_side_band: bool,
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

    /// Opens every event of the plan, and the side band, on thread `tid`.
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
        let is_carrier = |source: &&Source| {
            source.definition.role == Role::Counter
                && source.is_of_page_faults()
                && source.request.is_some()
        };
        let carrier = (plan.sources.iter().find(is_carrier))
            .filter(|_| starts.sources_never_pause)
            .map(|source| source.definition.id);
        let dummy = Request::dummy(Contents::Address);
        let own_side_band = carrier.is_none().then_some((None, &dummy));
        let sources = plan
            .sources
            .iter()
            .filter_map(|source| Some((Some(source.definition.id), source.request.as_ref()?)));
        for (source, request) in own_side_band.into_iter().chain(sources) {
            let has_side_band = source == carrier;
            let open = |cpu| match has_side_band {
                true => request.open_with_side_band(tid, cpu, starts.side_band),
                false => request.open(tid, cpu, starts.sources),
            };
            let descriptors = self.open_on_each_cpu(request, info(source), rings, open)?;
            for (descriptor, ring) in descriptors.into_iter().zip(rings_for(request, rings)) {
                self.events.push(OpenEvent {
                    descriptor,
                    cpu: ring.cpu,
                    source,
                    opened_on: tid,
                    has_side_band,
                });
            }
        }
        Ok(())
    }

    /// Opens and starts an event on thread `tid` alone. It lasts until [`Self::close`] gets the result.
    pub fn open_uninherited(
        &mut self,
        request: &Request,
        info: EventInfo,
        rings: &[CpuRing],
    ) -> io::Result<Vec<Descriptor>> {
        self.open_on_each_cpu(request, info, rings, |cpu| {
            request.open_uninherited(info.opened_on, cpu)
        })
    }

    pub fn close(&mut self, descriptors: Vec<Descriptor>) {
        for id in descriptors
            .iter()
            .filter_map(|descriptor| descriptor.id().ok())
        {
            self.by_id.remove(&id);
        }
    }

    /// Closes the inherited events of a source, in every thread that has them.
    pub fn close_source(&mut self, source: SamplerId) {
        self.events.retain(|event| event.source != Some(source));
    }

    fn open_on_each_cpu(
        &mut self,
        request: &Request,
        info: EventInfo,
        rings: &[CpuRing],
        open: impl Fn(u32) -> io::Result<Descriptor>,
    ) -> io::Result<Vec<Descriptor>> {
        let mut descriptors = Vec::new();
        for ring in rings_for(request, rings) {
            let descriptor = open(ring.cpu)?;
            ring.redirect(&descriptor)?;
            self.by_id.insert(descriptor.id()?, info);
            descriptors.push(descriptor);
        }
        Ok(descriptors)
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
            if event.has_side_band {
                event.descriptor.enable(true);
            }
        }
    }

    /// Starts or stops every event but the one with the side band.
    pub fn set_sources_enabled(&self, enabled: bool) {
        for event in &self.events {
            if !event.has_side_band {
                event.descriptor.enable(enabled);
            }
        }
    }

    /// The times of each of a source's events.
    pub fn times(&self, source: SamplerId) -> Vec<EventTimes> {
        let times_of = |event: &OpenEvent| {
            Some(EventTimes {
                opened_on: event.opened_on,
                cpu: event.cpu,
                times: event.descriptor.times().ok()?,
            })
        };
        self.events
            .iter()
            .filter(|event| event.source == Some(source))
            .filter_map(times_of)
            .collect()
    }
}

/// The rings that an event writes to: one for each CPU on which it exists.
fn rings_for<'a>(request: &Request, rings: &'a [CpuRing]) -> impl Iterator<Item = &'a Ring> {
    rings
        .iter()
        .filter(|each| each.kind == RingKind::of(request) && request.exists_on_cpu(each.ring.cpu))
        .map(|each| &each.ring)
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
