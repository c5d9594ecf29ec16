//! Exports a dataset as a Perfetto trace, for ui.perfetto.dev.
//!
//! A thread's calls become slices on the thread's own Perfetto track. Its spans, uprobes, scheduler
//! states, samples and perf counters get tracks below that one. Requests and the values of counter
//! probes get tracks below their process.

mod schema;
mod writer;

use std::io::{self, Write};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use taillight_analysis::counters::{Unit, counters};
use taillight_analysis::events::{Row, events};
use taillight_analysis::{Dataset, Trust, requests};
use taillight_recording::Layer;

use self::schema::DebugAnnotation;
use self::writer::TraceWriter;

/// Concurrent requests of one name each take a lane. Any beyond this many are left out.
const MAX_LANES: usize = 256;

/// Writes the trace to `out`. It stops after about `max_events`, and a warning then says at what time.
pub fn export(dataset: &Dataset, max_events: u64, out: &mut dyn Write) -> io::Result<Trust> {
    let mut trace = TraceWriter::new(out);
    let mut last_ns = 0;
    let mut events_left = max_events;
    let mut trust = events(dataset, |row| {
        write_event(&mut trace, row);
        last_ns = last_ns.max(row.time_ns);
        events_left = events_left.saturating_sub(1);
        if events_left == 0 || trace.has_failed() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    trace.end_open_slices_of_all_tracks(last_ns);

    let mut until_ns = u64::MAX;
    if events_left == 0 {
        until_ns = last_ns;
        trust.warnings.push(format!(
            "all after {:.6}s was left out, to stay within {max_events} events. Use --from and --to, or --max-events",
            last_ns as f64 / 1e9
        ));
    }
    let left_out = write_requests(&mut trace, dataset, until_ns);
    if left_out > 0 {
        trust.warnings.push(format!(
            "{left_out} requests were left out, because over {MAX_LANES} were in flight"
        ));
    }
    write_perf_counters(&mut trace, dataset, until_ns);
    trace.finish()?;
    Ok(trust)
}

/// Writes one row of `taillight report --view events`.
fn write_event(trace: &mut TraceWriter, row: &Row) {
    let time = row.time_ns;
    let name = row.name.unwrap_or(row.event);
    let thread = trace.thread_track(row.pid, row.tid, row.thread);
    let layer_track = match row.layer {
        Layer::Call => thread,
        Layer::Span => trace.slice_track(thread, "spans"),
        _ => trace.slice_track(thread, "probed"),
    };
    match row.event {
        "enter" | "span_begin" | "open" => trace.begin_slice(layer_track, time, name, None),
        "exit" | "span_end" | "exit_inferred" | "exit_unseen" | "unfinished" => {
            trace.end_slice(layer_track, time)
        }
        "running" | "preempted" | "blocked" | "ended" | "unknown" => {
            let states = trace.slice_track(thread, "state");
            for stop in row.stops {
                trace.begin_slice(states, stop.from, "stopped by the recorder", None);
                trace.end_slice(states, stop.to);
            }
            trace.end_slice(states, time);
            if !matches!(row.event, "ended" | "unknown") {
                trace.begin_slice(states, time, row.event, None);
            }
        }
        "value" => {
            let values = trace.slice_track(thread, "values");
            let value = DebugAnnotation {
                name: row.what.unwrap_or_default().into(),
                string_value: row.text.unwrap_or_default().into(),
            };
            trace.instant(values, time, name, Some(value));
        }
        "counter" => {
            let process = trace.process_track(row.pid, row.thread);
            let counter = trace.counter_track(process, name);
            trace.counter_value(counter, time, row.value.unwrap_or(0) as f64);
        }
        "sample" | "tracepoint" | "trigger" | "lost" | "damaged" | "not_saved" => {
            // The exits of the open calls may be in the missing part.
            if matches!(row.event, "damaged" | "not_saved") {
                trace.end_open_slices(thread, time);
            }
            let instants = trace.slice_track(thread, row.event);
            let fields = row.fields.map(|text| DebugAnnotation {
                name: "fields".into(),
                string_value: text.into(),
            });
            trace.instant(instants, time, name, fields);
        }
        _ => {}
    }
}

/// Writes each request that ended by `until_ns` as a slice, with its stages inside. Returns how many
/// requests found no free lane.
fn write_requests(trace: &mut TraceWriter, dataset: &Dataset, until_ns: u64) -> u64 {
    // For each process and request name, the time from which each lane is free.
    let mut lanes: FxHashMap<_, Vec<u64>> = FxHashMap::default();
    let mut left_out = 0;
    requests::each(dataset, |request| {
        let process = trace.process_track(request.pid, request.name);
        let free_from = lanes
            .entry((request.pid, trace.intern(request.name)))
            .or_default();
        let free_lane = free_from.iter().position(|&time| time <= request.began_ns);
        let lane = free_lane.unwrap_or(free_from.len());
        if lane == MAX_LANES {
            left_out += 1;
            return;
        }
        if request.ended_ns > until_ns {
            return;
        }
        match free_lane {
            Some(lane) => free_from[lane] = request.ended_ns,
            None => free_from.push(request.ended_ns),
        }

        let track = trace.lane_track(process, request.name, lane);
        let id = DebugAnnotation {
            name: "id".into(),
            string_value: request.id.to_string(),
        };
        trace.begin_slice(track, request.began_ns, request.name, Some(id));
        if request.has_stages() {
            for stage in request.stages() {
                trace.begin_slice(track, stage.from_ns, stage.name, None);
                trace.end_slice(track, stage.to_ns);
            }
        }
        trace.end_slice(track, request.ended_ns);
    });
    left_out
}

/// Writes a graph up to `until_ns` for each perf counter of each thread.
fn write_perf_counters(trace: &mut TraceWriter, dataset: &Dataset, until_ns: u64) {
    let by_thread = true;
    for row in &counters(dataset, by_thread).rows {
        // A `Value` comes from a counter probe, and was written with the events.
        let is_perf_counter = row.unit != Unit::Value;
        if is_perf_counter
            && row.total.is_some_and(|total| total > 0.0)
            && let Some(thread) = &row.thread
        {
            let thread = trace.thread_track(thread.pid, thread.tid, &thread.thread);
            let track = trace.counter_track(thread, &row.name);
            for (index, value) in row.values.iter().enumerate() {
                let time = row.from_ns + index as u64 * row.interval_ns;
                if time > until_ns {
                    break;
                }
                trace.counter_value(track, time, value.unwrap_or(0.0));
            }
        }
    }
}
