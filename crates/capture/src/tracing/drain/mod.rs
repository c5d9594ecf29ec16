//! Turns the records in a ring into the events of a track.
//!
//! A [`consumer`] reads one ring, and hands the records to the [`thread`] that wrote them. Nearly
//! all calls go through the [`fast_path`].
//!
//! A track is one thread's calls, or its samples, in the recording.

mod calibration;
pub mod consumer;
pub mod context;
mod fast_path;
pub mod labels;
pub mod lookahead;
mod probes;
mod system_calls;
pub mod thread;
mod values;
