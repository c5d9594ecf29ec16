//! Makes a dataset of each interval of a recording that is still being made.
//!
//! Naming every frame again each second would cost more and more as the recording grows. So the
//! catalog and the named frames are kept from one dataset to the next, and only what has changed is named.

use std::mem::take;

use taillight_recording::{Definition, Definitions, EventSource, FrameId, FrameName, TimeRange};

use super::Dataset;
use super::catalog::{Catalog, Symbol, SymbolMap};
use super::filter::Filter;
use super::recording::Recording;
use super::stacks::StackMap;

/// The definitions so far, and the symbols that they have been given.
#[derive(Default)]
pub struct LiveDefinitions {
    definitions: Definitions,
    catalog: Catalog,
    symbols: SymbolMap,
    stacks: StackMap,
    /// The frames that have been defined or named since the last dataset.
    changed_frames: Vec<FrameId>,
    have_functions_changed: bool,
}

impl LiveDefinitions {
    pub fn add(&mut self, mut definition: Definition) {
        match &mut definition {
            Definition::Frame(frame) => self.changed_frames.push(frame.id),
            Definition::FrameName(name) => self.changed_frames.push(name.frame),
            Definition::Function(_) | Definition::Source(_) => self.have_functions_changed = true,
            // These datasets have every event, even if a flight recorder runs too.
            Definition::Run(run) => run.settings.flight_bytes = None,
            _ => {}
        }
        self.definitions.add(definition);
    }

    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    /// Gives `analyse` a dataset of the events of `source` in `range`, which is on the recording's clock.
    pub fn with_dataset<T>(
        &mut self,
        mut source: EventSource,
        range: TimeRange,
        analyse: impl FnOnce(&Dataset) -> T,
    ) -> T {
        self.name_what_changed();
        let origin = self.definitions.run.began_ns;
        let filter = Filter {
            from_ns: Some(range.from.saturating_sub(origin)),
            to_ns: Some(range.to.saturating_sub(origin)),
            ..Filter::default()
        };
        source.definitions = take(&mut self.definitions);
        let mut recording = Recording::with_names(
            0,
            "the live recording".into(),
            source,
            &filter,
            &mut self.catalog,
            take(&mut self.symbols),
            take(&mut self.stacks),
        );
        recording.is_live = true;
        let mut dataset = Dataset {
            recordings: vec![recording],
            catalog: take(&mut self.catalog),
            filter,
            named: None,
            labelled: None,
        };

        let result = analyse(&dataset);

        let recording = dataset.recordings.remove(0);
        self.catalog = dataset.catalog;
        self.definitions = recording.source.definitions;
        self.symbols = recording.symbols;
        self.stacks = recording.stacks;
        self.stacks.release_stacks();
        result
    }

    fn name_what_changed(&mut self) {
        let definitions = &self.definitions;
        if take(&mut self.have_functions_changed) {
            let symbols = self.catalog.add(definitions);
            // A function gets another symbol when its source line arrives, or its copy that is not inlined.
            let has_moved = |id| {
                let before = self.symbols.get(id);
                before != Symbol::UNKNOWN && before != symbols.get(id)
            };
            let is_stale = |name: &&FrameName| {
                (name.functions.iter()).any(|function| has_moved(function.function))
            };
            if definitions.functions.keys().any(|&id| has_moved(id)) {
                let stale = definitions.frame_names.values().filter(is_stale);
                self.changed_frames.extend(stale.map(|name| name.frame));
            }
            self.symbols = symbols;
        }
        let changed = self.changed_frames.drain(..);
        self.stacks
            .update(definitions, &self.symbols, &mut self.catalog, changed);
    }
}
