//! What the settings of a socket or a terminal do to a read that a stop interrupts.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};

use crate::call::Call;
use crate::sockets::{copy_descriptor, read_option};
use crate::waits::{Timeout, Wait};

/// What ends a blocked read, besides data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadMode {
    /// Nothing that a stop changes, or the call is no read.
    #[default]
    Plain,
    /// It waits for several bytes, and returns those that it has if it is interrupted.
    Accumulates,
    /// A terminal's `VTIME`, which a restart begins again.
    TimesOut(Duration),
}

impl ReadMode {
    /// `call` is one that a thread of process `pid` is blocked in.
    pub fn of(pid: u32, call: &Call) -> Self {
        let receives = Timeout::Socket {
            option: libc::SO_RCVTIMEO,
        };
        if Wait::of(call).is_none_or(|wait| wait.timeout != receives) {
            return Self::Plain;
        }
        let [descriptor, _, third, fourth, ..] = call.arguments;
        let flags = match call.number {
            libc::SYS_accept | libc::SYS_accept4 => return Self::Plain,
            libc::SYS_recvfrom | libc::SYS_recvmmsg => fourth,
            libc::SYS_recvmsg => third,
            _ => 0,
        };
        let waits_for_all = flags & libc::MSG_WAITALL as u64 != 0;
        let mode = match copy_descriptor(pid, descriptor as libc::c_int) {
            Some(copy) => of_socket(&copy, waits_for_all).unwrap_or_else(|| of_terminal(&copy)),
            None if waits_for_all => Self::Accumulates,
            None => Self::Plain,
        };
        let wants_one_byte =
            matches!(call.number, libc::SYS_read | libc::SYS_recvfrom) && third == 1;
        if mode == Self::Accumulates && wants_one_byte {
            return Self::Plain;
        }
        mode
    }
}

/// `None` if the descriptor is not a socket's.
fn of_socket(socket: &OwnedFd, waits_for_all: bool) -> Option<ReadMode> {
    let [kind, _] = read_option(socket, libc::SO_TYPE).ok()?;
    let [least_bytes, _] = read_option(socket, libc::SO_RCVLOWAT).ok()?;
    if kind == libc::SOCK_STREAM as u64 && (waits_for_all || least_bytes > 1) {
        Some(ReadMode::Accumulates)
    } else {
        Some(ReadMode::Plain)
    }
}

/// See "Canonical and noncanonical mode" in termios(3).
fn of_terminal(terminal: &OwnedFd) -> ReadMode {
    let settings = tcgetattr(terminal).ok();
    let Some(raw) = settings.filter(|it| !it.local_modes.contains(LocalModes::ICANON)) else {
        return ReadMode::Plain;
    };
    let tenths = raw.special_codes[SpecialCodeIndex::VTIME];
    match raw.special_codes[SpecialCodeIndex::VMIN] {
        0 => ReadMode::TimesOut(Duration::from_millis(100) * tenths.into()),
        1 => ReadMode::Plain,
        2.. => ReadMode::Accumulates,
    }
}
