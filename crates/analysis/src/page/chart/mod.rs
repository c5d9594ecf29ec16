//! A timeline of bounded size: an overview of everything, and detail in a few windows.

mod canvas;

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Event, Layer, NameKind, State, Thread, TimeRange, Tracks};

pub use self::canvas::{Canvas, Segment};
use crate::dataset::recording::Recording;
use crate::passes::calls::pass::{Call, CallPass, ThreadLayer};
use crate::passes::calls::reader::CallReader;
use crate::{Dataset, Symbol, ThreadName, requests};

const MOST_THREADS: usize = 128;
const MOST_REQUESTS: usize = 32;
const DEEPEST: usize = 48;
/// Rows for the requests of one name that are in flight together.
const REQUEST_ROWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Its names are 0 running, 1 preempted and 2 blocked.
    States,
    Gaps,
    Calls,
    Spans,
    Probed,
    Samples,
    Requests,
}

const OF_A_THREAD: [Content; 6] = [
    Content::States,
    Content::Gaps,
    Content::Calls,
    Content::Spans,
    Content::Probed,
    Content::Samples,
];

pub struct Lane {
    pub content: Content,
    /// For requests, the name alone.
    pub thread: ThreadName,
}

pub struct Chart<'a> {
    dataset: &'a Dataset,
    threads: Vec<(&'a Recording, &'a Thread)>,
    pub lanes: Vec<Lane>,
    pub threads_left_out: usize,
}

struct Painter<'a> {
    canvas: &'a mut Canvas,
    origin: u64,
}

impl Painter<'_> {
    #[inline(always)]
    fn paint(&mut self, lane: usize, depth: usize, from: u64, to: u64, name: u32) {
        let [from, to] = [from, to].map(|time| time.saturating_sub(self.origin));
        let window = self.canvas.window;
        if depth < DEEPEST && window.touches(TimeRange { from, to }) {
            self.canvas.add(
                lane,
                depth,
                TimeRange {
                    from: window.clamp(from),
                    to: window.clamp(to),
                },
                name,
            );
        }
    }
}

struct Stroke {
    lane: usize,
    depth: usize,
    time: TimeRange,
    name: u32,
}

struct CallPainter<'a, 'b> {
    painter: Option<&'a mut Painter<'b>>,
    strokes: Vec<Stroke>,
    lane: usize,
    gaps: usize,
}

impl CallPainter<'_, '_> {
    fn add(&mut self, stroke: Stroke) {
        match &mut self.painter {
            Some(painter) => painter.paint(
                stroke.lane,
                stroke.depth,
                stroke.time.from,
                stroke.time.to,
                stroke.name,
            ),
            None => self.strokes.push(stroke),
        }
    }
}

impl CallPass for CallPainter<'_, '_> {
    type Frame = usize;
    type Suspended = ();

    fn enter(&mut self, _: Symbol, parent: Option<&usize>) -> usize {
        parent.map_or(0, |depth| depth + 1)
    }

    fn leave(&mut self, call: &Call, depth: usize, _: Option<&mut usize>) {
        let time = TimeRange {
            from: call.began,
            to: call.began + call.raw_ns,
        };
        self.add(Stroke {
            lane: self.lane,
            depth,
            time,
            name: call.symbol.0,
        });
    }

    fn gap(&mut self, time: TimeRange) {
        if self.lane == self.gaps + 1 {
            self.add(Stroke {
                lane: self.gaps,
                depth: 0,
                time,
                name: 0,
            });
        }
    }

    fn suspend(&mut self, _: usize) {}

    fn merge(&mut self, later: Self) {
        for stroke in later.strokes {
            self.add(stroke);
        }
    }
}

/// A sample is drawn from the one before it, or from when its thread got a CPU.
fn paint_samples(
    painter: &mut Painter,
    recording: &Recording,
    thread: &Thread,
    first: usize,
    window: TimeRange,
) {
    const LONGEST_NS: u64 = 20_000_000;
    let sampler = recording.sampler().filter(|it| !it.is_tally);
    let (mut state, mut since, mut open) = (None, 0, Vec::<(Symbol, u64)>::new());
    let close = |painter: &mut Painter, open: &mut Vec<(Symbol, u64)>, from: usize, time| {
        (from..)
            .zip(open.drain(from..))
            .for_each(|(depth, it)| painter.paint(first + 5, depth, it.1, time, it.0.0));
    };
    recording
        .source
        .read(&[thread.id], Tracks::Samples, window, |_, time, event| {
            match event {
                Event::State(next) => {
                    let code = match next {
                        State::Running(_) => Some(0),
                        State::Preempted => Some(1),
                        State::Blocked => Some(2),
                        _ => None,
                    };
                    if state.map(|it: (u32, u64)| it.0) != code {
                        std::mem::replace(&mut state, code.map(|code| (code, time)))
                            .into_iter()
                            .for_each(|it| painter.paint(first, 0, it.1, time, it.0));
                        close(painter, &mut open, 0, since);
                        since = time;
                    }
                }
                Event::Sample {
                    sampler: id,
                    stack,
                    weight,
                } if sampler.is_some_and(|it| it.id == id) => {
                    let length = if sampler.is_some_and(|it| it.is_clock) {
                        weight.saturating_mul(2)
                    } else {
                        LONGEST_NS
                    };
                    if time.saturating_sub(since) > length {
                        close(painter, &mut open, 0, since);
                        since = time.saturating_sub(length / 2);
                    }
                    let symbols: Vec<_> = recording.stacks.symbols(stack).collect();
                    let shared = open
                        .iter()
                        .zip(symbols.iter().rev())
                        .take_while(|(open, symbol)| open.0 == **symbol)
                        .count();
                    close(painter, &mut open, shared, since);
                    open.extend(
                        symbols
                            .iter()
                            .rev()
                            .skip(shared)
                            .map(|&symbol| (symbol, since)),
                    );
                    since = time;
                }
                _ => {}
            }
            if time > window.to {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    close(painter, &mut open, 0, since);
    state.into_iter().for_each(|it| {
        painter.paint(
            first,
            0,
            it.1,
            if since > window.to { window.to } else { since }.max(it.1),
            it.0,
        )
    });
}

impl<'a> Chart<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        let mut threads: Vec<_> = dataset
            .recordings
            .iter()
            .flat_map(|recording| {
                recording
                    .threads_with(Tracks::Both)
                    .map(move |thread| (recording, thread))
            })
            .collect();
        threads.sort_by_cached_key(|(recording, thread)| {
            std::cmp::Reverse(recording.source.events(thread.id))
        });
        let threads_left_out = threads.split_off(MOST_THREADS.min(threads.len())).len();
        // The busiest process comes first, with all its threads.
        let busiest = threads.clone();
        threads.sort_by_key(|it| {
            busiest
                .iter()
                .position(|other| std::ptr::eq(it.0, other.0) && it.1.process == other.1.process)
        });
        let lanes = threads.iter().flat_map(|(recording, thread)| {
            OF_A_THREAD.map(|content| Lane {
                content,
                thread: recording.thread_name(thread),
            })
        });
        Self {
            dataset,
            lanes: lanes.collect(),
            threads,
            threads_left_out,
        }
    }

    /// All but the requests, with at most about `most` segments. Times count from the start of each recording.
    pub fn draw(&self, window: TimeRange, most: usize) -> Canvas {
        let mut canvas = Canvas::new(window, most);
        let reader = CallReader::new(self.dataset);
        for (first, &(recording, thread)) in (0..).step_by(OF_A_THREAD.len()).zip(&self.threads) {
            let window = TimeRange {
                from: recording.origin.saturating_add(window.from),
                to: recording.origin.saturating_add(window.to),
            };
            let mut painter = Painter {
                canvas: &mut canvas,
                origin: recording.origin,
            };
            for (lane, layer, has) in [
                (2, Layer::Call, true),
                (3, Layer::Span, recording.has(NameKind::Span)),
                (4, Layer::Uprobe, recording.has(NameKind::Uprobed)),
            ] {
                if has {
                    let new_pass = || CallPainter {
                        painter: None,
                        strokes: Vec::new(),
                        lane: first + lane,
                        gaps: first + 1,
                    };
                    let layers = [ThreadLayer {
                        recording,
                        thread,
                        layer,
                        range: window,
                        thread_number: 0,
                        process_number: 0,
                        muting: Default::default(),
                    }];
                    reader.read(
                        &layers,
                        &mut CallPainter {
                            painter: Some(&mut painter),
                            ..new_pass()
                        },
                        new_pass,
                    );
                }
            }
            paint_samples(&mut painter, recording, thread, first, window);
        }
        canvas
    }

    /// A request that began at one of the `pinned` times gets a row even where all are taken.
    pub fn draw_requests(&mut self, canvases: &mut [Canvas], pinned: &[u64]) {
        let mut known: FxHashMap<(u32, Symbol), (usize, [u64; REQUEST_ROWS])> =
            FxHashMap::default();
        requests::each(self.dataset, |it| {
            let key = (it.pid, it.request.name);
            if !known.contains_key(&key) && known.len() < MOST_REQUESTS {
                known.insert(key, (self.lanes.len(), [0; _]));
                self.lanes.push(Lane {
                    content: Content::Requests,
                    thread: ThreadName {
                        pid: it.pid,
                        thread: it.name.into(),
                        ..ThreadName::default()
                    },
                });
            }
            let Some((lane, free)) = known.get_mut(&key) else {
                return;
            };
            let Some(depth) = free
                .iter()
                .position(|&time| time <= it.began_ns)
                .or_else(|| pinned.contains(&it.began_ns).then_some(REQUEST_ROWS))
            else {
                return;
            };
            free.get_mut(depth)
                .into_iter()
                .for_each(|free| *free = it.ended_ns);
            for canvas in canvases.iter_mut().filter(|canvas| {
                canvas.window.touches(TimeRange {
                    from: it.began_ns,
                    to: it.ended_ns,
                })
            }) {
                let mut painter = Painter {
                    canvas,
                    origin: it.request.began - it.began_ns,
                };
                it.request
                    .intervals
                    .iter()
                    .for_each(|leg| painter.paint(*lane, depth, leg.from, leg.to, leg.stage.0));
            }
        });
    }
}
