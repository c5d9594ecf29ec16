//! Gets Taillight's runtime, the library that has the hooks, into a target through `LD_PRELOAD`,
//! and explains the cases in which the runtime does not load.

mod diagnosis;
mod install;

pub use diagnosis::{
    has_probes, static_program, why_not_dormant, why_unconnected, why_unrecordable, why_untraced,
};
pub use install::{install_runtime, preload_runtime};
