//! Text, JSON, CSV and HTML for the results of analyses. Internal to Taillight.

#![forbid(unsafe_code)]

pub mod data;
pub mod page;
mod screen;
mod table;
pub mod units;
pub mod views;

pub use screen::{Format, Screen, printable};
