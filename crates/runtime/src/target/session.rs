//! The connection to the recorder.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::sys::{self, Errno};
use crate::abi::{Header, Session};

static SEGMENT: AtomicU32 = AtomicU32::new(0);
static TAG: AtomicU64 = AtomicU64::new(0);
static SECRET: AtomicU64 = AtomicU64::new(0);
static AWAITS: AtomicBool = AtomicBool::new(false);
static TIMER_NS: AtomicU64 = AtomicU64::new(0);
/// Survives `fork`, as the mapping does. The recorder counts mappings to know who is still traced.
static ADDRESS: AtomicU64 = AtomicU64::new(0);

/// How long a live recorder may take to answer before the program goes on without it.
const ANSWER_TIMEOUT_NS: u64 = 10_000_000_000;
const RECHECK_NS: u64 = 10_000_000;

/// Notes where the session is, from the value of its environment variable.
pub fn configure(value: &[u8]) {
    let mut numbers = value.split(|&byte| byte == b':').map(|digits| {
        let value = |digit: u8| u64::from((digit as char).to_digit(16).unwrap_or(0));
        digits
            .iter()
            .fold(0, |number, &digit| number << 4 | value(digit))
    });
    let [segment, tag, secret, timer_ns] = core::array::from_fn(|_| numbers.next().unwrap_or(0));
    AWAITS.store(tag == 0, Relaxed);
    TIMER_NS.store(timer_ns, Relaxed);
    choose([segment, tag, secret]);
}

pub fn choose([segment, tag, secret]: [u64; 3]) {
    SEGMENT.store(segment as u32, Relaxed);
    SECRET.store(secret, Relaxed);
    TAG.store(tag, Release);
}

pub fn awaits_recorders() -> bool {
    AWAITS.load(Relaxed)
}

pub fn timer_ns() -> Option<u64> {
    Some(TIMER_NS.load(Relaxed)).filter(|&ns| ns > 0)
}

/// The session, if this process has joined one.
pub fn joined() -> Option<&'static Session> {
    // SAFETY: zero, or a session that stays mapped for good.
    unsafe { (ADDRESS.load(Acquire) as *const Session).as_ref() }
}

/// Joins the session, if its recorder lives.
pub fn join() -> Option<&'static Session> {
    let (segment, tag) = (SEGMENT.load(Relaxed), TAG.load(Acquire));
    let is_chosen = |session: &Session| session.tag.load(Acquire) == tag;
    if !joined().is_some_and(is_chosen)
        && tag != 0
        && sys::segment_bytes(segment).ok()? == size_of::<Session>()
    {
        // SAFETY: no segment is replaced.
        let trial = unsafe { sys::attach_segment(segment, 0) }.ok()?;
        // SAFETY: the segment is of a session's size, and any bytes are a valid one.
        let is_right = is_chosen(unsafe { &*(trial as *const Session) });
        // It takes an earlier session's place, since another thread may still be looking there.
        // SAFETY: `ADDRESS` is 0, or an earlier session.
        let address = is_right
            .then(|| unsafe { sys::attach_segment(segment, ADDRESS.load(Acquire) as usize) }.ok());
        // SAFETY: nothing else has seen the address.
        unsafe { sys::detach_segment(trial) };
        ADDRESS.store(address?? as u64, Release);
    }
    joined().filter(|session| is_chosen(session) && recorder_lives())
}

pub fn recorder_lives() -> bool {
    const OWNER: u32 = 0x3fff_ffff;
    joined().is_some_and(|session| session.recorder_alive.load(Relaxed) & OWNER != 0)
}

/// Marks a new segment as belonging to this session.
pub fn sign(header: &Header, magic: u64) {
    header.secret.store(SECRET.load(Relaxed), Relaxed);
    header.magic.store(magic, Release);
}

/// Has the recorder look at a segment, and waits until it has.
///
/// A segment vanishes with its last user, so the wait keeps a short-lived process's events.
pub fn announce(segment: u32) -> sys::Result<()> {
    let session = joined().ok_or(Errno::NO_SUCH_PROCESS)?;
    let message = segment + 1;
    let mut posted: Option<&AtomicU32> = None;
    for _ in 0..ANSWER_TIMEOUT_NS / RECHECK_NS {
        if posted.is_none() {
            let claim =
                |slot: &&AtomicU32| slot.compare_exchange(0, message, SeqCst, Relaxed).is_ok();
            posted = session.inbox.iter().find(claim);
            session.doorbell.fetch_add(1, SeqCst);
            sys::wake(&session.doorbell);
        }
        match posted {
            Some(slot) => sys::wait(slot, message, RECHECK_NS),
            None => sys::sleep(RECHECK_NS),
        }
        if posted.is_some_and(|slot| slot.load(Acquire) != message) {
            return Ok(());
        }
        if !recorder_lives() {
            return Err(Errno::NO_SUCH_PROCESS);
        }
    }
    Err(Errno::TIMED_OUT)
}

/// Wakes the recorder if it sleeps. Returns whether that took a system call.
pub fn wake_recorder() -> bool {
    let recorder_sleeping = joined().map(|session| &session.recorder_sleeping);
    let recorder_sleeping =
        recorder_sleeping.filter(|word| word.load(Relaxed) != 0 && word.swap(0, SeqCst) != 0);
    recorder_sleeping.map(sys::wake).is_some()
}

/// Tells the recorder that a process or thread runs untraced.
pub fn report_refusal(why: Errno) {
    if let Some(session) = joined() {
        why.count_in(&session.refused);
    }
}
