//! Draws requests on the page's timeline. Each name of request has a lane in each process, and each
//! stage of a request is a segment.

use rustc_hash::FxHashMap;
use taillight_recording::TimeRange;

use super::canvas::{Canvas, RowIndex};
use super::lanes::{Content, Lane};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::thread_name::ThreadName;
use crate::views::requests;

const MAX_LANES: usize = 32;
/// How many overlapping requests a lane shows. One more row is kept for pinned requests.
const ROWS_PER_LANE: usize = 8;

struct RequestLane {
    index: usize,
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

/// Appends the requests' lanes to `lanes`, and draws on every canvas. A request that finds no free row
/// is left out, unless it began at one of `pinned_starts`.
pub(super) fn draw(
    dataset: &Dataset,
    lanes: &mut Vec<Lane>,
    canvases: &mut [Canvas],
    pinned_starts: &[u64],
) {
    let mut by_pid_and_name: FxHashMap<(u32, Symbol), RequestLane> = FxHashMap::default();
    requests::each(dataset, |instance| {
        let key = (instance.pid, instance.request.name);
        if !by_pid_and_name.contains_key(&key) && by_pid_and_name.len() < MAX_LANES {
            let lane = RequestLane {
                index: lanes.len(),
                busy_until_ns: [0; ROWS_PER_LANE],
            };
            by_pid_and_name.insert(key, lane);
            lanes.push(Lane {
                content: Content::Requests,
                thread: ThreadName {
                    pid: instance.pid,
                    thread: instance.name.into(),
                    ..ThreadName::default()
                },
            });
        }
        let Some(lane) = by_pid_and_name.get_mut(&key) else {
            return;
        };
        let lifetime = TimeRange {
            from: instance.began_ns,
            to: instance.ended_ns,
        };
        let depth = match lane.take_row(lifetime) {
            Some(depth) => depth,
            None if pinned_starts.contains(&lifetime.from) => ROWS_PER_LANE,
            None => return,
        };
        let row = RowIndex {
            lane: lane.index,
            depth,
        };
        // `began` is on the recording's clock, and `began_ns` counts from the recording's start.
        let origin = instance.request.began - instance.began_ns;
        for canvas in canvases.iter_mut() {
            if !canvas.time_range.touches(lifetime) {
                continue;
            }
            for interval in instance.request.intervals {
                let time = TimeRange {
                    from: interval.from,
                    to: interval.to,
                };
                canvas.draw(row, origin, time, interval.stage.0);
            }
        }
    });
}
