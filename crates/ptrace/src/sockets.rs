//! Reads and sets the options of another process's socket.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use libc::c_int;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::call::Call;
use crate::inject;
use crate::memory::AddressSpace;
use crate::thread::HeldThread;

pub struct SocketTimeout {
    pub duration: Duration,
    /// How the call fails when the time is up.
    pub errno: c_int,
}

/// Room for a `timeval`, or for an `int` in the first word.
pub type OptionValue = [u64; 2];

/// The timeout of `call`, which `option` sets. None if it has none, or is not on a socket.
pub fn timeout(
    thread: &mut HeldThread,
    call: &Call,
    option: c_int,
    space: &AddressSpace,
) -> Option<SocketTimeout> {
    let descriptor = call.arguments[0] as c_int;
    let copy = copy_descriptor(thread.tracee.task.pid, descriptor);
    let mut read = |option| match &copy {
        Some(copy) => read_option(copy, option).ok(),
        None => read_option_by_injection(thread, descriptor, option, space).ok(),
    };
    let [seconds, microseconds] = read(option)?;
    let duration = Duration::from_secs(seconds) + Duration::from_micros(microseconds);
    let goes_on_connecting =
        call.number == libc::SYS_connect && read(libc::SO_DOMAIN)?[0] != libc::AF_UNIX as u64;
    let errno = if goes_on_connecting {
        libc::EINPROGRESS
    } else {
        libc::EAGAIN
    };
    (!duration.is_zero()).then_some(SocketTimeout { duration, errno })
}

/// Fails before Linux 5.6, in some containers, and once the leader has exited.
pub fn copy_descriptor(pid: u32, descriptor: c_int) -> Option<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
    pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()
}

pub fn read_option(socket: &OwnedFd, option: c_int) -> io::Result<OptionValue> {
    let mut value = OptionValue::default();
    let mut length = size_of_val(&value) as libc::socklen_t;
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes to `value`.
    if unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            value.as_mut_ptr().cast(),
            &mut length,
        )
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(value)
}

/// `option` takes a `timeval`.
pub fn write_option(socket: &OwnedFd, option: c_int, value: OptionValue) -> io::Result<()> {
    let length = size_of_val(&value) as libc::socklen_t;
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel reads at most `length` bytes of `value`.
    if unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            value.as_ptr().cast(),
            length,
        )
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Has the held thread call `getsockopt` itself, for when its descriptor cannot be copied.
fn read_option_by_injection(
    thread: &mut HeldThread,
    socket: c_int,
    option: c_int,
    space: &AddressSpace,
) -> io::Result<OptionValue> {
    let task = thread.tracee.task;
    // A seccomp filter might kill the program for a call that it never makes itself.
    if task.status_number("Seccomp").is_some_and(|mode| mode != 0) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let size = size_of::<OptionValue>() as u64;
    let value = inject::scratch_address(thread);
    let length = value + size;
    space.memory.write_words(value, &[0, 0, size])?;
    let arguments = [
        socket as u64,
        libc::SOL_SOCKET as u64,
        option as u64,
        value,
        length,
        0,
    ];
    // A signal handler's frame would overwrite the scratch space, so there is no second attempt.
    inject::attempt(thread, libc::SYS_getsockopt, arguments, space)?
        .ok_or(io::ErrorKind::Interrupted)?;
    space.memory.read_words(value)
}
