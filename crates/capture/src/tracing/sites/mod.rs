//! What the recorder knows of a process's sites: the places that call a hook or a probe.
//!
//! A record names its site only by an index. The [`registry`] resolves each index once, and keeps
//! what the drain loop needs in a compact [`table`]. Hook sites are muted by [`group`].
//!
//! To mute a function is to stop tracing its calls, to save overhead.

pub mod group;
mod machine_code;
mod probe_names;
pub mod registry;
pub mod stubs;
pub mod table;
mod versioned;
