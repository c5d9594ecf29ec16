//! The formats of `taillight export`: an excerpt of a recording, and other tools' formats.

pub mod excerpt;
pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pflw;
pub mod pprof;
