//! One file for each command.

pub mod compare;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod documents;
pub mod export;
pub mod header;
pub mod load;
pub mod offload;
pub mod record;
pub mod report;
pub mod run;
pub mod sink;
pub mod top;
pub mod view;
pub mod why;
