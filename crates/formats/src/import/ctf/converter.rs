//! Converts the events of an LTTng trace, in order of time, to a recording: sorts them by thread,
//! pairs function entries with exits, and marks where a thread may have lost events.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::{
    Ending, Event, FunctionId, HookCost, MAX_DEPTH, NameKind, Role, Sampler, SamplerId, Ticks,
    Track,
};

use super::layout::Slot;
use super::metadata::{EventClass, Meaning};
use super::process::Process;
use super::stream::{Stream, TaskId};
use crate::import::warnings::{warn_harmless, warn_incomplete};

/// A thread that is silent for this long may have been on any CPU meanwhile.
const MIGRATION_NS: u64 = 1_000_000;
/// A counter's increase is also written as a sample this often, for the view of counters over time.
const COUNTER_SAMPLE_INTERVAL_NS: u64 = 100_000;
/// A tracepoint's payload is stored as text. These limit the distinct texts, and the length of each.
const MAX_PAYLOADS: usize = 100_000;
const MAX_PAYLOAD_CHARS: usize = 512;

struct CounterReading {
    value: u64,
    time: u64,
}

struct Thread {
    task: TaskId,
    /// An index into [`Converter::processes`].
    process_index: usize,
    /// The raw `procname` of the latest event, to notice a rename.
    name: Vec<u8>,
    track: Track,
    /// The functions that were entered and not yet left, outermost first.
    open_calls: Vec<FunctionId>,
    has_calls: bool,
    /// The stream that held the thread's latest event, and that event's time.
    last_stream_index: usize,
    last_time: u64,
    /// Each counter's reading when it last became a sample.
    last_sampled: FxHashMap<SamplerId, CounterReading>,
}

impl Thread {
    /// Ends every open call but the outermost `depth`.
    fn close_calls(&mut self, depth: usize, time: u64, ending: Ending) {
        for _ in self.open_calls.drain(depth..) {
            self.track.push(Ticks(time), Event::Close(ending));
        }
    }

    /// Whether the thread may have lost events before the current event of `streams[index]`. Losses
    /// are known by stream, so this asks every stream that the thread may have written to meanwhile.
    #[inline(always)]
    fn may_have_lost_events(&self, streams: &[Stream], index: usize) -> bool {
        let was_lossy = |stream: &Stream| stream.lossy_until > self.last_time;
        let silence_ns = streams[index].time.saturating_sub(self.last_time);
        was_lossy(&streams[index])
            || was_lossy(&streams[self.last_stream_index])
            || (silence_ns > MIGRATION_NS && streams.iter().any(was_lossy))
    }

    /// The lost events may include exits, so no open call is known to continue.
    fn record_loss(&mut self, events: u64, time: u64) {
        self.close_calls(0, self.last_time, Ending::Unseen);
        self.track.push(Ticks(time), Event::Lost { events });
    }
}

/// The state of every traced thread and process, and the recording that is being written.
pub struct Converter {
    writer: ImportWriter,
    hook_cost: HookCost,
    processes: Vec<Process>,
    process_index_by_pid: FxHashMap<u32, usize>,
    threads: Vec<Thread>,
    thread_index_by_task: FxHashMap<TaskId, usize>,
    /// A counter's index is its [`SamplerId`].
    counter_names: Vec<String>,
    /// The label that the recording has for each distinct payload.
    payload_labels: FxHashMap<String, FunctionId>,
}

impl Converter {
    /// `known_processes` has, by pid, the modules that are known before the first event.
    pub fn new(
        writer: ImportWriter,
        hook_cost: HookCost,
        known_processes: FxHashMap<u32, Process>,
    ) -> Self {
        let mut processes = Vec::new();
        let mut process_index_by_pid = FxHashMap::default();
        for (pid, process) in known_processes {
            process_index_by_pid.insert(pid, processes.len());
            processes.push(process);
        }
        Self {
            writer,
            hook_cost,
            processes,
            process_index_by_pid,
            threads: Vec::new(),
            thread_index_by_task: FxHashMap::default(),
            counter_names: Vec::new(),
            payload_labels: FxHashMap::default(),
        }
    }

    /// Converts the current event of `streams[stream_index]`, whose class is `class`.
    #[inline(always)]
    pub fn convert(&mut self, streams: &mut [Stream], stream_index: usize, class: &EventClass) {
        let task = streams[stream_index].task();
        let time = streams[stream_index].time;
        let thread_index = match self.thread_index_by_task.get(&task) {
            Some(&index) => index,
            None => self.add_thread(task, &streams[stream_index], stream_index),
        };
        let thread = &mut self.threads[thread_index];
        if thread.may_have_lost_events(streams, stream_index) {
            thread.record_loss(std::mem::take(&mut streams[stream_index].lost_events), time);
        }
        thread.last_stream_index = stream_index;
        thread.last_time = time;

        let stream = &streams[stream_index];
        if let Some(slot) = stream.channel.thread_name
            && stream.decoder.bytes(slot) != thread.name
        {
            thread.name = stream.decoder.bytes(slot).into();
            self.writer
                .rename(task.pid, task.tid, stream.decoder.text(slot), time);
        }
        match class.meaning {
            Meaning::FunctionEntry { address } => self.enter(thread_index, stream, address),
            Meaning::FunctionExit { address } => self.exit(thread_index, stream, address),
            _ => {
                self.processes[thread.process_index].update_modules(class, &stream.decoder);
                self.tracepoint(thread_index, stream, class);
            }
        }
        let thread = &mut self.threads[thread_index];
        if thread.track.is_full() {
            self.writer
                .write(&mut thread.track, thread.open_calls.iter().copied());
        }
    }

    /// Starts a thread at the current event of `stream`, and returns the thread's index.
    #[cold]
    fn add_thread(&mut self, task: TaskId, stream: &Stream, stream_index: usize) -> usize {
        if stream.channel.tid.is_none() {
            warn_incomplete(
                &self.writer,
                "the trace does not say which thread made each call, so each CPU stands for one. Use `lttng add-context -u -t vpid -t vtid -t procname`",
            );
        }
        let process_index = *self
            .process_index_by_pid
            .entry(task.pid)
            .or_insert_with(|| {
                self.processes.push(Process::default());
                self.processes.len() - 1
            });
        let mut track = self.writer.new_call_track(task.pid, task.tid, stream.time);
        track.push(Ticks(stream.time), Event::Cost(self.hook_cost));
        self.writer.extend_time_range(stream.time);
        let thread_index = self.threads.len();
        self.threads.push(Thread {
            task,
            process_index,
            name: Vec::new(),
            track,
            open_calls: Vec::new(),
            has_calls: false,
            last_stream_index: stream_index,
            last_time: stream.time,
            last_sampled: FxHashMap::default(),
        });
        self.thread_index_by_task.insert(task, thread_index);
        thread_index
    }

    #[inline(always)]
    fn enter(&mut self, thread_index: usize, stream: &Stream, address: Slot) {
        let thread = &mut self.threads[thread_index];
        if !thread.has_calls {
            thread.has_calls = true;
            self.writer.mark_has_calls(thread.task.pid);
        }
        if thread.open_calls.len() == MAX_DEPTH - 1 {
            thread.close_calls(0, stream.time, Ending::Unseen);
        }
        let process = &mut self.processes[thread.process_index];
        let function = process.function_at(stream.decoder.values[address], &self.writer);
        thread.open_calls.push(function);
        thread
            .track
            .push(Ticks(stream.time), Event::Enter { function, stack: 0 });
        self.write_counters(thread_index, stream);
    }

    /// Ends the innermost open call of the function at `address`, or without one the innermost call.
    #[inline(always)]
    fn exit(&mut self, thread_index: usize, stream: &Stream, address: Option<Slot>) {
        let thread = &mut self.threads[thread_index];
        let process = &mut self.processes[thread.process_index];
        let function =
            address.map(|slot| process.function_at(stream.decoder.values[slot], &self.writer));
        let is_match = |&open: &FunctionId| function.is_none_or(|function| function == open);
        let Some(depth) = thread.open_calls.iter().rposition(is_match) else {
            // The entry was lost, or came before the trace began.
            let function = function
                .or_else(|| self.writer.label(NameKind::Function, "[unknown]".into()))
                .unwrap_or_default();
            thread
                .track
                .push(Ticks(stream.time), Event::Stray(function));
            return;
        };
        // Any deeper calls were left by a `longjmp` or an exception.
        thread.close_calls(depth + 1, stream.time, Ending::Inferred);
        self.write_counters(thread_index, stream);
        let thread = &mut self.threads[thread_index];
        thread.open_calls.pop();
        thread.track.push(Ticks(stream.time), Event::Exit);
    }

    /// Writes the perf counters that the current event of `stream` carries.
    #[inline(always)]
    fn write_counters(&mut self, thread_index: usize, stream: &Stream) {
        for counter in &stream.channel.counters {
            let reading = CounterReading {
                value: stream.decoder.values[counter.slot],
                time: stream.time,
            };
            self.write_counter(thread_index, &counter.name, reading);
        }
    }

    fn write_counter(&mut self, thread_index: usize, name: &str, reading: CounterReading) {
        let CounterReading { value, time } = reading;
        let sampler = self.counter_sampler(name);
        let thread = &mut self.threads[thread_index];
        thread
            .track
            .push(Ticks(time), Event::Count { sampler, value });

        let last = thread.last_sampled.entry(sampler).or_insert(reading);
        if time >= last.time + COUNTER_SAMPLE_INTERVAL_NS {
            let sample = Event::Sample {
                sampler,
                stack: self
                    .writer
                    .stack_of_functions(thread.open_calls.last().copied()),
                weight: value.saturating_sub(last.value),
            };
            *last = CounterReading { value, time };
            self.writer
                .push(thread.task.pid, thread.task.tid, time, sample);
        }
    }

    /// The sampler for the counter `name`, which is defined on first use.
    fn counter_sampler(&mut self, name: &str) -> SamplerId {
        if let Some(index) = self.counter_names.iter().position(|known| known == name) {
            return SamplerId(index as u32);
        }
        let id = SamplerId(self.counter_names.len() as u32);
        self.counter_names.push(name.into());
        self.writer.define_sampler(Sampler {
            id,
            event: name.into(),
            role: Role::Counter,
            is_clock: name.ends_with("-clock"),
            ..Sampler::default()
        });
        // Every call has counter readings, as if it had been recorded with `--keep '*'`.
        self.writer.run.settings.keep = vec!["*".into()];
        id
    }

    /// Writes an event that is neither an entry nor an exit.
    fn tracepoint(&mut self, thread_index: usize, stream: &Stream, class: &EventClass) {
        let name = self
            .writer
            .label(NameKind::Tracepoint, class.name.clone())
            .unwrap_or_default();
        let payload = stream.decoder.describe(class.payload());
        let payload = payload.chars().take(MAX_PAYLOAD_CHARS).collect();
        let fields = self.payload_label(payload, name);
        let track = &mut self.threads[thread_index].track;
        track.push(Ticks(stream.time), Event::Tracepoint { name, fields });
    }

    /// The label for `payload`. The tracepoint's own `name` stands for "no fields".
    fn payload_label(&mut self, payload: String, name: FunctionId) -> FunctionId {
        if let Some(&label) = self.payload_labels.get(&payload) {
            return label;
        }
        if payload.is_empty() {
            return name;
        }
        if self.payload_labels.len() == MAX_PAYLOADS {
            warn_harmless(
                &self.writer,
                format!("tracepoints have their fields only up to {MAX_PAYLOADS} distinct texts"),
            );
            return name;
        }
        let label = self
            .writer
            .label(NameKind::Fields, payload.clone())
            .unwrap_or(name);
        self.payload_labels.insert(payload, label);
        label
    }

    /// Ends every thread, and returns the recording's writer. `trailing_lost_events` were discarded
    /// after every thread's last event, and are charged to the thread that ran last.
    pub fn into_writer(mut self, trailing_lost_events: u64) -> ImportWriter {
        self.threads.sort_by_key(|thread| Reverse(thread.last_time));
        if trailing_lost_events > 0
            && let Some(thread) = self.threads.first_mut()
        {
            thread.record_loss(trailing_lost_events, thread.last_time);
        }
        for mut thread in self.threads {
            thread.close_calls(0, thread.last_time, Ending::Unfinished);
            self.writer.extend_time_range(thread.last_time);
            self.writer.write(&mut thread.track, []);
        }
        self.writer
    }
}
