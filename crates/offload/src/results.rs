//! What offload costs, and from which buffer size it pays.

use serde::Serialize;

use taillight_analysis::{Distribution, Timing, Trust};

/// An engine beats the baseline when it takes less than this share of its time.
const MARGIN: f64 = 0.95;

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
    pub size: usize,
    pub depth: usize,
    pub batch: usize,
    pub level: u32,
    pub segments: usize,
    pub threads: usize,
}

/// What one thread measured, or the sum of some.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub verified: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Of uncompressed data, in the timed part.
    pub bytes_per_ns: f64,
    pub latency: Distribution,
    /// Over all requests: waiting for room, in submit, in the engine, and until polled.
    pub stages_ns: [f64; 4],
    /// The calling thread's time in submits, useful polls, empty polls and submits that were refused.
    pub costs_ns: [f64; 4],
    pub retries: u64,
    pub empty_polls: u64,
    pub overflows: u64,
    pub verify_failures: u64,
    /// Requests that the first poll after their submit returned.
    pub prompt: u64,
    /// How long the timed part took, and for how much of that the calling thread had a CPU.
    pub timed_ns: f64,
    pub on_cpu_ns: f64,
    /// Finding instances, opening a session, and allocating buffers.
    pub setup_ns: [u64; 3],
}

impl Tally {
    pub fn absorb(&mut self, other: &Self) {
        macro_rules! add {
            ($($field:ident)*) => { $(self.$field += other.$field;)* };
        }
        add!(verified bytes_in bytes_out bytes_per_ns retries empty_polls overflows verify_failures prompt timed_ns on_cpu_ns);
        self.latency.absorb(&other.latency);
        self.stages_ns
            .iter_mut()
            .chain(&mut self.costs_ns)
            .zip(other.stages_ns.iter().chain(&other.costs_ns))
            .for_each(|(sum, more)| *sum += more);
        self.setup_ns =
            std::array::from_fn(|phase| self.setup_ns[phase].max(other.setup_ns[phase]));
    }
}

/// Stages and costs are means a request.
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
    pub works_in_submit: bool,
    /// The share of the timed part in which the calling thread had no CPU.
    pub off_cpu: f64,
    pub instances_ns: u64,
    pub session_ns: u64,
    pub buffers_ns: u64,
}

impl Row {
    pub fn new(case: Case, tally: &Tally, cycles_per_ns: Option<f64>) -> Self {
        let (requests, tenths) = (tally.latency.count(), |value: f64| {
            (value * 10.0).round() / 10.0
        });
        let mean = |sum: f64| tenths(sum.max(0.0) / requests.max(1) as f64);
        let ([waiting_ns, submitting_ns, in_engine_ns, until_polled_ns], costs) =
            (tally.stages_ns.map(mean), tally.costs_ns.map(mean));
        let ([submit_ns, poll_ns, empty_poll_ns, retry_ns], [instances_ns, session_ns, buffers_ns]) =
            (costs, tally.setup_ns);
        let [submit_cycles, poll_cycles, empty_poll_cycles, retry_cycles] =
            costs.map(|ns| cycles_per_ns.map(|rate| (rate * ns).round()));
        let Tally {
            verified,
            bytes_in,
            bytes_out,
            retries,
            empty_polls,
            overflows,
            verify_failures,
            ..
        } = *tally;
        let (plain, packed) = if case.op == Op::Compress {
            (bytes_in, bytes_out)
        } else {
            (bytes_out, bytes_in)
        };
        Self {
            case,
            requests,
            verified,
            bytes_in,
            bytes_out,
            ratio: (verified > 0).then(|| packed as f64 / plain as f64),
            gbit_per_s: 8.0 * tally.bytes_per_ns,
            rate_per_s: tenths(1e9 * tally.bytes_per_ns * requests as f64 / plain.max(1) as f64),
            timing: Timing::as_recorded(&tally.latency),
            waiting_ns,
            submitting_ns,
            in_engine_ns,
            until_polled_ns,
            submit_ns,
            poll_ns,
            empty_poll_ns,
            retry_ns,
            submit_cycles,
            poll_cycles,
            empty_poll_cycles,
            retry_cycles,
            retries,
            empty_polls,
            overflows,
            verify_failures,
            works_in_submit: verified > 0
                && tally.prompt as f64 > 0.9 * requests as f64
                && submitting_ns > in_engine_ns + until_polled_ns,
            off_cpu: (1.0 - tally.on_cpu_ns / tally.timed_ns).max(0.0),
            instances_ns,
            session_ns,
            buffers_ns,
        }
    }

    /// What a caller that has other work to do between polls would spend on a request.
    pub fn cpu_ns(&self) -> f64 {
        self.submit_ns + self.poll_ns + self.retry_ns
    }

    fn p50_ns(&self) -> f64 {
        self.timing.0.map_or(f64::NAN, |it| it.0.p50 as f64)
    }
}

/// The smallest of the sizes from which an engine beats the baseline at every larger one.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub engine: String,
    pub op: Op,
    pub depth: usize,
    pub batch: usize,
    pub level: u32,
    pub baseline: String,
    pub sizes: Vec<usize>,
    pub latency_from_size: Option<usize>,
    pub cpu_from_size: Option<usize>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// The software baseline at depth 1, where no row has that.
    pub baseline: Vec<Row>,
    pub answers: Vec<Answer>,
    /// What reading the clock takes. It is subtracted from each cost.
    pub timer_ns: f64,
    #[serde(skip)]
    pub trust: Trust,
}

impl Case {
    pub fn baseline(&self, engine: &str) -> Self {
        Self {
            engine: engine.into(),
            depth: 1,
            batch: 1,
            ..self.clone()
        }
    }
}

pub fn answers(rows: &[Row], more: &[Row], baseline: &str) -> Vec<Answer> {
    let base = |row: &Row| {
        more.iter()
            .chain(rows)
            .find(|it| it.case == row.case.baseline(baseline))
    };
    let mut pairs: Vec<_> = rows
        .iter()
        .filter(|row| row.case.engine != baseline && row.verified > 0)
        .filter_map(|row| Some((row, base(row)?)))
        .collect();
    let group = |row: &Row| Case {
        size: 0,
        ..row.case.clone()
    };
    pairs.sort_by_key(|it| {
        (
            rows.iter().position(|row| group(row) == group(it.0)),
            it.0.case.size,
        )
    });
    let answer = |pairs: &[(&Row, &Row)]| {
        let from = |figure: fn(&Row) -> f64| {
            pairs
                .iter()
                .rev()
                .take_while(|it| figure(it.0) < MARGIN * figure(it.1))
                .last()
                .map(|it| it.0.case.size)
        };
        let Case {
            engine,
            op,
            depth,
            batch,
            level,
            ..
        } = pairs[0].0.case.clone();
        Answer {
            engine,
            op,
            depth,
            batch,
            level,
            baseline: baseline.into(),
            sizes: pairs.iter().map(|it| it.0.case.size).collect(),
            latency_from_size: from(Row::p50_ns),
            cpu_from_size: from(Row::cpu_ns),
        }
    };
    pairs
        .chunk_by(|a, b| group(a.0) == group(b.0))
        .map(answer)
        .collect()
}

/// An engine, as `offload --list` shows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Listing {
    pub engine: String,
    pub usable: bool,
    pub instance: Option<String>,
    pub numa_node: Option<u32>,
    pub polled: Option<bool>,
    /// What it is, or why it is not usable.
    pub note: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_pays_from_the_size_after_which_it_always_wins() {
        let row = |engine: &str, size, latency_ns, submit_ns| {
            let mut tally = Tally {
                verified: 1,
                costs_ns: [submit_ns, 0.0, 1e9, 0.0],
                ..Tally::default()
            };
            tally.latency.add(latency_ns);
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
                &tally,
                None,
            )
        };
        let software = [1, 2, 3, 4].map(|size| row("zlib", size, 100.0, 100.0));
        let engine = [(4, 50.0), (1, 50.0), (2, 99.0), (3, 90.0)]
            .map(|(size, ns)| row("card", size, ns, 5.0));
        let [answer] = &answers(&engine, &software, "zlib")[..] else {
            panic!()
        };
        assert_eq!(
            (answer.latency_from_size, answer.cpu_from_size),
            (Some(3), Some(1))
        );
    }
}
