//! The ptrace requests, and waiting for their effect.
//!
//! Stops are only looked at, never consumed. Consuming a signal-delivery stop clears the signal's
//! number in the kernel, and the signal would be lost if the tracer died then.

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use libc::{c_int, c_long};

use crate::clock::Poll;
use crate::procfs::Task;

/// How long a thread that was resumed, and need not block, may take to stop again.
pub const RUN_LIMIT: Duration = Duration::from_secs(5);

/// Why a tracee is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It obeyed `interrupt`, or is stopped with its whole process by job control.
    Trap {
        group_stopped: bool,
    },
    /// It is about to receive a signal.
    Signal(c_int),
    /// It is entering or leaving a system call.
    SystemCall,
    Exited,
}

/// A thread that the calling thread traces.
#[derive(Clone, Copy, Debug)]
pub struct Tracee {
    pub task: Task,
}

impl Tracee {
    /// Attaches, without stopping the thread.
    pub fn seize(task: Task) -> io::Result<Self> {
        let tracee = Self { task };
        // Without this option, a tracer that died at a system call stop would leave a SIGTRAP.
        tracee.request(libc::PTRACE_SEIZE as _, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(tracee)
    }

    /// Gives a thread that asked to be traced the option that `seize` sets.
    pub fn set_options(self) -> io::Result<()> {
        self.request(libc::PTRACE_SETOPTIONS as _, libc::PTRACE_O_TRACESYSGOOD)
    }

    /// Makes the thread trap before it next runs its own code. Any other stop cancels that.
    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT as _, 0)
    }

    /// Lets the thread finish what it is doing in the kernel, with `signal` unless that is 0, and
    /// trap again before it runs its own code.
    pub fn run_to_trap(self, signal: c_int) -> io::Result<()> {
        self.interrupt()?;
        self.request(libc::PTRACE_CONT as _, signal)
    }

    /// Resumes the thread until it enters or leaves a system call.
    pub fn run_to_system_call(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL as _, signal)
    }

    /// Runs a thread that is about to make a system call up to the entry of that call. Returns the
    /// signal that stopped it first, if one did.
    pub fn enter_call(self) -> io::Result<Option<c_int>> {
        loop {
            self.run_to_system_call(0)?;
            match self.wait()? {
                Event::SystemCall => return Ok(None),
                Event::Signal(signal) => return Ok(Some(signal)),
                Event::Trap { .. } | Event::Exited => {}
            }
        }
    }

    /// Resumes the thread for one instruction.
    pub fn step(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SINGLESTEP as _, signal)
    }

    pub fn detach(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH as _, signal)
    }

    /// The thread's event, or None while it runs.
    pub fn peek(self) -> Option<Event> {
        let flags = libc::WEXITED | libc::__WALL | libc::WNOHANG | libc::WNOWAIT;
        let change = match wait_for_change(self.task.tid, flags) {
            Ok(change) => change?,
            Err(_) => return Some(Event::Exited),
        };
        if change.code != libc::CLD_TRAPPED {
            // The leader's exit belongs to its parent, which may be a thread of this process.
            if self.task.tid != self.task.pid {
                let _ = wait_for_change(self.task.tid, flags & !libc::WNOWAIT);
            }
            return Some(Event::Exited);
        }
        let signal = change.status & 0xff;
        Some(if change.status >> 8 == libc::PTRACE_EVENT_STOP {
            Event::Trap {
                group_stopped: signal != libc::SIGTRAP,
            }
        } else if signal == libc::SIGTRAP | 0x80 {
            Event::SystemCall
        } else {
            Event::Signal(signal)
        })
    }

    /// Waits for the thread to stop. Its exit is the error `ESRCH`.
    pub fn wait(self) -> io::Result<Event> {
        let poll = Poll::for_at_most(RUN_LIMIT);
        loop {
            match self.peek() {
                Some(Event::Exited) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                Some(event) => return Ok(event),
                None if poll.pause() => {}
                None => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    /// Reads the register set with ELF note type `note`, and returns its length in bytes.
    pub fn read_register_set<T: Integer>(self, note: c_int, values: &mut [T]) -> io::Result<usize> {
        let mut buffer = libc::iovec {
            iov_base: values.as_mut_ptr().cast(),
            iov_len: size_of_val(values),
        };
        // SAFETY: the kernel writes at most `iov_len` bytes, and any bytes are valid integers.
        unsafe {
            self.raw(
                libc::PTRACE_GETREGSET as _,
                note as usize,
                &raw mut buffer as usize,
            )
        }?;
        Ok(buffer.iov_len)
    }

    pub fn write_register_set<T: Integer>(self, note: c_int, values: &[T]) -> io::Result<()> {
        let mut buffer = libc::iovec {
            iov_base: values.as_ptr().cast_mut().cast(),
            iov_len: size_of_val(values),
        };
        // SAFETY: the kernel only reads `values`, and updates the length in `buffer`.
        unsafe {
            self.raw(
                libc::PTRACE_SETREGSET as _,
                note as usize,
                &raw mut buffer as usize,
            )
        }
    }

    /// Reads the general registers, which must fill `words`.
    pub fn read_general_registers(self, words: &mut [u64]) -> io::Result<()> {
        if self.read_register_set(libc::NT_PRSTATUS, words)? != size_of_val(words) {
            return Err(io::Error::other("the program is not a 64-bit one"));
        }
        Ok(())
    }

    /// The address of the thread's `struct rseq`. Kernels before 5.13 don't tell.
    pub fn rseq_address(self) -> Option<u64> {
        const PTRACE_GET_RSEQ_CONFIGURATION: c_long = 0x420f;
        let mut configuration = [0_u64; 3];
        let size = size_of_val(&configuration);
        // SAFETY: the kernel writes at most `size` bytes.
        unsafe {
            self.raw(
                PTRACE_GET_RSEQ_CONFIGURATION,
                size,
                &raw mut configuration as usize,
            )
        }
        .ok()?;
        Some(configuration[0]).filter(|&address| address != 0)
    }

    #[cfg(target_arch = "aarch64")]
    pub fn blocked_signals(self) -> io::Result<u64> {
        const PTRACE_GETSIGMASK: c_long = 0x420a;
        let mut mask = 0_u64;
        // SAFETY: the kernel writes the 8 bytes of `mask`.
        unsafe {
            self.raw(
                PTRACE_GETSIGMASK,
                size_of_val(&mask),
                &raw mut mask as usize,
            )
        }?;
        Ok(mask)
    }

    fn request(self, request: c_long, value: c_int) -> io::Result<()> {
        // SAFETY: the requests made through here take a number, and touch none of our memory.
        unsafe { self.raw(request, 0, value as usize) }
    }

    /// # Safety
    /// Where `request` takes `data` as a pointer, it must be valid for what the kernel does there.
    unsafe fn raw(self, request: c_long, address: usize, data: usize) -> io::Result<()> {
        let tid = c_long::from(self.task.tid);
        // SAFETY: the caller vouches for `data`.
        if unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}

/// Whether something, such as seccomp, refuses ptrace before the kernel looks for the thread.
pub fn ptrace_is_filtered() -> bool {
    let nobody = Tracee::seize(Task::leader(0));
    nobody.is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH))
}

/// A type for which any bytes are valid.
pub trait Integer {}
impl Integer for u8 {}
impl Integer for i32 {}
impl Integer for u64 {}

/// What `waitid` reports.
pub struct Change {
    /// One of the `CLD_` constants.
    pub code: c_int,
    pub status: c_int,
}

/// `waitid` for one thread. None if `flags` has `WNOHANG` and there is nothing to report.
pub fn wait_for_change(tid: u32, flags: c_int) -> io::Result<Option<Change>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` has room for what the kernel writes.
    while unsafe { libc::waitid(libc::P_PID, tid, info.as_mut_ptr(), flags) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    // SAFETY: `info` is either still zero or describes a child, so these fields are initialised.
    unsafe {
        let info = info.assume_init();
        Ok((info.si_pid() != 0).then(|| Change {
            code: info.si_code,
            status: info.si_status(),
        }))
    }
}
