//! Decides which events to open, by trying what this machine and user allow.

use std::io;

use taillight_perf::{Contents, Event, Machine, Rate, Request, Start, TIMER, Tracefs, split_list};
use taillight_recording::{CallGraph, Role, Sampler, SamplerId, Settings};

use super::uprobes::{self, Edge};
use super::wakes;
use crate::{Error, Options, sys};
use taillight_builder::modules::ModuleFiles;

/// Stack is copied at about this rate, within these bounds for one sample.
const STACK_BYTES_PER_SECOND: u64 = 64 << 20;
const STACK_BYTES: (u64, u64) = (8 << 10, 32 << 10);
/// With frame pointers, enough to step out of a few library functions that have none.
const REPAIR_BYTES: u32 = 512;
/// About what a sample takes besides its stack.
const SAMPLE_BYTES: u64 = 512;
const COUNTER_FREQUENCY: u64 = 997;
const FAULT_STACKS_PER_SECOND: u64 = 200;
/// Enough to get from a sleeping system call out to the program's own code.
const SWITCH_STACK_BYTES: u32 = 2 << 10;
const PROBE_BYTES_PER_SECOND: u64 = 100 << 20;

/// What becomes of a source's samples.
pub enum Purpose {
    Sample,
    FaultEnd,
    /// With where its record has the thread that is woken.
    Wake(usize),
    Probe(String, Edge),
}

pub struct Source {
    pub definition: Sampler,
    /// `None` if it is missing, or is the timer.
    pub request: Option<Request>,
    pub purpose: Purpose,
}

/// What keeps uprobes in a process. The kernel takes them out if a child ends with its parent's events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// An inherited event that stops the swap.
    Tether,
    /// An idle copy of each probe, opened on each process once it is seen.
    Anchors,
}

pub struct Plan {
    /// By [`SamplerId`].
    pub sources: Vec<Source>,
    /// Whether perf events can be opened at all.
    pub has_perf: bool,
    pub cpus: Vec<u32>,
    /// The timer's id and period, if it is to run.
    pub timer: Option<(SamplerId, u64)>,
    /// About how many bytes of stack samples a busy CPU makes in a second.
    pub bytes_per_second: u64,
    pub call_graph: CallGraph,
    /// Each says whether something that was asked for is missing.
    pub warnings: Vec<(bool, String)>,
    sees_kernel: bool,
    pub hold: Option<Hold>,
    /// To be dropped once the events are closed.
    pub tracefs: Option<Tracefs>,
}

/// Whether this thread could open the request.
pub fn probe(request: &Request, cpus: &[u32]) -> io::Result<()> {
    let cpu = cpus
        .iter()
        .find(|&&cpu| request.suits(cpu))
        .ok_or(io::ErrorKind::NotFound)?;
    request.open(0, *cpu, Start::Later).map(drop)
}

pub fn remedy_for_denial(machine: &Machine) -> &'static str {
    if machine.paranoia() > Some(2) && sys::user() != 0 {
        "sudo sysctl kernel.perf_event_paranoid=2"
    } else {
        "docker run --cap-add PERFMON"
    }
}

impl Plan {
    /// `is_awaited` says that a process to attach to has the runtime in it.
    pub fn new(options: &Options, files: &ModuleFiles, is_awaited: bool) -> Result<Self, Error> {
        let (settings, machine) = (&options.settings, Machine::this());
        let cpus = Some(machine.online_cpus())
            .filter(|cpus| !cpus.is_empty())
            .unwrap_or_else(sys::cpu_numbers);
        let allowed = probe(&Request::dummy(Contents::Changes), &cpus);
        let in_kernel = Request {
            event: Event::software("dummy"),
            ..Request::dummy(Contents::Nothing)
        };
        let mut plan = Self {
            sources: Vec::new(),
            has_perf: allowed.is_ok(),
            sees_kernel: probe(&in_kernel, &cpus).is_ok(),
            cpus,
            timer: None,
            bytes_per_second: 0,
            call_graph: settings.call_graph,
            warnings: Vec::new(),
            hold: None,
            tracefs: None,
        };
        if let Err(cause) = allowed {
            let remedy = remedy_for_denial(&machine);
            if !settings.pids.is_empty() && !is_awaited {
                return Err(Error::Refused(format!(
                    "cannot attach, because perf events are denied here: {cause}. Allow them with `{remedy}`, or start the program with `taillight record`"
                )));
            }
            let samples = if settings.pids.is_empty() {
                "samples come from a timer that is no faster than the kernel's tick"
            } else {
                "there are no samples"
            };
            plan.warnings.push((false, format!("perf events are denied here, so scheduling, page faults, counters and kernel frames are not measured, and {samples}. The cause is \"{cause}\", and `{remedy}` allows them")));
        }
        plan.add_profiles(settings, &machine)?;
        let asked: Vec<_> = settings
            .counters
            .iter()
            .flat_map(|list| split_list(list))
            .map(|name| Event::parse(name, &machine))
            .collect::<Result<_, _>>()?;
        let faults = Event::software("page-faults");
        let by_default = (plan.has_perf && !asked.contains(&faults)).then(|| faults.clone());
        for event in asked.into_iter().chain(by_default) {
            let rate = if event.is_occurrence() {
                Rate::Period(1)
            } else {
                Rate::Frequency(COUNTER_FREQUENCY)
            };
            plan.add(Role::Counter, event, rate, Contents::Address);
        }
        if plan.has_perf
            && settings.frequency > 0
            && !plan.profiles().any(|it| it.event == faults.name)
        {
            plan.add(
                Role::Faults,
                faults,
                Rate::Frequency(FAULT_STACKS_PER_SECOND),
                plan.stack(FAULT_STACKS_PER_SECOND),
            );
        }
        plan.tracefs = plan.sees_kernel.then(Tracefs::open).and_then(Result::ok);
        plan.add_causes(settings);
        plan.add_probes(options, files)?;
        Ok(plan)
    }

    /// What only `why` needs. It does without any that cannot be had.
    fn add_causes(&mut self, settings: &Settings) {
        for name in ["minor-faults", "major-faults"] {
            let _ = self.add_each(
                Role::FaultEnds,
                Event::software(name),
                Contents::Address,
                Purpose::FaultEnd,
            );
        }
        if settings.frequency > 0
            && !self
                .sources
                .iter()
                .any(|it| it.definition.event == "context-switches")
        {
            let stack = Contents::Stack {
                bytes: SWITCH_STACK_BYTES,
                frame_pointers: false,
            };
            let _ = self.add_each(
                Role::Switches,
                Event::software("context-switches"),
                stack,
                Purpose::Sample,
            );
        }
        if let Some((event, offset)) = self
            .tracefs
            .as_ref()
            .filter(|_| settings.frequency > 0)
            .and_then(wakes::event)
        {
            self.push_each(
                Role::Wakes,
                Request {
                    event,
                    rate: Rate::Period(1),
                    contents: Contents::Raw,
                },
                Purpose::Wake(offset),
            );
        }
    }

    fn add_probes(&mut self, options: &Options, files: &ModuleFiles) -> Result<(), Error> {
        let probes = uprobes::define(options, files, self.tracefs.as_mut(), |text| {
            self.warnings.push((false, text))
        })?;
        if !probes.is_empty() {
            self.bytes_per_second += PROBE_BYTES_PER_SECOND;
            self.warnings.push((false, "--probe traps into the kernel twice a call. That costs microseconds, and about half of them are in the durations".into()));
            let has_tether = probe(&Request::dummy(Contents::Tether), &self.cpus).is_ok();
            self.hold = Some(if has_tether {
                Hold::Tether
            } else {
                Hold::Anchors
            });
            if !has_tether {
                self.warnings.push((false, "before Linux 6.12, --probe may miss calls in the first 20 ms of a process, if a child or thread of it ends that soon".into()));
            }
        }
        for probe in probes {
            let request = Request {
                event: probe.event,
                rate: Rate::Period(1),
                contents: Contents::Stack {
                    bytes: 8,
                    frame_pointers: false,
                },
            };
            self.push_each(
                Role::Uprobe,
                request,
                Purpose::Probe(probe.function, probe.edge),
            );
        }
        Ok(())
    }

    /// Adds a source that has every occurrence of its event.
    fn add_each(
        &mut self,
        role: Role,
        event: Event,
        contents: Contents,
        purpose: Purpose,
    ) -> Result<(), String> {
        self.attempt(event, Rate::Period(1), contents)
            .map(|request| self.push_each(role, request, purpose))
    }

    /// Tracepoints come straight here, since closing a trial one would take tens of milliseconds.
    fn push_each(&mut self, role: Role, request: Request, purpose: Purpose) {
        let definition = Sampler {
            id: SamplerId(self.sources.len() as u32),
            event: request.event.name.clone(),
            role,
            period: Some(1),
            sees_kernel: request.event.kernel,
            ..Sampler::default()
        };
        self.sources.push(Source {
            definition,
            request: Some(request),
            purpose,
        });
    }

    fn profiles(&self) -> impl Iterator<Item = &Sampler> {
        self.sources
            .iter()
            .map(|source| &source.definition)
            .filter(|it| it.role == Role::Profile && it.missing.is_none())
    }

    fn stack(&self, per_second: u64) -> Contents {
        let bytes = match self.call_graph {
            CallGraph::Fp => REPAIR_BYTES,
            CallGraph::DwarfSized(bytes) => bytes,
            CallGraph::Dwarf => {
                1 << (STACK_BYTES_PER_SECOND / per_second.max(1))
                    .clamp(STACK_BYTES.0, STACK_BYTES.1)
                    .ilog2()
            }
        };
        Contents::Stack {
            bytes,
            frame_pointers: self.call_graph == CallGraph::Fp,
        }
    }

    fn add_profiles(&mut self, settings: &Settings, machine: &Machine) -> Result<(), Error> {
        let names: Vec<_> = settings
            .events
            .iter()
            .flat_map(|list| split_list(list))
            .collect();
        let events: Vec<_> = names
            .iter()
            .filter(|&&name| name != TIMER)
            .map(|name| Event::parse(name, machine))
            .collect::<Result<_, _>>()?;
        if settings.frequency == 0 || !(self.has_perf || settings.pids.is_empty()) {
            return Ok(());
        }
        let most = machine
            .number("proc/sys/kernel/perf_event_max_sample_rate")
            .map_or(u64::MAX, |rate| rate as u64);
        if settings.frequency > most && settings.period.is_none() {
            self.warnings.push((
                false,
                format!("-F is lowered to {most}, which is kernel.perf_event_max_sample_rate"),
            ));
        }
        let frequency = settings.frequency.min(most);
        let rate = settings
            .period
            .map_or(Rate::Frequency(frequency), Rate::Period);
        let stack = self.stack(if settings.period.is_some() {
            u64::MAX
        } else {
            frequency
        });
        if names.contains(&TIMER) && !settings.pids.is_empty() {
            return Err(Error::Refused(format!(
                "{TIMER} runs inside the program, so it cannot go with -p. Start the program with `taillight record`"
            )));
        }
        for event in events {
            self.add(Role::Profile, event, rate, stack);
        }
        // The period of an event that is missing would mean nothing for another.
        let rate = if names.is_empty() || names == [TIMER] {
            rate
        } else {
            Rate::Frequency(frequency)
        };
        if names.contains(&TIMER) || !self.has_perf {
            let id = SamplerId(self.sources.len() as u32);
            self.timer = Some((id, rate.clock_period()));
            let definition = Sampler {
                id,
                event: TIMER.into(),
                is_clock: true,
                sees_kernel: true,
                is_signal: true,
                ..Sampler::default()
            };
            self.sources.push(Source {
                definition,
                request: None,
                purpose: Purpose::Sample,
            });
        } else if self.profiles().next().is_none() {
            let cycles = Event::parse("cycles", machine)?;
            let has_pmu = self.attempt(cycles.clone(), rate, stack).is_ok();
            self.add(
                Role::Profile,
                if has_pmu {
                    cycles
                } else {
                    Event::software("cpu-clock")
                },
                rate,
                stack,
            );
        }
        if self.has_perf && !self.sees_kernel && !self.profiles().any(|it| it.is_clock) {
            self.add(
                Role::UserTime,
                Event::software("cpu-clock"),
                Rate::Frequency(COUNTER_FREQUENCY),
                Contents::Address,
            );
        }
        Ok(())
    }

    /// The request as this user may open it, or why there is none.
    fn attempt(&self, mut event: Event, rate: Rate, contents: Contents) -> Result<Request, String> {
        if !self.has_perf {
            return Err("perf events are denied".into());
        } else if !self.sees_kernel && event.needs_kernel() {
            return Err(
                "it counts in the kernel, which needs root or kernel.perf_event_paranoid=1".into(),
            );
        }
        event.kernel &= self.sees_kernel;
        let rate = if event.is_clock() {
            Rate::Period(rate.clock_period())
        } else {
            rate
        };
        let request = Request {
            event,
            rate,
            contents,
        };
        match probe(&request, &self.cpus) {
            Ok(()) => Ok(request),
            Err(_)
                if Machine::this().core_pmu_names().is_empty()
                    && !request.event.name.contains('/') =>
            {
                Err("this machine has no PMU".into())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err("this processor does not count it".into())
            }
            Err(error) => Err(format!("the kernel cannot sample it for a thread: {error}")),
        }
    }

    fn add(&mut self, role: Role, event: Event, rate: Rate, contents: Contents) {
        let id = SamplerId(self.sources.len() as u32);
        let mut definition = Sampler {
            id,
            event: event.name.clone(),
            role,
            is_clock: event.is_clock(),
            ..Sampler::default()
        };
        if self
            .sources
            .iter()
            .any(|it| it.definition.role == role && it.definition.event == event.name)
        {
            return;
        }
        let request = self.attempt(event, rate, contents);
        match &request {
            Ok(request) => {
                definition.sees_kernel = request.event.kernel;
                definition.period = if let Rate::Period(period) = request.rate {
                    Some(period)
                } else {
                    None
                };
                let per_second = match request.rate {
                    Rate::Frequency(frequency) => frequency,
                    Rate::Period(ns) if definition.is_clock => 1_000_000_000 / ns,
                    Rate::Period(_) => 20_000,
                };
                if let Contents::Stack { bytes, .. } = contents {
                    self.bytes_per_second += per_second * (u64::from(bytes) + SAMPLE_BYTES);
                }
            }
            Err(why) => {
                self.warnings
                    .push((true, format!("{} is not measured: {why}", definition.event)));
                definition.missing = Some(why.clone());
            }
        }
        self.sources.push(Source {
            definition,
            request: request.ok(),
            purpose: Purpose::Sample,
        });
    }

    pub fn largest_sample(&self) -> usize {
        let stack = |source: &Source| match source.request.as_ref()?.contents {
            Contents::Stack { bytes, .. } => Some(bytes as usize + SAMPLE_BYTES as usize),
            _ => None,
        };
        self.sources.iter().filter_map(stack).max().unwrap_or(0)
    }

    /// The counters that the processor counts, which a thread could read for itself.
    pub fn readable_counters(&self) -> impl Iterator<Item = (SamplerId, &Event)> {
        let counters = self
            .sources
            .iter()
            .filter(|source| source.definition.role == Role::Counter);
        counters
            .filter_map(|it| Some((it.definition.id, &it.request.as_ref()?.event)))
            .filter(|it| !it.1.is_occurrence())
    }
}
