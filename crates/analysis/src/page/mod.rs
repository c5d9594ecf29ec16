//! Gathers what the HTML page of `taillight view` shows. The `present` crate turns that into HTML.

pub mod chart;
pub mod data;
pub mod durations;
