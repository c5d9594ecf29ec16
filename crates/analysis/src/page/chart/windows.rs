//! Chooses the timeline's windows of detail: the times around slow instances.
//!
//! Every instance has a window on the threads that it involves. The slowest few have a window on all
//! other threads too.

use taillight_recording::TimeRange;

use super::drawing::Window;
use super::lanes::DrawnThreads;
use crate::dataset::thread_name::ThreadName;
use crate::why::{Cause, Row};

/// The segments that are spread over the whole run. A window takes over those of its own time.
const OVERVIEW_SEGMENTS: usize = 200_000;
const FEWEST_OVERVIEW_SEGMENTS: usize = 50_000;
/// How many instances count as the slowest few.
const LEADING_INSTANCES: usize = 20;
/// The segments for the threads that an instance involves, if it is among the slowest few and if not.
const LEADING_SEGMENTS: usize = 4000;
const LATER_SEGMENTS: usize = 250;
/// The segments that all threads share, around each of the slowest few.
const SHARED_SEGMENTS: usize = 4000;
/// The segments for requests, around each of the slowest few.
const REQUEST_SEGMENTS: usize = 1000;
/// A window reaches past each end of its instance, by the instance's duration divided by this.
const MARGIN_DIVISOR: u64 = 4;

/// How the timeline's segments are divided.
pub(super) struct Budgets {
    /// The windows of each drawn thread, and then those of the requests.
    pub windows: Vec<Vec<Window>>,
    /// The segments for all that lies in no window.
    pub overview_segments: usize,
}

impl Budgets {
    /// Adds the next group's windows, joining those that touch. Each also gets the segments that the
    /// overview would have spent on its time, of which the group has `share`.
    fn add_group(&mut self, mut windows: Vec<Window>, whole: TimeRange, share: f64) {
        windows.sort_by_key(|window| window.time.from);
        windows.dedup_by(|next, last| {
            let touches = last.time.touches(next.time);
            if touches {
                last.time.to = last.time.to.max(next.time.to);
                last.max_segments += next.max_segments;
            }
            touches
        });
        for window in &mut windows {
            let covered_ns = whole.overlap(window.time.from, window.time.to);
            let time_share = covered_ns as f64 / whole.length().max(1) as f64;
            let taken = (share * time_share * OVERVIEW_SEGMENTS as f64) as usize;
            window.max_segments += taken;
            self.overview_segments =
                (self.overview_segments.saturating_sub(taken)).max(FEWEST_OVERVIEW_SEGMENTS);
        }
        self.windows.push(windows);
    }
}

/// The thread on which the instance began, and the threads that held it up.
pub(super) fn involved_threads(instance: &Row) -> Vec<&ThreadName> {
    let mut threads = vec![&instance.thread];
    let mut pending: Vec<&Cause> = instance.causes.iter().collect();
    while let Some(cause) = pending.pop() {
        if let Some(thread) = &cause.thread
            && !threads.contains(&thread)
        {
            threads.push(thread);
        }
        pending.extend(&cause.causes);
    }
    threads
}

fn around(instance: &Row, max_segments: usize) -> Window {
    let margin_ns = instance.duration_ns / MARGIN_DIVISOR;
    let time = TimeRange {
        from: instance.time_ns.saturating_sub(margin_ns),
        to: (instance.time_ns.saturating_add(instance.duration_ns)).saturating_add(margin_ns),
    };
    Window { time, max_segments }
}

pub(super) fn choose(whole: TimeRange, threads: &DrawnThreads, slowest: &[Row]) -> Budgets {
    let involved = Vec::from_iter(slowest.iter().map(involved_threads));
    let all_events: f64 = threads
        .in_order
        .iter()
        .map(|drawn| drawn.events() as f64)
        .sum();
    let even_share = 1.0 / threads.in_order.len().max(1) as f64;

    let mut budgets = Budgets {
        windows: Vec::new(),
        overview_segments: OVERVIEW_SEGMENTS,
    };
    for drawn in &threads.in_order {
        // A busy thread needs more segments than a quiet one, but not in proportion to its events.
        let share = even_share.midpoint(drawn.events() as f64 / all_events.max(1.0));
        let mut windows = Vec::new();
        for (position, (instance, involved)) in slowest.iter().zip(&involved).enumerate() {
            let is_leading = position < LEADING_INSTANCES;
            if is_leading {
                windows.push(around(instance, (share * SHARED_SEGMENTS as f64) as usize));
            }
            if drawn.is_among(involved) {
                let segments = if is_leading {
                    LEADING_SEGMENTS
                } else {
                    LATER_SEGMENTS
                };
                windows.push(around(instance, segments / involved.len()));
            }
        }
        budgets.add_group(windows, whole, share);
    }
    let leading = slowest.iter().take(LEADING_INSTANCES);
    let of_requests = leading.map(|instance| around(instance, REQUEST_SEGMENTS));
    budgets.add_group(of_requests.collect(), whole, even_share / 2.0);
    budgets
}
