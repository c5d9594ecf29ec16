//! Functions as users think of them, across processes and recordings.

use rustc_hash::FxHashMap;
use taillight_recording::{Definitions, FunctionId, MAX_FUNCTIONS, Module, NameKind};

use crate::dataset::patterns::{Patterns, without_parameters};
use crate::views::samples::IN_KERNEL;

/// An index in a [`Catalog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(pub u32);

impl Symbol {
    /// Stands for every function whose definition was damaged.
    pub const UNKNOWN: Self = Self(0);
    /// Stands for the callers that a stack lacks.
    pub const CUT: Self = Self(1);
    /// Stands for the CPU time that this user may not sample.
    pub const IN_KERNEL: Self = Self(2);
    const NAMES: [&str; 3] = ["[unknown]", "[incomplete stack]", IN_KERNEL];

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: String,
    /// The file name of its executable or library.
    pub module: Option<String>,
    /// As `file:line`.
    pub source: Option<String>,
    pub kernel: bool,
    pub kind: NameKind,
}

impl Entry {
    pub(crate) fn unnamed(module: Option<&Module>, address: u64) -> Self {
        let name = match module {
            Some(module) => format!("{}+{address:#x}", module.file_name()),
            None => format!("{address:#x}"),
        };
        Self {
            name,
            module: module.map(|it| it.file_name().into()),
            source: None,
            kernel: module.is_some_and(|it| it.kernel),
            kind: NameKind::Function,
        }
    }

    /// Whether it is in the C library, or in the loader or the vDSO, which come with that.
    pub(crate) fn is_in_c_library(&self) -> bool {
        let prefixes = ["libc.", "libc-", "libpthread", "ld-", "[vdso]"];
        self.module
            .as_ref()
            .is_some_and(|module| prefixes.iter().any(|prefix| module.starts_with(prefix)))
    }
}

/// Copies of one inline function are one symbol. Static functions that only share a name are not,
/// where debug information tells them apart.
pub struct Catalog {
    entries: Vec<Entry>,
    symbols: FxHashMap<(String, Option<String>, Option<String>, NameKind), Symbol>,
}

/// One recording's functions, as symbols.
#[derive(Default)]
pub struct SymbolMap(pub(crate) Vec<u32>);

impl SymbolMap {
    #[inline]
    pub fn get(&self, function: FunctionId) -> Symbol {
        Symbol(self.0.get(function.0 as usize).copied().unwrap_or(0))
    }
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            entries: Symbol::NAMES
                .map(|name| Entry {
                    name: name.into(),
                    ..Entry::default()
                })
                .into(),
            symbols: FxHashMap::default(),
        }
    }
}

impl Catalog {
    pub(crate) fn add(&mut self, definitions: &Definitions) -> SymbolMap {
        let functions = || {
            definitions
                .functions
                .values()
                .filter(|function| function.id.0 < MAX_FUNCTIONS)
        };
        let mut map = vec![
            0;
            functions()
                .next_back()
                .map_or(0, |function| function.id.0 as usize + 1)
        ];
        // Inlined code counts as the function of its name, where there is one.
        let mut by_name = FxHashMap::default();
        for function in functions()
            .filter(|it| !it.inlined)
            .chain(functions().filter(|it| it.inlined))
        {
            let unnamed = Entry::unnamed(
                function.module.and_then(|id| definitions.modules.get(&id)),
                function.address,
            );
            let source = definitions
                .sources
                .get(&function.id)
                .map(|source| format!("{}:{}", source.file, source.line));
            let key = (function.module, &function.name);
            let known = by_name.get(&key).copied().filter(|_| function.inlined);
            let symbol = known.unwrap_or_else(|| {
                self.intern(Entry {
                    source,
                    kind: function.kind,
                    name: function.name.clone().unwrap_or(unnamed.name),
                    ..unnamed
                })
            });
            by_name.entry(key).or_insert(symbol);
            map[function.id.0 as usize] = symbol.0;
        }
        SymbolMap(map)
    }

    pub(crate) fn intern(&mut self, entry: Entry) -> Symbol {
        // One header is reached by many paths.
        let place = entry
            .source
            .as_ref()
            .and_then(|source| source.rsplit('/').next())
            .map(String::from);
        *self
            .symbols
            .entry((entry.name.clone(), entry.module.clone(), place, entry.kind))
            .or_insert_with(|| {
                self.entries.push(entry);
                Symbol(self.entries.len() as u32 - 1)
            })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entry(&self, symbol: Symbol) -> &Entry {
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

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries
            .iter()
            .skip(Symbol::NAMES.len())
            .filter(|entry| !matches!(entry.kind, NameKind::Waker | NameKind::Fields))
            .map(|entry| without_parameters(&entry.name))
    }
}

/// The few of `names` that `typed` most resembles.
pub fn near<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let likeness = |name: &str| {
        strsim::jaro_winkler(typed, name) + if name.contains(typed) { 0.8 } else { 0.0 }
    };
    let mut scored: Vec<_> = names
        .map(|name| (likeness(name), name))
        .filter(|it| it.0 > 0.75)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    scored
        .into_iter()
        .take(4)
        .map(|it| it.1.to_owned())
        .collect()
}
