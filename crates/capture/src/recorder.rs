//! One recording, from launching or attaching to finishing the file.

use std::ffi::OsString;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGUSR1, SIGXFSZ};
use taillight_analysis::triggers::moment;
use taillight_recording::{Calls, Definition, End, Rank, Run, Settings, SnapshotReason};

use crate::flight::{Flight, Logbook};
use crate::sampling::{Plan, Sampling};
use crate::target::{Command, Signals};
use crate::tracing::{Dormant, Session, Tracer};
use crate::{Error, launch, sys};
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::output::Output;
use taillight_builder::sink::WriteSummary;
use taillight_builder::symbolizer::{SymbolRequest, Symbolizer};
use taillight_builder::tasks::{Producer, TaskRegistry};
use taillight_builder::{clock, procfs};

/// How long the command has to end after a signal, which it may have had too.
const GRACE: Duration = Duration::from_secs(2);
/// How long a process that outlives the command has to show that it is traced.
const STARTING: Duration = Duration::from_millis(300);

pub struct Options {
    /// The program and its arguments. With pids in the settings it is not recorded, and may be empty.
    pub command: Vec<OsString>,
    pub output: PathBuf,
    pub rank: Option<Rank>,
    pub settings: Settings,
}

/// What went into a recording.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub calls: u64,
    /// Events of spans, requests and counters.
    pub probes: u64,
    pub lost_events: u64,
    pub traced_processes: u32,
    pub samples: u64,
    pub bytes: u64,
    /// Those that a flight recording holds.
    pub windows: Option<usize>,
    pub warnings: Vec<String>,
}

pub struct Outcome {
    /// The command's pid, and its status unless it is still running.
    pub command: Option<(u32, Option<ExitStatus>)>,
    /// The signal that ended the recording, if one did.
    pub signal: Option<i32>,
    /// `None` if the file could not be written to its end. That was said at the time.
    pub totals: Option<Totals>,
}

/// What the tracer and the sampler share.
pub struct Shared {
    pub builder: Arc<RecordingBuilder>,
    pub registry: Arc<TaskRegistry>,
    pub files: Arc<ModuleFiles>,
    pub symbolizer: Symbolizer,
    pub run: Run,
}

/// Records the command, or the pids. `say` gets what the user should hear before it ends.
pub fn record(options: &Options, say: &dyn Fn(&str)) -> Result<Outcome, Error> {
    let Options {
        settings,
        command: words,
        ..
    } = options;
    if settings.bare {
        return time(options);
    }
    let cannot_write = |cause| Error::Output {
        path: options.output.clone(),
        cause,
    };
    let launches = settings.pids.is_empty();

    // A write past the limit on file size then fails, as on a full disk, and does not kill.
    signal_hook::flag::register(SIGXFSZ, Arc::default())
        .map_err(Error::system("handle signals"))?;
    let descriptor_limit = sys::raise_descriptor_limit();
    let save = Arc::<AtomicBool>::default();
    if settings.flight_bytes.is_some() {
        signal_hook::flag::register(SIGUSR1, save.clone())
            .map_err(Error::system("handle signals"))?;
    }
    let files = Arc::<ModuleFiles>::default();
    let dormant: Vec<_> = settings
        .pids
        .iter()
        .map(|&pid| (pid, Dormant::find(pid)))
        .collect();
    let plan = Plan::new(options, &files, dormant.iter().any(|it| it.1.is_some()))?;
    let (output, file) = Output::create(&options.output).map_err(cannot_write)?;
    let run = describe_run(options);
    let builder = Arc::new(start_builder(file, &options.output, &run).map_err(cannot_write)?);
    let (symbolizer, naming) =
        Symbolizer::start(builder.clone()).map_err(Error::system("start a thread"))?;
    let shared = Shared {
        registry: TaskRegistry::new(builder.clone()),
        files,
        builder,
        symbolizer,
        run,
    };
    let builder = &shared.builder;

    let session = Arc::new(Session::create().map_err(Error::system("create shared memory"))?);
    let lifeline = session
        .hold_lifeline()
        .map_err(Error::system("register a robust futex"))?;
    let timer_ns = plan.timer.map(|timer| timer.1);
    let variable = launches.then(|| session.variable(timer_ns));
    let sampling = Sampling::new(plan, &shared, launches && settings.calls != Calls::Off)?;
    let mut tracer = Tracer::start(&session, &shared, &sampling)?;
    if !launches {
        sampling.attach(&settings.pids)?;
    }
    sampling.start().map_err(Error::system("start a thread"))?;
    for (pid, process) in &dormant {
        invite(*pid, process.as_ref(), &session, &shared);
    }
    builder.reached(Producer::Tracer, 0);

    if let Some(obstacle) = variable
        .as_ref()
        .and_then(|_| launch::obstacle(&words[0], timer_ns.is_some()))
    {
        builder.warn(true, obstacle);
    }
    let (follower, spawned) = (launches.then(|| sampling.clone()), words.clone());
    let spawn = move || {
        follower
            .map_or(Ok(()), |it| it.follow_children())
            .map_err(Error::system("open perf events"))?;
        launch::spawn(&spawned, variable.as_deref(), descriptor_limit)
    };
    let command = (!words.is_empty())
        .then(|| Command::launch(spawn, session.clone()))
        .transpose()?;
    let signals = Signals::watch().map_err(Error::system("handle signals"))?;
    let named = output.take_name();
    if named.is_ok() {
        let mut watch = Watch {
            shared: &shared,
            command: command.as_ref(),
            signals: &signals,
            save: &save,
            sampling: &sampling,
            say,
            ended: None,
            signalled: None,
            explained: false,
        };
        watch.follow(&mut tracer);
    }

    drop(lifeline);
    let totals = tracer.finish();
    let (samples, probed_calls) = sampling.finish();
    if !launches && !settings.pids.iter().any(|&pid| procfs::is_alive(pid)) {
        builder.save(moment(SnapshotReason::CutShort, None, clock::now_ns()));
    }
    let status = || command.as_ref().and_then(Command::status);
    let end = command
        .as_ref()
        .filter(|_| launches)
        .and_then(Command::end)
        .unwrap_or_default();
    builder.define(Definition::End(End {
        ended_ns: clock::now_ns(),
        ..end
    }));
    shared.symbolizer.ask(SymbolRequest::Finish);
    naming.join().expect("the namer does not panic");
    let landing = named.and_then(|()| builder.finish()).map_err(cannot_write);
    if let Err(error) = &landing {
        say(&format!(
            "{error}. Recording has stopped, and what was written can be read"
        ));
        while command.is_some() && status().is_none() && signals.last().is_none() {
            session.doze(builder.patience());
        }
    }
    let totals = landing.ok().map(
        |WriteSummary {
             bytes,
             snapshots: windows,
             warnings,
         }| Totals {
            bytes,
            windows,
            samples,
            calls: totals.calls + probed_calls,
            warnings: [builder.warnings(), warnings].concat(),
            ..totals
        },
    );
    Ok(Outcome {
        command: command.as_ref().map(|command| (command.pid, status())),
        signal: signals.last(),
        totals,
    })
}

/// Asks a running process for its calls and probes, or says why it cannot give them.
fn invite(pid: u32, process: Option<&Dormant>, session: &Session, shared: &Shared) {
    let why = match process {
        Some(process) => (!process.invite(session)).then(|| {
            format!("the calls and probes of process {pid} are not recorded, because another recorder has them")
        }),
        None if shared.run.settings.calls == Calls::Off => None,
        None => launch::why_not_dormant(pid, &taillight_builder::address_space::files_of(pid, &shared.files)),
    };
    why.into_iter()
        .for_each(|why| shared.builder.warn(process.is_some(), why));
}

/// Decides when the recording is over.
struct Watch<'a> {
    shared: &'a Shared,
    command: Option<&'a Command>,
    signals: &'a Signals,
    /// Whether SIGUSR1 has come.
    save: &'a AtomicBool,
    sampling: &'a Sampling,
    say: &'a dyn Fn(&str),
    ended: Option<Instant>,
    signalled: Option<Instant>,
    explained: bool,
}

impl Watch<'_> {
    fn follow(&mut self, tracer: &mut Tracer) {
        if self.command.is_none() && self.shared.run.settings.duration_ns.is_none() {
            (self.say)("recording. Ctrl-C finishes, and leaves the program running");
        }
        let mut flushed = Instant::now();
        while !self.shared.builder.has_failed() && !self.is_over(tracer) {
            let pause = tracer.poll();
            if self.save.swap(false, Relaxed) {
                self.shared
                    .builder
                    .save(moment(SnapshotReason::Signal, None, clock::now_ns()));
            }
            if flushed.elapsed() >= self.shared.builder.patience() {
                flushed = Instant::now();
                tracer.flush();
            }
            if self.ended.is_some() || self.command.and_then(Command::status).is_none() {
                tracer.rest(pause);
            }
        }
    }

    fn is_over(&mut self, tracer: &Tracer) -> bool {
        let (run, is_signalled) = (&self.shared.run, self.signals.last().is_some());
        let Some(command) = self.command else {
            return is_signalled
                || clock::now_ns() > run.recorded_range().to
                || !run.settings.pids.iter().any(|&pid| procfs::is_alive(pid));
        };
        if command.status().is_some() {
            let since = self.ended.get_or_insert_with(Instant::now).elapsed();
            let may_start = || {
                since < STARTING
                    && run.settings.calls != Calls::Off
                    && self.sampling.has_live_processes()
            };
            if !run.settings.pids.is_empty() || !(tracer.has_live_processes() || may_start()) {
                return true;
            }
            if since > GRACE && !std::mem::replace(&mut self.explained, true) {
                (self.say)(
                    "the command has ended, but traced processes that it started run on. Ctrl-C finishes the recording",
                );
            }
        }
        is_signalled
            && (self.explained || self.signalled.get_or_insert_with(Instant::now).elapsed() > GRACE)
    }
}

/// Runs the command untouched, and records its times alone.
fn time(options: &Options) -> Result<Outcome, Error> {
    let run = describe_run(options);
    let child = launch::spawn(&options.command, None, sys::limit(libc::RLIMIT_NOFILE))?;
    let (pid, (status, end)) = (child.pid, child.wait());
    let written = Output::create(&options.output).and_then(|(output, file)| {
        let builder = start_builder(file, &options.output, &run)?;
        builder.define(Definition::End(end));
        builder.finish().and_then(|_| output.take_name())
    });
    written.map_err(|cause| Error::Output {
        path: options.output.clone(),
        cause,
    })?;
    Ok(Outcome {
        command: Some((pid, Some(status))),
        signal: None,
        totals: Some(Totals::default()),
    })
}

fn describe_run(options: &Options) -> Run {
    let command = match options.settings.pids.first() {
        Some(&pid) => procfs::command(pid),
        None => options
            .command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect(),
    };
    Run {
        rank: options.rank.clone(),
        settings: options.settings.clone(),
        ..taillight_builder::run::starting_now(command)
    }
}

/// `file` is to take the name `path`.
fn start_builder(file: File, path: &Path, run: &Run) -> io::Result<RecordingBuilder> {
    match run.settings.flight_bytes {
        Some(bytes) => {
            let flight = Flight::start(Logbook::new(path.into(), file, bytes)?, run)?;
            RecordingBuilder::new(Box::new(flight), run)
        }
        None => RecordingBuilder::for_file(file, run),
    }
}
