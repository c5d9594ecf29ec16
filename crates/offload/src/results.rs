//! The results of `taillight offload`: each case's totals and row, and the buffer size from which
//! an engine beats the software baseline.

use serde::Serialize;

use taillight_analysis::{Distribution, Timing, Trust};

/// An engine beats the baseline when it takes less than this share of its time.
const MARGIN: f64 = 0.95;
/// An engine may be synchronous if the first poll returns over this share of its requests.
const SYNCHRONOUS_SHARE: f64 = 0.9;

/// The direction of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Compress,
    Decompress,
}

/// One point of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Case {
    pub engine: String,
    pub op: Op,
    /// Uncompressed bytes in each buffer.
    pub size: usize,
    /// The most requests that one thread has in flight.
    pub depth: usize,
    /// The most requests in one submit.
    pub batch: usize,
    pub level: u32,
    /// The pieces in each scatter-gather list.
    pub segments: usize,
    pub threads: usize,
}

/// What one thread measured in one case, or the sum over threads.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub verified: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The throughput of uncompressed data, in the timed rounds.
    pub bytes_per_ns: f64,
    pub latency: Distribution,
    /// The four stages of the latency, each summed over all requests.
    pub waiting_ns: f64,
    pub submitting_ns: f64,
    pub in_engine_ns: f64,
    pub until_polled_ns: f64,
    /// The calling thread's time in accepted submits, useful polls, empty polls and refused submits.
    pub submit_ns: f64,
    pub poll_ns: f64,
    pub empty_poll_ns: f64,
    pub retry_ns: f64,
    pub retries: u64,
    pub empty_polls: u64,
    pub overflows: u64,
    pub verify_failures: u64,
    /// Requests that the first poll after their submit returned.
    pub done_at_first_poll: u64,
    /// The duration of the timed rounds.
    pub timed_ns: f64,
    /// The part of `timed_ns` in which the calling thread had a CPU.
    pub on_cpu_ns: f64,
    /// Setup times: finding the instances, opening a session, and loading its buffers.
    pub instances_ns: u64,
    pub session_ns: u64,
    pub buffers_ns: u64,
}

impl Totals {
    /// Adds the totals of a thread that ran at the same time.
    pub fn absorb(&mut self, other: &Self) {
        macro_rules! add {
            ($($field:ident)*) => { $(self.$field += other.$field;)* };
        }
        add!(verified bytes_in bytes_out bytes_per_ns timed_ns on_cpu_ns);
        add!(retries empty_polls overflows verify_failures done_at_first_poll);
        add!(waiting_ns submitting_ns in_engine_ns until_polled_ns);
        add!(submit_ns poll_ns empty_poll_ns retry_ns);
        self.latency.absorb(&other.latency);
        self.instances_ns = self.instances_ns.max(other.instances_ns);
        self.session_ns = self.session_ns.max(other.session_ns);
        self.buffers_ns = self.buffers_ns.max(other.buffers_ns);
    }
}

/// One case's results, as the table and the JSON show them. The stages and the costs of calls are
/// those of [`Totals`], divided by the number of requests.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub case: Case,
    pub requests: u64,
    pub verified: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Compressed over uncompressed.
    pub ratio: Option<f64>,
    pub gbit_per_s: f64,
    pub rate_per_s: f64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
    pub waiting_ns: f64,
    pub submitting_ns: f64,
    pub in_engine_ns: f64,
    pub until_polled_ns: f64,
    pub submit_ns: f64,
    pub poll_ns: f64,
    pub empty_poll_ns: f64,
    pub retry_ns: f64,
    pub submit_cycles: Option<f64>,
    pub poll_cycles: Option<f64>,
    pub empty_poll_cycles: Option<f64>,
    pub retry_cycles: Option<f64>,
    pub retries: u64,
    pub empty_polls: u64,
    pub overflows: u64,
    pub verify_failures: u64,
    /// Whether the engine seems to do its work inside the submit call, so that nothing is
    /// offloaded.
    pub works_in_submit: bool,
    /// The share of the timed part in which the calling thread had no CPU.
    pub off_cpu: f64,
    pub instances_ns: u64,
    pub session_ns: u64,
    pub buffers_ns: u64,
}

impl Row {
    pub fn new(case: Case, totals: &Totals, cycles_per_ns: Option<f64>) -> Self {
        let requests = totals.latency.count();
        let round_to_tenths = |value: f64| (value * 10.0).round() / 10.0;
        let mean = |sum_ns: f64| round_to_tenths(sum_ns.max(0.0) / requests.max(1) as f64);
        let mean_cycles = |sum_ns: f64| cycles_per_ns.map(|rate| (rate * mean(sum_ns)).round());
        let (plain, compressed) = match case.op {
            Op::Compress => (totals.bytes_in, totals.bytes_out),
            Op::Decompress => (totals.bytes_out, totals.bytes_in),
        };
        let rate_per_s = 1e9 * totals.bytes_per_ns * requests as f64 / plain.max(1) as f64;
        let works_in_submit = totals.verified > 0
            && totals.done_at_first_poll as f64 > SYNCHRONOUS_SHARE * requests as f64
            && mean(totals.submitting_ns)
                > mean(totals.in_engine_ns) + mean(totals.until_polled_ns);
        Self {
            case,
            requests,
            verified: totals.verified,
            bytes_in: totals.bytes_in,
            bytes_out: totals.bytes_out,
            ratio: (totals.verified > 0).then(|| compressed as f64 / plain as f64),
            gbit_per_s: 8.0 * totals.bytes_per_ns,
            rate_per_s: round_to_tenths(rate_per_s),
            timing: Timing::as_recorded(&totals.latency),
            waiting_ns: mean(totals.waiting_ns),
            submitting_ns: mean(totals.submitting_ns),
            in_engine_ns: mean(totals.in_engine_ns),
            until_polled_ns: mean(totals.until_polled_ns),
            submit_ns: mean(totals.submit_ns),
            poll_ns: mean(totals.poll_ns),
            empty_poll_ns: mean(totals.empty_poll_ns),
            retry_ns: mean(totals.retry_ns),
            submit_cycles: mean_cycles(totals.submit_ns),
            poll_cycles: mean_cycles(totals.poll_ns),
            empty_poll_cycles: mean_cycles(totals.empty_poll_ns),
            retry_cycles: mean_cycles(totals.retry_ns),
            retries: totals.retries,
            empty_polls: totals.empty_polls,
            overflows: totals.overflows,
            verify_failures: totals.verify_failures,
            works_in_submit,
            off_cpu: (1.0 - totals.on_cpu_ns / totals.timed_ns).max(0.0),
            instances_ns: totals.instances_ns,
            session_ns: totals.session_ns,
            buffers_ns: totals.buffers_ns,
        }
    }

    /// What a caller that has other work to do between polls would spend on a request.
    pub fn cpu_ns(&self) -> f64 {
        self.submit_ns + self.poll_ns + self.retry_ns
    }

    fn p50_ns(&self) -> f64 {
        self.timing
            .raw()
            .map_or(f64::NAN, |spread| spread.p50 as f64)
    }
}

/// The break-even sizes of one engine and configuration, against the baseline.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub engine: String,
    pub op: Op,
    pub depth: usize,
    pub batch: usize,
    pub level: u32,
    pub baseline: String,
    /// The buffer sizes that were measured, in ascending order.
    pub sizes: Vec<usize>,
    /// The smallest size from which the engine's median latency wins at every larger size.
    pub latency_from_size: Option<usize>,
    /// The same for the calling thread's CPU time.
    pub cpu_from_size: Option<usize>,
}

/// The results of a whole sweep.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// Extra rows of the software baseline at depth 1, where `rows` lacks them.
    pub baseline: Vec<Row>,
    pub answers: Vec<Answer>,
    /// The cost of reading the clock, which has been subtracted from each call's cost.
    pub timer_ns: f64,
    #[serde(skip)]
    pub trust: Trust,
}

impl Case {
    /// The case to compare this one with: the same work on `engine`, one request at a time.
    pub fn baseline(&self, engine: &str) -> Self {
        Self {
            engine: engine.into(),
            depth: 1,
            batch: 1,
            ..self.clone()
        }
    }
}

/// An engine's row, and the baseline's row for the same work.
struct Comparison<'a> {
    engine: &'a Row,
    baseline: &'a Row,
}

/// Whether two rows' cases differ in nothing but the buffer size.
fn same_series(a: &Row, b: &Row) -> bool {
    let resized = Case {
        size: b.case.size,
        ..a.case.clone()
    };
    resized == b.case
}

/// The smallest size from which the engine always has the lower `cost`. `series` is sorted by size.
fn break_even_size(series: &[Comparison], cost: fn(&Row) -> f64) -> Option<usize> {
    let wins = |pair: &&Comparison| cost(pair.engine) < MARGIN * cost(pair.baseline);
    let smallest_win = series.iter().rev().take_while(wins).last()?;
    Some(smallest_win.engine.case.size)
}

/// Compares every series in `rows` with the engine named `baseline`, whose own rows may be in
/// `baseline_rows` or in `rows`.
pub fn answers(rows: &[Row], baseline_rows: &[Row], baseline: &str) -> Vec<Answer> {
    let mut comparisons = Vec::new();
    for row in rows {
        if row.case.engine == baseline || row.verified == 0 {
            continue;
        }
        let wanted = row.case.baseline(baseline);
        let mut candidates = baseline_rows.iter().chain(rows);
        if let Some(found) = candidates.find(|candidate| candidate.case == wanted) {
            comparisons.push(Comparison {
                engine: row,
                baseline: found,
            });
        }
    }
    comparisons.sort_by_key(|pair| {
        let series_start = rows.iter().position(|row| same_series(row, pair.engine));
        (series_start, pair.engine.case.size)
    });

    let mut answers = Vec::new();
    for series in comparisons.chunk_by(|a, b| same_series(a.engine, b.engine)) {
        let case = &series[0].engine.case;
        answers.push(Answer {
            engine: case.engine.clone(),
            op: case.op,
            depth: case.depth,
            batch: case.batch,
            level: case.level,
            baseline: baseline.into(),
            sizes: series.iter().map(|pair| pair.engine.case.size).collect(),
            latency_from_size: break_even_size(series, Row::p50_ns),
            cpu_from_size: break_even_size(series, Row::cpu_ns),
        });
    }
    answers
}

/// An engine, as `offload --list` shows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Listing {
    pub engine: String,
    pub usable: bool,
    pub instance: Option<String>,
    pub numa_node: Option<u32>,
    pub polled: Option<bool>,
    /// The engine's description, and why it is not usable if it is not.
    pub note: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_pays_from_the_size_after_which_it_always_wins() {
        let row = |engine: &str, size, latency_ns, submit_ns| {
            let mut totals = Totals {
                verified: 1,
                submit_ns,
                empty_poll_ns: 1e9,
                ..Totals::default()
            };
            totals.latency.add(latency_ns);
            Row::new(
                Case {
                    engine: engine.into(),
                    op: Op::Compress,
                    size,
                    depth: 1,
                    batch: 1,
                    level: 1,
                    segments: 1,
                    threads: 1,
                },
                &totals,
                None,
            )
        };
        let software = [1, 2, 3, 4].map(|size| row("zlib", size, 100.0, 100.0));
        let engine = [(4, 50.0), (1, 50.0), (2, 99.0), (3, 90.0)]
            .map(|(size, ns)| row("card", size, ns, 5.0));
        let [answer] = &answers(&engine, &software, "zlib")[..] else {
            panic!()
        };
        assert_eq!(answer.latency_from_size, Some(3));
        assert_eq!(answer.cpu_from_size, Some(1));
    }
}
