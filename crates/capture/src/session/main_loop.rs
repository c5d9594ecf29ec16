//! What the recorder's main thread does during a recording: it has the tracer drain the rings,
//! passes on requests for a snapshot, and decides when the recording is over.
//!
//! A snapshot is a time range whose events the flight recorder saves.

use std::time::{Duration, Instant};

use taillight_analysis::triggers::snapshot_around;
use taillight_builder::{clock, procfs};
use taillight_recording::{Calls, SnapshotReason};

use super::command::LaunchedCommand;
use super::signals::{SnapshotSignal, StopSignals};
use crate::live::Feed;
use crate::sampling::Sampling;
use crate::shared::Shared;
use crate::tracing::Tracer;

/// How long the command has to end after a stop signal. Ctrl-C reaches the command too.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How long a process that outlives the command has to register with the tracer.
const REGISTRATION_GRACE: Duration = Duration::from_millis(300);
/// How long traced processes outlive the command before the user is told why recording goes on.
const SURVIVOR_NOTICE_DELAY: Duration = Duration::from_secs(2);
/// How often `/proc` is asked whether the processes that were attached to have ended.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);

/// All that the loop looks at, besides the tracer.
pub struct MainLoop<'a> {
    pub shared: &'a Shared,
    /// `None` if the recorder only attached to running processes.
    pub command: Option<&'a LaunchedCommand>,
    /// Whether the command leads a process group, which the terminal's signals do not reach.
    pub command_has_own_group: bool,
    /// Only `top` has one.
    pub feed: Option<&'a Feed>,
    pub stop_signals: &'a StopSignals,
    /// Only a flight recording has one.
    pub snapshot_signal: Option<&'a SnapshotSignal>,
    pub sampling: &'a Sampling,
    /// Prints a message for the user.
    pub say: &'a dyn Fn(&str),
}

/// How far the recording is on its way to ending.
#[derive(Default)]
struct Shutdown {
    /// When `/proc` was last asked whether the attached processes have ended.
    last_liveness_check: Option<Instant>,
    /// When the loop first saw that the command had ended.
    command_ended: Option<Instant>,
    /// When the loop first saw a stop signal.
    signalled: Option<Instant>,
    /// Whether the command has had its signal from the recorder.
    has_passed_on_signal: bool,
    /// Whether the user has been told that traced processes outlive the command.
    has_reported_survivors: bool,
}

impl MainLoop<'_> {
    /// Returns when the recording is over, or can no longer be written.
    pub fn run(&self, tracer: &mut Tracer) {
        let builder = &self.shared.builder;
        if let Some(feed) = self.feed {
            feed.note_start();
        } else if self.command.is_none() && self.shared.run.settings.duration_ns.is_none() {
            (self.say)("recording. Ctrl-C finishes, and leaves the program running");
        }
        let mut shutdown = Shutdown::default();
        let mut last_flush = Instant::now();
        while !builder.has_failed() && !self.is_over(tracer, &mut shutdown) {
            let pause = tracer.poll();
            if self.snapshot_signal.is_some_and(SnapshotSignal::take) {
                builder.save(snapshot_around(
                    SnapshotReason::Signal,
                    None,
                    clock::now_ns(),
                ));
            }
            if last_flush.elapsed() >= builder.flush_interval() {
                last_flush = Instant::now();
                tracer.flush();
            }
            tracer.rest(pause);
        }
    }

    fn is_over(&self, tracer: &mut Tracer, shutdown: &mut Shutdown) -> bool {
        let run = &self.shared.run;
        let asked_by_feed = self.feed.and_then(Feed::stop_signal);
        let signal = asked_by_feed.or(self.stop_signals.last());
        let is_signalled = signal.is_some();
        let Some(command) = self.command else {
            return is_signalled
                || clock::now_ns() > run.recorded_range().to
                || self.have_attached_ended(shutdown);
        };
        if let Some(signal) = signal
            && (asked_by_feed.is_some() || self.command_has_own_group)
            && !shutdown.has_passed_on_signal
        {
            shutdown.has_passed_on_signal = true;
            command.send(signal, self.command_has_own_group);
        }
        if command.has_ended() {
            let since_exit = shutdown
                .command_ended
                .get_or_insert_with(Instant::now)
                .elapsed();
            let is_attached = !run.settings.pids.is_empty();
            if is_attached || !self.has_survivors(tracer, since_exit) {
                return true;
            }
            if since_exit > SURVIVOR_NOTICE_DELAY && !shutdown.has_reported_survivors {
                shutdown.has_reported_survivors = true;
                (self.say)(
                    "the command has ended, but traced processes that it started run on. Ctrl-C finishes the recording",
                );
            }
        }
        if !is_signalled {
            return false;
        }
        let since_signal = shutdown
            .signalled
            .get_or_insert_with(Instant::now)
            .elapsed();
        shutdown.has_reported_survivors || since_signal > STOP_GRACE
    }

    fn have_attached_ended(&self, shutdown: &mut Shutdown) -> bool {
        if (shutdown.last_liveness_check).is_some_and(|at| at.elapsed() < LIVENESS_INTERVAL) {
            return false;
        }
        shutdown.last_liveness_check = Some(Instant::now());
        let pids = &self.shared.run.settings.pids;
        !pids.iter().any(|&pid| procfs::is_alive(pid))
    }

    /// Whether a process that has outlived the command is traced, or may be about to be.
    fn has_survivors(&self, tracer: &mut Tracer, since_exit: Duration) -> bool {
        if tracer.has_live_processes() {
            return true;
        }
        since_exit < REGISTRATION_GRACE
            && self.shared.run.settings.calls != Calls::Off
            && !self.sampling.live_processes().is_empty()
    }
}
