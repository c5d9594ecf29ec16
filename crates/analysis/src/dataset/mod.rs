//! The input of every analysis: one or more recordings, one catalog of their names, and the user's
//! filter.

pub mod catalog;
pub mod filter;
pub mod live;
pub mod ownership;
pub mod patterns;
pub mod recording;
pub mod stacks;
pub mod stops;
pub mod thread_name;
pub mod times;
pub mod trust;

use std::collections::BTreeSet;

use taillight_recording::{
    Calls, Definitions, EventSource, Histogram, NameKind, StackId, TimeRange, Warning,
};

use self::catalog::{Catalog, Symbol};
use self::filter::{Filter, NoMatch};
use self::patterns::{Patterns, near};
use self::recording::Recording;
use self::trust::Trust;

const FLIGHT_CAVEAT: &str = "this is a flight recording. The figures of the requests and histogram views are of the whole run, unless filtered. All others are of the saved windows alone";

/// Recordings that are analysed together, and the part of them to look at.
pub struct Dataset {
    pub recordings: Vec<Recording>,
    pub catalog: Catalog,
    pub filter: Filter,
    /// If the filter has a name, whether each symbol matches it.
    named: Option<Vec<bool>>,
    /// The same for its label.
    labelled: Option<Vec<bool>>,
}

/// The flight recorder's histogram of one name, over the whole run.
pub struct RunHistogram<'a> {
    pub symbol: Symbol,
    pub histogram: &'a Histogram,
}

impl Dataset {
    /// Each source comes with what to call it in messages. Fails if the filter matches nothing.
    pub fn new(sources: Vec<(String, EventSource)>, filter: Filter) -> Result<Self, NoMatch> {
        let mut catalog = Catalog::default();
        let mut recordings = Vec::new();
        for (index, (label, source)) in sources.into_iter().enumerate() {
            recordings.push(Recording::new(index, label, source, &filter, &mut catalog));
        }
        let named = filter.name.as_ref().map(|name| catalog.matching(name));
        let labelled = filter.label.as_ref().map(|label| catalog.matching(label));
        let dataset = Self {
            recordings,
            catalog,
            filter,
            named,
            labelled,
        };
        dataset.check_tasks()?;
        dataset.check_time()?;
        dataset.check_event()?;
        dataset.check_name()?;
        dataset.check_label()?;
        Ok(dataset)
    }

    fn definitions(&self) -> impl Iterator<Item = &Definitions> {
        self.recordings.iter().map(Recording::definitions)
    }

    fn check_tasks(&self) -> Result<(), NoMatch> {
        let mut pids = BTreeSet::new();
        let mut ranks = BTreeSet::new();
        for definitions in self.definitions() {
            let recorders = definitions
                .threads
                .values()
                .filter(|thread| thread.is_recorders());
            let recorders: BTreeSet<_> = recorders.map(|thread| thread.process).collect();
            for process in definitions
                .processes
                .values()
                .filter(|process| !recorders.contains(&process.id))
            {
                pids.insert(process.pid);
                ranks.extend(definitions.rank_of(process.id).map(|rank| rank.number));
            }
        }
        if self.filter.pid.is_some_and(|pid| !pids.contains(&pid)) {
            return Err(NoMatch::Pid {
                recorded: Vec::from_iter(pids),
            });
        }
        if self.filter.rank.is_some_and(|rank| !ranks.contains(&rank)) {
            return Err(NoMatch::Rank {
                recorded: Vec::from_iter(ranks),
            });
        }
        if self.filter.thread.is_some()
            && self
                .recordings
                .iter()
                .all(|recording| recording.selected.is_empty())
        {
            let threads = self
                .definitions()
                .flat_map(|definitions| definitions.threads.values());
            let names: BTreeSet<_> = threads
                .filter(|thread| !thread.control)
                .flat_map(|thread| thread.names().map(String::from))
                .collect();
            return Err(NoMatch::Thread {
                recorded: Vec::from_iter(names),
            });
        }
        Ok(())
    }

    fn check_time(&self) -> Result<(), NoMatch> {
        let length_ns = self.length_ns();
        if self.filter.from_ns.is_some_and(|from| from > length_ns) {
            return Err(NoMatch::Time { length_ns });
        }
        Ok(())
    }

    fn check_event(&self) -> Result<(), NoMatch> {
        let Some(name) = &self.filter.event else {
            return Ok(());
        };
        if self
            .recordings
            .iter()
            .any(|recording| recording.sampler().is_some())
        {
            return Ok(());
        }
        let samplers = self
            .definitions()
            .flat_map(|definitions| definitions.samplers.values());
        let samplers: Vec<_> = samplers
            .filter(|sampler| sampler.role.gives_samples())
            .collect();
        let asked_for = samplers
            .iter()
            .find(|sampler| sampler.event.eq_ignore_ascii_case(name));
        if let Some(why) = asked_for.and_then(|sampler| sampler.missing.clone()) {
            return Err(NoMatch::NotMeasured { why });
        }
        let events: BTreeSet<_> = samplers
            .iter()
            .map(|sampler| sampler.event.clone())
            .collect();
        Err(NoMatch::Event {
            recorded: Vec::from_iter(events),
        })
    }

    fn check_label(&self) -> Result<(), NoMatch> {
        if self.filter.label.is_none()
            || self
                .labels()
                .any(|label| self.is_label_selected(Some(label)))
        {
            return Ok(());
        }
        let recorded = self.labels().map(|label| self.catalog.name(label).into());
        Err(NoMatch::Label {
            recorded: recorded.collect(),
        })
    }

    fn labels(&self) -> impl Iterator<Item = Symbol> {
        let symbols = self.catalog.symbols();
        symbols.filter(|&symbol| self.kind(symbol) == NameKind::Label)
    }

    pub fn has_labels(&self) -> bool {
        self.labels().next().is_some()
    }

    /// Whether the filter selects the requests that have `label`.
    pub(crate) fn is_label_selected(&self, label: Option<Symbol>) -> bool {
        let labelled = self.labelled.as_ref();
        labelled.is_none_or(|labelled| label.is_some_and(|label| labelled[label.index()]))
    }

    fn check_name(&self) -> Result<(), NoMatch> {
        if let Some(name) = &self.filter.name
            && !self.catalog.symbols().any(|symbol| self.is_named(symbol))
            && !self.has_unpatched(name)
        {
            return Err(NoMatch::Name {
                near: near(name, self.catalog.names()),
            });
        }
        Ok(())
    }

    /// Whether `glob` matches a function that the recorder left alone. Such a function has no symbol
    /// unless a sample holds it.
    fn has_unpatched(&self, glob: &str) -> bool {
        let pattern = Patterns::new([glob]);
        let files = self
            .definitions()
            .flat_map(|definitions| definitions.patches.values());
        let mut functions = files.flat_map(|file| &file.unpatched);
        functions.any(|function| pattern.matches(&function.name))
    }

    /// The warning for a filter that names a function that the recorder left alone.
    pub(crate) fn unpatched_warning(&self) -> Option<String> {
        let name = self.filter.name.as_ref()?;
        self.has_unpatched(name).then(|| {
            format!("a function that matches {name} could not be patched. `report --view unpatched` says why")
        })
    }

    /// The length of the longest recording. That of a live one is its time range's.
    pub fn length_ns(&self) -> u64 {
        let lengths = self
            .recordings
            .iter()
            .map(|recording| match recording.is_live {
                true => recording.range.length(),
                false => recording.source.time_range().length(),
            });
        lengths.max().unwrap_or(0)
    }

    /// The time that was recorded and that the filter selects, counted from the start of each recording.
    pub fn time_range(&self) -> TimeRange {
        let starts = self.recordings.iter().map(|recording| {
            let recorded_from = recording.definitions().run.recorded_range().from;
            recorded_from
                .max(recording.range.from)
                .saturating_sub(recording.origin)
        });
        let ends = self.recordings.iter().map(|recording| {
            let recorded_to = recording.source.time_range().to;
            recorded_to
                .min(recording.range.to)
                .saturating_sub(recording.origin)
        });
        let from = starts.min().unwrap_or(0);
        TimeRange {
            from,
            to: ends.max().unwrap_or(0).max(from),
        }
    }

    /// Whether there are traced calls, spans or uprobed calls.
    pub fn has_calls(&self) -> bool {
        self.recordings.iter().any(|recording| {
            let mut processes = recording.definitions().processes.values();
            processes.any(|process| process.has_calls)
                || recording.has(NameKind::Span)
                || recording.has(NameKind::Uprobed)
        })
    }

    /// Whether the only calls are those that `record` patched with no flag to say which.
    pub fn has_only_default_patches(&self) -> bool {
        self.recordings.iter().all(|recording| {
            let definitions = recording.definitions();
            let settings = &definitions.run.settings;
            let named = [&settings.keep, &settings.probes, &settings.values];
            let mut processes = definitions.processes.values();
            settings.calls == Calls::Auto
                && named.iter().all(|names| names.is_empty())
                && processes.all(|process| process.has_only_patched_calls || !process.has_calls)
                && !recording.has(NameKind::Span)
                && !recording.has(NameKind::Uprobed)
        })
    }

    pub(crate) fn kind(&self, symbol: Symbol) -> NameKind {
        self.catalog.entry(symbol).kind
    }

    /// Whether the filter's name matches the symbol. Without a name, every symbol matches.
    pub fn is_named(&self, symbol: Symbol) -> bool {
        self.named
            .as_ref()
            .is_none_or(|named| named[symbol.index()])
    }

    /// Whether the filter's name matches any function on `stack`. Without a name, every stack matches.
    pub(crate) fn is_named_on(&self, recording: &Recording, stack: StackId) -> bool {
        let mut symbols = recording.stacks.symbols(stack);
        symbols.any(|symbol| self.is_named(symbol))
    }

    /// A flight recording's histograms of the names that match. `None` for another recording, and if
    /// the filter selects less than the whole run, because a histogram cannot be narrowed.
    pub fn run_histograms<'a>(&self, recording: &'a Recording) -> Option<Vec<RunHistogram<'a>>> {
        let Filter {
            label,
            pid,
            thread,
            from_ns,
            to_ns,
            ..
        } = &self.filter;
        let is_narrowed = label.is_some()
            || pid.is_some()
            || thread.is_some()
            || from_ns.is_some()
            || to_ns.is_some();
        let is_of_other_rank = self.filter.rank.is_some()
            && self.filter.rank
                != recording
                    .definitions()
                    .run
                    .rank
                    .as_ref()
                    .map(|rank| rank.number);
        if recording.snapshots.is_none() || is_narrowed || is_of_other_rank {
            return None;
        }
        let all = recording.definitions().histograms.values();
        let all = all.map(|histogram| RunHistogram {
            symbol: recording.symbols.get(histogram.name),
            histogram,
        });
        Some(all.filter(|entry| self.is_named(entry.symbol)).collect())
    }

    /// The trust in a result whose passes met `lost_events`. Call this after the passes, because
    /// damage to a file shows only when it is read.
    pub fn trust(&self, lost_events: u64) -> Trust {
        let mut trust = Trust {
            complete: lost_events == 0,
            lost_events,
            ..Trust::default()
        };
        if lost_events > 0 {
            let is_imported = self
                .definitions()
                .any(|definitions| definitions.run.imported_from.is_some());
            let remedy = if is_imported {
                ""
            } else {
                ". `record --lossless` waits instead"
            };
            trust.warnings.push(format!(
                "{lost_events} events were dropped because a ring was full, and no call is timed across a gap{remedy}"
            ));
        }
        for recording in &self.recordings {
            let mut warnings = recording.source.warnings();
            if recording.snapshots.is_some() {
                warnings.push(Warning {
                    text: FLIGHT_CAVEAT.into(),
                    incomplete: false,
                });
            }
            for warning in warnings {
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
}
