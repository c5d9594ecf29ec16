//! Reads the perf rings of all CPUs and the timer buffers, and passes their records to the
//! [`Interpreter`].
//!
//! A thread's records are spread over rings, since each CPU has two and threads migrate. A sample can
//! be unwound only after the mappings that precede it, so the rings are merged in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use taillight_builder::{clock, procfs};
use taillight_perf::record::{self, Record};
use taillight_perf::{Contents, Descriptor, Request, Ring};
use taillight_recording::TimeRange;

use super::interpreter::Interpreter;
use super::perf_events::{EventInfo, PerfEvents};
use super::plan::Plan;
use super::rings::CpuRing;
use super::timer::TimerBuffer;
use super::wake_events::WakeEvents;
use crate::sys::{self, Segment};

/// The time of a ring's oldest unread record.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextRecord {
    time: u64,
    ring_index: usize,
}

/// What merging needs to know of a record before it is handled.
struct Upcoming {
    time: u64,
    /// Whether the record says that records before it were dropped.
    is_loss: bool,
}

/// Owns everything that samples arrive through.
pub struct Reader {
    plan: Arc<Plan>,
    pub events: PerfEvents,
    pub rings: Vec<CpuRing>,
    timers: Vec<TimerBuffer>,
    wake_events: WakeEvents,
    /// The events that report the recorder's own context switches.
    own_switches: Vec<Descriptor>,
    pub interpreter: Interpreter,
}

impl Reader {
    /// A reader with no open events.
    pub fn new(plan: Arc<Plan>, rings: Vec<CpuRing>, interpreter: Interpreter) -> Self {
        Self {
            plan,
            events: PerfEvents::default(),
            rings,
            timers: Vec::new(),
            wake_events: WakeEvents::new(clock::now_ns()),
            own_switches: Vec::new(),
            interpreter,
        }
    }

    /// Handles every record up to the present, and returns that time.
    pub fn drain(&mut self) -> u64 {
        let now = clock::now_ns();
        self.drain_rings(now);
        let pids = self.interpreter.tasks.pids();
        self.events.keep_uprobes_in(&self.plan, pids);
        self.drain_timers();
        self.interpreter.tasks.advance(now);
        now
    }

    /// See [`WakeEvents::update`].
    pub fn update_wake_events(&mut self, now_ns: u64) -> Option<String> {
        let tasks = &self.interpreter.tasks;
        (self.wake_events).update(&self.plan, &mut self.events, &self.rings, tasks, now_ns)
    }

    /// Opens events for the context switches of the recorder's threads, if descriptors are plentiful.
    pub fn watch_recorder_threads(&mut self) {
        let tids = procfs::threads(std::process::id());
        if 2 * tids.len() * self.plan.cpus.len() > sys::free_descriptors() {
            return;
        }
        let request = Request::dummy(Contents::Switches);
        for tid in tids {
            let info = EventInfo {
                source: None,
                opened_on: tid,
            };
            // Without them, `why` has only less to say.
            let opened = self.events.open_uninherited(&request, info, &self.rings);
            self.own_switches.extend(opened.unwrap_or_default());
        }
    }

    pub fn close_events(&mut self) {
        self.events = PerfEvents::default();
        self.wake_events = WakeEvents::new(0);
        self.own_switches.clear();
    }

    /// Records later than `until` stay in their ring, because an earlier record of the same thread
    /// may not have reached another ring yet.
    fn drain_rings(&mut self, until: u64) {
        let mut queue = BinaryHeap::with_capacity(self.rings.len());
        for (ring_index, CpuRing { ring, .. }) in self.rings.iter_mut().enumerate() {
            ring.refresh();
            if let Some(Upcoming { time, .. }) = upcoming(ring) {
                queue.push(Reverse(NextRecord { time, ring_index }));
            }
        }
        while let Some(Reverse(NextRecord { time, ring_index })) = queue.pop()
            && time <= until
        {
            self.take_record(ring_index);
            let CpuRing { ring, kind } = &mut self.rings[ring_index];
            let gap_end = if let Some(next) = upcoming(ring) {
                queue.push(Reverse(NextRecord {
                    time: next.time,
                    ring_index,
                }));
                next.is_loss.then_some(next.time)
            } else {
                // The kernel reports a loss only before the ring's next record, which may never come.
                let was_full = ring.room_after_newest() < kind.room_needed(&self.plan);
                was_full.then(clock::now_ns)
            };
            if let Some(to) = gap_end {
                let gap = TimeRange { from: time, to };
                self.interpreter.handle_gap(ring.cpu, *kind, gap);
            }
        }
    }

    /// Handles and removes the oldest record of a ring.
    fn take_record(&mut self, ring_index: usize) {
        let CpuRing { ring, kind } = &mut self.rings[ring_index];
        let cpu = ring.cpu;
        if let Some((origin, record)) = ring.peek().and_then(record::parse) {
            self.interpreter.tasks.advance(origin.time);
            if let Record::Lost { records } = record {
                self.interpreter.handle_loss(records, *kind, origin);
            } else if let Some(event) = self.events.find(origin.id) {
                let source = event.source.map(|id| self.plan.source(id));
                self.interpreter
                    .handle_record(record, origin, cpu, source, event.opened_on);
            }
        }
        ring.pop();
    }

    /// Takes a timer buffer from a process, which waits meanwhile. A process offers its buffer when it
    /// starts, and again whenever it has loaded more code.
    pub fn register_timer(&mut self, segment: Segment) {
        // Earlier samples must be unwound with the earlier mappings.
        self.drain();
        let tasks = &mut self.interpreter.tasks;
        if self.timers.iter().any(|timer| timer.is_in(&segment)) {
            tasks.reread_mappings(segment.creator());
        } else if let Some(timer) = TimerBuffer::new(segment) {
            if !self.plan.has_perf {
                tasks.adopt_process(timer.pid, clock::now_ns());
            }
            self.timers.push(timer);
        }
    }

    fn drain_timers(&mut self) {
        let interpreter = &mut self.interpreter;
        self.timers.retain(|timer| {
            // Checked first, so that the last samples of an ending process are still read.
            let is_in_use = timer.is_in_use();
            timer.drain(|sample| interpreter.handle_timer_sample(timer.pid, sample));
            interpreter.stats.dropped_records += timer.take_dropped_count();
            // Without perf events, nothing else reports the end of a process.
            if !is_in_use && !self.plan.has_perf {
                interpreter.tasks.end_process(timer.pid, clock::now_ns());
            }
            is_in_use
        });
    }
}

/// Looks at the ring's oldest record. Drops records that cannot be parsed.
fn upcoming(ring: &mut Ring) -> Option<Upcoming> {
    loop {
        match record::parse(ring.peek()?) {
            Some((origin, record)) => {
                return Some(Upcoming {
                    time: origin.time,
                    is_loss: matches!(record, Record::Lost { .. }),
                });
            }
            None => ring.pop(),
        }
    }
}
