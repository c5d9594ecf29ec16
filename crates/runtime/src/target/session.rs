//! The connection to the recorder.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::loader;
use super::sys::{self, Errno};
use crate::abi::{Control, Header, Session, SessionVariable, is_held};

static SEGMENT: AtomicU32 = AtomicU32::new(0);
static TAG: AtomicU64 = AtomicU64::new(0);
static SECRET: AtomicU64 = AtomicU64::new(0);
static IS_ATTACHABLE: AtomicBool = AtomicBool::new(false);
static TIMER_NS: AtomicU64 = AtomicU64::new(0);
/// Survives `fork`, as the mapping does. The recorder counts mappings to know who is still traced.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// How long a running recorder may take to answer. Reading a large symbol table takes seconds.
const ANSWER_TIMEOUT_NS: u64 = 5_000_000_000;
/// A recorder whose heartbeat is older than this is taken to be stopped.
const STALE_HEARTBEAT_NS: u64 = 50_000_000;
/// The limit on the heartbeat's age while a process waits for patches. It is longer, because running on
/// without patches loses calls, and a busy machine can delay a live recorder past the usual limit.
const STALE_HEARTBEAT_FOR_PATCHES_NS: u64 = 1_000_000_000;
const RECHECK_NS: u64 = 10_000_000;

/// Whether to wait for the recorder's answer. Without `--lossless`, a stopped recorder is never waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// For a hook.
    None,
    /// For a forked child, which waits only if it has patches to be undone.
    IfNeeded,
    /// For new code, whose files the recorder should open while they exist.
    Full,
    /// For new code that the recorder is to patch before it runs.
    ForPatches,
}

pub enum Answer {
    Accepted,
    /// The recorder will find the segment when it next runs.
    Pending,
}

pub fn configure(variable: &SessionVariable) {
    IS_ATTACHABLE.store(variable.tag == 0, Relaxed);
    TIMER_NS.store(variable.timer_ns, Relaxed);
    choose([variable.segment, variable.tag, variable.secret]);
}

fn choose([segment, tag, secret]: [u64; 3]) {
    SEGMENT.store(segment as u32, Relaxed);
    SECRET.store(secret, Relaxed);
    TAG.store(tag, Release);
}

/// In a forked child, turns to the session of the recorder that has attached to the parent, if any.
pub fn follow_attached_recorder(parent: &Control) {
    if is_held(&parent.recorder_alive) {
        switch_to(parent.session.each_ref().map(|word| word.load(Relaxed)));
    }
}

/// Turns to the session at `address`, in a process that has no segment of its own.
pub fn switch_to(address: [u64; 3]) {
    if address == self::address() {
        return;
    }
    choose(address);
    let earlier = ADDRESS.swap(0, Relaxed);
    if earlier != 0 {
        // SAFETY: no hook of an unconnected process holds a reference to the session.
        unsafe { sys::detach_segment(earlier) };
    }
}

/// Whether `taillight run` started the process.
pub fn is_attachable() -> bool {
    IS_ATTACHABLE.load(Relaxed)
}

pub fn timer_ns() -> Option<u64> {
    Some(TIMER_NS.load(Relaxed)).filter(|&ns| ns > 0)
}

/// The session, if this process has joined one.
pub fn joined() -> Option<&'static Session> {
    // SAFETY: zero, or a session that is mapped.
    unsafe { (ADDRESS.load(Acquire) as *const Session).as_ref() }
}

/// Joins the session, if its recorder lives and can see the segments that this process makes.
#[inline(never)]
pub fn join() -> Option<&'static Session> {
    let segment = SEGMENT.load(Relaxed);
    let tag = TAG.load(Acquire);
    if tag == 0 || (joined().is_some() && !session_lives()) {
        return None;
    }
    // A forked child has the session mapped even if it has moved to another IPC namespace.
    match sys::segment_status(segment) {
        Ok(status) if status.bytes == size_of::<Session>() => {}
        Err(Errno::FILTERED) => {
            report_refusal(Errno::FILTERED);
            return None;
        }
        _ => {
            report_refusal(Errno::NO_SUCH_SEGMENT);
            return None;
        }
    }
    if joined().is_none() {
        let address = sys::attach_segment(segment).ok()?;
        // SAFETY: the segment is of a session's size, and any bytes are a valid one.
        let is_right = unsafe { &*(address as *const Session) }.tag.load(Acquire) == tag;
        if !is_right
            || ADDRESS
                .compare_exchange(0, address, SeqCst, SeqCst)
                .is_err()
        {
            // SAFETY: nothing else has seen the address.
            unsafe { sys::detach_segment(address) };
        }
    }
    joined().filter(|_| session_lives())
}

/// If the recorder has died, lets the segments that it never accepted end with their last users.
pub fn release_unaccepted_segments() {
    let Some(session) = joined().filter(|_| !session_lives()) else {
        return;
    };
    for slot in session.inbox.iter().filter(|slot| slot.load(Relaxed) != 0) {
        // Any user may write to the inbox of root's session, so the segment has to show the secret.
        if let Some(segment) = slot.swap(0, Relaxed).checked_sub(1)
            && let Ok(address) = sys::attach_segment(segment)
        {
            // SAFETY: a segment has at least a page, and any bytes are a valid header.
            if unsafe { &*(address as *const Header) }.secret.load(Relaxed) == SECRET.load(Relaxed)
            {
                sys::release_segment(segment);
            }
            // SAFETY: nothing else has seen the address.
            unsafe { sys::detach_segment(address) };
        }
    }
}

/// Under Yama only an ancestor may write a process's memory, and a daemon leaves its ancestors.
#[inline(never)]
pub fn allow_recorder_to_patch() {
    // The kernel gives the pid as this namespace sees it, or 0.
    if let Ok(status) = sys::segment_status(SEGMENT.load(Relaxed))
        && status.creator != 0
    {
        sys::set_ptracer(status.creator);
    }
}

/// Whether the recorder of the joined session lives.
pub fn session_lives() -> bool {
    joined().is_some_and(|session| is_held(&session.recorder_alive))
}

/// Whether the process has a recorder, by its session or by attaching.
pub fn recorder_lives(control: &Control) -> bool {
    is_held(&control.recorder_alive) || session_lives()
}

/// As in [`Control::session`].
pub fn address() -> [u64; 3] {
    [
        SEGMENT.load(Relaxed).into(),
        TAG.load(Relaxed),
        SECRET.load(Relaxed),
    ]
}

/// Marks a new segment as belonging to this session.
pub fn sign(header: &Header, magic: u64) {
    header.secret.store(SECRET.load(Relaxed), Relaxed);
    header.magic.store(magic, Release);
}

/// Has the recorder look at a segment.
#[inline(never)]
pub fn announce(segment: u32, patience: Patience) -> sys::Result<Answer> {
    let session = joined().ok_or(Errno::NO_SUCH_PROCESS)?;
    let message = segment + 1;
    let deadline = loader::kernel_time() + ANSWER_TIMEOUT_NS;
    let is_lossless = session.settings.lossless.load(Relaxed) != 0;
    let stale_ns = match patience {
        Patience::ForPatches => STALE_HEARTBEAT_FOR_PATCHES_NS,
        _ => STALE_HEARTBEAT_NS,
    };
    let mut posted: Option<&AtomicU32> = None;
    loop {
        if posted.is_none() {
            let claim =
                |slot: &&AtomicU32| slot.compare_exchange(0, message, SeqCst, Relaxed).is_ok();
            posted = session.inbox.iter().find(claim);
            session.doorbell.fetch_add(1, SeqCst);
            sys::wake(&session.doorbell);
        }
        if posted.is_some_and(|slot| slot.load(Acquire) != message) {
            return Ok(Answer::Accepted);
        }
        if !session_lives() {
            return Err(Errno::NO_SUCH_PROCESS);
        }
        let now = loader::kernel_time();
        let is_running = now < session.heartbeat_ns.load(Relaxed) + stale_ns;
        let may_wait = is_lossless || (is_running && now < deadline);
        match posted {
            Some(slot) if may_wait && patience != Patience::None => {
                sys::wait(slot, message, RECHECK_NS);
            }
            Some(_) => return Ok(Answer::Pending),
            None if is_lossless || (may_wait && patience != Patience::None) => {
                sys::sleep(RECHECK_NS);
            }
            None => return Err(Errno::TIMED_OUT),
        }
    }
}

/// Tells the recorder that a process runs untraced.
pub fn report_refusal(why: Errno) {
    if let Some(session) = joined() {
        why.count_in(&session.refused);
    }
}
