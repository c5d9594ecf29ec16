//! Copies the ranks' processes, threads and events into the merged recording.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::id_map::IdMap;
use super::interner::Interner;
use crate::codec::packer::Packer;
use crate::codec::rewriter::TrackRewriter;
use crate::file::writer::Writer;
use crate::model::definitions::{Definition, Definitions};
use crate::model::ids::{ProcessId, ThreadId};
use crate::model::patching::FilePatches;
use crate::model::run::{End, Rank, Run};
use crate::model::tasks::{EarlierName, OutsideThread, Process, Thread};
use crate::model::time_range::TimeRange;
use crate::source::event_source::{EventSource, Tracks};

/// Writes the merged recording to `W`. Many threads may add ranks at once.
pub struct Merger<W> {
    run: Run,
    merged: Mutex<Merged<W>>,
}

/// What has been written so far.
struct Merged<W> {
    writer: Writer<W>,
    interner: Interner,
    /// For each path, the outcome in the rank that patched most of the file.
    patches: BTreeMap<String, FilePatches>,
    next_process: u32,
    next_thread: u32,
    time_range: TimeRange,
}

/// How a rank's times become the merged recording's.
#[derive(Clone, Copy)]
enum TimeShift {
    /// The rank shares the first rank's clock.
    None,
    /// The rank is on another clock, so its start is moved to the merged recording's start.
    ToStart {
        rank_began_ns: u64,
        job_began_ns: u64,
    },
}

impl TimeShift {
    fn apply(self, ns: u64) -> u64 {
        match self {
            Self::None => ns,
            Self::ToStart {
                rank_began_ns,
                job_began_ns,
            } => ns
                .saturating_sub(rank_began_ns)
                .saturating_add(job_began_ns),
        }
    }
}

impl<W: Write> Merged<W> {
    fn define_process(
        &mut self,
        rank: &Definitions,
        old_id: ProcessId,
        shift: TimeShift,
    ) -> io::Result<ProcessId> {
        let id = ProcessId(self.next_process);
        self.next_process += 1;
        let old = rank.processes.get(&old_id).cloned().unwrap_or_default();
        let on_its_host = |mpi_rank: &Rank| Rank {
            host: Some(rank.run.host.clone()).filter(|host| !host.is_empty()),
            shifted: matches!(shift, TimeShift::ToStart { .. }),
            ..mpi_rank.clone()
        };
        self.writer.define(&Definition::Process(Process {
            id,
            began_ns: shift.apply(old.began_ns),
            ended_ns: old.ended_ns.map(|ns| shift.apply(ns)),
            rank: rank.rank_of(old_id).map(on_its_host),
            ..old
        }))?;
        Ok(id)
    }

    fn new_thread_id(&mut self, old: ThreadId, ids: &mut IdMap) -> ThreadId {
        let id = ThreadId(self.next_thread);
        self.next_thread += 1;
        ids.threads.insert(old, id);
        id
    }

    /// Writes all of a rank's definitions that the merged recording keeps.
    fn define_rank(&mut self, rank: &Definitions, shift: TimeShift) -> io::Result<IdMap> {
        let mut ids = self.interner.add(rank, &mut self.writer)?;
        for (path, file) in &rank.patches {
            if self
                .patches
                .get(path)
                .is_none_or(|known| known.patched < file.patched)
            {
                self.patches.insert(path.clone(), file.clone());
            }
        }
        for thread in rank.outside_threads.values() {
            let id = self.new_thread_id(thread.id, &mut ids);
            self.writer
                .define(&Definition::OutsideThread(OutsideThread {
                    id,
                    ..thread.clone()
                }))?;
        }
        let mut processes = FxHashMap::default();
        for thread in rank.threads.values() {
            let process = match processes.get(&thread.process) {
                Some(&process) => process,
                None => self.define_process(rank, thread.process, shift)?,
            };
            processes.insert(thread.process, process);
            let id = self.new_thread_id(thread.id, &mut ids);
            self.writer.define(&Definition::Thread(Thread {
                id,
                process,
                earlier_names: Vec::from_iter(thread.earlier_names.iter().map(|earlier| {
                    EarlierName {
                        until_ns: shift.apply(earlier.until_ns),
                        ..earlier.clone()
                    }
                })),
                ..thread.clone()
            }))?;
        }
        Ok(ids)
    }
}

impl<W: Write> Merger<W> {
    /// `first` is the first rank's run. Ranks that share its clock keep their times.
    pub fn new(out: W, first: &Run) -> io::Result<Self> {
        let merged = Merged {
            writer: Writer::new(out)?,
            interner: Interner::default(),
            patches: BTreeMap::new(),
            next_process: 0,
            next_thread: 0,
            time_range: TimeRange {
                from: first.began_ns,
                to: first.began_ns,
            },
        };
        Ok(Self {
            run: Run {
                rank: None,
                ..first.clone()
            },
            merged: Mutex::new(merged),
        })
    }

    fn merged(&self) -> MutexGuard<'_, Merged<W>> {
        self.merged.lock().expect("no panic holds the lock")
    }

    /// Adds one rank's recording.
    pub fn add(&self, source: &EventSource) -> io::Result<()> {
        let rank = &source.definitions;
        let times = source.time_range();
        let shift = if rank.run.boot_id == self.run.boot_id && !rank.run.boot_id.is_empty() {
            TimeShift::None
        } else {
            TimeShift::ToStart {
                rank_began_ns: times.from,
                job_began_ns: self.run.began_ns,
            }
        };

        let mut merged = self.merged();
        let ids = merged.define_rank(rank, shift)?;
        merged.time_range.from = merged.time_range.from.min(shift.apply(times.from));
        merged.time_range.to = merged.time_range.to.max(shift.apply(times.to));
        drop(merged);

        let mut packer = Packer::new()?;
        let mut write = |rewriter: &mut TrackRewriter| match rewriter.pack(&mut packer)? {
            Some(chunk) => self.merged().writer.append(&chunk),
            None => Ok(()),
        };
        for &old in rank.threads.keys() {
            let new = ids.thread(old);
            for tracks in Tracks::EACH {
                let mut rewriter = TrackRewriter::new(tracks.new_track(new));
                let mut written = Ok(());
                source.read(&[old], tracks, TimeRange::ALL, |_, time, event| {
                    rewriter.push(shift.apply(time), ids.translate(event));
                    if rewriter.track().is_full() {
                        written = write(&mut rewriter);
                    }
                    if written.is_ok() {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                });
                written?;
                write(&mut rewriter)?;
            }
        }
        Ok(())
    }

    /// Finishes the file. `end` says how the job ended.
    pub fn finish(self, end: End) -> io::Result<()> {
        let Merged {
            mut writer,
            patches,
            time_range,
            ..
        } = self.merged.into_inner().expect("no panic holds the lock");
        for file in patches.into_values() {
            writer.define(&Definition::Patches(file))?;
        }
        writer.define(&Definition::Run(Box::new(Run {
            began_ns: time_range.from,
            ..self.run
        })))?;
        writer.define(&Definition::End(End {
            ended_ns: time_range.to,
            wall_ns: None,
            cpu_ns: None,
            ..end
        }))?;
        writer.finish()?;
        Ok(())
    }
}
