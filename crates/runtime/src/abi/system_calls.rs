//! The system calls that are traced, and the records that describe one.
//!
//! A call writes [`marker::FIRST_ARGUMENT`] and a [`CallHead`] as it begins, and [`marker::SYSTEM_RETURN`]
//! as it returns. A copy of the stack may come just before the argument, or just before the return.

use super::ring::marker;
use super::stubs::{STUB_CALIBRATE_EXIT, stub_flag, stub_what};

/// What the stubs of system calls pass the hook. The flag sends them to the slow path.
pub const SYSTEM_CALL_WORD: u32 = stub_what(STUB_CALIBRATE_EXIT + 1) | stub_flag::READS_FIRST;
pub const SYSTEM_RETURN_WORD: u32 = stub_what(STUB_CALIBRATE_EXIT + 2) | stub_flag::READS_FIRST;
/// For a call that is known to close a descriptor. A thread that is over its budget skips the two words
/// above, but never this one.
pub const CLOSE_WORD: u32 = stub_what(STUB_CALIBRATE_EXIT + 3) | stub_flag::READS_FIRST;
/// The sites of patched functions are numbered from here.
pub const FIRST_FUNCTION_SITE: u32 = STUB_CALIBRATE_EXIT + 4;

/// The length of [`super::Control::closes`], which is indexed by a descriptor modulo this.
pub const CLOSE_COUNTS: usize = 1024;
/// How much of a stack is copied.
pub const STACK_WORDS: usize = 2048;
/// A futex's expected value is in the [`CallHead`] if it is below this, and otherwise in a
/// [`marker::THIRD_ARGUMENT`].
pub const LARGE_FUTEX_VALUE: u32 = 4;

/// What a system call does with its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Read,
    Write,
    Accept,
    Connect,
    Epoll,
    /// Flushes, locks or resizes a descriptor's file.
    OnFile,
    Futex,
    /// Waits for descriptors that are listed in memory.
    Poll,
    Sleep,
    /// Works on a file that it names by a path or a mapping.
    OnPath,
    AwaitChild,
    SendSignal,
    AwaitSignal,
    /// Waits for a System V semaphore, or raises it.
    Semaphore,
    /// Closes the descriptor. This kind and the next two are counted, and not recorded.
    Close,
    /// Closes the descriptor in its second argument, as `dup2` does.
    CloseSecond,
    /// Closes the descriptors from its first argument to its second.
    CloseRange,
}

impl CallKind {
    pub const fn of(number: u32) -> Option<Self> {
        static KINDS: [Option<CallKind>; NUMBERS] = {
            let mut kinds = [None; NUMBERS];
            let mut index = 0;
            while index < TRACED_CALLS.len() {
                let call = &TRACED_CALLS[index];
                if call.number != ABSENT {
                    kinds[call.number as usize] = Some(call.kind);
                }
                index += 1;
            }
            kinds
        };
        if (number as usize) < NUMBERS {
            KINDS[number as usize]
        } else {
            None
        }
    }

    pub fn takes_descriptor(self) -> bool {
        matches!(
            self,
            Self::Read | Self::Write | Self::Accept | Self::Connect | Self::Epoll | Self::OnFile
        )
    }

    pub fn closes(self) -> bool {
        matches!(self, Self::Close | Self::CloseSecond | Self::CloseRange)
    }
}

pub struct TracedCall {
    pub name: &'static str,
    /// On this architecture.
    pub number: u32,
    pub kind: CallKind,
}

const NUMBERS: usize = 512;
const ABSENT: u32 = u32::MAX;

/// Each call has its numbers on x86-64 and on AArch64.
macro_rules! traced_calls {
    ($($kind:ident: $($name:ident $x86_64:literal $aarch64:tt),+;)*) => {
        pub const TRACED_CALLS: &[TracedCall] = &[$($(TracedCall {
            name: stringify!($name),
            number: if cfg!(target_arch = "x86_64") { $x86_64 } else { $aarch64 },
            kind: CallKind::$kind,
        }),+),*];
    };
}

// `tgkill` is left out: `abort` would end in a stub, through which a debugger cannot unwind.
traced_calls! {
    Read: read 0 63, readv 19 65, pread64 17 67, preadv 295 69, preadv2 327 286;
    Read: recvfrom 45 207, recvmsg 47 212, recvmmsg 299 243;
    Write: write 1 64, writev 20 66, pwrite64 18 68, pwritev 296 70, pwritev2 328 287;
    Write: sendto 44 206, sendmsg 46 211, sendmmsg 307 269, sendfile 40 71;
    Accept: accept 43 202, accept4 288 242;
    Connect: connect 42 203;
    Epoll: epoll_wait 232 ABSENT, epoll_pwait 281 22, epoll_pwait2 441 441;
    OnFile: fsync 74 82, fdatasync 75 83, sync_file_range 277 84, flock 73 32, fcntl 72 25;
    OnFile: ftruncate 77 46, fallocate 285 47;
    Futex: futex 202 98;
    Poll: poll 7 ABSENT, ppoll 271 73, select 23 ABSENT, pselect6 270 72;
    Poll: io_getevents 208 4, io_uring_enter 426 426;
    Sleep: nanosleep 35 101, clock_nanosleep 230 115;
    OnPath: openat 257 56, rename 82 ABSENT, renameat 264 38, unlink 87 ABSENT, unlinkat 263 35, msync 26 227;
    AwaitChild: wait4 61 260, waitid 247 95;
    SendSignal: kill 62 129;
    AwaitSignal: pause 34 ABSENT, rt_sigsuspend 130 133, rt_sigtimedwait 128 137;
    Semaphore: semop 65 193, semtimedop 220 192;
    Close: close 3 57;
    CloseSecond: dup2 33 ABSENT, dup3 292 24;
    CloseRange: close_range 436 436;
}

/// The `what` of the record that begins a call. Its value is the low half of the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallHead {
    pub number: u32,
    /// For a descriptor, its count of closes. For a futex, see [`Self::futex_detail`].
    pub detail: u16,
}

impl CallHead {
    pub const fn pack(self) -> u32 {
        marker::SYSTEM_CALL | self.number << 16 | self.detail as u32
    }

    pub const fn unpack(what: u32) -> Self {
        Self {
            number: (what >> 16) % NUMBERS as u32,
            detail: what as u16,
        }
    }

    /// The low byte holds the operation. The high byte holds the value, capped at [`LARGE_FUTEX_VALUE`].
    pub fn futex_detail(operation: u64, value: u32) -> u16 {
        (value.min(LARGE_FUTEX_VALUE) as u16) << 8 | u16::from(operation as u8)
    }
}
