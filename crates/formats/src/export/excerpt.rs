//! Exports the part of a recording that the filter selects, as a `.tl` recording of its own.
//!
//! Times stay as they were. Calls that are open at the start of the time range are restated there, and
//! calls that are open at its end are closed as unfinished.

use std::io::{self, Write};
use std::mem::discriminant;
use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_analysis::{Dataset, Recording};
use taillight_recording::{
    Change, Definition, Definitions, Ending, Event, Layer, OpenLayers, Opening, OutsideThread,
    Packer, State, Step, Thread, ThreadId, TimeRange, TrackRewriter, Tracks, WaitDetail, Waker,
    Warning, Writer,
};

/// Writes an excerpt of the dataset's first recording.
pub fn excerpt(dataset: &Dataset, out: impl Write) -> io::Result<()> {
    let recording = &dataset.recordings[0];
    let mut output = Output {
        writer: Writer::new(out)?,
        packer: Packer::new()?,
        left_out: left_out_threads(recording),
    };
    for definition in selected_definitions(dataset, recording).into_list() {
        output.writer.define(&definition)?;
    }
    for process in recording.selected.values() {
        for &thread in process
            .threads
            .iter()
            .chain(&process.control)
            .chain(&process.stop_track)
        {
            for tracks in Tracks::EACH {
                TrackCopier::new(dataset, recording, thread, tracks).copy(&mut output)?;
            }
        }
    }
    for thread in recording.definitions().threads.values() {
        if thread.is_recorders() {
            TrackCopier::new(dataset, recording, thread.id, Tracks::Samples).copy(&mut output)?;
        }
    }
    // Damage shows only when it is read, so the warnings come last.
    let mut warnings = recording.source.warnings();
    if let Some(name) = &dataset.filter.name {
        warnings.push(Warning {
            text: format!("all but {name} was left out, so self times include callees"),
            incomplete: false,
        });
    }
    for warning in warnings {
        output.writer.define(&Definition::Warning(warning))?;
    }
    output.writer.finish()?;
    Ok(())
}

/// The excerpt's definitions, except for its warnings.
fn selected_definitions(dataset: &Dataset, recording: &Recording) -> Definitions {
    let mut definitions = recording.definitions().clone();
    if dataset.filter.from_ns.is_some() || dataset.filter.to_ns.is_some() {
        // The excerpt looks like a run that was recorded with `--delay` and `--duration`.
        let selected = dataset.time_range();
        definitions.run.settings.delay_ns = selected.from;
        definitions.run.settings.duration_ns = Some(selected.length());
        if let Some(end) = &mut definitions.end {
            end.ended_ns = end.ended_ns.min(recording.range.to);
        }
        definitions.snapshots.retain(|snapshot| {
            recording.range.touches(TimeRange {
                from: snapshot.from_ns,
                to: snapshot.to_ns,
            })
        });
    }
    let still_valid = dataset.run_histograms(recording).unwrap_or_default();
    definitions.histograms.retain(|name, _| {
        still_valid
            .iter()
            .any(|valid| valid.histogram.name == *name)
    });
    definitions
        .threads
        .retain(|_, thread| is_kept(recording, thread));
    let kept: FxHashSet<_> = definitions
        .threads
        .values()
        .map(|thread| thread.process)
        .collect();
    definitions.processes.retain(|id, _| kept.contains(id));
    definitions.warnings.clear();
    definitions
}

/// The recorder's threads stay, so that `why` still names one that preempted a selected thread.
fn is_kept(recording: &Recording, thread: &Thread) -> bool {
    thread.is_recorders() || recording.selected.contains_key(&thread.process)
}

/// The threads of the processes that the filter leaves out, as the excerpt would define them.
fn left_out_threads(recording: &Recording) -> FxHashMap<ThreadId, OutsideThread> {
    let mut left_out = FxHashMap::default();
    for thread in recording.definitions().threads.values() {
        if !is_kept(recording, thread) {
            let outside = OutsideThread {
                id: thread.id,
                pid: recording.thread_name(thread).pid,
                tid: thread.tid,
                name: thread.name.clone(),
            };
            left_out.insert(thread.id, outside);
        }
    }
    left_out
}

/// The file that is being written.
struct Output<W: Write> {
    writer: Writer<W>,
    packer: Packer,
    /// The left-out threads that the file does not define yet.
    left_out: FxHashMap<ThreadId, OutsideThread>,
}

impl<W: Write> Output<W> {
    /// Defines a waker or a lock's holder from a left-out process, so that the thread keeps its name.
    fn define_if_left_out(&mut self, thread: ThreadId) -> io::Result<()> {
        match self.left_out.remove(&thread) {
            Some(outside) => self.writer.define(&Definition::OutsideThread(outside)),
            None => Ok(()),
        }
    }

    fn write_pending(&mut self, rewriter: &mut TrackRewriter) -> io::Result<()> {
        match rewriter.pack(&mut self.packer)? {
            Some(chunk) => self.writer.append(&chunk),
            None => Ok(()),
        }
    }
}

/// A call or span that is open in the original track.
#[derive(Clone, Copy)]
struct OpenCall {
    opening: Opening,
    /// Whether the filter's name selects it.
    is_selected: bool,
    /// How many events came before its opening. This orders calls of different layers.
    position: u64,
}

/// Copies the selected events of one track.
struct TrackCopier<'a> {
    dataset: &'a Dataset,
    recording: &'a Recording,
    thread: ThreadId,
    /// One of the thread's tracks.
    tracks: Tracks,
    open: OpenLayers<OpenCall>,
    events_seen: u64,
    /// Of the events so far that set a lasting state, those still in force.
    states_in_force: Vec<Event>,
    /// The events of the system call or the sleep that the thread is in.
    wait: Vec<Event>,
    is_in_range: bool,
    rewriter: TrackRewriter,
}

impl<'a> TrackCopier<'a> {
    fn new(
        dataset: &'a Dataset,
        recording: &'a Recording,
        thread: ThreadId,
        tracks: Tracks,
    ) -> Self {
        Self {
            dataset,
            recording,
            thread,
            tracks,
            open: OpenLayers::default(),
            events_seen: 0,
            states_in_force: Vec::new(),
            wait: Vec::new(),
            is_in_range: false,
            rewriter: TrackRewriter::new(tracks.new_track(thread)),
        }
    }

    fn copy<W: Write>(mut self, output: &mut Output<W>) -> io::Result<()> {
        let times = self.recording.times(self.thread);
        let mut ranges = times.ranges().peekable();
        let mut result = Ok(());
        let source = &self.recording.source;
        source.read(
            &[self.thread],
            self.tracks,
            times.extent(),
            |_, time, event| {
                loop {
                    let Some(range) = ranges.peek() else {
                        return ControlFlow::Break(());
                    };
                    if time >= range.from && !self.is_in_range {
                        self.begin_range(range.from);
                    }
                    if time <= range.to {
                        break;
                    }
                    // If events are missing here, nobody knows whether the calls lasted to the range's end.
                    if !matches!(event, Event::Lost { .. } | Event::Gap) {
                        self.end_range(range.to);
                    }
                    self.is_in_range = false;
                    ranges.next();
                }
                result = self.copy_event(time, event, output);
                match result {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                }
            },
        );
        result?;
        output.write_pending(&mut self.rewriter)
    }

    fn copy_event<W: Write>(
        &mut self,
        time: u64,
        event: Event,
        output: &mut Output<W>,
    ) -> io::Result<()> {
        let is_selected = self.follow_calls(event);
        self.follow_wait(event);
        self.remember_state(event);
        if self.is_in_range && is_selected {
            if let Event::Woken(Waker::Thread(other))
            | Event::WaitDetail(WaitDetail::Holder(other)) = event
            {
                output.define_if_left_out(other)?;
            }
            self.rewriter.push(time, event);
            if self.rewriter.track().is_full() {
                output.write_pending(&mut self.rewriter)?;
            }
        }
        Ok(())
    }

    /// Updates the open calls. Returns whether the filter's name selects the event.
    fn follow_calls(&mut self, event: Event) -> bool {
        let Self {
            dataset, recording, ..
        } = *self;
        let is_named = |function| dataset.is_named(recording.symbols.get(function));
        let change = self.open.follow(event, |opening| OpenCall {
            opening,
            is_selected: is_named(opening.function),
            position: self.events_seen,
        });
        self.events_seen += 1;
        match change {
            Change::Opened(opening) => is_named(opening.function),
            Change::Closed { call, .. } => call.is_selected,
            Change::Untracked => false,
            Change::Forgot => true,
            Change::Nothing => match event {
                Event::Count { .. } | Event::CallValue { .. } | Event::TextPiece(_) => self
                    .open
                    .of(Layer::Call)
                    .last()
                    .is_some_and(|call| call.is_selected),
                // A count is of all threads, over a time that may reach past the excerpt's ends.
                Event::Counted { function, .. } => {
                    let filter = &dataset.filter;
                    let is_whole = filter.thread.is_none()
                        && filter.from_ns.is_none()
                        && recording.range.to == u64::MAX;
                    is_whole && is_named(function)
                }
                // Which request a span is a part of shows only in all the steps together.
                Event::Request {
                    step: Step::Span(_),
                    ..
                } => true,
                Event::Request { name, .. }
                | Event::Value { name, .. }
                | Event::Tracepoint { name, .. }
                | Event::Stray(name)
                | Event::Trigger(name) => is_named(name),
                Event::Sample { stack, .. } if dataset.filter.name.is_some() => recording
                    .stacks
                    .symbols(stack)
                    .any(|symbol| dataset.is_named(symbol)),
                _ => true,
            },
        }
    }

    /// Updates the events of the system call or the sleep that the thread is in.
    fn follow_wait(&mut self, event: Event) {
        match event {
            Event::SystemCall(_) | Event::Asleep(_) => {
                self.wait.clear();
                self.wait.push(event);
            }
            // A holder may be a thread that is not defined until the range has an event of it.
            Event::WaitDetail(WaitDetail::Stack(_) | WaitDetail::Object(_))
                if !self.wait.is_empty() =>
            {
                self.wait.push(event)
            }
            Event::SystemReturn(_) | Event::SystemCallGap | Event::State(State::Running(_)) => {
                self.wait.clear()
            }
            _ => {}
        }
    }

    /// If `event` sets a lasting state, it replaces the earlier event that set the same state.
    fn remember_state(&mut self, event: Event) {
        match event {
            Event::Muting { function, .. } => self.states_in_force.retain(
                |earlier| !matches!(earlier, Event::Muting { function: other, .. } if *other == function),
            ),
            Event::Cost(_) | Event::Visibility(_) | Event::State(_) | Event::Level(_) => {
                self.states_in_force.retain(|earlier| discriminant(earlier) != discriminant(&event));
            }
            _ => return,
        }
        self.states_in_force.push(event);
    }

    /// The open calls that the excerpt has, of all layers, in the order in which they opened.
    fn selected_open_calls(&self) -> Vec<OpenCall> {
        let selected = self.open.iter().filter(|call| call.is_selected);
        let mut calls: Vec<_> = selected.copied().collect();
        calls.sort_by_key(|call| call.position);
        calls
    }

    /// Restates the states and the open calls, at the start of the time range.
    fn begin_range(&mut self, time: u64) {
        self.is_in_range = true;
        for &event in self.states_in_force.iter().chain(&self.wait) {
            self.rewriter.push(time, event);
        }
        for call in self.selected_open_calls() {
            self.rewriter.push(time, call.opening.restated());
        }
    }

    /// Ends the open calls and the scheduler's state, at the end of the time range.
    fn end_range(&mut self, time: u64) {
        for call in self.selected_open_calls().iter().rev() {
            let end = match call.opening.layer {
                Layer::Call => Event::Close(Ending::Unfinished),
                layer => Event::End {
                    layer,
                    ending: Some(Ending::Unfinished),
                },
            };
            self.rewriter.push(time, end);
        }
        if self.tracks == Tracks::Samples {
            self.rewriter.push(time, Event::State(State::Unknown));
        }
    }
}
