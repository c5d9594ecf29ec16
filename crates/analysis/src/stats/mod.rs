pub mod distribution;
pub mod latencies;
pub mod phases;
