//! What the recorder patched in each file, and what it left alone.

use serde::{Deserialize, Serialize};

/// The outcome of patching one executable or library. A later one with the same path replaces it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilePatches {
    pub path: String,
    /// How many functions were patched.
    pub patched: u64,
    /// Why the whole file was left alone, if it was.
    pub refusal: Option<String>,
    pub unpatched: Vec<UnpatchedFunction>,
    /// How many more functions were left alone than `unpatched` has room for.
    pub unlisted: u64,
}

/// A function that was left alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnpatchedFunction {
    pub name: String,
    pub reason: String,
}

impl FilePatches {
    /// How many of the file's functions were left alone, each for a reason of its own.
    pub fn left_alone(&self) -> u64 {
        self.unlisted.saturating_add(self.unpatched.len() as u64)
    }

    /// Shortens the list of functions, so that the definition fits in a chunk however JSON escapes it.
    pub fn fit_in_chunk(&mut self) {
        const MAX_LIST_BYTES: usize = 2 << 20;
        const BYTES_PER_ENTRY: usize = 8;
        let mut bytes = 0;
        let fitting = self.unpatched.iter().take_while(|function| {
            bytes += function.name.len() + function.reason.len() + BYTES_PER_ENTRY;
            bytes <= MAX_LIST_BYTES
        });
        let kept = fitting.count();
        self.unlisted += (self.unpatched.len() - kept) as u64;
        self.unpatched.truncate(kept);
    }
}
