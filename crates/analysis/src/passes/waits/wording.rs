//! Names the place of a wait, and what it waits on.

use taillight_recording::{Action, StackId};

use super::follower::Wait;
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::views::syscalls;

pub const UNKNOWN_PLACE: &str = "an unknown place";
/// How many callers of a function that only waits are shown.
const MOST_CALLERS: usize = 3;

/// What a futex is, by a part of the name of the library's function that waits on it. The first match counts.
const LOCK_WORDS: [(&str, &str); 3] = [
    ("rwlock", "read-write lock"),
    ("shared_mutex", "read-write lock"),
    ("mutex", "mutex"),
];
const CONDITION_WORDS: [(&str, &str); 5] = [
    ("rwlock", "read-write lock"),
    ("cond", "condition variable"),
    ("sem_", "semaphore"),
    ("barrier", "barrier"),
    ("mpmc", "channel"),
];

/// What a thread waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    /// A descriptor, as the recorder named it.
    Named(Symbol),
    /// `kind` is such as "mutex".
    Futex {
        kind: &'static str,
        variable: Option<Symbol>,
    },
    /// The end of a thread or a process.
    EndOf(&'static str),
    Other(&'static str),
}

impl Object {
    /// `stack` is the wait's own, or another from its place.
    pub fn of(
        dataset: &Dataset,
        recording: &Recording,
        wait: &Wait,
        stack: Option<StackId>,
    ) -> Option<Self> {
        let name = wait.object.map(|id| recording.symbols.get(id));
        let futex = |words: &[(&str, &'static str)], otherwise| {
            let kind = stack.and_then(|stack| library_word(dataset, recording, stack, words));
            Self::Futex {
                kind: kind.unwrap_or(otherwise),
                variable: name,
            }
        };
        Some(match wait.action()? {
            Action::Lock => futex(&LOCK_WORDS, "lock"),
            Action::Condition if call_name(dataset, recording, wait) == Some("futex") => {
                futex(&CONDITION_WORDS, "futex")
            }
            Action::Condition => Self::Other("a semaphore"),
            Action::Sleep => Self::Other("a timer"),
            Action::Child if call_name(dataset, recording, wait) == Some("futex") => {
                Self::EndOf("a thread")
            }
            Action::Child => Self::EndOf("a child process"),
            Action::Poll if name.is_none() => Self::Other("a set of descriptors"),
            _ => Self::Named(name?),
        })
    }

    pub fn is_child(self) -> bool {
        matches!(self, Self::EndOf(_))
    }

    /// A futex in no variable is named after `waiter`, the function that waits on it.
    pub fn text(self, dataset: &Dataset, waiter: Option<Symbol>) -> String {
        let name = |symbol| dataset.catalog.name(symbol);
        match self {
            Self::Named(symbol) => name(symbol).into(),
            Self::Futex {
                kind,
                variable: Some(variable),
            } => format!("the {kind} `{}`", name(variable)),
            Self::Futex { kind, .. } => match waiter {
                Some(waiter) => format!("the {kind} of {}", name(waiter)),
                None => format!("a {kind}"),
            },
            Self::EndOf(task) => format!("the end of {task}"),
            Self::Other(text) => text.into(),
        }
    }
}

/// The first of `words` that is in a library's function at the top of `stack`.
fn library_word(
    dataset: &Dataset,
    recording: &Recording,
    stack: StackId,
    words: &[(&str, &'static str)],
) -> Option<&'static str> {
    let entries = recording
        .stacks
        .symbols(stack)
        .map(|symbol| dataset.catalog.entry(symbol));
    let names = entries
        .take_while(|entry| entry.is_kernel_or_standard())
        .filter(|entry| !entry.kernel);
    let names = Vec::from_iter(names.map(|entry| entry.name.to_lowercase()));
    let found = words
        .iter()
        .find(|(part, _)| names.iter().any(|name| name.contains(part)));
    found.map(|(_, word)| *word)
}

/// The name of the wait's system call, from its trace or else from its stack.
pub fn call_name<'a>(
    dataset: &'a Dataset,
    recording: &'a Recording,
    wait: &Wait,
) -> Option<&'a str> {
    match wait.call {
        Some(call) => Some(dataset.catalog.name(recording.symbols.get(call.name))),
        None => syscalls::sleep_of(
            dataset,
            &Vec::from_iter(recording.stacks.frames(wait.stack?)),
        ),
    }
}

/// What the wait's system call is for. For one that is not traced, that is judged by its name.
pub fn action_of(dataset: &Dataset, recording: &Recording, wait: &Wait) -> Option<Action> {
    if wait.call.is_some() {
        return wait.action();
    }
    let name = call_name(dataset, recording, wait)?;
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    Some(match name {
        "futex" => {
            let is_in = |words| library_word(dataset, recording, wait.stack?, words);
            if is_in(&LOCK_WORDS).is_some() {
                Action::Lock
            } else {
                Action::Condition
            }
        }
        _ if has(&["poll", "select"]) => Action::Poll,
        _ if has(&["sleep"]) => Action::Sleep,
        _ if has(&["wait4", "waitid"]) => Action::Child,
        _ if has(&["read", "recv", "accept", "sig", "pause"]) => Action::Receive,
        _ => Action::Other,
    })
}

/// How many of `functions`, which have the innermost first, say where a wait is. A name such as
/// `WaitLatch` says nothing without its caller.
pub fn identifying_depth<'a>(functions: impl Iterator<Item = &'a str>) -> usize {
    let only_waits = |name: &&str| name.to_lowercase().contains("wait");
    1 + functions.take(MOST_CALLERS).take_while(only_waits).count()
}

/// The program's own functions that say where `stack` waits, the innermost first. If it has none of
/// those, its innermost function outside the kernel.
pub fn place_of(dataset: &Dataset, recording: &Recording, stack: StackId) -> Vec<Symbol> {
    let entry = |symbol| dataset.catalog.entry(symbol);
    let mut own = Vec::from_iter(
        recording
            .stacks
            .symbols(stack)
            .filter(|&symbol| !entry(symbol).is_kernel_or_standard()),
    );
    let named_caller = own.iter().copied().find(|&symbol| entry(symbol).has_name());
    own.truncate(identifying_depth(
        own.iter().map(|&symbol| dataset.catalog.name(symbol)),
    ));
    // An address alone tells a reader nothing.
    own.extend(named_caller.filter(|caller| !own.contains(caller)));
    if own.is_empty() {
        own.extend(
            recording
                .stacks
                .symbols(stack)
                .find(|&symbol| !entry(symbol).kernel),
        );
    }
    own
}

/// As `callee < caller`.
pub fn place_text(dataset: &Dataset, functions: &[Symbol]) -> String {
    match functions {
        [] => UNKNOWN_PLACE.into(),
        _ => {
            Vec::from_iter(functions.iter().map(|&symbol| dataset.catalog.name(symbol))).join(" < ")
        }
    }
}
