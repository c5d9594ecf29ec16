//! Brings a process that `taillight run` started into a recording.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use taillight_runtime::abi::{MAILBOX_MAGIC, Mailbox};

use super::session::Session;
use crate::sys::{self, Segment};
use taillight_builder::procfs;

/// A process notices within this time that its last recorder was killed.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Dormant(Segment);

impl Dormant {
    /// A forked child holds its parent's mailbox too, so the maker has to match.
    pub fn find(pid: u32) -> Option<Self> {
        let is_its_mailbox = |segment: &Segment| {
            segment.creator() == pid
                && segment
                    .view::<Mailbox>()
                    .is_some_and(|it| it.magic.load(Acquire) == MAILBOX_MAGIC)
        };
        procfs::segments(pid)
            .into_iter()
            .filter_map(|id| Segment::attach(id).ok())
            .find(is_its_mailbox)
            .map(Self)
    }

    /// Returns `false` if another recorder has the process.
    pub fn invite(&self, session: &Session) -> bool {
        let (mailbox, began) = (
            self.0.view::<Mailbox>().expect("`find` checked the size"),
            Instant::now(),
        );
        while mailbox.engaged.load(Acquire) != 0 {
            if began.elapsed() > PATIENCE {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        mailbox
            .session
            .iter()
            .zip(session.address())
            .for_each(|(word, number)| word.store(number, Relaxed));
        mailbox.invitation.fetch_add(1, SeqCst);
        sys::wake(&mailbox.invitation);
        true
    }
}
