//! Reads the machine code around a call of an entry or exit hook.
//!
//! A hook is the function that the compiler calls on each entry and exit, and a site is one place
//! that calls a hook. The machine code shows two things:
//! - The layout of the stack frame, which `shadow_stack` needs to pair entries with exits.
//! - The instructions that reach a hook, which `muting` patches out to stop tracing a function.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_builder::stacks::FrameAddress;
use taillight_runtime::abi::{self, hook};
use taillight_symbols::FileAddress;

use crate::tracing::shadow_stack::FrameLayout;
use taillight_builder::address_space::LoadedFile;

/// What the machine code shows of one site.
pub struct SiteCode {
    /// The layout of the stack frame from which the site calls the hook.
    pub layout: FrameLayout,
    /// The run-time address of the instruction that calls the hook, if it was found.
    pub hook_call: Option<u64>,
    /// For a function's entry: the run-time addresses of the jumps out of the function, any of
    /// which may be a tail call of the exit hook.
    pub tail_jumps: Vec<u64>,
}

impl SiteCode {
    /// What to assume of a site whose machine code cannot be read. As with an inlined call, the
    /// site is taken to have no stack frame of its own.
    pub const UNKNOWN: Self = Self {
        layout: FrameLayout::INLINED,
        hook_call: None,
        tail_jumps: Vec::new(),
    };
}

/// Inspects `site`, which lies in `module` and reports calls of the function `name`.
pub fn inspect(site: &abi::Site, module: &LoadedFile, name: &str) -> SiteCode {
    let mut findings = SiteCode::UNKNOWN;
    // A site's address is the hook's return address, with flags in the top bits.
    let flag_bits = abi::Site::RETIRED | abi::Site::COUNTED;
    let return_address =
        FileAddress::from_run_time(site.address.load(Acquire) & !flag_bits, module.bias);
    let within_call = FileAddress(FrameAddress::ReturnAddress(return_address.0).for_lookup());
    // `body` is the decoded machine function that holds the site, with all that was inlined into it.
    let Some((body_start, body)) = module.file.body_at(within_call) else {
        return findings;
    };
    if body.moves_stack {
        findings.layout = FrameLayout::INLINED_WITH_ALLOCA;
    }
    findings.hook_call = body
        .call_returning_to(return_address)
        .map(|call| call.at_run_time(module.bias));

    // A function's own entry hook is the first call in its body. Any later call of the entry hook
    // reports a function that was inlined.
    let Some(first_call) = body.first_call else {
        return findings;
    };
    if first_call.return_address != return_address || site.hook.load(Relaxed) != hook::ENTER {
        return findings;
    }
    findings.layout.frame_bytes = first_call.frame_bytes;

    // A tail call of the exit hook ends the body's outermost function. So the jumps belong to this
    // site only if the body is the function `name`, or a compiler's clone of that function.
    let is_function_itself = body_start.at_run_time(module.bias) == site.function.load(Relaxed);
    if is_function_itself || is_clone_of(name, body_start, module) {
        let jumps = body.jumps_out.iter();
        findings.tail_jumps = jumps.map(|jump| jump.at_run_time(module.bias)).collect();
    }
    findings
}

/// Whether the symbol at `start` is `name`, or a compiler's copy of it such as `name.constprop.0`.
fn is_clone_of(name: &str, start: FileAddress, module: &LoadedFile) -> bool {
    let Some(symbol) = module.file.name_at(start) else {
        return false;
    };
    symbol
        .strip_prefix(name)
        .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['.', ' ']))
}
