//! The session: the shared memory segment through which a target's processes find the recorder.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use taillight_builder::clock;
use taillight_runtime::abi::{self, SessionVariable};

use crate::sys::{self, RobustFutex, Segment};

/// What a process needs to join a session.
#[derive(Clone, Copy)]
pub struct SessionAddress {
    /// The id of the session's shared memory segment.
    pub segment: u64,
    pub tag: u64,
    pub secret: u64,
}

impl SessionAddress {
    /// The index of each field in the `session` array of [`abi::Control`] and of [`abi::Host`].
    pub const SEGMENT_WORD: usize = 0;
    pub const TAG_WORD: usize = 1;
    pub const SECRET_WORD: usize = 2;

    /// The fields in the order of that array.
    pub fn words(self) -> [u64; 3] {
        [self.segment, self.tag, self.secret]
    }
}

/// The recorder's end of an [`abi::Session`]. A recording has one.
pub struct Session {
    segment: Segment,
    /// A random number, never zero, that tells this segment from any other with the same id.
    tag: u64,
    /// A random number that processes copy into their own segments. Segments without it are ignored.
    pub secret: u64,
    /// A futex that is 1 from [`Self::wake`] until the next [`Self::sleep`] ends.
    is_woken: AtomicU32,
}

impl Session {
    pub fn create() -> io::Result<Self> {
        // A target started by root may change to any user, who must still be able to attach.
        // The secret keeps other users' segments out.
        let mode = if sys::effective_uid() == 0 {
            0o666
        } else {
            0o600
        };
        let segment = Segment::create(size_of::<abi::Session>(), mode)?;
        let session = Self {
            segment,
            tag: sys::random()? | 1,
            secret: sys::random()?,
            is_woken: AtomicU32::new(0),
        };
        session.shared().tag.store(session.tag, Release);
        Ok(session)
    }

    /// The contents of the segment, which the target can write to as well.
    pub fn shared(&self) -> &abi::Session {
        self.segment.view().expect("it was made with this size")
    }

    /// Takes the robust futex that shows the recorder to be alive. Tracing stops on its release.
    pub fn hold_recorder_alive(&self) -> io::Result<RobustFutex<'_>> {
        RobustFutex::hold(&self.shared().recorder_alive)
    }

    pub fn address(&self) -> SessionAddress {
        SessionAddress {
            segment: self.segment.id().into(),
            tag: self.tag,
            secret: self.secret,
        }
    }

    /// The value of the environment variable [`abi::SESSION_VARIABLE`].
    ///
    /// `timer_ns` is the period of the sampling timer, if processes are to sample themselves.
    pub fn variable(&self, timer_ns: Option<u64>, patched_parent: u64) -> SessionVariable {
        let SessionAddress {
            segment,
            tag,
            secret,
        } = self.address();
        SessionVariable {
            segment,
            tag,
            secret,
            timer_ns: timer_ns.unwrap_or(0),
            patched_parent,
            ..SessionVariable::default()
        }
    }

    /// Shows that the recorder is running, so that a new process may wait to be accepted.
    pub fn beat(&self) {
        self.shared().heartbeat_ns.store(clock::now_ns(), Relaxed);
    }

    /// Whether the tag is unchanged. If not, the target has overwritten the segment.
    pub fn is_intact(&self) -> bool {
        self.shared().tag.load(Relaxed) == self.tag
    }

    /// Whether a live process has joined the session, or was forked from one that had.
    pub fn has_live_processes(&self) -> bool {
        self.segment.has_other_users()
    }

    /// Whether a process is waiting to be accepted, which takes as long as planning its patches.
    pub fn has_waiting_process(&self) -> bool {
        (self.shared().inbox.iter()).any(|slot| slot.load(SeqCst) != 0)
    }

    /// Sleeps until `timeout` passes, or [`Self::wake`] is called.
    pub fn sleep(&self, timeout: Duration) {
        sys::futex_wait(&self.is_woken, 0, timeout);
        self.is_woken.store(0, SeqCst);
    }

    /// Ends the current or the next [`Self::sleep`].
    pub fn wake(&self) {
        self.is_woken.store(1, SeqCst);
        sys::futex_wake(&self.is_woken);
    }
}
