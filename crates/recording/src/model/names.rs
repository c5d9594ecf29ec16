//! The names in a recording: modules, functions, and the labels of spans, requests and the like.

use serde::{Deserialize, Serialize};

use super::ids::{FunctionId, ModuleId};

/// Starts the file name of Taillight's library inside the target. A checksum of its contents follows.
pub const RUNTIME_FILE_PREFIX: &str = "taillight-runtime";

const FOLDED_START: &str = " [also ";
const FOLDED_SEPARATOR: &str = " | ";

/// The name of code that several functions share, because a linker found them identical.
pub fn folded_name(first: &str, others: &[String]) -> String {
    format!("{first}{FOLDED_START}{}]", others.join(FOLDED_SEPARATOR))
}

/// The names in a [`folded_name`]. Any other name has none.
pub fn folded_parts(name: &str) -> impl Iterator<Item = &str> {
    let parts = name
        .strip_suffix(']')
        .and_then(|name| name.split_once(FOLDED_START));
    parts
        .into_iter()
        .flat_map(|(first, others)| [first].into_iter().chain(others.split(FOLDED_SEPARATOR)))
}

/// An executable, a library, the kernel, or other code that belongs together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub id: ModuleId,
    pub path: String,
    /// In hexadecimal, or empty.
    pub build_id: String,
    /// Whether it is the kernel, or one of its modules.
    #[serde(default)]
    pub kernel: bool,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A function, or any other name that an event refers to. `kind` says which.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    pub module: Option<ModuleId>,
    /// As in the module's program headers. With no module, as at run time.
    pub address: u64,
    /// Demangled.
    pub name: Option<String>,
    /// Whether it is known only as code inside other functions. It then has no address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// Whether a patch times its calls, and not the compiler's hooks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub patched: bool,
    /// Whether a process had run unpatched for part of the recording, so that its first calls are missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    #[serde(default, skip_serializing_if = "NameKind::is_code", rename = "of")]
    pub kind: NameKind,
}

/// What a [`Function`] definition names. All kinds share one space of ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameKind {
    #[default]
    Function,
    Span,
    /// A function that uprobes time.
    #[serde(rename = "probed")]
    Uprobed,
    Request,
    Stage,
    Counter,
    Trigger,
    /// The text of a waker, in format version 1.
    Waker,
    /// Another tracer's event.
    Tracepoint,
    /// The text of a tracepoint's fields.
    Fields,
    /// What `--value` reads of a call, such as `ret` or `req->len`.
    Value,
    SystemCall,
    /// What a system call waits on.
    WaitObject,
    /// A request's label, which the program chose at run time.
    Label,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl NameKind {
    pub fn is_code(&self) -> bool {
        *self == Self::Function
    }
}

/// Where a function is written. It is a definition of its own, because debug information is slow to load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub function: FunctionId,
    pub file: String,
    pub line: u32,
}
