//! Splits CPU time among the program's own functions.
//!
//! Each sample has one *owner*: the innermost function on its stack that the program's author would
//! recognise, and that was not inlined into another such function. What ran under the owner, such as
//! inlined code, a library or the kernel, is folded into the owner's row.

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::Action;

use crate::dataset::Dataset;
use crate::dataset::catalog::{Catalog, IN_KERNEL, Symbol};
use crate::dataset::ownership::Ownership;
use crate::dataset::stacks::{Frame, FrameFunction};
use crate::passes::samples::profile::{Amount, SampledStack};
use crate::passes::shared::SharedPasses;
use crate::passes::waits::census::Place;
use crate::passes::waits::wording;
use crate::views::samples_by_key::{Part, SamplesByKey};
use crate::views::syscalls;

/// How many of the things under an owner are kept.
const MOST_PARTS: usize = 3;
/// A traced system call is named as the cause of unsampled time in the kernel only if it took this share.
const LEAST_TRACED_SHARE: f64 = 0.25;

/// One owner.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub module: Option<String>,
    pub samples: u64,
    /// Its share of all samples, with what is folded under it.
    pub share: f64,
    pub cpu_ns: Option<u64>,
    /// Whether the samples are an estimate for time in which none could be taken.
    pub estimated: bool,
    /// The largest of the inlined functions, library functions and ways into the kernel that are folded in.
    pub under: Vec<Part>,
    /// For a function without a name, the nearest caller that has one.
    #[serde(skip)]
    pub named_caller: Option<String>,
    /// For the estimate of time in the kernel: the traced system call that kept a CPU longest.
    #[serde(skip)]
    pub chief_system_call: Option<SystemCallFrom>,
    /// Whether it is in a file, and has no name there.
    #[serde(skip)]
    pub is_stripped: bool,
    #[serde(skip)]
    pub is_interpreter: bool,
    #[serde(skip)]
    pub symbol: Symbol,
}

/// A system call, and the program's function that made it.
#[derive(Clone, Debug)]
pub struct SystemCallFrom {
    pub name: String,
    pub caller: Option<String>,
}

#[derive(Default)]
struct Totals<'a> {
    amount: Amount,
    under: SamplesByKey<&'a str>,
    named_callers: SamplesByKey<Symbol>,
}

/// One function of a stack.
struct Level {
    symbol: Symbol,
    ownership: Ownership,
    /// Inlined functions share this with the function that they are in.
    frame_number: usize,
    is_inlined: bool,
}

/// The largest share first. Taillight's own samples are in no row.
pub(super) fn rows(passes: &SharedPasses) -> Vec<Row> {
    rows_visiting(passes, |_, _| {})
}

/// As [`rows`], and gives `visit` each stack that is in a row, after its owner.
pub(crate) fn rows_visiting<'a>(
    passes: &SharedPasses<'a>,
    mut visit: impl FnMut(Symbol, &SampledStack<'a>),
) -> Vec<Row> {
    let dataset = passes.dataset;
    let catalog = &dataset.catalog;
    let profile = passes.samples();
    let mut by_owner: FxHashMap<Symbol, Totals> = FxHashMap::default();
    let mut levels = Vec::new();
    for sampled in &profile.stacks {
        let stacks = &sampled.recording.stacks;
        if catalog.entry(stacks.leaf(sampled.stack)).is_in_runtime() {
            continue;
        }
        read_levels(stacks.frames(sampled.stack), catalog, &mut levels);
        let index = owner_index(&levels);
        let owner = levels[index].symbol;
        visit(owner, sampled);
        let totals = by_owner.entry(owner).or_default();
        totals.amount += sampled.amount;
        if let Some(name) = folded_name(dataset, sampled, &levels[..=index]) {
            totals.under.add(name, sampled.amount);
        }
        let is_named_own = |symbol: &Symbol| {
            let entry = catalog.entry(*symbol);
            entry.ownership() == Ownership::Own && entry.has_name()
        };
        if !catalog.entry(owner).has_name()
            && let Some(caller) = stacks.symbols(sampled.stack).find(is_named_own)
        {
            totals.named_callers.add(caller, sampled.amount);
        }
    }

    let row = |amount: Amount| Row {
        samples: amount.samples,
        share: profile.share(amount),
        cpu_ns: profile.ns(amount),
        ..Row::default()
    };
    let mut rows = Vec::new();
    for (symbol, totals) in by_owner {
        if !dataset.is_named(symbol) {
            continue;
        }
        let entry = catalog.entry(symbol);
        let mut under = totals.under.parts(profile, |name| name.to_string());
        under.truncate(MOST_PARTS);
        let callers = totals
            .named_callers
            .parts(profile, |&caller| catalog.name(caller).into());
        let share = profile.share(totals.amount);
        let chief_caller = callers.into_iter().find(|part| part.share > share / 2.0);
        rows.push(Row {
            name: entry.name.clone(),
            module: entry.module.clone(),
            under,
            named_caller: chief_caller.map(|part| part.name),
            is_stripped: !entry.has_name()
                && entry
                    .module
                    .as_ref()
                    .is_some_and(|module| !module.starts_with('[')),
            is_interpreter: entry.is_in_python(),
            symbol,
            ..row(totals.amount)
        });
    }
    let unsampled = profile.unsampled();
    if unsampled.samples > 0 && dataset.filter.name.is_none() {
        rows.push(Row {
            name: IN_KERNEL.into(),
            estimated: true,
            chief_system_call: chief_system_call(passes),
            symbol: Symbol::IN_KERNEL,
            ..row(unsampled)
        });
    }
    rows.sort_by(|a, b| {
        let by_name = || (&a.name, a.symbol).cmp(&(&b.name, b.symbol));
        b.share.total_cmp(&a.share).then_with(by_name)
    });
    rows
}

/// Fills `levels`, the innermost first, up to the end of the first frame that has the program's own code.
fn read_levels<'a>(
    frames: impl Iterator<Item = &'a Frame>,
    catalog: &Catalog,
    levels: &mut Vec<Level>,
) {
    let ownership_of = |function: &FrameFunction| {
        let by_line = function.line.as_deref().map(Ownership::of_source);
        let by_name = catalog.entry(function.symbol).ownership();
        by_name.min(by_line.unwrap_or(Ownership::Own))
    };
    levels.clear();
    for (frame_number, frame) in frames.enumerate() {
        let first = levels.len();
        for (depth, function) in (1..).zip(&frame.functions) {
            levels.push(Level {
                symbol: function.symbol,
                ownership: ownership_of(function),
                frame_number,
                is_inlined: depth < frame.functions.len(),
            });
        }
        if (levels[first..].iter()).any(|level| level.ownership == Ownership::Own) {
            break;
        }
    }
}

/// The outermost function of the innermost frame, among those that are nearest to being the program's own.
fn owner_index(levels: &[Level]) -> usize {
    let best = levels.iter().map(|level| level.ownership).max();
    let is_best = |level: &Level| Some(level.ownership) == best;
    let innermost = levels.iter().find(|level| is_best(level));
    let frame_number = innermost.map(|level| level.frame_number);
    levels
        .iter()
        .rposition(|level| is_best(level) && Some(level.frame_number) == frame_number)
        .unwrap_or(0)
}

/// What ran under the owner, which is the last of `levels`. A library's inlined code counts as the owner's.
fn folded_name<'a>(
    dataset: &'a Dataset,
    sampled: &SampledStack<'a>,
    levels: &[Level],
) -> Option<&'a str> {
    if let Some(entry) = syscalls::kernel_entry(dataset, sampled.recording, sampled.stack) {
        return Some(entry);
    }
    let (_, under) = levels.split_last()?;
    let callee = under
        .iter()
        .rfind(|level| level.ownership == Ownership::Own || !level.is_inlined)?;
    Some(dataset.catalog.name(callee.symbol))
}

/// Where the kernel cannot be sampled, the durations of traced system calls still say what it did.
fn chief_system_call(passes: &SharedPasses) -> Option<SystemCallFrom> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
    struct Key {
        name: Symbol,
        caller: Option<Symbol>,
    }

    let dataset = passes.dataset;
    // The census of waits covers the whole recording, and cannot be narrowed to a time range.
    if dataset.filter.from_ns.is_some() || dataset.filter.to_ns.is_some() {
        return None;
    }
    let mut awake_ns: FxHashMap<Key, f64> = FxHashMap::default();
    let mut unsampled_ns = 0.0;
    for thread in &passes.samples().threads {
        let recording = thread.recording;
        unsampled_ns += thread.unsampled_ns.unwrap_or(0) as f64;
        for (place, totals) in &passes.waits().thread(recording, thread.thread.id).places {
            // A timed sleep does no work in the kernel, whatever part of it seems to be awake.
            if let Place::Call { name, action, .. } = *place
                && action != Action::Sleep
            {
                let functions = totals
                    .stack
                    .map(|stack| wording::place_of(dataset, recording, stack));
                let key = Key {
                    name: recording.symbols.get(name),
                    caller: functions.and_then(|functions| {
                        let mut functions = functions.into_iter();
                        functions.find(|&symbol| dataset.catalog.entry(symbol).has_name())
                    }),
                };
                *awake_ns.entry(key).or_default() += totals.awake_ns as f64;
            }
        }
    }
    let (key, ns) = awake_ns
        .into_iter()
        .max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)))?;
    let name = |symbol| dataset.catalog.name(symbol).to_owned();
    (ns >= LEAST_TRACED_SHARE * unsampled_ns).then(|| SystemCallFrom {
        name: name(key.name),
        caller: key.caller.map(name),
    })
}
