//! Renders the results of analyses as text, JSON, CSV and HTML. Internal to Taillight.
//!
//! [`views`] prints to a [`Screen`], and [`page`] writes HTML. Neither computes a statistic.

#![forbid(unsafe_code)]

mod causes;
pub mod data;
mod fact;
mod figure;
pub mod findings;
pub mod names;
pub mod page;
mod screen;
mod sheet;
mod statistic;
mod table;
pub mod units;
pub mod views;

pub use screen::{Format, Screen, printable};
