//! The process's code and its unwind rules, as the signal handler may read them.
//!
//! Lists only grow, and tables are copies, so a library may be unloaded at any moment. The loader is
//! never asked, because a child that is forked meanwhile would inherit its lock.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use taillight_symbols::unwind::{Rule, Table};
use taillight_symbols::{Binary, FileAddress, Mapping, Search, code_of};

use crate::pflw::Library;

const MOST_MODULES: usize = 2048;
const RULE_BITS: u32 = 13;
const PROBES: usize = 8;

pub struct Module {
    number: u64,
    pub addresses: Range<u64>,
    path: PathBuf,
    bias: u64,
    table: Option<Arc<Table>>,
    is_loaded: AtomicBool,
    was_sampled: AtomicBool,
}

pub struct Code {
    modules: Box<[OnceLock<Module>]>,
    /// Whoever sets a key is the only one to set its rule, so nobody waits.
    keys: Box<[AtomicU64]>,
    rules: Box<[OnceLock<Option<Rule>>]>,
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

    pub fn find(&self, address: u64) -> Option<&Module> {
        let module = self
            .modules()
            .find(|it| it.addresses.contains(&address) && it.is_loaded.load(Relaxed));
        let flag = module.map_or(&self.is_stale, |it| &it.was_sampled);
        if !flag.load(Relaxed) {
            flag.store(true, Relaxed);
        }
        module
    }

    fn slots(key: u64) -> impl Iterator<Item = usize> {
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RULE_BITS)) as usize;
        (home..home + PROBES).map(|slot| slot % (1 << RULE_BITS))
    }

    /// One that is not in the cache is put in `spare`.
    #[inline(always)]
    pub fn rule<'a>(
        &'a self,
        module: &Module,
        address: u64,
        is_leaf: bool,
        spare: &'a mut Option<Rule>,
    ) -> Option<&'a Rule> {
        let key = address ^ (module.number + 1) << 48;
        match Self::slots(key)
            .find(|&slot| self.keys[slot].load(Acquire) == key)
            .and_then(|slot| self.rules[slot].get())
        {
            Some(rule) => rule.as_ref(),
            None => {
                *spare = self.learn(module, address, key, is_leaf);
                spare.as_ref()
            }
        }
    }

    /// Leaves are many and seldom recur, so theirs may take only half of the cache.
    #[cold]
    fn learn(&self, module: &Module, address: u64, key: u64, is_leaf: bool) -> Option<Rule> {
        let rule = module
            .table
            .as_ref()
            .and_then(|table| table.rule(FileAddress::from_run_time(address, module.bias)));
        let has_room = !is_leaf || self.cached.load(Relaxed) < self.keys.len() / 2;
        if let Some(slot) = Self::slots(key).take_while(|_| has_room).find(|&slot| {
            self.keys[slot]
                .compare_exchange(0, key, AcqRel, Relaxed)
                .is_ok()
        }) {
            self.cached.fetch_add(1, Relaxed);
            let _ = self.rules[slot].set(rule.clone());
        }
        rule
    }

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
            .find(|it| it.path == path)
            .and_then(|it| it.table.clone());
        Some((
            binary.bias(&mapping.addresses, mapping.offset)?,
            known.or_else(|| Table::load(&binary).map(Arc::new))?,
        ))
    }

    /// Brings the list up to date, and returns whether it changed. One thread at a time may call this.
    pub fn refresh(&self) -> bool {
        let (mappings, mut has_changed) = (code_of(std::process::id()), false);
        let is = |module: &Module, mapping: &Mapping| {
            module.addresses == mapping.addresses
                && mapping.path.starts_with(module.path.as_os_str().as_bytes())
        };
        for module in self.modules() {
            let is_loaded = mappings.iter().any(|mapping| is(module, mapping));
            has_changed |= module.is_loaded.swap(is_loaded, Relaxed) != is_loaded;
        }
        let new = mappings.iter().filter(|mapping| {
            !mapping.path.is_empty() && !self.modules().any(|module| is(module, mapping))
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

    /// The format has no times, so libraries that were sampled at one address are left out, and get no wrong names.
    pub fn libraries(&self) -> Vec<Library> {
        let overlap = |a: &Module, b: &Module| {
            a.addresses.start < b.addresses.end && b.addresses.start < a.addresses.end
        };
        let is_clear = |it: &&Module| {
            !self.modules().any(|other| {
                other.number != it.number && other.was_sampled.load(Relaxed) && overlap(it, other)
            })
        };
        let listed = self
            .modules()
            .filter(|it| it.is_loaded.load(Relaxed) || it.was_sampled.load(Relaxed))
            .filter(is_clear);
        listed
            .map(|it| Library {
                addresses: it.addresses.clone(),
                path: it.path.clone(),
            })
            .collect()
    }
}
