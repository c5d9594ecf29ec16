//! Makes the [`Plan`]: turns the user's settings into perf events, by opening events on trial
//! to see which are allowed.
//!
//! An event that the user asked for and cannot have stays in the plan with the reason, so that
//! reports can say why it is missing. An event that only `taillight why` uses is left out silently.
//!
//! The runtime is Taillight's library inside the target.

use std::io;

use taillight_perf::{Contents, Event, Machine, Rate, Request, TIMER, Tracefs, split_list};
use taillight_recording::{CallGraph, Role, Sampler, SamplerId, Settings, Warning};

use super::permission::{remedy_for_denial, try_open};
use super::plan::{Plan, Purpose, Source, TimerPlan, UprobeKeepAlive};
use super::{cpus, limits, uprobes, wakes};
use crate::family::Family;
use crate::named_functions::UprobedFunction;
use crate::{Error, Options};

/// DWARF unwinding copies stack at about this rate, within the next two bounds for one sample.
const STACK_BYTES_PER_SECOND: u64 = 64 << 20;
const MIN_STACK_BYTES: u64 = 8 << 10;
const MAX_STACK_BYTES: u64 = 32 << 10;
/// With frame pointers, enough stack to step out of a few library functions that have none.
const FRAME_POINTER_STACK_BYTES: u32 = 512;
/// Enough stack to get from a sleeping system call out to the program's own code.
const SWITCH_STACK_BYTES: u32 = 2 << 10;
/// A uprobe's hit copies only the word that holds the return address.
const UPROBE_STACK_BYTES: u32 = 8;

const COUNTER_FREQUENCY: u64 = 997;
const FAULT_STACK_FREQUENCY: u64 = 200;
/// For sizing the rings: the assumed rate of an event that is sampled by period, and of all uprobes.
const ASSUMED_SAMPLES_PER_SECOND: u64 = 20_000;
const ASSUMED_UPROBE_BYTES_PER_SECOND: u64 = 100 << 20;

/// What is known of perf events before planning.
pub enum PerfAccess {
    Untried,
    /// They can be opened, but their ring buffers could not be mapped.
    NoLockedMemory(io::Error),
}

impl Plan {
    /// Plans the recording that `options` describe. `can_trace` says that a process to attach to
    /// has Taillight's runtime or can be patched, and so can be traced even without perf events.
    pub(super) fn new(
        options: &Options,
        family: &Family,
        uprobed: &[UprobedFunction],
        can_trace: bool,
        access: PerfAccess,
    ) -> Result<Self, Error> {
        let mut planner = Planner::new(options, family);
        planner.check_perf(can_trace, access)?;
        planner.add_profiles()?;
        planner.add_counters()?;
        if planner.sees_kernel {
            planner.plan.tracefs = Tracefs::open().ok();
        }
        planner.add_sources_for_why();
        if let Some(advice) = limits::drop_optional_sources(&mut planner.plan, &family.all()) {
            planner.advise(advice);
        }
        planner.add_uprobes(uprobed)?;
        Ok(planner.plan)
    }
}

struct Planner<'a> {
    plan: Plan,
    settings: &'a Settings,
    machine: Machine,
    /// Whether this user's events may count while a thread is in the kernel.
    sees_kernel: bool,
}

impl<'a> Planner<'a> {
    fn new(options: &'a Options, family: &Family) -> Self {
        let settings = &options.settings;
        let machine = Machine::this();
        let cpus = cpus::usable_by_target(options, &family.all(), &machine);
        let in_kernel = Request {
            event: Event::software("dummy"),
            ..Request::dummy(Contents::Nothing)
        };
        Self {
            sees_kernel: try_open(&in_kernel, &cpus).is_ok(),
            plan: Plan {
                sources: Vec::new(),
                has_perf: false,
                cpus,
                timer: None,
                bytes_per_second: 0,
                call_graph: settings.call_graph,
                stacks_are_cut_to_fit: false,
                warnings: Vec::new(),
                uprobe_keep_alive: None,
                tracefs: None,
            },
            settings,
            machine,
        }
    }

    fn is_attaching(&self) -> bool {
        !self.settings.pids.is_empty()
    }

    fn next_id(&self) -> SamplerId {
        SamplerId(self.plan.sources.len() as u32)
    }

    /// The definitions of the sources so far.
    fn definitions(&self) -> impl Iterator<Item = &Sampler> {
        self.plan.sources.iter().map(|source| &source.definition)
    }

    /// The profile sources so far that can be measured.
    fn profiles(&self) -> impl Iterator<Item = &Sampler> {
        self.definitions()
            .filter(|sampler| sampler.role == Role::Profile && sampler.missing.is_none())
    }

    /// Adds a warning that does not mark the recording as incomplete.
    fn advise(&mut self, text: String) {
        self.plan.warnings.push(Warning {
            text,
            incomplete: false,
        });
    }

    /// Sets `has_perf`. Fails if nothing at all could be recorded without perf events.
    fn check_perf(&mut self, can_trace: bool, access: PerfAccess) -> Result<(), Error> {
        let (obstacle, cause, remedy) = match access {
            PerfAccess::NoLockedMemory(cause) => {
                self.sees_kernel = false;
                (
                    "no locked memory is left for perf buffers",
                    cause,
                    "ulimit -l unlimited",
                )
            }
            PerfAccess::Untried => {
                match try_open(&Request::dummy(Contents::SideBand), &self.plan.cpus) {
                    Err(cause) => (
                        "perf events are denied here",
                        cause,
                        remedy_for_denial(&self.machine),
                    ),
                    Ok(_) => {
                        self.plan.has_perf = true;
                        return Ok(());
                    }
                }
            }
        };
        if self.is_attaching() && !can_trace {
            return Err(Error::Refused(format!(
                "cannot attach, because {obstacle}: {cause}. Allow them with `{remedy}`, or start the program with `taillight record`"
            )));
        }
        let samples = if self.is_attaching() {
            "there are no samples"
        } else {
            "samples come from a timer that is no faster than the kernel's tick"
        };
        self.advise(format!("{obstacle}, so scheduling, page faults, counters and kernel frames are not measured, and {samples}. The cause is \"{cause}\", and `{remedy}` allows them"));
        Ok(())
    }

    /// Adds the sources of the profile: the events that the user named, or else a default.
    fn add_profiles(&mut self) -> Result<(), Error> {
        let settings = self.settings;
        let names: Vec<&str> = event_names(&settings.events).collect();
        let perf_names = names.iter().copied().filter(|&name| name != TIMER);
        let events = self.parse_events(perf_names)?;
        if settings.frequency == 0 || (self.is_attaching() && !self.plan.has_perf) {
            return Ok(());
        }
        let wants_timer = names.contains(&TIMER);
        if wants_timer && self.is_attaching() {
            return Err(Error::Refused(format!(
                "{TIMER} runs inside the program, so it cannot go with -p. Start the program with `taillight record`"
            )));
        }

        let frequency = self.allowed_frequency();
        let (rate, stack) = match settings.period {
            // A period may mean any number of samples a second, so each copies the least stack.
            Some(period) => (Rate::Period(period), self.stack_contents(u64::MAX)),
            None => (Rate::Frequency(frequency), self.stack_contents(frequency)),
        };
        for event in events {
            self.add_wanted(Role::Profile, event, rate, stack);
        }

        // A period that was given for a named event means nothing for an event that replaces it.
        let fallback_rate = if names.is_empty() || names == [TIMER] {
            rate
        } else {
            Rate::Frequency(frequency)
        };
        if wants_timer || !self.plan.has_perf {
            self.add_timer(fallback_rate.clock_period());
        } else if self.profiles().next().is_none() {
            let cycles = Event::parse("cycles", &self.machine)?;
            let event = match self.allowed_request(cycles.clone(), fallback_rate, stack) {
                Ok(_) => cycles,
                Err(_) => Event::software("cpu-clock"),
            };
            self.add_wanted(Role::Profile, event, fallback_rate, stack);
        }

        // Time in the kernel can then only be inferred, from the ticks that a user-only clock misses.
        let has_clock = self.profiles().any(|sampler| sampler.is_clock);
        if self.plan.has_perf && !self.sees_kernel && !has_clock {
            let clock = Event::software("cpu-clock");
            let rate = Rate::Frequency(COUNTER_FREQUENCY);
            self.add_wanted(Role::UserTime, clock, rate, Contents::Address);
        }
        Ok(())
    }

    fn parse_events<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<Event>, Error> {
        names
            .map(|name| Ok(Event::parse(name, &self.machine)?))
            .collect()
    }

    /// The frequency that the user asked for, lowered to the kernel's limit.
    fn allowed_frequency(&mut self) -> u64 {
        let limit = self
            .machine
            .number("proc/sys/kernel/perf_event_max_sample_rate")
            .map_or(u64::MAX, |rate| rate as u64);
        if self.settings.frequency > limit && self.settings.period.is_none() {
            self.advise(format!(
                "-F is lowered to {limit}, which is kernel.perf_event_max_sample_rate"
            ));
        }
        self.settings.frequency.min(limit)
    }

    /// How much stack each sample copies, at this sampling rate.
    fn stack_contents(&self, samples_per_second: u64) -> Contents {
        let bytes = match self.plan.call_graph {
            CallGraph::Fp => FRAME_POINTER_STACK_BYTES,
            CallGraph::DwarfSized(bytes) => bytes,
            CallGraph::Dwarf => {
                let share = STACK_BYTES_PER_SECOND / samples_per_second.max(1);
                1 << share.clamp(MIN_STACK_BYTES, MAX_STACK_BYTES).ilog2()
            }
        };
        Contents::Stack {
            bytes,
            frame_pointers: self.plan.call_graph == CallGraph::Fp,
        }
    }

    fn add_timer(&mut self, period_ns: u64) {
        let id = self.next_id();
        self.plan.timer = Some(TimerPlan {
            sampler: id,
            period_ns,
        });
        self.plan.sources.push(Source {
            definition: Sampler {
                id,
                event: TIMER.into(),
                is_clock: true,
                sees_kernel: true,
                is_signal: true,
                ..Sampler::default()
            },
            request: None,
            purpose: Purpose::Sample,
        });
    }

    /// Adds the counters that the user named, a count of page faults, and stacks for some page faults.
    fn add_counters(&mut self) -> Result<(), Error> {
        let mut events = self.parse_events(event_names(&self.settings.counters))?;
        let faults = Event::software("page-faults");
        if self.plan.has_perf && !events.contains(&faults) {
            events.push(faults.clone());
        }
        for event in events {
            let rate = if event.is_occurrence() {
                Rate::Period(1)
            } else {
                Rate::Frequency(COUNTER_FREQUENCY)
            };
            self.add_wanted(Role::Counter, event, rate, Contents::Address);
        }

        let profiles_faults = self.profiles().any(|sampler| sampler.event == faults.name);
        if self.plan.has_perf && self.settings.frequency > 0 && !profiles_faults {
            let rate = Rate::Frequency(FAULT_STACK_FREQUENCY);
            let stack = self.stack_contents(FAULT_STACK_FREQUENCY);
            self.add_wanted(Role::Faults, faults, rate, stack);
        }
        Ok(())
    }

    /// Adds the sources that only `taillight why` reads: ends of page faults, stacks at context switches, and wakes.
    fn add_sources_for_why(&mut self) {
        // The kernel counts these two events when a fault has been handled.
        for name in ["minor-faults", "major-faults"] {
            self.add_if_allowed(Role::FaultEnds, name, Contents::Address, Purpose::FaultEnd);
        }
        if self.settings.frequency == 0 {
            return;
        }
        let switches = "context-switches";
        if !self.definitions().any(|sampler| sampler.event == switches) {
            let stack = Contents::Stack {
                bytes: SWITCH_STACK_BYTES,
                frame_pointers: false,
            };
            self.add_if_allowed(Role::Switches, switches, stack, Purpose::Sample);
        }
        if let Some(tracefs) = &self.plan.tracefs
            && let Some(wakes::Tracepoint { event, tid_offset }) = wakes::Tracepoint::find(tracefs)
        {
            let purpose = Purpose::Wake { tid_offset };
            self.add_tracepoint(Role::Wakes, event, Contents::Raw, purpose);
        }
    }

    /// Adds a source for each entry and exit of the `--probe` functions.
    fn add_uprobes(&mut self, functions: &[UprobedFunction]) -> Result<(), Error> {
        let defined = uprobes::define(functions, self.plan.tracefs.as_mut())?;
        for text in defined.warnings {
            self.advise(text);
        }
        if defined.uprobes.is_empty() {
            return Ok(());
        }
        self.plan.bytes_per_second += ASSUMED_UPROBE_BYTES_PER_SECOND;
        self.advise("a uprobe traps into the kernel twice a call. That costs microseconds, and about half of them are in the durations".into());
        if try_open(&Request::dummy(Contents::NoContextSwap), &self.plan.cpus).is_ok() {
            self.plan.uprobe_keep_alive = Some(UprobeKeepAlive::NoContextSwap);
        } else {
            self.plan.uprobe_keep_alive = Some(UprobeKeepAlive::PerProcessCopy);
            self.advise("before Linux 6.12, --probe may miss calls in the first 20 ms of a process, if a child or thread of it ends that soon".into());
        }
        let stack = Contents::Stack {
            bytes: UPROBE_STACK_BYTES,
            frame_pointers: false,
        };
        for uprobe in defined.uprobes {
            let purpose = Purpose::Uprobe {
                function: uprobe.function,
                edge: uprobe.edge,
            };
            self.add_tracepoint(Role::Uprobe, uprobe.event, stack, purpose);
        }
        Ok(())
    }

    /// Adds a source that the user expects. If the event cannot be opened, the source is added as
    /// missing, with a warning. Does nothing if the event already has this role.
    fn add_wanted(&mut self, role: Role, event: Event, rate: Rate, contents: Contents) {
        let is_duplicate = |sampler: &Sampler| sampler.role == role && sampler.event == event.name;
        if self.definitions().any(is_duplicate) {
            return;
        }
        let mut source = Source {
            definition: Sampler {
                id: self.next_id(),
                event: event.name.clone(),
                role,
                is_clock: event.is_clock(),
                ..Sampler::default()
            },
            request: None,
            purpose: Purpose::Sample,
        };
        match self.allowed_request(event, rate, contents) {
            Ok(request) => {
                source.definition.sees_kernel = request.event.kernel;
                if let Rate::Period(period) = request.rate {
                    source.definition.period = Some(period);
                }
                let samples_per_second = match request.rate {
                    Rate::Frequency(frequency) => frequency,
                    Rate::Period(ns) if source.definition.is_clock => 1_000_000_000 / ns,
                    Rate::Period(_) => ASSUMED_SAMPLES_PER_SECOND,
                };
                source.request = Some(request);
                if let Some(bytes) = source.stack_sample_bytes() {
                    self.plan.bytes_per_second += samples_per_second * bytes;
                }
            }
            Err(reason) => {
                self.plan.warnings.push(Warning {
                    text: format!("{} is not measured: {reason}", source.definition.event),
                    incomplete: true,
                });
                source.definition.missing = Some(reason);
            }
        }
        self.plan.sources.push(source);
    }

    /// Adds a source that samples every occurrence of a software event, if this user may open it.
    fn add_if_allowed(&mut self, role: Role, name: &str, contents: Contents, purpose: Purpose) {
        let event = Event::software(name);
        if let Ok(request) = self.allowed_request(event, Rate::Period(1), contents) {
            if let Contents::Stack { bytes, .. } = contents {
                self.plan.bytes_per_second += ASSUMED_SAMPLES_PER_SECOND * u64::from(bytes);
            }
            self.add_every_occurrence(role, request, purpose);
        }
    }

    /// Adds a source that samples every hit of a tracepoint or uprobe. There is no trial open, because
    /// closing such an event takes tens of milliseconds.
    fn add_tracepoint(&mut self, role: Role, event: Event, contents: Contents, purpose: Purpose) {
        let request = Request {
            event,
            rate: Rate::Period(1),
            contents,
        };
        self.add_every_occurrence(role, request, purpose);
    }

    fn add_every_occurrence(&mut self, role: Role, request: Request, purpose: Purpose) {
        let definition = Sampler {
            id: self.next_id(),
            event: request.event.name.clone(),
            role,
            period: Some(1),
            sees_kernel: request.event.kernel,
            ..Sampler::default()
        };
        self.plan.sources.push(Source {
            definition,
            request: Some(request),
            purpose,
        });
    }

    /// The request for `event` in the form that this user may open, or the reason why there is none.
    fn allowed_request(
        &self,
        mut event: Event,
        mut rate: Rate,
        contents: Contents,
    ) -> Result<Request, String> {
        if !self.plan.has_perf {
            return Err("perf events are denied".into());
        }
        if !self.sees_kernel && event.needs_kernel() {
            let reason =
                "it counts in the kernel, which needs root or kernel.perf_event_paranoid=1";
            return Err(reason.into());
        }
        event.kernel &= self.sees_kernel;
        if event.is_clock() {
            rate = Rate::Period(rate.clock_period());
        }
        let request = Request {
            event,
            rate,
            contents,
        };
        let Err(error) = try_open(&request, &self.plan.cpus) else {
            return Ok(request);
        };
        let names_its_pmu = request.event.name.contains('/');
        if !names_its_pmu && self.machine.core_pmu_names().is_empty() {
            Err("this machine has no PMU".into())
        } else if error.kind() == io::ErrorKind::NotFound {
            Err("this processor does not count it".into())
        } else {
            Err(format!("the kernel cannot sample it for a thread: {error}"))
        }
    }
}

/// The names in the comma-separated lists that a repeatable flag has collected.
fn event_names(lists: &[String]) -> impl Iterator<Item = &str> {
    lists.iter().flat_map(|list| split_list(list))
}
