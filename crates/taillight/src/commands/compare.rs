//! `taillight compare`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use taillight_analysis::compare::{ERROR_RATE, Gate, LOOKS, Side, compare, error_rate_of_look};
use taillight_present::units::counted;
use taillight_recording::{Calls, Patches, Settings};

use crate::comparison_folder;
use crate::console::{INTERRUPTED, interruption, progress, say};
use crate::input::Selection;
use crate::settings::Flags;
use crate::trial::{self, Failure, Stop};
use crate::values;
use crate::verdict::{Judging, cannot_judge};

const MAX_SIDES: usize = 64;
/// `--max-time` ends a comparison only after this many rounds.
const MIN_ROUNDS: usize = 3;

/// Run commands in turns, record each run, and say which is faster and why
///
/// Each later command is compared with the first. Without --runs, it goes on until the gates, or
/// else the verdict on wall time, are settled, or --max-time has passed. Ctrl-C reports what there is.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight compare ./old ./new\n  taillight compare --fail-if 'get:p99>+10%' ./old ./new\n  taillight compare -L size 1,32 './server --batch {size}'\n  taillight compare --overhead --calls all ./server"
)]
pub struct Compare {
    /// The commands, each quoted as one line for the shell
    #[arg(value_name = "COMMAND", required = true)]
    commands: Vec<String>,
    /// Run each command this many times
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    runs: Option<u32>,
    /// Without --runs, start no new round after this long
    #[arg(long, value_name = "T", default_value = "60s", value_parser = values::duration, conflicts_with = "runs")]
    max_time: u64,
    /// Kill a run that lasts this long, and stop
    #[arg(long, value_name = "T", default_value = "10min", value_parser = values::duration)]
    timeout: u64,
    /// Run each command this many times first. One such run always finds which functions to mute
    #[arg(short, long, value_name = "N", default_value = "1")]
    warmup: usize,
    /// Run this before each run. Give it once, or once for each command
    #[arg(short, long, value_name = "COMMAND")]
    prepare: Vec<String>,
    /// Run the commands for each of these values, in place of {NAME}. May be repeated
    #[arg(short = 'L', long, num_args = 2, value_names = ["NAME", "A,B"], allow_hyphen_values = true)]
    parameter_list: Vec<String>,
    /// Measure what recording costs: compare one command with and without the recorder
    #[arg(long)]
    overhead: bool,
    /// Compare only the functions, spans or requests with this name, in which * and ? are wildcards
    #[arg(long, conflicts_with = "overhead")]
    name: Option<String>,
    /// Keep the recordings here, in a folder for each command. An earlier comparison moves to DIR.old, and other files stay
    #[arg(short, long, value_name = "DIR", default_value = "taillight-compare")]
    output: PathBuf,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    judging: Judging,
}

/// The command of one side of the comparison, and how to record it.
#[derive(Clone)]
struct Contender {
    label: String,
    command: String,
    prepare: Option<String>,
    settings: Settings,
}

/// Why the rounds stopped early.
struct Halt {
    stop: Stop,
    /// The line of shell that was running.
    command: String,
}

/// How the rounds ended.
struct RoundsEnd {
    /// The error rate that is left for the verdict, after those spent on looking at it early.
    error_rate: f64,
    halt: Option<Halt>,
}

impl Compare {
    fn contenders(&self) -> Result<Vec<Contender>> {
        ensure!(
            self.prepare.len() <= 1 || self.prepare.len() == self.commands.len(),
            "give --prepare once, or once for each command"
        );
        let mut settings = self.flags.clone().settings(Patches::None);
        if settings.patches == Patches::All {
            settings.patches = Patches::Early;
        }
        let contender = |(index, command): (usize, &String)| Contender {
            label: command.clone(),
            command: command.clone(),
            prepare: self.prepare.get(index).or(self.prepare.first()).cloned(),
            settings: settings.clone(),
        };
        let mut all: Vec<_> = self.commands.iter().enumerate().map(contender).collect();
        let (parameters, _) = self.parameter_list.as_chunks();
        for [name, values] in parameters {
            let slot = format!("{{{name}}}");
            ensure!(
                self.commands
                    .iter()
                    .chain(&self.prepare)
                    .any(|line| line.contains(&slot)),
                "no command has {slot} in it"
            );
            let substitute = |base: &Contender, value: &str| Contender {
                label: if base.label.contains(&slot) {
                    base.label.replace(&slot, value)
                } else {
                    format!("{} ({name}={value})", base.label)
                },
                command: base.command.replace(&slot, value),
                prepare: base.prepare.as_ref().map(|line| line.replace(&slot, value)),
                ..base.clone()
            };
            all = all
                .iter()
                .flat_map(|base| {
                    values
                        .split(',')
                        .map(|value| substitute(base, value.trim()))
                })
                .take(MAX_SIDES + 1)
                .collect();
        }
        if self.overhead {
            ensure!(all.len() == 1, "--overhead takes one command");
            let label = std::mem::replace(&mut all[0].label, "the recorded command".into());
            all.insert(
                0,
                Contender {
                    label: format!("{label} alone"),
                    settings: Settings {
                        bare: true,
                        ..Settings::default()
                    },
                    ..all[0].clone()
                },
            );
        }
        ensure!(
            all.len() > 1,
            "name a second command, or use -L or --overhead"
        );
        ensure!(
            all.len() <= MAX_SIDES,
            "that makes over the limit of {MAX_SIDES} commands"
        );
        Ok(all)
    }

    /// Runs the `--prepare` command of `contender`, and then records its command to `file`.
    fn record(
        &self,
        contender: &Contender,
        file: &Path,
        interrupted: &AtomicBool,
    ) -> Result<Option<Halt>> {
        let run = |command: Command, line: &str| -> Result<Option<Halt>> {
            let stop = trial::run(command, self.timeout, interrupted)?;
            Ok(stop.map(|stop| Halt {
                stop,
                command: line.into(),
            }))
        };
        if let Some(line) = &contender.prepare {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]);
            if let Some(halt) = run(shell, line)? {
                return Ok(Some(halt));
            }
        }
        // The names of a C++ program's muted functions are longer than an argument may be.
        let settings = file.with_extension("json");
        fs::write(&settings, serde_json::to_vec(&contender.settings)?)?;
        let mut recorder = Command::new(std::env::current_exe()?);
        recorder
            .args(["record", "--settings"])
            .arg(settings)
            .arg("-o")
            .arg(file)
            .args(["sh", "-c", &contender.command]);
        run(recorder, &contender.command)
    }

    /// Runs rounds, in each of which every command runs once, and adds each whole round to `sides`.
    fn run_rounds(
        &self,
        mut contenders: Vec<Contender>,
        gates: &[Gate],
        sides: &mut [Side],
    ) -> Result<RoundsEnd> {
        let interrupted = interruption()?;
        // A recording stays here until its round is whole, so that all sides have as many runs.
        let drafts = tempfile::tempdir_in(&self.output)?;
        let draft = |side: usize| drafts.path().join(format!("{side}.tl"));
        // Without --runs, half of the error rate is spent on looking at the verdict between rounds.
        let final_error_rate = if self.runs.is_some() {
            ERROR_RATE
        } else {
            ERROR_RATE / 2.0
        };
        let ended = |halt| RoundsEnd {
            error_rate: final_error_rate,
            halt,
        };
        let mutes = !self.overhead && contenders[0].settings.calls == Calls::Auto;
        let warmups = if mutes {
            self.warmup.max(1)
        } else {
            self.warmup
        };
        let rounds = self
            .runs
            .map_or(LOOKS[LOOKS.len() - 1], |runs| runs as usize);
        let total_runs = (contenders.len() * (warmups + rounds)) as u64;
        let bar = progress(self.runs.is_some().then_some(total_runs), "");
        let run_round = |contenders: &[Contender], stage: &str| -> Result<Option<Halt>> {
            let mut order = Vec::from_iter(0..contenders.len());
            fastrand::shuffle(&mut order);
            for side in order {
                let label = taillight_present::printable(&contenders[side].label);
                bar.set_message(format!("{stage}: {label}"));
                if let Some(halt) = self.record(&contenders[side], &draft(side), &interrupted)? {
                    return Ok(Some(halt));
                }
                bar.inc(1);
            }
            Ok(None)
        };

        let mut warmup_runs = Side::default();
        for _ in 0..warmups {
            if let Some(halt) = run_round(&contenders, "warming up")? {
                return Ok(ended(Some(halt)));
            }
            for side in 0..contenders.len() {
                warmup_runs.add(&Selection::default().open(&[&draft(side)])?);
            }
        }
        if mutes {
            // Every side mutes the same functions, so that hooks cost all sides alike.
            for contender in &mut contenders {
                contender.settings.muted = Some(warmup_runs.muted.iter().cloned().collect());
            }
        }

        let mut selection = Selection::default();
        selection.name = self.name.clone();
        let began = Instant::now();
        for round in 1..=rounds {
            if let Some(halt) = run_round(&contenders, &format!("round {round}"))? {
                return Ok(ended(Some(halt)));
            }
            for (index, side) in sides.iter_mut().enumerate() {
                let file = self
                    .output
                    .join(comparison_folder::recording_name(index + 1, round));
                fs::rename(draft(index), &file)?;
                let run = selection.open(&[&file]);
                let run = run.with_context(|| format!("in a run of {}", side.label))?;
                self.judging.add(side, &run);
            }
            if round == 1 {
                check_gates(gates, sides)?;
            }
            if self.runs.is_some() {
                continue;
            }
            if let Some(error_rate) = error_rate_of_look(round)
                && compare(sides, gates, self.judging.threshold, error_rate).is_settled()
            {
                return Ok(RoundsEnd {
                    error_rate,
                    halt: None,
                });
            }
            if round >= MIN_ROUNDS && began.elapsed() > Duration::from_nanos(self.max_time) {
                break;
            }
        }
        Ok(ended(None))
    }

    pub fn run(self) -> Result<ExitCode> {
        let contenders = self.contenders()?;
        let folder = self.output.display();
        let labels: Vec<_> = contenders
            .iter()
            .map(|contender| contender.label.as_str())
            .collect();
        comparison_folder::prepare(&self.output, &labels)
            .with_context(|| format!("cannot keep the recordings in {folder}"))?;
        let gates = self.judging.gates(self.name.as_deref());
        let mut sides: Vec<_> = contenders
            .iter()
            .map(|contender| Side::new(contender.label.clone(), &gates))
            .collect();
        let RoundsEnd { error_rate, halt } = self.run_rounds(contenders, &gates, &mut sides)?;
        let kept = match sides[0].runs() {
            0 => "no round was finished, so no recording was kept".into(),
            runs => format!(
                "{} of each command kept in {folder}/1 to {folder}/{}",
                counted(runs as u64, "finished run", "finished runs"),
                sides.len()
            ),
        };
        if let Some(halt) = &halt
            && let Stop::Failed(failure) = &halt.stop
        {
            report_failure(&halt.command, failure);
            say(&kept);
            return Ok(ExitCode::from(failure.status));
        }
        say(&kept);
        if sides[0].runs() == 0 {
            return Ok(ExitCode::from(INTERRUPTED));
        }
        let comparison = compare(&sides, &gates, self.judging.threshold, error_rate);
        let status = self.judging.deliver(&comparison)?;
        if halt.is_some() {
            return Ok(ExitCode::from(INTERRUPTED));
        }
        Ok(status)
    }
}

/// Fails if a gate could never be judged, so that no more runs are spent on it.
fn check_gates(gates: &[Gate], sides: &[Side]) -> Result<()> {
    for gate in gates {
        if let Some(reason) = gate.early_obstacle(sides) {
            bail!(cannot_judge(&gate.text, &reason));
        }
    }
    Ok(())
}

fn report_failure(command: &str, failure: &Failure) {
    let mut message = format!("{command} {}", failure.how);
    if !failure.last_lines.is_empty() {
        message += ". Its output ended:";
    }
    say(&message);
    for line in &failure.last_lines {
        say(&format!("  {line}"));
    }
}
