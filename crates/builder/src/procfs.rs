//! Reads facts about a running process from `/proc`. A process can end at any moment, so a missing
//! file gives an empty result and not an error.

use std::fs;
use std::io::ErrorKind;

use rustc_hash::FxHashMap;

/// How many bytes of a command line are kept.
const MAX_COMMAND_BYTES: usize = 4096;
/// The numbers of three fields of `/proc/PID/stat`, as in proc(5).
const STAT_STATE_FIELD: usize = 3;
const STAT_PARENT_FIELD: usize = 4;
const STAT_PROCESSOR_FIELD: usize = 39;

/// A tid under which `/proc` shows the process's memory and files. Once the main thread has exited, the
/// pid shows none.
pub fn live_tid(pid: u32) -> u32 {
    // Only a missing link shows an exit. A lack of permission would be the same for every thread.
    let has_exited = |tid: &u32| {
        fs::read_link(format!("/proc/{tid}/exe"))
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    if !has_exited(&pid) {
        return pid;
    }
    threads(pid)
        .into_iter()
        .find(|tid| !has_exited(tid))
        .unwrap_or(pid)
}

/// The command line of a process.
pub fn command(pid: u32) -> Vec<String> {
    let mut bytes = fs::read(format!("/proc/{}/cmdline", live_tid(pid))).unwrap_or_default();
    bytes.truncate(MAX_COMMAND_BYTES);
    split_command(&bytes)
}

/// The words in the contents of `/proc/PID/cmdline`.
pub fn split_command(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    // A program that sets its title pads it with zeroes.
    let unpadded = match text.ends_with("\0\0\0") {
        true => text.trim_end_matches('\0'),
        false => &text,
    };
    unpadded.split_terminator('\0').map(String::from).collect()
}

/// The tids of a process's threads.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// The processes that descend from `pids`, parents first. This process and its descendants are left out.
pub fn descendants(pids: &[u32]) -> Vec<u32> {
    // `/proc/PID/task/TID/children` needs a kernel option.
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for pid in numbered_entries("/proc") {
        if pid != std::process::id()
            && !pids.contains(&pid)
            && let Some(status) = status(pid, pid)
        {
            children.entry(status.parent).or_default().push(pid);
        }
    }
    let mut family = pids.to_vec();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family.split_off(pids.len())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

/// What `/proc/PID/task/TID/stat` says about a thread.
pub struct Status {
    /// The thread's `comm`.
    pub name: Vec<u8>,
    /// The letter that `ps` shows.
    state: u8,
    /// The pid of its process's parent.
    parent: u32,
    /// The CPU that the thread last ran on.
    pub cpu: u32,
}

impl Status {
    /// Whether the thread is running or waiting for a CPU.
    pub fn is_runnable(&self) -> bool {
        self.state == b'R'
    }

    /// Whether the thread is a zombie or dead.
    pub fn has_exited(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

/// The name, state and CPU of a thread.
pub fn status(pid: u32, tid: u32) -> Option<Status> {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    // The name is in parentheses, and may itself hold spaces and parentheses.
    let name_start = text.iter().position(|&byte| byte == b'(')? + 1;
    let name_end = text.iter().rposition(|&byte| byte == b')')?;
    let after_name = str::from_utf8(&text[name_end + 1..]).ok()?;
    let field = |number| after_name.split_whitespace().nth(number - STAT_STATE_FIELD);
    Some(Status {
        name: text.get(name_start..name_end)?.into(),
        state: field(STAT_STATE_FIELD)?.as_bytes()[0],
        parent: field(STAT_PARENT_FIELD)?.parse().ok()?,
        cpu: field(STAT_PROCESSOR_FIELD)?.parse().ok()?,
    })
}

/// Whether any thread of the process has not exited.
pub fn is_alive(pid: u32) -> bool {
    threads(pid)
        .into_iter()
        .any(|tid| status(pid, tid).is_some_and(|status| !status.has_exited()))
}

/// The last number on the line of `/proc/PID/status` that has this key.
pub fn status_number(pid: u32, key: &str) -> Option<u32> {
    let text = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let values = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    values.split_whitespace().last()?.parse().ok()
}

/// A System V shared memory segment, as a process has it mapped.
pub struct MappedSegment {
    pub id: u32,
    pub address: u64,
}

/// The private segments that the process of thread `tid` has attached.
pub fn segments(tid: u32) -> Vec<MappedSegment> {
    let mut segments = Vec::new();
    for mapping in taillight_symbols::mappings(tid) {
        // A segment's path holds its key, and `IPC_PRIVATE` is 0. Its inode number is its id.
        if mapping.offset == 0
            && mapping.path.starts_with(b"/SYSV00000000")
            && let Ok(id) = u32::try_from(mapping.inode)
        {
            let address = mapping.addresses.start;
            segments.push(MappedSegment { id, address });
        }
    }
    segments
}
