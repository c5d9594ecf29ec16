//! One recording, from launching the command to finishing the file.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use taillight_recording::{Calls, Definition, End, Run, Settings};

use crate::archive::{Archive, Totals};
use crate::calls::{Session, Tracer};
use crate::output::Output;
use crate::{Error, clock, launch, sys};

/// How long events may wait for their chunk to fill. A killed recorder loses no more than this.
const FLUSH: Duration = Duration::from_millis(400);
/// How long the command has to end after a signal, which it may have had too.
const GRACE: Duration = Duration::from_secs(2);

pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub output: PathBuf,
    pub settings: Settings,
}

pub struct Outcome {
    /// `None` if a signal ended the recording while the command still ran.
    pub status: Option<ExitStatus>,
    pub pid: u32,
    /// The signal that ended the recording, if one did.
    pub signal: Option<i32>,
    /// `None` if the file could not be written to its end. That was said at the time.
    pub totals: Option<Totals>,
}

/// Records the command. `say` gets what the user should hear before it ends.
pub fn record(options: &Options, say: &dyn Fn(&str)) -> Result<Outcome, Error> {
    let cannot_write = |cause| Error::Output { path: options.output.clone(), cause };
    let traces = options.settings.calls != Calls::Off;
    // A write past the limit on file size then fails, as on a full disk, and does not kill.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map_err(Error::system("handle signals"))?;
    let (output, file) = Output::create(&options.output).map_err(cannot_write)?;
    let mut archive = Archive::new(file).map_err(cannot_write)?;
    let run = describe_run(options);
    let session = Arc::new(Session::create().map_err(Error::system("create shared memory"))?);
    let lifeline = session.hold_lifeline().map_err(Error::system("register a robust futex"))?;
    let mut tracer = Tracer::start(&session, &options.settings, run.began_ns, &archive.clock)?;
    archive.define(Definition::Run(Box::new(run)));
    archive.flush_definitions();

    let child = launch::spawn(&options.command, traces.then(|| session.variable()).as_deref())?;
    let target = Target::watch(child, session.clone()).map_err(Error::system("watch the command"))?;
    if let Some(obstacle) = launch::obstacle(&options.command[0]).filter(|_| traces) {
        archive.warn(true, obstacle);
    }
    let named = output.take_name();
    if named.is_ok() {
        follow(&target, &mut tracer, &mut archive, say);
    }

    drop(lifeline);
    tracer.finish(&mut archive);
    let status = target.status.get();
    archive.define(Definition::End(End {
        ended_ns: clock::now_ns(),
        exit_code: status.and_then(ExitStatus::code),
        signal: status.and_then(ExitStatusExt::signal).map(signal_name),
    }));
    let totals = named.and_then(|()| archive.finish()).map_err(cannot_write);
    if let Err(error) = &totals {
        say(&format!("{error}. Recording has stopped, and what was written can be read"));
        while target.status.get().is_none() && target.signal().is_none() {
            session.doze(FLUSH);
        }
    }
    Ok(Outcome { status: target.status.get().copied(), pid: target.pid, signal: target.signal(), totals: totals.ok() })
}

/// Records until nothing traced is left, a signal says to stop, or the file fails.
fn follow(target: &Target, tracer: &mut Tracer, archive: &mut Archive, say: &dyn Fn(&str)) {
    let mut flushed = Instant::now();
    let (mut signalled, mut ended, mut explained) = (None, None, false);
    while archive.failure().is_none() {
        if target.status.get().is_some() {
            if !tracer.has_live_processes() {
                return;
            }
            if ended.get_or_insert_with(Instant::now).elapsed() > GRACE && !explained {
                say(
                    "the command has ended, but traced processes that it started run on. Ctrl-C finishes the recording",
                );
                explained = true;
            }
        }
        if target.signal().is_some() && (explained || signalled.get_or_insert_with(Instant::now).elapsed() > GRACE) {
            return;
        }
        let pause = tracer.poll(archive);
        if flushed.elapsed() >= FLUSH {
            flushed = Instant::now();
            tracer.flush(archive);
            archive.flush_definitions();
        }
        tracer.rest(pause);
    }
}

/// The command, and the signals that ask the recorder to leave it.
struct Target {
    pid: u32,
    status: Arc<OnceLock<ExitStatus>>,
    signal: Arc<AtomicUsize>,
}

impl Target {
    /// The handlers come after the launch, so that the command inherits what the recorder did.
    fn watch(mut child: Child, session: Arc<Session>) -> std::io::Result<Self> {
        let target = Self { pid: child.id(), status: Arc::default(), signal: Arc::default() };
        for signal in [SIGINT, SIGTERM].into_iter().chain((!sys::is_ignored(SIGHUP)).then_some(SIGHUP)) {
            signal_hook::flag::register_usize(signal, target.signal.clone(), signal as usize)?;
        }
        sys::raise_descriptor_limit();
        let status = target.status.clone();
        thread::Builder::new().name("wait".into()).spawn(move || {
            status.get_or_init(|| child.wait().unwrap_or_default());
            session.rouse();
        })?;
        Ok(target)
    }

    fn signal(&self) -> Option<i32> {
        Some(self.signal.load(Relaxed) as i32).filter(|&signal| signal != 0)
    }
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from)
}

fn describe_run(options: &Options) -> Run {
    let kernel_fact =
        |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned();
    Run {
        writer: concat!("taillight ", env!("CARGO_PKG_VERSION")).into(),
        command: options.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        host: kernel_fact("hostname"),
        kernel: kernel_fact("osrelease"),
        boot_id: kernel_fact("random/boot_id"),
        began_ns: clock::now_ns(),
        began_unix_ns: sys::clock_ns(libc::CLOCK_REALTIME),
        settings: options.settings.clone(),
    }
}
