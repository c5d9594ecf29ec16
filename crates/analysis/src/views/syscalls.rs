//! Time by system call, from samples alone.

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::StackId;

use super::breakdown::{Breakdown as Parts, Part};
use crate::dataset::catalog::IN_KERNEL;
use crate::dataset::recording::Recording;
use crate::dataset::stacks::Frame;
use crate::passes::samples::profile::SampledStack;
use crate::passes::samples::profile::{Amount, SampleProfile};
use crate::{Dataset, Symbol, Trust};

pub(crate) const STOPPED: &str = "stopped by a signal";
pub(crate) const ONE_ROW: &str = "this user may not sample the kernel, so its time is one row. For each system call, record with `-e cpu-timer`, or as root";
const PAGE_FAULTS: &str = "[page faults]";
const OTHER: &str = "[interrupts and other]";
const UNNAMED: &str = "[unnamed system call]";
const HANDLER_PREFIXES: [&str; 4] = ["__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_"];
const FAULT_HANDLERS: [&str; 3] = ["asm_exc_page_fault", "do_page_fault", "do_mem_abort"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// A system call, or in brackets another way into the kernel.
    pub name: String,
    pub samples: u64,
    /// Of all samples.
    pub share: f64,
    pub cpu_ns: Option<u64>,
    /// The innermost functions outside the C library.
    pub callers: Vec<Part>,
    /// Where in the kernel the samples landed.
    pub kernel_functions: Vec<Part>,
}

pub struct Syscalls {
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// How a sample with these frames in the kernel, under `site`, got there.
fn way_in<'a>(dataset: &'a Dataset, kernel: &[&Frame], site: Option<&'a str>) -> &'a str {
    let names = || {
        kernel
            .iter()
            .rev()
            .map(|frame| dataset.catalog.name(frame.innermost()))
    };
    let by_handler = || {
        names().find_map(|name| {
            HANDLER_PREFIXES
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix))
        })
    };
    // Much of a short call is spent on the way in and out, where only the calling code says which it is.
    site.filter(|name| !name.is_empty())
        .or_else(by_handler)
        .unwrap_or_else(|| match site {
            Some(_) => UNNAMED,
            None if names().any(|name| FAULT_HANDLERS.contains(&name)) => PAGE_FAULTS,
            None => OTHER,
        })
}

/// The system call that a thread went to sleep in, or what else put it to sleep.
pub(crate) fn sleep_of<'a>(dataset: &'a Dataset, frames: &[&'a Frame]) -> Option<&'a str> {
    let (kernel, user) = frames.split_at(frames.iter().take_while(|frame| frame.in_kernel).count());
    if kernel
        .iter()
        .any(|frame| dataset.catalog.name(frame.innermost()) == "do_signal_stop")
    {
        return Some(STOPPED);
    }
    Some(way_in(
        dataset,
        kernel,
        user.first()?.system_call.as_deref(),
    ))
    .filter(|name| !name.starts_with('['))
}

/// How a sample got into the kernel, if it is there.
pub(crate) fn entered<'a>(
    dataset: &'a Dataset,
    recording: &'a Recording,
    stack: StackId,
) -> Option<&'a str> {
    let kernel: Vec<_> = recording
        .stacks
        .frames(stack)
        .take_while(|frame| frame.in_kernel)
        .collect();
    let site = recording
        .stacks
        .frames(stack)
        .nth(kernel.len())
        .and_then(|frame| frame.system_call.as_deref());
    (!kernel.is_empty() || (site.is_some() && recording.sampler().is_some_and(|it| it.is_signal)))
        .then(|| way_in(dataset, &kernel, site))
}

pub(crate) fn rows(profile: &SampleProfile) -> Vec<Row> {
    let dataset = profile.dataset;
    let mut calls: FxHashMap<&str, (Amount, Parts<Symbol>, Parts<Symbol>)> = FxHashMap::default();
    for &SampledStack {
        recording,
        stack,
        amount,
    } in &profile.stacks
    {
        let is_named = |_: &&str| {
            recording
                .stacks
                .symbols(stack)
                .any(|symbol| dataset.is_named(symbol))
        };
        let Some(call) = entered(dataset, recording, stack).filter(is_named) else {
            continue;
        };
        let frames: Vec<_> = recording.stacks.frames(stack).collect();
        let (kernel, user) =
            frames.split_at(frames.iter().take_while(|frame| frame.in_kernel).count());
        let (total, callers, functions) = calls.entry(call).or_default();
        *total += amount;
        let symbols = || {
            user.iter()
                .flat_map(|frame| &frame.functions)
                .map(|function| function.symbol)
        };
        symbols()
            .find(|&symbol| !dataset.catalog.entry(symbol).is_in_c_library())
            .or(symbols().next())
            .into_iter()
            .for_each(|caller| callers.add(caller, amount));
        kernel
            .first()
            .into_iter()
            .for_each(|frame| functions.add(frame.innermost(), amount));
    }
    if dataset.filter.name.is_none() {
        calls.entry(IN_KERNEL).or_default().0 = profile.unsampled();
    }
    let name = |symbol: &Symbol| dataset.catalog.name(*symbol).to_owned();
    let row =
        |(call, (total, callers, functions)): (&str, (Amount, Parts<Symbol>, Parts<Symbol>))| Row {
            name: call.into(),
            samples: total.samples,
            share: profile.share(total),
            cpu_ns: profile.ns(total),
            callers: callers.parts(profile, name),
            kernel_functions: functions.parts(profile, name),
        };
    let mut rows: Vec<_> = calls
        .into_iter()
        .map(row)
        .filter(|row| row.samples > 0)
        .collect();
    rows.sort_by(|a, b| {
        b.share
            .total_cmp(&a.share)
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}

pub fn syscalls(dataset: &Dataset) -> Syscalls {
    let profile = SampleProfile::new(dataset);
    let mut trust = profile.trust();
    if profile.sampler().is_some_and(|it| !it.sees_kernel) {
        trust.warnings.push(ONE_ROW.into());
    }
    Syscalls {
        rows: rows(&profile),
        trust,
    }
}
