//! One file for each command.

pub mod demo;
pub mod doctor;
pub mod record;
pub mod report;
