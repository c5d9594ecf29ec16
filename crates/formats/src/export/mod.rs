//! Writes recordings in other tools' formats, for `taillight export`. Each module has one `export`.

pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pflw;
pub mod pprof;
