//! The open perf events, and the rings that they write to.
//!
//! An inherited event needs a ring for each CPU. There are two, so that a flood of large samples
//! cannot push out the small records that say which code is where and who runs.

use std::io;

use rustc_hash::FxHashMap;
use taillight_perf::{Contents, Descriptor, Request, Ring, Start};

use super::plan::{Hold, Plan, Purpose};

const SMALL_RING: u64 = 1 << 20;
/// A large ring holds about this part of a second.
const LARGE_RING_PARTS: u64 = 10;
const ALL_RINGS: u64 = 96 << 20;
/// One sample of the largest size has to fit.
const SMALLEST_LARGE_RING: u64 = 64 << 10;

/// Which event wrote a record.
#[derive(Clone, Copy)]
pub struct Channel {
    /// An index in the plan's sources. `None` for the event that reports changes.
    pub source: Option<usize>,
    /// The thread that it was opened on.
    pub family: u32,
}

#[derive(Default)]
pub struct Channels {
    pub by_id: FxHashMap<u64, Channel>,
    descriptors: Vec<(Option<usize>, Descriptor)>,
    tethers: Vec<Descriptor>,
    /// By pid.
    anchors: FxHashMap<u32, Vec<Descriptor>>,
}

/// A small ring and then a large one for each CPU, as large as locked memory allows.
pub fn rings(plan: &Plan) -> io::Result<Vec<Ring>> {
    let most = 1
        << (ALL_RINGS / plan.cpus.len() as u64)
            .max(SMALLEST_LARGE_RING)
            .ilog2();
    let mut large = (plan.bytes_per_second / LARGE_RING_PARTS)
        .max(SMALL_RING)
        .next_power_of_two()
        .min(most);
    loop {
        let sizes = [SMALL_RING.min(large / 2), large];
        let rings = plan
            .cpus
            .iter()
            .flat_map(|&cpu| sizes.map(|bytes| (cpu, bytes)))
            .map(|(cpu, bytes)| Ring::new(cpu, bytes as usize));
        match rings.collect() {
            Err(_) if large > SMALLEST_LARGE_RING => large /= 2,
            result => return result,
        }
    }
}

impl Channels {
    /// Opens every event on thread `tid`. `starts` is for the changes, and for the samples.
    pub fn open(
        &mut self,
        plan: &Plan,
        rings: &[Ring],
        tid: u32,
        starts: [Start; 2],
    ) -> io::Result<()> {
        if plan.hold == Some(Hold::Tether) {
            self.tethers.push(Request::dummy(Contents::Tether).open(
                tid,
                plan.cpus[0],
                Start::Later,
            )?);
        }
        let changes = Request::dummy(Contents::Changes);
        let sources = plan
            .sources
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((Some(index), it.request.as_ref()?)));
        for (source, request) in [(None, &changes)].into_iter().chain(sources) {
            let is_large = matches!(request.contents, Contents::Stack { .. });
            for ring in rings
                .iter()
                .skip(is_large.into())
                .step_by(2)
                .filter(|ring| request.suits(ring.cpu))
            {
                let descriptor =
                    request.open(tid, ring.cpu, starts[usize::from(source.is_some())])?;
                ring.take_in(&descriptor)?;
                self.by_id.insert(
                    descriptor.id()?,
                    Channel {
                        source,
                        family: tid,
                    },
                );
                self.descriptors.push((source, descriptor));
            }
        }
        Ok(())
    }

    /// Anchors the uprobes in these processes and no others, which also puts back any that were taken out.
    pub fn anchor(&mut self, plan: &Plan, pids: impl Iterator<Item = u32>) {
        if plan.hold != Some(Hold::Anchors) {
            return;
        }
        let open = |pid| {
            let probes = plan
                .sources
                .iter()
                .filter(|it| matches!(it.purpose, Purpose::Probe(..)));
            let idle = probes.filter_map(|it| {
                Some(Request {
                    contents: Contents::Nothing,
                    ..it.request.clone()?
                })
            });
            // The process may have ended.
            idle.filter_map(|request| request.open(pid, plan.cpus[0], Start::Later).ok())
                .collect()
        };
        self.anchors = pids
            .map(|pid| (pid, self.anchors.remove(&pid).unwrap_or_else(|| open(pid))))
            .collect();
    }

    pub fn start_changes(&self) {
        self.descriptors
            .iter()
            .filter(|it| it.0.is_none())
            .for_each(|it| it.1.enable(true));
    }

    pub fn enable_samples(&self, on: bool) {
        self.descriptors
            .iter()
            .filter(|it| it.0.is_some())
            .for_each(|it| it.1.enable(on));
    }

    /// For how long a source has been counting, over all threads.
    pub fn time_running(&self, source: usize) -> u64 {
        self.descriptors
            .iter()
            .filter(|it| it.0 == Some(source))
            .filter_map(|it| it.1.time_running().ok())
            .sum()
    }
}
