//! The thread that mutes and unmutes functions when the recorder asks, and waits for the next recorder.
//!
//! Once all of a loop's hooks are patched out, no other code of the runtime runs, so it takes a
//! thread to bring them back. The thread starts only when first needed, from inside a hook. It is
//! therefore a raw `clone`: `pthread_create` allocates, and would keep the process alive after
//! the program's last thread.
//!
//! A site's mute level decides what is recorded, and patching only saves the call. So sites are restored
//! before a mode that records them, and patched after a mode that does not.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::patch::Patcher;
use super::process::PROCESS;
use super::{mailbox, session, sites, sys};
use crate::abi::{AGENT_NAME, Control, Mode, level};
use core::sync::atomic::AtomicU64;

const RECHECK_NS: u64 = 200_000_000;

pub fn is_needed(control: &Control) -> bool {
    !PROCESS.agent_started.load(Relaxed)
        && (control.request.number.load(Relaxed) != 0 || PROCESS.mode().level() == level::OFF)
}

/// Signals must be blocked. The new thread inherits that, and so never takes one of the program's.
pub fn start(cpus: &[AtomicU64; 16]) -> sys::Result<()> {
    if PROCESS.agent_started.swap(true, SeqCst) {
        Ok(())
    } else {
        sys::spawn(main, cpus)
    }
}

extern "C" fn main() {
    sys::set_thread_name(AGENT_NAME);
    serve_recorder();
    while mailbox::wait_for_invitation() {
        PROCESS.connect();
        serve_recorder();
    }
}

fn serve_recorder() {
    while let Some(control) = PROCESS.control().filter(|_| session::recorder_lives()) {
        let number = control.request.number.load(Acquire);
        if number == control.reply.number.load(Relaxed) {
            sys::wait(&control.request.number, number, RECHECK_NS);
            sys::follow_process_user();
        } else {
            serve(control, number);
        }
    }
    PROCESS.stop();
}

fn serve(control: &Control, number: u32) {
    let (request, reply) = (&control.request, &control.reply);
    let (settle_at, window_ns) = (request.level.load(Relaxed), request.window_ns.load(Relaxed));
    let mute_levels_changed = request.mute_levels_changed.load(Relaxed) != 0;
    let changed_sites = || sites::all(control).take_while(|_| mute_levels_changed);
    reply.began.store(PROCESS.now(), Relaxed);

    let mut patcher = Patcher::new(control);
    patcher.restore(if window_ns > 0 {
        level::WINDOW
    } else {
        settle_at
    });
    for site in changed_sites() {
        site.mute_level.fetch_min(site.wanted.load(Relaxed), SeqCst);
    }
    reply.opened.store(PROCESS.now(), Relaxed);
    if window_ns > 0 {
        PROCESS.set_mode(Mode::new(2 * number - 1, level::WINDOW));
        sys::sleep(window_ns.into());
    }
    reply.settled.store(PROCESS.now(), Relaxed);
    PROCESS.set_mode(Mode::new(2 * number, settle_at));
    for site in changed_sites() {
        site.mute_level.store(site.wanted.load(Relaxed), SeqCst);
    }
    patcher.mute(settle_at);
    drop(patcher);

    reply.ended.store(PROCESS.now(), Relaxed);
    reply.number.store(number, Release);
}
