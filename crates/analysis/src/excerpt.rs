//! Writes the part of a recording that the filter leaves as a recording of its own.

use std::io::{self, Write};
use std::ops::ControlFlow;

use taillight_recording::{
    Clock, Definition, Ending, Event, FunctionId, Layer, Nesting, State, ThreadId, Ticks,
    TimeRange, Track, Tracks, Warning, Writer,
};

use crate::Dataset;
use crate::dataset::recording::Recording;

#[derive(Default)]
struct Past {
    /// Each open call or span, with its stack position and whether it is kept.
    open: Vec<(Layer, FunctionId, u32, bool)>,
    /// The latest of each kind of event that sets a state.
    states: Vec<Event>,
}

impl Past {
    /// Returns whether the filter's name leaves the event.
    fn follow(&mut self, event: Event, dataset: &Dataset, recording: &Recording) -> bool {
        let is_named = |function| dataset.is_named(recording.symbols.get(function));
        if matches!(event, Event::Lost { .. } | Event::Gap | Event::SampleGap) {
            self.open.retain(|open| !event.forgets(open.0));
        }
        match (event, event.nesting()) {
            (
                _,
                Some(Nesting::Open(taillight_recording::Opening {
                    layer,
                    function: name,
                    ..
                })),
            ) => {
                let stack = if let Event::Enter { stack, .. } | Event::Resume { stack, .. } = event
                {
                    stack
                } else {
                    0
                };
                self.open.push((layer, name, stack, is_named(name)));
                is_named(name)
            }
            (_, Some(Nesting::Close { layer, .. })) => self
                .open
                .iter()
                .rposition(|open| open.0 == layer)
                .is_some_and(|at| self.open.remove(at).3),
            (Event::Count { .. }, _) => self.open.last().is_some_and(|open| open.3),
            (
                Event::Request { name, .. }
                | Event::Value { name, .. }
                | Event::Tracepoint { name, .. }
                | Event::Stray(name)
                | Event::Trigger(name),
                _,
            ) => is_named(name),
            (Event::Sample { stack, .. }, _) => {
                dataset.filter.name.is_none()
                    || recording
                        .stacks
                        .symbols(stack)
                        .any(|symbol| dataset.is_named(symbol))
            }
            _ => true,
        }
    }

    fn remember(&mut self, event: Event) {
        if matches!(
            event,
            Event::Cost(_)
                | Event::Visibility(_)
                | Event::State(_)
                | Event::Level(_)
                | Event::Muting { .. }
        ) {
            self.states.retain(|old| match (*old, event) {
                (Event::Muting { function: old, .. }, Event::Muting { function, .. }) => {
                    old != function
                }
                _ => std::mem::discriminant(old) != std::mem::discriminant(&event),
            });
            self.states.push(event);
        }
    }

    fn kept(&self) -> impl DoubleEndedIterator<Item = (Layer, FunctionId, u32)> {
        self.open
            .iter()
            .filter(|open| open.3)
            .map(|open| (open.0, open.1, open.2))
    }

    fn calls(&self) -> impl Iterator<Item = taillight_recording::OpenCall> {
        self.kept()
            .filter(|open| open.0 == Layer::Call)
            .map(|open| taillight_recording::OpenCall {
                function: open.1,
                stack: open.2,
            })
    }

    fn restate(&self, track: &mut Track, time: u64) {
        let open = self.kept().map(|(layer, function, stack)| {
            if layer == Layer::Call {
                Event::Resume { function, stack }
            } else {
                Event::Continue {
                    layer,
                    name: function,
                }
            }
        });
        self.states
            .iter()
            .copied()
            .chain(open)
            .for_each(|event| track.push(Ticks(time), event));
    }
}

fn copy<W: Write>(
    dataset: &Dataset,
    recording: &Recording,
    thread: ThreadId,
    tracks: Tracks,
    writer: &mut Writer<W>,
) -> io::Result<()> {
    let mut track = if tracks == Tracks::Calls {
        Track::of_calls(thread)
    } else {
        Track::of_samples(thread)
    };
    let (window, mut past, mut has_begun, mut result) =
        (recording.range, Past::default(), false, Ok(()));
    recording
        .source
        .read(&[thread], tracks, window, |_, time, event| {
            if time >= window.from && !std::mem::replace(&mut has_begun, true) {
                past.restate(&mut track, window.from);
            }
            if time > window.to {
                if !matches!(event, Event::Lost { .. } | Event::Gap) {
                    let end = |open: (Layer, _, _)| {
                        if open.0 == Layer::Call {
                            Event::Close(Ending::Unfinished)
                        } else {
                            Event::End {
                                layer: open.0,
                                ending: Some(Ending::Unfinished),
                            }
                        }
                    };
                    let state = (tracks == Tracks::Samples).then_some(Event::State(State::Unknown));
                    past.kept()
                        .rev()
                        .map(end)
                        .chain(state)
                        .for_each(|event| track.push(Ticks(window.to), event));
                }
                return ControlFlow::Break(());
            }
            match (past.follow(event, dataset, recording), has_begun) {
                (true, true) => track.push(Ticks(time), event),
                (_, false) => past.remember(event),
                _ => {}
            }
            if track.is_full() {
                result = writer.write(&mut track, &Clock::NANOSECONDS, past.calls());
            }
            if result.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    result.and_then(|()| writer.write(&mut track, &Clock::NANOSECONDS, []))
}

/// Of the study's first recording. Times in it stay as they were.
pub fn excerpt(dataset: &Dataset, out: impl Write) -> io::Result<()> {
    let (recording, mut writer) = (&dataset.recordings[0], Writer::new(out)?);
    let threads: Vec<_> = recording
        .selected
        .values()
        .flat_map(|process| process.threads.iter().chain(&process.control))
        .copied()
        .collect();
    let mut definitions = recording.source.definitions.clone();
    let TimeRange { from, to } = dataset.time_range();
    if dataset.filter.from_ns.or(dataset.filter.to_ns).is_some() {
        (
            definitions.run.settings.delay_ns,
            definitions.run.settings.duration_ns,
        ) = (from, Some(to - from));
        definitions
            .end
            .iter_mut()
            .for_each(|end| end.ended_ns = end.ended_ns.min(recording.range.to));
        definitions.snapshots.retain(|it| {
            recording.range.touches(TimeRange {
                from: it.from_ns,
                to: it.to_ns,
            })
        });
    }
    let whole = dataset.run_histograms(recording).unwrap_or_default();
    definitions
        .histograms
        .retain(|name, _| whole.iter().any(|it| it.histogram.name == *name));
    definitions
        .processes
        .retain(|id, _| recording.selected.contains_key(id));
    definitions
        .threads
        .retain(|_, thread| recording.selected.contains_key(&thread.process));
    definitions.warnings.clear();
    definitions
        .into_list()
        .try_for_each(|definition| writer.define(&definition))?;
    for thread in threads {
        [Tracks::Calls, Tracks::Samples]
            .into_iter()
            .try_for_each(|tracks| copy(dataset, recording, thread, tracks, &mut writer))?;
    }
    let named = dataset.filter.name.as_ref().map(|name| Warning {
        text: format!("all but {name} was left out, so self times include callees"),
        incomplete: false,
    });
    recording
        .source
        .warnings()
        .into_iter()
        .chain(named)
        .try_for_each(|warning| writer.define(&Definition::Warning(warning)))?;
    writer.finish().map(drop)
}
