//! A first pass over the start of an LTTng trace, for what the import must know before the first call:
//! where each process has its modules, and what the tracer costs.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::merge::{Trace, for_each_event};
use super::metadata::Meaning;
use super::process::Process;

const PREVIEWED_EVENTS: usize = 200_000;
/// With fewer gaps than this, the tracer's cost is not estimated.
const MIN_GAPS: usize = 100;
/// A gap this long is the program's own work, and not the tracer's.
const MAX_EVENT_COST_NS: u64 = 5000;

/// What the first events of a trace show.
pub struct Preview {
    /// By pid. LTTng's state dump, which lists the modules, may come after a process's first calls.
    pub processes: FxHashMap<u32, Process>,
    /// About how long LTTng took to record one event, if the trace shows that.
    pub event_cost_ns: Option<u64>,
}

pub fn preview(traces: &[Trace]) -> Preview {
    let mut processes = FxHashMap::<u32, Process>::default();
    let mut last_time_by_task = FxHashMap::default();
    let mut gaps_ns = Vec::new();
    let mut events = 0;
    for_each_event(traces, |streams, index, class| {
        let stream = &streams[index];
        let task = stream.task();
        if matches!(
            class.meaning,
            Meaning::FunctionEntry { .. } | Meaning::FunctionExit { .. }
        ) {
            if let Some(last_time) = last_time_by_task.insert(task, stream.time) {
                gaps_ns.push(stream.time.saturating_sub(last_time));
            }
        } else if class.name.contains("statedump") {
            let process = processes.entry(task.pid).or_default();
            process.update_modules(class, &stream.decoder);
        }
        events += 1;
        if events < PREVIEWED_EVENTS {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    Preview {
        processes,
        event_cost_ns: estimate_event_cost(gaps_ns),
    }
}

/// The shortest gaps between one thread's entries and exits hold little but the tracer's own time,
/// so the estimate is their 10th percentile.
fn estimate_event_cost(mut gaps_ns: Vec<u64>) -> Option<u64> {
    if gaps_ns.len() < MIN_GAPS {
        return None;
    }
    gaps_ns.sort_unstable();
    let ns = gaps_ns[gaps_ns.len() / 10];
    (ns < MAX_EVENT_COST_NS).then_some(ns)
}
