//! Functions as users think of them: one symbol for a function, whichever process or recording ran it.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use taillight_recording::{Definitions, FunctionId, MAX_FUNCTIONS, Module, NameKind};

use super::ownership::{Ownership, is_library_source};
use super::patterns::{Patterns, without_parameters};

/// The name that stands for the CPU time that this user may not sample.
pub const IN_KERNEL: &str = "[in kernel]";

/// A function, or the name of a span, a request or the like, as an index in a [`Catalog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(pub u32);

impl Symbol {
    /// Stands for every function whose definition was damaged.
    pub const UNKNOWN: Self = Self(0);
    /// Stands for the callers that an incomplete stack lacks.
    pub const CUT: Self = Self(1);
    /// Stands for the CPU time that this user may not sample.
    pub const IN_KERNEL: Self = Self(2);
    /// These three end the stacks of time off a CPU, in a tree of wall time.
    pub const BLOCKED: Self = Self(3);
    pub const IDLE: Self = Self(4);
    pub const PREEMPTED: Self = Self(5);
    /// The names of the symbols above.
    const BUILT_IN_NAMES: [&str; 6] = [
        "[unknown]",
        "[incomplete stack]",
        IN_KERNEL,
        "[blocked]",
        "[idle]",
        "[preempted]",
    ];

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What is known of a symbol.
#[derive(Clone, Debug, Default)]
pub struct CatalogEntry {
    pub name: String,
    /// The file name of its executable or library.
    pub module: Option<String>,
    /// The place in the source, as `file:line`.
    pub source: Option<String>,
    pub kernel: bool,
    pub kind: NameKind,
    /// Whether a patch timed it, in any recording.
    pub patched: bool,
    /// Whether that patch came after some of its calls.
    pub late: bool,
    /// Whether it is inlined from the standard library of C++ or Rust, as a frame's line shows.
    pub(crate) is_inlined_library: bool,
    /// Worked out from the fields above, when it is first asked for.
    pub(super) ownership: OnceLock<Ownership>,
}

impl CatalogEntry {
    /// Code that has no name is called after its module and address, as `libfoo.so+0x1a40`.
    pub(crate) fn unnamed(module: Option<&Module>, address: u64) -> Self {
        let name = match module {
            Some(module) => format!("{}+{address:#x}", module.file_name()),
            None => format!("{address:#x}"),
        };
        Self {
            name,
            module: module.map(|module| module.file_name().into()),
            source: None,
            kernel: module.is_some_and(|module| module.kernel),
            kind: NameKind::Function,
            patched: false,
            late: false,
            is_inlined_library: false,
            ownership: OnceLock::new(),
        }
    }

    /// Whether it is called by a name, and not by its address.
    pub(crate) fn has_name(&self) -> bool {
        !self.name.starts_with("0x") && !self.name.contains("+0x")
    }
}

/// What makes two functions the same symbol. Copies of one inline function share it. Static
/// functions that only share a name do not, where debug information tells them apart.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    name: String,
    module: Option<String>,
    /// The source's file name and line. Its folder is left out, since many paths lead to one header.
    file_and_line: Option<String>,
    kind: NameKind,
}

/// The symbols of all the recordings in a dataset.
pub struct Catalog {
    entries: Vec<CatalogEntry>,
    symbols: FxHashMap<Identity, Symbol>,
}

/// The symbol of each of one recording's function ids.
#[derive(Default)]
pub struct SymbolMap {
    by_id: Vec<Symbol>,
}

impl SymbolMap {
    #[inline]
    pub fn get(&self, function: FunctionId) -> Symbol {
        self.by_id
            .get(function.0 as usize)
            .copied()
            .unwrap_or(Symbol::UNKNOWN)
    }
}

impl Default for Catalog {
    fn default() -> Self {
        let built_in = Symbol::BUILT_IN_NAMES.map(|name| CatalogEntry {
            name: name.into(),
            ..CatalogEntry::default()
        });
        Self {
            entries: built_in.into(),
            symbols: FxHashMap::default(),
        }
    }
}

impl Catalog {
    /// Adds the functions of one recording.
    pub(crate) fn add(&mut self, definitions: &Definitions) -> SymbolMap {
        let functions = definitions.functions.range(..FunctionId(MAX_FUNCTIONS));
        let mut functions: Vec<_> = functions.map(|(_, function)| function).collect();
        let ids = functions
            .last()
            .map_or(0, |function| function.id.0 as usize + 1);
        let mut by_id = vec![Symbol::UNKNOWN; ids];

        // Inlined code counts as the out-of-line function of its name, so those are added first.
        functions.sort_by_key(|function| function.inlined);
        let mut by_module_and_name = FxHashMap::default();
        for function in functions {
            let key = (function.module, &function.name);
            let symbol = match by_module_and_name.get(&key) {
                Some(&namesake) if function.inlined => namesake,
                _ => {
                    let module = function.module.and_then(|id| definitions.modules.get(&id));
                    let unnamed = CatalogEntry::unnamed(module, function.address);
                    let source = definitions.sources.get(&function.id);
                    self.intern(CatalogEntry {
                        name: function.name.clone().unwrap_or(unnamed.name),
                        source: source.map(|source| format!("{}:{}", source.file, source.line)),
                        kind: function.kind,
                        ..unnamed
                    })
                }
            };
            self.entries[symbol.index()].patched |= function.patched;
            self.entries[symbol.index()].late |= function.late;
            by_module_and_name.entry(key).or_insert(symbol);
            by_id[function.id.0 as usize] = symbol;
        }
        SymbolMap { by_id }
    }

    /// The symbol of `entry`, which is added if it is new.
    pub(crate) fn intern(&mut self, entry: CatalogEntry) -> Symbol {
        let file_and_line = entry
            .source
            .as_ref()
            .and_then(|source| source.rsplit('/').next());
        let identity = Identity {
            name: entry.name.clone(),
            module: entry.module.clone(),
            file_and_line: file_and_line.map(String::from),
            kind: entry.kind,
        };
        *self.symbols.entry(identity).or_insert_with(|| {
            self.entries.push(entry);
            Symbol(self.entries.len() as u32 - 1)
        })
    }

    /// The symbol of a name that is not code.
    pub(crate) fn label(&mut self, kind: NameKind, name: String) -> Symbol {
        self.intern(CatalogEntry {
            name,
            kind,
            ..CatalogEntry::default()
        })
    }

    /// Takes a line at which `symbol` was seen.
    pub(crate) fn note_line(&mut self, symbol: Symbol, line: &str) {
        let entry = &mut self.entries[symbol.index()];
        entry.is_inlined_library |= entry.source.is_none() && is_library_source(line);
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol> + use<> {
        (0..self.entries.len() as u32).map(Symbol)
    }

    pub fn entry(&self, symbol: Symbol) -> &CatalogEntry {
        &self.entries[symbol.index()]
    }

    pub fn name(&self, symbol: Symbol) -> &str {
        &self.entry(symbol).name
    }

    /// Whether each symbol matches `glob`.
    pub(crate) fn matching(&self, glob: &str) -> Vec<bool> {
        let patterns = Patterns::new([glob]);
        self.entries
            .iter()
            .map(|entry| patterns.matches(&entry.name))
            .collect()
    }

    /// The names that a user might type as a filter.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries[Symbol::BUILT_IN_NAMES.len()..]
            .iter()
            .filter(|entry| {
                !matches!(
                    entry.kind,
                    NameKind::Waker | NameKind::Fields | NameKind::Value | NameKind::Label
                )
            })
            .map(|entry| without_parameters(&entry.name))
    }
}
