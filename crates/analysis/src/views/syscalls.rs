//! `--view syscalls`: CPU time by system call, and the counts and durations of those that are traced.
//! Each sample's stack shows how its thread entered the kernel.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{StackId, Tracks};

use super::samples_by_key::{Part, SamplesByKey};
use crate::dataset::Dataset;
use crate::dataset::catalog::{IN_KERNEL, Symbol};
use crate::dataset::recording::Recording;
use crate::dataset::stacks::Frame;
use crate::dataset::trust::Trust;
use crate::passes::samples::profile::{Amount, SampleProfile, SampledStack};
use crate::passes::waits::follower::read_waits;
use crate::stats::distribution::Distribution;

/// What [`sleep_of`] gives for a thread that a signal stopped.
pub(crate) const STOPPED: &str = "stopped by a signal";
/// The warning for a recording whose samples never land in the kernel.
pub(crate) const KERNEL_NOT_SAMPLED: &str = "this user may not sample the kernel, so its time is one row. For each system call, record with `-e cpu-timer`, or as root";

const SKIPPED: &str = "some system calls were skipped to keep within --budget, or were lost, so the counts are lower bounds. `--calls all` skips none";

// The names of the rows that are not a known system call.
const PAGE_FAULTS: &str = "[page faults]";
const OTHER: &str = "[interrupts and other]";
const UNNAMED: &str = "[unnamed system call]";

/// The kernel's function for a system call is named with one of these, and then the call's name.
const HANDLER_PREFIXES: [&str; 4] = ["__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_"];
const FAULT_HANDLERS: [&str; 3] = ["asm_exc_page_fault", "do_page_fault", "do_mem_abort"];
/// The kernel's function in which a stopped thread sleeps.
const STOP_HANDLER: &str = "do_signal_stop";

/// The samples that entered the kernel in one way.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// A system call, or in brackets another way into the kernel.
    pub name: String,
    pub samples: u64,
    /// The row's fraction of all samples.
    pub share: f64,
    pub cpu_ns: Option<u64>,
    /// The innermost functions outside the C library.
    pub callers: Vec<Part>,
    /// Where in the kernel the samples landed.
    pub kernel_functions: Vec<Part>,
    /// These are `None` unless the call is traced. The durations include sleeps.
    pub count: Option<u64>,
    pub total_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
}

/// The whole view.
pub struct Syscalls {
    /// The largest share first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

pub fn syscalls(dataset: &Dataset) -> Syscalls {
    let profile = SampleProfile::new(dataset);
    let mut trust = profile.trust();
    if profile
        .sampler()
        .is_some_and(|sampler| !sampler.sees_kernel)
    {
        trust.warnings.push(KERNEL_NOT_SAMPLED.into());
    }
    let mut rows = rows(&profile);
    if dataset.filter.name.is_none() && add_traced(dataset, &mut rows) == Completeness::HasGaps {
        trust.warnings.push(SKIPPED.into());
    }
    Syscalls { rows, trust }
}

#[derive(PartialEq, Eq)]
enum Completeness {
    Whole,
    HasGaps,
}

#[derive(Default)]
struct TracedCalls {
    count: u64,
    total_ns: u64,
    /// Of the calls whose return was seen.
    durations: Distribution,
}

/// Fills in the traced calls' figures. Those that no sample is in get rows at the end.
fn add_traced(dataset: &Dataset, rows: &mut Vec<Row>) -> Completeness {
    let mut by_name: FxHashMap<Symbol, TracedCalls> = FxHashMap::default();
    let mut completeness = Completeness::Whole;
    for recording in &dataset.recordings {
        for thread in recording.threads_with(Tracks::SystemCalls) {
            let times = recording.times(thread.id);
            let range = times.extent();
            read_waits(recording, thread.id, range, |wait, _| {
                if wait.is_after_loss(range) {
                    completeness = Completeness::HasGaps;
                }
                if let Some(call) = wait
                    .call
                    .filter(|_| wait.is_traced && times.contains(wait.time.from))
                {
                    let traced = by_name.entry(recording.symbols.get(call.name)).or_default();
                    traced.count += 1;
                    if wait.outcome.is_some() {
                        traced.total_ns = traced.total_ns.saturating_add(wait.time.length());
                        traced.durations.add(wait.time.length() as f64);
                    }
                }
            });
        }
    }
    let mut by_name = Vec::from_iter(by_name);
    by_name.sort_by_key(|(symbol, traced)| (Reverse(traced.total_ns), *symbol));
    for (symbol, traced) in by_name {
        let name = dataset.catalog.name(symbol);
        let index = rows
            .iter()
            .position(|row| row.name == name)
            .unwrap_or_else(|| {
                rows.push(Row {
                    name: name.into(),
                    ..Row::default()
                });
                rows.len() - 1
            });
        let row = &mut rows[index];
        let durations = Some(&traced.durations).filter(|durations| durations.count() > 0);
        row.count = Some(traced.count);
        row.total_ns = durations.map(|_| traced.total_ns);
        row.p50_ns = durations.map(|durations| durations.quantile(0.5));
        row.p99_ns = durations.map(|durations| durations.quantile(0.99));
        row.max_ns = durations.map(Distribution::max);
    }
    completeness
}

/// The sums behind one row.
#[derive(Default)]
struct Totals {
    amount: Amount,
    callers: SamplesByKey<Symbol>,
    kernel_functions: SamplesByKey<Symbol>,
}

pub(crate) fn rows(profile: &SampleProfile) -> Vec<Row> {
    let dataset = profile.dataset;
    let mut by_entry: FxHashMap<&str, Totals> = FxHashMap::default();
    for &SampledStack {
        recording,
        stack,
        amount,
    } in &profile.stacks
    {
        let Some(entry) = kernel_entry(dataset, recording, stack) else {
            continue;
        };
        if !dataset.is_named_on(recording, stack) {
            continue;
        }
        let frames: Vec<_> = recording.stacks.frames(stack).collect();
        let split = SplitStack::new(&frames);
        let totals = by_entry.entry(entry).or_default();
        totals.amount += amount;
        if let Some(caller) = split.caller(dataset) {
            totals.callers.add(caller, amount);
        }
        if let Some(frame) = split.kernel.first() {
            totals.kernel_functions.add(frame.innermost(), amount);
        }
    }
    if dataset.filter.name.is_none() {
        by_entry.entry(IN_KERNEL).or_default().amount = profile.unsampled();
    }

    let name = |symbol: &Symbol| dataset.catalog.name(*symbol).to_owned();
    let mut rows = Vec::new();
    for (entry, totals) in by_entry {
        if totals.amount.samples > 0 {
            rows.push(Row {
                name: entry.into(),
                samples: totals.amount.samples,
                share: profile.share(totals.amount),
                cpu_ns: profile.ns(totals.amount),
                callers: totals.callers.parts(profile, name),
                kernel_functions: totals.kernel_functions.parts(profile, name),
                ..Row::default()
            });
        }
    }
    rows.sort_by(|a, b| {
        b.share
            .total_cmp(&a.share)
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}

/// How a sample's thread entered the kernel, as a row's name. `None` for a sample in user code.
pub(crate) fn kernel_entry<'a>(
    dataset: &'a Dataset,
    recording: &'a Recording,
    stack: StackId,
) -> Option<&'a str> {
    let innermost = recording.stacks.frames(stack).next()?;
    // A signal that is due during a system call is delivered just after the call's instruction.
    let was_in_system_call = innermost.system_call.is_some()
        && recording.sampler().is_some_and(|sampler| sampler.is_signal);
    if !innermost.in_kernel && !was_in_system_call {
        return None;
    }
    let frames: Vec<_> = recording.stacks.frames(stack).collect();
    Some(SplitStack::new(&frames).entry(dataset))
}

/// The system call in which a thread with these frames went to sleep, or [`STOPPED`].
pub(crate) fn sleep_of<'a>(dataset: &'a Dataset, frames: &[&'a Frame]) -> Option<&'a str> {
    let split = SplitStack::new(frames);
    if split.kernel_names(dataset).any(|name| name == STOP_HANDLER) {
        return Some(STOPPED);
    }
    if split.user.is_empty() {
        return None;
    }
    let entry = split.entry(dataset);
    let is_system_call = !entry.starts_with('[');
    is_system_call.then_some(entry)
}

/// A stack, divided where it enters the kernel. Both parts have the innermost frame first.
struct SplitStack<'list, 'a> {
    kernel: &'list [&'a Frame],
    user: &'list [&'a Frame],
}

impl<'list, 'a> SplitStack<'list, 'a> {
    fn new(frames: &'list [&'a Frame]) -> Self {
        let kernel_depth = frames.iter().take_while(|frame| frame.in_kernel).count();
        let (kernel, user) = frames.split_at(kernel_depth);
        Self { kernel, user }
    }

    /// The kernel's functions, outermost first.
    fn kernel_names(&self, dataset: &'a Dataset) -> impl Iterator<Item = &'a str> {
        let outermost_first = self.kernel.iter().rev();
        outermost_first.map(|frame| dataset.catalog.name(frame.innermost()))
    }

    /// The system call, or in brackets another way into the kernel.
    fn entry(&self, dataset: &'a Dataset) -> &'a str {
        // The user's code is asked first. Much of a short call is spent entering and leaving the
        // kernel, where no handler is on the stack.
        let called = self
            .user
            .first()
            .and_then(|frame| frame.system_call.as_deref());
        if let Some(name) = called
            && !name.is_empty()
        {
            return name;
        }
        for function in self.kernel_names(dataset) {
            if let Some(name) = HANDLER_PREFIXES
                .iter()
                .find_map(|prefix| function.strip_prefix(prefix))
            {
                return name;
            }
        }
        if called.is_some() {
            UNNAMED
        } else if self
            .kernel_names(dataset)
            .any(|name| FAULT_HANDLERS.contains(&name))
        {
            PAGE_FAULTS
        } else {
            OTHER
        }
    }

    /// The innermost user function outside the C library, or else the innermost user function.
    fn caller(&self, dataset: &Dataset) -> Option<Symbol> {
        let mut symbols = self.user.iter().flat_map(|frame| frame.symbols());
        let outside = symbols.find(|&symbol| !dataset.catalog.entry(symbol).is_in_c_library());
        outside.or(self.user.first().map(|frame| frame.innermost()))
    }
}
