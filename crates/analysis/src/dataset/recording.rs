//! The recordings under study, the part of them that the user asked for, and the passes over it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rustc_hash::FxHashSet;
use serde::Serialize;
use taillight_recording::{
    EventSource, Histogram, Layer, NameKind, Process, ProcessId, Role, Sampler, Thread, ThreadId,
    TimeRange, Tracks, Warning,
};

use crate::dataset::catalog::{Catalog, Symbol, SymbolMap, near};
use crate::dataset::patterns::Patterns;
use crate::dataset::stacks::StackMap;
use crate::passes::muting::Coverage;
use crate::passes::pairing::{Observer, Pairing, ThreadOverhead};

const FLIGHT: &str = "this is a flight recording. The figures of the requests and histogram views are of the whole run, unless filtered. All others are of the saved windows alone";

/// Times count from the start of each recording.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A glob for functions.
    pub name: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// A glob for the thread's name, or its id.
    pub thread: Option<String>,
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// The event whose samples to use, in place of the first that was sampled.
    pub event: Option<String>,
}

/// The filter leaves nothing.
#[derive(Debug, PartialEq, Eq)]
pub enum NoMatch {
    Name { near: Vec<String> },
    Pid { recorded: Vec<u32> },
    Rank { recorded: Vec<u32> },
    Thread { recorded: Vec<String> },
    Time { length_ns: u64 },
    Event { recorded: Vec<String> },
    NotMeasured { why: String },
}

/// How far to trust a result.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trust {
    /// Whether nothing that should have been recorded is missing.
    pub complete: bool,
    pub lost_events: u64,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub sampling: Option<Sampling>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Sampling {
    pub event: Option<String>,
    pub samples: u64,
    /// The share of stacks that reach their thread's first function.
    pub complete_stacks: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ThreadName {
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    pub rank: Option<u32>,
}

impl std::fmt::Display for ThreadName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self {
            pid,
            tid,
            thread,
            rank,
        } = self;
        let rank = rank
            .map(|rank| format!("rank {rank}, "))
            .unwrap_or_default();
        if pid == tid {
            write!(out, "{thread} ({rank}pid {pid})")
        } else {
            write!(out, "{thread} ({rank}pid {pid}, tid {tid})")
        }
    }
}

/// One recording.
pub struct Recording {
    pub label: String,
    pub source: EventSource,
    pub(crate) symbols: SymbolMap,
    pub(crate) stacks: StackMap,
    event: Option<String>,
    /// When it began.
    pub origin: u64,
    pub(crate) window: TimeRange,
    /// In a flight recording, the windows that hold every thread's events, in order.
    pub(crate) saved: Option<Vec<TimeRange>>,
    kinds: FxHashSet<NameKind>,
    /// The program's threads that the filter leaves, and each process's control track.
    pub(crate) selected: BTreeMap<ProcessId, (Vec<ThreadId>, Option<ThreadId>)>,
}

pub struct Dataset {
    pub recordings: Vec<Recording>,
    pub catalog: Catalog,
    pub filter: Filter,
    /// Whether each symbol matches the filter's name.
    named: Option<Vec<bool>>,
}

/// Where a pass is.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub coverage: &'a Coverage,
    pub first_of_process: bool,
    /// The thread's, in the pass.
    pub number: usize,
    pub layer: Layer,
}

/// What a pass learned of one thread.
pub(crate) struct Visited<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub facts: ThreadOverhead,
}

/// What a pass learned besides what its observer did.
#[derive(Default)]
pub(crate) struct Pass<'a> {
    pub threads: Vec<Visited<'a>>,
    pub windows: u64,
    pub patching_ns: u64,
}

impl Pass<'_> {
    /// Whether it is known, for every call, when its thread had a CPU.
    pub fn knows_cpu_time(&self) -> bool {
        self.threads.iter().all(|it| !it.facts.cpu_unknown)
    }
}

impl Recording {
    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.source.definitions.processes.get(&id)
    }

    pub fn thread_name(&self, thread: &Thread) -> ThreadName {
        ThreadName {
            pid: self.process(thread.process).map_or(0, |it| it.pid),
            tid: thread.tid,
            thread: thread.name.clone(),
            rank: self
                .source
                .definitions
                .rank_of(thread.process)
                .map(|it| it.number),
        }
    }

    /// The threads that the filter leaves and that have such a track.
    pub(crate) fn threads_with(&self, tracks: Tracks) -> impl Iterator<Item = &Thread> {
        let ids = self
            .selected
            .values()
            .flat_map(|it| &it.0)
            .filter(move |&&id| self.source.has(id, tracks));
        ids.map(|id| &self.source.definitions.threads[id])
    }

    /// The thread's rank, if that was on another clock than the recording's.
    pub(crate) fn own_clock(&self, thread: ThreadId) -> Option<u32> {
        let definitions = &self.source.definitions;
        definitions
            .rank_of(definitions.threads[&thread].process)
            .filter(|rank| rank.shifted)
            .map(|rank| rank.number)
    }

    pub(crate) fn has(&self, kind: NameKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// The parts of the window in which no thread's events were left out on purpose.
    pub(crate) fn whole_windows(&self) -> Vec<TimeRange> {
        let inside = |it: &TimeRange| TimeRange {
            from: self.window.clamp(it.from),
            to: self.window.clamp(it.to),
        };
        self.saved
            .as_deref()
            .unwrap_or(&[TimeRange::ALL])
            .iter()
            .filter(|it| it.touches(self.window))
            .map(inside)
            .collect()
    }

    /// The named ones of a flight recording, unless the filter asks for less than the whole run.
    pub(crate) fn histograms(&self, dataset: &Dataset) -> Option<Vec<(Symbol, &Histogram)>> {
        let Filter {
            pid,
            thread,
            from_ns,
            to_ns,
            ..
        } = &dataset.filter;
        let all = self
            .source
            .definitions
            .histograms
            .values()
            .map(|it| (self.symbols.get(it.name), it));
        (self.saved.is_some() && pid.is_none() && thread.is_none() && from_ns.or(*to_ns).is_none())
            .then(|| all.filter(|it| dataset.is_named(it.0)).collect())
    }

    fn samplers(&self) -> impl Iterator<Item = &Sampler> {
        self.source
            .definitions
            .samplers
            .values()
            .filter(|it| it.missing.is_none() && it.role.gives_samples())
    }

    /// The sampler that views of samples use. Of those for one event, it has the best stacks.
    pub(crate) fn sampler(&self) -> Option<&Sampler> {
        match &self.event {
            Some(name) => self
                .samplers()
                .filter(|it| it.event.eq_ignore_ascii_case(name))
                .min_by_key(|it| it.role == Role::Counter),
            None => self.samplers().find(|it| it.role == Role::Profile),
        }
    }

    /// The sampler that has every page fault.
    pub(crate) fn fault_counter(&self) -> Option<&Sampler> {
        self.samplers()
            .find(|it| it.role == Role::Counter && it.event == "page-faults")
    }

    /// A clock that does not tick in the kernel.
    pub(crate) fn user_clock(&self) -> Option<&Sampler> {
        self.samplers()
            .find(|it| it.is_clock && !it.sees_kernel && it.role != Role::Counter)
    }

    fn select(&mut self, filter: &Filter) {
        let names = Patterns::new(&filter.thread);
        let mut selected = std::mem::take(&mut self.selected);
        for thread in self
            .source
            .definitions
            .threads
            .values()
            .filter(|it| filter.pid.is_none_or(|pid| pid == self.thread_name(it).pid))
            .filter(|it| filter.rank.is_none() || filter.rank == self.thread_name(it).rank)
        {
            let wanted =
                |typed: &String| names.matches(&thread.name) || *typed == thread.tid.to_string();
            if thread.control && thread.tid == 0 {
                selected.entry(thread.process).or_default().1 = Some(thread.id);
            } else if filter.thread.as_ref().map_or(!thread.control, wanted) {
                selected
                    .entry(thread.process)
                    .or_default()
                    .0
                    .push(thread.id);
            }
        }
        selected.retain(|_, (threads, _)| !threads.is_empty());
        self.selected = selected;
    }

    /// `depths` has a zero for each symbol.
    pub(crate) fn pair(
        &self,
        observer: &mut impl Observer,
        depths: &mut [u32],
        thread: ThreadId,
        layer: Layer,
        window: TimeRange,
    ) -> ThreadOverhead {
        let mut pairing = Pairing::new(observer, &self.symbols, depths, window, layer);
        self.source.read(
            &[thread],
            Tracks::Both,
            window,
            #[inline(always)]
            |_, time, event| pairing.event(time, event),
        );
        pairing.finish()
    }

    fn coverage(&self, process: ProcessId, track: Option<ThreadId>) -> Coverage {
        let mut coverage = Coverage::default();
        self.source.read(
            track.as_slice(),
            Tracks::Calls,
            TimeRange {
                from: 0,
                ..self.window
            },
            |_, time, event| {
                coverage.event(time, event, &self.symbols, self.window);
                ControlFlow::Continue(())
            },
        );
        coverage.advance(
            self.process(process)
                .and_then(|it| it.ended_ns)
                .unwrap_or_else(|| self.source.time_range().to),
            self.window,
        );
        coverage
    }
}

impl Dataset {
    /// Each recording comes with what to call it in messages.
    pub fn new(recordings: Vec<(String, EventSource)>, filter: Filter) -> Result<Self, NoMatch> {
        let mut catalog = Catalog::default();
        let recording = |(label, source): (String, EventSource)| {
            let origin = source.time_range().from;
            let after_origin = |ns: u64| origin.saturating_add(ns);
            let window = TimeRange {
                from: filter.from_ns.map_or(0, after_origin),
                to: filter
                    .to_ns
                    .map_or(u64::MAX, after_origin)
                    .min(source.definitions.run.recorded_range().to),
            };
            let symbols = catalog.add(&source.definitions);
            let stacks = StackMap::new(&source.definitions, &symbols, &mut catalog);
            let saved = source.definitions.run.settings.flight_bytes.map(|_| {
                TimeRange::join(source.definitions.snapshots.iter().map(|it| TimeRange {
                    from: it.from_ns,
                    to: it.to_ns,
                }))
            });
            let kinds = source
                .definitions
                .functions
                .values()
                .map(|function| function.kind)
                .collect();
            let mut recording = Recording {
                label,
                source,
                saved,
                kinds,
                symbols,
                stacks,
                event: filter.event.clone(),
                origin,
                window,
                selected: BTreeMap::new(),
            };
            recording.select(&filter);
            recording
        };
        let recordings = recordings.into_iter().map(recording).collect();
        let named = filter.name.as_ref().map(|name| catalog.matching(name));
        let dataset = Self {
            recordings,
            catalog,
            filter,
            named,
        };
        dataset.mismatch().map_or(Ok(dataset), Err)
    }

    fn mismatch(&self) -> Option<NoMatch> {
        let definitions = || {
            self.recordings
                .iter()
                .map(|recording| &recording.source.definitions)
        };
        let length_ns = self.length_ns();
        let pids: Vec<u32> = definitions()
            .flat_map(|it| it.processes.values())
            .map(|process| process.pid)
            .collect();
        let ranks = || {
            definitions().flat_map(|it| {
                it.processes
                    .keys()
                    .filter_map(|&id| Some(it.rank_of(id)?.number))
            })
        };
        if self.filter.pid.is_some_and(|pid| !pids.contains(&pid)) {
            Some(NoMatch::Pid {
                recorded: distinct(pids),
            })
        } else if self
            .filter
            .rank
            .is_some_and(|rank| !ranks().any(|it| it == rank))
        {
            Some(NoMatch::Rank {
                recorded: distinct(ranks().collect()),
            })
        } else if self.filter.thread.is_some()
            && self
                .recordings
                .iter()
                .all(|recording| recording.selected.is_empty())
        {
            let threads = definitions()
                .flat_map(|it| it.threads.values())
                .filter(|thread| !thread.control);
            Some(NoMatch::Thread {
                recorded: distinct(threads.map(|thread| thread.name.clone()).collect()),
            })
        } else if self.filter.from_ns.is_some_and(|from| from > length_ns) {
            Some(NoMatch::Time { length_ns })
        } else if let Some(name) = self
            .filter
            .event
            .as_ref()
            .filter(|_| self.recordings.iter().all(|it| it.sampler().is_none()))
        {
            let samplers = || {
                definitions()
                    .flat_map(|it| it.samplers.values())
                    .filter(|it| it.role.gives_samples())
            };
            Some(
                match samplers()
                    .find(|it| it.event.eq_ignore_ascii_case(name))
                    .and_then(|it| it.missing.clone())
                {
                    Some(why) => NoMatch::NotMeasured { why },
                    None => NoMatch::Event {
                        recorded: distinct(samplers().map(|it| it.event.clone()).collect()),
                    },
                },
            )
        } else {
            let name = self.filter.name.as_ref().filter(|_| {
                self.named
                    .as_ref()
                    .is_some_and(|named| !named.contains(&true))
            })?;
            Some(NoMatch::Name {
                near: near(name, self.catalog.names()),
            })
        }
    }

    /// The length of the longest recording.
    pub fn length_ns(&self) -> u64 {
        self.recordings
            .iter()
            .map(|recording| recording.source.time_range().to - recording.origin)
            .max()
            .unwrap_or(0)
    }

    /// The time that is under study, counted from the start of each recording.
    pub(crate) fn span(&self) -> TimeRange {
        let runs = || {
            self.recordings
                .iter()
                .map(|recording| (recording, recording.source.definitions.run.recorded_range()))
        };
        let from = runs()
            .map(|(recording, run)| {
                run.from
                    .max(recording.window.from)
                    .saturating_sub(recording.origin)
            })
            .min()
            .unwrap_or(0);
        let to = runs()
            .map(|(recording, _)| {
                recording
                    .source
                    .time_range()
                    .to
                    .min(recording.window.to)
                    .saturating_sub(recording.origin)
            })
            .max();
        TimeRange {
            from,
            to: to.unwrap_or(0).max(from),
        }
    }

    /// Whether there are traced calls, spans or probed calls.
    pub fn has_calls(&self) -> bool {
        let has_calls = |recording: &Recording| {
            recording
                .source
                .definitions
                .processes
                .values()
                .any(|it| it.has_calls)
        };
        self.recordings.iter().any(|recording| {
            has_calls(recording)
                || recording.has(NameKind::Span)
                || recording.has(NameKind::Uprobed)
        })
    }

    pub(crate) fn kind(&self, symbol: Symbol) -> NameKind {
        self.catalog.entry(symbol).kind
    }

    /// The functions that were muted at some time.
    pub(crate) fn muted(&self) -> FxHashSet<Symbol> {
        let processes = self
            .recordings
            .iter()
            .flat_map(|recording| recording.selected.iter().map(move |it| (recording, it)));
        processes
            .flat_map(|(recording, (&id, it))| {
                recording
                    .coverage(id, it.1)
                    .muted_symbols()
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    /// Whether the filter's name, if it has one, matches the symbol.
    pub(crate) fn is_named(&self, symbol: Symbol) -> bool {
        self.named
            .as_ref()
            .is_none_or(|named| named[symbol.index()])
    }

    /// Shows the observer every selected call, thread by thread. `arrive` precedes each thread.
    pub(crate) fn pair<O: Observer>(
        &self,
        observer: &mut O,
        mut arrive: impl FnMut(&mut O, Place),
    ) -> Pass<'_> {
        let mut pass = Pass::default();
        let mut depths = vec![0; self.catalog.len()];
        for recording in &self.recordings {
            for (&process, (threads, control)) in &recording.selected {
                let coverage = recording.coverage(process, *control);
                pass.windows += coverage.windows;
                pass.patching_ns = pass.patching_ns.saturating_add(coverage.patching_ns);
                let before = pass.threads.len();
                for &id in threads {
                    let (thread, number) = (
                        &recording.source.definitions.threads[&id],
                        pass.threads.len(),
                    );
                    let has_hooks = recording.source.has(id, Tracks::Calls);
                    let layers = [
                        (Layer::Call, has_hooks),
                        (Layer::Span, has_hooks && recording.has(NameKind::Span)),
                        (Layer::Uprobe, recording.has(NameKind::Uprobed)),
                    ];
                    for (layer, _) in layers.into_iter().filter(|it| it.1) {
                        let first_of_process = pass.threads.len() == before;
                        arrive(
                            observer,
                            Place {
                                recording,
                                thread,
                                coverage: &coverage,
                                first_of_process,
                                number,
                                layer,
                            },
                        );
                        let facts =
                            recording.pair(observer, &mut depths, id, layer, recording.window);
                        match pass.threads.get_mut(number) {
                            Some(visited) => visited.facts.cpu_unknown |= facts.cpu_unknown,
                            None => pass.threads.push(Visited {
                                recording,
                                thread,
                                facts,
                            }),
                        }
                    }
                }
            }
        }
        pass
    }

    /// Call this after reading, when damage has come to light.
    pub fn trust(&self, lost_events: u64) -> Trust {
        let mut trust = Trust {
            complete: lost_events == 0,
            lost_events,
            ..Trust::default()
        };
        if lost_events > 0 {
            let is_own = self
                .recordings
                .iter()
                .all(|it| it.source.definitions.run.imported_from.is_none());
            let remedy = if is_own {
                ". `record --lossless` waits instead"
            } else {
                ""
            };
            trust.warnings.push(format!(
                "{lost_events} events were dropped because a ring was full, and no call is timed across a gap{remedy}"
            ));
        }
        for recording in &self.recordings {
            let flight = recording.saved.as_ref().map(|_| Warning {
                text: FLIGHT.into(),
                incomplete: false,
            });
            for warning in recording.source.warnings().into_iter().chain(flight) {
                trust.complete &= !warning.incomplete;
                trust.warnings.push(if self.recordings.len() > 1 {
                    format!("{}: {}", recording.label, warning.text)
                } else {
                    warning.text
                });
            }
        }
        trust
    }

    pub(crate) fn trust_after(&self, pass: &Pass) -> Trust {
        let mut trust = self.trust(
            pass.threads
                .iter()
                .fold(0, |sum, it| it.facts.lost_events.saturating_add(sum)),
        );
        if !self.has_calls() {
            trust.warnings.push(crate::NO_CALLS.into());
        }
        trust
    }
}

fn distinct<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values
}
