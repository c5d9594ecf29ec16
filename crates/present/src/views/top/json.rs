//! Prints one interval of `taillight top` as one line of JSON.

use std::io::{self, Write};

use serde::Serialize;
use taillight_analysis::live::{Function, Interval, Latency, Thread};
use taillight_analysis::{Trust, waits, why};

use super::Usage;
use crate::views::footer::top_rows;

/// How many functions and how many waits an object has.
const MOST_ROWS: usize = 20;

#[derive(Serialize)]
struct Object<'a> {
    from_ns: u64,
    to_ns: u64,
    latencies: &'a [Latency],
    outliers: &'a [why::Row],
    functions: &'a [Function],
    waits: &'a [waits::Row],
    threads: &'a [Thread],
    cost: Cost,
    trust: &'a Trust,
}

#[derive(Serialize)]
struct Cost {
    #[serde(flatten)]
    usage: Usage,
    /// The largest share of a busy thread's running time that Taillight took.
    worst_share: Option<f64>,
}

pub fn print_json(out: &mut dyn Write, interval: &Interval, usage: Usage) -> io::Result<()> {
    let object = Object {
        from_ns: interval.time.from,
        to_ns: interval.time.to,
        latencies: &interval.latencies,
        outliers: &interval.outliers,
        functions: top_rows(&interval.functions, Some(MOST_ROWS)),
        waits: top_rows(&interval.waits, Some(MOST_ROWS)),
        threads: &interval.threads,
        cost: Cost {
            usage,
            worst_share: interval.worst_share,
        },
        trust: &interval.trust,
    };
    let mut line = serde_json::to_vec(&object)?;
    line.push(b'\n');
    out.write_all(&line)?;
    out.flush()
}
