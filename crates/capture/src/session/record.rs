//! Makes one recording: sets up the file, the tracer and the sampler, launches or attaches to the
//! target, runs the main loop, and finishes the file.
//!
//! The runtime is Taillight's library inside the target.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use taillight_analysis::triggers::snapshot_around;
use taillight_builder::modules::ModuleFiles;
use taillight_builder::symbolizer::{SymbolRequest, Symbolizer};
use taillight_builder::tasks::Producer;
use taillight_builder::{address_space, clock, procfs};
use taillight_ptrace::StopError;
use taillight_recording::{Calls, Definition, End, FilePatches, Patches, SnapshotReason};
use taillight_runtime::abi::SessionVariable;

use super::command::LaunchedCommand;
use super::launch::{Launch, Streams};
use super::main_loop::MainLoop;
use super::outcome::{CommandOutcome, Outcome};
use super::output::{NewRecording, cannot_write, describe_run, persist};
use super::placement::Placement;
use super::signals::{self, SnapshotSignal, StopSignals};
use crate::error::Error;
use crate::family::Family;
use crate::live::Feed;
use crate::options::Options;
use crate::sampling::{self, Sampling};
use crate::shared::Shared;
use crate::totals::Totals;
use crate::tracing::{AttachTarget, ProbeSupport, Selection, Session, Tracer};
use crate::{preload, sys};

/// Records the processes in `options.settings.pids` and their descendants, or else the command.
///
/// `say` prints a message that the user should see before the recording ends.
pub fn record(options: &Options, say: &dyn Fn(&str)) -> Result<Outcome, Error> {
    match options.settings.bare {
        true => record_times_only(options),
        false => run_session(options, None, Streams::default(), say),
    }
}

/// As [`record`], into `feed`. No file is written unless the settings ask for a flight recording.
pub fn record_live(
    options: &Options,
    feed: &Arc<Feed>,
    streams: Streams,
    say: &dyn Fn(&str),
) -> Result<Outcome, Error> {
    let outcome = run_session(options, Some(feed), streams, say);
    feed.close();
    outcome
}

fn run_session(
    options: &Options,
    feed: Option<&Arc<Feed>>,
    streams: Streams,
    say: &dyn Fn(&str),
) -> Result<Outcome, Error> {
    let settings = &options.settings;
    signals::survive_file_size_limit().map_err(Error::system("handle signals"))?;
    let descriptor_limit = sys::raise_descriptor_limit();
    let snapshot_signal = match settings.flight_bytes {
        Some(_) => Some(SnapshotSignal::register().map_err(Error::system("handle signals"))?),
        None => None,
    };

    // Planning comes first, so that settings which cannot be met create no file.
    let files = Arc::<ModuleFiles>::default();
    let family = Family::of(&settings.pids);
    let attached = family.all();
    let patches = settings.patches != Patches::None;
    let selection = Arc::new(Selection::new(options, &files, &probe_support(&family))?);
    if attached.is_empty() && settings.patches == Patches::All {
        selection.assemble_ahead(&options.command[0], &files);
    }
    let can_trace = patches
        || attached
            .iter()
            .any(|&pid| AttachTarget::find(pid).is_some());
    let prepared = sampling::prepare(options, &family, &selection.uprobed, can_trace)?;
    let timer_period_ns = prepared.plan.timer.map(|timer| timer.period_ns);

    let run = describe_run(options);
    let NewRecording { output, builder } =
        NewRecording::create(&options.output, &run, feed).map_err(cannot_write(&options.output))?;
    let builder = Arc::new(builder);
    let (symbolizer, symbolizer_thread) =
        Symbolizer::start(builder.clone()).map_err(Error::system("start a thread"))?;
    let shared = Shared::new(builder, files, symbolizer, run);

    let session = Arc::new(Session::create().map_err(Error::system("create shared memory"))?);
    let recorder_alive = session
        .hold_recorder_alive()
        .map_err(Error::system("register a robust futex"))?;
    let records_command = attached.is_empty();
    let traces_command = records_command && settings.calls != Calls::Off;
    let sampling = Sampling::new(prepared, &shared, traces_command);
    for advice in selection.advice.warnings() {
        shared.builder.advise(advice);
    }
    let mut tracer = Tracer::start(&session, &shared, &sampling, selection.clone())?;
    if !records_command {
        sampling.attach(&family)?;
    }
    sampling.start().map_err(Error::system("start a thread"))?;
    shared.builder.reached(Producer::Tracer, 0);
    for pid in attached {
        start_tracing(pid, &mut tracer, &session, &shared)?;
    }

    let command_has_own_group = streams.has_own_group;
    let mut launch = Launch {
        words: options.command.clone(),
        session_variable: None,
        descriptor_limit,
        patch_at_start: None,
        streams,
    };
    let command = if records_command {
        if let Some(warning) =
            preload::why_unrecordable(&options.command[0], timer_period_ns.is_some(), patches)
        {
            shared.builder.warn_incomplete(warning);
        }
        let patched_parent = match patches {
            false => 0,
            true if selection.wants_all_code(settings) => SessionVariable::ANY_PARENT,
            true => std::process::id().into(),
        };
        launch.session_variable = Some(session.variable(timer_period_ns, patched_parent));
        if patches
            && let Some(file) = preload::static_program(&options.command[0])
            && selection.may_patch_at_start(&file)
        {
            match selection.refusal_of(&file) {
                None => launch.patch_at_start = Some(tracer.patch_requests()),
                refusal => shared.builder.file_patches(FilePatches {
                    path: file.path.to_string_lossy().into(),
                    refusal,
                    ..FilePatches::default()
                }),
            }
        }
        Some(start_command(launch, Some(sampling.clone()), &session)?)
    } else if options.command.is_empty() {
        None
    } else {
        Some(start_command(launch, None, &session)?)
    };
    let stop_signals = StopSignals::register().map_err(Error::system("handle signals"))?;
    let pids = match &command {
        Some(command) if records_command => vec![command.pid],
        _ => family.all(),
    };
    let sampled_cpus = sampling.plan.has_perf.then(|| sampling.plan.cpus.clone());
    // The command is running, so a recorder that cannot start these threads goes on without them.
    let placement = Placement::start(pids, sampled_cpus, &shared).ok();
    sampling.watch_recorder_threads();
    let renamed = persist(output);
    if renamed.is_ok() {
        let main_loop = MainLoop {
            shared: &shared,
            command: command.as_ref(),
            command_has_own_group,
            feed: feed.map(Arc::as_ref),
            stop_signals: &stop_signals,
            snapshot_signal: snapshot_signal.as_ref(),
            sampling: &sampling,
            say,
        };
        main_loop.run(&mut tracer);
    }

    drop(placement);
    drop(recorder_alive);
    let traced = tracer.finish(sampling.live_processes());
    let sampled = sampling.finish();
    write_end(&shared, command.as_ref());
    shared.symbolizer.ask(SymbolRequest::Finish);
    symbolizer_thread
        .join()
        .expect("the symbolizer does not panic");
    let totals = match renamed.and_then(|()| shared.builder.finish()) {
        Ok(written) => Some(Totals {
            calls: traced.calls + sampled.calls,
            samples: sampled.samples,
            bytes: written.bytes,
            snapshots: written.snapshots,
            warnings: [shared.builder.warnings(), written.warnings].concat(),
            ..traced
        }),
        Err(cause) => {
            let error = cannot_write(&options.output)(cause);
            say(&format!(
                "{error}. Recording has stopped, and what was written can be read"
            ));
            if let Some(feed) = feed {
                feed.close();
            }
            // The command runs on untraced, and its exit status is still passed through.
            if let Some(command) = &command {
                while !command.has_ended() && stop_signals.last().is_none() {
                    session.sleep(shared.builder.flush_interval());
                }
            }
            None
        }
    };
    Ok(Outcome {
        command: command.as_ref().map(LaunchedCommand::outcome),
        signal: stop_signals.last(),
        totals,
    })
}

/// What can time the functions that flags name.
fn probe_support(family: &Family) -> ProbeSupport {
    let refusal =
        family
            .named
            .iter()
            .find_map(|&pid| match taillight_ptrace::check_permission(pid) {
                Err(StopError::Forbidden(prohibition)) => Some(prohibition),
                _ => None,
            });
    ProbeSupport {
        obstacle: refusal.map(|prohibition| prohibition.to_string()),
        has_uprobes: sys::effective_uid() == 0,
    }
}

/// Asks a running process for its calls and probes, or warns that it cannot give them.
fn start_tracing(
    id: u32,
    tracer: &mut Tracer,
    session: &Session,
    shared: &Shared,
) -> Result<(), Error> {
    let pid = procfs::status_number(id, "Tgid").unwrap_or(id);
    let patches = shared.run.settings.patches != Patches::None;
    // A process that has no segment yet joins the session by itself, at its first stub.
    let runtime = match patches && tracer.patch_running(pid) {
        true => AttachTarget::find_any(pid).filter(|it| !it.is_in_session(session.address().tag)),
        false => AttachTarget::find(pid),
    };
    if let Some(runtime) = runtime {
        if !tracer.attach(runtime)? {
            let warning = format!(
                "the calls and probes of process {pid} are not recorded, because another recorder has them"
            );
            shared.builder.warn_incomplete(warning);
        }
    } else if shared.run.settings.calls != Calls::Off && !patches {
        let files = address_space::files_of(pid, &shared.files);
        if let Some(warning) = preload::why_not_dormant(pid, &files) {
            shared.builder.advise(warning);
        }
    }
    Ok(())
}

/// Launches the command, which is sampled if `sampling` is given. Its exit wakes the main loop.
fn start_command(
    launch: Launch,
    sampling: Option<Arc<Sampling>>,
    session: &Arc<Session>,
) -> Result<LaunchedCommand, Error> {
    let spawners_session = session.clone();
    let spawn = move || {
        if let Some(sampling) = sampling {
            sampling
                .follow_children()
                .map_err(Error::system("open perf events"))?;
        }
        spawners_session.beat();
        launch.spawn()
    };
    let session = session.clone();
    LaunchedCommand::start(spawn, move || session.wake())
}

/// Writes when the recording ended and, if the command was the target, how the command ended.
fn write_end(shared: &Shared, command: Option<&LaunchedCommand>) {
    let pids = &shared.run.settings.pids;
    let mut end = End::default();
    if pids.is_empty() {
        if let Some(exit) = command.and_then(LaunchedCommand::exit) {
            end = exit.end.clone();
            if exit.status.signal() == Some(libc::SIGSYS) {
                shared.builder.advise("a seccomp filter killed the command. If the filter was installed past the C library, the forbidden call may have been Taillight's, for a new process, `cpu-timer` or `--lossless`".into());
            }
        }
    } else if !pids.iter().any(|&pid| procfs::is_alive(pid)) {
        // Only a parent learns an exit status, so the attached processes may have crashed.
        let snapshot = snapshot_around(SnapshotReason::CutShort, None, clock::now_ns());
        shared.builder.save(snapshot);
    }
    end.ended_ns = clock::now_ns();
    shared.builder.define(Definition::End(end));
}

/// Runs the command with no tracing or sampling, and records only its wall and CPU time.
/// This is the baseline of `taillight compare --overhead`.
fn record_times_only(options: &Options) -> Result<Outcome, Error> {
    let run = describe_run(options);
    let launch = Launch {
        words: options.command.clone(),
        session_variable: None,
        descriptor_limit: sys::descriptor_limit(),
        patch_at_start: None,
        streams: Streams::default(),
    };
    let exit = launch.spawn()?.wait();

    let cannot_write = cannot_write(&options.output);
    let NewRecording { output, builder } =
        NewRecording::create(&options.output, &run, None).map_err(&cannot_write)?;
    builder.define(Definition::End(exit.end));
    builder.finish().map_err(&cannot_write)?;
    persist(output).map_err(&cannot_write)?;
    Ok(Outcome {
        command: Some(CommandOutcome::Ended(exit.status)),
        signal: None,
        totals: Some(Totals::default()),
    })
}
