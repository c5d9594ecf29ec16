//! Draws a thread's track of samples on the page's timeline: the scheduler's states, and the sampled
//! stacks as a flame chart.
//!
//! A sample is drawn from the previous sample, or from when its thread got a CPU. Consecutive samples
//! share one segment for each outer frame that they have in common.

use std::ops::ControlFlow;

use taillight_recording::{Event, Sampler, StackId, State, TimeRange, Tracks};

use super::drawing::{Bar, Drawing};
use super::lanes::{Content, DrawnThread};
use crate::dataset::catalog::Symbol;

/// Samples of an event other than a clock are drawn apart if more time than this lies between them.
const MAX_SAMPLE_DISTANCE_NS: u64 = 20_000_000;

/// The names of segments in a lane of states. The page's script knows the same codes.
const RUNNING: u32 = 0;
const PREEMPTED: u32 = 1;
const BLOCKED: u32 = 2;
const STOPPED: u32 = 3;

/// A segment whose end is not known yet.
#[derive(Clone, Copy)]
struct OpenSegment {
    name: u32,
    from: u64,
}

struct SamplePainter<'a, 'd> {
    drawing: &'a mut Drawing<'d>,
    drawn: &'a DrawnThread<'a>,
    state: Option<OpenSegment>,
    /// The frames of the last sample, outermost first.
    frames: Vec<OpenSegment>,
    /// The time of the last sample or change of state.
    last_ns: u64,
    /// Whether the events have run out, so that the open state's end is not known.
    is_at_end: bool,
}

/// Draws the thread's states and samples, from the first selected time to the last.
pub(super) fn draw(drawing: &mut Drawing, drawn: &DrawnThread) {
    let recording = drawn.recording;
    let range = recording.times(drawn.thread.id).extent();
    // Tallied samples have no times of their own.
    let chosen = recording.sampler().filter(|sampler| !sampler.is_tally);
    let mut painter = SamplePainter {
        drawing,
        drawn,
        state: None,
        frames: Vec::new(),
        last_ns: 0,
        is_at_end: false,
    };
    let mut last_event_ns = 0;
    recording.source.read(
        &[drawn.thread.id],
        Tracks::Samples,
        range,
        |_, time, event| {
            match (event, chosen) {
                (Event::State(state), _) => painter.change_state(time, state),
                (
                    Event::Sample {
                        sampler,
                        stack,
                        weight,
                    },
                    Some(chosen),
                ) if sampler == chosen.id => {
                    painter.sample(time, stack, max_distance_ns(chosen, weight));
                }
                _ => {}
            }
            last_event_ns = time;
            if time > range.to {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        },
    );
    painter.end_frames(0);
    painter.is_at_end = true;
    // A thread that is asleep at the end has no later event.
    let end_ns = match painter.state {
        Some(state) if state.name == BLOCKED => recording.end_of(drawn.thread.process),
        _ => last_event_ns,
    };
    painter.end_state(end_ns.max(last_event_ns).min(range.to));
}

/// The longest time since the previous sample in which the thread is taken to have kept running.
fn max_distance_ns(sampler: &Sampler, weight: u64) -> u64 {
    if sampler.is_clock {
        // A clock's weight is its period.
        weight.saturating_mul(2)
    } else {
        MAX_SAMPLE_DISTANCE_NS
    }
}

impl SamplePainter<'_, '_> {
    fn change_state(&mut self, time: u64, next: State) {
        let code = match next {
            State::Running(_) => Some(RUNNING),
            State::Preempted => Some(PREEMPTED),
            State::Blocked => Some(BLOCKED),
            State::Unknown | State::Gone => None,
        };
        if self.state.map(|state| state.name) == code {
            return;
        }
        self.end_state(time);
        self.state = code.map(|name| OpenSegment { name, from: time });
        self.end_frames(0);
        self.last_ns = time;
    }

    fn sample(&mut self, time: u64, stack: StackId, max_distance_ns: u64) {
        if time.saturating_sub(self.last_ns) > max_distance_ns {
            self.end_frames(0);
            self.last_ns = time.saturating_sub(max_distance_ns / 2);
        }
        let mut symbols: Vec<Symbol> = self.drawn.recording.stacks.symbols(stack).collect();
        symbols.reverse();
        let pairs = self.frames.iter().zip(&symbols);
        let shared = pairs
            .take_while(|(frame, symbol)| frame.name == symbol.0)
            .count();
        self.end_frames(shared);
        for symbol in &symbols[shared..] {
            self.frames.push(OpenSegment {
                name: symbol.0,
                from: self.last_ns,
            });
        }
        self.last_ns = time;
    }

    fn end_state(&mut self, time: u64) {
        if let Some(mut state) = self.state.take() {
            let stops = self.drawn.recording.stops(self.drawn.thread.process);
            for stop in stops.within(TimeRange {
                from: state.from,
                to: time,
            }) {
                if state.from < stop.from {
                    self.draw_segment(Content::States, 0, state, stop.from);
                }
                let stopped = OpenSegment {
                    name: STOPPED,
                    from: stop.from,
                };
                self.draw_segment(Content::States, 0, stopped, stop.to);
                if stop.to == time {
                    return;
                }
                state.from = stop.to;
            }
            self.draw_segment(Content::States, 0, state, time.max(state.from));
        }
    }

    /// Ends all but the outermost `kept` frames, at the last sample.
    fn end_frames(&mut self, kept: usize) {
        for depth in kept..self.frames.len() {
            self.draw_segment(Content::Samples, depth, self.frames[depth], self.last_ns);
        }
        self.frames.truncate(kept);
    }

    fn draw_segment(&mut self, content: Content, depth: usize, open: OpenSegment, to: u64) {
        let lane = self.drawn.lane(content);
        let origin = self.drawn.recording.origin;
        let time = TimeRange {
            from: open.from,
            to,
        };
        let bar = Bar {
            time,
            name: open.name,
            is_partial: self.is_at_end,
        };
        self.drawing.draw(lane, depth, origin, bar);
    }
}
