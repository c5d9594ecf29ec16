//! Draws requests on the page's timeline. Each name of request has a lane in each process, and each
//! stage of a request is a segment.

use rustc_hash::FxHashMap;
use taillight_recording::TimeRange;

use super::drawing::{Bar, Drawing, LaneId, MAX_LANES_PER_GROUP};
use super::lanes::{Content, Lane};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::thread_name::ThreadName;
use crate::views::requests::{self, Finished};
use crate::why;

/// How many overlapping requests a lane shows.
const ROWS_PER_LANE: usize = 8;
/// A slow request keeps this many of its longest stages.
const MAX_STAGES: usize = 64;

/// A slow request's time in one stage.
#[derive(Clone)]
pub struct Stage {
    pub name: String,
    /// From the start of the recording.
    pub time: TimeRange,
    /// The thread that works on the request. `None` while the request waits for one.
    pub thread: Option<ThreadName>,
}

/// The result of [`draw`].
pub(super) struct DrawnRequests {
    pub lanes: Vec<Lane>,
    /// The stages of each slow instance.
    pub stages: Vec<Vec<Stage>>,
    /// How many requests found no lane or no free row.
    pub left_out: u64,
}

struct RequestLane {
    id: LaneId,
    /// When the last request in each row ends.
    busy_until_ns: [u64; ROWS_PER_LANE],
}

impl RequestLane {
    /// Takes the first row that is free for `time`, and returns its depth.
    fn take_row(&mut self, time: TimeRange) -> Option<usize> {
        let depth = self
            .busy_until_ns
            .iter()
            .position(|&busy_until| busy_until <= time.from)?;
        self.busy_until_ns[depth] = time.to;
        Some(depth)
    }
}

/// What tells a request from all others.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    pid: u32,
    id: Option<u64>,
    began_ns: u64,
    duration_ns: u64,
}

fn stages_of(instance: &Finished) -> Vec<Stage> {
    let mut stages = Vec::new();
    for (stage, interval) in instance.stages().zip(instance.request.intervals) {
        let thread = || {
            instance
                .recording
                .thread_name_at(interval.thread, interval.to)
        };
        stages.push(Stage {
            name: stage.name.into(),
            time: TimeRange {
                from: stage.from_ns,
                to: stage.to_ns,
            },
            thread: (!interval.waits).then(thread),
        });
    }
    if stages.len() > MAX_STAGES {
        stages.sort_by_key(|stage| std::cmp::Reverse(stage.time.length()));
        stages.truncate(MAX_STAGES);
        stages.sort_by_key(|stage| stage.time.from);
    }
    stages
}

/// Draws in the lanes of `group`. The stages of the `slowest` are kept whether or not they find a row.
pub(super) fn draw(
    dataset: &Dataset,
    drawing: &mut Drawing,
    group: usize,
    slowest: &[why::Row],
) -> DrawnRequests {
    let identity = |row: &why::Row| Identity {
        pid: row.thread.pid,
        id: row.id,
        began_ns: row.time_ns,
        duration_ns: row.duration_ns,
    };
    let positions: FxHashMap<Identity, usize> = slowest.iter().map(identity).zip(0..).collect();
    let slow_from_ns = slowest.iter().map(|row| row.duration_ns).min();
    let mut drawn = DrawnRequests {
        lanes: Vec::new(),
        stages: vec![Vec::new(); slowest.len()],
        left_out: 0,
    };
    let mut by_pid_and_name: FxHashMap<(u32, Symbol), RequestLane> = FxHashMap::default();
    requests::each(dataset, |instance| {
        let lifetime = TimeRange {
            from: instance.began_ns,
            to: instance.ended_ns,
        };
        if slow_from_ns.is_some_and(|ns| lifetime.length() >= ns)
            && let Some(&position) = positions.get(&Identity {
                pid: instance.pid,
                id: Some(instance.id),
                began_ns: lifetime.from,
                duration_ns: lifetime.length(),
            })
        {
            drawn.stages[position] = stages_of(instance);
        }

        let key = (instance.pid, instance.request.name);
        if !by_pid_and_name.contains_key(&key) && by_pid_and_name.len() < MAX_LANES_PER_GROUP {
            let index = drawn.lanes.len();
            let lane = RequestLane {
                id: LaneId { group, index },
                busy_until_ns: [0; ROWS_PER_LANE],
            };
            by_pid_and_name.insert(key, lane);
            drawn.lanes.push(Lane {
                content: Content::Requests,
                thread: ThreadName {
                    pid: instance.pid,
                    thread: instance.name.into(),
                    ..ThreadName::default()
                },
                rows: Vec::new(),
            });
        }
        if let Some(lane) = by_pid_and_name.get_mut(&key)
            && let Some(depth) = lane.take_row(lifetime)
        {
            for interval in instance.request.intervals {
                let bar = Bar::whole(interval.time(), interval.stage.0);
                drawing.draw(lane.id, depth, instance.recording.origin, bar);
            }
        } else {
            drawn.left_out += 1;
        }
    });
    for (index, lane) in drawn.lanes.iter_mut().enumerate() {
        lane.rows = drawing.take_rows(LaneId { group, index });
    }
    drawn
}
