//! Attaches to a process that `taillight run` started, or that an earlier recorder patched.
//!
//! Such a process has the runtime loaded and its segment made, and its hooks return at once. The
//! recorder finds the segment, claims it and resets it. The process itself does nothing.
//!
//! The runtime is Taillight's library inside the target.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use taillight_builder::procfs;
use taillight_runtime::abi::{self, Control, Mode, Site, level, mute_level};

use super::image::ProcessImage;
use super::segment::ProcessSegment;
use super::session::{Session, SessionAddress};
use crate::sys::{RobustFutex, Segment};

/// How long to wait for an earlier recorder to finish.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);
const LEAVE_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The time for threads to leave the hooks that they were in when a killed recorder's rings were stopped.
const QUIESCE_TIME: Duration = Duration::from_millis(10);

/// A running process that a recorder can attach to.
pub struct AttachTarget {
    pub segment: ProcessSegment,
}

impl AttachTarget {
    /// Looks for the segment of process `pid`, if it is under `taillight run`.
    pub fn find(pid: u32) -> Option<Self> {
        Self::find_any(pid).filter(|target| target.control().is_attachable.load(Relaxed) != 0)
    }

    /// Looks for the segment of process `pid`, however the process was started. A process that an
    /// earlier recorder patched has a segment too.
    pub fn find_any(pid: u32) -> Option<Self> {
        // The main thread may have exited, and then shows no mappings.
        let mappings = procfs::threads(pid)
            .into_iter()
            .map(procfs::segments)
            .find(|segments| !segments.is_empty())?;
        let segment = mappings
            .iter()
            .filter_map(|mapping| Segment::attach(mapping.id).ok())
            // A forked child may still have its parent's segment mapped.
            .filter(|segment| segment.creator() == pid)
            .find_map(ProcessSegment::new)?;
        Some(Self { segment })
    }

    fn control(&self) -> &Control {
        self.segment.memory().control()
    }

    /// The tag of the latest session that the process was in.
    fn session_tag(&self) -> u64 {
        self.control().session[SessionAddress::TAG_WORD].load(SeqCst)
    }

    /// Whether the process has code that calls hooks or probes, or is under `taillight run`.
    pub fn is_instrumented(&self) -> bool {
        self.control().is_instrumented.load(Relaxed) != 0
    }

    /// Whether the process has joined the session with this tag.
    pub fn is_in_session(&self, tag: u64) -> bool {
        self.session_tag() == tag
    }

    /// Whether the recorder of a session other than `own_tag`'s has the process, and does not soon finish.
    pub fn has_other_recorder(&self, own_tag: u64) -> bool {
        let began = Instant::now();
        while !self.is_in_session(own_tag) && has_live_recorder(self.control(), self.session_tag())
        {
            if began.elapsed() > LEAVE_TIMEOUT {
                return true;
            }
            std::thread::sleep(LEAVE_POLL_INTERVAL);
        }
        false
    }

    /// Makes the process `session`'s, and leaves it dormant with no ring and nothing muted.
    /// Returns `false` if another recorder has it.
    pub fn claim(&self, session: &Session) -> bool {
        let memory = self.segment.memory();
        let control = memory.control();
        let SessionAddress {
            segment: segment_id,
            tag,
            secret,
        } = session.address();
        let tag_word = &control.session[SessionAddress::TAG_WORD];
        let began = Instant::now();
        loop {
            let earlier_tag = tag_word.load(SeqCst);
            if !has_live_recorder(control, earlier_tag)
                && tag_word
                    .compare_exchange(earlier_tag, tag, SeqCst, SeqCst)
                    .is_ok()
            {
                break;
            }
            if began.elapsed() > LEAVE_TIMEOUT {
                return false;
            }
            std::thread::sleep(LEAVE_POLL_INTERVAL);
        }
        control.session[SessionAddress::SEGMENT_WORD].store(segment_id, SeqCst);
        control.session[SessionAddress::SECRET_WORD].store(secret, SeqCst);

        let earlier = Mode::unpack(control.mode.word.load(Relaxed));
        let dormant = Mode {
            generation: earlier.generation.wrapping_add(1),
            epoch: 0,
            level: level::DORMANT,
        };
        control.mode.word.store(dormant.pack(), SeqCst);
        if earlier.level != level::DORMANT {
            std::thread::sleep(QUIESCE_TIME);
        }
        self.segment.discard_blocks();
        control.pool.reset(control.pool.capacity());
        self.segment.discard_stub_states();
        control.patching.store(0, SeqCst);
        control.patched_children.store(0, Relaxed);
        control.setup_ns.store(0, Relaxed);
        control.ran_patched.store(0, Relaxed);
        control.ran_unpatched.store(0, Relaxed);
        control.ringless_drops.store(0, Relaxed);
        control.uncounted.count.store(0, Relaxed);
        control.settings.copy_from(&session.shared().settings);
        for site in memory.listed_sites() {
            site.mute_level.fetch_min(mute_level::TRACED, Relaxed);
            site.address.fetch_and(!Site::COUNTED, Relaxed);
        }
        true
    }
}

/// A recorder has the process if it attached, or if the process was forked into its session.
fn has_live_recorder(control: &Control, tag: u64) -> bool {
    let is_its_session = |session: &abi::Session| {
        session.tag.load(SeqCst) == tag && abi::is_held(&session.recorder_alive)
    };
    abi::is_held(&control.recorder_alive)
        || (tag != 0
            && Segment::attach(control.session[SessionAddress::SEGMENT_WORD].load(SeqCst) as u32)
                .is_ok_and(|segment| segment.view().is_some_and(is_its_session)))
}

/// Shows an attached process that its recorder lives, until this is dropped or the recorder dies.
///
/// The process cannot map the session without a system call, so the robust futex is in its own
/// segment. A thread can hold one such futex, and this is that thread.
pub struct Presence {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Presence {
    pub fn hold(image: Arc<ProcessImage>) -> io::Result<Self> {
        let (stop, stopped) = channel::<()>();
        let (report, reported) = channel();
        let hold = move || match RobustFutex::hold(&image.control().recorder_alive) {
            Ok(_futex) => {
                let _ = report.send(Ok(()));
                let _ = stopped.recv();
            }
            Err(error) => _ = report.send(Err(error)),
        };
        let thread = std::thread::Builder::new()
            .name("presence".into())
            .spawn(hold)?;
        reported.recv().expect("the thread always reports")?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the thread does not panic");
        }
    }
}
