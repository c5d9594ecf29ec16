//! Attaches to a process that `taillight run` started.
//!
//! Such a process has the runtime loaded, but no session. It waits on a mailbox: a shared memory
//! segment to which a recorder writes the address of its session.
//!
//! The runtime is Taillight's library inside the target.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use taillight_builder::procfs;
use taillight_runtime::abi::{MAILBOX_MAGIC, Mailbox};

use super::session::Session;
use crate::sys::{self, Segment};

/// How long to wait for a process to leave its last session. A process notices within this time
/// that its recorder was killed.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);
const LEAVE_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A running process that can be asked to join a session.
pub struct AttachTarget {
    mailbox: Segment,
}

impl AttachTarget {
    /// Looks for the mailbox of process `pid`. Only a process under `taillight run` has one.
    pub fn find(pid: u32) -> Option<Self> {
        let mailbox = procfs::segments(pid)
            .into_iter()
            .filter_map(|id| Segment::attach(id).ok())
            .find(|segment| is_mailbox_of(segment, pid))?;
        Some(Self { mailbox })
    }

    /// Asks the process to join `session`. Returns `false` if it stays in another recorder's session.
    pub fn attach(&self, session: &Session) -> bool {
        let mailbox: &Mailbox = self.mailbox.view().expect("`find` checked the size");
        let began = Instant::now();
        while mailbox.engaged.load(Acquire) != 0 {
            if began.elapsed() > LEAVE_TIMEOUT {
                return false;
            }
            std::thread::sleep(LEAVE_POLL_INTERVAL);
        }
        for (word, number) in mailbox.session.iter().zip(session.address()) {
            word.store(number, Relaxed);
        }
        mailbox.invitation.fetch_add(1, SeqCst);
        sys::futex_wake(&mailbox.invitation);
        true
    }
}

/// A forked child has its parent's mailbox mapped too, so the segment's creator has to match.
fn is_mailbox_of(segment: &Segment, pid: u32) -> bool {
    segment.creator() == pid
        && segment
            .view::<Mailbox>()
            .is_some_and(|mailbox| mailbox.magic.load(Acquire) == MAILBOX_MAGIC)
}
