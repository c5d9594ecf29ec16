//! Runs a pass over the calls of many threads, on all cores.
//!
//! The events are divided into batches of about the same size: either one part of a long thread, or
//! several short threads. The division depends on the recording alone, and the batches' results are
//! merged in order. So the results are the same, to the bit, on any number of cores.

use std::sync::Arc;

use taillight_recording::{Layer, Part, Thread};

use super::overhead::ThreadOverhead;
use super::pairing::pair;
use super::pass::{CallPass, ThreadLayer};
use super::piece::CrossingCalls;
use super::stitcher::Stitcher;
use crate::dataset::Dataset;
use crate::dataset::recording::Recording;
use crate::dataset::trust::{NO_CALLS, Trust};
use crate::passes::muting::MutingHistory;
use crate::passes::ordered::run_in_order;

/// Events are divided into about this many batches, so that no core waits long for the last one.
const BATCHES: u64 = 64;
/// Starting and merging a pass would be a large part of a smaller batch.
const FEWEST_EVENTS_PER_BATCH: u64 = 1 << 17;
/// Some passes hold memory for each call of a batch.
const MOST_EVENTS_PER_BATCH: u64 = 1 << 20;
/// Starting on a thread costs about as much as this many events.
const EVENTS_PER_THREAD: u64 = 1000;

/// What reading the calls showed of the threads themselves.
#[derive(Default)]
pub struct CallsRead<'a> {
    /// What was read of each thread, indexed by [`ThreadLayer::thread_number`].
    pub threads: Vec<ThreadRead<'a>>,
    /// What was muted in each selected process, by [`ThreadLayer::process_number`].
    pub processes: Vec<Arc<MutingHistory>>,
}

/// A thread that may have calls, spans or uprobed calls.
pub struct ThreadRead<'a> {
    pub recording: &'a Recording,
    pub thread: &'a Thread,
    pub overhead: ThreadOverhead,
}

impl CallsRead<'_> {
    /// Whether it is known, for every call, when its thread had a CPU.
    pub fn knows_cpu_time(&self) -> bool {
        self.threads
            .iter()
            .all(|thread| !thread.overhead.cpu_unknown)
    }

    /// One figure of the threads' overhead, summed.
    pub fn sum(&self, figure: impl Fn(&ThreadOverhead) -> u64) -> u64 {
        let figures = self.threads.iter().map(|thread| figure(&thread.overhead));
        figures.fold(0, u64::saturating_add)
    }

    /// What the hooks added to a call, on average. `None` if no hook ran.
    pub fn hook_ns_per_call(&self) -> Option<f64> {
        let events = self.sum(|overhead| overhead.hook_events);
        let hooks_ns: f64 = self
            .threads
            .iter()
            .map(|thread| thread.overhead.hooks_ns)
            .sum();
        (events > 0).then(|| 2.0 * hooks_ns / events as f64)
    }

    /// The trust in a result that rests on these calls.
    pub fn trust(&self, dataset: &Dataset) -> Trust {
        let mut trust = dataset.trust(self.sum(|overhead| overhead.lost_events));
        if !dataset.has_calls() {
            trust.warnings.push(NO_CALLS.into());
        }
        trust.warnings.extend(dataset.unpatched_warning());
        trust
    }
}

/// The layers of a dataset's selected threads, ready to be read any number of times.
pub struct CallReader<'a> {
    dataset: &'a Dataset,
    /// Process by process, and thread by thread. A layer is listed for each of its selected time ranges.
    pub layers: Vec<ThreadLayer<'a>>,
    processes: Vec<Arc<MutingHistory>>,
    events: u64,
    events_per_batch: u64,
}

/// One part of one of the layers that are being read.
struct Job {
    /// The layer's index.
    layer: usize,
    part: Part,
}

/// What one batch gives.
struct BatchResult<P: CallPass> {
    pass: P,
    /// One for each job.
    overheads: Vec<ThreadOverhead>,
    crossing: CrossingCalls<P::Suspended>,
}

impl<'a> CallReader<'a> {
    /// Reads the processes' control tracks, and no calls yet.
    pub fn new(dataset: &'a Dataset) -> Self {
        let mut layers = Vec::new();
        let mut processes = Vec::new();
        let mut thread_number = 0;
        for recording in &dataset.recordings {
            for (&process, selected) in &recording.selected {
                let muting = Arc::new(MutingHistory::read(recording, process));
                for &id in &selected.threads {
                    let layers_before = layers.len();
                    for layer in Layer::ALL {
                        if !recording.has_layer(id, layer) {
                            continue;
                        }
                        for range in recording.times(id).ranges() {
                            layers.push(ThreadLayer {
                                recording,
                                thread: recording.thread(id),
                                layer,
                                range,
                                thread_number,
                                process_number: processes.len(),
                                muting: muting.clone(),
                            });
                        }
                    }
                    thread_number += usize::from(layers.len() > layers_before);
                }
                processes.push(muting);
            }
        }
        let events: u64 = layers
            .chunk_by(|a, b| a.thread_number == b.thread_number && a.layer == b.layer)
            .map(|ranges| ranges[0].recording.source.events(ranges[0].thread.id))
            .sum();
        let events_per_batch =
            (events / BATCHES).clamp(FEWEST_EVENTS_PER_BATCH, MOST_EVENTS_PER_BATCH);
        Self {
            dataset,
            layers,
            processes,
            events,
            events_per_batch,
        }
    }

    /// Lets a test cut threads into tiny parts.
    #[cfg(test)]
    pub fn with_events_per_batch(self, events_per_batch: u64) -> Self {
        Self {
            events_per_batch,
            ..self
        }
    }

    /// About how many batches reading every call takes. At least 1.
    pub fn batch_count(&self) -> usize {
        self.events.div_ceil(self.events_per_batch).max(1) as usize
    }

    /// What was muted in each selected process.
    pub fn processes(&self) -> &[Arc<MutingHistory>] {
        &self.processes
    }

    /// Adds every selected call to `total`. `new_pass` makes an empty pass for each batch.
    pub fn read_all<P: CallPass>(
        &self,
        total: &mut P,
        new_pass: impl Fn() -> P + Sync,
    ) -> CallsRead<'a> {
        let overheads = self.read(&self.layers, total, new_pass);
        let mut threads: Vec<ThreadRead> = Vec::new();
        let mut first_layer = Layer::default();
        for (layer, overhead) in self.layers.iter().zip(overheads) {
            // Every layer sees the same hooks, so the overhead of a thread's first layer stands for all.
            match threads.get_mut(layer.thread_number) {
                Some(thread) if layer.layer == first_layer => thread.overhead.merge(overhead),
                Some(thread) => thread.overhead.cpu_unknown |= overhead.cpu_unknown,
                None => {
                    first_layer = layer.layer;
                    threads.push(ThreadRead {
                        recording: layer.recording,
                        thread: layer.thread,
                        overhead,
                    })
                }
            }
        }
        CallsRead {
            threads,
            processes: self.processes.clone(),
        }
    }

    /// As [`Self::read_all`], for some layers or for narrower time ranges. Returns each layer's overhead.
    pub fn read<P: CallPass>(
        &self,
        layers: &[ThreadLayer],
        total: &mut P,
        new_pass: impl Fn() -> P + Sync,
    ) -> Vec<ThreadOverhead> {
        let run_batch = |batch: &Vec<Job>| {
            let mut result = BatchResult {
                pass: new_pass(),
                overheads: Vec::new(),
                crossing: CrossingCalls::default(),
            };
            let mut depths = vec![0; self.dataset.catalog.len()];
            for job in batch {
                let paired = pair(&mut result.pass, &mut depths, &layers[job.layer], &job.part);
                result.overheads.push(paired.overhead);
                // A job that has crossing calls is alone in its batch.
                result.crossing = paired.crossing;
            }
            result
        };
        let mut overheads = vec![ThreadOverhead::default(); layers.len()];
        let mut stitcher = Stitcher::new(total);
        run_in_order(&self.batches(layers), run_batch, |batch, result| {
            stitcher.total.begin_layer(&layers[batch[0].layer]);
            stitcher.add(result.pass, result.crossing);
            for (job, overhead) in batch.iter().zip(result.overheads) {
                overheads[job.layer].merge(overhead);
            }
        });
        overheads
    }

    fn batches(&self, layers: &[ThreadLayer]) -> Vec<Vec<Job>> {
        let mut batches: Vec<Vec<Job>> = Vec::new();
        // How many more events the last batch takes.
        let mut room = 0;
        for (index, layer) in layers.iter().enumerate() {
            // Uprobed calls are on the track of samples, which is not cut.
            let events_per_part = if layer.layer == Layer::Uprobe {
                u64::MAX
            } else {
                self.events_per_batch
            };
            let parts = layer
                .recording
                .source
                .parts(layer.thread.id, layer.range, events_per_part);
            let is_cut = parts.len() > 1;
            for part in parts {
                let events = part.events + EVENTS_PER_THREAD;
                let job = Job { layer: index, part };
                match batches.last_mut() {
                    Some(batch) if !is_cut && events <= room => batch.push(job),
                    _ => {
                        batches.push(vec![job]);
                        room = if is_cut { 0 } else { self.events_per_batch };
                    }
                }
                room = room.saturating_sub(events);
            }
        }
        batches
    }
}
