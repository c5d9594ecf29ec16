//! Statistics that passes gather and views report. They know nothing of events.

pub mod distribution;
pub mod latencies;
pub mod phases;
pub mod timing;
