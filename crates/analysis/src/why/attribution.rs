//! Charges an interval, in which one thread works on an instance, to that instance's breakdown.
//!
//! `replay` feeds an [`Interval`] the thread's events. They cut it into slices, one for each time that
//! the open frames stay the same. A finished slice is charged to the path of those frames, extended by
//! the functions that its samples show.
//!
//! An *instance* is one call, span, request, busy period or stall.

use taillight_recording::{Delay, Event, StackId, TimeRange};

use super::breakdown::{Breakdown, Charge, HoldupKind, Location, TimeBucket};
use super::instance::{Instance, InstanceKind};
use super::paths::PathTable;
use super::slice::{OffCpu, Slice};
use super::thread_state::ThreadState;
use crate::dataset::catalog::Symbol;
use crate::passes::requests::request::StageInterval;
use crate::passes::waits::wording::{self, Object};
use crate::views::syscalls;

/// A slice lacks samples if they account for this many periods less than it ran.
const MISSING_PERIODS: f64 = 1.5;
/// Without context switches, a thread is assumed to have run through a slice only up to this length.
const ASSUMED_RUNNING_NS: u64 = 100_000;
/// A whole stack belongs to a fault if the faulting function is among this many of its innermost.
const FAULT_DEPTH: usize = 8;

const NO_SCHEDULE: &str = "no sample shows it running, and the scheduler was not recorded";
const KERNEL_OR_HYPERVISOR: &str =
    "no sample could be taken, so it was in the kernel or the hypervisor had the CPU";
const HYPERVISOR: &str = "no sample could be taken, so the hypervisor probably had the CPU";

/// A time in which one thread works on an instance, and how far it has been charged.
pub struct Interval {
    /// The index of the breakdown that it is charged to.
    pub breakdown: usize,
    pub time: TimeRange,
    /// Whether the frames that are open at its end are the breakdown's `final_path`.
    pub sets_final_path: bool,
    kind: InstanceKind,
    /// The instance's name.
    name: Option<Symbol>,
    /// A request's stage. Otherwise the same as `name`.
    stage: Symbol,
    /// The time before this is in `slice` or in the breakdown.
    now: u64,
    slice: Slice,
}

impl Interval {
    pub fn new(breakdown: usize, instance: &Instance, interval: &StageInterval) -> Self {
        Self {
            breakdown,
            time: interval.time(),
            sets_final_path: false,
            kind: instance.kind,
            name: instance.name,
            stage: interval.stage,
            now: interval.from,
            slice: Slice::default(),
        }
    }

    fn is_stall(&self) -> bool {
        self.kind == InstanceKind::Stall
    }

    /// Takes an event that `thread` has not followed yet. Returns `false` if the event is past the
    /// interval, which is then charged in full.
    pub fn follow<'a>(
        &mut self,
        time: u64,
        event: Event,
        thread: &mut ThreadState<'a, '_>,
        breakdown: &mut Breakdown<'a>,
        paths: &mut PathTable,
    ) -> bool {
        self.advance(time, Some(event), thread);
        let is_inside = time <= self.time.to;
        if is_inside {
            self.apply(time, event, thread, breakdown);
        }
        if !is_inside || event.nesting().is_some() {
            self.charge_slice(thread, breakdown, paths);
        }
        is_inside
    }

    /// Charges the rest of the interval, when the thread has no more events.
    pub fn finish<'a>(
        mut self,
        thread: &mut ThreadState<'a, '_>,
        breakdown: &mut Breakdown<'a>,
        paths: &mut PathTable,
    ) {
        self.advance(self.time.to, None, thread);
        self.charge_slice(thread, breakdown, paths);
    }

    /// Adds the time up to `until` to the slice.
    fn advance(&mut self, until: u64, next: Option<Event>, thread: &ThreadState) {
        let passed = TimeRange {
            from: self.now,
            to: until.clamp(self.now, self.time.to),
        };
        self.now = passed.to;
        self.slice.add_time(passed, next, thread);
    }

    fn apply(&mut self, time: u64, event: Event, thread: &ThreadState, breakdown: &mut Breakdown) {
        if event.is_hook() {
            breakdown.charge(TimeBucket::HOOKS, self.slice.take_running(thread.hook_ns));
        }
        match event {
            Event::Enter { function: name, .. } | Event::Begin { name, .. }
                if time < self.time.to =>
            {
                let symbol = thread.recording.symbols.get(name);
                *breakdown.calls.entry(symbol).or_default() += 1;
            }
            Event::Delay { reason, ns } => {
                let bucket = match reason {
                    Delay::Wait => TimeBucket::FULL_RING,
                    Delay::Setup | Delay::Patching | Delay::SystemCall => TimeBucket::SETUP,
                };
                let stopped_ns = thread.stops.overlap(time.saturating_sub(ns), time);
                breakdown.charge(bucket, self.slice.take_delay(ns - stopped_ns));
            }
            Event::Woken(waker) => self.slice.set_waker(thread.recording.waker(waker)),
            Event::Sample {
                sampler,
                stack,
                weight,
            } => {
                let is_fault = self.slice.add_if_fault(sampler, stack, thread);
                // The sample that ends a stall says nothing of the stall.
                if !is_fault && !self.is_stall() {
                    self.slice.add_if_cpu_time(sampler, stack, weight, thread);
                }
            }
            _ => {}
        }
    }

    /// Charges the slice, and starts a new one.
    fn charge_slice<'a>(
        &mut self,
        thread: &mut ThreadState<'a, '_>,
        breakdown: &mut Breakdown<'a>,
        paths: &mut PathTable,
    ) {
        // A server's frames all count, since nothing says which of them serve the message. So do those
        // of a thread that holds another up.
        let all_count = breakdown.server.is_some() || self.kind == InstanceKind::Holdup;
        let is_in_own_frame = thread
            .frames
            .innermost()
            .is_some_and(|frame| all_count || frame.began >= self.time.from);
        let mut location = Location {
            path: thread.frames.path(paths),
            is_in_instance: is_in_own_frame,
        };
        if self.sets_final_path {
            breakdown.final_path = Some(location.path);
        }
        if !is_in_own_frame && let Some(name) = self.name {
            if self.stage != name {
                location.path = paths.traced_child(location.path, self.stage);
                location.is_in_instance = true;
            } else if thread.frames.innermost().is_none() {
                location.path = paths.traced_child(location.path, name);
            }
        }

        let slice = std::mem::take(&mut self.slice);
        breakdown.charge(TimeBucket::LOST, slice.lost_ns);
        let ended_bucket = match self.kind {
            InstanceKind::Holdup => TimeBucket::Ended,
            _ => TimeBucket::LOST,
        };
        breakdown.charge(ended_bucket, slice.ended_ns);
        breakdown.charge(TimeBucket::STOPPED, slice.stopped_ns);
        let mut charger = SliceCharger {
            thread,
            breakdown,
            paths,
            location,
            is_in_own_frame,
            stall_stack: if self.is_stall() {
                thread.last_stack
            } else {
                None
            },
        };
        charger.charge_off_cpu(&slice);
        charger.charge_faults(&slice);
        charger.charge_running(&slice);
    }
}

/// Charges the parts of one finished slice.
struct SliceCharger<'s, 'a> {
    thread: &'s ThreadState<'a, 's>,
    breakdown: &'s mut Breakdown<'a>,
    paths: &'s mut PathTable,
    /// Where the open frames and the request's stage say that the thread is.
    location: Location,
    /// Whether the innermost open frame is the instance, or began inside it.
    is_in_own_frame: bool,
    /// A stall is placed where the thread was last sampled.
    stall_stack: Option<StackId>,
}

impl SliceCharger<'_, '_> {
    /// The slice's location, extended by the part of `stack` that is inside the innermost open call.
    fn locate(&mut self, stack: Option<StackId>) -> Location {
        let open_call = self.thread.frames.innermost_call();
        stack.map_or(self.location, |stack| {
            self.extend(self.location, open_call.map(|frame| frame.symbol), stack)
        })
    }

    /// The same, from the innermost open call of the program's own. The program's code that waits may be
    /// inlined into a library's function, and then only the stack has it.
    fn locate_wait(&mut self, stack: Option<StackId>) -> Location {
        let catalog = &self.thread.dataset.catalog;
        let innermost = |path| self.paths.nodes(path).next().map(|level| level.symbol);
        let mut path = self.location.path;
        while innermost(path).is_some_and(|symbol| catalog.entry(symbol).is_kernel_or_standard()) {
            path = self.paths.parent(path);
        }
        match stack {
            Some(stack) if path != self.location.path => {
                let open_call = innermost(path);
                self.extend(
                    Location {
                        path,
                        ..self.location
                    },
                    open_call,
                    stack,
                )
            }
            _ => self.locate(stack),
        }
    }

    fn extend(
        &mut self,
        mut location: Location,
        open_call: Option<Symbol>,
        stack: StackId,
    ) -> Location {
        let catalog = &self.thread.dataset.catalog;
        let open_name = open_call.map(|symbol| catalog.name(symbol));
        let symbols = self.thread.recording.stacks.symbols(stack);
        let callees: Vec<_> = symbols
            .take_while(|&symbol| Some(catalog.name(symbol)) != open_name)
            .collect();
        for &symbol in callees.iter().rev() {
            location.path = self.paths.sampled_child(location.path, symbol);
        }
        location
    }

    fn charge_off_cpu(&mut self, slice: &Slice) {
        let dataset = self.thread.dataset;
        let stacks = &self.thread.recording.stacks;
        for off_cpu in &slice.off_cpu {
            match *off_cpu {
                OffCpu::Preempted(preemption) => self.breakdown.preemptions.push(preemption),
                OffCpu::Blocked { time, stack, waker } => {
                    let recording = self.thread.recording;
                    let known = self.thread.sleeps.at(time.from);
                    if known.is_some_and(|known| known.is_idle) {
                        self.breakdown.idle_ns += time.length();
                    }
                    let wait = known.map(|known| &known.wait);
                    let wait = wait.filter(|wait| wait.call.is_some());
                    let from_kernel = stack.and_then(|stack| {
                        syscalls::sleep_of(dataset, &Vec::from_iter(stacks.frames(stack)))
                    });
                    let system_call =
                        from_kernel.or_else(|| wording::call_name(dataset, recording, wait?));
                    let stack = wait.and_then(|wait| wait.stack).or(stack);
                    let bucket = TimeBucket::Blocked {
                        location: self.locate_wait(stack.or(self.stall_stack)),
                        system_call,
                        object: wait.and_then(|wait| Object::of(dataset, recording, wait, stack)),
                        waker,
                    };
                    self.breakdown.charge_counted(bucket, time.length(), 1);
                    self.breakdown
                        .add_holdup(bucket, time, HoldupKind::Sleep(self.thread.id));
                }
            }
        }
    }

    fn charge_faults(&mut self, slice: &Slice) {
        let stacks = &self.thread.recording.stacks;
        for faults in &slice.faults {
            let function = stacks.leaf(faults.stack);
            let whole_stack = slice.fault_stacks.iter().copied().find(|&stack| {
                let mut innermost = stacks.symbols(stack).take(FAULT_DEPTH);
                innermost.any(|symbol| symbol == function)
            });
            let location = self.locate(whole_stack.or(Some(faults.stack)));
            self.breakdown.charge_counted(
                TimeBucket::PageFaults(location),
                faults.ns,
                faults.count,
            );
        }
    }

    fn charge_running(&mut self, slice: &Slice) {
        let mut code_ns = slice.running_ns;
        if let Some(reason) = self.why_samples_are_missing(slice) {
            code_ns = code_ns.min(slice.ticked_ns);
            let location = self.locate(self.stall_stack);
            let bucket = TimeBucket::Unsampled { location, reason };
            self.breakdown.charge(bucket, slice.running_ns - code_ns);
        }

        // A sample in a much shorter slice than the period is chance, and may itself be what took the time.
        let clock = self.thread.clock;
        let is_long = clock.is_some_and(|clock| slice.running_ns >= clock.period_ns.div_ceil(2));
        if is_long && !slice.stacks.is_empty() {
            let share = Charge {
                ns: code_ns as f64 / slice.stacks.len() as f64,
                samples: 1,
                ..Charge::default()
            };
            for &stack in &slice.stacks {
                let leaf = self.thread.recording.stacks.leaf(stack);
                // A muted function's hook records nothing, so only samples show its cost.
                let bucket = if self.thread.dataset.catalog.entry(leaf).is_in_runtime() {
                    TimeBucket::HOOKS
                } else {
                    TimeBucket::Code(self.locate(Some(stack)))
                };
                self.breakdown.add(bucket, share);
            }
        } else if code_ns > 0 {
            let bucket = if self.is_in_own_frame {
                TimeBucket::Code(self.location)
            } else {
                TimeBucket::UntracedCode(self.location)
            };
            let amount = Charge {
                ns: code_ns as f64,
                interrupts: slice.ticks,
                ..Charge::default()
            };
            self.breakdown.add(bucket, amount);
        }
    }

    /// `None` if all the slice's running time can be believed. Otherwise only the sampled part can.
    fn why_samples_are_missing(&self, slice: &Slice) -> Option<&'static str> {
        if !self.thread.has_schedule && slice.running_ns > ASSUMED_RUNNING_NS {
            return Some(NO_SCHEDULE);
        }
        let clock = self.thread.clock?;
        let believable_ns = slice.ticked_ns as f64 + MISSING_PERIODS * clock.period_ns as f64;
        if slice.running_ns as f64 <= believable_ns {
            None
        } else if clock.sees_kernel {
            Some(HYPERVISOR)
        } else {
            Some(KERNEL_OR_HYPERVISOR)
        }
    }
}
