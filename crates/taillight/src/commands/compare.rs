//! `taillight compare`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use taillight_analysis::compare::{ERROR_RATE, LOOKS, Side, Verdict, compare, error_rate_of_look};
use taillight_recording::{Calls, Settings};

use crate::console::{INTERRUPTED, interruption, progress, say};
use crate::input::Selection;
use crate::settings::Flags;
use crate::trial::{self, Stop};
use crate::values;
use crate::verdict::Judging;

/// It lists the sides, and marks a folder as one that `compare` may replace.
const LISTING: &str = "commands.txt";
const MOST_SIDES: usize = 64;
const FEWEST_ROUNDS: usize = 3;

/// Run commands in turns, record each run, and say which is faster and why
///
/// Each later command is set against the first. Without --runs, it goes on until the verdict is
/// settled or --max-time has passed. Ctrl-C reports what there is.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  taillight compare ./old ./new\n  taillight compare -L size 1,32 './server --batch {size}'\n  taillight compare --overhead --calls all ./server"
)]
pub struct Compare {
    /// Lines for the shell
    #[arg(value_name = "COMMAND", required = true)]
    commands: Vec<String>,
    /// Run each command this many times
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    runs: Option<u32>,
    /// Without --runs, start no new round after this long
    #[arg(long, value_name = "T", default_value = "60s", value_parser = values::duration, conflicts_with = "runs")]
    max_time: u64,
    /// Take a run that lasts this long to have hung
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
    /// Set one command, recorded with the flags below, against itself with no recorder
    #[arg(long)]
    overhead: bool,
    /// Keep the recordings here, in a folder for each command. An earlier comparison is kept as DIR.old
    #[arg(short, long, value_name = "DIR", default_value = "taillight-compare")]
    output: PathBuf,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    judging: Judging,
}

#[derive(Clone)]
struct Contender {
    label: String,
    command: String,
    prepare: Option<String>,
    settings: Settings,
}

/// Why the rounds stopped early, and at which command.
type Halt = (Stop, String);

fn make_folders(folder: &Path, contenders: &[Contender]) -> Result<()> {
    let is_ours = |folder: &Path| {
        folder.join(LISTING).exists()
            || folder
                .read_dir()
                .map_or(!folder.exists(), |mut it| it.next().is_none())
    };
    let old = PathBuf::from(format!("{}.old", folder.components().as_path().display()));
    if folder.join(LISTING).exists() {
        ensure!(is_ours(&old), "{} holds other files", old.display());
        old.exists().then(|| fs::remove_dir_all(&old)).transpose()?;
        fs::rename(folder, old)?;
    }
    ensure!(is_ours(folder), "it holds other files, so name another -o");
    (1..=contenders.len())
        .try_for_each(|side| fs::create_dir_all(folder.join(side.to_string())))?;
    Ok(fs::write(
        folder.join(LISTING),
        (1..)
            .zip(contenders)
            .map(|(side, it)| format!("{side}: {}\n", it.label))
            .collect::<String>(),
    )?)
}

impl Compare {
    fn contenders(&self) -> Result<Vec<Contender>> {
        ensure!(
            self.prepare.len() <= 1 || self.prepare.len() == self.commands.len(),
            "give --prepare once, or once for each command"
        );
        let contender = |(index, command): (usize, &String)| Contender {
            label: command.clone(),
            command: command.clone(),
            prepare: self.prepare.get(index).or(self.prepare.first()).cloned(),
            settings: self.flags.clone().settings(),
        };
        let mut all: Vec<_> = self.commands.iter().enumerate().map(contender).collect();
        for [name, values] in self.parameter_list.as_chunks().0 {
            let slot = format!("{{{name}}}");
            ensure!(
                self.commands
                    .iter()
                    .chain(&self.prepare)
                    .any(|it| it.contains(&slot)),
                "no command has {slot} in it"
            );
            let with = |it: &Contender, value: &str| Contender {
                label: if it.label.contains(&slot) {
                    it.label.replace(&slot, value)
                } else {
                    format!("{} ({name}={value})", it.label)
                },
                command: it.command.replace(&slot, value),
                prepare: it.prepare.as_ref().map(|line| line.replace(&slot, value)),
                ..it.clone()
            };
            all = all
                .iter()
                .flat_map(|it| values.split(',').map(|value| with(it, value.trim())))
                .take(MOST_SIDES + 1)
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
            all.len() <= MOST_SIDES,
            "that makes over the limit of {MOST_SIDES} commands"
        );
        Ok(all)
    }

    fn record(
        &self,
        contender: &Contender,
        file: &Path,
        interrupted: &AtomicBool,
    ) -> Result<Result<(), Halt>> {
        let (mut shell, mut recorder) =
            (Command::new("sh"), Command::new(std::env::current_exe()?));
        shell.arg("-c").args(&contender.prepare);
        recorder
            .args([
                "record",
                "--settings",
                &serde_json::to_string(&contender.settings)?,
                "-o",
            ])
            .arg(file)
            .args(["sh", "-c", &contender.command]);
        for (line, command) in contender
            .prepare
            .iter()
            .zip([shell])
            .chain([(&contender.command, recorder)])
        {
            if let Err(stop) = trial::run(command, self.timeout, interrupted)? {
                return Ok(Err((stop, line.clone())));
            }
        }
        Ok(Ok(()))
    }

    /// Fills `sides` with whole rounds. Returns the error rate that is left for the verdict.
    fn play(
        &self,
        mut contenders: Vec<Contender>,
        sides: &mut [Side],
    ) -> Result<(f64, Option<Halt>)> {
        let (interrupted, drafts) = (interruption()?, tempfile::tempdir_in(&self.output)?);
        let last_rate = if self.runs.is_some() {
            ERROR_RATE
        } else {
            ERROR_RATE / 2.0
        };
        let mutes = !self.overhead && contenders[0].settings.calls == Calls::Auto;
        let (warmup, rounds) = (
            self.warmup.max(mutes.into()),
            self.runs
                .map_or(LOOKS[LOOKS.len() - 1], |runs| runs as usize),
        );
        let bar = progress(
            self.runs
                .map(|_| (contenders.len() * (warmup + rounds)) as u64),
            "",
        );
        let (mut order, mut trials, mut began) = (
            Vec::from_iter(0..contenders.len()),
            Side::default(),
            Instant::now(),
        );
        for turn in 0..warmup + rounds {
            let (round, draft) = (
                turn.checked_sub(warmup).map(|done| done + 1),
                |side: usize| drafts.path().join(format!("{side}.tl")),
            );
            fastrand::shuffle(&mut order);
            for &side in &order {
                let stage = round.map_or("warming up".into(), |round| format!("round {round}"));
                bar.set_message(format!(
                    "{stage}: {}",
                    taillight_present::printable(&contenders[side].label)
                ));
                if let Err(halt) = self.record(&contenders[side], &draft(side), &interrupted)? {
                    return Ok((last_rate, Some(halt)));
                }
                bar.inc(1);
            }
            let Some(round) = round else {
                order.iter().try_for_each(|&side| {
                    Selection::default()
                        .open(&[&draft(side)])
                        .map(|run| trials.add(&run))
                })?;
                if mutes && turn + 1 == warmup {
                    contenders.iter_mut().for_each(|it| {
                        it.settings.muted = Some(trials.muted.iter().cloned().collect())
                    });
                }
                began = Instant::now();
                continue;
            };
            for (index, side) in sides.iter_mut().enumerate() {
                let file = self.output.join(format!("{}/{round:06}.tl", index + 1));
                fs::rename(draft(index), &file)?;
                self.judging
                    .add(side, &Selection::default().open(&[&file])?);
            }
            let is_settled = |&rate: &f64| {
                compare(sides, self.judging.threshold, rate)
                    .verdicts()
                    .all(|row| row.verdict != Verdict::Inconclusive)
            };
            match error_rate_of_look(round).filter(|rate| self.runs.is_none() && is_settled(rate)) {
                Some(rate) => return Ok((rate, None)),
                None if self.runs.is_none()
                    && round >= FEWEST_ROUNDS
                    && began.elapsed() > Duration::from_nanos(self.max_time) =>
                {
                    break;
                }
                None => {}
            }
        }
        Ok((last_rate, None))
    }

    pub fn run(self) -> Result<ExitCode> {
        let (contenders, folder) = (self.contenders()?, self.output.display());
        make_folders(&self.output, &contenders)
            .with_context(|| format!("cannot keep the recordings in {folder}"))?;
        let mut sides: Vec<_> = contenders
            .iter()
            .map(|it| Side::new(it.label.clone()))
            .collect();
        let (error_rate, halt) = self.play(contenders, &mut sides)?;
        let kept = format!(
            "{} finished runs of each command are in {folder}/1 to {folder}/{}",
            sides[0].runs(),
            sides.len()
        );
        if let Some((
            Stop::Failed {
                status,
                how,
                last_lines,
            },
            command,
        )) = &halt
        {
            say(&format!(
                "{command} {how}{}",
                if last_lines.is_empty() {
                    ""
                } else {
                    ". Its output ended:"
                }
            ));
            last_lines.iter().for_each(|line| say(&format!("  {line}")));
            say(&kept);
            return Ok(ExitCode::from(*status));
        }
        say(&kept);
        let status = (sides[0].runs() > 0)
            .then(|| {
                self.judging
                    .deliver(&compare(&sides, self.judging.threshold, error_rate))
            })
            .transpose()?;
        Ok(status
            .filter(|_| halt.is_none())
            .unwrap_or(ExitCode::from(INTERRUPTED)))
    }
}
