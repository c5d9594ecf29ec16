//! `taillight load`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use taillight_analysis::ranks::ranges;
use taillight_load::results::{Objective, Terms, outcome};
use taillight_load::{Address, Messages, Pace, Plan, Progress, Tls, read_payloads};
use taillight_present::units::{count, counted, duration};
use taillight_present::views;

use crate::console::{INTERRUPTED, Output, interruption, progress};
use crate::destination::Saved;
use crate::network::Network;
use crate::shards::Shards;
use crate::values;

const DEFAULT_NS: u64 = 10_000_000_000;
const SWEEP_STEPS: u64 = 10;
const MOST_STEPS: u64 = 1000;
const FASTEST: u64 = 100_000_000;

/// Each step's messages a second, or `None` for as many as possible.
#[derive(Clone)]
struct Rates(Vec<Option<u64>>);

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
    #[arg(long, value_name = "N", default_value = "1000", value_parser = rates)]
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
    #[arg(long, value_name = "pN<T", value_parser = objective)]
    slo: Option<(Objective, String)>,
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
    shard: Option<(u64, u64)>,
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

fn rates(text: &str) -> Result<Rates, String> {
    let rate = |text: &str| {
        values::positive(text.trim().trim_end_matches("/s")).and_then(|it| {
            if it <= FASTEST {
                Ok(it)
            } else {
                Err("the limit is 100M, or write max".into())
            }
        })
    };
    let Some((from, rest)) = text.split_once("..") else {
        if text.split(',').skip(1).any(|part| {
            part.starts_with('0')
                || (part.len() == 3
                    && text.split(',').next().is_some_and(|first| {
                        first.len() < 3 && first.bytes().all(|it| it.is_ascii_digit())
                    }))
        }) {
            return Err(
                "a comma parts the steps of a sweep, so write 100000 or 100k, or 10/s,500/s for two steps".into()
            );
        }
        return text
            .split(',')
            .map(|part| {
                (!part.trim().eq_ignore_ascii_case("max"))
                    .then(|| rate(part))
                    .transpose()
            })
            .collect::<Result<_, _>>()
            .map(Rates);
    };
    let (to, step) = rest
        .split_once(':')
        .map_or((rest, None), |(to, step)| (to, Some(step)));
    let (from, to) = (rate(from)?, rate(to)?);
    let span = to
        .checked_sub(from)
        .filter(|&span| span > 0)
        .ok_or("a sweep goes from a lower rate to a higher one")?;
    let rates: Vec<_> = match step.map(rate).transpose()? {
        Some(step) if span / step >= MOST_STEPS => {
            return Err(format!("that makes over the limit of {MOST_STEPS} steps"));
        }
        Some(step) => (from..=to).step_by(step as usize).collect(),
        None => (0..SWEEP_STEPS)
            .map(|index| from + span * index / (SWEEP_STEPS - 1))
            .collect(),
    };
    Ok(Rates(rates.into_iter().map(Some).collect()))
}

fn objective(text: &str) -> Result<(Objective, String), String> {
    let help = "write 'p99<1ms' or 'p99.9<5ms', in quotes, or the shell takes < for a redirection";
    let (name, limit) = text.split_once('<').ok_or(help)?;
    let percentile = match name.trim().to_lowercase().as_str() {
        "max" => Some(100.0),
        "p999" => Some(99.9),
        name => name
            .strip_prefix('p')
            .and_then(|number| number.parse().ok())
            .filter(|&it| it > 0.0 && it <= 100.0),
    };
    Ok((
        Objective {
            percentile: percentile.ok_or(help)?,
            under_ns: values::duration(limit.trim_start_matches('='))?,
        },
        text.trim().into(),
    ))
}

fn shard(text: &str) -> Result<(u64, u64), String> {
    let parts = text
        .split_once('/')
        .and_then(|(own, all)| Some((own.trim().parse().ok()?, all.trim().parse().ok()?)));
    parts
        .filter(|&(own, all)| own < all && all <= 1 << 24)
        .ok_or_else(|| "write I/N, where I is from 0 to N - 1".into())
}

impl Load {
    fn plan(&self, shard: (u64, u64)) -> Result<Plan> {
        let (is_echo, rates) = (self.network.is_echo(), &self.rate.0);
        let tls = self.network.tls(
            &self.target,
            self.ca.is_some() || self.insecure || self.keypair.is_some(),
        )?;
        let (most_bytes, of) = if tls.is_solana {
            (4096, "a Solana transaction")
        } else if self.target.is_quic {
            (16 << 20, "a stream")
        } else {
            (65_507, "a UDP datagram")
        };
        ensure!(
            self.size <= most_bytes,
            "--size {} is over the limit of {most_bytes} bytes for {of}",
            self.size
        );
        ensure!(
            is_echo || self.target.is_quic || (self.slo.is_none() && self.out.is_none()),
            "one-way UDP has no latency for --slo or -o. Use --mode echo"
        );
        ensure!(
            self.connections.is_none_or(|it| it >= self.threads),
            "each of the --threads needs one of the --connections"
        );
        ensure!(
            self.duration != Some(0) && (1..=3_600_000_000_000).contains(&self.timeout),
            "--duration and --timeout must be above 0, and --timeout at most an hour"
        );
        let duration_ns =
            self.duration
                .unwrap_or(if self.count.is_some() && !rates.contains(&None) {
                    u64::MAX
                } else {
                    DEFAULT_NS / rates.len() as u64
                });
        Ok(Plan {
            target: self.target.clone(),
            steps: rates
                .iter()
                .map(|rate| Pace {
                    per_second: rate.map(|it| it as f64),
                    is_poisson: self.poisson,
                    duration_ns,
                    count: self.count,
                })
                .collect(),
            messages: match &self.payloads {
                Some(path) => read_payloads(path, most_bytes as usize)?,
                None => Messages::generated(
                    self.size as usize,
                    self.network.speaks_sockperf(),
                    is_echo && !self.target.is_quic,
                )?,
            },
            is_echo,
            connections: self.connections.unwrap_or(self.threads) as usize,
            threads: self.threads as usize,
            shard,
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

    pub fn run(self) -> Result<ExitCode> {
        let place = taillight_sampler::launcher::place().filter(|_| self.shard.is_none());
        let place = place
            .map(|it| {
                it.ranks
                    .map(|ranks| (it.rank, ranks))
                    .context("the launcher does not say how many ranks there are, so give --shard")
            })
            .transpose()?;
        let plan = self.plan(
            self.shard
                .or(place.map(|(rank, ranks)| (rank.into(), ranks.into())))
                .unwrap_or((0, 1)),
        )?;
        let mut saved = self
            .out
            .as_deref()
            .map(|path| Saved::create(path, Some(plan.target.to_string())))
            .transpose()?;
        let shards = place.map(|(rank, ranks)| {
            Shards::new(self.out.as_deref().unwrap_or(Path::new(".")), rank, ranks)
        });
        taillight_capture::raise_descriptor_limit();

        let (stop, bar, mut steps) = (interruption()?, progress(None, "connecting"), Vec::new());
        let show = |step: usize,
                    Progress {
                        sent,
                        completed,
                        failed,
                        p99_ns,
                    }| {
            let answers = (completed > 0).then(|| {
                format!(
                    ", {} completed, p99 {}",
                    count(completed),
                    duration(p99_ns as f64)
                )
            });
            bar.set_message(format!(
                "step {} of {}: {} sent{}, {} unsent or lost",
                step + 1,
                plan.steps.len(),
                count(sent),
                answers.unwrap_or_default(),
                count(failed)
            ));
        };
        let result = taillight_load::run(
            &plan,
            saved.as_mut().map(|it| &mut it.request_log),
            &stop,
            show,
            &mut steps,
        );
        drop(bar);
        if steps.is_empty() {
            return Ok(result.map(|()| ExitCode::SUCCESS)?);
        }
        let kept = saved.map_or(Ok(()), Saved::finish);
        if let Some(missing) = shards.map_or(Ok(Some(Vec::new())), |it| it.gather(&mut steps))? {
            let mut outcome = outcome(
                &steps,
                Terms {
                    is_quic: plan.target.is_quic,
                    is_echo: plan.is_echo,
                    objective: self.slo.as_ref().map(|it| it.0),
                },
            );
            outcome.trust.complete = missing.is_empty();
            outcome
                .trust
                .warnings
                .extend((!missing.is_empty()).then(|| {
                    format!(
                        "these ranks left no results in a folder that rank 0 can see: {}",
                        ranges(&missing)
                    )
                }));
            let shared = place
                .map(|it| format!(", from {}", counted(it.1.into(), "rank", "ranks")))
                .or(self.shard.map(|(own, all)| format!(", shard {own}/{all}")));
            let title = format!(
                "{}, {}{}",
                plan.target,
                if plan.is_echo { "echo" } else { "one-way" },
                shared.unwrap_or_default()
            );
            self.output.print(|screen| {
                views::load::print(
                    screen,
                    &outcome,
                    &title,
                    self.slo.as_ref().map(|it| it.1.as_str()),
                )
            })?;
        }
        kept.and(result.map_err(Into::into))?;
        Ok(if stop.load(Relaxed) {
            ExitCode::from(INTERRUPTED)
        } else {
            ExitCode::SUCCESS
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rates_read_as_people_type_them() {
        let read = |text| {
            super::rates(text)
                .map(|rates| rates.0.iter().map(|it| it.unwrap_or(0)).collect::<Vec<_>>())
                .ok()
        };
        assert_eq!(
            ["100k", "100000", "0.1M", "100K/s"].map(read),
            [(); 4].map(|()| Some(vec![100_000]))
        );
        assert_eq!(
            ["1.5M, max", "1k..3k:1k", "100,500"].map(read),
            [vec![1_500_000, 0], vec![1000, 2000, 3000], vec![100, 500]].map(Some)
        );
        assert_eq!(read("10k..100k").unwrap()[1], 20_000);
        assert!(
            ["100,000", "1,500", "0", "5k..1k", "fast"]
                .iter()
                .all(|text| read(text).is_none())
        );
    }
}
