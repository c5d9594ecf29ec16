//! One recording, prepared for analysis: its events, its ids as symbols, and the threads and the time
//! range that the filter selects.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{
    Definitions, Delay, Event, EventSource, Layer, NameKind, Process, ProcessId, Role, Sampler,
    State, Thread, ThreadId, TimeRange, Tracks, Waker,
};

use super::catalog::{Catalog, Symbol, SymbolMap};
use super::filter::Filter;
use super::patterns::Patterns;
use super::stacks::StackMap;
use super::stops::{self, Stops};
use super::thread_name::ThreadName;
use super::times::{NamedTimes, Times};

const INTERRUPT: &str = "a timer or another interrupt";

/// One of a [`Dataset`](super::Dataset)'s recordings.
pub struct Recording {
    /// Its position among the dataset's recordings.
    pub index: usize,
    /// What messages call it.
    pub label: String,
    pub source: EventSource,
    pub symbols: SymbolMap,
    pub stacks: StackMap,
    /// When the run began. Times that users type or read count from here.
    pub origin: u64,
    /// The time range that the filter selects, on the recording's clock.
    pub range: TimeRange,
    /// In a flight recording, the time ranges that hold every thread's events, in order.
    pub snapshots: Option<Vec<TimeRange>>,
    /// The processes that have a thread that the filter selects.
    pub selected: BTreeMap<ProcessId, SelectedProcess>,
    /// The selected threads that had the filter's name for only a part of their time.
    renamed: FxHashMap<ThreadId, NamedTimes>,
    /// Whether the filter leaves out some of the recorded time.
    pub(crate) is_cut_in_time: bool,
    /// Whether the filter chooses among a process's threads.
    pub(crate) is_cut_by_thread: bool,
    /// Whether `range` is one interval of a recording that is still being made. Work then belongs to the
    /// interval in which it ends, so each piece is timed once, and whole.
    pub(crate) is_live: bool,
    /// The filter's choice of sampled event.
    event: Option<String>,
    kinds: FxHashSet<NameKind>,
    wakers: FxHashMap<Waker, Symbol>,
}

/// What the filter selects of one process.
#[derive(Default)]
pub struct SelectedProcess {
    pub threads: Vec<ThreadId>,
    /// The track that holds what Taillight did to the process.
    pub control: Option<ThreadId>,
    /// The track that holds the times at which the recorder stopped the process's threads.
    pub stop_track: Option<ThreadId>,
    /// Read on first use.
    stops: OnceLock<Vec<TimeRange>>,
}

impl Recording {
    /// Adds the recording's names to `catalog`.
    pub(super) fn new(
        index: usize,
        label: String,
        source: EventSource,
        filter: &Filter,
        catalog: &mut Catalog,
    ) -> Self {
        let symbols = catalog.add(&source.definitions);
        let stacks = StackMap::new(&source.definitions, &symbols, catalog);
        Self::with_names(index, label, source, filter, catalog, symbols, stacks)
    }

    /// As [`Self::new`], for a recording whose names are in `catalog` already.
    pub(super) fn with_names(
        index: usize,
        label: String,
        source: EventSource,
        filter: &Filter,
        catalog: &mut Catalog,
        symbols: SymbolMap,
        stacks: StackMap,
    ) -> Self {
        let definitions = &source.definitions;
        let origin = source.time_range().from;
        let after_origin = |ns: u64| origin.saturating_add(ns);
        let range = TimeRange {
            from: filter.from_ns.map_or(0, after_origin),
            to: filter
                .to_ns
                .map_or(u64::MAX, after_origin)
                .min(definitions.run.recorded_range().to),
        };
        let is_flight = definitions.run.settings.flight_bytes.is_some();
        let snapshots = definitions.snapshots.iter().map(|snapshot| TimeRange {
            from: snapshot.from_ns,
            to: snapshot.to_ns,
        });
        let selection = select(definitions, filter, range);
        Self {
            index,
            label,
            stacks,
            symbols,
            origin,
            range,
            snapshots: is_flight.then(|| TimeRange::join(snapshots)),
            selected: selection.processes,
            renamed: selection.renamed,
            is_cut_in_time: filter.from_ns.is_some() || filter.to_ns.is_some(),
            is_cut_by_thread: filter.thread.is_some(),
            is_live: false,
            event: filter.event.clone(),
            kinds: definitions
                .functions
                .values()
                .map(|function| function.kind)
                .collect(),
            wakers: name_wakers(definitions, catalog),
            source,
        }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.source.definitions
    }

    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.definitions().processes.get(&id)
    }

    /// When the process ended, or else when the recording did.
    pub(crate) fn end_of(&self, process: ProcessId) -> u64 {
        let ended_ns = self.process(process).and_then(|process| process.ended_ns);
        ended_ns.unwrap_or_else(|| self.source.time_range().to)
    }

    /// When the thread ended, if the scheduler's events show that it did.
    pub(crate) fn end_of_thread(&self, thread: ThreadId) -> Option<u64> {
        let mut ended = None;
        let last = TimeRange {
            from: u64::MAX,
            to: u64::MAX,
        };
        self.source
            .read(&[thread], Tracks::Samples, last, |_, time, event| {
                if event == Event::State(State::Gone) {
                    ended = Some(time);
                }
                ControlFlow::Continue(())
            });
        ended
    }

    /// Whether threads may have been at work before the recording began.
    pub(crate) fn joined_late(&self) -> bool {
        let settings = &self.definitions().run.settings;
        !settings.pids.is_empty() || settings.delay_ns > 0 || self.is_live
    }

    /// The selected time range, and for a live recording all that it holds from before. Work that is
    /// timed whole lies in this.
    pub(crate) fn range_with_lookback(&self) -> TimeRange {
        TimeRange {
            from: if self.is_live { 0 } else { self.range.from },
            to: self.range.to,
        }
    }

    /// What the filter selects of a thread's time: [`Self::range`], less the times at which the thread had
    /// another name than the filter's.
    pub fn times(&self, thread: ThreadId) -> Times<'_> {
        match self.renamed.get(&thread) {
            Some(named) => Times(&named.ranges),
            None => Times(std::slice::from_ref(&self.range)),
        }
    }

    /// Whether the thread had another name than the filter's at `time_ns`.
    pub(crate) fn had_other_name(&self, thread: ThreadId, time_ns: u64) -> bool {
        self.renamed.contains_key(&thread) && !self.times(thread).contains(time_ns)
    }

    /// When the recorder held the process. One that the filter leaves out has no stops.
    pub(crate) fn stops(&self, process: ProcessId) -> Stops<'_> {
        let Some(selected) = self.selected.get(&process) else {
            return Stops::default();
        };
        let read = || stops::read(&self.source, selected.stop_track.or(selected.control));
        Stops::new(selected.stops.get_or_init(read))
    }

    /// The time in which a new process waited for the recorder, before its first call.
    pub(crate) fn start_up(&self, process: ProcessId) -> Option<TimeRange> {
        let control = self.selected.get(&process)?.control?;
        let mut found = None;
        let mut first_ns = None;
        self.source.read(
            &[control],
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                let from = *first_ns.get_or_insert(time);
                let Event::Delay {
                    reason: Delay::Setup,
                    ns,
                } = event
                else {
                    return ControlFlow::Continue(());
                };
                found = Some(TimeRange {
                    from,
                    to: from.saturating_add(ns),
                });
                ControlFlow::Break(())
            },
        );
        found
    }

    /// `id` must be a thread that has events, or one of [`Self::selected`].
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.definitions().threads[&id]
    }

    /// With the thread's last name, or the last that the filter selects.
    pub fn thread_name(&self, thread: &Thread) -> ThreadName {
        let mut name = thread_name(self.definitions(), thread);
        if let Some(named) = self.renamed.get(&thread.id) {
            name.thread.clone_from(&named.name);
        }
        name
    }

    /// The same, with the name that the thread had at `time_ns`.
    pub fn thread_name_at(&self, thread: ThreadId, time_ns: u64) -> ThreadName {
        let thread = self.thread(thread);
        ThreadName {
            thread: thread.name_at(time_ns).into(),
            ..self.thread_name(thread)
        }
    }

    /// The symbol whose name says who or what `waker` is.
    pub fn waker(&self, waker: Waker) -> Symbol {
        match waker {
            Waker::Text(text) => self.symbols.get(text),
            _ => self.wakers.get(&waker).copied().unwrap_or(Symbol::UNKNOWN),
        }
    }

    /// The selected threads that have events on `tracks`.
    pub(crate) fn threads_with(&self, tracks: Tracks) -> impl Iterator<Item = &Thread> {
        let ids = self.selected.values().flat_map(|process| &process.threads);
        ids.filter(move |&&id| self.source.has(id, tracks))
            .map(|&id| self.thread(id))
    }

    /// The thread's rank, if that rank was on another clock than the recording's.
    pub(crate) fn own_clock(&self, thread: ThreadId) -> Option<u32> {
        let rank = self.definitions().rank_of(self.thread(thread).process)?;
        rank.shifted.then_some(rank.number)
    }

    /// Whether the recording has any name of this kind.
    pub(crate) fn has(&self, kind: NameKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Whether the thread may have events of `layer`.
    pub(crate) fn has_layer(&self, thread: ThreadId, layer: Layer) -> bool {
        match layer {
            Layer::Call => self.source.has(thread, Tracks::Calls),
            Layer::Span => self.source.has(thread, Tracks::Calls) && self.has(NameKind::Span),
            Layer::Uprobe => self.has(NameKind::Uprobed),
        }
    }

    /// The parts of the selected time range that hold every thread's events: the snapshots of a
    /// flight recording, and otherwise all of it.
    pub(crate) fn complete_ranges(&self) -> Vec<TimeRange> {
        let ranges = self.snapshots.as_deref().unwrap_or(&[TimeRange::ALL]);
        ranges
            .iter()
            .filter(|range| range.touches(self.range))
            .map(|range| TimeRange {
                from: self.range.clamp(range.from),
                to: self.range.clamp(range.to),
            })
            .collect()
    }

    /// The samplers that ran and that give samples.
    fn samplers(&self) -> impl Iterator<Item = &Sampler> {
        let all = self.definitions().samplers.values();
        all.filter(|sampler| sampler.missing.is_none() && sampler.role.gives_samples())
    }

    /// The sampler that views of samples use. Among several of the chosen event, one with whole stacks.
    pub(crate) fn sampler(&self) -> Option<&Sampler> {
        match &self.event {
            Some(name) => self
                .samplers()
                .filter(|sampler| sampler.event.eq_ignore_ascii_case(name))
                .min_by_key(|sampler| sampler.role == Role::Counter),
            None => self
                .samplers()
                .find(|sampler| sampler.role == Role::Profile),
        }
    }

    /// The sampler that has every page fault.
    pub(crate) fn fault_counter(&self) -> Option<&Sampler> {
        self.samplers()
            .find(|sampler| sampler.role == Role::Counter && sampler.event == "page-faults")
    }

    /// A sampler of CPU time that does not tick in the kernel.
    pub(crate) fn user_clock(&self) -> Option<&Sampler> {
        self.samplers().find(|sampler| {
            sampler.is_clock && !sampler.sees_kernel && sampler.role != Role::Counter
        })
    }
}

/// Whether the sampler counts CPU cycles, with or without a modifier such as `:u`.
pub(crate) fn counts_cycles(sampler: &Sampler) -> bool {
    sampler.event.starts_with("cycles")
}

fn thread_name(definitions: &Definitions, thread: &Thread) -> ThreadName {
    ThreadName {
        pid: definitions
            .processes
            .get(&thread.process)
            .map_or(0, |process| process.pid),
        tid: thread.tid,
        thread: thread.name.clone(),
        rank: definitions.rank_of(thread.process).map(|rank| rank.number),
    }
}

/// The processes and threads that a filter selects.
struct ThreadSelection {
    processes: BTreeMap<ProcessId, SelectedProcess>,
    /// The selected threads that had the filter's name for only a part of their time.
    renamed: FxHashMap<ThreadId, NamedTimes>,
}

/// Applies the filter's pid, rank and thread. Taillight's own threads are selected only by name.
fn select(definitions: &Definitions, filter: &Filter, range: TimeRange) -> ThreadSelection {
    let names = Patterns::new(&filter.thread);
    let mut selected: BTreeMap<ProcessId, SelectedProcess> = BTreeMap::new();
    let mut renamed: FxHashMap<ThreadId, NamedTimes> = FxHashMap::default();
    for thread in definitions.threads.values() {
        let ThreadName { pid, rank, .. } = thread_name(definitions, thread);
        if thread.is_recorders()
            || filter.pid.is_some_and(|wanted| wanted != pid)
            || (filter.rank.is_some() && filter.rank != rank)
        {
            continue;
        }
        if thread.control && thread.tid == 0 {
            let process = selected.entry(thread.process).or_default();
            if thread.name == Thread::STOPS {
                process.stop_track = Some(thread.id);
            } else {
                process.control = Some(thread.id);
            }
            continue;
        }
        let is_wanted = match &filter.thread {
            Some(typed) if *typed == thread.tid.to_string() => true,
            Some(_) if thread.names().all(|name| names.matches(name)) => true,
            Some(_) => {
                let named = NamedTimes::of(thread, &names, range);
                renamed.extend(named.map(|named| (thread.id, named)));
                renamed.contains_key(&thread.id)
            }
            None => !thread.control,
        };
        if is_wanted {
            selected
                .entry(thread.process)
                .or_default()
                .threads
                .push(thread.id);
        }
    }
    selected.retain(|_, process| !process.threads.is_empty());
    ThreadSelection {
        processes: selected,
        renamed,
    }
}

/// A symbol for each possible waker, if wake-ups were recorded.
fn name_wakers(definitions: &Definitions, catalog: &mut Catalog) -> FxHashMap<Waker, Symbol> {
    let mut wakers = FxHashMap::default();
    if !definitions
        .samplers
        .values()
        .any(|sampler| sampler.role == Role::Wakes)
    {
        return wakers;
    }
    let mut add = |waker, name: String| wakers.insert(waker, catalog.label(NameKind::Waker, name));
    add(Waker::Interrupt, INTERRUPT.into());
    for thread in definitions.threads.values() {
        add(
            Waker::Thread(thread.id),
            thread_name(definitions, thread).to_string(),
        );
    }
    for thread in definitions.outside_threads.values() {
        let name = ThreadName {
            pid: thread.pid,
            tid: thread.tid,
            thread: thread.name.clone(),
            rank: None,
        };
        add(Waker::Thread(thread.id), name.to_string());
    }
    wakers
}
