//! What is known of a thread at one point of `why`'s replay: its open frames, what the scheduler is
//! doing with it, and its latest stacks.

use taillight_recording::{Event, Role, SamplerId, StackId, State, ThreadId, Tracks};

use super::instance::RecordedThread;
use super::open_frames::OpenFrames;
use super::sample_clock::SampleClock;
use super::sleeps::Sleeps;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;
use crate::dataset::stops::Stops;

const HOOKS_PER_CALL: f64 = 2.0;
const PS_PER_NS: f64 = 1000.0;

/// One thread, as of the last event that it followed.
pub struct ThreadState<'a, 's> {
    pub id: ThreadId,
    /// The sleeps in the intervals that are replayed, if system calls were recorded.
    pub sleeps: &'s Sleeps,
    pub dataset: &'a Dataset,
    pub recording: &'a Recording,
    pub clock: Option<SampleClock>,
    /// Whether the thread's context switches were recorded.
    pub has_schedule: bool,
    /// The thread's rank, if that rank was on another clock than the recording's.
    pub own_clock: Option<u32>,
    pub stops: Stops<'a>,
    pub frames: OpenFrames,
    pub scheduler_state: State,
    /// The CPU that the thread last ran on.
    pub cpu: Option<u32>,
    /// Whether the scheduler's previous state was `Blocked`.
    pub was_woken: bool,
    /// Whether the recorder has looked at the thread in its present sleep.
    pub was_looked_at: bool,
    /// Whether the kernel is handling a page fault. Never set unless faults' ends were recorded.
    pub in_fault: bool,
    /// The cost of one hook or probe.
    pub hook_ns: u64,
    /// The stack with which the thread left its CPU, until it runs again.
    pub switch_stack: Option<StackId>,
    /// The stack of the latest sample of the profile.
    pub last_stack: Option<StackId>,
    fault_counter: Option<SamplerId>,
    has_fault_ends: bool,
}

impl<'a, 's> ThreadState<'a, 's> {
    pub fn new(dataset: &'a Dataset, thread: RecordedThread, sleeps: &'s Sleeps) -> Self {
        let recording = &dataset.recordings[thread.recording];
        let fault_counter = recording.fault_counter().map(|sampler| sampler.id);
        let mut samplers = recording.definitions().samplers.values();
        Self {
            id: thread.id,
            sleeps,
            dataset,
            recording,
            clock: SampleClock::of(recording),
            has_schedule: has_schedule(recording, thread.id),
            own_clock: recording.own_clock(thread.id),
            stops: recording.stops(recording.thread(thread.id).process),
            frames: OpenFrames::default(),
            scheduler_state: State::Unknown,
            cpu: None,
            was_woken: false,
            was_looked_at: false,
            in_fault: false,
            hook_ns: 0,
            switch_stack: None,
            last_stack: None,
            fault_counter,
            has_fault_ends: samplers.any(|sampler| sampler.role == Role::FaultEnds),
        }
    }

    pub fn role(&self, sampler: SamplerId) -> Role {
        let samplers = &self.recording.definitions().samplers;
        samplers
            .get(&sampler)
            .map_or(Role::Unknown, |sampler| sampler.role)
    }

    /// Whether each sample of `sampler` is the beginning of a page fault.
    pub fn is_fault_counter(&self, sampler: SamplerId) -> bool {
        self.fault_counter == Some(sampler)
    }

    /// Applies the thread's next event.
    #[inline(always)]
    pub fn follow(&mut self, time: u64, event: Event) {
        self.frames.follow(time, event, &self.recording.symbols);
        if event.is_hook() {
            // The thread is back in user space, even if the fault's end was not seen.
            self.in_fault = false;
        } else {
            self.follow_other_than_hook(event);
        }
    }

    fn follow_other_than_hook(&mut self, event: Event) {
        match event {
            Event::State(state) => {
                self.was_woken = self.scheduler_state == State::Blocked;
                self.scheduler_state = state;
                self.was_looked_at = false;
                if let State::Running(cpu) = state {
                    self.cpu = Some(cpu);
                    self.switch_stack = None;
                }
            }
            Event::Asleep(_) => self.was_looked_at = true,
            Event::Cost(cost) => {
                let hook_ns = f64::from(cost.call_ps) / (HOOKS_PER_CALL * PS_PER_NS);
                self.hook_ns = hook_ns.round() as u64;
            }
            Event::FaultEnd | Event::Missed { .. } => self.in_fault = false,
            Event::Sample { sampler, .. } if self.is_fault_counter(sampler) => {
                self.in_fault = self.has_fault_ends;
            }
            Event::Sample { sampler, stack, .. } => match self.role(sampler) {
                Role::Switches => self.switch_stack = Some(stack),
                Role::Profile => self.last_stack = Some(stack),
                _ => {}
            },
            _ => {}
        }
    }
}

/// A recording that counts page faults was made with perf events, and so has context switches too.
fn has_schedule(recording: &Recording, thread: ThreadId) -> bool {
    recording.fault_counter().is_some() && recording.source.has(thread, Tracks::Samples)
}
