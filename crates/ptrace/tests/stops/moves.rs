//! Threads and their signal frames are moved.

use std::cell::Cell;

use taillight_ptrace::{Stopped, Stopper};

use crate::program::{Binary, DYNAMIC, retry, wait_until};

fn move_out(kind: &str) {
    let program = Binary::build("moves", DYNAMIC).start(&[kind]);
    let [old, new] = program.addresses[..] else {
        panic!("two addresses expected");
    };
    let stopper = Stopper::new();
    // There and back again, so that the later moves use the frames that the first one found.
    let work = |stopped: &mut Stopped| {
        let was_found = Cell::new(false);
        for [from, to] in [[old, new], [new, old], [old, new]] {
            was_found.set(false);
            let new_address = |address| {
                was_found.set(was_found.get() || address == from);
                (address == from).then_some(to)
            };
            stopped.move_threads(new_address).unwrap();
        }
        was_found.get()
    };
    wait_until(|| retry(|| stopper.stop_all(program.pid(), work)).value);
    program.expect_ok();
}

#[test]
fn a_running_thread_is_moved() {
    move_out("running");
}

#[test]
fn a_blocked_call_restarts_at_the_copy_of_its_instruction() {
    move_out("call");
}

#[test]
fn a_signal_frame_is_moved() {
    move_out("handler");
}

#[test]
fn a_signal_frame_on_an_alternate_stack_is_moved() {
    move_out("alternate");
}

#[test]
fn frames_are_followed_from_an_alternate_stack_to_the_main_one() {
    move_out("nested");
}
