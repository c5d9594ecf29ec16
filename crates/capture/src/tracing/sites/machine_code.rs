//! Reads the machine code around a call of an entry or exit hook.
//!
//! The code gives the shadow stack the layout of the function's frame, and gives muting the
//! instructions to patch out.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_builder::stacks::FrameAddress;
use taillight_runtime::abi::{self, hook};
use taillight_symbols::FileAddress;

use crate::tracing::connect::image::LoadedModule;
use crate::tracing::shadow_stack::FrameLayout;

/// What the code shows of one site.
pub struct SiteCode {
    pub layout: FrameLayout,
    /// The run-time address of the instruction that calls the hook, if it was found.
    pub hook_call: Option<u64>,
    /// For a function's entry: the run-time addresses of the jumps out of the function, any of
    /// which may be a tail call of the exit hook.
    pub tail_jumps: Vec<u64>,
}

impl SiteCode {
    /// What to assume of a site whose code cannot be read.
    pub const UNKNOWN: Self = Self {
        layout: FrameLayout::INLINED,
        hook_call: None,
        tail_jumps: Vec::new(),
    };
}

/// Inspects `site`, which lies in `module` and reports calls of the function `name`.
pub fn inspect(site: &abi::Site, module: &LoadedModule, name: &str) -> SiteCode {
    let mut code = SiteCode::UNKNOWN;
    let flags = abi::Site::RETIRED | abi::Site::COUNTED;
    let return_address =
        FileAddress::from_run_time(site.address.load(Acquire) & !flags, module.bias);
    let within_call = FileAddress(FrameAddress::ReturnAddress(return_address.0).for_lookup());
    let Some((body_start, body)) = module.file.body_at(within_call) else {
        return code;
    };
    if body.moves_stack {
        code.layout = FrameLayout::INLINED_WITH_ALLOCA;
    }
    code.hook_call = body
        .call_returning_to(return_address)
        .map(|call| call.at_run_time(module.bias));

    // A function's own entry hook is the first call in its body. Later entries are of inlined calls.
    let Some(first_call) = body.first_call else {
        return code;
    };
    if first_call.return_address != return_address || site.hook.load(Relaxed) != hook::ENTER {
        return code;
    }
    code.layout.frame_bytes = first_call.frame_bytes;

    // A tail call of the exit hook belongs to the function that the body is, or is a clone of.
    let is_function_itself = body_start.at_run_time(module.bias) == site.function.load(Relaxed);
    if is_function_itself || is_clone_of(name, body_start, module) {
        let jumps = body.jumps_out.iter();
        code.tail_jumps = jumps.map(|jump| jump.at_run_time(module.bias)).collect();
    }
    code
}

/// Whether the symbol at `start` is `name`, or a compiler's copy of it such as `name.constprop.0`.
fn is_clone_of(name: &str, start: FileAddress, module: &LoadedModule) -> bool {
    let Some(symbol) = module.file.name_at(start) else {
        return false;
    };
    symbol
        .strip_prefix(name)
        .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['.', ' ']))
}
