//! What a run that was cut short, as by a crash, was doing last.

use std::cmp::Reverse;

use serde::Serialize;

use super::run::Run;
use crate::dataset::Dataset;
use crate::dataset::thread_name::ThreadName;
use crate::passes::calls::reader::{CallsRead, ThreadRead};

/// How many later processes are searched for the image that replaced one by `exec`.
const EXEC_SEARCH_PROCESSES: usize = 256;

struct FatalSignal {
    name: &'static str,
    /// The exit status that a shell gives a command that the signal killed.
    shell_status: i32,
}

const fn fatal(name: &'static str, number: i32) -> FatalSignal {
    FatalSignal {
        name,
        shell_status: 128 + number,
    }
}

/// The signals that are no ordinary way to stop a program. x86-64 and AArch64 number them alike.
const FATAL_SIGNALS: [FatalSignal; 8] = [
    fatal("SIGILL", 4),
    fatal("SIGTRAP", 5),
    fatal("SIGABRT", 6),
    fatal("SIGBUS", 7),
    fatal("SIGFPE", 8),
    fatal("SIGKILL", 9),
    fatal("SIGSEGV", 11),
    fatal("SIGSYS", 31),
];

/// Where a thread was when its process was cut short, as by a crash.
#[derive(Clone, Debug, Serialize)]
pub struct LastStack {
    #[serde(flatten)]
    pub thread: ThreadName,
    /// The outermost function first.
    pub path: Vec<String>,
    /// The time of its last event.
    #[serde(skip)]
    last_ns: u64,
}

/// The signal that the command died of, or that its exit status says killed one of its children.
pub(super) fn fatal_signal(run: &Run, last_stacks: &[LastStack]) -> Option<&'static str> {
    let is_cause = |signal: &&FatalSignal| {
        run.signal.as_deref() == Some(signal.name)
            || (run.exit_code == Some(signal.shell_status) && !last_stacks.is_empty())
    };
    Some(FATAL_SIGNALS.iter().find(is_cause)?.name)
}

/// The thread with the latest event comes first.
pub(super) fn last_stacks(dataset: &Dataset, read: &CallsRead) -> Vec<LastStack> {
    let threads = read.threads.iter();
    let mut stacks = Vec::from_iter(threads.filter_map(|thread| last_stack(dataset, thread)));
    stacks.sort_by_key(|stack| Reverse(stack.last_ns));
    stacks
}

fn last_stack(dataset: &Dataset, read: &ThreadRead) -> Option<LastStack> {
    let ThreadRead {
        recording,
        thread,
        overhead,
    } = read;
    let process = recording.process(thread.process)?;
    if !process.cut_short || overhead.unfinished.is_empty() {
        return None;
    }
    // An image that `exec` replaced with another traced image ended as it meant to.
    let later = recording
        .definitions()
        .processes
        .range(process.id..)
        .skip(1);
    if later
        .take(EXEC_SEARCH_PROCESSES)
        .any(|(_, later)| later.pid == process.pid)
    {
        return None;
    }
    let path = overhead
        .unfinished
        .iter()
        .rev()
        .map(|&symbol| dataset.catalog.name(symbol).to_owned());
    Some(LastStack {
        thread: recording.thread_name(thread),
        path: path.collect(),
        last_ns: overhead.last_ns,
    })
}
