//! Finds out whether ptrace is allowed, and what forbids it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use crate::error::{Prohibition, StopError, is_gone};
use crate::memory::Memory;
use crate::procfs::{self, Task, field};
use crate::tracee::ptrace_is_filtered;

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// Checks that the process could be stopped, without touching it.
pub fn check_permission(pid: u32) -> Result<(), StopError> {
    confirm_refusal(|| check_once(pid))
}

/// Repeats `attempt` if it is forbidden, because a process refuses for a moment during `exec`.
pub(crate) fn confirm_refusal<T>(
    mut attempt: impl FnMut() -> Result<T, StopError>,
) -> Result<T, StopError> {
    const REPETITIONS: u32 = 3;
    for _ in 0..REPETITIONS {
        match attempt() {
            Err(StopError::Forbidden(_)) => {}
            result => return result,
        }
    }
    attempt()
}

fn check_once(pid: u32) -> Result<(), StopError> {
    for task in procfs::tasks(pid)? {
        // Opening the memory passes through the same access checks as attaching.
        let opened = Memory::open(task);
        if task.is_exiting() {
            continue;
        }
        let facts = match Facts::gather(task) {
            Err(error) if is_gone(&error) => continue,
            facts => facts?,
        };
        let is_traced = facts
            .tracer
            .is_some_and(|tracer| tracer != std::process::id());
        return match opened {
            Ok(_) if !is_traced && !facts.ptrace_is_filtered => Ok(()),
            Err(error) if !is_refusal(&error) => Err(error.into()),
            _ => Err(StopError::Forbidden(diagnose(&facts))),
        };
    }
    Err(StopError::Ended)
}

/// Turns the failure of ptrace, or of a file in `/proc` that needs its permission, into its cause.
pub(crate) fn explain(task: Task, error: io::Error) -> StopError {
    if !is_refusal(&error) {
        return error.into();
    }
    match Facts::gather(task) {
        // An exiting thread refuses ptrace, and its files in `/proc` belong to root.
        Ok(_) if task.is_exiting() => StopError::Ended,
        Ok(facts) => StopError::Forbidden(diagnose(&facts)),
        Err(error) => error.into(),
    }
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS)
    )
}

#[derive(Clone, Copy, Default)]
struct Credentials {
    /// Real, effective and saved.
    uids: [u32; 3],
    gids: [u32; 3],
    permitted_capabilities: u64,
    effective_capabilities: u64,
}

impl Credentials {
    fn parse(status: &str) -> Self {
        let ids = |name| {
            let mut ids = field(status, name).unwrap_or_default().split_whitespace();
            [(); 3].map(|()| ids.next().and_then(|id| id.parse().ok()).unwrap_or(0))
        };
        let bits = |name| u64::from_str_radix(field(status, name)?, 16).ok();
        Self {
            uids: ids("Uid"),
            gids: ids("Gid"),
            permitted_capabilities: bits("CapPrm").unwrap_or(0),
            effective_capabilities: bits("CapEff").unwrap_or(0),
        }
    }
}

/// Everything that the kernel's decision depends on, as far as it can be seen.
#[derive(Clone, Copy, Default)]
struct Facts {
    ours: Credentials,
    theirs: Credentials,
    /// The owner of the files in `/proc/PID`, which is root for a process that is not dumpable.
    files_owner: u32,
    /// The process that traces the target.
    tracer: Option<u32>,
    /// 0 where the kernel has no Yama.
    yama_scope: u32,
    ptrace_is_filtered: bool,
}

impl Facts {
    fn gather(task: Task) -> io::Result<Self> {
        let status = task.read("status")?;
        let tracer_tid = field(&status, "TracerPid").and_then(|tid| tid.parse().ok());
        let yama_scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        Ok(Self {
            ours: Credentials::parse(&Task::current().read("status")?),
            theirs: Credentials::parse(&status),
            files_owner: fs::metadata(task.path("mem"))?.uid(),
            tracer: tracer_tid
                .and_then(|tid| Task::leader(tid).status_number("Tgid"))
                .map(|pid| pid as u32),
            yama_scope: yama_scope.unwrap_or_default().trim().parse().unwrap_or(0),
            ptrace_is_filtered: ptrace_is_filtered(),
        })
    }
}

/// The cause of a refusal. Where there are several, the one that privilege cannot overcome is first.
fn diagnose(facts: &Facts) -> Prohibition {
    let Facts { ours, theirs, .. } = facts;
    if facts.ptrace_is_filtered {
        return Prohibition::Seccomp;
    }
    if facts.yama_scope >= 3 {
        return Prohibition::YamaNobody;
    }
    if let Some(tracer) = facts.tracer {
        return Prohibition::AlreadyTraced { tracer };
    }
    if ours.effective_capabilities & CAP_SYS_PTRACE != 0 {
        return Prohibition::Unexplained;
    }
    if let Some(&uid) = theirs.uids.iter().find(|&&uid| uid != ours.uids[0]) {
        return Prohibition::OtherUser { uid };
    }
    if let Some(&gid) = theirs.gids.iter().find(|&&gid| gid != ours.gids[0]) {
        return Prohibition::OtherGroup { gid };
    }
    if facts.files_owner != theirs.uids[1] {
        return Prohibition::NotDumpable;
    }
    if theirs.permitted_capabilities & !ours.permitted_capabilities != 0 {
        return Prohibition::MoreCapable;
    }
    match facts.yama_scope {
        1 => Prohibition::YamaDescendantsOnly,
        2 => Prohibition::YamaAdministratorsOnly,
        _ => Prohibition::Unexplained,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The diagnosis for two processes of one user, after `change`.
    fn diagnosis(change: impl FnOnce(&mut Facts)) -> Prohibition {
        let user = Credentials::parse("Uid:\t1000\t1000\t1000\t1000\nGid:\t100\t100\t100\t100\n");
        let mut facts = Facts {
            ours: user,
            theirs: user,
            files_owner: 1000,
            ..Facts::default()
        };
        change(&mut facts);
        diagnose(&facts)
    }

    #[test]
    fn each_cause_is_named() {
        use Prohibition::*;
        assert_eq!(diagnosis(|_| {}), Unexplained);
        assert_eq!(diagnosis(|it| it.yama_scope = 1), YamaDescendantsOnly);
        assert_eq!(diagnosis(|it| it.yama_scope = 2), YamaAdministratorsOnly);
        assert_eq!(diagnosis(|it| it.yama_scope = 3), YamaNobody);
        assert_eq!(diagnosis(|it| it.theirs.uids[2] = 0), OtherUser { uid: 0 });
        assert_eq!(diagnosis(|it| it.theirs.gids[1] = 5), OtherGroup { gid: 5 });
        assert_eq!(diagnosis(|it| it.files_owner = 0), NotDumpable);
        assert_eq!(
            diagnosis(|it| it.theirs.permitted_capabilities = 1),
            MoreCapable
        );
        assert_eq!(
            diagnosis(|it| it.tracer = Some(9)),
            AlreadyTraced { tracer: 9 }
        );
        assert_eq!(diagnosis(|it| it.ptrace_is_filtered = true), Seccomp);
    }

    #[test]
    fn yama_is_not_blamed_when_lowering_it_would_not_help() {
        let cause = diagnosis(|it| {
            it.yama_scope = 1;
            it.theirs.uids = [33; 3];
        });
        assert_eq!(cause, Prohibition::OtherUser { uid: 33 });
    }

    #[test]
    fn root_is_not_told_to_become_root() {
        let cause = diagnosis(|it| {
            it.ours.uids = [0; 3];
            it.ours.effective_capabilities = CAP_SYS_PTRACE;
            it.yama_scope = 2;
        });
        assert_eq!(cause, Prohibition::Unexplained);
    }
}
