//! One file for each command.

pub mod demo;
pub mod doctor;
pub mod header;
pub mod record;
pub mod report;
pub mod run;
pub mod why;
