//! Reads what `/proc` says about a thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use crate::arch;
use crate::call::Call;

/// A thread, and the process that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// The fields of `stat` that matter here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub state: State,
    /// The CPU on which the thread last ran.
    pub cpu: usize,
    /// It has begun to exit, and will never run the program's code again.
    pub is_exiting: bool,
    /// An io_uring worker, which never runs the program's code.
    pub is_io_worker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Runnable,
    Sleeping,
    Uninterruptible,
    GroupStopped,
    TracerStopped,
    Exited,
}

/// The fields of `sched` that matter here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sched {
    /// When the thread last ran, on the task clock of its CPU.
    pub last_ran_ns: u64,
    /// How often it has gone to sleep. A ptrace stop counts.
    pub sleeps: u64,
}

impl Task {
    pub fn leader(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    pub fn current() -> Self {
        Self {
            pid: std::process::id(),
            tid: rustix::thread::gettid().as_raw_nonzero().get() as u32,
        }
    }

    pub fn path(self, file: &str) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid)
    }

    /// Thread names and paths need not be UTF-8, so the text is read lossily.
    pub fn read(self, file: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(4096);
        File::open(self.path(file))?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn stat(self) -> io::Result<Stat> {
        parse_stat(&self.read("stat")?).ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }

    pub fn has_exited(self) -> bool {
        !self.stat().is_ok_and(|stat| stat.state != State::Exited)
    }

    /// Also true for a thread that has exited.
    pub fn is_exiting(self) -> bool {
        self.stat().map_or(true, |stat| stat.is_exiting)
    }

    /// None on a kernel without `CONFIG_SCHED_DEBUG`.
    pub fn sched(self) -> Option<Sched> {
        parse_sched(&self.read("sched").ok()?)
    }

    /// How often the thread has gone to sleep.
    pub fn sleeps(self) -> Option<u64> {
        match self.sched() {
            Some(sched) => Some(sched.sleeps),
            None => self.status_number("voluntary_ctxt_switches"),
        }
    }

    /// Whether the calling thread traces this one.
    pub fn is_our_tracee(self) -> bool {
        self.status_number("TracerPid") == Some(Self::current().tid.into())
    }

    pub fn status_number(self, name: &str) -> Option<u64> {
        field(&self.read("status").ok()?, name)?.parse().ok()
    }

    /// The system call in which the thread is blocked, if it is.
    pub fn blocked_call(self) -> io::Result<Option<Call>> {
        Ok(parse_syscall(&self.read("syscall")?))
    }
}

/// The system call that a thread sleeps in. This neither stops the thread nor wakes it.
pub fn blocked_call(pid: u32, tid: u32) -> io::Result<Option<Call>> {
    Task { pid, tid }.blocked_call()
}

/// The threads of a process, leader first. Some may be missed while others exit.
pub fn tasks(pid: u32) -> io::Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/task"))? {
        if let Ok(tid) = entry?.file_name().to_string_lossy().parse() {
            tasks.push(Task { pid, tid });
        }
    }
    Ok(tasks)
}

/// The exact number of threads at one instant, with a leader that has exited.
pub fn thread_count(pid: u32) -> io::Result<usize> {
    let links = fs::metadata(format!("/proc/{pid}/task"))?.nlink();
    Ok(links.saturating_sub(2) as usize)
}

/// The value on the line `name: value` of `status` or `sched`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let value = line.strip_prefix(name)?.trim_start().strip_prefix(':')?;
        Some(value.trim())
    })
}

fn parse_stat(text: &str) -> Option<Stat> {
    const PF_EXITING: u64 = 0x4;
    const PF_IO_WORKER: u64 = 0x10;
    let (head, tail) = text.rsplit_once(") ")?;
    let (_, name) = head.split_once(" (")?;
    let fields: Vec<&str> = tail.split(' ').collect();
    // proc_pid_stat(5) numbers the fields from 1, and the state is the third.
    let numbered = |number: usize| fields.get(number - 3).copied();
    let flags: u64 = numbered(9)?.parse().ok()?;
    Some(Stat {
        state: match numbered(3)? {
            "R" => State::Runnable,
            "S" => State::Sleeping,
            "T" => State::GroupStopped,
            "t" => State::TracerStopped,
            "Z" | "X" => State::Exited,
            _ => State::Uninterruptible,
        },
        cpu: numbered(39)?.parse().ok()?,
        is_exiting: flags & PF_EXITING != 0,
        // Older kernels use the same bit for a thread that runs a virtual CPU.
        is_io_worker: flags & PF_IO_WORKER != 0 && name.starts_with("iou-"),
    })
}

fn parse_sched(text: &str) -> Option<Sched> {
    let (milliseconds, nanoseconds) = field(text, "se.exec_start")?.split_once('.')?;
    let milliseconds: u64 = milliseconds.parse().ok()?;
    let nanoseconds: u64 = nanoseconds.parse().ok()?;
    Some(Sched {
        last_ran_ns: milliseconds * 1_000_000 + nanoseconds,
        sleeps: field(text, "nr_voluntary_switches")?.parse().ok()?,
    })
}

fn parse_syscall(text: &str) -> Option<Call> {
    let mut words = text.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some(Call {
        number,
        arguments: [next()?, next()?, next()?, next()?, next()?, next()?],
        stack_pointer: next()?,
        address: next()?.checked_sub(arch::SYSCALL_LENGTH)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_name_cannot_shift_the_fields_of_stat() {
        let text = format!("7 (a) Z (b) S 1 1 1 0 -1 64 {}5 0", "0 ".repeat(29));
        let stat = parse_stat(&text).unwrap();
        assert_eq!(stat.state, State::Sleeping);
        assert_eq!(stat.cpu, 5);
    }

    #[test]
    fn only_a_thread_blocked_in_a_call_has_one() {
        assert_eq!(parse_syscall("running\n"), None);
        assert_eq!(parse_syscall("-1 0x7ffc 0x4010\n"), None);
        let call = parse_syscall("7 0x1 0x2 0x3 0x4 0x5 0x6 0x7ffc 0x4010\n").unwrap();
        assert_eq!(call.arguments, [1, 2, 3, 4, 5, 6]);
        assert_eq!(call.address + arch::SYSCALL_LENGTH, 0x4010);
    }
}
