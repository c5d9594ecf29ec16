//! The pass over each thread's track of samples, which every view of samples and of scheduling uses.

pub mod profile;
pub mod schedule;
pub mod totals;
