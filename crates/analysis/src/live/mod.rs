//! What `taillight top` shows of a recording that is still being made.
//!
//! Time is cut into *intervals* of about a second. Each is analysed once, by the passes and views of
//! `report` and `why`, so the cost follows the rate of events and not the length of what is shown.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `interval` | Analyses one interval |
//! | `functions` | Finds its hottest functions, with their callers |
//! | `threads` | Finds what each thread did in it, and its state at the end |
//! | `overview` | Merges the latest intervals |

mod functions;
mod interval;
mod overview;
#[cfg(test)]
mod tests;
mod threads;

pub use self::functions::Function;
pub use self::interval::{Interval, Latency, interval};
pub use self::overview::{History, LatencyHistory, OutlierGroup, Overview};
pub use self::threads::{Thread, ThreadState};
