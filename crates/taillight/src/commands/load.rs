//! `taillight load`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use taillight_analysis::ranks::ranges;
use taillight_load::results::{Objective, RunSettings, outcome};
use taillight_load::{Address, Messages, Pace, Plan, Progress, Tls, read_payloads};
use taillight_present::units::{count, counted, duration};
use taillight_present::views;

use crate::console::{INTERRUPTED, Output, interruption, progress};
use crate::destination::Saved;
use crate::network::Network;
use crate::rate_syntax::{self, Rates};
use crate::shards::{Gathered, Shards};
use crate::values;

/// How long all steps last together, without `--duration`.
const DEFAULT_DURATION_NS: u64 = 10_000_000_000;
const MAX_SHARDS: u64 = 1 << 24;
const MAX_TIMEOUT_NS: u64 = 3_600_000_000_000;

/// The value of `--slo`.
#[derive(Clone)]
struct Slo {
    objective: Objective,
    /// As the user typed it.
    text: String,
}

/// This process sends the messages whose sequence number is `index` modulo `count`.
#[derive(Clone, Copy)]
struct Shard {
    index: u64,
    count: u64,
}

/// The largest message that a transport takes.
struct SizeLimit {
    bytes: u64,
    /// What carries a message, as in "a UDP datagram".
    carrier: &'static str,
}

/// Send messages to a UDP or QUIC server on a schedule, and account for every one
///
/// Latency counts from when a message was due, so a server that stalls cannot hide.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight load udp://127.0.0.1:9000 --mode echo --rate 10k..100k --slo 'p99<1ms'\n  taillight load quic://127.0.0.1:8009 --preset solana-tpu --payloads transactions.hex --rate 50k"
)]
pub struct Load {
    /// udp://HOST:PORT or quic://HOST:PORT
    target: Address,
    /// Messages a second over all threads and shards: 100k, max, or a sweep such as 10k,50k or 10k..100k or 10k..100k:5k
    #[arg(long, value_name = "N", default_value = "1000", value_parser = rate_syntax::rates)]
    rate: Rates,
    /// Space messages at random, as independent clients would, and not evenly
    #[arg(long)]
    poisson: bool,
    /// How long each rate lasts [default: 10s in all, or until --count]
    #[arg(long, value_name = "T", value_parser = values::duration)]
    duration: Option<u64>,
    /// End each rate after this many messages
    #[arg(long, value_name = "N", value_parser = values::positive)]
    count: Option<u64>,
    /// Say which rates meet a limit such as 'p99<1ms'. Messages that never complete count against it
    #[arg(long, value_name = "pN<T", value_parser = slo)]
    slo: Option<Slo>,
    /// Bytes in a generated message, which starts with its sequence number
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = values::size)]
    size: u64,
    /// Replay these messages in turn: one a line, in hex or base64
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "header"])]
    payloads: Option<PathBuf>,
    /// Sockets or connections, over all threads [default: one a thread]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=60_000))]
    connections: Option<u32>,
    /// Threads, which take turns by sequence number
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=256))]
    threads: u32,
    /// Send only the messages whose number leaves I when divided by N [default: from mpirun or srun]
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Give up on a message that has waited this long to be sent, or to complete
    #[arg(long, value_name = "T", default_value = "1s", value_parser = values::duration)]
    timeout: u64,
    /// Save the messages as requests in a recording
    #[arg(short, long = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    network: Network,
    /// Trust these certificates or authorities, in PEM form [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "QUIC")]
    ca: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, conflicts_with = "ca", help_heading = "QUIC")]
    insecure: bool,
    /// Make the preset's client certificate from this Solana keypair file [default: a new key]
    #[arg(long, value_name = "FILE", requires = "preset", help_heading = "QUIC")]
    keypair: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn slo(text: &str) -> Result<Slo, String> {
    let help = "write 'p99<1ms' or 'p99.9<5ms', in quotes, or the shell takes < for a redirection";
    let (name, limit) = text.split_once('<').ok_or(help)?;
    let percentile = match name.trim().to_lowercase().as_str() {
        "max" => Some(100.0),
        "p999" => Some(99.9),
        name => name
            .strip_prefix('p')
            .and_then(|number| number.parse().ok())
            .filter(|&percentile| percentile > 0.0 && percentile <= 100.0),
    };
    Ok(Slo {
        objective: Objective {
            percentile: percentile.ok_or(help)?,
            under_ns: values::duration(limit.trim_start_matches('='))?,
        },
        text: text.trim().into(),
    })
}

fn shard(text: &str) -> Result<Shard, String> {
    if let Some((index, count)) = text.split_once('/')
        && let Ok(index) = index.trim().parse()
        && let Ok(count) = count.trim().parse()
        && index < count
        && count <= MAX_SHARDS
    {
        return Ok(Shard { index, count });
    }
    Err("write I/N, where I is from 0 to N - 1".into())
}

/// The shard of this process's rank, if it runs under mpirun or srun.
fn shard_from_launcher() -> Result<Option<Shard>> {
    let Some(place) = taillight_sampler::launcher::place() else {
        return Ok(None);
    };
    let ranks = place
        .ranks
        .context("the launcher does not say how many ranks there are, so give --shard")?;
    Ok(Some(Shard {
        index: place.rank.into(),
        count: ranks.into(),
    }))
}

/// The progress line. `step` counts from 0.
fn describe_progress(step: usize, steps: usize, progress: Progress) -> String {
    let mut text = format!(
        "step {} of {steps}: {} sent",
        step + 1,
        count(progress.sent)
    );
    if progress.completed > 0 {
        text += &format!(
            ", {} completed, p99 {}",
            count(progress.completed),
            duration(progress.p99_ns as f64)
        );
    }
    format!("{text}, {} unsent or lost", count(progress.failed))
}

impl Load {
    fn plan(&self, shard: Shard) -> Result<Plan> {
        let is_echo = self.network.is_echo();
        let rates = &self.rate.steps;
        let tls = self.network.tls(
            &self.target,
            self.ca.is_some() || self.insecure || self.keypair.is_some(),
        )?;
        let limit = if tls.is_solana {
            SizeLimit {
                bytes: 4096,
                carrier: "a Solana transaction",
            }
        } else if self.target.is_quic {
            SizeLimit {
                bytes: 16 << 20,
                carrier: "a stream",
            }
        } else {
            SizeLimit {
                bytes: 65_507,
                carrier: "a UDP datagram",
            }
        };
        ensure!(
            self.size <= limit.bytes,
            "--size {} is over the limit of {} bytes for {}",
            self.size,
            limit.bytes,
            limit.carrier
        );
        ensure!(
            is_echo || self.target.is_quic || (self.slo.is_none() && self.out.is_none()),
            "one-way UDP has no latency for --slo or -o. Use --mode echo"
        );
        ensure!(
            self.connections
                .is_none_or(|connections| connections >= self.threads),
            "each of the --threads needs one of the --connections"
        );
        ensure!(
            self.duration != Some(0) && (1..=MAX_TIMEOUT_NS).contains(&self.timeout),
            "--duration and --timeout must be above 0, and --timeout at most an hour"
        );
        let duration_ns = match self.duration {
            Some(duration_ns) => duration_ns,
            None if self.count.is_some() && !rates.contains(&None) => u64::MAX,
            None => DEFAULT_DURATION_NS / rates.len() as u64,
        };
        Ok(Plan {
            target: self.target.clone(),
            steps: rates
                .iter()
                .map(|rate| Pace {
                    per_second: rate.map(|rate| rate as f64),
                    is_poisson: self.poisson,
                    duration_ns,
                    count: self.count,
                })
                .collect(),
            messages: match &self.payloads {
                Some(path) => read_payloads(path, limit.bytes as usize)?,
                None => Messages::generated(
                    self.size as usize,
                    self.network.speaks_sockperf(),
                    is_echo && !self.target.is_quic,
                )?,
            },
            is_echo,
            connections: self.connections.unwrap_or(self.threads) as usize,
            threads: self.threads as usize,
            shard: (shard.index, shard.count),
            timeout_ns: self.timeout,
            busy_polls: self.network.busy_poll,
            tls: Tls {
                authorities: self.ca.clone(),
                is_insecure: self.insecure,
                keypair: self.keypair.clone(),
                ..tls
            },
        })
    }

    fn title(&self, launcher_shard: Option<Shard>) -> String {
        let mode = if self.network.is_echo() {
            "echo"
        } else {
            "one-way"
        };
        let mut title = format!("{}, {mode}", self.target);
        if let Some(shard) = launcher_shard {
            title += &format!(", from {}", counted(shard.count, "rank", "ranks"));
        } else if let Some(shard) = self.shard {
            title += &format!(", shard {}/{}", shard.index, shard.count);
        }
        title
    }

    pub fn run(self) -> Result<ExitCode> {
        let launcher_shard = match self.shard {
            Some(_) => None,
            None => shard_from_launcher()?,
        };
        let whole = Shard { index: 0, count: 1 };
        let plan = self.plan(self.shard.or(launcher_shard).unwrap_or(whole))?;
        let mut saved = match &self.out {
            Some(path) => Some(Saved::create(path, Some(plan.target.to_string()))?),
            None => None,
        };
        let shared_folder = self.out.as_deref().unwrap_or(Path::new("."));
        let shards = launcher_shard
            .map(|shard| Shards::new(shared_folder, shard.index as u32, shard.count as u32));
        taillight_capture::raise_descriptor_limit();

        let stop = interruption()?;
        let bar = progress(None, "connecting");
        let show =
            |step, progress| bar.set_message(describe_progress(step, plan.steps.len(), progress));
        let mut steps = Vec::new();
        let result = taillight_load::run(
            &plan,
            saved.as_mut().map(|saved| &mut saved.request_log),
            &stop,
            show,
            &mut steps,
        );
        drop(bar);
        if steps.is_empty() {
            result?;
            return Ok(ExitCode::SUCCESS);
        }
        // The results so far are printed before an error of the run, or of the recording, is.
        let save_result = saved.map_or(Ok(()), Saved::finish);
        let gathered = match shards {
            Some(shards) => shards.gather(&mut steps)?,
            None => Gathered::Here {
                missing_ranks: Vec::new(),
            },
        };
        if let Gathered::Here { missing_ranks } = gathered {
            let settings = RunSettings {
                is_quic: plan.target.is_quic,
                is_echo: plan.is_echo,
                objective: self.slo.as_ref().map(|slo| slo.objective),
            };
            let mut outcome = outcome(&steps, settings);
            outcome.trust.complete = missing_ranks.is_empty();
            if !missing_ranks.is_empty() {
                outcome.trust.warnings.push(format!(
                    "these ranks left no results in a folder that rank 0 can see: {}",
                    ranges(&missing_ranks)
                ));
            }
            let title = self.title(launcher_shard);
            let slo_text = self.slo.as_ref().map(|slo| slo.text.as_str());
            self.output
                .print(|screen| views::load::print(screen, &outcome, &title, slo_text))?;
        }
        save_result?;
        result?;
        Ok(if stop.load(Relaxed) {
            ExitCode::from(INTERRUPTED)
        } else {
            ExitCode::SUCCESS
        })
    }
}
