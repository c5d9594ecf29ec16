//! Makes a process's pending changes of code, in stops that are few and short.

use std::time::Duration;

use rustc_hash::FxHashSet;
use taillight_builder::clock;
use taillight_ptrace::Stopped;

use super::{PatchedProcess, check_filters};
use crate::tracing::stubs::area::PlacedFile;
use crate::tracing::stubs::assembly::AreaFunction;
use crate::tracing::stubs::context::{Context, Pause};
use crate::tracing::stubs::error::PatchError;
use crate::tracing::stubs::rewrite::{Direction, Rewrite, pages_of};
use crate::tracing::stubs::runtime::Runtime;

/// The program catches up for this long between two stops.
const BATCH_GAP: Duration = Duration::from_millis(2);
/// The most pages that one stop rewrites, which keeps it to about a millisecond.
const PAGES_PER_STOP: usize = 48;

/// Some of one area's pending functions.
struct Batch {
    area: usize,
    direction: Direction,
    functions: Vec<usize>,
}

/// A function whose code something else has changed.
pub struct ForeignFunction {
    pub file: PlacedFile,
    pub start: u64,
}

impl PatchedProcess {
    /// Makes the pending changes, in as few stops as keep each short.
    pub fn apply_pending(
        &mut self,
        context: &Context,
        pause: Pause,
    ) -> Result<Vec<ForeignFunction>, PatchError> {
        let mut foreign = Vec::new();
        loop {
            let batches = self.next_batches(pause);
            foreign.extend(self.rewrite(&batches, context, pause)?);
            if batches.is_empty() {
                return Ok(foreign);
            }
            for batch in batches {
                let pending = &mut self.areas[batch.area].pending;
                for index in &batch.functions {
                    pending.remove(index);
                }
            }
            if self.has_pending_functions() {
                std::thread::sleep(BATCH_GAP);
            }
        }
    }

    fn next_batches(&self, pause: Pause) -> Vec<Batch> {
        let mut pages = FxHashSet::default();
        let mut batches = Vec::new();
        for (area, installed) in self.areas.iter().enumerate() {
            for direction in [Direction::Restore, Direction::Patch] {
                let mut functions = Vec::new();
                for (index, function) in installed.area.functions.iter().enumerate() {
                    if pages.len() < PAGES_PER_STOP
                        && installed.pending.get(&index) == Some(&direction)
                    {
                        // A process that waits for its patches is best served by one long stop.
                        if pause == Pause::Unexpected {
                            pages.extend(pages_of(&installed.area.file, function));
                        }
                        functions.push(index);
                    }
                }
                if !functions.is_empty() {
                    batches.push(Batch {
                        area,
                        direction,
                        functions,
                    });
                }
            }
        }
        batches
    }

    /// Stops the process once, unless its code is as wanted already.
    fn rewrite(
        &self,
        batches: &[Batch],
        context: &Context,
        pause: Pause,
    ) -> Result<Vec<ForeignFunction>, PatchError> {
        let functions_of = |batch: &Batch| -> Vec<&AreaFunction> {
            let all = &self.areas[batch.area].area.functions;
            batch.functions.iter().map(|&index| &all[index]).collect()
        };
        let functions = Vec::from_iter(batches.iter().map(functions_of));
        let mut rewrites =
            Vec::from_iter(batches.iter().zip(&functions).map(|(batch, functions)| {
                Rewrite::new(
                    &self.areas[batch.area].area.file,
                    functions,
                    batch.direction,
                )
            }));
        rewrites.retain(|rewrite| rewrite.is_due(&self.memory));
        self.memory.check_alive()?;
        if rewrites.is_empty() && !self.has_unconnected_probes() {
            return Ok(Vec::new());
        }
        check_filters(self.memory.tid)?;
        if pause == Pause::Unexpected {
            for rewrite in &rewrites {
                // Unlike a library, the program cannot be unloaded while its pages are copied.
                if self.is_program(&rewrite.file().planned.file) {
                    rewrite.copy_pages(&self.memory)?;
                }
            }
        }

        if pause == Pause::Unexpected && clock::now_ns() >= self.late_from_ns {
            for function in rewrites.iter().flat_map(Rewrite::functions_to_patch) {
                function.function.mark_late();
            }
        }

        let patches = batches
            .iter()
            .any(|batch| batch.direction == Direction::Patch);
        let work = |stopped: &mut Stopped| {
            self.memory.check_alive()?;
            if patches && stopped.threads().any(|thread| thread.thread_pointer == 0) {
                return Err(PatchError::UnknownThreads);
            }
            let probe = self.runtime.and_then(Runtime::injected_probe);
            for word in self.unconnected_probe_words() {
                self.memory.write_words(word.address, probe.as_slice())?;
            }
            let mut foreign = Vec::new();
            for rewrite in &rewrites {
                let functions = rewrite.apply(&self.memory, stopped)?;
                foreign.extend(
                    functions
                        .iter()
                        .filter(|it| !it.function.is_system_call())
                        .map(|function| ForeignFunction {
                            file: rewrite.file().clone(),
                            start: function.function.plan().start,
                        }),
                );
            }
            Ok(foreign)
        };
        context.record_stop(self.pid, context.stopper.stop_all(self.pid, work), pause)?
    }
}
