//! Imports and exports other tools' files. Internal to Taillight.
//!
//! Every command that reads a recording opens it with [`open`] or [`open_all`], which also accept
//! perf.data, LTTng traces, PFLW and folded stacks. The public modules and [`excerpt`] are the formats of
//! `taillight export`.

#![forbid(unsafe_code)]

mod error;
mod export;
mod import;

pub use error::Error;
pub use export::excerpt::excerpt;
pub use export::{folded, parquet, perfetto, pflw, pprof};
pub use import::detect::open;
pub use import::folder::{open_all, runs};
