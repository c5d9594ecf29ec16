//! The process's executable mappings and a cache of their unwind rules, in a form that the signal
//! handler can read without locks.
//!
//! The list of modules only grows, and unwind tables are copies, so a library may be unloaded at
//! any moment. The list comes from `/proc` and never from the loader, because a child that is
//! forked meanwhile would inherit the loader's lock.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use taillight_symbols::unwind::{Rule, Table};
use taillight_symbols::{Binary, FileAddress, Mapping, Search, executable_mappings};

use crate::pflw::Library;

const MOST_MODULES: usize = 2048;
/// The rule cache has `1 << RULE_BITS` slots.
const RULE_BITS: u32 = 13;
/// The number of consecutive slots in which a key may be.
const SLOTS_PER_KEY: usize = 8;
const FIBONACCI_HASH: u64 = 0x9e37_79b9_7f4a_7c15;
/// A cache key is an address, with its module's number in the bits from here up.
const ADDRESS_BITS: u32 = 48;

/// One executable mapping, which stays in the list after it is unmapped.
pub struct Module {
    /// The module's index in the list.
    number: u64,
    pub addresses: Range<u64>,
    path: PathBuf,
    bias: u64,
    table: Option<Arc<Table>>,
    is_loaded: AtomicBool,
    was_sampled: AtomicBool,
}

/// The list of modules, and the cache of unwind rules by address.
pub struct Code {
    modules: Box<[OnceLock<Module>]>,
    /// The cache's keys, with 0 in a free slot. Only the thread that claims a slot sets its rule,
    /// so no thread waits.
    keys: Box<[AtomicU64]>,
    rules: Box<[OnceLock<Option<Rule>>]>,
    /// The number of slots in use.
    cached: AtomicUsize,
    /// Whether the handler has met code that is not listed.
    pub is_stale: AtomicBool,
}

impl Code {
    pub fn new() -> Self {
        fn many<T: Default>(count: usize) -> Box<[T]> {
            (0..count).map(|_| T::default()).collect()
        }
        Self {
            modules: many(MOST_MODULES),
            keys: many(1 << RULE_BITS),
            rules: many(1 << RULE_BITS),
            cached: 0.into(),
            is_stale: false.into(),
        }
    }

    fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().map_while(OnceLock::get)
    }

    /// The loaded module at `address`, which is marked as sampled. If there is none, sets
    /// `is_stale`.
    pub fn find(&self, address: u64) -> Option<&Module> {
        let module = self
            .modules()
            .find(|module| module.addresses.contains(&address) && module.is_loaded.load(Relaxed));
        let flag = module.map_or(&self.is_stale, |module| &module.was_sampled);
        if !flag.load(Relaxed) {
            flag.store(true, Relaxed);
        }
        module
    }

    fn slots(key: u64) -> impl Iterator<Item = usize> {
        let home = (key.wrapping_mul(FIBONACCI_HASH) >> (64 - RULE_BITS)) as usize;
        (home..home + SLOTS_PER_KEY).map(|slot| slot % (1 << RULE_BITS))
    }

    /// The unwind rule at `address`. After a cache miss the rule is returned through `spare`.
    #[inline(always)]
    pub fn rule<'a>(
        &'a self,
        module: &Module,
        address: u64,
        is_leaf: bool,
        spare: &'a mut Option<Rule>,
    ) -> Option<&'a Rule> {
        let key = address ^ (module.number + 1) << ADDRESS_BITS;
        match Self::slots(key)
            .find(|&slot| self.keys[slot].load(Acquire) == key)
            .and_then(|slot| self.rules[slot].get())
        {
            Some(rule) => rule.as_ref(),
            None => {
                *spare = self.look_up_and_cache(module, address, key, is_leaf);
                spare.as_ref()
            }
        }
    }

    /// Looks a rule up in its module's table, and caches it. The addresses of innermost frames are
    /// many and seldom recur, so they are cached only while the cache is under half full.
    #[cold]
    fn look_up_and_cache(
        &self,
        module: &Module,
        address: u64,
        key: u64,
        is_leaf: bool,
    ) -> Option<Rule> {
        let rule = module
            .table
            .as_ref()
            .and_then(|table| table.rule(FileAddress::from_run_time(address, module.bias)));
        let has_room = !is_leaf || self.cached.load(Relaxed) < self.keys.len() / 2;
        let claim = |&slot: &usize| {
            self.keys[slot]
                .compare_exchange(0, key, AcqRel, Relaxed)
                .is_ok()
        };
        if has_room && let Some(slot) = Self::slots(key).find(claim) {
            self.cached.fetch_add(1, Relaxed);
            let _ = self.rules[slot].set(rule.clone());
        }
        rule
    }

    /// A mapping's load bias and unwind table. Mappings of one file share a table.
    fn load(&self, mapping: &Mapping, path: &Path) -> Option<(u64, Arc<Table>)> {
        let Range { start, end } = mapping.addresses;
        if mapping.path == b"[vdso]" {
            // SAFETY: the kernel keeps it mapped and readable.
            let image =
                unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
            return Some((start, Table::of_image(image)?.into()));
        }
        let binary = Binary::open(
            path,
            Search {
                root: Path::new("/"),
                path,
            },
            &[],
        )
        .ok()?;
        let known = self
            .modules()
            .find(|module| module.path == path)
            .and_then(|module| module.table.clone());
        Some((
            binary.bias(&mapping.addresses, mapping.offset)?,
            known.or_else(|| Table::load(&binary).map(Arc::new))?,
        ))
    }

    /// Brings the list up to date, and returns whether it changed. One thread at a time may call this.
    pub fn refresh(&self) -> bool {
        let mappings = executable_mappings(std::process::id());
        let mut has_changed = false;
        let is_same = |module: &Module, mapping: &Mapping| {
            module.addresses == mapping.addresses
                && mapping.path.starts_with(module.path.as_os_str().as_bytes())
        };
        for module in self.modules() {
            let is_loaded = mappings.iter().any(|mapping| is_same(module, mapping));
            has_changed |= module.is_loaded.swap(is_loaded, Relaxed) != is_loaded;
        }
        let new = mappings.iter().filter(|mapping| {
            !mapping.path.is_empty() && !self.modules().any(|module| is_same(module, mapping))
        });
        for (mapping, (number, slot)) in
            new.zip((0..).zip(&self.modules).skip(self.modules().count()))
        {
            let path = Path::new(OsStr::from_bytes(&mapping.path));
            let (bias, table) = self.load(mapping, path).unzip();
            let module = Module {
                number,
                addresses: mapping.addresses.clone(),
                path: path.into(),
                bias: bias.unwrap_or(0),
                table,
                is_loaded: true.into(),
                was_sampled: false.into(),
            };
            has_changed |= slot.set(module).is_ok();
        }
        has_changed
    }

    /// The rows of the `.libmap` file. The format has no times, so a module that overlaps another
    /// sampled module is left out, rather than give samples wrong names.
    pub fn libraries(&self) -> Vec<Library> {
        let overlap = |a: &Module, b: &Module| {
            a.addresses.start < b.addresses.end && b.addresses.start < a.addresses.end
        };
        let is_unambiguous = |module: &&Module| {
            !self.modules().any(|other| {
                other.number != module.number
                    && other.was_sampled.load(Relaxed)
                    && overlap(module, other)
            })
        };
        let listed = self
            .modules()
            .filter(|module| module.is_loaded.load(Relaxed) || module.was_sampled.load(Relaxed))
            .filter(is_unambiguous);
        listed
            .map(|module| Library {
                addresses: module.addresses.clone(),
                path: module.path.clone(),
            })
            .collect()
    }
}
