//! The recorder's end of the segment in which processes find it.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use taillight_runtime::abi;

use crate::sys::{self, Lifeline, Segment};

pub struct Session {
    segment: Segment,
    tag: u64,
    pub secret: u64,
}

impl Session {
    pub fn create() -> io::Result<Self> {
        // Root's descendants may become anyone. The secret keeps other users' segments out.
        let mode = if sys::user() == 0 { 0o666 } else { 0o600 };
        let segment = Segment::create(size_of::<abi::Session>(), mode)?;
        let session = Self {
            segment,
            tag: sys::random()? | 1,
            secret: sys::random()?,
        };
        session.shared().tag.store(session.tag, Release);
        Ok(session)
    }

    pub fn shared(&self) -> &abi::Session {
        self.segment.view().expect("it was made with this size")
    }

    /// Processes are traced only while this is held.
    pub fn hold_lifeline(&self) -> io::Result<Lifeline<'_>> {
        Lifeline::hold(&self.shared().lifeline)
    }

    /// What a process needs to join.
    pub fn address(&self) -> [u64; 3] {
        [self.segment.id().into(), self.tag, self.secret]
    }

    /// The value for [`abi::SESSION_VARIABLE`].
    pub fn variable(&self, timer_ns: Option<u64>) -> String {
        let [segment, tag, secret] = self.address();
        format!("{segment:x}:{tag:x}:{secret:x}:{:x}", timer_ns.unwrap_or(0))
    }

    pub fn is_intact(&self) -> bool {
        self.shared().tag.load(Relaxed) == self.tag
    }

    /// Whether any process has joined, or was forked from one that had, and lives.
    pub fn has_members(&self) -> bool {
        self.segment.has_other_users()
    }

    /// Sleeps until `timeout`, or until a ring needs reading.
    pub fn doze(&self, timeout: Duration) {
        let dozing = &self.shared().dozing;
        dozing.store(1, SeqCst);
        sys::wait(dozing, 1, timeout);
        dozing.store(0, Relaxed);
    }

    pub fn rouse(&self) {
        self.shared().dozing.store(0, SeqCst);
        sys::wake(&self.shared().dozing);
    }
}
