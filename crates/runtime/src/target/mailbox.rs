//! How a process that `taillight run` started waits for recorders.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::process::PROCESS;
use super::{session, sys};
use crate::abi::{MAILBOX_MAGIC, Mailbox};

const RECHECK_NS: u64 = 1_000_000_000;

/// This process's end of its mailbox.
pub struct MailboxState {
    mailbox: AtomicPtr<Mailbox>,
    /// The number of the last invitation that was read.
    read: AtomicU32,
}

pub fn get() -> Option<&'static Mailbox> {
    // SAFETY: null, or a segment that stays mapped.
    unsafe { PROCESS.mailbox_state.mailbox.load(Acquire).as_ref() }
}

/// Makes this image's mailbox, if it is to have one.
pub fn open() {
    if session::awaits_recorders()
        // SAFETY: no segment is replaced.
        && let Ok((_, address)) = unsafe { sys::create_segment(size_of::<Mailbox>(), 0) }
    {
        // SAFETY: a zeroed segment of that size.
        let mailbox = unsafe { &*(address as *const Mailbox) };
        sys::read_cpus(&mailbox.cpus);
        mailbox.magic.store(MAILBOX_MAGIC, Release);
        PROCESS
            .mailbox_state
            .mailbox
            .store(address as *mut Mailbox, Release);
    }
}

/// Turns to the session of the latest invitation, if there is a new one.
pub fn read() {
    if let Some(mailbox) = get() {
        let number = mailbox.invitation.load(Acquire);
        if PROCESS.mailbox_state.read.swap(number, Relaxed) != number {
            session::choose(mailbox.session.each_ref().map(|word| word.load(Relaxed)));
        }
    }
}

/// Returns at once, with `false`, in a process that has no mailbox.
pub fn wait_for_invitation() -> bool {
    let Some(mailbox) = get() else { return false };
    mailbox.engaged.store(0, Release);
    let read = PROCESS.mailbox_state.read.load(Relaxed);
    while mailbox.invitation.load(Acquire) == read {
        sys::wait(&mailbox.invitation, read, RECHECK_NS);
        sys::follow_process_user();
    }
    true
}
