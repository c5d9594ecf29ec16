//! `taillight offload`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use taillight_analysis::Trust;
use taillight_offload::engines::{self, ENGINES};
use taillight_offload::results::{Case, Op, Outcome, Row, answers};
use taillight_offload::{Bench, Length, TickClock, corpus};
use taillight_present::views;

use crate::console::{INTERRUPTED, Output, interruption, progress};
use crate::destination::Saved;
use crate::values;

const MAX_ROWS: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Direction {
    Compress,
    Decompress,
}

/// Measure what handing compression to an engine costs, and from which buffer size it pays
///
/// Lists sweep, with a row for each combination. Every output is checked, outside the timed part.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  taillight offload corpus/ --engine worker,dpdk --size 1k,4k,64k --depth 1,32"
)]
pub struct Offload {
    /// The corpus: files or folders [default: 2 MB of generated text]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Say which engines are usable here, and why the others are not
    #[arg(long)]
    list: bool,
    /// The engines to measure
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "worker", value_parser = PossibleValuesParser::new(ENGINES.map(|(name, help)| PossibleValue::new(name).help(help))))]
    engine: Vec<String>,
    /// The software to set them against
    #[arg(long, value_name = "NAME", default_value = "zlib", value_parser = ["zlib", "isal"])]
    baseline: String,
    /// What to do. For decompress, software prepares the input
    #[arg(long, value_enum, value_delimiter = ',', default_value = "compress")]
    op: Vec<Direction>,
    /// Uncompressed bytes in a buffer
    #[arg(long, value_name = "BYTES", value_delimiter = ',', default_value = "256,1k,4k,16k,64k", value_parser = size)]
    size: Vec<usize>,
    /// Requests in flight on a thread [default: the batch]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=2048))]
    depth: Vec<u16>,
    /// Requests in one submit, up to the depth
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = clap::value_parser!(u16).range(1..=2048))]
    batch: Vec<u16>,
    /// The level of compression. ISA-L's highest is 3
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = clap::value_parser!(u32).range(1..=9))]
    level: Vec<u32>,
    /// Pieces in each buffer list
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    segments: u16,
    /// Pinned threads, each of which goes through the whole corpus on an instance of its own
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// Go through the corpus this many times for each row
    #[arg(long, value_name = "N", value_parser = values::positive, conflicts_with = "duration")]
    loops: Option<u64>,
    /// Run each row for about this long
    #[arg(long, value_name = "T", default_value = "500ms", value_parser = values::duration)]
    duration: u64,
    /// Requests a second over all threads. Latency then counts from when each was due
    #[arg(long, value_name = "N", value_parser = values::positive)]
    rate: Option<u64>,
    /// Make each destination too small at first, so that every request overflows and is sent again
    #[arg(long)]
    overflow: bool,
    /// Have zlib, isal and worker make a new stream for each buffer. The baseline still reuses its own
    #[arg(long)]
    fresh_stream: bool,
    /// Give up on an engine that completes nothing for this long
    #[arg(long, value_name = "T", default_value = "5s", value_parser = values::duration)]
    timeout: u64,
    /// DPDK's EAL arguments, in one word
    #[arg(
        long,
        value_name = "ARGUMENTS",
        allow_hyphen_values = true,
        default_value = "--no-pci --no-huge -m 2048 --no-shconf --no-telemetry --vdev=compress_isal"
    )]
    eal: String,
    /// Save the requests and their stages in a recording
    #[arg(short, long = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = values::size(text)? as usize;
    if !(1..=64 << 20).contains(&bytes) {
        return Err("write a size from 1 byte to 64M".into());
    }
    Ok(bytes)
}

/// An engine that is ready for requests.
struct Started<E> {
    engine: E,
    /// How long the engine took to start.
    startup_ns: u64,
}

/// Every combination of one of `cases` with one of `values`, which `set` writes into the case.
fn vary<T>(cases: Vec<Case>, values: &[T], set: impl Fn(&mut Case, &T)) -> Vec<Case> {
    let with = |case: &Case, value| {
        let mut case = case.clone();
        set(&mut case, value);
        case
    };
    cases
        .iter()
        .flat_map(|case| values.iter().map(|value| with(case, value)))
        .take(MAX_ROWS + 1)
        .collect()
}

impl Offload {
    fn cases(&self) -> Result<Vec<Case>> {
        let first = Case {
            engine: String::new(),
            op: Op::Compress,
            size: 0,
            depth: 0,
            batch: 0,
            level: 0,
            segments: self.segments.into(),
            threads: self.threads.into(),
        };
        let cases = vary(vec![first], &self.engine, |case, engine| {
            case.engine = engine.clone()
        });
        let cases = vary(cases, &self.op, |case, op| {
            case.op = if let Direction::Compress = op {
                Op::Compress
            } else {
                Op::Decompress
            }
        });
        let cases = vary(cases, &self.level, |case, &level| case.level = level);
        let cases = vary(cases, &self.batch, |case, &batch| {
            case.batch = batch.into();
            case.depth = batch.into();
        });
        let cases = if self.depth.is_empty() {
            cases
        } else {
            vary(cases, &self.depth, |case, &depth| case.depth = depth.into())
        };
        let mut cases = vary(cases, &self.size, |case, &size| case.size = size);
        ensure!(
            cases.len() <= MAX_ROWS,
            "that makes over the limit of {MAX_ROWS} rows"
        );
        cases.retain(|case| case.batch <= case.depth);
        ensure!(!cases.is_empty(), "--batch is larger than --depth");
        Ok(cases)
    }

    /// Adds each row to `rows` or `baseline` as it is finished.
    fn sweep(
        &self,
        bench: &Bench,
        cases: &[Case],
        mut saved: Option<&mut Saved>,
        rows: &mut Vec<Row>,
        baseline: &mut Vec<Row>,
    ) -> Result<()> {
        let mut engines = BTreeMap::new();
        let names: BTreeSet<_> = self.engine.iter().chain([&self.baseline]).collect();
        for name in names {
            let began = Instant::now();
            let engine = engines::start(name, &self.eal)
                .with_context(|| format!("the engine {name} is not usable"))?;
            let startup_ns = began.elapsed().as_nanos() as u64;
            engines.insert(name, Started { engine, startup_ns });
        }
        let bar = progress(Some(cases.len() as u64), "");
        let baseline_bench = Bench {
            overflows: false,
            fresh_stream: false,
            ..*bench
        };
        for case in bar.wrap_iter(cases.iter()) {
            if bench.stop.load(Relaxed) {
                break;
            }
            let Started { engine, startup_ns } = &engines[&case.engine];
            let name = views::offload::name(case);
            bar.set_message(name.clone());
            let row = bench
                .row(
                    &**engine,
                    case,
                    saved
                        .as_mut()
                        .map(|saved| (&mut saved.request_log, name.clone())),
                )
                .context(name)?;
            rows.push(Row {
                instances_ns: row.instances_ns + startup_ns,
                ..row
            });
            let base = case.baseline(&self.baseline);
            let base_is_in_cases = cases.contains(&base) && !self.overflow && !self.fresh_stream;
            if case.engine != self.baseline
                && engine.does_work()
                && !base_is_in_cases
                && baseline.iter().all(|row| row.case != base)
            {
                baseline.push(baseline_bench.row(&*engines[&self.baseline].engine, &base, None)?);
            }
        }
        Ok(())
    }

    fn caveats(&self, corpus_bytes: usize, rows: &[Row]) -> Vec<String> {
        let has = |prefix: &str| self.engine.iter().any(|name| name.starts_with(prefix));
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        // The worker engine needs a core besides those of the calling threads.
        let needed_cores = usize::from(self.threads) + usize::from(has("worker"));
        let mut caveats = Vec::new();
        if has("qat") {
            caveats.push(
                "the qat engine has been tested against a test double, and never on hardware",
            );
        }
        if cores < needed_cores {
            caveats.push("there are too few cores, so threads took turns on one");
        }
        if rows.iter().any(|row| row.off_cpu > 0.1) {
            caveats.push("the calling thread was off its CPU for over a tenth of a row, which inflates its costs. Give it a core of its own, with taskset");
        }
        if self.size.iter().any(|&size| size > corpus_bytes) {
            caveats
                .push("a --size is larger than the corpus, so its buffer is only as large as that");
        }
        caveats.into_iter().map(String::from).collect()
    }

    pub fn run(self) -> Result<ExitCode> {
        if self.list {
            self.output
                .print(|screen| views::offload::list(screen, &engines::list(&self.eal)))?;
            return Ok(ExitCode::SUCCESS);
        }
        let cases = self.cases()?;
        let corpus = corpus(&self.files)?;
        let stop = interruption()?;
        let bench = Bench {
            corpus: &corpus,
            length: self.loops.map_or(
                Length::Lasting(Duration::from_nanos(self.duration)),
                Length::Loops,
            ),
            rate: self.rate,
            overflows: self.overflow,
            fresh_stream: self.fresh_stream,
            timeout: Duration::from_nanos(self.timeout),
            stopwatch: TickClock::calibrate(),
            stop: &stop,
        };
        let mut saved = match &self.out {
            Some(path) => Some(Saved::create(path, None)?),
            None => None,
        };
        let mut rows = Vec::new();
        let mut baseline = Vec::new();
        let result = self.sweep(&bench, &cases, saved.as_mut(), &mut rows, &mut baseline);
        if !rows.is_empty() {
            let trust = Trust {
                complete: rows.len() == cases.len(),
                warnings: self.caveats(corpus.len(), &[&rows[..], &baseline].concat()),
                ..Trust::default()
            };
            let outcome = Outcome {
                answers: answers(&rows, &baseline, &self.baseline),
                rows,
                baseline,
                timer_ns: bench.stopwatch.cost * bench.stopwatch.ns_per_tick,
                trust,
            };
            let save_result = saved.map_or(Ok(()), Saved::finish);
            self.output
                .print(|screen| views::offload::print(screen, &outcome))?;
            save_result?;
        }
        result?;
        if stop.load(Relaxed) {
            return Ok(ExitCode::from(INTERRUPTED));
        }
        Ok(ExitCode::SUCCESS)
    }
}
