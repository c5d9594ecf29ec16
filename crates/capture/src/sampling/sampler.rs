//! Reads the rings in order of time, and turns their records into events.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_perf::Ring;
use taillight_perf::record::{self, Origin, Record, Sample};
use taillight_recording::{
    CallGraph, Definition, Ending, Event, FunctionId, NameKind, Role, SamplerId, State,
};
use taillight_symbols::unwind::StopReason;

use super::channels::Channels;
use super::plan::{Plan, Purpose, Source};
use super::tasks::Tasks;
use super::timer::TimerBuffer;
use super::uprobes::Edge;
use taillight_builder::address_space::AddressSpace;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::stacks::{StackInterner, UnwindContext};
use taillight_builder::{clock, procfs};

/// A small ring with less room than this may have dropped a record.
const TIGHT_BYTES: usize = 256;
/// Below this share of complete stacks, the user is told how to get more.
const ENOUGH_COMPLETE: f64 = 0.9;
const ENOUGH_SAMPLES: u64 = 20;

#[derive(Default)]
pub struct Counts {
    pub samples: u64,
    pub probed_calls: u64,
    too_deep: u64,
    astray: u64,
    pub missed: u64,
    /// The kernel says how much it dropped only if it writes to the same ring again.
    overflowed: bool,
    throttled: bool,
}

pub struct Sampler {
    pub plan: Arc<Plan>,
    pub builder: Arc<RecordingBuilder>,
    pub channels: Channels,
    pub rings: Vec<Ring>,
    pub timers: Vec<TimerBuffer>,
    pub tasks: Tasks,
    pub stacks: StackInterner,
    pub counts: Counts,
    /// CPUs whose samples were being dropped at the time of the record at hand.
    pub blind: Vec<u32>,
    pub wakers: FxHashMap<u32, Option<FunctionId>>,
    /// The function of each source that is a uprobe.
    pub probed: FxHashMap<SamplerId, Option<FunctionId>>,
}

fn next_time(ring: &mut Ring) -> Option<u64> {
    loop {
        match record::parse(ring.peek()?) {
            Some((origin, _)) => return Some(origin.time),
            None => ring.pop(),
        }
    }
}

impl Sampler {
    /// Takes in all that happened until now, and returns that time.
    pub fn drain(&mut self) -> u64 {
        // What is later waits, since an earlier record of its thread may be on its way to another ring.
        let now = clock::now_ns();
        let mut rings = std::mem::take(&mut self.rings);
        let is_tight: Vec<_> = rings
            .iter_mut()
            .map(|ring| ring.refresh())
            .enumerate()
            .map(|(index, room)| self.is_tight(index, room))
            .collect();
        self.counts.overflowed |= is_tight.contains(&true);
        let mut queue: BinaryHeap<_> = rings
            .iter_mut()
            .enumerate()
            .filter_map(|(index, ring)| Some(Reverse((next_time(ring)?, index))))
            .collect();
        while let Some(Reverse((time, index))) = queue.pop().filter(|next| next.0.0 <= now) {
            let (ring, is_large) = (&mut rings[index], index % 2 == 1);
            let cpu = ring.cpu;
            if let Some((origin, record)) = ring.peek().and_then(record::parse) {
                self.take(origin, record, cpu, is_large);
            }
            ring.pop();
            match next_time(ring) {
                Some(next) => queue.push(Reverse((next, index))),
                // Time without samples would otherwise be taken for time in the kernel.
                None if is_tight[index] && is_large => {
                    self.blind.push(cpu);
                    self.tasks
                        .lose_sight(|state| state == State::Running(cpu), time);
                }
                // Any thread may have come to this CPU unseen.
                None if is_tight[index] => self.tasks.lose_sight(
                    |state| !matches!(state, State::Running(other) if other != cpu),
                    time,
                ),
                None => {}
            }
        }
        self.rings = rings;
        self.blind.clear();
        self.channels
            .anchor(&self.plan, self.tasks.images.keys().copied());
        self.drain_timers();
        self.tasks.advance(now);
        now
    }

    fn is_tight(&self, ring: usize, room: usize) -> bool {
        room < TIGHT_BYTES
            + if ring % 2 == 1 {
                self.plan.largest_sample()
            } else {
                0
            }
    }

    fn take(
        &mut self,
        Origin { id, pid, tid, time }: Origin,
        record: Record,
        cpu: u32,
        is_large: bool,
    ) {
        self.tasks.advance(time);
        if let Record::Lost { records } = record {
            self.counts.missed += records;
            self.tasks.push(tid, Event::Missed { records }, time);
            self.tasks
                .threads
                .values_mut()
                .for_each(|task| task.end_probed(time, Ending::Unseen));
            if !is_large {
                // Mappings may have been among them.
                self.tasks
                    .images
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|pid| self.reread_code(pid));
            }
            return;
        }
        let Some(&channel) = self.channels.by_id.get(&id) else {
            return;
        };
        let plan = self.plan.clone();
        let source = channel.source.map(|index| &plan.sources[index]);
        let sample = match &record {
            Record::Sample(body) => {
                source.and_then(|it| Some((it, body.read(it.request.as_ref()?)?)))
            }
            _ => None,
        };
        if let Some((
            Source {
                purpose: Purpose::Wake(offset),
                ..
            },
            sample,
        )) = &sample
        {
            self.wake(pid, tid, sample.raw, *offset, time);
            return;
        } else if pid == std::process::id() {
            return;
        }
        match (self.tasks.threads.get(&tid), &record) {
            (Some(task), _) if task.family != channel.family => return,
            (Some(_), _) | (None, Record::Comm { by_exec: true, .. }) => {}
            // Its start was lost. Other records may trail behind a thread's end.
            (None, Record::SwitchedIn) => {
                let name = procfs::status(pid, tid)
                    .map(|status| status.name)
                    .unwrap_or_default();
                self.tasks.add_thread(pid, tid, &name, channel.family, time);
            }
            (None, _) => return,
        }
        let running = if self.blind.contains(&cpu) {
            State::Unknown
        } else {
            State::Running(cpu)
        };
        match record {
            Record::Sample(_) => {
                if let Some((source, sample)) = sample {
                    self.tasks.set_state(tid, running, time);
                    self.take_sample(source, pid, tid, &sample, time);
                }
            }
            Record::Mmap {
                path: b"[uprobes]", ..
            } => {}
            Record::Mmap {
                addresses,
                offset,
                build_id,
                path,
            } => {
                if let Some(image) = self.tasks.images.get_mut(&pid) {
                    image
                        .space
                        .map(pid, addresses, offset, path, build_id, &self.tasks.files);
                }
            }
            Record::Comm {
                name,
                by_exec: true,
                ..
            } => {
                self.tasks.exec(pid, name, channel.family, time);
                self.tasks.set_state(tid, running, time);
            }
            Record::Comm { tid, name, .. } => self.tasks.rename(tid, name),
            Record::Fork { pid, tid: child } => self.tasks.fork(tid, pid, child, time),
            Record::Exit => self.tasks.end_thread(tid, time),
            Record::SwitchedIn => self.tasks.set_state(tid, running, time),
            Record::SwitchedOut { preempted } => self.tasks.set_state(
                tid,
                if preempted {
                    State::Preempted
                } else {
                    State::Blocked
                },
                time,
            ),
            Record::Throttled => self.counts.throttled = true,
            Record::Lost { .. } => {}
        }
    }

    fn take_sample(&mut self, source: &Source, pid: u32, tid: u32, sample: &Sample, time: u64) {
        match &source.purpose {
            Purpose::FaultEnd => self.tasks.push(tid, Event::FaultEnd, time),
            Purpose::Probe(name, edge) => {
                let label = || self.builder.label(NameKind::Uprobed, name.clone());
                if let Some(function) = *self
                    .probed
                    .entry(source.definition.id)
                    .or_insert_with(label)
                {
                    self.counts.probed_calls += u64::from(*edge == Edge::Entry);
                    self.tasks.hit(tid, function, *edge, sample, time);
                }
            }
            Purpose::Sample | Purpose::Wake(_) => {
                let mended = self
                    .tasks
                    .threads
                    .get(&tid)
                    .and_then(|task| task.probed.mend(sample));
                let sample = Sample {
                    stack: mended.as_deref().unwrap_or(sample.stack),
                    ..*sample
                };
                self.sample(source.definition.id, pid, tid, &sample, time);
            }
        }
    }

    pub fn reread_code(&mut self, pid: u32) {
        let space = AddressSpace::of_running(pid, &self.tasks.files);
        if let Some(image) = self
            .tasks
            .images
            .get_mut(&pid)
            .filter(|_| space.files().next().is_some())
        {
            image.space = space;
        }
    }

    pub fn sample(&mut self, sampler: SamplerId, pid: u32, tid: u32, sample: &Sample, time: u64) {
        let Some(image) = self
            .tasks
            .images
            .get(&pid)
            .filter(|_| self.tasks.is_recording())
        else {
            return;
        };
        let is_profile = self.plan.sources[sampler.0 as usize].definition.role == Role::Profile;
        let (stack, end) = self.stacks.intern(
            sample,
            UnwindContext {
                pid,
                space: &image.space,
                thorough: is_profile,
            },
        );
        self.tasks.push(
            tid,
            Event::Sample {
                sampler,
                stack,
                weight: sample.weight,
            },
            time,
        );
        if is_profile {
            self.counts.samples += 1;
            self.counts.too_deep += u64::from(end == StopReason::TooDeep);
            self.counts.astray += u64::from(end == StopReason::BadRule);
        }
    }

    /// Notes which counters had to take turns. The page faults' counter never has to.
    pub fn weigh_counters(&self) {
        let is_steady = |source: &Source| {
            source
                .request
                .as_ref()
                .is_some_and(|it| it.event.is_occurrence())
        };
        let whole = self
            .plan
            .sources
            .iter()
            .position(is_steady)
            .map_or(0, |index| self.channels.time_running(index));
        for (index, source) in self
            .plan
            .sources
            .iter()
            .enumerate()
            .filter(|(_, it)| it.request.is_some() && !it.definition.is_clock && !is_steady(it))
        {
            let share = self.channels.time_running(index) as f64 / whole as f64;
            if share < 0.99 {
                let mut definition = source.definition.clone();
                self.builder.warn(
                    false,
                    format!(
                        "{} shared a counter, and had it {:.0}% of the time. Its counts are scaled up to match",
                        definition.event,
                        100.0 * share
                    ),
                );
                definition.running = Some(share);
                definition.missing = (share == 0.0).then(|| "it never got a counter".into());
                self.builder.define(Definition::Sampler(definition));
            }
        }
    }

    pub fn explain(&self) {
        let Counts {
            samples,
            too_deep,
            astray,
            missed,
            overflowed,
            throttled,
            ..
        } = self.counts;
        if missed > 0 || overflowed {
            let missed = if missed > 0 {
                missed.to_string()
            } else {
                "some".into()
            };
            self.builder.warn(true, format!("{missed} samples and context switches were dropped because a buffer was full. Lower -F, or raise `ulimit -l` for larger buffers"));
        }
        if throttled {
            self.builder.warn(
                true,
                "the kernel held samples back, because they came too fast. Lower -F, or raise -c"
                    .into(),
            );
        }
        let complete = 1.0 - (too_deep + astray) as f64 / samples as f64;
        if samples >= ENOUGH_SAMPLES && complete < ENOUGH_COMPLETE {
            let remedy = match self.plan.call_graph {
                CallGraph::Fp if self.plan.timer.is_none() => {
                    "some code has no frame pointers. Leave out --call-graph fp, or compile it all with -fno-omit-frame-pointer"
                }
                _ if too_deep > astray => {
                    "they are deeper than the copy that a sample takes. --call-graph dwarf,65528 copies the most"
                }
                _ => {
                    "some code has neither unwind information nor frame pointers. Compile it with -fasynchronous-unwind-tables"
                }
            };
            self.builder.warn(
                false,
                format!(
                    "only {:.0}% of stacks are complete, because {remedy}",
                    (100.0 * complete).floor()
                ),
            );
        }
    }
}
